//! Whether a match is strong enough to put before a model that did not ask for it.
//!
//! A score only orders passages. This asks how much of what is particular to the prompt a passage holds.

use super::query::{HistoryQuery, QueryPartKind, total_weight};
use super::rank::{Candidate, PassageRanking};

/// The share of the prompt that a passage and its neighbours must hold, and that it must hold itself.
const NEAR_SHARE: f32 = 0.65;
const OWN_SHARE: f32 = 0.4;
/// The share that is enough along with a rare identifier, such as an error code.
const SHARE_WITH_CODE: f32 = 0.3;
/// A concept is rare if at most this share of the passages hold it, or only a handful.
const RARE: f32 = 0.005;
const HANDFUL: usize = 8;

pub struct MatchThreshold {
    /// By concept, and zero for those that prove nothing.
    weights: Vec<f32>,
    telling: u64,
    rare: u64,
    code: u64,
}

impl MatchThreshold {
    pub fn new(query: &HistoryQuery, ranking: &PassageRanking) -> Self {
        let telling = query.set_of(|kind| !matches!(kind, QueryPartKind::Filler | QueryPartKind::Adjacent));
        let (all, few) = (0..query.concepts.len(), HANDFUL.max((ranking.passages as f32 * RARE) as usize));
        let rare =
            all.clone().filter(|&at| ranking.holders[at] <= few).fold(0, |set, at| set | 1 << at) & telling;
        // A word that no session holds counts as much as the rarest that one does.
        let held = all.clone().filter(|&at| ranking.holders[at] > 0);
        let most = held.map(|at| ranking.worths[at]).fold(0.0, f32::max);
        let weight = |at: usize| match query.concepts[at].kind {
            _ if telling >> at & 1 == 0 => 0.0,
            QueryPartKind::Pair if ranking.holders[at] == 0 => most * 0.3,
            _ if ranking.holders[at] == 0 => most,
            _ => ranking.worths[at],
        };
        let code = query.set_of(|kind| matches!(kind, QueryPartKind::Code | QueryPartKind::Joined)) & rare;
        Self { weights: all.map(weight).collect(), telling, rare, code }
    }

    pub fn is_met(&self, candidate: &Candidate) -> bool {
        let share = |set| total_weight(&self.weights, set) / total_weight(&self.weights, u64::MAX);
        let (own, near) = (share(candidate.own), share(candidate.near));
        let (words, rare) =
            ((candidate.own & self.telling).count_ones(), (candidate.own & self.rare).count_ones());
        (candidate.own & self.code != 0 && near >= SHARE_WITH_CODE)
            || (words >= 2 && (rare > 0 || words >= 3) && own >= OWN_SHARE && near >= NEAR_SHARE)
    }
}
