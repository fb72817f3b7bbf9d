//! Deleting sessions for good from the server and from this machine's memories, index and state.
//!
//! Making a [`PurgePlan`] changes nothing. Carrying it out first lists each session as purged, so that nothing
//! uploads it again, then deletes what there is and checks the result. The agents' own files are only read.

mod final_check;
mod find_sessions;
mod memories;
mod server_data;
mod text_matcher;

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, ensure};
use itertools::Itertools;
use serde::Serialize;
use shared::files::{WriteMode, write_atomic};
use shared::lock::Lock;
use shared::{Observer, Problem, files};

pub use self::final_check::PurgeOutcome;
use self::final_check::files_holding;
pub use self::server_data::PurgeCounts;
use self::server_data::{ServerData, SharedUser};
pub use self::text_matcher::TextMatcher;
use crate::config::{Env, PurgedSessions, due_dir, lock_path, sent_blocks, session_dir, session_tag};
use crate::history;
use crate::memory::Memory;
use crate::openviking::client::{CONNECT_DEADLINE, Dialect, Server};
use crate::openviking::managed_server::{self, ManagedServer};
use crate::openviking::reindex::reindex;
use crate::recording::sync::{self, Ack, SyncJournal};
use crate::session::{Agent, SessionHeader};

/// How long a running checkpoint step is waited for. It may be waiting for a model to describe images.
const STEP_TIMEOUT: Duration = Duration::from_mins(10);
/// How long the server's queue is waited for. On a server that others use, it may never be empty.
const QUEUE_TIMEOUT: Duration = Duration::from_secs(5);
/// How often deleting is repeated, since work that was under way on the server may write again afterwards.
const ROUNDS: usize = 3;

pub enum PurgeTarget {
    /// A session's id, its file, or the URI of a hit in it.
    Session(String),
    Text(TextMatcher),
}

#[derive(Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct SessionToPurge {
    pub session_id: String,
    pub agent: Agent,
    pub cwd: Option<PathBuf>,
    pub started: Option<String>,
    /// The agent's own files of the session, which are not deleted.
    pub files: Vec<PathBuf>,
    /// What the server has of it. `None` if the server did not answer.
    pub server: Option<PurgeCounts>,
}

impl SessionToPurge {
    /// A fork in Claude Code does not name its parent, but begins with a copy of its first message, and so at its time.
    fn origin(&self) -> Option<&str> {
        self.started.as_deref().filter(|_| self.agent == Agent::ClaudeCode)
    }
}

#[derive(Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct PurgePlan {
    pub sessions: Vec<SessionToPurge>,
    /// The memories of those sessions, and the memories and resources that hold the text.
    pub memories: Vec<String>,
    /// Forks of a named session. They hold copies of its entries, and stay.
    pub forks: Vec<PathBuf>,
    /// The ids of the forks that stay.
    #[serde(skip)]
    kept: Vec<String>,
    /// The managed server is restarted with a new search index, because its files keep deleted text.
    pub renews_index: bool,
    /// Why the server was not asked.
    pub server_problem: Option<Problem>,
    /// No server was ever set up.
    #[serde(skip)]
    pub is_local: bool,
}

impl PurgePlan {
    pub fn is_empty(&self) -> bool {
        self.sessions.is_empty() && self.memories.is_empty() && !self.renews_index
    }

    /// Whether the server's queue may hold work that would recreate some of the purged data. A queued memory
    /// enters the index even if it was deleted meanwhile, and 0.4 also summarises a record's folders.
    fn may_be_queued(&self, dialect: Dialect) -> bool {
        let is_processed =
            |it: PurgeCounts| it.memories > 0 || (dialect.summarises_records() && !it.is_empty());
        !self.memories.is_empty()
            || self.sessions.iter().filter_map(|session| session.server).any(is_processed)
    }
}

pub struct Purge<'a> {
    env: &'a Env,
    target: PurgeTarget,
    server: Result<Server, Problem>,
    observer: &'a dyn Observer,
}

impl<'a> Purge<'a> {
    pub fn new(env: &'a Env, target: PurgeTarget, observer: &'a dyn Observer) -> Self {
        let server = Server::connect(env, CONNECT_DEADLINE).map_err(|error| Problem::describe(&error));
        Self { env, target, server, observer }
    }

