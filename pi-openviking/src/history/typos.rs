//! Finds what a mistyped word of a query was meant as.
//!
//! The index has hashes and no words, so each spelling that is one slip away is looked up in it.

use itertools::Itertools;
use shared::search::{Damaged, Term};

use super::completion;
use super::index::HistoryIndex;
use super::query::HistoryQuery;
use super::rank::map_on_two_threads;

/// A shorter word is one slip away from too many others.
const LETTERS: std::ops::RangeInclusive<usize> = 5..=20;
/// A word that is being typed is completed while it has this many letters.
const BEGUN_LETTERS: std::ops::RangeInclusive<usize> = 3..=40;
/// A query with more unknown words than this is pasted text or on another subject, and is taken as it is.
const MOST_UNKNOWN: usize = 2;

/// The query with the known neighbours of its unknown words, or `None` if there are none. `doc_frequencies` says
/// how many passages have each of its parts. While the user `is_typing`, the last word may also lack its end.
pub fn corrected(
    index: &HistoryIndex,
    query: &HistoryQuery,
    doc_frequencies: &[usize],
    is_typing: bool,
) -> Result<Option<HistoryQuery>, Damaged> {
    let ends_query = |word: &str| query.text.to_lowercase().ends_with(word);
    let last = query.parts.iter().map(|part| part.word.clone()).rfind(|word| !word.is_empty());
    let last = last.filter(|word| is_typing && BEGUN_LETTERS.contains(&word.len()) && ends_query(word));
    let is_unfinished = |word: &str| last.as_deref() == Some(word);
    let is_correctable = |word: &str| {
        (LETTERS.contains(&word.len()) || is_unfinished(word))
            && word.bytes().all(|it| it.is_ascii_lowercase())
    };
    let unknown = |at: &usize| doc_frequencies[*at] == 0 && is_correctable(&query.parts[*at].word);
    let unknown = (0..query.parts.len()).filter(unknown).collect_vec();
    let mut query = query.clone();
    for &at in unknown.iter().filter(|_| unknown.len() <= MOST_UNKNOWN) {
        let part = &mut query.parts[at];
        let slips = LETTERS.contains(&part.word.len()).then(|| one_slip_from(&part.word));
        let endings = is_unfinished(&part.word).then(|| completion::guesses(index, &part.word));
        let near = slips.into_iter().flatten().chain(endings.into_iter().flatten());
        let near = near.filter_map(|word| Term::word(&word)).sorted().dedup().collect_vec();
        let segments = index.segments.values().collect_vec();
        let known = map_on_two_threads(&segments, segments.len() > 2, |segment| segment.known_terms(&near));
        let known: Vec<Term> = known.flatten_ok().try_collect()?;
        if !known.is_empty() {
            (part.terms, part.is_corrected) = (known.into_iter().unique().collect(), true);
        }
    }
    if is_typing {
        // The index has an identifier's words as pairs, and a pair with half a word is not among them.
        query.required = u64::MAX;
    }
    Ok(query.is_corrected().then_some(query))
}

/// `word` with one letter dropped, swapped with the next, added or changed. People seldom miss the first.
fn one_slip_from(word: &str) -> impl Iterator<Item = String> {
    (1..=word.len()).flat_map(move |at| {
        let (before, rest) = word.split_at(at);
        let (letter, after) = rest.split_at(rest.len().min(1));
        let (next, end) = after.split_at(after.len().min(1));
        let typed = ('a'..='z')
            .flat_map(move |new| [format!("{before}{new}{rest}"), format!("{before}{new}{after}")]);
        typed.chain([format!("{before}{after}"), format!("{before}{next}{letter}{end}")])
    })
}
