//! Recall from Pi's own files, for when the server gives no answer.

use anyhow::Result;
use shared::observer::Silent;
use shared::text::head;

use super::{Block, Request};
use crate::env::Env;
use crate::memory::Forgotten;
use crate::past::{Address, Around, Effort, Hit, Scope, Search, dates};
use crate::repository::Repository;

/// Raw transcript is noisier than a memory, so there is less of it.
const MOST_HITS: usize = 3;
/// What a waiting prompt indexes at most. The process that attends the session does the rest.
const INDEXED_FOR_A_PROMPT: u64 = 4 << 20;

/// The strong matches in this repository's other sessions, each with the reply that ended its turn.
pub fn search(env: &Env, request: &Request) -> Result<Option<String>> {
    if env.config.session_scoped_memory == Some(true) || env.inactive_in(&env.places.project).is_some() {
        return Ok(None);
    }
    let (settings, forgotten) =
        (env.config.recall, Forgotten::load(env, &Repository::of(&env.places.project)));
    let chars = settings.max_content_chars as usize;
    let is_new = |uri: &str, text: &str| !request.sent.contains(uri) && !forgotten.is_told_in(text);
    let search = Search {
        query: &crate::mask::secrets(&request.prompt),
        limit: MOST_HITS.min(settings.limit as usize),
        scope: Scope { all_projects: false, except: request.session_id.as_deref() },
        period: dates::ALWAYS,
        effort: if request.is_patient { Effort::Complete } else { Effort::UpTo(INDEXED_FOR_A_PROMPT) },
        width: chars * 3 / 4,
        for_model: true,
        strong_only: true,
        admit: &|passage| !forgotten.is_told_in(passage),
    };
    let (mut block, mut said) = (Block::new(settings.token_budget), Vec::new());
    // A match that was sent already keeps its place, or each prompt would bring three weaker ones.
    for hit in search.run(env, &Silent)?.into_iter().filter(|hit| !request.sent.contains(&hit.uri)) {
        let day = head(hit.timestamp.as_deref().unwrap_or_default(), 10);
        let own = (hit.role.to_string(), hit.uri.clone(), hit.text.clone());
        let ending = outcome(env, &hit)?.filter(|(uri, text)| is_new(uri, text));
        for (label, uri, text) in
            [own].into_iter().chain(ending.map(|(uri, text)| ("that turn ended".into(), uri, text)))
        {
            if !said.contains(&uri) && !said.contains(&text) {
                block.add(&format!("[{day} {label}] {text}"), &uri, chars);
                said.extend([uri, text]);
            }
        }
    }
    Ok(block.recalled())
}

/// An error is of little use without what fixed it.
fn outcome(env: &Env, hit: &Hit) -> Result<Option<(String, String)>> {
    let around = Around::read(env, &hit.file, &hit.entry_id, true, Some(hit.env_words.clone()))?;
    let last = around.and_then(|around| around.entries.into_iter().find(|entry| entry.is_outcome));
    Ok(last.map(|last| {
        (Address { session_id: hit.session_id.clone(), entry_id: last.entry_id }.to_string(), last.text)
    }))
}
