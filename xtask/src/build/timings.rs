//! A run's timeline as a page: what ran when, and the chain of components that decided how long it took.

use std::collections::BTreeMap;

use maud::{DOCTYPE, html};
use serde::Serialize;

use crate::progress::{self, Span};
use crate::resolve::component::Component;

const STYLE: &str = "body{font:14px system-ui;margin:2em;color-scheme:light dark}table{width:100%;border-collapse:collapse}\
td,th{padding:2px 8px;text-align:left;white-space:nowrap}.lane{position:relative;width:100%}\
.lane div{position:absolute;top:3px;bottom:3px;min-width:1px;overflow:hidden;font-size:11px;line-height:16px;color:#000;\
background:#b9cde5;border-right:1px solid #fff}.critical{font-weight:bold}.critical .lane div{background:#f2b672}";

#[derive(Serialize)]
#[serde(rename_all = "kebab-case")]
pub struct Timeline {
    pub seconds: f64,
    /// The component that finished last, after the dependency of it that finished last, and so on.
    pub critical_path: Vec<String>,
    pub spans: Vec<Span>,
}

impl Timeline {
    pub fn new(components: &[Component]) -> Self {
        let mut spans = progress::spans();
        spans.sort_by(|left, right| left.start.total_cmp(&right.start));
        // A source often has the name of its component.
        let of_builds = spans.iter().filter(|span| !["unpacking", "fetching"].contains(&span.stage.as_str()));
        let ends = BTreeMap::from_iter(of_builds.map(|span| (span.name.as_str(), span.end)));
        let last_of = |is_candidate: &dyn Fn(&Component) -> bool| {
            let timed = components
                .iter()
                .filter(|other| is_candidate(other))
                .filter_map(|other| Some((other, *ends.get(other.name.as_str())?)));
            timed.max_by(|left, right| left.1.total_cmp(&right.1)).map(|(other, _)| other)
        };
        let chain = std::iter::successors(last_of(&|_| true), |later| {
            last_of(&|other| later.all_depends.contains(&other.name))
        });
        let mut critical_path = Vec::from_iter(chain.map(|component| component.name.clone()));
        critical_path.reverse();
        Self { seconds: progress::elapsed(), critical_path, spans }
    }

    pub fn page(&self, title: &str) -> String {
        // Work of one name that overlaps, as checks do, takes a lane each.
        let mut lanes: Vec<Vec<&Span>> = Vec::new();
        for span in &self.spans {
            match lanes
                .iter_mut()
                .find(|lane| lane.last().is_some_and(|last| last.name == span.name && last.end <= span.start))
            {
                Some(lane) => lane.push(span),
                None => lanes.push(vec![span]),
            }
        }
        let share = |seconds: f64| format!("{:.2}%", 100.0 * seconds / self.seconds);
        let page = html! {
            (DOCTYPE) meta charset="utf-8"; title { (title) } style { (maud::PreEscaped(STYLE)) }
            h1 { (title) }
            p { "Took " (progress::duration(self.seconds)) ". " @if self.critical_path.is_empty() { "No component was built." } @else { "Critical path: " b { (self.critical_path.join(" → ")) } } }
            table {
                tr { th { "Work" } th { "Time" } th { "0 to " (progress::duration(self.seconds)) } }
                @for lane in &lanes {
                    tr .critical[self.critical_path.contains(&lane[0].name)] {
                        td { (lane[0].name) }
                        td { (progress::duration(lane.iter().map(|span| span.end - span.start).sum())) }
                        td .lane { @for span in lane {
                            div style={"left:" (share(span.start)) ";width:" (share(span.end - span.start))}
                                title={(span.stage) ": " (progress::duration(span.end - span.start))} { (span.stage) }
                        } }
                    }
                }
            }
        };
        page.into_string()
    }
}
