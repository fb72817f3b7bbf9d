//! Mixes keyword scores with the embedding model's.
//!
//! Vectors help most with a sentence whose words the library lacks. They hurt a list of exact keywords, and a
//! long task, of which a model reads only the start. Their share of the score is set accordingly.

use super::query::SkillQuery;
use super::rank::SkillRanking;
use super::relevance;
use crate::index::SkillIndex;
use crate::vectors::Similarities;

/// The vectors' share when keywords do well, and what is added to it when keywords find nothing.
const MIN_SHARE: f32 = 0.01;
const ADDED_SHARE: f32 = 0.95;
/// Keywords do well when the best skill reaches this share of the query's upper bound.
const GOOD_FIT: f32 = 0.45;
/// A best keyword score below this share of the upper bound is not scaled up to look like a full match.
const POOR_FIT: f32 = 0.15;
/// The installed model's cosine for a skill that plainly fits.
const GOOD_COSINE: f32 = 0.5;
/// What is left of the added share for a list of keywords, for a long text, and for Chinese.
const FOR_KEYWORDS: f32 = 0.15;
const FOR_LONG_TEXT: f32 = 0.25;
const FOR_CHINESE: f32 = 0.5;

/// Replaces the scores with blended ones, from 0 to 1. `weight` fixes the vectors' share.
pub fn blend(ranking: &mut SkillRanking, index: &SkillIndex, similar: &Similarities, weight: Option<f32>) {
    let (live, cosines) = (|| index.search.docs().map(|doc| doc as usize), &similar.cosines);
    let upper_bound = ranking.scores.upper_bound.max(1e-6);
    let best = ranking.scores.values.iter().copied().fold(0.0, f32::max);
    let SkillQuery { sentence, length, ref pairs, .. } = ranking.query;
    let kind = (FOR_KEYWORDS + (1.0 - FOR_KEYWORDS) * sentence)
        * (1.0 - (1.0 - FOR_LONG_TEXT) * length)
        * if pairs.is_empty() { 1.0 } else { FOR_CHINESE };
    let shortfall = (1.0 - best / upper_bound / GOOD_FIT).max(0.0);
    let weight = weight.unwrap_or(MIN_SHARE + ADDED_SHARE * shortfall * kind);

    // Each model has its own range of cosines, so the library's mean is mapped to 0 and the nearest to 1.
    let nearest = live().map(|doc| cosines[doc]).fold(f32::MIN, f32::max);
    let mean = (live().map(|doc| f64::from(cosines[doc])).sum::<f64>() / index.search.count() as f64) as f32;
    let baseline = if nearest - mean > 1e-4 { mean } else { 0.0 };
    let least = if similar.is_calibrated { relevance::chance_cosine(index) } else { f32::MIN };
    // The best of poor matches must not look like a full one.
    let confidence =
        if similar.is_calibrated { (nearest / GOOD_COSINE).clamp(1.0 - shortfall, 1.0) } else { 1.0 };
    for doc in live() {
        let similarity = ((cosines[doc] - baseline) / (nearest - baseline).max(1e-4)).max(0.0);
        let score = &mut ranking.scores.values[doc];
        if *score > 0.0 || cosines[doc] >= least {
            *score = confidence
                * (weight * similarity + (1.0 - weight) * *score / best.max(POOR_FIT * upper_bound));
        }
    }
}
