//! `verify`: builds again and compares the bytes, or holds a build to the digests that are on record.

use anyhow::{Result, bail};
use serde::Serialize;
use serde_json::json;

use super::Answer;
use crate::build::Rebuild;
use crate::digest::Digest;
use crate::error::{Failure, Status};
use crate::options::Choice;
use crate::progress;
use crate::session::Session;
use crate::verify::compare::{self, Difference};
use crate::verify::expected::Expected;
use crate::verify::{self, Rebuilt};

const MOST_SHOWN: usize = 20;

#[derive(clap::Args)]
pub struct Options {
    /// Verify only this component, and not what it depends on
    #[arg(long, value_name = "COMPONENT", value_delimiter = ',')]
    only: Vec<String>,
    /// Leave this component out
    #[arg(long, value_name = "COMPONENT", value_delimiter = ',')]
    skip: Vec<String>,
    /// How to build the second time
    #[arg(long, value_enum, default_value = "cold")]
    rebuild: Rebuild,
    /// Rebuild nothing, and compare with the digests in toolchains/digests/
    #[arg(long, conflicts_with = "rebuild")]
    expected: bool,
    /// Write the digests of the components that come out the same to toolchains/digests/
    #[arg(long, conflicts_with = "expected")]
    record: bool,
    #[command(flatten)]
    choice: Choice,
}

#[derive(Serialize)]
struct Verdict<'a> {
    name: &'a str,
    reproducible: bool,
    digest: Digest,
    rebuilt: Option<Digest>,
    expected: Option<Digest>,
    differing: Vec<String>,
    differences: Vec<Difference>,
}

pub fn run(session: &Session, options: &Options) -> Result<Answer> {
    let chosen = session.choose(&options.choice, &options.only)?;
    let (resolved, builder, store) = (&chosen.resolved, session.builder(&chosen), session.store());
    options.skip.iter().try_for_each(|name| resolved.component(name).map(drop))?;
    let expected = Expected::load(&session.workspace, &resolved.toolchain.name)?;
    let record_file =
        options.record.then(|| Expected::destination(&session.workspace, &resolved.toolchain.name)).transpose()?;
    let is_wanted =
        |name: &String| (options.only.is_empty() || options.only.contains(name)) && !options.skip.contains(name);
    let components = Vec::from_iter(resolved.components.iter().filter(|component| is_wanted(&component.name)));
    if components.is_empty() {
        bail!(Failure::input("`--skip` leaves no component to verify"));
    }
    let done = builder.build(|_| true)?;
    let rebuilt = if options.expected {
        Default::default()
    } else {
        verify::rebuild(session, &builder, &components, &done, options.rebuild)?
    };

    let mut verdicts = Vec::new();
    for component in &components {
        let (finished, second) = (&done[&component.name], rebuilt.get(&component.name).map(|rebuilt| rebuilt.digest));
        let differences = match second.filter(|second| *second != finished.digest) {
            Some(second) => compare::differences(store, &store.tree(finished.digest)?, &store.tree(second)?)?,
            None => Vec::new(),
        };
        let expected = expected.digest_of(finished.key).filter(|_| !options.record);
        let others = Vec::from_iter(second.into_iter().chain(expected));
        verdicts.push(Verdict {
            name: &component.name,
            reproducible: !others.is_empty() && others.iter().all(|other| *other == finished.digest),
            digest: finished.digest,
            rebuilt: second,
            expected,
            differing: differences.iter().map(|difference| difference.path.clone()).collect(),
            differences,
        });
    }
    let same =
        Vec::from_iter(verdicts.iter().filter(|verdict| verdict.reproducible).map(|verdict| &done[verdict.name]));
    let varied = if options.expected { Vec::new() } else { varied(rebuilt.values(), options.rebuild) };
    let mut text = render(&verdicts) + &format!("\n{} of {} components are identical.\n", same.len(), verdicts.len());
    if !varied.is_empty() {
        text += &format!("Varied: {}.\n", varied.join(", "));
    }
    if verdicts.iter().any(|verdict| verdict.rebuilt.or(verdict.expected).is_none()) {
        text += "`verify --record` rebuilds, and puts the digests on record.\n";
    }
    if let Some(file) = record_file {
        expected.record(&file, &chosen.name, &same)?;
        text += &format!("Wrote {}\n", file.display());
    }
    let exit_code = if same.len() == verdicts.len() { 0 } else { Status::Failed as u8 };
    Ok(Answer { exit_code, ..Answer::new(text, json!({"components": verdicts, "varied": varied})) })
}

fn varied<'a>(mut rebuilt: impl Iterator<Item = &'a Rebuilt>, mode: Rebuild) -> Vec<&'static str> {
    let mut varied = vec!["cache path", "time zone", "locale", "umask", "date", "job count"];
    if rebuilt.any(|rebuilt| rebuilt.sandboxed) {
        varied.extend(["user", "host name"]);
    }
    varied.push(match mode {
        Rebuild::Cold => "no compiler cache",
        Rebuild::Ccache => "objects from the compiler cache",
        Rebuild::Incremental => "an edit built and undone",
    });
    varied
}

fn render(verdicts: &[Verdict]) -> String {
    let row = |verdict: &Verdict| {
        let word = match (verdict.rebuilt, verdict.expected) {
            (None, None) => "no digest is on record for these inputs".into(),
            (Some(second), _) if second != verdict.digest => {
                format!("differs in {} of its files", verdict.differing.len())
            }
            (_, Some(expected)) if expected != verdict.digest => {
                format!("differs from the digest on record, {}", expected.short())
            }
            (_, Some(_)) => "identical, and as on record".into(),
            (_, None) => "identical".into(),
        };
        vec![verdict.name.to_owned(), verdict.digest.short(), word]
    };
    let mut text = progress::table(&Vec::from_iter(verdicts.iter().map(row)));
    for verdict in verdicts {
        for Difference { path, parts, cause, files } in verdict.differences.iter().take(MOST_SHOWN) {
            text += &format!("\n{}: {path}\n", verdict.name);
            text.extend((!parts.is_empty()).then(|| format!("  in: {}\n", progress::some_of(parts))));
            text += &format!("  likely cause: {cause}\n");
            text.extend(files.iter().map(|file| format!("  {}\n", file.display())));
        }
        text.extend(
            (verdict.differences.len() > MOST_SHOWN)
                .then(|| format!("\n`--json` lists all the files of {}.\n", verdict.name)),
        );
    }
    text
}
