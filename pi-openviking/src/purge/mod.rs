//! Taking sessions back: from the server, from this machine's index and state, and for good.
//!
//! A [`PurgePlan`] changes nothing. Carrying it out first bars each session, so that nothing uploads it
//! again, then removes what there is and looks again. Pi's files are only read.

mod find_sessions;
mod server_data;
mod text_matcher;
mod unfinished;

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Result;
use serde::Serialize;
use shared::lock::Lock;
use shared::{Observer, Problem};
use walkdir::WalkDir;

use self::find_sessions::SessionFinder;
pub use self::server_data::PurgeCounts;
use self::server_data::{ServerData, SharedUser};
pub use self::text_matcher::TextMatcher;
use self::unfinished::UnfinishedPurge;
use crate::config::Home;
use crate::config::env::Env;
use crate::config::purged::PurgedSessions;
use crate::config::state::{due_dir, session_dir, session_tag, short_note};
use crate::history::{self, EntryAddress};
use crate::openviking::client::{CONNECT_DEADLINE, Dialect, Server, UNREACHABLE};
use crate::openviking::managed_server::{self, ManagedServer};
use crate::openviking::reindex::reindex;
use crate::recording::sync::{self, Ack, SyncJournal};
use crate::session::{self, SessionHeader, discovery};

/// A step of a checkpoint may wait for a model to describe images.
const WORK_PATIENCE: Duration = Duration::from_mins(10);
/// How long the server's queue is waited for. On a server that others use, it may never be empty.
const QUEUE_PATIENCE: Duration = Duration::from_secs(5);
/// Work that was under way on the server may write once more after a removal.
const ROUNDS: usize = 3;
/// The folders of our home that hold programs, not data.
const PROGRAMS: [&str; 4] = ["bin", "cache", "python", "venv"];

pub enum PurgeTarget {
    /// A session's id, its file, or the URI of a hit in it.
    Session(String),
    Text(TextMatcher),
}

#[derive(Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct SessionToPurge {
    pub session_id: String,
    pub cwd: Option<PathBuf>,
    pub started: Option<String>,
    /// Pi's own, which stay.
    pub files: Vec<PathBuf>,
    /// What the server has of it. `None` if the server did not answer.
    pub server: Option<PurgeCounts>,
}

#[derive(Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct PurgePlan {
    pub sessions: Vec<SessionToPurge>,
    /// Memories and resources that hold the text.
    pub memories: Vec<String>,
    /// Forks of a named session. They hold copies of its entries, and stay.
    pub forks: Vec<PathBuf>,
    /// The managed server is restarted with a new search index, because its files keep deleted text.
    pub renews_index: bool,
    /// Why the server was not asked.
    pub server_problem: Option<Problem>,
}

impl PurgePlan {
    pub fn is_empty(&self) -> bool {
        self.sessions.is_empty() && self.memories.is_empty() && !self.renews_index
    }

    /// Whether the server's queue may hold work on what is to go, which would bring some of it back. A memory
    /// enters the index even if it was deleted while it waited, and 0.4 also summarises a record's folders.
    fn may_be_queued(&self, dialect: Dialect) -> bool {
        let is_processed = |counts: PurgeCounts| {
            counts.memories > 0 || (dialect.summarises_records() && counts != PurgeCounts::default())
        };
        !self.memories.is_empty() || self.sessions.iter().filter_map(|doomed| doomed.server).any(is_processed)
    }
}

