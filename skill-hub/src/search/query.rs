//! What a query asks for: its words, and the corrections and translations that they may stand for.

use anyhow::Result;
use shared::search::analysis::{self, Token};
use shared::search::{Alternative, Concept, SearchIndex, Term};

use super::concept::{PHRASE, phrase, plain, renderings};
use super::{chinese, lexicon, topics, typos};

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
const EACH_TRADE_WORD: f32 = 0.85;
/// An abbreviation for its words, or the reverse.
const ABBREVIATED: f32 = 0.9;
/// A topic's terms. Keywords already name their topic, and the glossary gives most of a Chinese request's.
const TOPIC_OF_SENTENCE: f32 = 0.55;
const TOPIC_OF_CHINESE: f32 = 0.3;
const EACH_TOPIC_TERM: f32 = 0.5;
/// A Chinese term is several pairs, each rarer than it deserves.
const CHINESE_TOPIC_TERM: f32 = 0.3;
/// A guess that would weigh less than this is not worth its time.
const FAINT: f32 = 0.2;

pub struct SkillQuery {
    pub concepts: Vec<Concept>,
    /// From 0 for a short query to 1 for a long text.
    pub length: f32,
    /// From 0 for keywords to 1 for a sentence, as a Chinese request always is.
    pub sentence: f32,
    /// Its Chinese as written, in pairs of characters.
    pub pairs: Vec<Term>,
}

impl SkillQuery {
    pub fn read(index: &SearchIndex, text: &str) -> Result<Self> {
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
        let mut concepts = merge_repeats(concepts);
        let topic = if runs.is_empty() { TOPIC_OF_SENTENCE * prose } else { TOPIC_OF_CHINESE };
        let written = || runs.iter().flat_map(|run| analysis::pairs(run));
        let cues = words.iter().map(String::as_str).chain(written());
        concepts.extend(topic_concepts(cues, topic * (1.0 - length)));
        let mut pairs: Vec<Term> = written().map(Term::literal).collect();
        pairs.sort_unstable();
        pairs.dedup();
        Ok(Self { concepts, length, sentence: if runs.is_empty() { prose } else { 1.0 }, pairs })
    }
}

fn english_concepts(index: &SearchIndex, words: &[String], is_short: bool) -> Result<Vec<Concept>> {
    let mut concepts = Vec::new();
    // Other ways to write a phrase, which each of its words shares, and where it ends.
    let mut abbreviated: Vec<(Alternative, usize)> = Vec::new();
    for (at, word) in words.iter().enumerate() {
        let Some(term) = Term::word(word) else { continue };
        let is_data = !is_short && word.bytes().all(|b| b.is_ascii_digit());
        let mut concept = plain(term, if is_data { NUMBER_IN_TEXT } else { 1.0 });
        if is_short {
            let neighbours = &words[at.saturating_sub(1)..words.len().min(at + 2)];
            for joined in neighbours.windows(2).map(<[String]>::concat) {
                if !index.postings(Term::spelling(&joined))?.is_empty() {
                    let terms = Vec::from_iter(Term::word(&joined));
                    concept.readings.push(Alternative { terms, weight: JOINED });
                }
            }
            concept.readings.extend(typos::readings(index, word, term)?);
            for (key, others) in lexicon::english(lexicon::ABBREVIATIONS, &words[at..]) {
                let length = key.split(' ').count();
                let weight = ABBREVIATED / (length as f32).powf(PHRASE);
                abbreviated
                    .extend(others.iter().map(|other| (phrase(analysis::terms(other), weight), at + length)));
            }
            abbreviated.retain(|(_, end)| at < *end);
            concept.readings.extend(abbreviated.iter().map(|(other, _)| other.clone()));
        }
        concepts.push(concept);
    }
    Ok(concepts)
}

/// A skill earns something for having any of the trade's words, and more for each that it has.
fn everyday_concepts(words: &[String], weight: f32) -> Vec<Concept> {
    (0..words.len().min(4 * LONG))
        .filter(|_| weight > FAINT)
        .flat_map(|at| lexicon::english(lexicon::EVERYDAY, &words[at..]))
        .map(|(key, list)| {
            let weight = weight * if key.contains(' ') { TRADE_PHRASE } else { TRADE_WORD };
            Concept { readings: renderings(&list), weight, each: EACH_TRADE_WORD, partial: false }
        })
        .collect()
}

fn topic_concepts<'a>(cues: impl Iterator<Item = &'a str>, weight: f32) -> Vec<Concept> {
    let topics = if weight > FAINT { topics::find(cues) } else { Vec::new() };
    let concept = |(terms, evidence): (&str, f32)| {
        let (english, chinese): (Vec<_>, Vec<_>) = terms.split(',').partition(|term| term.is_ascii());
        let mut readings = renderings(&chinese);
        for reading in &mut readings {
            reading.weight *= CHINESE_TOPIC_TERM;
        }
        readings.extend(renderings(&english));
        Concept { readings, weight: weight * evidence, each: EACH_TOPIC_TERM, partial: false }
    };
    topics.into_iter().filter(|topic| weight * topic.1 > FAINT).map(concept).collect()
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