    pub fn plan(&self) -> Result<PurgePlan> {
        let (env, text, journals) = (self.env, self.text(), SyncJournal::all(self.env));
        let files = self.session_files(&journals);
        let shared = self.server.as_ref().ok().map(|server| SharedUser::load(env, server)).transpose()?;
        let mut plan = PurgePlan {
            server_problem: self.server.clone().err().filter(|_| env.has_server()),
            ..Default::default()
        };
        plan.is_local = self.server.is_err() && !env.has_server();
        for session_id in self.session_ids(&files, &journals, shared.as_ref())? {
            let data = shared.as_ref().map(|shared| ServerData::find(shared, &session_id)).transpose()?;
            let server = data.map(|data| data.counts);
            let mut session = SessionToPurge { session_id, server, ..Default::default() };
            for (file, header) in files.iter().filter(|(_, header)| header.id == session.session_id) {
                (session.cwd, session.started) = (header.cwd.clone(), header.timestamp.clone());
                session.agent = header.agent;
                session.files.push(file.clone());
            }
            plan.sessions.push(session);
        }
        let memories = self.find_memories(&plan)?;
        let is_held = |session: &SessionToPurge| session.server.is_some_and(|counts| !counts.is_empty());
        if let Some(shared) = &shared {
            plan.memories = shared.memories_holding(text)?;
            plan.renews_index = managed_server::index(env).is_some_and(|index| {
                plan.sessions.iter().any(is_held)
                    || !plan.memories.is_empty()
                    || index_marker(env).exists()
                    || text.is_some_and(|text| !files_holding(&index, text).is_empty())
            });
        }
        plan.memories = memories.iter().map(Memory::uri).chain(plan.memories).unique().collect();
        if text.is_none() {
            let is_known = |id: &String| {
                !memories.is_empty()
                    || journals.iter().any(|it| it.session_id == *id)
                    || session_marker(env, id).exists()
            };
            plan.sessions.retain(|it| !it.files.is_empty() || is_held(it) || is_known(&it.session_id));
        }
        let (barred, is_listed) =
            (PurgedSessions::load(&env.home), |id: &str| plan.sessions.iter().any(|it| it.session_id == id));
        let is_fork_of = |header: &SessionHeader, session: &SessionToPurge| {
            header.parent.as_ref().is_some_and(|parent| session.files.contains(parent))
                || (header.agent == session.agent
                    && session.origin().is_some_and(|at| header.timestamp.as_deref() == Some(at)))
        };
        let stays = |it: &SessionHeader| {
            !is_listed(&it.id) && !barred.covers(&it.id, it.parent.as_deref(), it.timestamp.as_deref())
        };
        let forks = files
            .iter()
            .filter(|(_, header)| plan.sessions.iter().any(|it| is_fork_of(header, it)) && stays(header));
        (plan.forks, plan.kept) = forks.map(|(file, header)| (file.clone(), header.id.clone())).unzip();
        // A fork that holds the text is among the sessions.
        plan.forks.retain(|_| text.is_none());
        Ok(plan)
    }

    fn text(&self) -> Option<&TextMatcher> {
        if let PurgeTarget::Text(text) = &self.target { Some(text) } else { None }
    }

    pub fn carry_out(&self, plan: &PurgePlan) -> Result<PurgeOutcome> {
        let env = self.env;
        for session @ SessionToPurge { session_id, files, .. } in &plan.sessions {
            PurgedSessions::add(&env.home, session_id, files, session.origin(), &plan.kept)?;
            write_atomic(&session_marker(env, session_id), session_id.as_bytes(), WriteMode::Secret)?;
        }
        if plan.renews_index {
            write_atomic(&index_marker(env), b"", WriteMode::Secret)?;
        }
        // This waits for a sync or a step that began before the session was listed as purged. No later one runs.
        for SessionToPurge { session_id, .. } in &plan.sessions {
            drop(sync::lock(env, session_id)?);
            drop(Lock::acquire(&lock_path(env, session_id, "work")?, STEP_TIMEOUT)?);
        }
        history::erase(env)?;
        crate::meaning::cache(&env.places).erase()?;
        let names = || {
            plan.sessions
                .iter()
                .map(|it| &*it.session_id)
                .chain(plan.memories.iter().filter_map(|uri| uri.rsplit('/').next()))
        };
        sent_blocks::blank(&env.home, |line| {
            names().any(|name| line.contains(name))
                || self.text().is_some_and(|text| text.is_in(line.as_bytes()))
        })?;
        let memories_left = self.purge_memories(plan)?;
        let mut remaining = match &self.server {
            Ok(server) => self.delete_from_server(server, plan)?,
            Err(_) if plan.is_local => Vec::new(),
            Err(_) => plan.sessions.iter().map(|session| session.session_id.clone()).collect(),
        };
        remaining.extend(memories_left);
        for SessionToPurge { session_id, .. } in &plan.sessions {
            delete_local_state(env, session_id, !remaining.contains(session_id))?;
        }
        if let (true, Ok(server)) = (plan.renews_index && remaining.is_empty(), &self.server)
            && let Err(error) = self.renew_index(server)
        {
            self.observer.warn(&Problem::describe(&error).with_hint());
            remaining.push("its search index".into());
        }
        final_check::run(self, plan, remaining)
    }

