//! Reads a memory, a resource, an archive or the turns around a hit in a past session, and lists folders.

use std::fmt::Write;
use std::path::{Path, PathBuf};

use anyhow::Result;
use itertools::Itertools;
use serde_json::json;
use shared::Problem;

use super::{Caller, ToolReport};
use crate::context::takeover::archive_text;
use crate::history::dates::local_time;
use crate::history::{EntryAddress, SearchScope, SurroundingTurns};
use crate::memory::server::{DetailLevel, FileStat};
use crate::memory::{FOLDER_URI, ForgottenList, Memory, is_local_name};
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
        } else if is_memory_folder(uri) {
            (FOLDER_URI.into(), self.browse(Some(uri), false)?.text)
        } else if is_local_name(uri) || self.memory()?.find(uri)?.is_some() {
            self.read_memory(uri)?
        } else {
            self.server()?.read(uri, level)?
        };
        Ok(ToolReport { fields: json!({ "uri": uri }), text })
    }

    /// A retired memory says so, since a model may still have its URI.
    fn read_memory(&self, name: &str) -> Result<(String, String)> {
        let project = self.memory()?;
        let memory = project.get(name)?;
        let text = match project.with_index(|index| index.current_of(memory.clone()))? {
            _ if memory.is_current() => memory.text.clone(),
            Some(now) => format!("Retired: {}\nNow ({}): {}", memory.text, now.uri(), now.text),
            None => format!("Retired: {}", memory.text),
        };
        Ok((memory.uri(), project.masked(&text)))
    }

    /// The turns around the source of a memory. A preference may come from another project.
    pub fn source_turn(&self, uri: &str) -> Result<String> {
        Ok(render_turns(&self.surrounding_turns(uri, self.actor == crate::memory::Actor::Model)?))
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
        let scope =
            SearchScope { all_projects: !for_model, all_agents: !for_model, ..SearchScope::default() };
        let mut turns = SurroundingTurns::find(env, &address, scope, for_model, self.observer)?;
        if for_model {
            let forgotten = ForgottenList::of_project(env)?;
            turns.entries.retain(|entry| !forgotten.is_mentioned_in(&entry.text));
        }
        Ok(turns)
    }

    /// Lists a folder of the memory, or with `stat` describes one file.
    pub fn browse(&self, uri: Option<&str>, stat: bool) -> Result<ToolReport> {
        let project = self.memory()?;
        let described = |it: &Memory| FileStat {
            uri: it.uri(),
            is_dir: false,
            size: it.text.len() as u64,
            mod_time: it.date.clone(),
        };
        let folder = FileStat { uri: FOLDER_URI.into(), is_dir: true, ..FileStat::default() };
        let files = match uri {
            Some(uri) if is_memory_folder(uri) && !stat => {
                let memories = project.store.list(&project.scopes, self.observer)?;
                memories.iter().filter(|memory| memory.is_current()).map(described).collect()
            }
            Some(uri) if is_memory_folder(uri) => vec![folder],
            Some(uri) if is_local_name(uri) || project.find(uri)?.is_some() => {
                vec![described(&project.get(uri)?)]
            }
            None if !self.env.has_server() => vec![folder],
            _ if stat => vec![self.server()?.stat(uri.unwrap_or("viking://"))?],
            None => [vec![folder], self.server()?.list(None)?].concat(),
            Some(_) => self.server()?.list(uri)?,
        };
        let line = |file: &FileStat| {
            let size = format!("  {} bytes  {}", file.size, file.mod_time);
            format!("{}{}", file.uri.trim_end_matches('/'), if file.is_dir { "/" } else { &size })
        };
        let text = if files.is_empty() { "It is empty.".into() } else { files.iter().map(line).join("\n") };
        Ok(ToolReport { fields: json!({ "entries": files }), text })
    }
}

pub fn is_memory_folder(uri: &str) -> bool {
    uri.trim().trim_end_matches('/').eq_ignore_ascii_case(FOLDER_URI)
}

fn render_turns(turns: &SurroundingTurns) -> String {
    let folder = turns.cwd.as_ref().map(|cwd| format!(", in {}", cwd.display())).unwrap_or_default();
    let mut text = format!(
        "Session {} of {}{folder}\nResume it with: {}\n",
        turns.session_id,
        turns.agent.title(),
        turns.resume
    );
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
