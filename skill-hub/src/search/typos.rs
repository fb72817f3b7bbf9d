//! Corrects a query word that is rare in the library: to a similar spelling, a longer word, or two words.

use anyhow::Result;
use itertools::Itertools;
use shared::search::spelling::{self, Likeness};
use shared::search::{Alternative, SearchIndex, Term};

const MAX_ALTERNATIVES: usize = 4;
// The likelihood of each kind of mistake, relative to one wrong letter.
const UNFINISHED: f32 = 0.8;
const FURTHER_EDIT: f32 = 0.6;
const WRONG_FIRST_LETTER: f32 = 0.6;
const SPLIT_WITH_MINOR_PART: f32 = 0.5;

/// How many skills have a term at all, and how many in their name, keywords or description.
fn doc_frequencies(index: &SearchIndex, term: Term) -> Result<(usize, usize)> {
    let postings = index.postings(term)?;
    Ok((postings.len(), postings.iter().filter(|posting| posting.in_head()).count()))
}

/// The corrections of `word`, whose own term is `term`. The more skills have the word, the less they weigh.
pub fn alternatives(index: &SearchIndex, word: &str, term: Term) -> Result<Vec<Alternative>> {
    let (anywhere, in_heads) = doc_frequencies(index, term)?;
    let doubt = match (anywhere, in_heads) {
        _ if in_heads > 1 || !spelling::is_correctable(word) => return Ok(Vec::new()),
        (0, _) => 1.0,
        (..=3, 0) => 0.8,
        (_, 0) => 0.4,
        _ => 0.3,
    };
    let edits = match word.len() {
        _ if word.bytes().any(|b| b.is_ascii_digit()) => 0,
        ..=3 => 0,
        _ if anywhere > 3 => 1,
        4..=5 => 1,
        6..=9 => 2,
        _ => 3,
    };
    let mut found = splits(index, word)?;
    for similar in spelling::similar_words(index, word, edits)? {
        let likelihood = match similar.likeness {
            Likeness::Prefix => UNFINISHED,
            Likeness::Edits(edits) if similar.word[..1] == word[..1] => FURTHER_EDIT.powf(edits as f32 - 1.0),
            Likeness::Edits(edits) => FURTHER_EDIT.powf(edits as f32 - 1.0) * WRONG_FIRST_LETTER,
        };
        let weight = likelihood * (1.0 + similar.docs as f32).powf(0.1);
        let other = Term::word(&similar.word).filter(|&other| other != term);
        found.extend(other.map(|other| Alternative { terms: vec![other], weight }));
    }
    found.sort_by(|a, b| b.weight.total_cmp(&a.weight));
    let scale = doubt / found.first().map_or(1.0, |best| best.weight.max(1.0));
    let best = found.into_iter().unique_by(|alternative| alternative.terms.clone()).take(MAX_ALTERNATIVES);
    Ok(best.map(|Alternative { terms, weight }| Alternative { terms, weight: weight * scale }).collect())
}

/// The ways to split `word` into two words that are each a stop word or in some skill's head.
fn splits(index: &SearchIndex, word: &str) -> Result<Vec<Alternative>> {
    // A stop word has no term.
    let is_word =
        |part| Term::word(part).map_or(Ok(true), |term| doc_frequencies(index, term).map(|docs| docs.1 > 0));
    let mut found = Vec::new();
    for (left, right) in (2..word.len() - 1).map(|at| word.split_at(at)) {
        let terms: Vec<Term> = [left, right].into_iter().filter_map(Term::word).collect();
        // The longer part is the less likely to be a word, so it is tried first.
        let (short, long) = if left.len() < right.len() { (left, right) } else { (right, left) };
        if !terms.is_empty() && is_word(long)? && is_word(short)? {
            let weight = if short.len() < 3 || terms.len() < 2 { SPLIT_WITH_MINOR_PART } else { 1.0 };
            found.push(Alternative { terms, weight });
        }
    }
    Ok(found)
}
