//! Whether any skill answers a query. A score only orders skills, so the best is high even if all are unrelated.

use anyhow::Result;
use shared::search::{Bm25f, analysis};

use super::rank::SkillRanking;
use crate::index::SkillIndex;
use crate::vectors::Similarities;

/// What a full keyword match adds to a skill's cosine.
const KEYWORD_SHARE: f32 = 0.4;
/// How far above chance the best cosine must be for a good answer.
const GOOD_MARGIN: f32 = 0.1;
/// Without vectors, the best keyword score must reach these shares of [`strong_score`].
const SOME_STRENGTH: f32 = 0.1;
const GOOD_STRENGTH: f32 = 0.45;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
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
    let (scores, best) = (&ranking.scores, ranking.scores.top_k(1).pop());
    let (evidence, some, good) = match similar {
        // Nothing is known of an endpoint's cosines, so what it finds is not doubted.
        Some(Similarities { is_calibrated: false, .. }) => return Ok(Relevance::Good),
        Some(Similarities { cosines, .. }) => {
            let both =
                |doc: usize| cosines[doc] + KEYWORD_SHARE * scores.values[doc] / scores.upper_bound.max(1e-6);
            let chance = chance_cosine(index);
            (
                index.search.docs().map(|doc| both(doc as usize)).fold(0.0, f32::max),
                chance,
                chance + GOOD_MARGIN,
            )
        }
        None => {
            (best.map_or(0.0, |best| best.1 / strong_score(index, ranking)), SOME_STRENGTH, GOOD_STRENGTH)
        }
    };
    Ok(match best {
        _ if evidence >= good => Relevance::Good,
        _ if evidence >= some => Relevance::Weak,
        // A word that is only in a skill's body scores little, and the model has not read it.
        Some((doc, _)) if has_every_word(index, doc, query)? => Relevance::Weak,
        _ => Relevance::Unrelated,
    })
}

fn has_every_word(index: &SkillIndex, doc: u32, query: &str) -> Result<bool> {
    for term in analysis::terms(query) {
        if index.search.postings(term)?.binary_search_by_key(&doc, |posting| posting.doc).is_err() {
            return Ok(false);
        }
    }
    Ok(true)
}
