//! Takes in the memories that release 0.1.0 kept on the server alone. Their files there stay as they are.

use std::collections::HashSet;

use anyhow::Result;

use super::Replica;
use crate::config::PurgedSessions;
use crate::memory::changes::guessed_kind;
use crate::memory::record::{PREFERENCE, ReleasedUri, kind_of, tidied};
use crate::memory::{Memory, Origin, Scope, id_in_uri};
use crate::openviking::client::{FileStat, StoredMemory, concurrently};

/// How many are stored at a time, so that an interrupted run keeps most of its work.
const BATCH: usize = 400;

impl Replica<'_> {
    /// The files in the server's folders of project memories and preferences.
    pub(super) fn memory_files(&self) -> Result<Vec<FileStat>> {
        let folders = ["projects", "preferences"].map(|name| format!("{}/memories/{name}", self.root));
        let listed = concurrently(&folders, |folder| self.client.children(folder, true))?;
        Ok(listed.into_iter().flatten().flatten().filter(|file| !file.is_dir).collect())
    }

    /// Gives how many were new.
    pub(super) fn take_in_released(&self) -> Result<usize> {
        let mut new: Vec<Memory> =
            self.memory_files()?.iter().filter_map(|file| self.described(file)).collect();
        if new.is_empty() {
            return Ok(0);
        }
        let known: HashSet<String> = self.stored()?.into_iter().map(|memory| memory.id).collect();
        let purged = PurgedSessions::load(&self.part.env.home);
        new.retain(|memory| !known.contains(&memory.id) && !memory.is_from(&purged));
        let mut count = 0;
        for batch in new.chunks(BATCH) {
            let memories = concurrently(batch, |memory| self.with_text(memory))?;
            count += self.store.lock()?.merge(memories.into_iter().flatten().collect())?.len();
        }
        Ok(count)
    }

    /// All that a file's name and time say of its memory.
    fn described(&self, file: &FileStat) -> Option<Memory> {
        let ReleasedUri { scope, tag, label, .. } = ReleasedUri::parse(&file.uri)?;
        let learned_at = format!("{label}T00:00:00Z").parse::<jiff::Timestamp>().ok();
        let date = learned_at.or(file.mod_time.parse().ok()).unwrap_or_else(jiff::Timestamp::now);
        Some(Memory {
            id: id_in_uri(&file.uri)?,
            scope: self.part.session_id.map_or(scope, Scope::session),
            kind: if learned_at.is_some() || label == "general" { String::new() } else { kind_of(label) },
            date: format!("{date:.3}"),
            origin: match learned_at {
                Some(_) => Origin::Unchecked,
                // That release gave preferences to every session, and anything else that a model stored only as data.
                None if tag == "shell" || label == PREFERENCE => Origin::User,
                None => Origin::Agent,
            },
            server_uri: Some(file.uri.clone()),
            ..Memory::default()
        })
    }

    fn with_text(&self, memory: &Memory) -> Result<Option<Memory>> {
        let uri = &memory.uri();
        let bytes = self.client.download(uri)?.unwrap_or_default();
        let text = tidied(StoredMemory { uri, content: &shared::files::decode(&bytes) }.text());
        let kind = if memory.kind.is_empty() { guessed_kind(&text).into() } else { memory.kind.clone() };
        Ok((!text.is_empty()).then(|| Memory { text, kind, ..memory.clone() }))
    }
}
