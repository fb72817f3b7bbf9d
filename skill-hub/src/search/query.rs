//! Parses a query into concepts, and expands it with corrections, translations, jargon and topics.

use anyhow::Result;
use itertools::Itertools;
use shared::search::analysis::{self, Token};
use shared::search::{Alternative, Concept, SearchIndex, Term};

use super::concept::{PHRASE_EXPONENT, phrase, single_term, weighted_phrases};
use super::{chinese, lexicon, topics, typos};

/// Up to this many words, a query is keywords or one sentence. In a longer one an unknown word is
/// a name rather than a typo.
const SHORT_QUERY: usize = 12;
/// From this many words on, a query is a task's own text, which needs no help with its vocabulary.
const LONG_QUERY: usize = 36;
/// A word that occurs n times has its weight multiplied by 1 + REPEAT × ln n.
const REPEAT: f32 = 0.8;
/// The weight of two neighbouring words written as one, as `powerpoint` for `power point`.
const JOINED: f32 = 0.8;
/// The weights of the technical terms for an everyday word, and for an everyday phrase.
const JARGON_FOR_WORD: f32 = 0.45;
const JARGON_FOR_PHRASE: f32 = 0.7;
const JARGON_SUM_SHARE: f32 = 0.85;
/// The weight of an abbreviation for the typed words, or of the words for a typed abbreviation.
const ABBREVIATED: f32 = 0.9;
/// The weights of a topic's terms. Keywords get none, since they already name their topic, and a Chinese
/// request gets little, since the glossary translates most of it.
const TOPIC_OF_SENTENCE: f32 = 0.55;
const TOPIC_OF_CHINESE: f32 = 0.3;
const TOPIC_SUM_SHARE: f32 = 0.5;
/// A Chinese term is several bigrams, each with a high IDF in a mostly English library, so it is scaled down.
const CHINESE_TOPIC_TERM: f32 = 0.3;
/// An expansion that would weigh less than this is not worth the time to score it.
const MIN_EXPANSION_WEIGHT: f32 = 0.2;

pub struct SkillQuery {
    pub concepts: Vec<Concept>,
    /// From 0 for a short query to 1 for a long text.
    pub length: f32,
    /// From 0 for keywords to 1 for a sentence, as a Chinese request always is.
    pub sentence: f32,
    /// The bigrams of the query's Chinese text.
    pub pairs: Vec<Term>,
}

impl SkillQuery {
    pub fn parse(index: &SearchIndex, text: &str) -> Result<Self> {
        // The word lists are in Simplified Chinese.
        let (text, mut words, mut runs) = (analysis::simplified(text), Vec::new(), Vec::new());
        for token in analysis::tokens(&text) {
            match token {
                Token::Word(word) => words.push(analysis::fold(word)),
                Token::Cjk(run) => runs.push(run),
            }
        }
        let english = words.iter().filter(|word| !analysis::is_stop_word(word)).count();
        let chinese = runs.iter().map(|run| run.chars().count()).sum::<usize>() / 3;
        let extra_words = (english + chinese).saturating_sub(SHORT_QUERY);
        let length = (extra_words as f32 / (LONG_QUERY - SHORT_QUERY) as f32).min(1.0);
        // The share of stop words tells a sentence from keywords. Sentences get more expansion, because
        // people write them when they do not know the technical term.
        let prose = ((words.len() - english) as f32 / words.len().max(1) as f32 / 0.3).min(1.0);

        let mut concepts = english_concepts(index, &words, english <= SHORT_QUERY)?;
        concepts.extend(jargon_concepts(&words, prose * (1.0 - length)));
        concepts.extend(runs.iter().flat_map(|run| chinese::concepts(run)));
        let mut concepts = merge_repeats(concepts);
        let topic = if runs.is_empty() { TOPIC_OF_SENTENCE * prose } else { TOPIC_OF_CHINESE };
        let bigrams = || runs.iter().flat_map(|run| analysis::pairs(run));
        let cues = words.iter().map(String::as_str).chain(bigrams());
        concepts.extend(topic_concepts(cues, topic * (1.0 - length)));
        let pairs = bigrams().map(Term::cjk).sorted_unstable().dedup().collect();
        Ok(Self { concepts, length, sentence: if runs.is_empty() { prose } else { 1.0 }, pairs })
    }
}

