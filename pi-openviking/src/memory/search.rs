//! One search over the server's memories and Pi's past sessions.

use serde::Serialize;

use crate::history;
use crate::openviking::client;

#[derive(Serialize)]
#[serde(untagged)]
pub enum SearchResult {
    Memory(client::ServerHit),
    Past(Box<history::HistoryHit>),
}

impl SearchResult {
    fn score(&self) -> f64 {
        match self {
            Self::Memory(hit) => hit.score,
            Self::Past(hit) => hit.score,
        }
    }
}

/// Up to `limit` of both kinds, best first.
pub fn merge(
    mut memories: Vec<client::ServerHit>,
    mut hits: Vec<history::HistoryHit>,
    limit: usize,
) -> Vec<SearchResult> {
    // The two scores are alike but not the same, so neither kind may crowd the other out.
    hits.truncate(limit - memories.len().min(limit.div_ceil(2)));
    memories.truncate(limit - hits.len());
    let mut found: Vec<SearchResult> = memories.into_iter().map(SearchResult::Memory).collect();
    found.extend(hits.into_iter().map(|hit| SearchResult::Past(hit.into())));
    found.sort_by(|left, right| right.score().total_cmp(&left.score()));
    found
}
