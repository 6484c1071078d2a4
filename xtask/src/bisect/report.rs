//! What a bisection found, as Markdown that reads well in a terminal and can be pasted into an issue.

use serde::Serialize;

use super::Step;
use super::history::Revision;
use super::verdict::Quarry;
use crate::fetch::mirrors::redacted;
use crate::progress;
use crate::testing::report::printable;

const MOST_LISTED: usize = 30;

#[derive(Clone, Default, Serialize)]
#[serde(rename_all = "kebab-case")]
pub struct Finding {
    /// The tested neighbours around the change, in history's order.
    pub before: String,
    pub after: String,
    pub untested: Vec<String>,
    /// Whether `after` alone is the change.
    #[serde(rename = "exact")]
    pub is_exact: bool,
    /// `broke` or `fixed`; `differs` where it is not known which end is older.
    pub change: &'static str,
    pub source: Option<String>,
    pub repository: Option<String>,
    /// All that may hold the change.
    pub commits: Vec<Revision>,
    /// The merges that brought it in, outermost first.
    pub merges: Vec<String>,
    /// Other sources whose change it needs in order to show.
    pub together_with: Vec<String>,
    pub notes: Vec<String>,
}

impl Finding {
    /// `span` runs from one tested neighbour to the other.
    pub fn of_entries(mut span: Vec<String>, old_is_good: bool) -> Self {
        let (before, after) = (span.remove(0), span.pop().unwrap_or_default());
        Self {
            before,
            after,
            is_exact: span.is_empty(),
            untested: span,
            change: if old_is_good { "broke" } else { "fixed" },
            ..Self::default()
        }
    }

    pub fn of_commits(source: &str, url: &str, span: &[Revision], old_is_good: bool) -> Self {
        let hashes = span.iter().map(|revision| revision.hash.clone()).collect();
        Self {
            source: Some(source.to_owned()),
            repository: Some(redacted(url)),
            commits: span[1..].to_vec(),
            ..Self::of_entries(hashes, old_is_good)
        }
    }

    pub fn of_sources(source: &str, good: &str, bad: &str) -> Self {
        Self {
            source: Some(source.to_owned()),
            before: good.to_owned(),
            after: bad.to_owned(),
            change: "differs",
            ..Self::default()
        }
    }

    fn render(&self) -> String {
        let [old, new] = if self.change == "fixed" { ["bad", "good"] } else { ["good", "bad"] };
        let what = if self.change == "fixed" { "Fixed" } else { "Broken" };
        let place = self.source.as_ref().map_or(String::new(), |source| format!(" in {}", code(source)));
        let mut text = match () {
            () if self.is_exact => format!("**{what}{place} by {}**\n\n", code(&self.after)),
            () if self.change == "differs" => format!("**The difference is{place}**\n\n"),
            () => format!("**{what}{place} somewhere in a range**\n\n"),
        };
        text += &format!("- last {old}: {}\n- first {new}: {}\n", code(&self.before), code(&self.after));
        text.extend(self.repository.iter().map(|url| format!("- repository: {}\n", code(url))));
        text.extend(self.merges.iter().map(|merge| format!("- brought in by the merge {}\n", code(merge))));
        if !self.together_with.is_empty() {
            text += &format!("- it fails only together with the change in {}\n", code(&self.together_with.join(", ")));
        }
        let suspects: Vec<String> = match &self.commits[..] {
            [] => self.untested.iter().map(|name| format!("{name}  untestable")).collect(),
            commits => commits
                .iter()
                .map(|commit| format!("{:.12}  {}  {}  {}", commit.hash, commit.date, commit.author, commit.subject))
                .collect(),
        };
        let rest =
            suspects.len().checked_sub(MOST_LISTED).filter(|&rest| rest > 0).map(|rest| format!("and {rest} more"));
        text += &block(&Vec::from_iter(suspects.into_iter().take(MOST_LISTED).chain(rest)).join("\n"));
        text.extend(self.notes.iter().map(|note| format!("\n{note}\n")));
        text
    }
}

/// The way on from two nightlies into commits.
#[derive(Serialize)]
pub struct Offer {
    pub command: String,
    pub estimate: Estimate,
}