fn english_concepts(index: &SearchIndex, words: &[String], is_short: bool) -> Result<Vec<Concept>> {
    let mut concepts = Vec::new();
    // The abbreviations and expansions of a phrase, each with the position where the phrase ends. Every word
    // of the phrase gets them as alternatives.
    let mut abbreviated: Vec<(Alternative, usize)> = Vec::new();
    for (at, word) in words.iter().enumerate() {
        let Some(term) = Term::word(word) else { continue };
        let mut concept = single_term(term, 1.0);
        if is_short {
            let neighbours = &words[at.saturating_sub(1)..words.len().min(at + 2)];
            for joined in neighbours.windows(2).map(<[String]>::concat) {
                if !index.postings(Term::spelling(&joined))?.is_empty() {
                    let terms = Vec::from_iter(Term::word(&joined));
                    concept.alternatives.push(Alternative { terms, weight: JOINED });
                }
            }
            concept.alternatives.extend(typos::alternatives(index, word, term)?);
            for (key, others) in lexicon::english(lexicon::ABBREVIATIONS, &words[at..]) {
                let length = key.split(' ').count();
                let weight = ABBREVIATED / (length as f32).powf(PHRASE_EXPONENT);
                abbreviated
                    .extend(others.iter().map(|other| (phrase(analysis::terms(other), weight), at + length)));
            }
            abbreviated.retain(|(_, end)| at < *end);
            concept.alternatives.extend(abbreviated.iter().map(|(other, _)| other.clone()));
        }
        concepts.push(concept);
    }
    Ok(concepts)
}

/// A concept of technical terms for each everyday word or phrase. Each term that a skill has adds to it.
fn jargon_concepts(words: &[String], weight: f32) -> Vec<Concept> {
    (0..words.len().min(4 * LONG_QUERY))
        .filter(|_| weight > MIN_EXPANSION_WEIGHT)
        .flat_map(|at| lexicon::english(lexicon::EVERYDAY, &words[at..]))
        .map(|(key, list)| {
            let weight = weight * if key.contains(' ') { JARGON_FOR_PHRASE } else { JARGON_FOR_WORD };
            let alternatives = weighted_phrases(&list);
            Concept { alternatives, weight, sum_share: JARGON_SUM_SHARE, ..Concept::default() }
        })
        .collect()
}

fn topic_concepts<'a>(cues: impl Iterator<Item = &'a str>, weight: f32) -> Vec<Concept> {
    let topics = if weight > MIN_EXPANSION_WEIGHT { topics::find(cues) } else { Vec::new() };
    let concept = |(terms, evidence): (&str, f32)| {
        let (english, chinese): (Vec<_>, Vec<_>) = terms.split(',').partition(|term| term.is_ascii());
        let mut alternatives = weighted_phrases(&chinese);
        for alternative in &mut alternatives {
            alternative.weight *= CHINESE_TOPIC_TERM;
        }
        alternatives.extend(weighted_phrases(&english));
        Concept { alternatives, weight: weight * evidence, sum_share: TOPIC_SUM_SHARE, ..Concept::default() }
    };
    topics.into_iter().filter(|topic| weight * topic.1 > MIN_EXPANSION_WEIGHT).map(concept).collect()
}

fn merge_repeats(concepts: Vec<Concept>) -> Vec<Concept> {
    let mut merged: Vec<(Concept, f32)> = Vec::new();
    for concept in concepts {
        match merged.iter_mut().find(|(earlier, _)| earlier.alternatives == concept.alternatives) {
            Some((earlier, times)) => {
                (earlier.weight, *times) = (earlier.weight.max(concept.weight), *times + 1.0);
            }
            None => merged.push((concept, 1.0)),
        }
    }
    for (concept, times) in &mut merged {
        concept.weight *= 1.0 + REPEAT * times.ln();
    }
    merged.into_iter().map(|(concept, _)| concept).collect()
}
