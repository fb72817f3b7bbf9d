//! The state of the connection, the record, checkpoints and memory, for `status` and `/viking`.

pub mod rows;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::Result;
use embeddings::ModelStatus;
use serde::Serialize;
use shared::Problem;
use shared::tool_table::CallerSession;

use crate::agents::AgentStatus;
use crate::config::retry_state::{RetryState, StoredFailure};
use crate::config::{Env, Exclusion, Repository, observation_log};
use crate::context::checkpoint::CheckpointStatus;
use crate::context::takeover;
use crate::memory::ProjectMemory;
use crate::memory::learn::LearningStatus;
use crate::memory::recall::RecallMisses;
use crate::memory::replica::ReplicaPart;
use crate::memory::store::{MemoryIndex, MemoryStore};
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
    /// A server was set up, or one answers at the default address.
    pub has_server: bool,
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
    /// The other agents that are connected or have logs.
    pub agents: Vec<AgentStatus>,
    pub observation: observation_log::LogStatus,
}

impl VikingStatus {
    pub fn gather(env: &Env, subject: &StatusSubject) -> Result<Self> {
        let deadline = env.config.status_timeout();
        let mut syncer = Syncer::connect(env, deadline);
        syncer.server = syncer.server.map(|server| server.within(deadline));
        let health = syncer.server.as_ref().ok().map(|server| server.health.clone());
        let has_server = health.is_some() || env.has_server();
        let mut status = Self {
            connected: health.is_some(),
            has_server,
            endpoint: env.credentials.shown_url(),
            server_version: health.as_ref().map(|health| health.version.clone()),
            auth_mode: health.map(|health| health.auth_mode),
            problem: syncer.server.as_ref().err().filter(|_| has_server).cloned(),
            source: match subject {
                StatusSubject::None => "none",
                StatusSubject::InMemory => "in-memory",
                StatusSubject::Unwritten => "pending-persistence",
                StatusSubject::File(..) => "persistent-jsonl",
            },
            capability: "unknown",
            excluded: env.uploads_off().or_else(|| env.inactive_in(&env.places.project)),
            memory: MemoryStatus::of(env, None),
            agents: AgentStatus::all(env),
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

    /// Each thing that is failing now, with its hint.
    pub fn failures(&self) -> Vec<String> {
        let memory = &self.memory;
        let refusal = self.session.as_ref().and_then(|session| session.failure.as_ref());
        let of_agents = self.agents.iter().flat_map(|agent| &agent.problems);
        let problems = self.problem.iter().chain(&memory.model.problem).chain(of_agents);
        let stored = [
            ("Recording", refusal.or(self.last_failure.as_ref())),
            ("Learning", memory.learning.failure.as_ref().map(|it| &it.failure)),
            ("Copying memories", memory.replica_failure.as_ref()),
            ("Recall", memory.recall_misses.as_ref().filter(|it| it.in_a_row > 0).map(|it| &it.last)),
        ];
        // A server that is down fails all work alike, and is one problem.
        let stored = stored.into_iter().filter(|it| it.0 == "Learning" || !self.has_server || self.connected);
        let stored = stored.filter_map(|(work, it)| Some(format!("{work}: {}", it?.with_hint())));
        let checkpoints = self.checkpoints.iter().filter(|it| it.state == "failed").flat_map(|it| &it.cause);
        let checkpoints = checkpoints.map(|cause| format!("Checkpoints: {cause}"));
        problems
            .map(Problem::with_hint)
            .chain(stored)
            .chain(checkpoints)
            .chain(memory.flaws.clone())
            .collect()
    }

    /// Whether the memory files can be read, learning has not failed, each connection works, and the server, if there is one, answers and has all of the session.
    pub fn is_well(&self) -> bool {
        let is_recorded = self.connected && self.session.as_ref().is_none_or(SyncReport::is_complete);
        (is_recorded || !self.has_server)
            && self.memory.learning.state != "failed"
            && self.agents.iter().all(|agent| agent.problems.is_empty())
            && self.memory.model.problem.is_none()
            && self.memory.flaws.is_empty()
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
    /// How many current memories the project has, with the preferences. `None` if the settings hide them here.
    pub memories: Option<usize>,
    pub folder: PathBuf,
    /// A message for each item of a memory file that cannot be read.
    pub flaws: Vec<String>,
    pub learning: LearningStatus,
    pub model: ModelStatus,
    /// This machine has changes of memories that the server lacks.
    pub replica_behind: bool,
    pub replica_failure: Option<StoredFailure>,
    pub recall_timeout_ms: u64,
    pub recall_misses: Option<RecallMisses>,
    /// How many copies of memories have not been seen in the server's index yet.
    pub unconfirmed: usize,
    /// A setup or a purge was cut short before it had filled the new search index.
    pub reindex_due: bool,
    /// Why learning last failed, and when it retries. It keeps the old word "setback"
    /// because scripts read the JSON field.
    pub learning_setback: Option<RetryState>,
}

impl MemoryStatus {
    fn of(env: &Env, session_id: Option<&str>) -> Self {
        let is_shared = env.config.session_scoped_memory != Some(true);
        let repository = is_shared.then(|| Repository::at(&env.home, &env.places.project));
        let (repository, earlier) = repository.map(|it| (it.name, it.earlier)).unzip();
        let session = CallerSession { id: session_id.map(Into::into), ..CallerSession::default() };
        let count = |index: &MemoryIndex| Ok((Some(index.count_current()), index.flaws.clone()));
        let counted =
            ProjectMemory::open(env, &env.places.project, &session).ok().map(|it| it.with_index(count));
        let (memories, flaws) = counted
            .transpose()
            .unwrap_or_else(|error| Some((None, vec![format!("{error:#}")])))
            .unwrap_or_default();
        let (learning, part) = (LearningStatus::of(env), ReplicaPart::of(env, session_id));
        Self {
            repository,
            earlier_names: earlier.into_iter().flatten().map(|it| it.name).collect(),
            recall_timeout_ms: env.config.recall.timeout_ms,
            recall_misses: RecallMisses::load(env),
            unconfirmed: reindex::unconfirmed(env),
            reindex_due: managed_server::is_index_unfilled(env),
            learning_setback: learning.failure.clone(),
            memories,
            folder: MemoryStore::new(env).dir,
            flaws,
            learning,
            model: ModelStatus::check(&env.places),
            replica_behind: env.has_server() && part.is_behind(),
            replica_failure: part.state().failure,
        }
    }
}
