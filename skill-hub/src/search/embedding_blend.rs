//! Mixes keyword scores with the embedding model's.
//!
//! Vectors help most with a sentence whose words the library lacks. They hurt a list of exact keywords, and a
//! long task, of which a model reads only the start. Their share of the score is set accordingly.

use super::query::SkillQuery;
use super::rank::SkillRanking;
use crate::index::SkillIndex;

/// The vectors' share when keywords do well.
const MIN_SHARE: f32 = 0.02;
/// Keywords do well when the best skill reaches this share of the query's upper bound.
const GOOD_FIT: f32 = 0.6;
/// A best keyword score below this share of the upper bound is not scaled up to look like a full match.
const POOR_FIT: f32 = 0.15;

/// Replaces the scores with blended ones, from 0 to 1. `weight` fixes the vectors' share.
pub fn blend(ranking: &mut SkillRanking, index: &SkillIndex, cosines: &[f32], weight: Option<f32>) {
    let live = || index.search.docs().map(|doc| doc as usize);
    let upper_bound = ranking.scores.upper_bound.max(1e-6);
    let best = ranking.scores.values.iter().copied().fold(POOR_FIT * upper_bound, f32::max);
    let shortfall = (GOOD_FIT - best / upper_bound).max(0.0);
    let SkillQuery { sentence, length, .. } = ranking.query;
    let weight = weight.unwrap_or(MIN_SHARE + shortfall * sentence.max(0.05) * (1.0 - 0.9 * length));

    // Each model has its own range of cosines, so the library's mean is mapped to 0 and the nearest to 1.
    let nearest = live().map(|doc| cosines[doc]).fold(f32::MIN, f32::max);
    let mean = (live().map(|doc| f64::from(cosines[doc])).sum::<f64>() / index.search.count() as f64) as f32;
    let baseline = if nearest - mean > 1e-4 { mean } else { 0.0 };
    for doc in live() {
        let similarity = ((cosines[doc] - baseline) / (nearest - baseline).max(1e-4)).max(0.0);
        let score = &mut ranking.scores.values[doc];
        *score = weight * similarity + (1.0 - weight) * *score / best;
    }
}
