//! Brings a server up to date with a session file.
//!
//! Every write is create-if-absent and an entry is acknowledged only after its events are stored, so
//! a sync may be killed at any moment and simply run again.

mod ack;
mod journal;
mod upload;

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Result, bail};
use serde::Serialize;
use shared::lock::Lock;
use shared::{Observer, Problem, text};

pub use self::ack::{Ack, state_key};
pub use self::journal::{SyncJournal, folder as state_folder};
use self::upload::SyncRun;
use crate::canonical::identity::sha256_hex;
use crate::config::retry_state::StoredFailure;
use crate::config::{Env, Exclusion};
use crate::openviking::client::{DATA_LOST, Server, UNREACHABLE};
use crate::recording::archive::{self, Archive};
use crate::recording::server_storage::{SessionList, SessionRecord};
use crate::session::{self, DamagedLine, Leaf, SessionHeader};

/// How long a sync waits for another of the same session. A first import of a huge one takes minutes.
const LOCK_TIMEOUT: Duration = Duration::from_mins(30);
/// Verifying or restoring a record keeps the name of each event in memory, hence a limit.
const MAX_EVENTS: u64 = 1_000_000;

/// The result of syncing one session.
#[derive(Debug, Clone, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct SyncReport {
    pub session_id: String,
    pub file: PathBuf,
    /// Entries that this sync stored and acknowledged.
    pub sent: usize,
    /// Entries that are not acknowledged.
    pub pending: usize,
    pub entries: usize,
    /// Events that are not known to be stored.
    pub pending_events: usize,
    pub acknowledged_leaves: usize,
    pub archives: ArchiveCounts,
    /// URIs that hold other bytes, which were left alone.
    pub conflicts: Vec<String>,
    pub failure: Option<StoredFailure>,
    pub damaged_lines: Vec<DamagedLine>,
}

/// The archives of the current branch.
#[derive(Debug, Clone, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ArchiveCounts {
    pub committed: usize,
    pub pending: usize,
    pub last_id: Option<String>,
}

impl SyncReport {
    pub fn is_complete(&self) -> bool {
        self.pending == 0 && self.archives.pending == 0 && self.failure.is_none()
    }
}

pub enum SyncOutcome {
    Synced(Box<SyncReport>),
    Excluded(Exclusion),
}

#[derive(Clone, Copy)]
enum SyncMode<'o> {
    Write(&'o dyn Observer),
    DryRun,
    /// As a dry run, but it lists the record only if there is reason to doubt the ACK file.
    QuickDryRun,
}

/// Syncs sessions with one server. With a server that is down it still reports what is pending.
pub struct Syncer<'e> {
    pub env: &'e Env,
    pub server: Result<Server, Problem>,
}

impl<'e> Syncer<'e> {
    pub fn connect(env: &'e Env, deadline: Duration) -> Self {
        Self { env, server: Server::connect(env, deadline).map_err(|error| Problem::describe(&error)) }
    }

    /// Stores all of `file`, and the archives of the branch that ends at `leaf`. A server failure is part of
    /// the report; an `Err` is a failure of the file or this machine.
    pub fn sync(&mut self, file: &Path, leaf: &Leaf, observer: &dyn Observer) -> Result<SyncOutcome> {
        let header = SessionHeader::read(file)?;
        if let Some(exclusion) = self.env.exclusion(&header)? {
            self.env.log.for_session(&header.id).decision("sync_schedule", "skip_excluded", &[]);
            return Ok(SyncOutcome::Excluded(exclusion));
        }
        SyncJournal::enrol(self.env, file)?;
        let _lock = lock(self.env, &header.id)?;
        // A purge may have run while this waited for the lock.
        if let Some(exclusion) = self.env.exclusion(&header)? {
            return Ok(SyncOutcome::Excluded(exclusion));
        }
        let first = self.pass(file, leaf, SyncMode::Write(observer))?;
        // After either failure a second pass can succeed: it audits the server and reads the file anew.
        let report = match first.failure.as_ref().map(|failure| failure.kind.as_str()) {
            Some(DATA_LOST | session::CHANGED) => {
                let second = self.pass(file, leaf, SyncMode::Write(observer))?;
                SyncReport { sent: (first.sent + second.sent).min(second.entries), ..second }
            }
            _ => first,
        };
        Ok(SyncOutcome::Synced(Box::new(report)))
    }

    /// What a sync would find to do. It writes nothing, here or on the server, and sends no content.
    pub fn preview(&mut self, file: &Path, leaf: &Leaf) -> Result<SyncReport> {
        self.pass(file, leaf, SyncMode::DryRun)
    }

