//! Archives: fixed ranges of a branch, each with a stored manifest that holds the hash of its events.

mod manifest;
mod store;

use std::ops::Range;

pub use self::manifest::ArchiveManifest;
pub(crate) use self::store::store_manifests;
pub use self::store::{ExpandedArchive, expand, stored_ids};
use crate::config::ArchiveBudgets;
use crate::session::Session;

/// An archive as computed from a branch, whether or not it is stored yet.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Archive {
    pub id: String,
    /// Positions in the branch.
    pub entries: Range<usize>,
    pub first_event_id: String,
    pub last_event_id: String,
    pub event_count: u64,
    /// Its weight, in estimated tokens.
    pub tokens: u64,
}

/// The archives of `branch`, which is a path from a root. Appending to it never moves a boundary.
///
/// The k-th boundary is the last position within k chunk budgets of the start that splits neither an entry
/// nor a step. It is used once the branch is longer than those k chunks plus the raw tail's budget.
pub fn plan(session: &Session, branch: &[usize], budgets: ArchiveBudgets) -> Vec<Archive> {
    let entry = |at: usize| &session.entries()[branch[at]];
    let total: u64 = (0..branch.len()).map(|at| entry(at).weight).sum();
    let last_chunk = total.saturating_sub(budgets.raw_tail) / budgets.chunk;
    let (mut archives, mut start) = (Vec::new(), 0);
    let mut close = |end: usize| {
        let sum = |of: &dyn Fn(usize) -> u64| (start..end).map(of).sum::<u64>();
        let first_event_id = session.first_event_id(branch[start]);
        let last_event_id = session.last_event_id(branch[end - 1]);
        let event_count = sum(&|at| entry(at).event_count.into());
        archives.push(Archive {
            id: manifest::id(session.id(), &first_event_id, &last_event_id, event_count),
            entries: start..end,
            first_event_id,
            last_event_id,
            event_count,
            tokens: sum(&|at| entry(at).weight),
        });
        start = end;
    };
    // The best boundary so far, and the first k that reaches it.
    let mut best: Option<(usize, u64)> = None;
    let mut weight = 0;
    for end in 1..branch.len() {
        weight += entry(end - 1).weight;
        let chunk = weight.div_ceil(budgets.chunk).max(1);
        if chunk > last_chunk {
            break;
        }
        if entry(end).step().is_none() || entry(end).step() != entry(end - 1).step() {
            if let Some((earlier, _)) = best.filter(|best| best.1 < chunk) {
                close(earlier);
            }
            best = Some((end, chunk));
        }
    }
    if let Some((end, _)) = best {
        close(end);
    }
    archives
}