#[derive(Default, Serialize)]
#[serde(rename_all = "kebab-case")]
pub struct Estimate {
    pub candidates: usize,
    /// The two ends included, if none is untestable.
    pub steps: u32,
    pub bytes: Option<u64>,
    /// With all that is downloaded ahead and then not needed.
    pub most_bytes: Option<u64>,
    /// What a build from nothing last took in this cache.
    pub first_build_seconds: Option<f64>,
    pub sources: Vec<String>,
}

impl Estimate {
    pub fn render(&self) -> String {
        let mut text = if self.sources.is_empty() {
            String::new()
        } else {
            format!("These differ: {}. ", self.sources.join(", "))
        };
        text.extend((self.candidates > 0).then(|| format!("There are {} candidates. ", self.candidates)));
        text += &format!("It takes about {} steps, the two ends included", self.steps);
        if let Some((bytes, most)) = self.bytes.zip(self.most_bytes) {
            text += &format!(
                ", and {} of downloads, or up to {} with those fetched ahead",
                progress::bytes(bytes),
                progress::bytes(most)
            );
        }
        text.extend(self.first_build_seconds.map(|seconds| {
            format!(
                ". A full build last took {} here, and later steps rebuild only what changes",
                progress::duration(seconds)
            )
        }));
        text + ".\n"
    }
}

pub struct Report {
    pub findings: Vec<Finding>,
    /// What a feed gave, if the search then went on into commits.
    pub nightlies: Option<Finding>,
    pub offer: Option<Offer>,
    pub steps: Vec<Step>,
    pub quarry: Quarry,
    pub command: String,
}

impl Report {
    pub fn is_exact(&self) -> bool {
        self.findings.iter().all(|finding| finding.is_exact)
    }

    fn steps_taken(&self) -> usize {
        self.steps.iter().filter(|step| !step.reused).count()
    }

    pub fn render(&self) -> String {
        let mut text = String::from("### Bisection\n\n");
        if self.findings.iter().any(|finding| !finding.together_with.is_empty()) {
            text += "The failure needs these changes together.\n\n";
        }
        text += &Vec::from_iter(self.findings.iter().chain(&self.nightlies).map(Finding::render)).join("\n");
        let (test, symptom) = self.quarry.symptom();
        text += &format!(
            "\nThe failure{} at the bad end: {}\n{}",
            if test.is_empty() { String::new() } else { format!(" of {}", code(test)) },
            code(&symptom.summary),
            block(&symptom.details)
        );
        let row = |step: &Step| {
            vec![
                step.verdict.to_owned(),
                step.name.clone(),
                step.reason.clone().or(step.reused.then(|| "the same as an earlier one".into())).unwrap_or_default(),
            ]
        };
        text += &format!(
            "\nIt took {} steps:\n{}",
            self.steps_taken(),
            block(&progress::table(&Vec::from_iter(self.steps.iter().map(row))))
        );
        text += &format!("\nTo repeat it:\n{}", block(&self.command));
        text.extend(self.offer.iter().map(|offer| {
            format!(
                "\nTo go on into commits, building from source:\n{}\n{}",
                block(&offer.command),
                offer.estimate.render()
            )
        }));
        printable(&text)
    }

    pub fn json(&self) -> serde_json::Value {
        let mut json = serde_json::json!(self.findings[0]);
        let more = serde_json::json!({
            "exact": self.is_exact(), "steps": self.steps_taken(), "findings": self.findings, "nightlies": self.nightlies, "log": self.steps,
            "failure": self.quarry.symptom().1, "command": self.command, "offer": self.offer, "report": self.render(),
        });
        more.as_object().into_iter().flatten().for_each(|(key, value)| json[key] = value.clone());
        json
    }
}

/// Inline code, fenced by more backticks than it holds in a row.
fn code(text: &str) -> String {
    let longest = text.split(|c| c != '`').map(str::len).max().unwrap_or(0);
    let (fence, space) = ("`".repeat(longest + 1), if longest > 0 { " " } else { "" });
    format!("{fence}{space}{}{space}{fence}", text.replace(['\n', '\r'], " "))
}

/// A fenced block after an empty line, or nothing for no text.
fn block(text: &str) -> String {
    let fence = "`".repeat(text.split(|c| c != '`').map(str::len).max().unwrap_or(0).max(2) + 1);
    if text.trim().is_empty() { String::new() } else { format!("\n{fence}\n{}\n{fence}\n", text.trim_end()) }
}
