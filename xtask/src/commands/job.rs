//! The hidden `job`: what a launcher starts on a node, and what `verify` starts for its rebuild.

use anyhow::{Result, bail};
use serde_json::Value;

use super::Answer;
use crate::build::Builder;
use crate::build::sharing::{BuildOrder, Push, Sharing};
use crate::error::Failure;
use crate::session::{Chosen, Session};
use crate::verify::{self, RebuildOrder};
use crate::{bisect, launch};

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Kind {
    Build,
    Rebuild,
    Observe,
}

pub fn run(session: &Session, kind: Kind) -> Result<Answer> {
    let line = match kind {
        Kind::Build => launch::serve(|order| build(session, order)),
        Kind::Rebuild => launch::serve(|order| rebuild(session, &order)),
        Kind::Observe => launch::serve(|order| bisect::job::serve(session, order)),
    };
    Ok(Answer::new(line?, Value::Null))
}

fn build(session: &Session, order: BuildOrder) -> Result<()> {
    let mut chosen = Chosen::of_order(order.brief.resolve(&session.workspace)?, order.label);
    chosen.resolved.narrow_to(std::slice::from_ref(&order.component))?;
    chosen.pushes = true;
    let builder = Builder { starts_clean: true, ..session.builder(&chosen) };
    let done = builder.build(|_| true)?;
    if done[&order.component].key != order.key {
        bail!(
            Failure::surroundings(format!("the job's {} has another key than ours", order.component))
                .hint("each node must see the same workspace and the same gfxforge")
        );
    }
    for (finished, outcome) in builder.push(session.require_remote()?, &done)? {
        if let Push::Withheld(reason) = outcome {
            bail!(Failure::surroundings(format!("the job cannot share {}: {reason}", finished.name)));
        }
    }
    Ok(())
}

fn rebuild(session: &Session, order: &RebuildOrder) -> Result<impl serde::Serialize + use<>> {
    let chosen = Chosen::of_order(order.brief.resolve(&session.workspace)?, "rebuild".into());
    let builder = Builder {
        rebuild: Some(order.mode),
        starts_clean: true,
        sharing: Sharing::default(),
        ..session.builder(&chosen)
    };
    verify::serve(&builder, order)
}
