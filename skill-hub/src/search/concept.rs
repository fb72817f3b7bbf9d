//! Constructors for the concepts and alternatives of a query.

use shared::search::{Alternative, Concept, Term, analysis};

/// The weight of each term of a phrase is divided by the number of terms to this power.
pub const PHRASE_EXPONENT: f32 = 0.4;

/// A concept that only `term` matches.
pub fn single_term(term: Term, weight: f32) -> Concept {
    let alternatives = vec![Alternative { terms: vec![term], weight: 1.0 }];
    Concept { alternatives, weight, ..Concept::default() }
}

/// An alternative of several terms, which together score more than one word but less than separate words.
pub fn phrase(terms: Vec<Term>, weight: f32) -> Alternative {
    Alternative { weight: weight / (terms.len().max(1) as f32).powf(PHRASE_EXPONENT), terms }
}

/// An alternative for each phrase of a lexicon entry. The likeliest comes first, so later ones weigh less.
pub fn weighted_phrases(list: &[&str]) -> Vec<Alternative> {
    (0..).zip(list).map(|(at, text)| phrase(analysis::terms(text), 0.92_f32.powi(at))).collect()
}
