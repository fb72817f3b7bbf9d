//! Reads a memory, a resource, an archive, or the turns around a hit in a past session.

use std::fmt::Write;
use std::path::Path;

use anyhow::Result;
use serde_json::json;
use shared::Problem;

use super::search::local_time;
use super::{Caller, ToolReport};
use crate::config::Repository;
use crate::context::takeover::archive_text;
use crate::history::{EntryAddress, SearchScope, SurroundingTurns};
use crate::memory::{DetailLevel, ForgottenList, Memory};
use crate::session::{Leaf, Session, discovery};

const LONG_HIT_BYTES: usize = 6000;

/// `file` and `leaf` name the session and the branch in which an archive's id is looked up.
pub fn read(
    caller: &Caller,
    uri: &str,
    level: DetailLevel,
    file: Option<&Path>,
    leaf: Option<String>,
) -> Result<ToolReport> {
    let uri = uri.trim();
    if EntryAddress::parse(uri).is_some() {
        let turns = surrounding_turns(caller, uri, caller.is_model)?;
        return Ok(ToolReport {
            fields: json!({ "uri": uri, "session": turns }),
            text: render_turns(&turns),
        });
    }
    let (uri, text) = if uri.starts_with("arc_") {
        (uri.into(), archive(caller, uri, file, &leaf.map_or(Leaf::Last, Leaf::Named))?)
    } else {
        caller.memory()?.read(uri, level)?
    };
    Ok(ToolReport { fields: json!({ "uri": uri }), text })
}

fn archive(caller: &Caller, archive_id: &str, file: Option<&Path>, leaf: &Leaf) -> Result<String> {
    let env = &caller.env;
    Memory::check_active(env, &env.places.project)?;
    // A named file outranks the caller's session, which outranks the project's latest.
    let wanted_id = caller.session.id.as_deref().filter(|_| file.is_none());
    let file = file.map(|file| env.places.resolve(file)).or_else(|| discovery::latest(&env.places));
    let session = file.map(|file| env.open_session(&file)).transpose()?;
    let session = session.as_ref().filter(|session| wanted_id.is_none_or(|id| id == session.id()));
    let session_id = session.map(Session::id).or(wanted_id).ok_or_else(|| {
        Problem::new("noSession", "this project has no session").hint("name one with --file or --session")
    })?;
    archive_text(env, session_id, session.map(|session| (session, leaf)), archive_id)
}

pub(super) fn surrounding_turns(caller: &Caller, uri: &str, for_model: bool) -> Result<SurroundingTurns> {
    let env = &caller.env;
    if for_model || !env.config.enabled {
        Memory::check_active(env, &env.places.project)?;
    }
    let is_isolated = for_model && env.config.session_scoped_memory == Some(true);
    let address = EntryAddress::parse(uri).filter(|_| !is_isolated).ok_or_else(|| {
        Problem::new("refused", format!("{uri} is outside this memory"))
            .hint("`sessionScopedMemory` keeps sessions apart")
    })?;
    let scope = SearchScope { all_projects: !for_model, ..SearchScope::default() };
    let mut turns = SurroundingTurns::find(env, &address, scope, for_model, caller.observer)?;
    if for_model {
        let forgotten = ForgottenList::load(env, &Repository::at(&env.home, &env.places.project))?;
        turns.entries.retain(|entry| !forgotten.is_mentioned_in(&entry.text));
    }
    Ok(turns)
}

fn render_turns(turns: &SurroundingTurns) -> String {
    let folder = turns.cwd.as_ref().map(|cwd| format!(", in {}", cwd.display())).unwrap_or_default();
    let mut text = format!("Session {}{folder}\nResume it with: {}\n", turns.session_id, turns.resume);
    let mut long_hit = String::new();
    for entry in &turns.entries {
        let is_hit = entry.entry_id == turns.entry_id;
        let (mark, mut shown) = (if is_hit { "  <- the hit" } else { "" }, &*entry.text);
        // A long hit moves to the end, so that the turns after it still fit on the first page.
        if is_hit && shown.len() > LONG_HIT_BYTES {
            long_hit = format!("\n--- the hit in full\n{shown}\n");
            shown = "(long, so it is at the end)";
        }
        let time = local_time(entry.timestamp.as_deref());
        let _ = write!(text, "\n--- {} {time} {}{mark}\n{shown}\n", entry.role, entry.entry_id);
    }
    text + &long_hit
}
