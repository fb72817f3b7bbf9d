//! What a query asks for: its words, and the corrections and translations that they may stand for.

use anyhow::Result;
use shared::search::analysis::{self, Token};
use shared::search::{Concept, Index, Reading, Term};

use super::{chinese, correction, lexicon};

/// Up to this many words, a query is keywords or one sentence. In a longer one an unknown word is
/// a name rather than a typo.
const SHORT: usize = 12;
/// From this many words on, a query is a task's own text, which needs no help with its vocabulary.
const LONG: usize = 36;
/// What each repeat of a word adds, on a logarithmic scale.
const REPEAT: f32 = 0.8;
/// The numbers in a long text are mostly its data.
const NUMBER_IN_TEXT: f32 = 0.3;
/// Two words read as one: `power point`.
const JOINED: f32 = 0.8;
/// The trade's words for an everyday word, and for an everyday phrase.
const TRADE_WORD: f32 = 0.45;
const TRADE_PHRASE: f32 = 0.7;

pub struct Query {
    pub concepts: Vec<Concept>,
    /// From 0 for a short query to 1 for a long text.
    pub length: f32,
    /// From 0 for keywords to 1 for a sentence, as a Chinese request always is.
    pub sentence: f32,
    /// Its Chinese as written, in pairs of characters.
    pub pairs: Vec<Term>,
}

impl Query {
    pub fn read(index: &Index, text: &str) -> Result<Self> {
        let (mut words, mut runs) = (Vec::new(), Vec::new());
        for token in analysis::tokens(text) {
            match token {
                Token::Word(word) => words.push(analysis::fold(word)),
                Token::Cjk(run) => runs.push(run),
            }
        }
        let english = words.iter().filter(|word| !analysis::is_stop_word(word)).count();
        let chinese = runs.iter().map(|run| run.chars().count()).sum::<usize>() / 3;
        let length = ((english + chinese).saturating_sub(SHORT) as f32 / (LONG - SHORT) as f32).min(1.0);
        // Little words are the mark of a sentence, and people write sentences when they lack the term.
        let prose = ((words.len() - english) as f32 / words.len().max(1) as f32 / 0.3).min(1.0);

        let mut concepts = english_concepts(index, &words, english <= SHORT)?;
        concepts.extend(everyday_concepts(&words, prose * (1.0 - length)));
        concepts.extend(runs.iter().flat_map(|run| chinese::concepts(run)));
        let mut pairs: Vec<Term> =
            runs.iter().flat_map(|run| analysis::pairs(run)).map(Term::literal).collect();
        pairs.sort_unstable();
        pairs.dedup();
        Ok(Self {
            concepts: merge_repeats(concepts),
            length,
            sentence: if runs.is_empty() { prose } else { 1.0 },
            pairs,
        })
    }
}

/// A concept with one reading of one term.
pub fn plain(term: Term, weight: f32) -> Concept {
    Concept { readings: vec![Reading { terms: vec![term], weight: 1.0 }], weight }
}

/// A reading of several terms. Together they earn more than one word, and less than each alone would.
pub fn phrase(terms: Vec<Term>, weight: f32) -> Reading {
    Reading { weight: weight / (terms.len().max(1) as f32).powf(0.4), terms }
}

/// The readings of a lexicon's renderings, which stand likeliest first.
pub fn renderings(list: &[&str]) -> Vec<Reading> {
    list.iter()
        .zip(0..)
        .map(|(rendering, at)| phrase(analysis::terms(rendering), 0.92_f32.powi(at)))
        .collect()
}

fn english_concepts(index: &Index, words: &[String], is_short: bool) -> Result<Vec<Concept>> {
    let mut concepts = Vec::new();
    for (at, word) in words.iter().enumerate() {
        let Some(term) = Term::word(word) else { continue };
        let is_data = !is_short && word.bytes().all(|b| b.is_ascii_digit());
        let mut concept = plain(term, if is_data { NUMBER_IN_TEXT } else { 1.0 });
        if is_short {
            for whole in
                words[at.saturating_sub(1)..words.len().min(at + 2)].windows(2).map(<[String]>::concat)
            {
                if !index.postings(Term::spelling(&whole))?.is_empty() {
                    concept
                        .readings
                        .push(Reading { terms: Vec::from_iter(Term::word(&whole)), weight: JOINED });
                }
            }
            concept.readings.extend(correction::readings(index, word, term)?);
        }
        concepts.push(concept);
    }
    Ok(concepts)
}

/// A skill earns something for having any of the trade's words, and more for each that it has.
fn everyday_concepts(words: &[String], weight: f32) -> Vec<Concept> {
    let mut concepts = Vec::new();
    for (key, list) in
        (0..words.len().min(4 * LONG)).filter(|_| weight > 0.0).flat_map(|at| lexicon::everyday(&words[at..]))
    {
        let weight = weight * if key.contains(' ') { TRADE_PHRASE } else { TRADE_WORD };
        let readings = renderings(&list);
        concepts.extend(
            readings.iter().map(|one| Concept { readings: vec![one.clone()], weight: weight * 0.85 }),
        );
        concepts.push(Concept { readings, weight });
    }
    concepts
}

fn merge_repeats(concepts: Vec<Concept>) -> Vec<Concept> {
    let mut merged: Vec<(Concept, f32)> = Vec::new();
    for concept in concepts {
        match merged.iter_mut().find(|(earlier, _)| earlier.readings == concept.readings) {
            Some((earlier, times)) => {
                (earlier.weight, *times) = (earlier.weight.max(concept.weight), *times + 1.0);
            }
            None => merged.push((concept, 1.0)),
        }
    }
    merged
        .into_iter()
        .map(|(concept, times)| Concept { weight: concept.weight * (1.0 + REPEAT * times.ln()), ..concept })
        .collect()
}
