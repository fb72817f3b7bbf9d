//! Finds the words of an index that a mistyped or unfinished word may have been meant as.

use super::{Damaged, SearchIndex, Term};

/// Whether a folded word is one that typos are corrected to.
pub fn is_correctable(folded: &str) -> bool {
    (3..=32).contains(&folded.len())
        && folded.bytes().all(|b| b.is_ascii_alphanumeric())
        && folded.bytes().any(|b| b.is_ascii_alphabetic())
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Likeness {
    /// This many letters were dropped, added, changed or swapped.
    Edits(usize),
    /// The word starts with the typed one.
    Prefix,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct SimilarWord {
    pub word: String,
    pub likeness: Likeness,
    /// How many documents have it in their head.
    pub docs: usize,
}

/// A word's letters as a bit set. An edit adds at most one bit and clears at most one, which rules out most
/// words before their edit distance is computed.
fn letter_set(word: &str) -> u64 {
    word.bytes().fold(0, |set, byte| set | 1 << (byte & 63))
}

/// The words in live heads that start with `typed` or are within `edits` of it, in alphabetical order.
pub fn similar_words(index: &SearchIndex, typed: &str, edits: usize) -> Result<Vec<SimilarWord>, Damaged> {
    let typed_letters = letter_set(typed);
    let likeness = |word: &str| {
        if word.len() > typed.len() && word.starts_with(typed) {
            return Some(Likeness::Prefix);
        }
        if word.len().abs_diff(typed.len()) > edits {
            return None;
        }
        let word_letters = letter_set(word);
        let (dropped, added) = (typed_letters & !word_letters, word_letters & !typed_letters);
        let is_close = dropped.count_ones().max(added.count_ones()) as usize <= edits;
        let distance = is_close.then(|| strsim::osa_distance(typed, word))?;
        (1..=edits).contains(&distance).then_some(Likeness::Edits(distance))
    };
    let found: std::collections::BTreeMap<&str, Likeness> =
        index.spellings()?.filter_map(|word| Some((word, likeness(word)?))).collect();
    let mut similar = Vec::new();
    for (word, likeness) in found {
        let docs = index.postings(Term::spelling(word))?.len();
        similar.extend((docs > 0).then(|| SimilarWord { word: word.into(), likeness, docs }));
    }
    Ok(similar)
}
