//! Bisection between two toolchains: which sources matter, and then which of their commits.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use anyhow::Result;

use super::commits::Line;
use super::history::{History, Revision};
use super::report::{Estimate, Finding};
use super::search::Search;
use super::verdict::Verdict;
use super::{Candidate, Hunt, State};
use crate::load::toolchain::Toolchain;
use crate::options::Choice;
use crate::progress;
use crate::resolve::sources::Source;
use crate::session::Session;

/// Stands for all that toolchains have besides sources: components, variants, variables and host tools.
const SETTINGS: &str = "(settings)";

/// How two states differ, in units that can be moved from the good one to the bad one by themselves.
pub struct Difference<'a> {
    good: &'a State,
    bad: &'a State,
    /// In the order of the build. Each is a source with those that are parts of it, or the settings.
    pub units: Vec<String>,
}

fn unit_of<'a>(state: &'a State, source: &'a str) -> &'a str {
    if state.overrides.contains_key(source) { source } else { state.toolchain.whole_of(source).0 }
}

impl<'a> Difference<'a> {
    pub fn new(session: &Session, choice: &Choice, only: &[String], good: &'a State, bad: &'a State) -> Result<Self> {
        let resolved = bad.resolve(session, choice, only)?.resolved;
        let (before, mut units) = (good.sources()?, Vec::new());
        let facts = |source: &Source| {
            (
                source.origin.pin(),
                source.version.clone(),
                source.subdir.clone(),
                Vec::from_iter(source.patches.iter().map(|(patch, _)| (patch.file.clone(), patch.commit.clone()))),
            )
        };
        for input in resolved.components.iter().flat_map(|component| &component.inputs) {
            let name = input.source.name.as_str();
            let unit = if good.overrides.contains_key(name) { name } else { unit_of(bad, name) }.to_owned();
            if before.get(name).map(facts) != Some(facts(&input.source)) && !units.contains(&unit) {
                units.push(unit);
            }
        }
        if good.toolchain.settings() != bad.toolchain.settings() {
            units.push(SETTINGS.into());
        }
        Ok(Self { good, bad, units })
    }

