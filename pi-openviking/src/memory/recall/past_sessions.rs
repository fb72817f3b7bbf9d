//! Recalls from past sessions on this machine, whether or not a model has learned from them.

use anyhow::Result;
use shared::observer::Silent;

use super::RecallRequest;
use crate::config::Env;
use crate::history::{
    EntryAddress, HistoryHit, HistorySearch, IndexingBudget, SearchScope, SurroundingTurns, dates,
};
use crate::memory::ForgottenList;

/// Excerpts are noisier than memories, so fewer are given.
const MAX_HITS: usize = 3;
/// The most that is indexed while a prompt waits. The session's recorder process indexes the rest.
const PROMPT_INDEXING: IndexingBudget = IndexingBudget::UpTo(4 << 20);

/// A part of a past session, as one line of a block.
#[derive(Clone)]
pub struct Excerpt {
    pub uri: String,
    /// Who said it.
    pub label: String,
    pub text: String,
    pub time: String,
}

/// The strong matches in this repository's other sessions, each with the reply that ended its turn.
pub fn search(env: &Env, request: &RecallRequest, forgotten: &ForgottenList) -> Result<Vec<Vec<Excerpt>>> {
    if env.isolates_sessions() {
        return Ok(Vec::new());
    }
    let settings = env.config.recall;
    let search = HistorySearch {
        query: &crate::mask::secrets(&request.prompt),
        limit: MAX_HITS.min(settings.limit as usize),
        scope: SearchScope { all_projects: false, except: request.session_id.as_deref() },
        period: dates::ALWAYS,
        budget: if request.is_patient { IndexingBudget::Complete } else { PROMPT_INDEXING },
        width: settings.max_content_chars as usize * 3 / 4,
        for_model: true,
        strong_only: true,
        admit: &|passage| !forgotten.is_mentioned_in(passage),
    };
    let mut turns = Vec::new();
    // Hits that were sent before still count towards the limit, or each prompt would bring three weaker ones.
    for hit in search.run(env, &Silent)?.into_iter().filter(|hit| !request.sent.contains(&hit.uri)) {
        let ending = outcome(env, &hit)?.filter(|it| !forgotten.is_mentioned_in(&it.text));
        let HistoryHit { uri, role, text, timestamp, .. } = hit;
        let own = Excerpt { uri, label: role.to_string(), text, time: timestamp.unwrap_or_default() };
        turns.push([own].into_iter().chain(ending).collect());
    }
    Ok(turns)
}

/// The reply that ended a hit's turn, since an error is of little use without its fix.
fn outcome(env: &Env, hit: &HistoryHit) -> Result<Option<Excerpt>> {
    let turns = SurroundingTurns::read(env, &hit.file, &hit.entry_id, true, Some(hit.env_words.clone()))?;
    let last = turns.and_then(|turns| turns.entries.into_iter().find(|entry| entry.is_outcome));
    Ok(last.map(|last| Excerpt {
        uri: EntryAddress { session_id: hit.session_id.clone(), entry_id: last.entry_id }.to_string(),
        label: "that turn ended".into(),
        text: last.text,
        time: last.timestamp.unwrap_or_default(),
    }))
}
