//! Recalls from past sessions on this machine, whether or not a model has learned from them.

use anyhow::Result;
use itertools::Itertools;
use shared::observer::Silent;

use super::RecallRequest;
use super::overruling::is_on_subject;
use crate::config::Env;
use crate::history::{
    EntryAddress, HistoryHit, HistorySearch, IndexingBudget, SearchScope, SurroundingTurns, TextRole, dates,
};
use crate::memory::{ForgottenList, TextFingerprint};

/// Excerpts are noisier than memories, so fewer are given.
const MAX_HITS: usize = 3;
/// How many later passages are looked through for the user's last word on a subject.
const LATER_HITS: usize = 5;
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

/// A hit, and the reply that ended its turn.
pub struct PastTurn(pub Vec<Excerpt>);

impl PastTurn {
    pub fn text(&self) -> String {
        self.0.iter().map(|excerpt| &excerpt.text).join("\n")
    }

    /// When it ended.
    pub fn time(&self) -> &str {
        self.0.iter().map(|excerpt| &*excerpt.time).max().unwrap_or_default()
    }
}

/// The strong matches in this repository's other sessions, and what the user later said about the best one.
pub fn search(env: &Env, request: &RecallRequest, forgotten: &ForgottenList) -> Result<Vec<PastTurn>> {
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
    let as_turn = |hit: HistoryHit| {
        let ending = outcome(env, &hit)?.filter(|it| !forgotten.is_mentioned_in(&it.text));
        let HistoryHit { uri, role, text, timestamp, .. } = hit;
        let own = Excerpt { uri, label: role.to_string(), text, time: timestamp.unwrap_or_default() };
        anyhow::Ok(PastTurn([own].into_iter().chain(ending).collect()))
    };
    // Hits that were sent before still count towards the limit, or each prompt would bring three weaker ones.
    let is_new = |hit: &HistoryHit| !request.has_sent_excerpt(&hit.uri);
    let mut turns: Vec<_> =
        search.run(env, &Silent)?.into_iter().filter(is_new).map(as_turn).try_collect()?;

    // A reversal has the words of what it reverses, and seldom those of the prompt.
    let Some((best, Ok(time))) = turns.first().map(|it| (it.text(), it.time().parse::<jiff::Timestamp>()))
    else {
        return Ok(turns);
    };
    let (subject, period) = (TextFingerprint::of(&best), time.as_second() as u32 + 1..u32::MAX);
    let later = HistorySearch { query: &best, limit: LATER_HITS, period, strong_only: false, ..search }
        .run(env, &Silent)?;
    let takes_it_up = |hit: &HistoryHit| {
        hit.role == TextRole::User && is_on_subject(&TextFingerprint::of(&hit.text), &subject)
    };
    let last_word = later.into_iter().filter(takes_it_up).max_by(|a, b| a.timestamp.cmp(&b.timestamp));
    if let Some(hit) = last_word.filter(is_new) {
        turns.insert(0, as_turn(hit)?);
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
