//! The toolchain that a bisection's end stands for: a name, a release, a nightly's manifest or an entry of a feed.

use anyhow::Result;

use crate::error::Failure;
use crate::feeds::entry::Handle;
use crate::feeds::{self, Feed, Lean};
use crate::load::document::Text;
use crate::load::toolchain::Toolchain;
use crate::options::Choice;
use crate::session::Session;
use crate::update::therock::Manifest;

const MANIFEST_BASE: &str = "amd-staging";

/// The toolchain that builds a nightly from the commits in its manifest.
pub fn from_source(session: &Session, choice: &Choice, handle: Handle) -> Result<Toolchain> {
    with_manifest(
        session,
        choice,
        &Manifest::parse(&handle.entry.name, handle.manifest()?)?,
        handle.feed.written.toolchain.clone(),
    )
}

fn with_manifest(
    session: &Session,
    choice: &Choice,
    manifest: &Manifest,
    feeds_base: Option<Text>,
) -> Result<Toolchain> {
    let is_chosen = choice.toolchain.is_some() || choice.rocm.is_some();
    let base = if is_chosen { session.reference(choice)? } else { feeds_base.unwrap_or(MANIFEST_BASE.into()) };
    manifest.update_of(&session.workspace, &session.fetcher, &base)?.finish()
}

pub fn toolchain_end(session: &Session, choice: &Choice, end: &str) -> Result<Toolchain> {
    if let Some((feed, entry)) = feeds::split_reference(end) {
        let feed: Feed = session.feed(feed, choice)?;
        return from_source(
            session,
            choice,
            session.feed_entry(&feed, &feed.entries[feed.select(entry, Lean::Earlier)?]),
        );
    }
    if end.ends_with(".json") {
        return with_manifest(session, choice, &Manifest::read(end.as_ref())?, None);
    }
    let is_release = end.starts_with(|c: char| c.is_ascii_digit()) && end.contains('.') && !end.ends_with(".toml");
    let name = if is_release { format!("rocm-{end}") } else { end.to_owned() };
    let found = Toolchain::load(&session.workspace, &name.as_str().into());
    found.map_err(|error| {
        Failure::of(&error).hint("for nightlies give `--feed NAME`, and for commits `--in SOURCE`").into()
    })
}
