//! Archives: fixed ranges of a branch, each with a stored manifest that holds the hash of its events.

mod manifest;
mod store;

use std::ops::Range;

use itertools::Itertools;

pub use self::manifest::ArchiveManifest;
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
    // For each k that has a boundary, the best position so far, and that k.
    let (mut boundaries, mut weight) = (vec![(0, 0)], 0);
    for end in 1..branch.len() {
        weight += entry(end - 1).weight;
        let chunk = weight.div_ceil(budgets.chunk).max(1);
        if chunk > last_chunk {
            break;
        }
        if entry(end).step().is_none() || entry(end).step() != entry(end - 1).step() {
            boundaries.pop_if(|last| last.1 == chunk);
            boundaries.push((end, chunk));
        }
    }
    let archive = |(start, end): (usize, usize)| {
        let first_event_id = session.first_event_id(branch[start]);
        let last_event_id = session.last_event_id(branch[end - 1]);
        let event_count = (start..end).map(|at| u64::from(entry(at).event_count)).sum();
        let tokens = (start..end).map(|at| entry(at).weight).sum();
        let id = manifest::id(session.id(), &first_event_id, &last_event_id, event_count);
        Archive { id, entries: start..end, first_event_id, last_event_id, event_count, tokens }
    };
    boundaries.into_iter().map(|(position, _)| position).tuple_windows().map(archive).collect()
}
