//! What a word may stand for when the library hardly has it: a near spelling, a longer word, or two words.

use anyhow::Result;
use shared::search::spelling::{self, Likeness};
use shared::search::{Alternative, SearchIndex, Term};

const MAX_READINGS: usize = 4;
// How likely each kind of mistake is, beside one wrong letter.
const UNFINISHED: f32 = 0.8;
const FURTHER_EDIT: f32 = 0.6;
const WRONG_FIRST_LETTER: f32 = 0.6;
const RUN_TOGETHER_WITH_A_SCRAP: f32 = 0.5;

/// How many skills have a term at all, and how many in their name, keywords or description.
fn known(index: &SearchIndex, term: Term) -> Result<(usize, usize)> {
    let postings = index.postings(term)?;
    Ok((postings.len(), postings.iter().filter(|posting| posting.in_head()).count()))
}

/// The other readings of `word`, whose own is `term`. The better the library knows it, the less they count.
pub fn readings(index: &SearchIndex, word: &str, term: Term) -> Result<Vec<Alternative>> {
    let (anywhere, in_heads) = known(index, term)?;
    let doubt = match (anywhere, in_heads) {
        _ if in_heads > 1 || !spelling::is_kept(word) => return Ok(Vec::new()),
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
    for near in spelling::near(index, word, edits)? {
        let likelihood = match near.likeness {
            Likeness::Prefix => UNFINISHED,
            Likeness::Edits(edits) if near.word[..1] == word[..1] => FURTHER_EDIT.powf(edits as f32 - 1.0),
            Likeness::Edits(edits) => FURTHER_EDIT.powf(edits as f32 - 1.0) * WRONG_FIRST_LETTER,
        };
        let weight = likelihood * (1.0 + near.docs as f32).powf(0.1);
        let other = Term::word(&near.word).filter(|&other| other != term);
        found.extend(other.map(|other| Alternative { terms: vec![other], weight }));
    }
    found.sort_by(|a, b| b.weight.total_cmp(&a.weight));
    let scale = doubt / found.first().map_or(1.0, |best| best.weight.max(1.0));
    let mut seen = foldhash::HashSet::default();
    found.retain(|reading| seen.insert(reading.terms.clone()));
    found.truncate(MAX_READINGS);
    for reading in &mut found {
        reading.weight *= scale;
    }
    Ok(found)
}

/// The ways in which `word` is two words that the library knows.
fn splits(index: &SearchIndex, word: &str) -> Result<Vec<Alternative>> {
    // A stop word has no term.
    let is_word = |part| Term::word(part).map_or(Ok(true), |term| known(index, term).map(|docs| docs.1 > 0));
    let mut found = Vec::new();
    for (left, right) in (2..word.len() - 1).map(|at| word.split_at(at)) {
        let terms: Vec<Term> = [left, right].into_iter().filter_map(Term::word).collect();
        // The longer part is the less likely to be a word, so it is tried first.
        let (short, long) = if left.len() < right.len() { (left, right) } else { (right, left) };
        if !terms.is_empty() && is_word(long)? && is_word(short)? {
            let weight = if short.len() < 3 || terms.len() < 2 { RUN_TOGETHER_WITH_A_SCRAP } else { 1.0 };
            found.push(Alternative { terms, weight });
        }
    }
    Ok(found)
}
