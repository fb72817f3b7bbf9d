//! Recalls from past sessions on this machine, which the server has not learned from yet or when it is down.

use std::collections::HashSet;

use anyhow::Result;
use shared::observer::Silent;
use shared::text::head;

use super::RecallRequest;
use crate::config::{Env, due_dir, session_tag};
use crate::history::{
    EntryAddress, HistoryHit, HistorySearch, IndexingBudget, SearchScope, SurroundingTurns, dates,
};
use crate::memory::ForgottenList;

/// Excerpts are noisier than memories, so fewer are given.
const MAX_HITS: usize = 3;
/// The most that is indexed while a prompt waits. The session's recorder process indexes the rest.
const PROMPT_INDEXING: IndexingBudget = IndexingBudget::UpTo(4 << 20);

/// The URI of an entry in a past session, and its text.
type UriAndText = (String, String);

/// As [`search`], in the sessions that no model has drawn memories from yet.
pub fn unread(env: &Env, request: &RecallRequest) -> Result<Vec<UriAndText>> {
    let own = request.session_id.as_deref().map(session_tag);
    let markers = due_dir(env).read_dir().into_iter().flatten().flatten();
    let tags = markers.filter_map(|marker| Some(marker.path().file_stem()?.to_str()?.to_owned()));
    let due: HashSet<String> = tags.filter(|tag| Some(tag) != own.as_ref()).collect();
    if due.is_empty() { Ok(Vec::new()) } else { search(env, request, Some(&due)) }
}

/// The strong matches in this repository's other sessions, each with the reply that ended its turn.
pub fn search(env: &Env, request: &RecallRequest, only: Option<&HashSet<String>>) -> Result<Vec<UriAndText>> {
    if env.isolates_sessions() {
        return Ok(Vec::new());
    }
    let (settings, forgotten) = (env.config.recall, ForgottenList::of_project(env)?);
    let chars = settings.max_content_chars as usize;
    let is_new = |uri: &str, text: &str| !request.sent.contains(uri) && !forgotten.is_mentioned_in(text);
    let search = HistorySearch {
        query: &crate::mask::secrets(&request.prompt),
        limit: MAX_HITS.min(settings.limit as usize),
        scope: SearchScope { all_projects: false, except: request.session_id.as_deref(), only },
        period: dates::ALWAYS,
        budget: if request.is_patient { IndexingBudget::Complete } else { PROMPT_INDEXING },
        width: chars * 3 / 4,
        for_model: true,
        strong_only: true,
        admit: &|passage| !forgotten.is_mentioned_in(passage),
    };
    let (mut lines, mut seen) = (Vec::new(), Vec::new());
    // Hits that were sent before still count towards the limit, or each prompt would bring three weaker ones.
    for hit in search.run(env, &Silent)?.into_iter().filter(|hit| !request.sent.contains(&hit.uri)) {
        let day = head(hit.timestamp.as_deref().unwrap_or_default(), 10);
        let own = (hit.role.to_string(), hit.uri.clone(), hit.text.clone());
        let ending = outcome(env, &hit)?.filter(|(uri, text)| is_new(uri, text));
        let ending = ending.map(|(uri, text)| ("that turn ended".into(), uri, text));
        for (label, uri, text) in [own].into_iter().chain(ending) {
            if !seen.contains(&uri) && !seen.contains(&text) {
                lines.push((uri.clone(), format!("[{day} {label}] {text}")));
                seen.extend([uri, text]);
            }
        }
    }
    Ok(lines)
}

/// The reply that ended a hit's turn, since an error is of little use without its fix.
fn outcome(env: &Env, hit: &HistoryHit) -> Result<Option<UriAndText>> {
    let turns = SurroundingTurns::read(env, &hit.file, &hit.entry_id, true, Some(hit.env_words.clone()))?;
    let last = turns.and_then(|turns| turns.entries.into_iter().find(|entry| entry.is_outcome));
    Ok(last.map(|last| {
        (EntryAddress { session_id: hit.session_id.clone(), entry_id: last.entry_id }.to_string(), last.text)
    }))
}
