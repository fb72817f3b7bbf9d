//! The words of an index that a mistyped or unfinished word may stand for.

use super::{Damaged, SearchIndex, Term};

/// Whether a folded word is one that typos are corrected to.
pub fn is_kept(folded: &str) -> bool {
    (3..=32).contains(&folded.len())
        && folded.bytes().all(|b| b.is_ascii_alphanumeric())
        && folded.bytes().any(|b| b.is_ascii_alphabetic())
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Likeness {
    /// This many letters were dropped, added, changed or swapped.
    Edits(usize),
    /// The typed word is how it starts.
    Prefix,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct SimilarWord {
    pub word: String,
    pub likeness: Likeness,
    /// How many documents have it in their head.
    pub docs: usize,
}

/// Which letters a word has. One edit changes at most one in each direction.
fn letters(word: &str) -> u64 {
    word.bytes().fold(0, |set, byte| set | 1 << (byte & 63))
}

/// The words in live heads that start with `typed` or are within `edits` of it, in alphabetical order.
pub fn near(index: &SearchIndex, typed: &str, edits: usize) -> Result<Vec<SimilarWord>, Damaged> {
    let has = letters(typed);
    let likeness = |word: &str| {
        if word.len() > typed.len() && word.starts_with(typed) {
            return Some(Likeness::Prefix);
        }
        if word.len().abs_diff(typed.len()) > edits {
            return None;
        }
        let theirs = letters(word);
        let close = (has & !theirs).count_ones().max((theirs & !has).count_ones()) as usize <= edits;
        close
            .then(|| strsim::osa_distance(typed, word))
            .filter(|n| (1..=edits).contains(n))
            .map(Likeness::Edits)
    };
    let found: std::collections::BTreeMap<&str, Likeness> =
        index.spellings()?.filter_map(|word| Some((word, likeness(word)?))).collect();
    let mut near = Vec::new();
    for (word, likeness) in found {
        let docs = index.postings(Term::spelling(word))?.len();
        near.extend((docs > 0).then(|| SimilarWord { word: word.into(), likeness, docs }));
    }
    Ok(near)
}