    /// As [`Self::preview`], in one request however long the session is.
    pub fn quick_preview(&mut self, file: &Path, leaf: &Leaf) -> Result<SyncReport> {
        self.pass(file, leaf, SyncMode::QuickDryRun)
    }

    fn pass(&mut self, file: &Path, leaf: &Leaf, mode: SyncMode) -> Result<SyncReport> {
        let env = self.env;
        let session = env.open_session(file)?;
        if session.entries().iter().map(|entry| u64::from(entry.event_count)).sum::<u64>() > MAX_EVENTS {
            let message = format!("{} has more than a million events", file.display());
            bail!(Problem::new("tooLarge", message).hint("go on in a new session"));
        }
        let branch = session.branch(leaf)?;
        let mut journal = SyncJournal::load(env, file, session.id());
        let before = journal.clone();
        let open = |server: Server| anyhow::Ok((SessionRecord::open(env, &server, session.id())?, server));
        let opened = self.server.clone().map_err(Into::into).and_then(open);
        let user = opened.as_ref().ok().map(|(record, _)| record.user.clone());
        journal.user = user.or_else(|| env.storage_user(session.id())).or(journal.user);
        let ack = Ack::load(env, journal.user.as_deref().unwrap_or("default"), session.id());
        let mut run = SyncRun::new(&session, journal, ack);
        let plan = |run: &SyncRun| archive::plan(&session, run.stored_prefix(&branch), env.config.archive);

        let mut archives = None;
        let done = opened.and_then(|(mut record, server)| {
            let session_list = SessionList::beside(env, &server, &record)?;
            let audit = run.audit(&mut record, mode)?;
            if let SyncMode::Write(observer) = mode {
                run.send(&record, &session_list, audit.as_ref(), observer)?;
                run.store_manifests(&record, &branch, archives.insert(plan(&run)))?;
            } else if audit.is_some() {
                run.journal.archives.extend(archive::stored_ids(&record)?);
            }
            Ok(())
        });
        let problem = done.err().map(|error| Problem::describe(&error)).or_else(|| conflict(&run.conflicts));
        if let Some(problem) = &problem {
            env.log.for_session(session.id()).failure("sync_failure", problem, "retry");
            run.journal.distrust();
            if problem.kind == UNREACHABLE {
                // Later sessions then fail at once, and do not each wait for a timeout.
                self.server = Err(problem.clone());
            }
        } else {
            (run.journal.audited, run.journal.complete_at) = (true, Some(session.stamp));
        }
        run.journal.failure = problem.map(Into::into);
        if matches!(mode, SyncMode::Write(_)) && run.journal != before {
            run.journal.save(env)?;
        }
        let archives = archives.unwrap_or_else(|| plan(&run));
        Ok(report(run, &archives))
    }
}

/// The lock that every writer of a session's record and ACK file holds.
pub fn lock(env: &Env, session_id: &str) -> Result<Lock> {
    let folder = journal::folder(env).join("locks");
    shared::files::create_private_dir(&folder)?;
    Lock::acquire(&folder.join(&sha256_hex(session_id)[..32]), LOCK_TIMEOUT)
}

fn conflict(uris: &[String]) -> Option<Problem> {
    let (first, rest) = uris.split_first()?;
    let others = (!rest.is_empty()).then(|| format!(" and {}", text::count(rest.len(), "other URI")));
    let others = others.unwrap_or_default();
    let message = format!("the server holds other bytes at {first}{others}; they were left alone");
    let hint =
        "Pi's file or the server's copy was changed; to keep the file's, delete those objects and sync again";
    Some(Problem::new("conflict", message).hint(hint))
}

fn report(mut run: SyncRun, archives: &[Archive]) -> SyncReport {
    let session = run.session;
    run.ack.set(&session.tree, &run.stored);
    let covered = run.ack.covered(&session.tree);
    let committed: Vec<_> = archives.iter().filter(|it| run.journal.archives.contains(&it.id)).collect();
    SyncReport {
        session_id: session.id().into(),
        file: session.path.clone(),
        sent: covered.iter().zip(&run.confirmed).filter(|(covered, sent)| **covered && **sent).count(),
        pending: covered.iter().filter(|covered| !**covered).count(),
        entries: covered.len(),
        pending_events: run.events(false),
        acknowledged_leaves: run.ack.leaves().len(),
        archives: ArchiveCounts {
            committed: committed.len(),
            pending: archives.len() - committed.len(),
            last_id: committed.last().map(|archive| archive.id.clone()),
        },
        conflicts: run.conflicts,
        failure: run.journal.failure,
        damaged_lines: session.damaged_lines().into(),
    }
}