/// What the check afterwards found.
#[derive(Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct PurgeOutcome {
    /// Nothing of it is left on the server or in the index.
    pub verified: bool,
    /// Session ids and URIs of which the server still has something, or may have.
    pub remaining: Vec<String>,
    /// Pi's files that still hold the session or the text.
    pub pi_files: Vec<PathBuf>,
    /// Files of a managed server that hold the text and that no route serves, such as logs and backups.
    pub other_files: Vec<PathBuf>,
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
        let mut plan =
            PurgePlan { server_problem: self.server.as_ref().err().cloned(), ..PurgePlan::default() };
        let mut files = discovery::all(&self.env.places, self.observer);
        let journals = SyncJournal::all(self.env);
        files.extend(journals.iter().map(|journal| journal.file.clone()).filter(|file| file.is_file()));
        if let PurgeTarget::Session(name) = &self.target {
            files.extend(Some(self.env.places.resolve(name)).filter(|file| file.is_file()));
        }
        files.sort();
        files.dedup();
        let headers: Vec<(PathBuf, SessionHeader)> = files
            .into_iter()
            .filter_map(|file| SessionHeader::read_any(&file).ok().map(|header| (file, header)))
            .collect();
        let shared = self
            .server
            .as_ref()
            .ok()
            .map(|server| SharedUser::survey(self.env, server).map(|it| (server, it)));
        let shared = shared.transpose()?;
        let mut ids = match &self.target {
            PurgeTarget::Session(name) => {
                let mut recorded = shared.as_ref().map(|(_, it)| it.recorded.clone()).unwrap_or_default();
                recorded.extend(journals.iter().map(|journal| journal.session_id.clone()));
                BTreeSet::from([self.id_of(name, recorded)?])
            }
            PurgeTarget::Text(needle) => find_sessions::in_files(needle, &headers, self.observer)?,
        };
        if let Some((server, shared)) = &shared {
            ids.extend(UnfinishedPurge::sessions(self.env));
            if let Some(needle) = self.needle() {
                let records = SessionFinder { env: self.env, server, shared, journals: &journals };
                records.add_holders(needle, &headers, &mut ids, self.observer)?;
            }
        }
        let mut sessions: BTreeMap<String, SessionToPurge> = ids
            .into_iter()
            .map(|id| (id.clone(), SessionToPurge { session_id: id, ..SessionToPurge::default() }))
            .collect();
        for (file, header) in &headers {
            if let Some(doomed) = sessions.get_mut(&header.id) {
                (doomed.cwd, doomed.started) = (header.cwd.clone(), header.timestamp.clone());
                doomed.files.push(file.clone());
            }
        }
        plan.sessions = sessions.into_values().collect();
        if let Some((server, shared)) = &shared {
            for doomed in &mut plan.sessions {
                doomed.server =
                    Some(ServerData::survey(self.env, server, shared, &doomed.session_id)?.counts);
            }
            plan.memories =
                self.needle().map(|needle| shared.holding(needle)).transpose()?.unwrap_or_default();
        }
        let is_held =
            |doomed: &SessionToPurge| doomed.server.is_some_and(|counts| counts != PurgeCounts::default());
        if let Some(index) = managed_server::index(self.env).filter(|_| shared.is_some()) {
            plan.renews_index = plan.sessions.iter().any(is_held)
                || !plan.memories.is_empty()
                || UnfinishedPurge::index(self.env).is_set()
                || self.needle().is_some_and(|needle| !files_holding(&index, needle).is_empty());
        }
        if let PurgeTarget::Session(_) = self.target {
            let is_known = |id: &String| {
                journals.iter().any(|journal| journal.session_id == *id)
                    || UnfinishedPurge::session(self.env, id).is_set()
            };
            plan.sessions.retain(|it| !it.files.is_empty() || is_held(it) || is_known(&it.session_id));
            let is_purged = |file: &PathBuf| plan.sessions.iter().any(|doomed| doomed.files.contains(file));
            let forks = headers.iter().filter(|(_, header)| header.parent.as_ref().is_some_and(is_purged));
            plan.forks = forks.map(|(file, _)| file.clone()).collect();
        }
        Ok(plan)
    }

    fn needle(&self) -> Option<&TextMatcher> {
        if let PurgeTarget::Text(needle) = &self.target { Some(needle) } else { None }
    }

    fn id_of(&self, name: &str, recorded: BTreeSet<String>) -> Result<String> {
        let file = self.env.places.resolve(name);
        Ok(match EntryAddress::parse(name) {
            Some(address) => address.session_id,
            None if file.is_file() => SessionHeader::read_any(&file)?.id,
            None => session::lookup::id(&self.env.places, name, || Ok(recorded))?,
        })
    }

    pub fn carry_out(&self, plan: &PurgePlan) -> Result<PurgeOutcome> {
        let env = self.env;
        for doomed in &plan.sessions {
            PurgedSessions::add(&env.home, &doomed.session_id, &doomed.files)?;
            UnfinishedPurge::session(env, &doomed.session_id).set(&doomed.session_id)?;
        }
        if plan.renews_index {
            UnfinishedPurge::index(env).set("")?;
        }
        // Whoever holds one of these now began before the session was barred. Nobody takes them after.
        for SessionToPurge { session_id, .. } in &plan.sessions {
            drop(sync::lock(env, session_id)?);
            let folder = session_dir(env, session_id);
            Home::make_private(&folder)?;
            drop(Lock::acquire(&folder.join("work.lock"), WORK_PATIENCE)?);
        }
        history::erase(env)?;
        let mut remaining = match &self.server {
            Ok(server) => self.clear(server, plan)?,
            Err(problem) if problem.kind == UNREACHABLE && !has_had_server(&env.home) => Vec::new(),
            Err(_) => plan.sessions.iter().map(|doomed| doomed.session_id.clone()).collect(),
        };
        for SessionToPurge { session_id, .. } in &plan.sessions {
            forget_locally(env, session_id, !remaining.contains(session_id))?;
        }
        if let (true, Ok(server)) = (plan.renews_index && remaining.is_empty(), &self.server)
            && let Err(error) = self.renew_index(server)
        {
            self.observer.warn(&Problem::describe(&error).with_hint());
            remaining.push("its search index".into());
        }

        let mut outcome =
            PurgeOutcome { verified: remaining.is_empty(), remaining, ..PurgeOutcome::default() };
        let indexed = history::session_ids(env);
        outcome.verified &= plan.sessions.iter().all(|doomed| !indexed.contains(&doomed.session_id));
        for file in plan.sessions.iter().flat_map(|doomed| &doomed.files) {
            if self.needle().map_or(Ok(true), |needle| needle.is_in_session(file))? {
                outcome.pi_files.push(file.clone());
            }
        }
        outcome.pi_files.extend(self.needle().into_iter().flat_map(|needle| outputs_holding(env, needle)));
        outcome.other_files =
            self.needle().map(|needle| files_holding(&env.home.dir, needle)).unwrap_or_default();
        Ok(outcome)
    }

    /// The server only marks a text as deleted in its index's files, and has no route that rewrites them.
    fn renew_index(&self, server: &Server) -> Result<()> {
        let (env, user) = (self.env, server.own_user()?);
        let client = server.as_user(&user)?;
        let managed = ManagedServer::lock(&env.places, self.observer)?;
        // The old index goes only if the embedding model is there to make a new one.
        client.search("memory", &[format!("viking://user/{user}/memories")], 1, 1.0)?;
        self.observer.note("Restarting the server with a new search index");
        managed.restart_without_index(&env.config.proxy, client.wait_for_queue(QUEUE_PATIENCE * 12))?;
        let failed = reindex(env, server, self.observer)?.failed;
        if failed > 0 {
            let problem =
                Problem::new("server", format!("{failed} of the remaining memories were not indexed again"));
            return Err(problem.hint("the server's log says why").into());
        }
        UnfinishedPurge::index(env).clear()
    }

    /// Removes until a fresh look finds nothing. Gives what the last look found.
    fn clear(&self, server: &Server, plan: &PurgePlan) -> Result<Vec<String>> {
        let mut remaining = Vec::new();
        for round in 0..=ROUNDS {
            let (shared, removes) = (SharedUser::survey(self.env, server)?, round < ROUNDS);
            remaining.clear();
            if round == 0 && plan.may_be_queued(server.dialect()) {
                shared.client.wait_for_queue(QUEUE_PATIENCE);
            }
            for (done, SessionToPurge { session_id, .. }) in (1..).zip(&plan.sessions) {
                let holdings = ServerData::survey(self.env, server, &shared, session_id)?;
                remaining.extend((!holdings.is_empty()).then(|| session_id.clone()));
                if removes {
                    holdings.remove()?;
                }
                self.observer.progress(
                    if round == 0 { "Purging" } else { "Checking" },
                    done,
                    plan.sessions.len() as u64,
                );
            }
            for uri in self.needle().map(|needle| shared.holding(needle)).transpose()?.unwrap_or_default() {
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

/// One that was only set up counts too: it may have memories of a session that it never recorded.
fn has_had_server(home: &Home) -> bool {
    [home.join("sync-ack"), home.server_conf(), home.client_conf()].iter().any(|path| path.exists())
}

/// Deletes the copies of checkpoints and the rest of a session's state. What says that a server has
/// the session stays for as long as it may.
fn forget_locally(env: &Env, session_id: &str, is_off_server: bool) -> Result<()> {
    let own = session_dir(env, session_id);
    let servers = env.home.join("memory-state").read_dir().into_iter().flatten().flatten();
    let folders = servers.filter_map(|server| server.path().join(own.file_name()?).read_dir().ok());
    let mut files: Vec<PathBuf> = folders.flatten().flatten().map(|entry| entry.path()).collect();
    files.retain(|file| file.extension().is_none_or(|extension| extension != "lock"));
    files.extend(crate::context::takeover::paths(env, session_id));
    files.extend([due_dir(env).join(session_tag(session_id)), short_note(env, session_id)]);
    for journal in SyncJournal::all(env).iter().filter(|it| is_off_server && it.session_id == session_id) {
        files.extend(journal.user.as_deref().map(|user| Ack::load(env, user, session_id).path));
        files.push(journal.path(env));
    }
    files.iter().filter(|file| file.is_file()).try_for_each(|file| managed_server::remove(file).map(drop))?;
    if is_off_server { UnfinishedPurge::session(env, session_id).clear() } else { Ok(()) }
}

fn files_holding(home: &Path, needle: &TextMatcher) -> Vec<PathBuf> {
    let is_program = |name: &std::ffi::OsStr| PROGRAMS.iter().any(|program| name == *program);
    let walk = WalkDir::new(home)
        .into_iter()
        .filter_entry(|entry| entry.depth() > 3 || !is_program(entry.file_name()));
    let files = walk.flatten().filter(|entry| entry.file_type().is_file()).map(walkdir::DirEntry::into_path);
    files.filter(|file| needle.is_in_file(file).unwrap_or(false)).collect()
}

/// Pi saves a long output of a command in the folder for temporary files.
fn outputs_holding(env: &Env, needle: &TextMatcher) -> Vec<PathBuf> {
    let folder =
        ["TMPDIR", "TMP", "TEMP"].into_iter().find_map(|name| env.places.var(name)).unwrap_or("/tmp");
    let is_output = |entry: &std::fs::DirEntry| {
        ["pi-bash-", "pi-output-"].iter().any(|start| entry.file_name().to_string_lossy().starts_with(start))
            && entry.file_type().is_ok_and(|kind| kind.is_file())
    };
    let outputs = Path::new(folder).read_dir().into_iter().flatten().flatten().filter(is_output);
    outputs.map(|entry| entry.path()).filter(|file| needle.is_in_file(file).unwrap_or(false)).collect()
}
