//! The smallest parts of a query.

use shared::search::{Alternative, Concept, Term, analysis};

/// Each term of a phrase counts less, by this power of their number.
pub const PHRASE: f32 = 0.4;

/// A concept with one reading of one term.
pub fn plain(term: Term, weight: f32) -> Concept {
    Concept { readings: vec![Alternative { terms: vec![term], weight: 1.0 }], weight, ..Concept::default() }
}

/// A reading of several terms. Together they earn more than one word, and less than each alone would.
pub fn phrase(terms: Vec<Term>, weight: f32) -> Alternative {
    Alternative { weight: weight / (terms.len().max(1) as f32).powf(PHRASE), terms }
}

/// The readings of a lexicon's renderings, which stand likeliest first.
pub fn renderings(list: &[&str]) -> Vec<Alternative> {
    (0..).zip(list).map(|(at, text)| phrase(analysis::terms(text), 0.92_f32.powi(at))).collect()
}
