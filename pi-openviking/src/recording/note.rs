//! Notes store what a session file holds and its events do not, so that it can be restored exactly.
//!
//! The header is one note. An entry needs one only if it does not follow its parent in the file, or
//! if its line says more than its events can. An ordinary turn needs none. A note's id is the hash
//! of its content, so notes never conflict.

use anyhow::Result;
use serde::{Deserialize, Serialize};

use crate::canonical::identity::hash_of;
use crate::recording::event::Event;
use crate::session::{Session, SessionHeader};

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all_fields = "camelCase")]
pub enum Note {
    #[serde(rename = "session-header")]
    Header { line: String },
    #[serde(rename = "session-entry")]
    Entry {
        entry_id: String,
        /// The entry before it in the file.
        after: Option<String>,
        /// Any damaged lines before the entry, then its own raw line. Empty if its events lose nothing.
        lines: Vec<String>,
    },
}

impl Note {
    pub fn of_header(header: &SessionHeader) -> Event {
        Self::Header { line: header.line.clone() }.event(header)
    }

    pub fn of_entry(session: &Session, index: usize) -> Result<Option<Event>> {
        let entry = session.entries()[index];
        if !entry.needs_note() {
            return Ok(None);
        }
        let note = Self::Entry {
            entry_id: session.tree.id(index).into(),
            after: index.checked_sub(1).map(|before| session.tree.id(before).into()),
            lines: if entry.needs_raw_lines() { session.raw_lines(index)? } else { Vec::new() },
        };
        Ok(Some(note.event(&session.header)))
    }

    /// The note in a stored event, unless it is of a kind that this version does not know.
    pub fn read(event: &Event) -> Option<Self> {
        serde_json::from_str(&event.value().get("payload")?.to_text()).ok()
    }

    fn event(&self, header: &SessionHeader) -> Event {
        let mut payload = serde_json::json!(self);
        payload["schemaVersion"] = 1.into();
        let started = header.timestamp.as_deref().unwrap_or_default();
        Event::own(&hash_of(&(&header.id, started, &payload)), "session-note", None, started, &payload)
    }
}
