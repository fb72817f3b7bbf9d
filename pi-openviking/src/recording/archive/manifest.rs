//! An archive's manifest: the stored object that names its events and holds their hash.

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::Archive;
use crate::canonical;
use crate::canonical::identity::{content_hash, hash_of, is_id};
use crate::session::Session;

const DOMAIN: &str = "pi-openviking/archive";
const TYPE: &str = "archive-manifest";

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct ArchiveManifest {
    schema_version: u8,
    r#type: String,
    pub session_id: String,
    pub archive_id: String,
    pub first_event_id: String,
    pub last_event_id: String,
    pub event_count: u64,
    pub content_hash: String,
}

pub(super) fn id(session_id: &str, first_event_id: &str, last_event_id: &str, event_count: u64) -> String {
    format!("arc_{}", hash_of(&(DOMAIN, 1, session_id, first_event_id, last_event_id, event_count)))
}

/// The hash of an archive, from the hashes of its events' bytes.
pub(super) fn hash(event_hashes: &[String]) -> String {
    content_hash(canonical::to_text(&(DOMAIN, 1, "content", event_hashes)))
}

impl ArchiveManifest {
    /// Builds the events of the archive's entries and hashes them.
    pub fn of(session: &Session, branch: &[usize], archive: &Archive) -> Result<Self> {
        let mut hashes = Vec::new();
        for &index in &branch[archive.entries.clone()] {
            hashes.extend(session.events(index)?.iter().map(|event| content_hash(&event.text)));
        }
        Ok(Self {
            schema_version: 1,
            r#type: TYPE.into(),
            session_id: session.id().into(),
            archive_id: archive.id.clone(),
            first_event_id: archive.first_event_id.clone(),
            last_event_id: archive.last_event_id.clone(),
            event_count: archive.event_count,
            content_hash: hash(&hashes),
        })
    }

    /// Accepts stored bytes only if they are a canonical manifest whose id matches its fields.
    pub fn parse(bytes: &[u8]) -> Option<Self> {
        serde_json::from_slice(bytes).ok().filter(|it: &Self| {
            (it.schema_version, &*it.r#type) == (1, TYPE)
                && it.event_count > 0
                && is_id("sha256:", &it.content_hash)
                && it.archive_id == id(&it.session_id, &it.first_event_id, &it.last_event_id, it.event_count)
                && it.to_text().as_bytes() == bytes
        })
    }

    pub fn to_text(&self) -> String {
        canonical::to_text(self)
    }
}
