//! Recall from Pi's own files, for what the server does not know yet or when it gives no answer.

use std::collections::HashSet;

use anyhow::Result;
use shared::observer::Silent;
use shared::text::head;

use super::RecallRequest;
use crate::config::env::Env;
use crate::config::repository::Repository;
use crate::config::state::{due_dir, session_tag};
use crate::history::{
    EntryAddress, HistoryHit, HistorySearch, IndexingBudget, SearchScope, SurroundingTurns, dates,
};
use crate::memory::ForgottenList;

/// Raw transcript is noisier than a memory, so there is less of it.
const MOST_HITS: usize = 3;
/// What a waiting prompt indexes at most. The process that attends the session does the rest.
const INDEXED_FOR_A_PROMPT: u64 = 4 << 20;

/// As [`search`], in the sessions that no model has drawn memories from yet.
pub fn unread(env: &Env, request: &RecallRequest) -> Result<Vec<(String, String)>> {
    let own = request.session_id.as_deref().map(session_tag);
    let notes = due_dir(env).read_dir().into_iter().flatten().flatten();
    let tags = notes.filter_map(|note| Some(note.path().file_stem()?.to_str()?.to_owned()));
    let due: HashSet<String> = tags.filter(|tag| Some(tag) != own.as_ref()).collect();
    if due.is_empty() { Ok(Vec::new()) } else { search(env, request, Some(&due)) }
}

/// The strong matches in this repository's other sessions, each with the reply that ended its turn, as URI and text.
pub fn search(
    env: &Env,
    request: &RecallRequest,
    only: Option<&HashSet<String>>,
) -> Result<Vec<(String, String)>> {
    if env.config.session_scoped_memory == Some(true) {
        return Ok(Vec::new());
    }
    let (settings, forgotten) =
        (env.config.recall, ForgottenList::load(env, &Repository::at(&env.home, &env.places.project))?);
    let chars = settings.max_content_chars as usize;
    let is_new = |uri: &str, text: &str| !request.sent.contains(uri) && !forgotten.is_told_in(text);
    let search = HistorySearch {
        query: &crate::mask::secrets(&request.prompt),
        limit: MOST_HITS.min(settings.limit as usize),
        scope: SearchScope { all_projects: false, except: request.session_id.as_deref(), only },
        period: dates::ALWAYS,
        effort: if request.is_patient {
            IndexingBudget::Complete
        } else {
            IndexingBudget::UpTo(INDEXED_FOR_A_PROMPT)
        },
        width: chars * 3 / 4,
        for_model: true,
        strong_only: true,
        admit: &|passage| !forgotten.is_told_in(passage),
    };
    let (mut lines, mut said) = (Vec::new(), Vec::new());
    // A match that was sent already keeps its place, or each prompt would bring three weaker ones.
    for hit in search.run(env, &Silent)?.into_iter().filter(|hit| !request.sent.contains(&hit.uri)) {
        let day = head(hit.timestamp.as_deref().unwrap_or_default(), 10);
        let own = (hit.role.to_string(), hit.uri.clone(), hit.text.clone());
        let ending = outcome(env, &hit)?.filter(|(uri, text)| is_new(uri, text));
        for (label, uri, text) in
            [own].into_iter().chain(ending.map(|(uri, text)| ("that turn ended".into(), uri, text)))
        {
            if !said.contains(&uri) && !said.contains(&text) {
                lines.push((uri.clone(), format!("[{day} {label}] {text}")));
                said.extend([uri, text]);
            }
        }
    }
    Ok(lines)
}

/// An error is of little use without what fixed it.
fn outcome(env: &Env, hit: &HistoryHit) -> Result<Option<(String, String)>> {
    let around = SurroundingTurns::read(env, &hit.file, &hit.entry_id, true, Some(hit.env_words.clone()))?;
    let last = around.and_then(|around| around.entries.into_iter().find(|entry| entry.is_outcome));
    Ok(last.map(|last| {
        (EntryAddress { session_id: hit.session_id.clone(), entry_id: last.entry_id }.to_string(), last.text)
    }))
}
