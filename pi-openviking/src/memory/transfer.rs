//! Exporting memories as one JSON document, and importing such a document or a Markdown list.

use anyhow::Result;
use serde::{Deserialize, Serialize};
use shared::Problem;

use super::record::{checked_text, derived_id, is_id, kind_of};
use super::store::markdown;
use super::{Actor, Memory, ProjectMemory, Scope};

const VERSION: u32 = 1;

#[derive(Debug, Serialize, Deserialize)]
pub struct MemoryExport {
    version: u32,
    pub memories: Vec<Memory>,
}

#[derive(Debug, Default, Serialize)]
pub struct ImportCounts {
    pub added: usize,
    /// How many of the added ones belong to other projects, which an export of all projects names.
    pub elsewhere: usize,
    pub updated: usize,
    /// Memories that the project has already, or that the user had it forget.
    pub skipped: usize,
}

impl MemoryExport {
    /// With `names_projects`, an import gives each memory to the project that it came from, and without it to the
    /// project that imports.
    pub fn new(mut memories: Vec<Memory>, names_projects: bool) -> Self {
        for memory in &mut memories {
            memory.record_edits();
            memory.folder = None;
            if !names_projects && memory.scope != Scope::preferences() {
                (memory.scope, memory.server_uri) = (Scope::default(), None);
            }
        }
        Self { version: VERSION, memories }
    }

    /// Reads an export, or else the items of a Markdown list.
    pub fn parse(content: &str) -> Result<Self, Problem> {
        let invalid = |why: String| {
            Problem::new("invalidInput", format!("nothing was imported: {why}"))
                .hint("give what `memory export` wrote, or a Markdown list with one fact in each item")
        };
        if content.trim_start().starts_with('{') {
            let export: Self = serde_json::from_str(content).map_err(|error| invalid(error.to_string()))?;
            let version = export.version;
            return if version == VERSION {
                Ok(export)
            } else {
                Err(invalid(format!("it has version {version}")))
            };
        }
        let (items, flaws) = markdown::parse(content);
        let memories: Vec<_> = items.into_iter().filter(|it| it.is_listed).map(|it| it.memory).collect();
        match flaws.first() {
            Some((line, why)) => Err(invalid(format!("line {line}: {why}"))),
            None if memories.is_empty() => Err(invalid("it is not an export, and has no list".into())),
            None => Ok(Self { version: VERSION, memories }),
        }
    }
}

impl ProjectMemory<'_> {
    /// Merges an export into the store. Importing it again changes nothing.
    pub fn import(&self, export: MemoryExport, actor: Actor) -> Result<ImportCounts> {
        actor.check_is_user("import memories")?;
        let (mut incoming, now) = (Vec::new(), shared::clock::now());
        for (number, mut memory) in (1..).zip(export.memories).filter(|(_, memory)| !memory.forgotten) {
            let named = |it: Problem| Problem { message: format!("memory {number}: {}", it.message), ..it };
            memory.text = self.masked(&checked_text(&memory.text).map_err(named)?);
            (memory.quote, memory.words) = (self.masked(&memory.quote), self.masked(&memory.words));
            (memory.kind, memory.folder) = (kind_of(&memory.kind), Some(self.folder.clone()));
            if !is_id(&memory.id) {
                memory.id = derived_id(&memory.text);
            }
            if memory.scope == Scope::default() || self.env.isolates_sessions() {
                memory.scope = self.scope_for(&memory.kind);
            }
            incoming.push(memory);
        }
        let (total, writer) = (incoming.len(), self.store.lock()?);
        let stored = self.store.load(&self.store.scopes()?)?.memories;
        let dates: std::collections::HashMap<_, _> =
            stored.iter().map(|it| ((&it.scope, &it.id), &it.date)).collect();
        let mut texts: std::collections::HashSet<_> = stored
            .iter()
            .filter(|it| it.is_current())
            .map(|it| (it.scope.clone(), it.text.clone()))
            .collect();
        incoming.retain_mut(|memory| {
            let known = dates.get(&(&memory.scope, &memory.id)).copied();
            if memory.date.is_empty() {
                memory.date.clone_from(known.unwrap_or(&now));
            }
            known.is_some() || memory.retired || texts.insert((memory.scope.clone(), memory.text.clone()))
        });
        let changed = writer.merge(incoming)?;
        let added = changed.iter().filter(|(old, _)| old.is_none()).count();
        let is_elsewhere =
            |(old, new): &&(Option<Memory>, Memory)| old.is_none() && !self.scopes.contains(&new.scope);
        Ok(ImportCounts {
            added,
            elsewhere: changed.iter().filter(is_elsewhere).count(),
            updated: changed.len() - added,
            skipped: total.saturating_sub(changed.len()),
        })
    }
}
