//! Runs work that blocks, on locks, processes or the network, on threads of its own. On rayon's pool, a job that waits for
//! a lock could be stacked on top of the job that holds it.

use std::sync::atomic::{AtomicUsize, Ordering};

/// The results in the order of `items`, which are also started in that order.
pub fn map<'a, T: Sync, R: Send>(items: &'a [T], most_at_once: usize, work: impl Fn(&'a T) -> R + Sync) -> Vec<R> {
    let next = AtomicUsize::new(0);
    let take = || Some(next.fetch_add(1, Ordering::Relaxed)).filter(|&index| index < items.len());
    let lane = || std::iter::from_fn(take).map(|index| (index, work(&items[index]))).collect::<Vec<_>>();
    let mut results: Vec<(usize, R)> = std::thread::scope(|scope| {
        let lanes: Vec<_> = (0..most_at_once.min(items.len())).map(|_| scope.spawn(lane)).collect();
        lanes
            .into_iter()
            .flat_map(|lane| lane.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
            .collect()
    });
    results.sort_by_key(|(index, _)| *index);
    results.into_iter().map(|(_, result)| result).collect()
}
