//! Reads the entries around a search hit from its session file.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use itertools::{Itertools, chain};
use serde::Serialize;
use shared::{Observer, Problem};

use super::searchable_text::{SearchableText, TextRole};
use super::{EntryAddress, SearchScope, index};
use crate::config::Env;
use crate::mask::EnvWords;
use crate::session::{Agent, Session, SessionHeader, masking};

/// How many entries are shown on each side, besides the prompt and the last reply of the hit's turn.
const EACH_SIDE: usize = 4;
/// Entries other than the hit are cut to this many characters.
const NEIGHBOUR_CHARS: usize = 1500;

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct SurroundingTurns {
    pub agent: Agent,
    pub session_id: String,
    pub entry_id: String,
    pub file: PathBuf,
    pub cwd: Option<PathBuf>,
    /// The shell command that opens the session again.
    pub resume: String,
    pub entries: Vec<ShownEntry>,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ShownEntry {
    pub entry_id: String,
    pub timestamp: Option<String>,
    pub role: TextRole,
    pub text: String,
    /// The entry is the last reply of the hit's turn, which says how that turn ended.
    pub is_outcome: bool,
}

impl SurroundingTurns {
    /// Finds the entry among the sessions of `scope`.
    pub fn find(
        env: &Env,
        address: &EntryAddress,
        scope: SearchScope,
        for_model: bool,
        observer: &dyn Observer,
    ) -> Result<Self> {
        for file in index::sessions(env, scope, observer) {
            if file.info.is_some_and(|info| info.id == address.session_id)
                && let Some(turns) = Self::read(env, &file.path, &address.entry_id, for_model, None)?
            {
                return Ok(turns);
            }
        }
        let hint = "search again; its session may be another project's or an unconnected agent's, or have been deleted, purged or rewritten";
        bail!(Problem::new("notFound", format!("no past session has {address}")).hint(hint))
    }

    /// `for_model` leaves out the entries that the user edited or removed. A caller that has the session's
    /// `env_words` passes them, which saves collecting them again.
    pub fn read(
        env: &Env,
        file: &Path,
        entry_id: &str,
        for_model: bool,
        env_words: Option<EnvWords>,
    ) -> Result<Option<Self>> {
        let session = env.open_session_with(file, SessionHeader::read_any(file)?)?;
        let Some(hit) = session.tree.find(entry_id) else { return Ok(None) };
        let entries = session.entries();
        let branch = session.tree.branch(session.tree.last_below(hit));
        let at = branch.iter().position(|&index| index == hit).unwrap_or_default();
        let edits = (0..entries.len()).filter(|_| for_model).map(|index| session.edit_target(index));
        let edited: Vec<usize> = edits.filter_map(Result::transpose).collect::<Result<_>>()?;
        let env_words = env_words.map_or_else(|| masking::env_words(&session), Ok)?;
        let turn = entries[hit].turn();
        let rest = (at + 1..branch.len()).take_while(|&later| entries[branch[later]].turn() == turn);
        let outcome = rest.filter(|&later| entries[branch[later]].is_reply()).last();
        let prompt = branch.iter().position(|&index| Some(index) == turn);
        let show = |position: usize| {
            let (index, is_outcome) = (branch[position], Some(position) == outcome);
            let shown = shown(&session, index, index == hit, &env_words).transpose();
            let shown = shown.filter(|_| !edited.contains(&index))?;
            Some(shown.map(|shown| (position, ShownEntry { is_outcome, ..shown })))
        };

        let Some(own) = show(at) else { return Ok(None) };
        let before = (0..at).rev().filter_map(show).take(EACH_SIDE);
        let after = (at + 1..branch.len()).filter_map(show).take(EACH_SIDE);
        let turn_ends = prompt.into_iter().chain(outcome).filter_map(show);
        let by_position: BTreeMap<_, _> = chain!([own], before, after, turn_ends).try_collect()?;
        Ok(Some(Self {
            agent: session.header.agent,
            session_id: session.id().into(),
            entry_id: entry_id.into(),
            file: file.into(),
            cwd: session.header.cwd.clone(),
            resume: session.header.agent.resume_command(session.id(), file, session.header.cwd.as_deref()),
            entries: by_position.into_values().collect(),
        }))
    }
}

fn shown(session: &Session, index: usize, is_hit: bool, env_words: &EnvWords) -> Result<Option<ShownEntry>> {
    session.with_entry(index, |entry| {
        let mut source = None;
        if let (Some(call), Some(step)) = (entry.answered_call(), session.entries()[index].step()) {
            source = session.with_entry(step, |step| Some(step.call_sources().find(|it| it.0 == call)?.1))?;
        }
        let Some(searchable) = SearchableText::of(entry, source.unwrap_or_default()) else { return Ok(None) };
        let mut text = env_words.mask(&searchable.text).into_owned();
        let kept = shared::text::head(&text, NEIGHBOUR_CHARS).len();
        if !is_hit && kept < text.len() {
            text.replace_range(kept.., "…");
        }
        let (entry_id, timestamp) = (session.tree.id(index).into(), entry.time.as_deref().map(Into::into));
        Ok(Some(ShownEntry { entry_id, timestamp, role: searchable.role, text, is_outcome: false }))
    })?
}