    /// The good state, with the units `moved` as the bad one has them.
    fn mixed(&self, moved: &[String]) -> State {
        let is_moved = |source: &str| {
            moved.iter().any(|unit| {
                unit == source || (self.bad.toolchain.source.contains_key(source) && unit == unit_of(self.bad, source))
            })
        };
        let mut toolchain =
            Toolchain::clone(if is_moved(SETTINGS) { &self.bad.toolchain } else { &self.good.toolchain });
        toolchain.source = self.bad.toolchain.source.clone();
        toolchain.source.extend(self.good.toolchain.source.clone().into_iter().filter(|(name, _)| !is_moved(name)));
        let overrides_of = |state: &'a State, wanted: bool| {
            state.overrides.clone().into_iter().filter(move |(name, _)| is_moved(name) == wanted)
        };
        State {
            toolchain: Arc::new(toolchain),
            overrides: overrides_of(self.good, false).chain(overrides_of(self.bad, true)).collect(),
        }
    }

    fn verdict(&self, hunt: &mut Hunt, moved: &[String]) -> Result<Verdict> {
        hunt.verdict(
            &format!("the good end with the bad end's {}", moved.join(", ")),
            Candidate::Built(&self.mixed(moved)),
        )
    }

    /// The groups of units that together make the good end bad. A group has several units if they do not build apart.
    fn needed(&self, hunt: &mut Hunt) -> Result<Vec<Vec<String>>> {
        let (mut groups, mut rest): (Vec<Vec<String>>, &[String]) = (Vec::new(), &self.units);
        loop {
            // With all of `rest` it is bad. With none of it, it is not known to be.
            let with_first = |count: usize| [&rest[..count], &groups.concat()].concat();
            let (before, after) =
                hunt.narrow(rest.len() + 1, true, |hunt, count, _| self.verdict(hunt, &with_first(count)))?;
            groups.insert(0, rest[before..after].to_vec());
            rest = &rest[..before];
            if rest.is_empty() || self.verdict(hunt, &groups.concat())? == Verdict::Bad {
                return Ok(groups);
            }
        }
    }

    /// A unit's history and its commits at the good and the bad end, if those can be told.
    fn ends<'s>(&self, session: &'s Session, unit: &str) -> Result<Option<(History<'s>, String, String)>> {
        let (at_good, at_bad) = (self.good.sources()?, self.bad.sources()?);
        let (Some(good), Some(bad)) = (at_good.get(unit), at_bad.get(unit)) else { return Ok(None) };
        let history = History::of(&session.fetcher, bad)
            .filter(|history| History::of(&session.fetcher, good).is_some_and(|other| other.url == history.url));
        let Some(history) = history else { return Ok(None) };
        let commits = history.pin_of(good)?.zip(history.pin_of(bad)?).filter(|(good, bad)| good != bad);
        Ok(commits.map(|(good, bad)| (history, good, bad)))
    }

    /// For the unit with the most commits, since it is not yet known which one matters.
    pub fn estimate(&self, session: &Session) -> Result<Estimate> {
        let mut worst = Estimate::default();
        for unit in &self.units {
            if let Some((history, good, bad)) = self.ends(session, unit)? {
                worst = std::cmp::max_by_key(
                    worst,
                    Line::new(history, self.good.clone()).estimate(&good, &bad)?,
                    |estimate| estimate.candidates,
                );
            }
        }
        Ok(Estimate {
            steps: worst.steps.max(2) + steps_to_find_source(self.units.len()),
            sources: self.units.clone(),
            ..worst
        })
    }

    /// A finding that names only the units, where their commits cannot be searched.
    fn vague(&self, group: &[String], why: &str) -> Result<Vec<Finding>> {
        let describe = |state: &State| {
            let sources = state.sources()?;
            let pin = |unit: &String| {
                sources.get(unit).map_or(state.toolchain.name.clone(), |source| {
                    source.origin.pin().trim_start_matches("commit ").to_owned()
                })
            };
            anyhow::Ok(Vec::from_iter(group.iter().map(pin)).join(", "))
        };
        Ok(vec![Finding {
            notes: vec![why.to_owned()],
            ..Finding::of_sources(&group.join(", "), &describe(self.good)?, &describe(self.bad)?)
        }])
    }

    /// Searches the commits of `group`, with the units `others` as at the bad end.
    fn search_group(&self, hunt: &mut Hunt, group: &[String], others: &[String]) -> Result<Vec<Finding>> {
        let ends: Option<Vec<_>> = group.iter().map(|unit| self.ends(hunt.session(), unit)).collect::<Result<_>>()?;
        let Some(ends) = ends else {
            return self.vague(
                group,
                "Its commits cannot be searched: the two ends are not commits or tags of one known repository.",
            );
        };
        let context = self.mixed(&[others, group].concat());
        let at = |is_good: bool| {
            ends.iter().fold(context.clone(), |state, (history, good, bad)| {
                state.with(&history.source, history.at(if is_good { good } else { bad }))
            })
        };
        let with =
            if others.is_empty() { String::new() } else { format!(", with the bad end's {}", others.join(", ")) };
        for (is_good, expected, end) in [(true, Verdict::Good, "good"), (false, Verdict::Bad, "bad")] {
            if hunt.verdict(
                &format!("the {end} end's commit of {}{with}", group.join(", ")),
                Candidate::Built(&at(is_good)),
            )? != expected
            {
                return self.vague(
                    group,
                    "Its commits cannot be searched: built from git, its two ends do not behave as the toolchains do.",
                );
            }
        }
        if let [(history, good, bad)] = &ends[..] {
            return Line::new(history.clone(), context).search(hunt, good, bad);
        }
        let mut directions = BTreeSet::new();
        for (history, good, bad) in &ends {
            let base = history.merge_base(good, bad)?;
            directions.insert((base == *good || base == *bad).then_some(base == *good));
        }
        let [Some(old_is_good)] = Vec::from_iter(directions)[..] else {
            return self.vague(group, "They do not build apart, and their histories do not run the same way.");
        };
        let paths = ends.iter().map(|(history, good, bad)| {
            Ok((history, if old_is_good { history.path(good, bad)? } else { history.path(bad, good)? }))
        });
        search_in_step(hunt, &at(old_is_good), &paths.collect::<Result<Vec<_>>>()?, old_is_good)
    }
}

