//! Gives the server each current memory as a text of its own, so that its embedding model finds it by meaning.
//!
//! The copies lie where release 0.1.0 kept memories. A hit on one counts only as the memory that it names.

use std::collections::{HashMap, HashSet};

use anyhow::Result;
use shared::Problem;

use super::Replica;
use crate::memory::record::COPY_PREFIX;
use crate::memory::{Memory, id_in_uri};
use crate::openviking::client::{MEMORY_FIELDS, UNREACHABLE};
use crate::openviking::reindex::{mark_unconfirmed, text_hash};

impl Replica<'_> {
    /// The session's tag is in the path, because that is how a purge finds what came from a session.
    fn copy_uri(&self, memory: &Memory) -> String {
        let (root, tag) = (&self.root, memory.session_tag().unwrap_or("shell".into()));
        let name = format!("{COPY_PREFIX}{}-{}.md", memory.id, text_hash(&memory.text));
        match memory.scope.project_key() {
            Some(key) => format!("{root}/memories/projects/{key}/{tag}/{name}"),
            None => format!("{root}/memories/preferences/{tag}-{name}"),
        }
    }

    /// Waits for another process that is writing copies, which may have read memories that are gone since.
    pub fn wait_for_search_copies(&self) -> Result<()> {
        self.lock("copies").map(drop)
    }

    pub(super) fn update_search_copies(&self) -> Result<()> {
        let listed: HashSet<String> = self.memory_files()?.into_iter().map(|file| file.uri).collect();
        let mut memories = self.stored()?;
        // An edit by hand is not masked until an exchange has written it down.
        memories.retain(|memory| !memory.clone().record_edits());
        let is_as_released = |it: &Memory| {
            listed.contains(&it.uri()) && it.uri().ends_with(&format!("-{}.md", text_hash(&it.text)))
        };
        let current = memories.iter().filter(|it| it.is_current() && !is_as_released(it));
        let wanted: HashMap<String, &Memory> =
            current.map(|memory| (self.copy_uri(memory), memory)).collect();

        let by_id: HashMap<&str, &Memory> = memories.iter().map(|memory| (&*memory.id, memory)).collect();
        for uri in listed.iter().filter(|uri| !wanted.contains_key(*uri)) {
            // A copy of an unknown memory is from another machine, which is ahead of this one.
            let memory = id_in_uri(uri).and_then(|id| by_id.get(&*id).copied());
            if memory.is_some_and(|memory| memory.forgotten || uri.contains(COPY_PREFIX)) {
                self.client.remove(uri, false)?;
            }
        }
        let mut outcome = Ok(());
        for (uri, memory) in wanted.iter().filter(|(uri, _)| !listed.contains(*uri)) {
            // The server would take the text after that word for its own metadata.
            if !self.part.holds_back(memory) && !memory.text.contains(MEMORY_FIELDS) {
                mark_unconfirmed(self.part.env, uri)?;
                match self.client.write_indexed(uri, &memory.text) {
                    Err(error) if Problem::describe(&error).kind == UNREACHABLE => return Err(error),
                    written => outcome = outcome.and(written),
                }
            }
        }
        outcome
    }
}
