//! The journal of a session file: where it is, and how its last sync went.
//!
//! A journal holds no content. It lets a later process sync a session that ended during an outage.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use crate::canonical::identity::{hash_of, sha256_hex};
use crate::config::retry_state::StoredFailure;
use crate::config::{Env, is_older, read_state, write_state};
use crate::session::FileStamp;

const VERSION: u8 = 1;
/// Pi names a file before it writes it, so a journal may wait this long for its file.
const KEPT_WITHOUT_FILE: Duration = Duration::from_hours(7 * 24);

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct SyncJournal {
    version: u8,
    pub file: PathBuf,
    pub session_id: String,
    /// The server user that holds the record.
    pub user: Option<String>,
    /// The file as it was when the server last held all of it.
    pub complete_at: Option<FileStamp>,
    /// An audit has confirmed the ACK file, and no sync has failed since.
    pub audited: bool,
    /// The archives that are known to be stored.
    pub archives: BTreeSet<String>,
    pub failure: Option<StoredFailure>,
}

/// Each server and identity has its own folder, so that a session is never sent to another server later.
pub fn folder(env: &Env) -> PathBuf {
    let credentials = &env.credentials;
    let key = hash_of(&(&credentials.url, &credentials.account, &credentials.user, env.events_are_scoped()));
    env.home.join("sync-state").join(&key[..32])
}

fn path(env: &Env, file: &Path) -> PathBuf {
    folder(env).join(format!("{}.json", &sha256_hex(file.as_os_str().as_encoded_bytes())[..32]))
}

fn read(path: &Path) -> Option<SyncJournal> {
    read_state(path).filter(|journal: &SyncJournal| journal.version == VERSION)
}

impl SyncJournal {
    /// The journal of `file`, or a blank one if it has none or the file held another session before.
    pub fn load(env: &Env, file: &Path, session_id: &str) -> Self {
        let blank =
            || Self { version: VERSION, file: file.into(), session_id: session_id.into(), ..Self::default() };
        read(&path(env, file)).filter(|journal| journal.session_id == session_id).unwrap_or_else(blank)
    }

    /// Registers `file`, which need not exist yet, so that it is synced later even if this process dies.
    pub fn enrol(env: &Env, file: &Path) -> Result<()> {
        if read(&path(env, file)).is_some() { Ok(()) } else { Self::load(env, file, "").save(env) }
    }

    pub fn save(&self, env: &Env) -> Result<()> {
        write_state(&path(env, &self.file), &serde_json::to_vec(self)?)
    }

    pub fn path(&self, env: &Env) -> PathBuf {
        path(env, &self.file)
    }

    /// Every journal for this server, including those whose session file is gone.
    pub fn all(env: &Env) -> Vec<Self> {
        let paths = folder(env).read_dir().into_iter().flatten().flatten().map(|entry| entry.path());
        // A kill may have left a temporary file, which has no extension.
        paths.filter(|path| path.extension().is_some()).filter_map(|path| read(&path)).collect()
    }

    /// Makes the next sync audit the server, and the next catch-up include this session.
    pub fn distrust(&mut self) {
        (self.audited, self.complete_at) = (false, None);
    }

    /// The registered files that the server may not hold completely. It deletes old journals of files that
    /// were never written. A recorded session keeps its journal, so that a purge can find its record.
    pub fn behind(env: &Env) -> Vec<PathBuf> {
        let mut files = Vec::new();
        for journal in Self::all(env) {
            if let Ok(metadata) = journal.file.metadata() {
                files.extend((journal.complete_at != Some(FileStamp::of(&metadata))).then_some(journal.file));
            } else if journal.session_id.is_empty() && is_older(&journal.path(env), KEPT_WITHOUT_FILE) {
                let _ = std::fs::remove_file(journal.path(env));
            }
        }
        files.sort();
        files
    }
}
