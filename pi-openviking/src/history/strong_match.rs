//! Whether a match is strong enough to put before a model that did not ask for it.
//!
//! A score only orders passages. This measures how much of the prompt's distinctive words a passage has.

use super::query::{HistoryQuery, QueryPartKind, total_weight};
use super::rank::{Candidate, PassageRanking};

/// The share of the prompt's weight that a passage must have with its neighbours, and by itself.
const NEAR_SHARE: f32 = 0.65;
const OWN_SHARE: f32 = 0.4;
/// The lower share of the prompt's weight that suffices if the passage also has a rare identifier, such as an
/// error code.
const SHARE_WITH_CODE: f32 = 0.3;
/// A query part is rare if it is in at most this share of the passages, or in at most `ALWAYS_RARE` of them.
const RARE: f32 = 0.005;
const ALWAYS_RARE: usize = 8;

pub struct MatchThreshold {
    /// The weight of each query part, or zero for one that is not distinctive. The other fields are bit sets.
    weights: Vec<f32>,
    distinctive: u64,
    rare: u64,
    code: u64,
}

impl MatchThreshold {
    pub fn new(query: &HistoryQuery, ranking: &PassageRanking) -> Self {
        let distinctive =
            query.parts_of_kind(|kind| !matches!(kind, QueryPartKind::Filler | QueryPartKind::Adjacent));
        let (all, docs) = (0..query.parts.len(), &ranking.doc_frequencies);
        let rare_limit = ALWAYS_RARE.max((ranking.passages as f32 * RARE) as usize);
        let rare = all.clone().fold(0, |set, at| set | u64::from(docs[at] <= rare_limit) << at) & distinctive;
        // A word that is in no session weighs as much as the rarest word that is in one.
        let present = all.clone().filter(|&at| docs[at] > 0);
        let max_weight = present.map(|at| ranking.weights[at]).fold(0.0, f32::max);
        let weight = |at: usize| match query.parts[at].kind {
            _ if distinctive >> at & 1 == 0 => 0.0,
            QueryPartKind::Pair if docs[at] == 0 => max_weight * 0.3,
            _ if docs[at] == 0 => max_weight,
            _ => ranking.weights[at],
        };
        let code =
            query.parts_of_kind(|kind| matches!(kind, QueryPartKind::Code | QueryPartKind::Joined)) & rare;
        Self { weights: all.map(weight).collect(), distinctive, rare, code }
    }

    pub fn is_met(&self, candidate: &Candidate) -> bool {
        let share = |set| total_weight(&self.weights, set) / total_weight(&self.weights, u64::MAX);
        let (own, near) = (share(candidate.own_parts), share(candidate.near_parts));
        let [words, rare] = [self.distinctive, self.rare].map(|set| (candidate.own_parts & set).count_ones());
        (candidate.own_parts & self.code != 0 && near >= SHARE_WITH_CODE)
            || (words >= 2 && (rare > 0 || words >= 3) && own >= OWN_SHARE && near >= NEAR_SHARE)
    }
}
