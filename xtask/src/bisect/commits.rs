//! Bisection over one source's commits: along first parents, and then inside the merge that it finds.

use std::collections::BTreeMap;

use anyhow::{Result, bail};

use super::history::{History, Revision};
use super::report::{Estimate, Finding};
use super::search::{Search, Side};
use super::trial::Test;
use super::verdict::{Observation, Seen, Verdict};
use super::{Candidate, Hunt, State, components, side};
use crate::error::{Failure, Status};
use crate::fetch::Fetcher;
use crate::progress;
use crate::resolve::component::Component;
use crate::resolve::sources::{Origin, Override};

/// One source's commits, with everything else as in `context`.
#[derive(Clone)]
pub struct Line<'a> {
    pub history: History<'a>,
    pub context: State,
    /// The sources that move in step with this one, each with the newest commit to consider.
    partners: Vec<(History<'a>, String)>,
    /// The state in which each commit was tested, where that took other commits of the partners.
    paired: BTreeMap<String, State>,
}

/// What `--in SOURCE` asks for.
pub struct Request<'a> {
    line: Line<'a>,
    good: String,
    bad: String,
}

impl<'a> Request<'a> {
    pub fn new(fetcher: &'a Fetcher, mut context: State, name: &str, good: &str, bad: &str) -> Result<Self> {
        let all = context.sources()?;
        let source = all.get(name).ok_or_else(|| Failure::unknown("source", name, all.keys()))?;
        let Some(history) = History::of(fetcher, source) else {
            bail!(
                Failure::input(format!("the repository of `{name}` is not known"))
                    .hint(format!("give a checkout with `--source {name}=DIR`, or add `repository` to the source"))
            );
        };
        let branch_of = |name: &str| context.toolchain.whole_of(name).1.track.as_deref().unwrap_or("HEAD").to_owned();
        let branch = if source.is_local() { "HEAD".into() } else { branch_of(name) };
        let (good, bad) = (history.find(good, &branch)?, history.find(bad, &branch)?);
        if good == bad {
            bail!(Failure::input(format!("`--good` and `--bad` are the same commit, {good:.12}")));
        }
        history.merge_base(&good, &bad)?;
        let names = |one: &str, other: &str| {
            context
                .toolchain
                .source
                .get(one)
                .is_some_and(|table| table.in_step_with.iter().any(|name| name.as_str() == other))
        };
        let in_step =
            all.values().filter(|other| !other.overridden && (names(name, &other.name) || names(&other.name, name)));
        let partners =
            in_step.filter_map(|other| Some((History::of(fetcher, other)?, branch_of(&other.name)))).collect();
        if let Origin::Folder(folder) = &source.origin {
            // From here on its commits are fetched, so what is below the top of the checkout must be said.
            let subdir = crate::store::utf8(folder.strip_prefix(&history.url).unwrap_or("".as_ref()))?;
            let table = std::sync::Arc::make_mut(&mut context.toolchain)
                .source
                .get_mut(name)
                .expect("it was resolved from there");
            let subdir = crate::patterns::join(subdir, &source.subdir);
            *table = crate::load::toolchain::Source {
                version: source.version.as_deref().map(Into::into),
                path: Some(history.url.as_str().into()),
                subdir: Some(subdir.as_str().into()),
                patch: table.patch.clone(),
                ..Default::default()
            };
        }
        Ok(Self { line: Line { partners, ..Line::new(history, context) }, good, bad })
    }

    pub fn estimate(&self) -> Result<Estimate> {
        self.line.estimate(&self.good, &self.bad)
    }

    /// The components of the searched source whose recipes allow a bisection to build them unoptimised.
    fn quick_components(&self, hunt: &Hunt) -> Result<Vec<String>> {
        let choice = &hunt.trial.choice;
        let chosen = self.line.state(&self.bad).resolve(hunt.session(), choice, hunt.only)?;
        let is_searched = |component: &Component| component.main_source.as_ref() == Some(&self.line.history.source);
        let is_free = |component: &Component| !component.debug && !choice.quick.contains(&component.name);
        let allowed =
            chosen.resolved.components.iter().filter(|component| component.recipe.bisect_quickly == Some(true));
        Ok(allowed
            .filter(|component| is_searched(component) && is_free(component))
            .map(|component| component.name.clone())
            .collect())
    }

    fn check_ends(&mut self, hunt: &mut Hunt) -> Result<()> {
        let line = &mut self.line;
        hunt.check_ends_with(&line.name(&self.good), &line.name(&self.bad), |hunt, is_good| {
            line.observe(hunt, if is_good { &self.good } else { &self.bad })
        })
    }

