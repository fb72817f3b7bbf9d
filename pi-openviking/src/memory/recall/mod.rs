//! Finds the memories that are relevant to a prompt, while the prompt waits.
//!
//! It is one search under one deadline. Any failure counts as a miss: the prompt continues with what a search
//! of past sessions finds, and `status` says why.

mod block;
mod past_sessions;
mod profile;
mod server_query;

use std::path::PathBuf;

use anyhow::Result;
use serde::{Deserialize, Serialize};
use shared::Problem;

pub use self::block::{RecallBlock, escape_tags, without_label};
use self::server_query::PendingQuery;
use crate::config::retry_state::StoredFailure;
use crate::config::{Env, read_state, state_dir, write_state};
use crate::memory::{Memory, TextFingerprint, is_learned};
use crate::openviking::client::{Health, Server};

/// What the caller knows of the server already.
#[derive(Debug, Clone, Default, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Reachability {
    #[default]
    Unknown,
    Down,
    Up(Health),
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct RecallRequest {
    pub prompt: String,
    pub session_id: Option<String>,
    pub session_file: Option<PathBuf>,
    /// The blocks that the model has in its context. Their memories are not sent again.
    pub sent: String,
    #[serde(rename = "link")]
    pub reachability: Reachability,
    /// No prompt is waiting, so there is time to index every past session and to retry a server that timed
    /// out.
    #[serde(skip)]
    pub is_patient: bool,
}

#[derive(Debug, Default, Serialize)]
pub struct RecallResult {
    /// The text to inject.
    pub block: Option<String>,
    /// Why the server gave no answer.
    pub miss: Option<Problem>,
}

/// The recalls that the server did not answer, for `status`.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct RecallMisses {
    /// The misses since the server last answered.
    pub in_a_row: u64,
    pub total: u64,
    pub last: StoredFailure,
}

impl RecallMisses {
    fn path(env: &Env) -> PathBuf {
        state_dir(env).join("misses.json")
    }

    pub fn load(env: &Env) -> Option<Self> {
        read_state(&Self::path(env))
    }

    fn record(env: &Env, miss: Option<&Problem>) {
        let before = Self::load(env);
        let (in_a_row, total) = before.as_ref().map_or((0, 0), |misses| (misses.in_a_row, misses.total));
        let misses = match (miss, before) {
            (Some(miss), _) => Self { in_a_row: in_a_row + 1, total: total + 1, last: miss.clone().into() },
            (None, Some(before)) if in_a_row > 0 => Self { in_a_row: 0, ..before },
            _ => return,
        };
        // A home that cannot be written to must not hold up a prompt.
        let _ = write_state(&Self::path(env), &serde_json::to_vec(&misses).unwrap_or_default());
    }
}

pub fn for_prompt(env: &Env, request: &RecallRequest) -> RecallResult {
    let is_short = (request.prompt.trim().chars().count() as u64) < env.config.recall.min_query_length;
    if is_short || env.inactive_in(&env.places.project).is_some() {
        return RecallResult::default();
    }
    let query = PendingQuery::start(env, request, "recall", search);
    // Sessions that no model has read yet have no memories, so they are searched while the server works.
    let unread =
        if query.is_asked() { past_sessions::unread(env, request).unwrap_or_default() } else { Vec::new() };
    let answer = query.answer();
    RecallMisses::record(env, answer.as_ref().err());
    let (mut block, excerpts, miss) = match answer {
        Ok(block) => (block, unread, None),
        Err(miss) => {
            let all = past_sessions::search(env, request, None).unwrap_or_default();
            (RecallBlock::new(env.config.recall.token_budget), all, Some(miss))
        }
    };
    for (uri, text) in excerpts {
        if block.len() < env.config.recall.limit as usize && (miss.is_some() || !block.already_says(&text)) {
            block.add(&text, &uri, env.config.recall.max_content_chars as usize);
        }
    }
    RecallResult { block: block.for_prompt(), miss }
}

/// The block for the start of a session.
pub fn profile(env: &Env, request: &RecallRequest) -> RecallResult {
    if env.inactive_in(&env.places.project).is_some() {
        return RecallResult::default();
    }
    match PendingQuery::start(env, request, "profile", |memory, _| profile::load(memory)).answer() {
        Ok(block) => RecallResult { block: block.profile(), miss: None },
        Err(miss) => RecallResult { block: None, miss: Some(miss) },
    }
}

/// Makes a trial search, which ends or extends the pause that follows a timeout.
pub fn try_again(env: &Env, server: &Server) {
    let mut request = RecallRequest { prompt: "memory".into(), is_patient: true, ..RecallRequest::default() };
    request.reachability = Reachability::Up(server.health.clone());
    request.session_id = Some("probe".into());
    let _ = PendingQuery::start(env, &request, "recall_probe", search).answer();
}

fn search(memory: &Memory, request: &RecallRequest) -> Result<RecallBlock> {
    let settings = memory.env.config.recall;
    let limit = settings.limit as usize;
    // More hits are requested than needed, because some are dropped below and there is no second request.
    let asked = limit * 2 + request.sent.matches("viking://").count().min(50);
    let hits =
        memory.find(&memory.store, &request.prompt, &memory.targets(memory.recalls_extracted()), asked)?;
    let own = format!("/{}/", memory.tag());
    let mut block = RecallBlock::new(settings.token_budget);
    let mut seen: Vec<(String, TextFingerprint)> = Vec::new();
    for mut hit in hits {
        let (fingerprint, learned) = (TextFingerprint::of(&hit.text), is_learned(&hit.uri));
        // Only learned memories are compared loosely: one that the user stored may differ from another in a
        // single letter, as `order` does from `orders`.
        let is_repeat =
            seen.iter().any(|(text, known)| *text == hit.text || (learned && fingerprint.repeats(known)));
        seen.push((hit.text.clone(), fingerprint));
        // Memories learned from this session are skipped, since its context or checkpoint already has them.
        if is_repeat || request.sent.contains(&hit.uri) || (learned && hit.uri.contains(&own)) {
            continue;
        }
        if !settings.prefer_abstract && !hit.uri.contains("/memories/") {
            hit.text = memory.text(&memory.store, &hit.uri)?.unwrap_or(hit.text);
        }
        block.add(&hit.text, &hit.uri, settings.max_content_chars as usize);
        if block.len() == limit {
            break;
        }
    }
    Ok(block)
}
