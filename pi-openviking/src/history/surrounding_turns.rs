//! Reads the entries around a search hit from its session file.

use std::path::{Path, PathBuf};

use anyhow::Result;
use serde::Serialize;
use shared::{Observer, Problem};

use super::EntryAddress;
use super::searchable_text::{SearchableText, TextRole};
use super::{SearchScope, index};
use crate::config::Env;
use crate::mask::EnvWords;
use crate::session::{Session, SessionHeader, masking};

/// How many entries are shown on each side, besides the prompt and the last reply of the hit's turn.
const EACH_SIDE: usize = 4;
/// Entries other than the hit are cut to this many characters.
const NEIGHBOUR_CHARS: usize = 1500;

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct SurroundingTurns {
    pub session_id: String,
    pub entry_id: String,
    pub file: PathBuf,
    pub cwd: Option<PathBuf>,
    /// The shell command that opens the session in Pi.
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

/// The command that opens a session file in Pi.
pub fn resume_command(file: &Path) -> String {
    let path = file.to_string_lossy();
    match path.chars().all(|c| c.is_alphanumeric() || "/._-".contains(c)) {
        true => format!("pi --session {path}"),
        false if cfg!(windows) => format!("pi --session \"{path}\""),
        false => format!("pi --session '{}'", path.replace('\'', "'\\''")),
    }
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
        let problem = Problem::new("notFound", format!("no past session has {address}"));
        Err(problem
            .hint("give a URI that `search` printed; its session may have been deleted or purged")
            .into())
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
        let session = Session::open_with(
            file,
            SessionHeader::read_any(file)?,
            Some(&env.cache_dir().join("sessions")),
        )?;
        let Some(hit) = session.tree.find(entry_id) else { return Ok(None) };
        let entries = session.entries();
        let mut is_descendant = vec![false; entries.len()];
        for index in session.tree.parents_first() {
            is_descendant[index] =
                index == hit || entries[index].parent().is_some_and(|parent| is_descendant[parent]);
        }
        let branch = session.tree.branch(is_descendant.iter().rposition(|&it| it));
        let at = branch.iter().position(|&index| index == hit).unwrap_or_default();
        let edits = (0..entries.len()).filter(|_| for_model).map(|index| session.edit_target(index));
        let edited: Vec<usize> = edits.filter_map(Result::transpose).collect::<Result<_>>()?;
        let env_words = env_words.map_or_else(|| masking::env_words(&session), Ok)?;
        let show = |&index: &usize| {
            let shown = shown(&session, index, index == hit, &env_words).transpose();
            shown.filter(|_| !edited.contains(&index)).map(|shown| shown.map(|shown| (index, shown)))
        };

        let Some(own) = show(&hit).transpose()? else { return Ok(None) };
        let mut all = vec![own];
        let before = branch[..at].iter().rev().filter_map(show).take(EACH_SIDE);
        let after = branch[at + 1..].iter().filter_map(show).take(EACH_SIDE);
        let turn = entries[hit].turn();
        let rest = branch[at + 1..].iter().take_while(|&&index| entries[index].turn() == turn);
        let outcome = rest.filter(|&&index| entries[index].step() == Some(index)).last();
        for shown in before.chain(after).chain(turn.iter().chain(outcome).filter_map(show)) {
            all.push(shown?);
        }
        all.sort_by_cached_key(|shown| branch.iter().position(|&index| index == shown.0));
        all.dedup_by_key(|shown| shown.0);
        let mark =
            |(index, shown): (usize, ShownEntry)| ShownEntry { is_outcome: Some(&index) == outcome, ..shown };
        Ok(Some(Self {
            session_id: session.id().into(),
            entry_id: entry_id.into(),
            file: file.into(),
            cwd: session.header.cwd.clone(),
            resume: resume_command(file),
            entries: all.into_iter().map(mark).collect(),
        }))
    }
}

fn shown(session: &Session, index: usize, is_hit: bool, env_words: &EnvWords) -> Result<Option<ShownEntry>> {
    session.with_entry(index, |entry| {
        let mut source = None;
        if let (Some(call), Some(step)) = (entry.answered_call(), session.entries()[index].step()) {
            source = session.with_entry(step, |step| step.call_sources()?.remove(call))?;
        }
        Ok(SearchableText::of(entry, source.unwrap_or_default()).map(
            |SearchableText { role, text, .. }| {
                let mut text = env_words.mask(&text).into_owned();
                let kept = shared::text::head(&text, NEIGHBOUR_CHARS).len();
                if !is_hit && kept < text.len() {
                    text.replace_range(kept.., "…");
                }
                let timestamp = entry.time.as_deref().map(Into::into);
                ShownEntry {
                    entry_id: session.tree.id(index).into(),
                    timestamp,
                    role,
                    text,
                    is_outcome: false,
                }
            },
        ))
    })?
}
