//! Keeping a copy of the memory files on the server, through which several machines share them.
//!
//! [`snapshots`] is the copy itself, and needs none of the server's models. [`search_copies`] also gives the server
//! each current memory as a text to embed, and [`released`] takes in what release 0.1.0 stored there.

mod released;
mod search_copies;
mod snapshots;

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, bail};
use serde::{Deserialize, Serialize};
use shared::lock::Lock;
use shared::{Problem, files};

use super::store::{MemoryStore, StoredMemories};
use super::{Memory, Origin, Scope};
use crate::canonical::identity::hash_of;
use crate::config::retry_state::StoredFailure;
use crate::config::{Env, PurgedSessions, is_older, read_state, session_dir, state_dir, write_state};
use crate::openviking::client::{CONNECT_DEADLINE, Client, Server};

const LOCK_TIMEOUT: Duration = Duration::from_mins(2);

/// What the last exchange saw. It only saves work, so losing it changes nothing.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ReplicaState {
    /// A hash of the stamps of the memory files, and of the settings that hold some memories back.
    files: String,
    snapshots: BTreeSet<String>,
    /// The searchable copies are not known to match the memories.
    copies_due: bool,
    has_taken_released: bool,
    pub failure: Option<StoredFailure>,
}

/// The part of the store that one server user holds: one session's under `sessionScopedMemory`, or else all that
/// belongs to no session.
#[derive(Clone, Copy)]
pub struct ReplicaPart<'a> {
    env: &'a Env,
    session_id: Option<&'a str>,
}

impl<'a> ReplicaPart<'a> {
    /// The part that the session `session_id`, or the shell, works with.
    pub fn of(env: &'a Env, session_id: Option<&'a str>) -> Self {
        Self { env, session_id: session_id.filter(|_| env.isolates_sessions()) }
    }

    /// The part of one session, whatever the settings are now.
    pub fn of_session(env: &'a Env, session_id: &'a str) -> Self {
        Self { env, session_id: Some(session_id) }
    }

    /// The replica on the configured server.
    pub fn connect(self) -> Result<Replica<'a>> {
        Replica::open(self, &Server::connect(self.env, CONNECT_DEADLINE)?)
    }

    fn folder(self) -> PathBuf {
        self.session_id.map_or_else(|| state_dir(self.env), |id| session_dir(self.env, id))
    }

    pub fn state(self) -> ReplicaState {
        read_state(&self.folder().join("replica.json")).unwrap_or_default()
    }

    fn save(self, state: &ReplicaState) -> Result<()> {
        write_state(&self.folder().join("replica.json"), &serde_json::to_vec(state)?)
    }

    fn has(self, scope: &Scope) -> bool {
        self.session_id.map_or(scope.session_tag().is_none(), |id| *scope == Scope::session(id))
    }

    fn scopes(self) -> Result<Vec<Scope>> {
        Ok(MemoryStore::new(self.env).scopes()?.into_iter().filter(|scope| self.has(scope)).collect())
    }

    /// The value for [`ReplicaState::files`], which is empty if there are no files.
    fn files_hash(self) -> Result<String> {
        let (store, config) = (MemoryStore::new(self.env), &self.env.config);
        let files =
            self.scopes()?.iter().map(|scope| store.files(scope)).collect::<Result<Vec<_>>>()?.concat();
        let stamps: Vec<_> =
            files.iter().map(|(path, stamp)| format!("{} {stamp:?}", path.display())).collect();
        Ok(if stamps.is_empty() {
            String::new()
        } else {
            hash_of(&(stamps, config.sync_turns, &config.bypass_patterns))
        })
    }

    /// Whether this machine has changes that the server lacks.
    pub fn is_behind(self) -> bool {
        let state = self.state();
        state.copies_due || self.files_hash().is_ok_and(|hash| hash != state.files)
    }

    /// Whether this machine has yet to fetch the memories that it kept only on the server before.
    pub fn is_first_contact(self) -> bool {
        !self.state().has_taken_released
    }

    /// Gives whether `pause` has passed since the last call that gave true, in any process.
    pub fn take_turn(self, pause: Duration) -> bool {
        let marker = self.folder().join("replica-tried");
        (!marker.exists() || is_older(&marker, pause)) && write_state(&marker, b"").is_ok()
    }

    /// Whether the user's settings keep a memory on this machine.
    fn holds_back(self, memory: &Memory) -> bool {
        (memory.origin == Origin::Learned && !self.env.config.sync_turns)
            || memory.folder.as_ref().is_some_and(|folder| self.env.inactive_in(folder).is_some())
    }
}