/// Searches several sources' commits as one series in the order of their dates, which pairs each with its contemporaries.
fn search_in_step(
    hunt: &mut Hunt,
    start: &State,
    paths: &[(&History, Vec<Revision>)],
    old_is_good: bool,
) -> Result<Vec<Finding>> {
    progress::note("these sources do not build apart, so their commits are paired by date");
    // Each point has the position along each path, and the path that has just moved.
    let mut points = vec![(vec![0; paths.len()], 0)];
    loop {
        let mut positions = points[points.len() - 1].0.clone();
        let next = |path: usize| Some((paths[path].1.get(positions[path] + 1)?.time, path));
        let Some((_, path)) = (0..paths.len()).filter_map(next).min() else { break };
        positions[path] += 1;
        points.push((positions, path));
    }
    let commits = |point: usize| {
        paths.iter().zip(&points[point].0).map(|((history, path), &position)| (*history, &path[position]))
    };
    let state = |point: usize| {
        commits(point)
            .fold(start.clone(), |state, (history, revision)| state.with(&history.source, history.at(&revision.hash)))
    };
    let (before, after) = hunt.narrow(points.len(), old_is_good, |hunt, point, _| {
        let name = Vec::from_iter(
            commits(point).map(|(history, revision)| format!("{}@{:.12}", history.source, revision.hash)),
        )
        .join(" with ");
        hunt.verdict(&name, Candidate::Built(&state(point)))
    })?;
    let moved: BTreeMap<usize, &[Revision]> = points[before + 1..=after]
        .iter()
        .map(|(_, path)| (*path, &paths[*path].1[points[before].0[*path]..=points[after].0[*path]]))
        .collect();
    if let [(path, span)] = Vec::from_iter(&moved)[..] {
        return Line::new(paths[*path].0.clone(), state(before)).conclude(hunt, span, old_is_good);
    }
    let note = "These commits of several sources build only together, so any of them may hold the change.";
    let finding = |(path, span): (usize, &[Revision])| Finding {
        is_exact: false,
        notes: vec![note.into()],
        ..Finding::of_commits(&paths[path].0.source, &paths[path].0.url, span, old_is_good)
    };
    Ok(moved.into_iter().map(finding).collect())
}

pub fn steps_to_find_source(sources: usize) -> u32 {
    Search::new(sources + 1).steps_left() + u32::from(sources > 1)
}

/// Both states are known to behave as their names say.
pub fn search(hunt: &mut Hunt, good: &State, bad: &State) -> Result<Vec<Finding>> {
    let difference = Difference::new(hunt.session(), &hunt.trial.choice, hunt.only, good, bad)?;
    if difference.units.is_empty() {
        return difference.vague(&[SETTINGS.into()], "No source differs between the two.");
    }
    progress::note(format!("the ends differ in {}", difference.units.join(", ")));
    let groups = difference.needed(hunt)?;
    let mut findings = Vec::new();
    for group in &groups {
        let others: Vec<String> = groups.iter().filter(|other| *other != group).flatten().cloned().collect();
        progress::note(format!("{} matters", group.join(" with ")));
        let with_others = |finding: Finding| Finding { together_with: others.clone(), ..finding };
        findings.extend(difference.search_group(hunt, group, &others)?.into_iter().map(with_others));
    }
    Ok(findings)
}
