//! Choosing the segments to merge. A merge drops them and indexes their live documents again with the new ones.

use super::SegmentId;

/// Sizes are in any unit that indexing time is proportional to, such as documents or bytes.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct SegmentSize {
    /// The size without the documents that have since been removed.
    pub live: u64,
    pub total: u64,
    pub id: SegmentId,
}

pub struct MergePolicy {
    /// A segment up to this size is merged into a new one, however small the new one is.
    pub floor: u64,
    /// The largest result of an ordinary merge, which a search waits for, and of a full merge.
    pub ordinary_limit: u64,
    pub full_limit: u64,
    /// With more segments than this below a quarter of `full_limit`, every merge is a full one.
    pub max_small_segments: usize,
}

impl MergePolicy {
    /// The segments to merge with documents of size `new`. A segment joins only a merge of at least half its
    /// size, so a document is indexed a logarithmic number of times. A `full` merge also joins old segments
    /// of similar size, and rewrites those that are mostly removed documents.
    pub fn select(&self, mut segments: Vec<SegmentSize>, new: u64, full: bool) -> Vec<SegmentId> {
        segments.sort_unstable();
        let small = segments.iter().filter(|segment| segment.live < self.full_limit / 4).count();
        let full = full || small > self.max_small_segments;
        let limit = if full { self.full_limit } else { self.ordinary_limit };
        let (mut size, mut selected) = (new, Vec::new());
        for (at, &SegmentSize { live, total, id }) in segments.iter().enumerate() {
            let joins = size > 0 && live <= self.floor.max(2 * size) && size + live <= limit;
            let is_peer = |next: &SegmentSize| next.live <= 2 * live && size + live + next.live <= limit;
            if joins || (full && (2 * live < total || segments.get(at + 1).is_some_and(is_peer))) {
                selected.push(id);
                size += live;
            }
        }
        selected
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_search_merges_small_segments_and_a_full_merge_also_similar_and_emptied_ones() {
        let select = |max_small_segments, new, full| {
            let sizes = [(4, 4), (30, 30), (40, 40), (900, 2000), (950, 950)];
            let segments = sizes.map(|(live, total)| SegmentSize { live, total, id: live }).into();
            let policy = MergePolicy { floor: 5, ordinary_limit: 50, full_limit: 1000, max_small_segments };
            policy.select(segments, new, full)
        };
        assert_eq!([select(3, 0, false), select(3, 1, false)], [vec![], vec![4]]);
        assert_eq!(select(3, 12, false), [4, 30]);
        assert_eq!([select(3, 0, true), select(2, 0, false)], [[30, 40, 900]; 2]);
    }
}