    /// The server only marks a text as deleted in its index's files, and has no route that rewrites them.
    fn renew_index(&self, server: &Server) -> Result<()> {
        let (env, user) = (self.env, server.own_user()?);
        let client = server.as_user(&user)?;
        let managed = ManagedServer::lock(&env.places, self.observer)?;
        // This search fails if the embedding model is down, and then no new index could be made.
        client.search("memory", &[format!("viking://user/{user}/memories")], 1, 1.0)?;
        self.observer.info("Restarting the server with a new search index");
        managed.restart_without_index(&env.config.proxy, client.wait_for_queue(QUEUE_TIMEOUT * 12))?;
        let failed = reindex(env, server, self.observer)?.failed;
        let message = format!("{failed} of the remaining memories were not indexed again");
        ensure!(failed == 0, Problem::new("server", message).hint("the server's log says why"));
        files::remove(&index_marker(env))
    }

    /// Deletes from the server until a new check finds nothing. Gives what the last check found.
    fn delete_from_server(&self, server: &Server, plan: &PurgePlan) -> Result<Vec<String>> {
        let mut remaining = Vec::new();
        for round in 0..=ROUNDS {
            let (shared, removes) = (SharedUser::load(self.env, server)?, round < ROUNDS);
            remaining.clear();
            if round == 0 && plan.may_be_queued(server.dialect()) {
                shared.client.wait_for_queue(QUEUE_TIMEOUT);
            }
            for (done, SessionToPurge { session_id, .. }) in (1..).zip(&plan.sessions) {
                let data = ServerData::find(&shared, session_id)?;
                remaining.extend((!data.is_empty()).then(|| session_id.clone()));
                if removes {
                    data.remove()?;
                }
                let label = if round == 0 { "Purging" } else { "Checking" };
                self.observer.progress(label, done, plan.sessions.len() as u64);
            }
            for uri in shared.memories_holding(self.text())? {
                if removes {
                    shared.remove(&uri)?;
                }
                remaining.push(uri);
            }
            if remaining.is_empty() {
                break;
            }
        }
        Ok(remaining)
    }
}

/// The folder of marker files for what a purge has begun, so that the next purge finishes it after an
/// interruption. A session that is half removed may no longer hold the text that it was found by.
fn marker_folder(env: &Env) -> PathBuf {
    sync::state_folder(env).join("purge-due")
}

/// The marker for one session, which holds its id.
fn session_marker(env: &Env, session_id: &str) -> PathBuf {
    marker_folder(env).join(session_tag(session_id)).with_extension("session")
}

/// The marker for rebuilding the managed server's search index.
fn index_marker(env: &Env) -> PathBuf {
    marker_folder(env).join("index")
}

/// The ids of the sessions that an earlier purge did not finish.
fn unfinished_sessions(env: &Env) -> impl Iterator<Item = String> {
    let paths = marker_folder(env).read_dir().into_iter().flatten().flatten().map(|entry| entry.path());
    paths.filter(|path| path.extension().is_some()).filter_map(|path| std::fs::read_to_string(path).ok())
}

/// Deletes the copies of checkpoints and the rest of a session's state. The sync journal and the
/// acknowledgements stay until the session `is_off_server`, so that a later purge still finds it.
fn delete_local_state(env: &Env, session_id: &str, is_off_server: bool) -> Result<()> {
    let own = session_dir(env, session_id);
    let servers = env.home.join("memory-state").read_dir().into_iter().flatten().flatten();
    let folders = servers.filter_map(|server| server.path().join(own.file_name()?).read_dir().ok());
    let mut files: Vec<PathBuf> = folders.flatten().flatten().map(|entry| entry.path()).collect();
    files.retain(|file| file.extension().is_none_or(|extension| extension != "lock"));
    files.extend(crate::context::takeover::paths(env, session_id));
    files.push(due_dir(env).join(session_tag(session_id)));
    files::remove(&crate::context::checkpoint::folder(env, session_id))?;
    crate::memory::learn::erase_session(env, session_id)?;
    for journal in SyncJournal::all(env).iter().filter(|it| is_off_server && it.session_id == session_id) {
        files.extend(journal.user.as_deref().map(|user| Ack::load(env, user, session_id).path));
        files.push(journal.path(env));
    }
    files.iter().filter(|file| file.is_file()).try_for_each(|file| files::remove(file))?;
    if is_off_server { files::remove(&session_marker(env, session_id)) } else { Ok(()) }
}
