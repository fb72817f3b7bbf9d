//! Telling that two texts say the same, without keeping either.

use std::collections::BTreeSet;
use std::hash::BuildHasher;

use serde::{Deserialize, Serialize};
use shared::search::analysis;
use xxhash_rust::xxh3::Xxh3DefaultBuilder;

/// The hashes of a text's stems.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Gist(BTreeSet<u32>);

impl Gist {
    pub fn of(text: &str) -> Self {
        let mut terms = analysis::terms(text);
        // An index drops these words, and here they make a statement its opposite.
        let denies = |word: &str| ["not", "no", "never"].contains(&word) || word.ends_with("n't");
        terms
            .extend(text.to_lowercase().split_whitespace().any(denies).then(|| analysis::Term::label("not")));
        Self(terms.into_iter().map(|term| Xxh3DefaultBuilder.hash_one(term) as u32).collect())
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Whether `other` has every stem of this.
    pub fn adds_nothing_to(&self, other: &Self) -> bool {
        self.0.is_subset(&other.0)
    }

    /// Whether `other` has most stems of this.
    pub fn is_mostly_in(&self, other: &Self) -> bool {
        !self.is_empty() && self.0.intersection(&other.0).count() * 10 >= self.len() * 6
    }

    pub fn overlaps(&self, other: &Self) -> bool {
        !self.0.is_disjoint(&other.0)
    }

    /// Whether this is `other` in other words: most of the shorter, and much of this, is in both.
    pub fn echoes(&self, other: &Self) -> bool {
        let shared = self.0.intersection(&other.0).count();
        shared > 0 && shared * 10 >= self.len().min(other.len()) * 7 && shared * 2 >= self.len()
    }

    /// Whether this and `other` differ only in what one of them adds, as a rewording does and a change does not.
    pub fn restates(&self, other: &Self) -> bool {
        self.echoes(other) && (self.adds_nothing_to(other) || other.adds_nothing_to(self))
    }

    /// Whether something that this says beyond `other` is in `source`.
    pub fn departs_from(&self, other: &Self, source: &Self) -> bool {
        self.0.difference(&other.0).any(|term| source.0.contains(term))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rewording_restates_and_a_change_does_not() {
        let said = Gist::of("The job queue runs on Redis streams");
        assert!(Gist::of("We decided that job queues run on Redis streams.").restates(&said));
        let changed = Gist::of("The job queue runs on Kafka streams");
        assert!(changed.echoes(&said) && !changed.restates(&said));
        assert!(changed.departs_from(&said, &Gist::of("switch to Kafka")));
        assert!(!Gist::of("The job queue does not run on Redis streams").adds_nothing_to(&said));
        assert!(!Gist::of("Thumbnails are cached in Redis").echoes(&said));
        assert!(Gist::of("任务队列使用消息流").restates(&Gist::of("我们决定任务队列使用消息流")));
    }
}
