//! The sessions that were purged, and so are never uploaded or indexed again. It holds none of their text.

use std::collections::HashSet;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use anyhow::Result;
use serde::{Deserialize, Serialize};
use shared::files::{self, WriteMode};
use shared::{Problem, links};

use crate::config::Home;
use crate::recording::identity::sha256_hex;
use crate::session::SessionHeader;

/// How many forks of forks are followed.
const LONGEST_CHAIN: usize = 64;

/// One file for each session. Its name alone bars the session, so damage to it lets nothing through.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Tombstone {
    version: u8,
    session_id: String,
    files: Vec<PathBuf>,
    at: String,
}

#[derive(Debug, Default)]
pub struct PurgedSessions {
    names: HashSet<OsString>,
    marks: Vec<Tombstone>,
    /// A mark behind a broken link cannot say which forks it bars, so it bars them all.
    broken_link: Option<Problem>,
}

fn name(session_id: &str) -> OsString {
    format!("{}.json", sha256_hex(session_id)).into()
}

impl PurgedSessions {
    pub fn folder(home: &Home) -> PathBuf {
        home.join("purged")
    }

    pub fn load(home: &Home) -> Self {
        let mut ledger = Self::default();
        for entry in Self::folder(home).read_dir().into_iter().flatten().flatten() {
            ledger.names.insert(entry.file_name());
            match std::fs::read(entry.path()) {
                Ok(bytes) => ledger.marks.extend(serde_json::from_slice(&bytes).ok()),
                Err(_) => ledger.broken_link = links::exists(&entry.path()).err().or(ledger.broken_link),
            }
        }
        ledger
    }

    /// Fails if one of the marks is a broken link.
    pub fn checked(self) -> Result<Self, Problem> {
        self.broken_link.clone().map_or(Ok(self), Err)
    }

    pub fn add(home: &Home, session_id: &str, files: &[PathBuf]) -> Result<()> {
        let folder = Self::folder(home);
        let path = folder.join(name(session_id));
        if path.exists() {
            return Ok(());
        }
        Home::make_private(&folder)?;
        let mark = Tombstone {
            version: 1,
            session_id: session_id.into(),
            files: files.into(),
            at: shared::clock::now(),
        };
        files::write_atomic(&path, &serde_json::to_vec(&mark)?, WriteMode::Secret)
    }

    /// Whether a session was purged, or was forked from one since then and so carries a copy of it.
    pub fn covers(&self, session_id: &str, parent: Option<&Path>, started: Option<&str>) -> bool {
        if self.names.is_empty() {
            return false;
        }
        let is_later = |mark: &&Tombstone| started.is_some_and(|started| *started >= *mark.at);
        let mut ancestors = std::iter::successors(parent.map(PathBuf::from), |file| {
            SessionHeader::read_any(file).ok()?.parent
        })
        .take(LONGEST_CHAIN);
        let earlier = || self.marks.iter().filter(is_later);
        self.names.contains(&name(session_id))
            || (parent.is_some() && self.broken_link.is_some())
            || (earlier().next().is_some()
                && ancestors.any(|file| earlier().any(|mark| mark.files.contains(&file))))
    }
}
