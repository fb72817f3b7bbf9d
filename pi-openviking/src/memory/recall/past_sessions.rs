//! Recalls from past sessions on this machine, whether or not a model has learned from them.

use anyhow::Result;
use itertools::Itertools;
use jiff::Timestamp;
use shared::observer::Silent;

use super::RecallRequest;
use super::overruling::share_subject;
use crate::config::Env;
use crate::history::dates::{self, Period};
use crate::history::{EntryAddress, ExcerptSize, HistoryHit, HistorySearch, SurroundingTurns, TextRole};
use crate::memory::{ForgottenList, TextFingerprint, learn};

/// Excerpts are noisier than memories, so fewer are given.
const MAX_HITS: usize = 3;
/// How many later passages are looked through for the user's last word on a subject.
const LATER_HITS: usize = 5;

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

/// This repository's other sessions, as one request may see them.
pub struct PastSessions<'a> {
    pub env: &'a Env,
    pub request: &'a RecallRequest,
    pub forgotten: &'a ForgottenList,
}

impl PastSessions<'_> {
    fn search(
        &self,
        query: &str,
        limit: usize,
        period: Period,
        strong_only: bool,
    ) -> Result<Vec<HistoryHit>> {
        let Self { env, request, forgotten } = *self;
        let search = HistorySearch {
            query,
            meaning: None,
            limit: if env.isolates_sessions() { 0 } else { limit },
            scope: request.scope(),
            index: request.index.clone(),
            period,
            budget: request.urgency.indexing(),
            excerpt: ExcerptSize::Chars(env.config.recall.max_content_chars as usize * 3 / 4),
            for_model: true,
            strong_only,
            is_typing: false,
            admit: &|passage| !forgotten.is_mentioned_in(passage),
        };
        search.run(env, &Silent)
    }

    /// The turn of a hit, unless the model has that hit already.
    fn turn(&self, hit: HistoryHit) -> Result<Option<PastTurn>> {
        if self.request.has_sent_excerpt(&hit.uri) {
            return Ok(None);
        }
        let ending = outcome(self.env, &hit)?.filter(|it| !self.forgotten.is_mentioned_in(&it.text));
        let HistoryHit { uri, role, text, timestamp, .. } = hit;
        let own = Excerpt { uri, label: role.to_string(), text, time: timestamp.unwrap_or_default() };
        Ok(Some(PastTurn([own].into_iter().chain(ending).collect())))
    }

    /// The strong matches for the prompt. Those that were sent before still count towards the limit, or each prompt
    /// would bring three weaker ones.
    pub fn strong_matches(&self) -> Result<Vec<PastTurn>> {
        let limit = MAX_HITS.min(self.env.config.recall.limit as usize);
        let hits = self.search(&crate::mask::secrets(&self.request.prompt), limit, dates::ALWAYS, true)?;
        hits.into_iter().map(|hit| self.turn(hit)).flatten_ok().collect()
    }

    /// The last that the user said on the subject of `text` after `time`, in a session that no model has read. A
    /// reversal has the words of what it reverses, and seldom those of the prompt.
    pub fn last_word(&self, text: &str, time: &str) -> Result<Option<PastTurn>> {
        let time: Timestamp = time.parse()?;
        // The index knows only whole seconds, so each hit's own time decides within the first of them.
        let period = time.as_second() as u32..u32::MAX;
        let subject = TextFingerprint::of(text);
        let takes_it_up = |hit: &HistoryHit| {
            hit.role == TextRole::User
                && hit.timestamp.as_deref().is_some_and(|at| at.parse().is_ok_and(|at: Timestamp| at > time))
                && share_subject(&TextFingerprint::of(&hit.text), &subject)
                && !learn::has_been_read(self.env, &hit.session_id)
        };
        let later = self.search(text, LATER_HITS, period, false)?.into_iter().filter(takes_it_up);
        later.max_by(|a, b| a.timestamp.cmp(&b.timestamp)).map_or(Ok(None), |hit| self.turn(hit))
    }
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
