//! Archives: sealed stretches of a branch, each proved by a manifest of its events' hashes.

mod manifest;
mod store;

use std::ops::Range;

pub use self::manifest::ArchiveManifest;
pub(crate) use self::store::seal;
pub use self::store::{ExpandedArchive, expand, stored_ids};
use crate::config::ArchiveBudgets;
use crate::session::Session;

/// An archive as it follows from a branch, whether or not it is stored yet.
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
/// The k-th boundary is the last one within k budgets of the start that splits neither an entry nor a
/// step, and it counts once the raw tail's budget lies beyond those k.
pub fn plan(session: &Session, branch: &[usize], budgets: ArchiveBudgets) -> Vec<Archive> {
    let entry = |at: usize| &session.entries()[branch[at]];
    let total: u64 = (0..branch.len()).map(|at| entry(at).weight).sum();
    let last_mark = total.saturating_sub(budgets.raw_tail) / budgets.chunk;
    let (mut archives, mut start) = (Vec::new(), 0);
    let mut close = |end: usize| {
        let sum = |of: &dyn Fn(usize) -> u64| (start..end).map(of).sum::<u64>();
        let first_event_id = session.tree.first_event_id(session.id(), branch[start]);
        let last_event_id = session.tree.last_event_id(session.id(), branch[end - 1]);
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
        let mark = weight.div_ceil(budgets.chunk).max(1);
        if mark > last_mark {
            break;
        }
        if entry(end).step().is_none() || entry(end).step() != entry(end - 1).step() {
            if let Some((earlier, _)) = best.filter(|best| best.1 < mark) {
                close(earlier);
            }
            best = Some((end, mark));
        }
    }
    if let Some((end, _)) = best {
        close(end);
    }
    archives
}
