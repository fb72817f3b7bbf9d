//! The background work on a session's meaning: its checkpoints, and what is learned from it.
//!
//! A [`MemoryWorker`] is a thread of the process that attends a session, so it ends with Pi. Each step leaves
//! its state on the server, and a note on this machine says which sessions still need steps. Whichever
//! Pi runs next takes those up.

mod steps;

use std::collections::HashSet;
use std::path::PathBuf;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::time::{Duration, Instant};

use anyhow::Result;
use shared::lock::Lock;
use shared::{Observer, Problem};

pub use self::steps::SessionSteps;
use self::steps::{POLL, lock};
use crate::background::retry::RetryFile;
use crate::config::Home;
use crate::config::env::Env;
use crate::config::state::{due_dir, is_older, read_state, session_tag};
use crate::context::checkpoint::{CheckpointStatus, StepOutcome};
use crate::memory::recall::{self, RecallMisses};
use crate::openviking::client::{RATE_LIMITED, Server};
use crate::openviking::reindex;
use crate::session::{FileStamp, Leaf, SessionHeader};

/// How long a running session has to be quiet before a model reads its newest part.
const QUIET: Duration = Duration::from_mins(2);
/// How often closed sessions are looked at while none of them can move.
const CLOSED_POLL: Duration = Duration::from_secs(20);
/// How often a server that was too late for a prompt is tried.
const RECALL_POLL: Duration = Duration::from_secs(4);
/// How long the server gets to index a memory by itself.
const INDEXING: Duration = Duration::from_secs(5);
/// A closed session that no model would read for this long is given up.
const DUE_FOR: Duration = Duration::from_hours(30 * 24);

struct MemoryJob {
    env: Env,
    server: Server,
    leaf: Leaf,
}

/// The handle that the recorder keeps.
pub struct MemoryWorker {
    file: Option<PathBuf>,
    jobs: Sender<MemoryJob>,
    /// Held while Pi runs, so that others can tell that the session is not over.
    presence: Option<Lock>,
    seen: Option<(FileStamp, Leaf)>,
}

impl MemoryWorker {
    pub fn start(file: Option<PathBuf>, observer: impl Observer + Send + 'static) -> Self {
        let (jobs, orders) = mpsc::channel();
        let mut thread = MemoryThread {
            file: file.clone(),
            observer,
            settled: None,
            is_lagging: false,
            cued: HashSet::new(),
            confirmed: None,
            tried: None,
        };
        std::thread::spawn(move || thread.run(&orders));
        Self { file, jobs, presence: None, seen: None }
    }

    /// Notes that the session has work due, whatever becomes of this process, and stores its newest
    /// cues. That is quick, and done before a sync so that even the shortest run is remembered.
    pub fn glance(&mut self, env: &Env, server: Option<&Server>, leaf: &Leaf) -> Result<()> {
        let Some(file) = &self.file else { return Ok(()) };
        let state = file.metadata().ok().map(|metadata| (FileStamp::of(&metadata), leaf.clone()));
        let header = (state != self.seen).then(|| SessionHeader::read(file).ok()).flatten();
        let Some(header) = header else { return Ok(()) };
        if env.exclusion(&header)?.is_some() {
            return Ok(());
        }
        if self.presence.is_none() {
            self.presence = lock(env, &header.id, "presence")?;
        }
        let note = due_dir(env).join(session_tag(&header.id));
        if !note.exists() {
            Home::write_state(&note, &serde_json::to_vec(file)?)?;
        }
        if let Some(server) = server {
            self.seen = state;
            // The thread tries again, and reports what goes wrong.
            let _ = SessionSteps { env, server, file, leaf }.take_cues();
        }
        Ok(())
    }

    /// Has the thread look for work. It never waits.
    pub fn wake(&self, env: &Env, server: &Server, leaf: &Leaf) {
        let _ = self.jobs.send(MemoryJob { env: env.clone(), server: server.clone(), leaf: leaf.clone() });
    }
}

struct MemoryThread<O> {
    file: Option<PathBuf>,
    observer: O,
    /// The state of the session in which there was nothing to do.
    settled: Option<(FileStamp, Leaf, bool)>,
    is_lagging: bool,
    /// The closed sessions whose cues are stored. Without a chat model they stay due, and may be many.
    cued: HashSet<PathBuf>,
    /// When the index was last looked at for what was learned.
    confirmed: Option<Instant>,
    /// When a late server was last tried.
    tried: Option<Instant>,
}

impl<O: Observer> MemoryThread<O> {
    fn run(&mut self, orders: &Receiver<MemoryJob>) {
        let Ok(mut job) = orders.recv() else { return };
        let mut closed_due = Instant::now();
        loop {
            self.try_recall(&job);
            let mut is_busy = self.attend_own(&job);
            self.confirm_memories(&job);
            if Instant::now() >= closed_due {
                if self.attend_closed(&job) {
                    is_busy = true;
                } else {
                    closed_due = Instant::now() + CLOSED_POLL;
                }
            }
            let next = if is_busy { orders.recv_timeout(POLL) } else { orders.recv().map_err(Into::into) };
            match next {
                Ok(first) => job = orders.try_iter().last().unwrap_or(first),
                Err(RecvTimeoutError::Disconnected) => return,
                // Only settings are read afresh, so that turning uploads off stops this too.
                Err(RecvTimeoutError::Timeout) => {
                    if let Ok(env) =
                        Env::load(&job.env.places, job.env.log.clone(), &shared::observer::Silent)
                    {
                        job.env = env;
                    } else {
                        // The recorder sends the next job once the settings can be read again.
                        let Ok(next) = orders.recv() else { return };
                        job = next;
                    }
                }
            }
        }
    }

