//! Finds the way around a session's tree: the branch through an entry, its forks, and its division into pages.

use std::collections::HashMap;
use std::ops::Range;

use super::{Session, SessionTree};

/// A page ends at the next prompt once it has this many entries or bytes, and at twice as many within a turn.
const PAGE_ENTRIES: usize = 150;
const PAGE_BYTES: usize = 1 << 20;

impl Session {
    /// Whether the entry at `index` names a parent that the file has lost, as to a torn line.
    pub fn follows_gap(&self, index: usize) -> bool {
        let names_parent = || self.with_entry(index, |entry| entry.parent_id.is_some()).unwrap_or(false);
        index > 0 && self.entries()[index].parent().is_none() && names_parent()
    }

    /// The branch to `leaf`, across any gaps. A lost entry most likely followed the one written before it.
    pub fn whole_branch(&self, leaf: Option<usize>) -> Vec<usize> {
        let mut is_taken = vec![false; self.entries().len()];
        let before =
            |&at: &usize| self.entries()[at].parent().or_else(|| self.follows_gap(at).then(|| at - 1));
        take_run(leaf, before, &mut is_taken)
    }
}

/// Walks back from `leaf` to the first entry that is taken already. Takes those on the way, and gives them oldest first.
fn take_run(
    leaf: Option<usize>,
    before: impl Fn(&usize) -> Option<usize>,
    is_taken: &mut [bool],
) -> Vec<usize> {
    let lineage = std::iter::successors(leaf, before);
    let mut run: Vec<_> = lineage.take_while(|&at| !std::mem::replace(&mut is_taken[at], true)).collect();
    run.reverse();
    run
}

impl SessionTree {
    /// The leaf of the branch that has the entry at `index` and was written to last.
    pub fn last_below(&self, index: usize) -> Option<usize> {
        let mut is_descendant = vec![false; self.entries.len()];
        for at in self.parents_first() {
            is_descendant[at] = at == index || self.entries[at].parent().is_some_and(|it| is_descendant[it]);
        }
        is_descendant.iter().rposition(|&it| it)
    }

    /// The entries that are not on `branch`, as runs of which each entry follows the one before.
    pub fn other_branches(&self, branch: &[usize]) -> Vec<Vec<usize>> {
        let mut is_taken = vec![false; self.entries.len()];
        for &index in branch {
            is_taken[index] = true;
        }
        let run_to = |leaf| take_run(Some(leaf), |&at| self.entries[at].parent(), &mut is_taken);
        self.parents_first().into_iter().rev().map(run_to).filter(|run| !run.is_empty()).collect()
    }

    /// For each of `indices` at which the session forks, all the entries that follow its parent, oldest first.
    pub fn forks(&self, indices: &[usize]) -> HashMap<usize, Vec<usize>> {
        let mut children: HashMap<_, _> =
            indices.iter().map(|&it| (self.entries[it].parent(), vec![])).collect();
        for (index, entry) in self.entries.iter().enumerate() {
            children.entry(entry.parent()).and_modify(|known| known.push(index));
        }
        let with_siblings = |&index: &usize| Some((index, children.remove(&self.entries[index].parent())?));
        indices.iter().filter_map(with_siblings).filter(|(_, siblings)| siblings.len() > 1).collect()
    }

    /// Divides `branch` into stretches that are quick to read and to show. There is always at least one.
    pub fn pages(&self, branch: &[usize]) -> Vec<Range<usize>> {
        let (mut pages, mut start, mut bytes) = (Vec::new(), 0, 0);
        for (at, &index) in branch.iter().enumerate() {
            let entry = &self.entries[index];
            let fullness = ((at - start) / PAGE_ENTRIES).max(bytes / PAGE_BYTES);
            // A result is shown with its call, so a page ends between the two only as a last resort.
            let needed = if entry.is_prompt() { 1 } else { 2 + usize::from(entry.is_tool_result()) };
            if fullness >= needed {
                pages.push(start..at);
                (start, bytes) = (at, 0);
            }
            bytes += entry.length as usize;
        }
        pages.push(start..branch.len());
        pages
    }
}
