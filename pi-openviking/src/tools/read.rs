//! Reads a memory, a resource, an archive or the turns around a hit in a past session, and lists folders.

use std::fmt::Write;
use std::path::{Path, PathBuf};

use anyhow::Result;
use itertools::Itertools;
use serde_json::json;
use shared::Problem;

use super::search::local_time;
use super::{Caller, ToolReport};
use crate::context::takeover::archive_text;
use crate::history::{EntryAddress, SearchScope, SurroundingTurns};
use crate::memory::{DetailLevel, FileStat, ForgottenList};
use crate::session::{Leaf, Session, SessionHeader, discovery};

const LONG_HIT_BYTES: usize = 6000;

impl Caller<'_> {
    /// An archive's id is looked up in the session `file`, or without one in the caller's own session.
    pub fn read(&self, uri: &str, level: DetailLevel, file: Option<&Path>) -> Result<ToolReport> {
        let uri = uri.trim();
        if EntryAddress::parse(uri).is_some() {
            let turns = self.surrounding_turns(uri, self.is_model)?;
            let fields = json!({ "uri": uri, "session": turns });
            return Ok(ToolReport { fields, text: render_turns(&turns) });
        }
        let (uri, text) = if uri.starts_with("arc_") {
            (uri.into(), self.archive(uri, file)?)
        } else {
            self.memory()?.read(uri, level)?
        };
        Ok(ToolReport { fields: json!({ "uri": uri }), text })
    }

    fn archive(&self, archive_id: &str, named: Option<&Path>) -> Result<String> {
        self.check_active()?;
        let (env, id) = (&self.env, self.session.id.as_deref());
        let is_callers = |file: &PathBuf| {
            SessionHeader::read(file).is_ok_and(|header| id.is_none_or(|id| id == header.id))
        };
        let own = || self.session.file.clone().filter(is_callers);
        let latest = || discovery::latest(&env.places).filter(is_callers);
        let file = named.map(|file| env.places.resolve(file)).or_else(own).or_else(latest);
        let session = file.map(|file| env.open_session(&file)).transpose()?;
        let session_id = session.as_ref().map(Session::id).or(id).ok_or_else(|| {
            Problem::new("noSession", "this project has no session").hint("name one with --file or --session")
        })?;
        let leaf = self.session.leaf.clone().map_or(Leaf::Last, Leaf::Named);
        archive_text(env, session_id, session.as_ref().map(|session| (session, &leaf)), archive_id)
    }

    pub(super) fn surrounding_turns(&self, uri: &str, for_model: bool) -> Result<SurroundingTurns> {
        let env = &self.env;
        if for_model || !env.config.enabled {
            self.check_active()?;
        }
        let is_isolated = for_model && env.isolates_sessions();
        let address = EntryAddress::parse(uri).filter(|_| !is_isolated).ok_or_else(|| {
            Problem::new("refused", format!("{uri} is outside this memory"))
                .hint("`sessionScopedMemory` keeps sessions apart")
        })?;
        let scope = SearchScope { all_projects: !for_model, ..SearchScope::default() };
        let mut turns = SurroundingTurns::find(env, &address, scope, for_model, self.observer)?;
        if for_model {
            let forgotten = ForgottenList::of_project(env)?;
            turns.entries.retain(|entry| !forgotten.is_mentioned_in(&entry.text));
        }
        Ok(turns)
    }

    /// Lists a folder of the memory, or with `stat` describes one file.
    pub fn browse(&self, uri: Option<&str>, stat: bool) -> Result<ToolReport> {
        let memory = self.memory()?;
        let files = if stat { vec![memory.stat(uri.unwrap_or("viking://"))?] } else { memory.list(uri)? };
        let line = |file: &FileStat| {
            let size = format!("  {} bytes  {}", file.size, file.mod_time);
            format!("{}{}", file.uri.trim_end_matches('/'), if file.is_dir { "/" } else { &size })
        };
        let text = if files.is_empty() { "It is empty.".into() } else { files.iter().map(line).join("\n") };
        Ok(ToolReport { fields: json!({ "entries": files }), text })
    }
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