    /// Finds out, in no prompt's time, whether a server that was late answers again.
    fn try_recall(&mut self, job: &MemoryJob) {
        if RetryFile::of_recall(&job.env).last().is_some()
            && self.tried.is_none_or(|at| at.elapsed() >= RECALL_POLL)
        {
            recall::try_again(&job.env, &job.server);
            self.tried = Some(Instant::now());
        }
    }

    /// While recall fails, so would this, and it is tried only once.
    fn confirm_memories(&mut self, job: &MemoryJob) {
        let is_hopeless = || RecallMisses::load(&job.env).is_some_and(|misses| misses.in_a_row > 0);
        if self.confirmed.is_some_and(|at| at.elapsed() < CLOSED_POLL || is_hopeless()) {
            return;
        }
        self.confirmed = Some(Instant::now());
        let backoff = RetryFile::of_indexing(&job.env);
        if !backoff.is_pausing()
            && let Err(error) = reindex::confirm(&job.env, &job.server, INDEXING)
        {
            let problem = Problem::describe(&error);
            job.env.log.failure("scribe_failure", &problem, "retry");
            if problem.kind == RATE_LIMITED {
                let _ = backoff.record(problem);
            }
        }
    }

    /// Gives whether to come back soon.
    fn attend_own(&mut self, job: &MemoryJob) -> bool {
        let Some(file) = &self.file else { return false };
        let Ok(metadata) = file.metadata() else { return false };
        let is_quiet = is_older(file, QUIET);
        let state = Some((FileStamp::of(&metadata), job.leaf.clone(), is_quiet));
        if self.settled == state {
            return false;
        }
        let desk = SessionSteps { env: &job.env, server: &job.server, file, leaf: &job.leaf };
        let (step, standing) = match desk.step(is_quiet) {
            Ok(stepped) => stepped,
            Err(error) => {
                job.env.log.failure("scribe_failure", &Problem::describe(&error), "retry");
                return false;
            }
        };
        let Some(standing) = standing else { return false };
        if job.env.config.log_level != "silent" {
            self.announce(&step, &standing);
        }
        // A stuck archive moves again when the user says so, which leaves the file as it is.
        self.settled = state.filter(|_| matches!(step, StepOutcome::Idle) && standing.pending == 0);
        matches!(step, StepOutcome::Waiting | StepOutcome::Advanced)
    }

    fn announce(&mut self, step: &StepOutcome, standing: &CheckpointStatus) {
        if let StepOutcome::Failed(problem) = step
            && standing.pending > 0
        {
            self.observer.warn(&format!("no checkpoint yet: {}", problem.with_hint()));
        }
        let was_lagging = std::mem::replace(&mut self.is_lagging, standing.state == "lagging");
        let message = match standing.state {
            "lagging" if !was_lagging => format!("checkpoints are {} archives behind", standing.pending),
            "processing" | "caught_up" if was_lagging => "checkpoints have stopped lagging".into(),
            _ => return,
        };
        self.observer.note(&message);
    }

    /// Works on the first closed session that needs it. Gives whether to come back soon.
    fn attend_closed(&mut self, job: &MemoryJob) -> bool {
        let env = &job.env;
        let mut notes: Vec<_> = due_dir(env).read_dir().into_iter().flatten().flatten().collect();
        notes.sort_by_cached_key(|note| std::cmp::Reverse(note.metadata().and_then(|it| it.modified()).ok()));
        for note in notes.iter().map(std::fs::DirEntry::path).filter(|_| env.uploads_off().is_none()) {
            let is_old = is_older(&note, DUE_FOR);
            if is_old && note.extension().is_some() {
                let _ = std::fs::remove_file(&note);
            }
            let Some(file) = read_state::<PathBuf>(&note).filter(|file| Some(file) != self.file.as_ref())
            else {
                continue;
            };
            let Some(header) = SessionHeader::read(&file).ok().filter(|_| !is_old) else {
                let _ = std::fs::remove_file(note);
                continue;
            };
            let Ok(Some(_nobody_there)) = lock(env, &header.id, "presence") else { continue };
            let desk = SessionSteps { env, server: &job.server, file: &file, leaf: &Leaf::Last };
            if RetryFile::of_model(env).is_pausing() {
                // Only cues need no model. They are missing if the server was away at the time.
                if !self.cued.contains(&file) && desk.take_cues().is_ok() {
                    self.cued.insert(file);
                }
                continue;
            }
            match desk.step(true) {
                Ok((StepOutcome::Idle, _)) => drop(std::fs::remove_file(note)),
                Ok((StepOutcome::Waiting | StepOutcome::Advanced, _)) => return true,
                Ok(_) => {}
                Err(error) => env.log.failure("scribe_failure", &Problem::describe(&error), "retry"),
            }
        }
        false
    }
}
