//! Whether any skill answers a query. A score only orders skills, so the best is high even if all are unrelated.

use anyhow::Result;
use itertools::Itertools;
use shared::search::{Bm25f, analysis};

use super::rank::SkillRanking;
use crate::index::SkillIndex;
use crate::vectors::Similarities;

/// What a full keyword match adds to a skill's cosine.
const KEYWORD_SHARE: f32 = 0.4;
/// How far above chance the best cosine must be for a good answer.
const GOOD_MARGIN: f32 = 0.1;
/// The shares of [`strong_score`] that make a keyword match worth showing, and good.
const SOME_STRENGTH: f32 = 0.1;
const GOOD_STRENGTH: f32 = 0.45;
/// A word that at most this many skills have points to them, even from their bodies, which the model has not read.
const RARE_WORD: usize = 3;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Relevance {
    Unrelated,
    /// Most such queries have no answer, but too many have one to show nothing.
    Weak,
    Good,
}

/// The cosine that the nearest of many unrelated skills reaches. It grows with their number.
pub fn chance_cosine(index: &SkillIndex) -> f32 {
    (0.03 * (index.search.count() as f32).ln()).max(0.15)
}

/// A keyword score that is strong evidence, computed from IDFs so that it means the same in a library of any size.
/// A longer query matches more by chance, so it has to match more, though not in proportion.
pub fn strong_score(index: &SkillIndex, ranking: &SkillRanking) -> f32 {
    let max_idf = Bm25f::idf(index.search.count().min(1), index.search.count());
    (ranking.scores.upper_bound * max_idf * max_idf).cbrt()
}

/// Judges `ranking` as keywords made it, before any blend.
pub fn judge(
    index: &SkillIndex,
    query: &str,
    ranking: &SkillRanking,
    similar: Option<&Similarities>,
) -> Result<Relevance> {
    let scores = &ranking.scores;
    // For each of the query's words, how many skills have it, if the best one does.
    let (best, mut shared_words) = (scores.top_k(1).pop(), Vec::new());
    for term in analysis::terms(query).into_iter().unique() {
        let postings = index.search.postings(term)?;
        let has_it = best.is_some_and(|(doc, _)| postings.binary_search_by_key(&doc, |it| it.doc).is_ok());
        shared_words.push(has_it.then_some(postings.len()));
    }
    let strength = best.map_or(0.0, |best| best.1 / strong_score(index, ranking));
    let by_keywords = match () {
        () if strength >= GOOD_STRENGTH => Relevance::Good,
        // What is left are far-fetched corrections and expansions.
        () if strength < SOME_STRENGTH && shared_words.iter().all(Option::is_none) => Relevance::Unrelated,
        () => Relevance::Weak,
    };
    let cosines = match similar {
        None => return Ok(by_keywords),
        // Nothing is known of an endpoint's cosines, so what it finds is not doubted.
        Some(Similarities { is_calibrated: false, .. }) => return Ok(Relevance::Good),
        Some(Similarities { cosines, .. }) => cosines,
    };
    let both = |doc: usize| cosines[doc] + KEYWORD_SHARE * scores.values[doc] / scores.upper_bound.max(1e-6);
    let margin = index.search.docs().map(|doc| both(doc as usize)).fold(0.0, f32::max) - chance_cosine(index);
    let is_pointed_to = shared_words.iter().flatten().any(|&skills| skills <= RARE_WORD)
        || best.is_some() && shared_words.iter().all(Option::is_some);
    let by_meaning = match () {
        () if margin >= GOOD_MARGIN => Relevance::Good,
        () if margin >= 0.0 || is_pointed_to => Relevance::Weak,
        () => Relevance::Unrelated,
    };
    // The model may have read only a rough translation of Chinese, so it cannot overrule the keywords.
    Ok(if ranking.query.pairs.is_empty() { by_meaning } else { by_meaning.max(by_keywords) })
}