    /// Unless `optimized`, it builds quickly where recipes allow it and the ends still differ that way.
    pub fn run(mut self, hunt: &mut Hunt, optimized: bool) -> Result<Vec<Finding>> {
        let is_about_building = matches!(hunt.trial.test, Test::BuildFails(_));
        let mut quick = if optimized || is_about_building { Vec::new() } else { self.quick_components(hunt)? };
        hunt.trial.choice.quick.extend(quick.clone());
        match self.check_ends(hunt) {
            Err(error) if !quick.is_empty() && Failure::of(&error).status == Status::BadInput => {
                progress::note(format!("unoptimised, {error}\ntrying again with the usual build"));
                let given_up = std::mem::take(&mut quick);
                hunt.trial.choice.quick.retain(|name| !given_up.contains(name));
                self.line.paired.clear();
                self.check_ends(hunt)?;
            }
            checked => checked?,
        }
        let mut findings = self.line.search(hunt, &self.good, &self.bad)?;
        if !quick.is_empty() {
            findings[0].notes.push(format!(
                "All candidates, the ends too, were built with `--quick {}`. `--optimized` builds them as usual.",
                quick.join(",")
            ));
        }
        Ok(findings)
    }
}

impl<'a> Line<'a> {
    pub fn new(history: History<'a>, context: State) -> Self {
        Self { history, context, partners: Vec::new(), paired: BTreeMap::new() }
    }

    pub fn name(&self, hash: &str) -> String {
        format!("{}@{hash:.12}", self.history.source)
    }

    fn state(&self, hash: &str) -> State {
        self.paired.get(hash).cloned().unwrap_or_else(|| self.context.with(&self.history.source, self.history.at(hash)))
    }

    pub fn estimate(&self, one: &str, other: &str) -> Result<Estimate> {
        let base = self.history.merge_base(one, other)?;
        let length = self.history.path(&base, one)?.len().max(self.history.path(&base, other)?.len());
        Ok(Estimate { candidates: length, steps: Search::new(length).steps_left() + 2, ..Estimate::default() })
    }

    /// Tries the commit and, if it does not build, again with the partners as they were at its time.
    fn observe(&mut self, hunt: &mut Hunt, hash: &str) -> Result<(Observation, bool)> {
        let alone = hunt.observe(&self.name(hash), Candidate::Built(&self.state(hash)))?;
        if !matches!(alone.0.seen, Seen::DoesNotBuild(_))
            || matches!(hunt.trial.test, Test::BuildFails(_))
            || self.partners.is_empty()
        {
            return Ok(alone);
        }
        let time = self.history.revision(hash)?.time;
        let around = self
            .partners
            .iter()
            .map(|(history, branch)| history.around(&history.find(branch, branch)?, time))
            .collect::<Result<Vec<_>>>()?;
        // A partner follows a change some hours later, so its next commit is worth a try too.
        for attempt in 0..2 {
            let moves: Vec<_> = self
                .partners
                .iter()
                .zip(&around)
                .filter_map(|((history, _), hashes)| Some((history, hashes.get(attempt)?)))
                .collect();
            let state = moves
                .iter()
                .fold(self.state(hash), |state, (history, hash)| state.with(&history.source, history.at(hash)));
            let partners =
                Vec::from_iter(moves.iter().map(|(history, hash)| format!("{}@{hash:.12}", history.source))).join(", ");
            if moves.is_empty() {
                continue;
            }
            progress::note(format!("{} does not build alone; pairing it by date with {partners}", self.name(hash)));
            let together = hunt.observe(&format!("{} with {partners}", self.name(hash)), Candidate::Built(&state))?;
            if !matches!(together.0.seen, Seen::DoesNotBuild(_)) {
                self.paired.insert(hash.to_owned(), state);
                return Ok(together);
            }
        }
        Ok(alone)
    }

    pub fn verdict(&mut self, hunt: &mut Hunt, hash: &str) -> Result<Verdict> {
        let (observation, reused) = self.observe(hunt, hash)?;
        Ok(hunt.judge(&self.name(hash), &observation, reused))
    }

    /// Both commits are known to behave as their names say.
    pub fn search(&mut self, hunt: &mut Hunt, good: &str, bad: &str) -> Result<Vec<Finding>> {
        let base = self.history.merge_base(good, bad)?;
        // On two branches, the point where they parted tells which of them changed.
        let old_is_good = match () {
            () if base == good || base == bad => base == good,
            () => match self.verdict(hunt, &base)? {
                Verdict::Untestable(reason) => {
                    let note = format!(
                        "The two are on different branches, and the commit where those part, {base:.12}, cannot be tested: {reason}."
                    );
                    return Ok(vec![Finding {
                        notes: vec![note],
                        ..Finding::of_sources(&self.history.source, good, bad)
                    }]);
                }
                verdict => verdict == Verdict::Good,
            },
        };
        self.search_path(hunt, &self.history.path(&base, if old_is_good { bad } else { good })?, old_is_good)
    }

