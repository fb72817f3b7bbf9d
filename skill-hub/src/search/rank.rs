//! Keyword ranking: BM25F over the whole library, then a reranking of the top few.
//!
//! The constants were chosen on `tests/bench/quality/queries/development.jsonl`, by kind of query.

use anyhow::Result;
use foldhash::{HashMap, HashSet};
use shared::search::analysis::Token;
use shared::search::{Bm25f, Scores, Term, analysis};

use super::concept::single_term;
use super::query::SkillQuery;
use crate::index::SkillIndex;

/// The four fields are the name, the keywords with the title, the description and the body.
const MAIN: Bm25f = Bm25f { weights: [3.0, 2.0, 2.0, 0.3], b: [0.75, 0.5, 0.85, 0.9], k1: 2.5 };
/// A second pass for a long query, which rewards a skill for mentioning its words in any field.
const MENTIONS: Bm25f = Bm25f { weights: [1.0; 4], b: [0.5, 0.5, 0.5, 1.0], k1: 1.2 };
const MENTIONS_SHARE: f32 = 0.3;
/// A pass that matches the bigrams of a Chinese query against skills written in Chinese.
const BIGRAMS: Bm25f = Bm25f { weights: [3.0, 3.0, 3.0, 1.0], b: [0.5, 0.5, 0.5, 0.75], k1: 1.2 };
const BIGRAMS_SHARE: f32 = 0.55;
/// The share of a short English query's IDF that counts only names, keywords and descriptions.
const HEAD_IDF_SHARE: f32 = 0.4;
const RERANKED: usize = 30;

pub struct SkillRanking<'a> {
    pub scores: Scores<'a>,
    pub query: SkillQuery,
}

pub fn rank<'a>(index: &'a SkillIndex, text: &str) -> Result<SkillRanking<'a>> {
    let search = &index.search;
    let query = SkillQuery::parse(search, text)?;
    let head_idf_share = if query.pairs.is_empty() { HEAD_IDF_SHARE * (1.0 - query.length) } else { 0.0 };
    let mut scores = Scores::new(search, MAIN, head_idf_share, &query.concepts)?;
    if query.length > 0.0 {
        let mentions = Scores::new(search, MENTIONS, 0.0, &query.concepts)?;
        for (score, mentions) in scores.values.iter_mut().zip(mentions.values) {
            *score += MENTIONS_SHARE * query.length * mentions;
        }
    }
    let mut pairs = Vec::new();
    for &pair in &query.pairs {
        pairs.extend((!search.postings(pair)?.is_empty()).then(|| single_term(pair, 1.0)));
    }
    if !pairs.is_empty() {
        // Scaling by the share that matched keeps a few stray bigrams from beating a good translation.
        let bigrams = Scores::new(search, BIGRAMS, 0.0, &pairs)?;
        for (score, matched) in scores.values.iter_mut().zip(bigrams.values) {
            *score += BIGRAMS_SHARE * matched * matched / bigrams.upper_bound;
        }
    }
    let mut reranker = Reranker::new(&query, text);
    for (doc, score) in scores.top_k(RERANKED) {
        let record = index.get(doc)?.record;
        let boosted = score * (1.0 + reranker.bonus(&record.name, &record.description));
        // Exact copies share a fingerprint, and `top_k` counts them once only if their scores stay equal.
        for copy in index.copies(doc)? {
            scores.values[copy as usize] = boosted;
        }
    }
    Ok(SkillRanking { scores, query })
}

/// Rewards what BM25F ignores: how much of a skill's name and description the query covers, and word order.
struct Reranker<'a> {
    query: &'a SkillQuery,
    /// The highest weight that the query gives each term, at most 1.
    term_weights: HashMap<Term, f32>,
    words: Vec<Term>,
    /// Each pair of neighbouring `words`.
    pairs: HashSet<Vec<Term>>,
    /// The query's words without stemming, which confuses `excel` with `excellence`.
    typed: HashSet<String>,
    /// A cache of stems. Stemming is most of the work, and the top skills share most of their words.
    stems: HashMap<String, Option<Term>>,
}

impl<'a> Reranker<'a> {
    fn new(query: &'a SkillQuery, text: &str) -> Self {
        let mut term_weights: HashMap<Term, f32> = HashMap::default();
        for concept in &query.concepts {
            for alternative in &concept.alternatives {
                for &term in &alternative.terms {
                    let weight = term_weights.entry(term).or_default();
                    *weight = weight.max((concept.weight * alternative.weight).min(1.0));
                }
            }
        }
        let words = analysis::terms(text);
        let pairs = words.windows(2).map(Vec::from).collect();
        let typed = spellings(text).collect();
        Self { query, term_weights, words, pairs, typed, stems: HashMap::default() }
    }

    fn terms(&mut self, text: &str) -> Vec<Term> {
        analysis::terms_with(
            text,
            |word| *self.stems.entry(word).or_insert_with_key(|word| Term::word(word)),
            Term::cjk,
        )
    }

    fn bonus(&mut self, name: &str, description: &str) -> f32 {
        let description = shared::text::head(description, 1024);
        let exact_words: HashSet<&String> =
            spellings(name).chain(spellings(description)).filter_map(|word| self.typed.get(&word)).collect();
        let as_typed = exact_words.len() as f32 / self.typed.len().max(1).pow(2) as f32;
        // One word asks for the skill of that subject, rather than one that merely involves it.
        let name_words = || spellings(name).filter(|word| !analysis::is_stop_word(word));
        let is_subject = self.words.len() == 1 && name_words().any(|word| self.typed.contains(&word));
        let as_subject = if is_subject { 1.0 / name_words().count() as f32 } else { 0.0 };
        let (name, description) = (self.terms(name), self.terms(description));
        let coverage = |terms: &[Term]| {
            terms.iter().filter_map(|term| self.term_weights.get(term)).sum::<f32>()
                / terms.len().max(1) as f32
        };
        let pairs = name.windows(2).chain(description.windows(2));
        let in_order: HashSet<&[Term]> = pairs.filter(|pair| self.pairs.contains(*pair)).collect();
        let in_order =
            (in_order.len() as f32 / self.words.len().saturating_sub(1).clamp(1, 10) as f32).min(1.0);
        let SkillQuery { length, sentence, .. } = *self.query;
        let is_named = f32::from(name == self.words);
        (0.1 + 0.4 * length) * coverage(&name).powi(2)
            + (length + 0.8 * sentence * (1.0 - length)) * coverage(&description)
            + 0.1 * in_order
            + 0.3 * as_typed
            + 2.0 * as_subject
            + 0.5 * is_named
    }
}

/// The folded words of `text`, each without a final `s`.
fn spellings(text: &str) -> impl Iterator<Item = String> {
    analysis::tokens(text).filter_map(|token| match token {
        Token::Word(word) => Some(analysis::fold(word.strip_suffix('s').unwrap_or(word))),
        Token::Cjk(_) => None,
    })
}
