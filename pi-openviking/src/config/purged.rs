//! The list of purged sessions, which are never uploaded or indexed again. It holds none of their text.

use std::collections::HashSet;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use anyhow::Result;
use serde::{Deserialize, Serialize};
use shared::files::{self, WriteMode};
use shared::{Problem, links};

use crate::canonical::identity::sha256_hex;
use crate::config::Home;
use crate::session::SessionHeader;

/// The file that marks one session as purged. Its name alone excludes the session, so damage to its content
/// cannot undo a purge.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Tombstone {
    version: u8,
    session_id: String,
    files: Vec<PathBuf>,
    at: String,
    /// When the session began, if its forks can only be told by beginning at the same time.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    origin: Option<String>,
    /// The ids of such forks that were there before the purge, and stay.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    kept: Vec<String>,
}

#[derive(Debug, Default)]
pub struct PurgedSessions {
    names: HashSet<OsString>,
    tombstones: Vec<Tombstone>,
    /// A tombstone behind a broken link cannot say which forks it covers, so all forks are excluded.
    pub(super) broken_link: Option<Problem>,
}

fn name(session_id: &str) -> OsString {
    format!("{}.json", sha256_hex(session_id)).into()
}

impl PurgedSessions {
    pub fn folder(home: &Home) -> PathBuf {
        home.join("purged")
    }

    pub fn load(home: &Home) -> Self {
        let mut purged = Self::default();
        for entry in Self::folder(home).read_dir().into_iter().flatten().flatten() {
            purged.names.insert(entry.file_name());
            match std::fs::read(entry.path()) {
                Ok(bytes) => purged.tombstones.extend(serde_json::from_slice(&bytes).ok()),
                Err(_) => purged.broken_link = links::exists(&entry.path()).err().or(purged.broken_link),
            }
        }
        purged
    }

    pub fn add(
        home: &Home,
        session_id: &str,
        files: &[PathBuf],
        origin: Option<&str>,
        kept: &[String],
    ) -> Result<()> {
        let folder = Self::folder(home);
        let path = folder.join(name(session_id));
        if path.exists() {
            return Ok(());
        }
        files::create_private_dir(&folder)?;
        let at = shared::clock::now();
        let (kept, origin) = (origin.map(|_| kept.into()).unwrap_or_default(), origin.map(Into::into));
        let tombstone =
            Tombstone { version: 1, session_id: session_id.into(), files: files.into(), at, origin, kept };
        files::write_atomic(&path, &serde_json::to_vec(&tombstone)?, WriteMode::Secret)
    }

    /// Whether the session with this `session_tag` was purged. A tag is the beginning of a tombstone's name.
    pub fn has_tag(&self, tag: &str) -> bool {
        self.names.iter().any(|name| name.as_encoded_bytes().starts_with(tag.as_bytes()))
    }

    /// Whether a session was purged, or was forked from one since then and so carries a copy of it.
    pub fn covers(&self, session_id: &str, parent: Option<&Path>, started: Option<&str>) -> bool {
        if self.names.is_empty() {
            return false;
        }
        let is_later = |tombstone: &&Tombstone| started.is_some_and(|started| *started >= *tombstone.at);
        let mut ancestors = SessionHeader::ancestors(parent);
        let earlier = || self.tombstones.iter().filter(is_later);
        let is_copied = |it: &Tombstone| {
            started.is_some() && it.origin.as_deref() == started && !it.kept.iter().any(|id| id == session_id)
        };
        self.names.contains(&name(session_id))
            || self.tombstones.iter().any(is_copied)
            || (parent.is_some() && self.broken_link.is_some())
            || (earlier().next().is_some()
                && ancestors.any(|file| earlier().any(|tombstone| tombstone.files.contains(&file))))
    }
}
