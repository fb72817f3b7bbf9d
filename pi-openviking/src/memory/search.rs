//! One search over the server's memories and Pi's past sessions.

use std::time::Duration;

use anyhow::Result;
use serde::Serialize;

use crate::config::env::Env;
use crate::history;
use crate::memory::Memory;
use crate::openviking::client::{self, PROBE_DEADLINE, Server};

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

/// The memory to search when there is something to show without it. A server that is slow to search is
/// waited for, but not one that is slow to say that it is there.
pub fn memory_if_prompt<'e>(env: &'e Env, session_id: Option<&str>) -> Result<Memory<'e>> {
    Memory::check_active(env, &env.places.project)?;
    let deadline = PROBE_DEADLINE.max(Duration::from_millis(env.config.recall.timeout_ms));
    Memory::open(env, &Server::connect(env, deadline)?, &env.places.project, session_id)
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
