//! The state of the connection, the record, checkpoints and memory, for `status` and `/viking`.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::Result;
use serde::Serialize;
use shared::Problem;

use crate::config::retry_state::{RetryFile, RetryState, StoredFailure};
use crate::config::{Env, Exclusion, Repository, observation_log};
use crate::context::checkpoint::CheckpointStatus;
use crate::context::takeover;
use crate::memory::recall::RecallMisses;
use crate::openviking::client::INCOMPATIBLE;
use crate::openviking::{managed_server, reindex};
use crate::recording::sync::{SyncJournal, SyncReport, Syncer};
use crate::session::{Leaf, SessionHeader};

/// The session that is asked about.
#[derive(Debug, Clone)]
pub enum StatusSubject {
    None,
    /// A run that Pi keeps no file for.
    InMemory,
    /// A file that Pi has named and will write with the first message.
    Unwritten,
    File(PathBuf, Leaf),
}

#[derive(Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct VikingStatus {
    pub connected: bool,
    pub endpoint: String,
    pub server_version: Option<String>,
    pub auth_mode: Option<String>,
    /// Why there is no connection.
    pub problem: Option<Problem>,
    /// `persistent-jsonl`, `pending-persistence`, `in-memory` or `none`.
    pub source: &'static str,
    /// Whether the server takes our writes: `unknown`, `ready` or `mismatch`.
    pub capability: &'static str,
    pub excluded: Option<Exclusion>,
    /// The name that the original gave the session on the server.
    pub server_session_id: Option<String>,
    pub session: Option<SyncReport>,
    /// Why the last sync of this session failed.
    pub last_failure: Option<StoredFailure>,
    /// How many other sessions have entries that are not uploaded yet.
    pub sessions_behind: usize,
    pub checkpoints: Option<CheckpointStatus>,
    pub takeover: Option<takeover::TakeoverStatus>,
    pub memory: MemoryStatus,
    pub observation: observation_log::LogStatus,
}

impl VikingStatus {
    pub fn gather(env: &Env, subject: &StatusSubject) -> Result<Self> {
        let deadline = env.config.status_timeout();
        let mut syncer = Syncer::connect(env, deadline);
        syncer.server = syncer.server.map(|server| server.within(deadline));
        let health = syncer.server.as_ref().ok().map(|server| server.health.clone());
        let mut status = Self {
            connected: health.is_some(),
            endpoint: env.credentials.shown_url(),
            server_version: health.as_ref().map(|health| health.version.clone()),
            auth_mode: health.map(|health| health.auth_mode),
            problem: syncer.server.as_ref().err().cloned(),
            source: match subject {
                StatusSubject::None => "none",
                StatusSubject::InMemory => "in-memory",
                StatusSubject::Unwritten => "pending-persistence",
                StatusSubject::File(..) => "persistent-jsonl",
            },
            capability: "unknown",
            excluded: env.uploads_off().or_else(|| env.inactive_in(&env.places.project)),
            memory: MemoryStatus::of(env, None),
            observation: env.log.health(),
            ..Self::default()
        };
        let mut own = None;
        if let StatusSubject::File(file, leaf) = subject {
            status.describe(&mut syncer, file, leaf)?;
            own = Some(file);
        }
        let others = SyncJournal::behind(env).into_iter().filter(|file| Some(file) != own);
        let headers = others.filter_map(|file| SessionHeader::read(&file).ok());
        status.sessions_behind = headers.filter(|header| matches!(env.exclusion(header), Ok(None))).count();
        Ok(status)
    }

    fn describe(&mut self, syncer: &mut Syncer, file: &Path, leaf: &Leaf) -> Result<()> {
        let header = SessionHeader::read(file)?;
        self.excluded = syncer.env.exclusion(&header)?;
        if self.excluded.is_some() {
            return Ok(());
        }
        let journal = SyncJournal::load(syncer.env, file, &header.id);
        self.capability = match &journal.failure {
            Some(failure) if failure.kind == INCOMPATIBLE => "mismatch",
            _ if journal.audited => "ready",
            _ => "unknown",
        };
        self.server_session_id = Some(format!("pi-{}", header.id));
        self.last_failure = journal.failure;
        self.session = Some(syncer.quick_preview(file, leaf)?);
        self.checkpoints = Some(CheckpointStatus::of(syncer.env, syncer.server.as_ref().ok(), file, leaf)?);
        self.takeover = Some(takeover::SessionTakeover::open(syncer.env, file, leaf)?.status()?);
        self.memory = MemoryStatus::of(syncer.env, Some(&header.id));
        Ok(())
    }

    /// Whether the server answers and has all of the session.
    pub fn is_well(&self) -> bool {
        self.connected && self.session.as_ref().is_none_or(SyncReport::is_complete)
    }
}

/// The part about memory and recall. It needs no request to the server.
#[derive(Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct MemoryStatus {
    /// The repository whose sessions share memory. `None` if each session has its own.
    pub repository: Option<String>,
    /// The repository's earlier names, whose memories are still recalled.
    pub earlier_names: BTreeSet<String>,
    pub recall_timeout_ms: u64,
    pub recall_misses: Option<RecallMisses>,
    /// How many learned memories have not been seen in the server's index yet.
    pub unconfirmed: usize,
    /// A setup or a purge was cut short before it had filled the new search index.
    pub reindex_due: bool,
    /// Why learning from this session last failed, and when it retries. It keeps the old word "setback"
    /// because scripts read the JSON field.
    pub learning_setback: Option<RetryState>,
}

impl MemoryStatus {
    fn of(env: &Env, session_id: Option<&str>) -> Self {
        let is_shared = env.config.session_scoped_memory != Some(true);
        let repository = is_shared.then(|| Repository::at(&env.home, &env.places.project));
        let (repository, earlier) = repository.map(|it| (it.name, it.earlier)).unzip();
        let session_failure = || RetryFile::of_learning(env, session_id?).last();
        Self {
            repository,
            earlier_names: earlier.into_iter().flatten().map(|it| it.name).collect(),
            recall_timeout_ms: env.config.recall.timeout_ms,
            recall_misses: RecallMisses::load(env),
            unconfirmed: reindex::unconfirmed(env),
            reindex_due: managed_server::is_index_unfilled(env),
            learning_setback: RetryFile::of_model(env).last().or_else(session_failure),
        }
    }
}
