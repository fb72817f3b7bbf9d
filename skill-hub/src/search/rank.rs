//! Keyword ranking: BM25F over the whole library, then a closer look at the best few.
//!
//! The constants were chosen on `tests/bench/quality/queries/development.jsonl`, by kind of query.

use anyhow::Result;
use foldhash::{HashMap, HashSet};
use shared::search::analysis::Token;
use shared::search::{BODY, Bm25f, Scores, Term, analysis};

use super::concept::plain;
use super::query::SkillQuery;
use crate::index::SkillCatalog;

/// For the name, keywords and title, description and body.
const MAIN: Bm25f = Bm25f { weights: [3.0, 2.0, 2.0, 0.3], b: [0.75, 0.5, 0.85, 0.9], k1: 2.5 };
/// For a long text, where it also matters how much of it a skill mentions anywhere.
const MENTIONS: Bm25f = Bm25f { weights: [1.0; 4], b: [0.5, 0.5, 0.5, 1.0], k1: 1.2 };
const MENTIONS_SHARE: f32 = 0.3;
/// For Chinese against Chinese, character pair by pair.
const NATIVE: Bm25f = Bm25f { weights: [3.0, 3.0, 3.0, 1.0], b: [0.5, 0.5, 0.5, 0.75], k1: 1.2 };
const NATIVE_SHARE: f32 = 0.55;
/// How far a short English query's words count by their rarity in heads.
const BY_HEADS: f32 = 0.4;
const LOOKED_AT: usize = 30;

pub struct SkillRanking<'a> {
    pub scores: Scores<'a>,
    pub query: SkillQuery,
}

pub fn rank<'a>(catalog: &'a SkillCatalog, text: &str) -> Result<SkillRanking<'a>> {
    let index = &catalog.index;
    let query = SkillQuery::read(index, text)?;
    // A long body meets more of a long text by chance, so its length counts in full against it.
    let mut function = MAIN;
    function.b[BODY] += (1.0 - MAIN.b[BODY]) * query.length;
    let by_heads = if query.pairs.is_empty() { BY_HEADS * (1.0 - query.length) } else { 0.0 };
    let mut scores = Scores::new(index, function, by_heads, &query.concepts)?;
    if query.length > 0.0 {
        let mentions = Scores::new(index, MENTIONS, 0.0, &query.concepts)?;
        for (score, mentions) in scores.values.iter_mut().zip(mentions.values) {
            *score += MENTIONS_SHARE * query.length * mentions;
        }
    }
    let mut pairs = Vec::new();
    for &pair in &query.pairs {
        pairs.extend((!index.postings(pair)?.is_empty()).then(|| plain(pair, 1.0)));
    }
    if !pairs.is_empty() {
        // Scaled by the share that matched: a few stray pairs must not beat a good translation.
        let native = Scores::new(index, NATIVE, 0.0, &pairs)?;
        for (score, matched) in scores.values.iter_mut().zip(native.values) {
            *score += NATIVE_SHARE * matched * matched / native.upper_bound;
        }
    }
    let mut closer = Reranker::new(&query, text);
    for (doc, score) in scores.best(LOOKED_AT) {
        let record = catalog.get(doc)?.record;
        let lifted = score * (1.0 + closer.bonus(&record.name, &record.description));
        // Exact copies share a fingerprint, and `best` shows one of them only if they stay equal.
        for copy in catalog.copies(doc)? {
            scores.values[copy as usize] = lifted;
        }
    }
    Ok(SkillRanking { scores, query })
}

/// What BM25F cannot see: how much of a skill's name and description was asked for, and in what order.
struct Reranker<'a> {
    query: &'a SkillQuery,
    /// How surely the query asks for each term.
    asked: HashMap<Term, f32>,
    words: Vec<Term>,
    /// Each two of them that are neighbours.
    pairs: HashSet<Vec<Term>>,
    /// Its words as typed, which a stem can confuse: `excel` and `excellence`.
    typed: HashSet<String>,
    /// Stemming is most of the work, and the best skills share most of their words.
    stems: HashMap<String, Option<Term>>,
}

impl<'a> Reranker<'a> {
    fn new(query: &'a SkillQuery, text: &str) -> Self {
        let mut asked: HashMap<Term, f32> = HashMap::default();
        for concept in &query.concepts {
            for reading in &concept.readings {
                for &term in &reading.terms {
                    let weight = asked.entry(term).or_default();
                    *weight = weight.max((concept.weight * reading.weight).min(1.0));
                }
            }
        }
        let words = analysis::terms(text);
        let pairs = words.windows(2).map(Vec::from).collect();
        Self { query, asked, words, pairs, typed: spellings(text).collect(), stems: HashMap::default() }
    }

    fn terms(&mut self, text: &str) -> Vec<Term> {
        analysis::terms_with(text, |word| *self.stems.entry(word).or_insert_with_key(|word| Term::word(word)))
    }

    fn bonus(&mut self, name: &str, description: &str) -> f32 {
        let description = shared::text::head(description, 1024);
        let spelt: HashSet<&String> =
            spellings(name).chain(spellings(description)).filter_map(|word| self.typed.get(&word)).collect();
        let as_typed = spelt.len() as f32 / self.typed.len().max(1).pow(2) as f32;
        // One word asks for the skill of that subject, rather than one that merely involves it.
        let name_words = || spellings(name).filter(|word| !analysis::is_stop_word(word));
        let is_subject = self.words.len() == 1 && name_words().any(|word| self.typed.contains(&word));
        let as_subject = if is_subject { 1.0 / name_words().count() as f32 } else { 0.0 };
        let (name, description) = (self.terms(name), self.terms(description));
        let share = |terms: &[Term]| {
            terms.iter().filter_map(|term| self.asked.get(term)).sum::<f32>() / terms.len().max(1) as f32
        };
        let pairs = name.windows(2).chain(description.windows(2));
        let in_order: HashSet<&[Term]> = pairs.filter(|pair| self.pairs.contains(*pair)).collect();
        let in_order =
            (in_order.len() as f32 / self.words.len().saturating_sub(1).clamp(1, 10) as f32).min(1.0);
        let is_named = f32::from(name == self.words);
        (0.1 + 0.4 * self.query.length) * share(&name).powi(2)
            + (self.query.length + 0.8 * self.query.sentence * (1.0 - self.query.length))
                * share(&description)
            + 0.1 * in_order
            + 0.3 * as_typed
            + 2.0 * as_subject
            + 0.5 * is_named
    }
}

/// The words of `text`, apart from a plural's `s`.
fn spellings(text: &str) -> impl Iterator<Item = String> {
    analysis::tokens(text).filter_map(|token| match token {
        Token::Word(word) => Some(analysis::fold(word.strip_suffix('s').unwrap_or(word))),
        Token::Cjk(_) => None,
    })
}