    fn search_path(&mut self, hunt: &mut Hunt, path: &[Revision], old_is_good: bool) -> Result<Vec<Finding>> {
        let (before, after) =
            hunt.narrow(path.len(), old_is_good, |hunt, index, _| self.verdict(hunt, &path[index].hash))?;
        let (old, new) = (&path[before].hash, &path[after].hash);
        let (at_old, at_new) = (self.state(old), self.state(new));
        let pins = |state: &State| {
            anyhow::Ok(Vec::from_iter(
                state
                    .sources()?
                    .into_values()
                    .filter(|source| self.partners.iter().any(|(history, _)| history.source == source.name))
                    .map(|source| source.origin.pin()),
            ))
        };
        if pins(&at_old)? != pins(&at_new)? {
            progress::note(
                "the two neighbours were built with different partners, so either source may hold the change",
            );
            return if old_is_good {
                components::search(hunt, &at_old, &at_new)
            } else {
                components::search(hunt, &at_new, &at_old)
            };
        }
        Line::new(self.history.clone(), at_new).conclude(hunt, &path[before..=after], old_is_good)
    }

    /// The finding for `span`, whose ends are tested neighbours. If it is one merge, the search goes on inside.
    pub fn conclude(&mut self, hunt: &mut Hunt, span: &[Revision], old_is_good: bool) -> Result<Vec<Finding>> {
        let finding = Finding::of_commits(&self.history.source, &self.history.url, span, old_is_good);
        let [ours, merge] = span else { return Ok(vec![finding]) };
        let Some(branch) = self.merged_branch(ours, merge)? else { return Ok(vec![not_entered(finding)]) };
        let (base, tip) = (&branch[0].hash, &branch[branch.len() - 1].hash);
        let mut is_on = |hash: &str, wanted: Side| anyhow::Ok(side(&self.verdict(hunt, hash)?, old_is_good) == wanted);
        if is_on(tip, Side::New)? && is_on(base, Side::Old)? {
            let findings = self.search_path(hunt, &branch, old_is_good)?;
            return Ok(findings.into_iter().map(|finding| brought_in_by(merge, finding)).collect());
        }
        Ok(vec![self.search_merged(hunt, ours, [ours, merge], branch, old_is_good)?])
    }

    /// What `merge` brings in beside `before`, starting with the commit where the two part. `None` unless that is one branch.
    fn merged_branch(&self, before: &Revision, merge: &Revision) -> Result<Option<Vec<Revision>>> {
        let [first, second] = &merge.parents[..] else { return Ok(None) };
        let (ours, theirs) = if *second == before.hash { (second, first) } else { (first, second) };
        let Some(base) = self.history.merge_base(ours, theirs).ok().filter(|base| base != theirs) else {
            return Ok(None);
        };
        let branch = self.history.path(&base, theirs)?;
        progress::note(format!(
            "{} is a merge of {} commits; going inside it",
            self.name(&merge.hash),
            branch.len() - 1
        ));
        Ok(Some(branch))
    }

    /// Searches a branch that does not show the change alone, or does not build, as upstream LLVM lacks all of AMD's
    /// folders. Each of its commits is tried merged into `ours`.
    fn search_merged(
        &self,
        hunt: &mut Hunt,
        ours: &Revision,
        [before, merge]: [&Revision; 2],
        mut branch: Vec<Revision>,
        old_is_good: bool,
    ) -> Result<Finding> {
        branch[0] = before.clone();
        branch.push(merge.clone());
        let (old, new) = hunt.narrow(branch.len(), old_is_good, |hunt, index, _| {
            let theirs = &branch[index].hash;
            let commits = [&self.history.merge_base(&ours.hash, theirs)?, &ours.hash, theirs]
                .map(|hash| self.history.commit(hash));
            let state = self.context.with(&self.history.source, Override::Pin(Origin::Merge(Box::new(commits))));
            hunt.verdict(&format!("{} merged into {:.12}", self.name(theirs), ours.hash), Candidate::Built(&state))
        })?;
        let finding = |span: &[Revision], note: String| Finding {
            notes: vec![note],
            ..Finding::of_commits(&self.history.source, &self.history.url, span, old_is_good)
        };
        if old == branch.len() - 2 {
            return Ok(finding(
                &[before.clone(), merge.clone()],
                "The branch that it merges does not bring the change by itself, so it lies in the merge.".into(),
            ));
        }
        let inner = if new == old + 1 { self.merged_branch(&branch[old], &branch[new])? } else { None };
        let note = format!(
            "The branch's commits were tested merged into {:.12}, since the branch alone does not show the change.",
            ours.hash
        );
        let found = match inner {
            Some(inner) => self.search_merged(hunt, ours, [&branch[old], &branch[new]], inner, old_is_good)?,
            None => not_entered(finding(&branch[old..=new], note)),
        };
        Ok(brought_in_by(merge, found))
    }
}

fn brought_in_by(merge: &Revision, mut finding: Finding) -> Finding {
    finding.merges.insert(0, merge.hash.clone());
    finding
}

fn not_entered(mut finding: Finding) -> Finding {
    if matches!(&finding.commits[..], [commit] if commit.parents.len() > 1) {
        finding.notes.push(
            "It is a merge that cannot be searched inside: of several branches, or of unrelated histories.".into(),
        );
    }
    finding
}