/// How many memories one run changed on each side.
#[derive(Debug, Default, Clone, Copy, Serialize)]
pub struct CopyCounts {
    pub received: usize,
    pub sent: usize,
}

pub struct Replica<'a> {
    part: ReplicaPart<'a>,
    store: MemoryStore,
    client: Client,
    /// The user's top folder, `viking://user/NAME`.
    root: String,
}

impl<'a> Replica<'a> {
    pub fn open(part: ReplicaPart<'a>, server: &Server) -> Result<Self> {
        let user = part.session_id.map_or_else(|| server.own_user(), |id| Ok(part.env.session_user(id)))?;
        let client = server.as_user(&user)?.with_peer(None)?;
        Ok(Self { part, store: MemoryStore::new(part.env), client, root: format!("viking://user/{user}") })
    }

    /// Brings both sides up to date. With nothing new, that is one request.
    pub fn exchange(&self) -> Result<CopyCounts> {
        self.run(false)
    }

    /// As [`Self::exchange`], and then the server's search index is brought up to date too. `is_thorough` checks
    /// the server even if nothing seems new, for what it has lost or an earlier release has added.
    pub fn sync(&self, is_thorough: bool) -> Result<CopyCounts> {
        let counts = self.run(is_thorough)?;
        let before = self.part.state();
        // Copies take a request each, so they have a lock of their own, which no prompt waits for.
        if before.copies_due {
            let _lock = self.lock("copies")?;
            let copied = self.update_search_copies();
            let _lock = self.lock("replica")?;
            let now = self.part.state();
            let copies_due = copied.is_err() || now.snapshots != before.snapshots;
            let failure = copied.as_ref().err().map(|error| Problem::describe(error).into());
            self.part.save(&ReplicaState { copies_due, failure, ..now })?;
            copied?;
        }
        Ok(counts)
    }

    fn lock(&self, name: &str) -> Result<Lock> {
        files::create_private_dir(&self.part.folder())?;
        Lock::acquire(&self.part.folder().join(format!("{name}.lock")), LOCK_TIMEOUT)
    }

    fn run(&self, is_thorough: bool) -> Result<CopyCounts> {
        let is_purged = |id| PurgedSessions::load(&self.part.env.home).covers(id, None, None);
        if self.part.session_id.is_some_and(is_purged) {
            return Ok(CopyCounts::default());
        }
        let _lock = self.lock("replica")?;
        let before = self.part.state();
        let mut state = ReplicaState { failure: None, ..before.clone() };
        let counts = self.run_locked(&mut state, is_thorough);
        state.failure = counts.as_ref().err().map(|error| Problem::describe(error).into());
        if state != before {
            self.part.save(&state)?;
        }
        counts
    }

    fn run_locked(&self, state: &mut ReplicaState, is_thorough: bool) -> Result<CopyCounts> {
        let mut counts = self.exchange_snapshots(state)?;
        // This follows the snapshots, which say what has been retired or forgotten since.
        if is_thorough || !state.has_taken_released {
            let taken = self.take_in_released()?;
            if taken > 0 {
                counts.received += taken + self.exchange_snapshots(state)?.received;
            }
            state.has_taken_released = true;
            state.copies_due |= !state.files.is_empty();
        }
        Ok(counts)
    }

    /// Every memory of the part. An item that cannot be read would come back from the server as a second one, so
    /// nothing is copied until it is mended.
    fn stored(&self) -> Result<Vec<Memory>> {
        let StoredMemories { memories, flaws } = self.store.load(&self.part.scopes()?)?;
        if let Some(flaw) = flaws.first() {
            bail!(
                Problem::new("damaged", flaw)
                    .hint("memories are not copied to the server until that is mended")
            );
        }
        Ok(memories)
    }
}
