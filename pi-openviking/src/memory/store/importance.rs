//! How much a memory deserves a place in a brief, and the key by which the index sorts on that.

use std::ops::RangeInclusive;

use crate::memory::record::{DECISION, FIX, PREFERENCE, RULE};
use crate::memory::{Memory, Origin};

/// From the least important to the most.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Importance {
    Retired,
    Unchecked,
    /// A fix is only of use when its error comes again, and that prompt finds it.
    Fix,
    Fact,
    Decision,
    /// What has changed is what old code and old sessions mislead about.
    Replacement,
    Preference,
    Rule,
    Pinned,
}

impl Importance {
    pub fn of(memory: &Memory) -> Self {
        match &*memory.kind {
            _ if !memory.is_current() => Self::Retired,
            _ if memory.pinned => Self::Pinned,
            _ if memory.origin == Origin::Unchecked => Self::Unchecked,
            PREFERENCE if memory.is_instruction() => Self::Preference,
            _ if memory.is_instruction() => Self::Rule,
            _ if memory.replaces.is_some() => Self::Replacement,
            DECISION | PREFERENCE | RULE => Self::Decision,
            FIX => Self::Fix,
            _ => Self::Fact,
        }
    }
}

/// A memory's importance in the top byte, then its time, and in the lowest bit whether it was learned. Keys sort as
/// memories do in a brief, so choosing them reads no file.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct SortKey(pub u64);

impl SortKey {
    pub fn of(memory: &Memory) -> Self {
        let time = memory.date.parse::<jiff::Timestamp>().map_or(0, |it| it.as_millisecond().max(0)) as u64;
        Self((Importance::of(memory) as u64) << 56 | time << 1 | u64::from(memory.origin == Origin::Learned))
    }

    pub fn is_within(self, range: &RangeInclusive<Importance>) -> bool {
        (*range.start() as u64..=*range.end() as u64).contains(&(self.0 >> 56))
    }

    pub fn time(self) -> u64 {
        self.0 << 8 >> 9
    }

    pub fn is_learned(self) -> bool {
        self.0 & 1 == 1
    }
}
