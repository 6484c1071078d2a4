//! The patches that a component may need, and what is known so far about whether it does.

use anyhow::{Result, bail};

use super::Resolver;
use super::component::Input;
use super::conditions::{Judge, Verdict};
use super::sources::{self, Commit, Source};
use crate::digest::Digest;
use crate::load::recipe;

pub struct Patch {
    pub name: String,
    /// The source that it applies to.
    pub source: String,
    pub strip: u8,
    /// The folder of the patch's paths that is the source's top. It is set for a patch to a whole repository, of which
    /// only the changes to that folder apply, if there are any.
    pub top: Option<String>,
    pub verdict: Verdict,
    /// `None` if the verdict already rules the patch out.
    pub body: Option<Body>,
}

pub enum Body {
    Text(Vec<u8>),
    InArchive { archive: Box<Source>, path: String },
    Commit(Commit),
}

impl Body {
    pub fn pin(&self) -> String {
        match self {
            Self::Text(text) => format!("sha256 {}", Digest::of(text)),
            Self::InArchive { archive, path } => format!("{path} in `{}` of {}", archive.subdir, archive.origin.pin()),
            Self::Commit(commit) => format!("commit {}", commit.hash),
        }
    }
}

impl Resolver<'_> {
    /// `verdict` is that of the table which holds the patch.
    pub(super) fn patch(
        &self,
        judge: &Judge,
        written: &recipe::Patch,
        verdict: Verdict,
        inputs: &[Input],
        main: Option<&str>,
    ) -> Result<Patch> {
        let recipe::Patch { file, archive, git, commit, .. } = written;
        let Some(named) = file.as_ref().or(commit.as_ref()) else {
            bail!(crate::error::Failure::input("a `[[patch]]` names neither a `file` nor a `commit`"));
        };
        let source = written.source.as_deref().or(main).ok_or_else(|| named.error("there is no source to patch"))?;
        let verdict = judge.judge(written.conditions(), Some(source), verdict)?;
        let name = if file.is_some() { named.to_string() } else { format!("commit {:.12}", named.to_lowercase()) };
        let mut patch = Patch {
            name,
            source: source.to_owned(),
            strip: written.strip.unwrap_or(1),
            top: None,
            verdict,
            body: None,
        };
        if !patch.verdict.unmet.is_empty() {
            return Ok(patch);
        }
        let Some(input) = inputs.iter().find(|input| input.source.name == source) else {
            bail!(
                written
                    .source
                    .as_ref()
                    .unwrap_or(named)
                    .unknown("source of this recipe", inputs.iter().map(|input| &input.source.name))
            );
        };
        patch.body = Some(match (file, archive, git, commit) {
            (Some(file), None, None, None) => Body::Text(self.workspace.read_named("patch", "patches", file)?),
            (Some(file), Some(archive), None, None) => Body::InArchive {
                archive: Box::new(sources::find(&self.sources, archive)?.clone()),
                path: sources::inner_path(file)?,
            },
            (None, None, _, Some(commit)) => {
                patch.top = Some(input.source.repository_subdir.clone());
                let url = git.as_deref().or(input.source.repository.as_deref());
                let url = url
                    .ok_or_else(|| commit.error("this commit's repository is not known").hint("add `git = \"URL\"`"))?;
                Body::Commit(Commit { url: url.to_owned(), hash: sources::commit_hash(commit)?, submodules: false })
            }
            _ => {
                bail!(named.error("a patch is a `file`, perhaps in an `archive`, or a `commit` of a `git` repository"))
            }
        });
        Ok(patch)
    }
}
