//! `cache`: how large the cache is, and making it smaller.

use anyhow::Result;
use bytesize::ByteSize;
use indicatif::HumanBytes;
use serde_json::json;

use super::Answer;
use crate::error::Failure;
use crate::progress;
use crate::session::Session;
use crate::store::evict::size_of;

#[derive(clap::Subcommand)]
pub enum Action {
    /// Show what takes the space
    Size,
    /// Forget the builds, sources, downloads and roots that were used longest ago, until the rest fits the budget
    Gc {
        /// Say what would be freed, and remove nothing
        #[arg(long)]
        dry_run: bool,
    },
}

pub fn run(session: &Session, action: &Action) -> Result<Answer> {
    let store = session.store();
    let Action::Gc { dry_run } = *action else {
        let cache = &store.cache;
        let others = [
            ("build trees", cache.root.join("work")),
            ("compiler cache", cache.compiler_cache()),
            ("host tools", cache.internal("hosts")),
            ("git", cache.internal("git")),
        ];
        let sizes = |folders: &[(&'static str, std::path::PathBuf)]| {
            Vec::from_iter(folders.iter().map(|(name, folder)| (*name, size_of(folder))))
        };
        let (budgeted, others) = (sizes(&store.budgeted_folders()), sizes(&others));
        let rows = |sizes: &[(&str, u64)]| {
            progress::table(&Vec::from_iter(
                sizes.iter().map(|(name, size)| vec![format!("  {name}"), HumanBytes(*size).to_string()]),
            ))
        };
        let total: u64 = budgeted.iter().map(|(_, size)| size).sum();
        let limit = session
            .size_budget
            .map_or("no budget is set".into(), |ByteSize(budget)| format!("the budget is {}", HumanBytes(budget)));
        let text = format!(
            "{}: {}; {limit}\n{}Outside the budget:\n{}",
            cache.root.display(),
            HumanBytes(total),
            rows(&budgeted),
            rows(&others)
        );
        let sizes: serde_json::Map<_, _> =
            budgeted.iter().chain(&others).map(|(name, size)| (name.replace(' ', "-"), json!(size))).collect();
        return Ok(Answer::new(
            text,
            json!({"cache": cache.root, "budgeted": total, "budget": session.size_budget.map(|budget| budget.0), "sizes": sizes}),
        ));
    };
    let budget = session.size_budget.ok_or_else(|| {
        Failure::input("there is no budget to hold the cache to")
            .hint("give `--budget 50GB`, or set `budget` in gfxforge.toml")
    })?;
    let eviction =
        store.cache.alone(true, || store.evict(budget.0, std::time::SystemTime::now(), dry_run))?.unwrap_or_default();
    let verb = if dry_run { "Would remove" } else { "Removed" };
    Ok(Answer::new(
        format!(
            "{verb} {} items: {} -> {}\n",
            eviction.removed,
            HumanBytes(eviction.before),
            HumanBytes(eviction.after)
        ),
        json!(eviction),
    ))
}
