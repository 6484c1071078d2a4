//! Errors that choose the exit status and tell the user what to try. Any other error is one of the surroundings.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use annotate_snippets::{AnnotationKind, Level, Renderer, Snippet};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Status {
    /// A build, test or comparison failed.
    Failed = 1,
    /// The command line or an input file is wrong.
    BadInput = 2,
    /// A download, a checksum, a runner or the disk failed.
    Surroundings = 3,
    /// A bisection could not name one commit.
    Range = 4,
    Interrupted = 130,
}

/// A file that users write, kept so that errors can quote it.
#[derive(Debug)]
pub struct InputFile {
    pub name: String,
    pub text: String,
}

#[derive(Clone, Debug)]
pub struct Place {
    pub file: Arc<InputFile>,
    pub span: Range<usize>,
}

impl Place {
    fn line(&self) -> usize {
        1 + self.file.text.bytes().take(self.span.start).filter(|&byte| byte == b'\n').count()
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Failure {
    pub status: Status,
    message: String,
    hints: Vec<String>,
    #[serde(skip)]
    place: Option<Box<Place>>,
    /// What the command had achieved, for the JSON document.
    #[serde(skip)]
    report: Option<Box<Value>>,
    /// The log of the build that failed.
    pub log: Option<Box<std::path::Path>>,
    /// Whether the file that was wanted does not exist or is damaged, so that trying again would not help.
    pub is_gone: bool,
}

impl Failure {
    pub fn new(status: Status, message: impl Into<String>) -> Self {
        Self {
            status,
            message: message.into(),
            hints: Vec::new(),
            place: None,
            report: None,
            log: None,
            is_gone: false,
        }
    }

    pub fn input(message: impl Into<String>) -> Self {
        Self::new(Status::BadInput, message)
    }

    pub fn failed(message: impl Into<String>) -> Self {
        Self::new(Status::Failed, message)
    }

    pub fn surroundings(message: impl Into<String>) -> Self {
        Self::new(Status::Surroundings, message)
    }

    /// A name that is not among the known ones, with the nearest of those as the hint.
    pub fn unknown(what: &str, name: &str, known: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        let known: Vec<String> = known.into_iter().map(|name| name.as_ref().to_owned()).collect();
        let distance = |other: &&String| strsim::damerau_levenshtein(&name.to_lowercase(), &other.to_lowercase());
        let mut failure = Self::input(format!("unknown {what} `{name}`"));
        let nearest = known.iter().min_by_key(distance).filter(|nearest| distance(nearest) <= name.len().div_ceil(3));
        if let Some(nearest) = nearest {
            failure = failure.hint(format!("did you mean `{nearest}`?"));
        }
        match known.len() {
            0 => failure.hint("there are none to choose from"),
            13.. if nearest.is_some() => failure,
            _ => failure.hint(format!("choose from: {}", known.join(", "))),
        }
    }

    /// Something stored in a format that this program must neither read nor change.
    pub fn other_format(what: impl fmt::Display, found: impl fmt::Display, ours: u32) -> Self {
        Self::input(format!("{what} has format {found}, and this gfxforge reads format {ours}"))
    }

    pub fn hint(mut self, hint: impl Into<String>) -> Self {
        self.hints.push(hint.into());
        self
    }

    pub fn at(mut self, place: Option<Place>) -> Self {
        self.place = self.place.or(place.map(Box::new));
        self
    }

    pub fn with_report(mut self, report: Value) -> Self {
        self.report = Some(Box::new(report));
        self
    }

    /// The failure inside `error`, with any context that was added on the way up.
    pub fn of(error: &anyhow::Error) -> Self {
        let message = format!("{error:#}");
        match error.downcast_ref::<Self>() {
            Some(failure) => Self { message, ..failure.clone() },
            None => Self::surroundings(message),
        }
    }

    pub fn render(&self, colour: bool) -> String {
        let mut text = match &self.place {
            Some(place) => {
                let snippet = Snippet::source(&place.file.text)
                    .path(&place.file.name)
                    .annotation(AnnotationKind::Primary.span(place.span.clone()));
                let renderer = if colour { Renderer::styled() } else { Renderer::plain() };
                renderer.render(&[Level::ERROR.primary_title(&self.message).element(snippet)])
            }
            None if colour => format!("\x1b[1;91merror\x1b[0m: {}", self.message),
            None => format!("error: {}", self.message),
        };
        for hint in &self.hints {
            text.push_str(&format!("\nhint: {hint}"));
        }
        text
    }

    pub fn to_json(&self) -> Value {
        let mut document = self.report.as_deref().cloned().unwrap_or_else(|| json!({}));
        document["error"] = json!({
            "status": self.status as u8,
            "message": self.message,
            "hints": self.hints,
            "file": self.place.as_ref().map(|place| &place.file.name),
            "line": self.place.as_deref().map(Place::line),
        });
        document
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(&self.message)
    }
}

impl std::error::Error for Failure {}
