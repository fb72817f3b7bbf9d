//! The thread that makes a session's checkpoints in the background, and looks after the server's search.
//!
//! It is part of the recorder's process, so it ends with Pi. Each step saves its state, and with a server a
//! marker file in [`due_dir`] names each session that needs more steps. Whichever Pi runs next takes those.

mod catch_up;
mod steps;

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::mpsc::RecvTimeoutError::{Disconnected, Timeout};
use std::sync::mpsc::{self, Receiver, Sender};
use std::time::{Duration, Instant};

use anyhow::Result;
use chat::pi::PiBridge;
use shared::Observer;
use shared::lock::Lock;
use shared::observer::Silent;

pub(crate) use self::steps::log_failure;
use self::steps::{POLL, try_lock};
pub use self::steps::{SessionSteps, StepCause};
use crate::config::retry_state::RetryFile;
use crate::config::{Env, due_dir, session_tag, write_due_marker};
use crate::context::checkpoint::{CheckpointStatus, CheckpointWriter, StepOutcome};
use crate::memory::recall::{self, RecallMisses};
use crate::openviking::client::{RATE_LIMITED, Server};
use crate::openviking::reindex;
use crate::session::{FileStamp, Leaf, SessionHeader};

/// How often closed sessions are checked while none of them makes progress.
const CLOSED_POLL: Duration = Duration::from_secs(20);
/// How often recall is retried after it timed out.
const RECALL_POLL: Duration = Duration::from_secs(4);
/// How long the server gets to index a memory by itself.
const INDEXING: Duration = Duration::from_secs(5);

struct CheckpointJob {
    env: Env,
    server: Option<Server>,
    leaf: Leaf,
    pi: Arc<PiBridge>,
}

/// The recorder's handle on the thread.
pub struct CheckpointWorker {
    file: Option<PathBuf>,
    pi: Arc<PiBridge>,
    jobs: Sender<CheckpointJob>,
    /// This lock is held while Pi runs, so that other processes can tell that the session is not over.
    presence: Option<Lock>,
}

impl CheckpointWorker {
    pub fn start(file: Option<PathBuf>, pi: Arc<PiBridge>, observer: impl Observer + Send + 'static) -> Self {
        let (jobs, received) = mpsc::channel();
        let mut thread = CheckpointThread { file: file.clone(), ..CheckpointThread::default() };
        std::thread::spawn(move || thread.run(&received, &observer));
        Self { file, pi, jobs, presence: None }
    }

    /// Marks the session as due, in case this process ends before its checkpoints are made.
    pub fn mark_due(&mut self, env: &Env) -> Result<()> {
        let Some(file) = &self.file else { return Ok(()) };
        let Ok(header) = SessionHeader::read(file) else { return Ok(()) };
        if env.exclusion(&header)?.is_some() {
            return Ok(());
        }
        if self.presence.is_none() {
            self.presence = try_lock(env, &header.id, "presence")?;
        }
        write_due_marker(&due_dir(env).join(session_tag(&header.id)), file)
    }

    /// Tells the thread to look for work, without waiting for it.
    pub fn wake(&self, env: &Env, server: Option<&Server>, leaf: &Leaf) {
        let _ = self.jobs.send(CheckpointJob {
            env: env.clone(),
            server: server.cloned(),
            leaf: leaf.clone(),
            pi: self.pi.clone(),
        });
    }
}

#[derive(Default)]
struct CheckpointThread {
    file: Option<PathBuf>,
    /// The session's stamp and leaf, the writer, and whether a server answered, at the last step that found no work.
    /// Steps are skipped until one of them changes.
    idle_at: Option<(FileStamp, Leaf, CheckpointWriter, bool)>,
    is_lagging: bool,
    /// When the copies of memories were last looked for in the index.
    confirmed_at: Option<Instant>,
    /// When recall was last retried after a timeout.
    recall_tried_at: Option<Instant>,
}

impl CheckpointThread {
    fn run(&mut self, jobs: &Receiver<CheckpointJob>, observer: &dyn Observer) {
        let (mut next, mut closed_due) = (jobs.recv().ok(), Instant::now());
        while let Some(job) = next {
            self.retry_recall(&job);
            let mut is_busy = self.step_own_session(&job, observer);
            self.confirm_memories(&job);
            if Instant::now() >= closed_due {
                if self.step_closed_session(&job) {
                    is_busy = true;
                } else {
                    closed_due = Instant::now() + CLOSED_POLL;
                }
            }
            next = match if is_busy { jobs.recv_timeout(POLL) } else { jobs.recv().map_err(Into::into) } {
                Ok(first) => jobs.try_iter().last().or(Some(first)),
                Err(Disconnected) => None,
                // The settings are read again, so that turning uploads off stops this too.
                Err(Timeout) => match Env::load(&job.env.places, job.env.log.clone(), &Silent) {
                    Ok(env) => Some(CheckpointJob { env, ..job }),
                    // The recorder sends the next job once the settings can be read again.
                    Err(_) => jobs.recv().ok(),
                },
            };
        }
    }

    /// After recall timed out, finds out whether the server answers again, so that no prompt has to wait for that.
    fn retry_recall(&mut self, job: &CheckpointJob) {
        if let Some(server) = &job.server
            && RetryFile::of_recall(&job.env).last().is_some()
            && self.recall_tried_at.is_none_or(|at| at.elapsed() >= RECALL_POLL)
        {
            recall::try_again(&job.env, server);
            self.recall_tried_at = Some(Instant::now());
        }
    }

    /// Checks that the copies of memories reached the server's index. It is skipped while recall is failing,
    /// because it needs the same search.
    fn confirm_memories(&mut self, job: &CheckpointJob) {
        let Some(server) = &job.server else { return };
        let recall_fails = || RecallMisses::load(&job.env).is_some_and(|misses| misses.in_a_row > 0);
        if self.confirmed_at.is_some_and(|at| at.elapsed() < CLOSED_POLL || recall_fails()) {
            return;
        }
        self.confirmed_at = Some(Instant::now());
        let retry = RetryFile::of_indexing(&job.env);
        if !retry.is_pausing()
            && let Err(error) = reindex::confirm(&job.env, server, INDEXING)
        {
            let problem = log_failure(&job.env.log, &error);
            if problem.kind == RATE_LIMITED {
                let _ = retry.record(problem);
            }
        }
    }

    /// Takes a step for the session of this Pi. Gives whether another step is due soon.
    fn step_own_session(&mut self, job: &CheckpointJob, observer: &dyn Observer) -> bool {
        let Some(file) = &self.file else { return false };
        let Ok(metadata) = file.metadata() else { return false };
        let writer = CheckpointWriter::of(&job.env);
        let state = Some((FileStamp::of(&metadata), job.leaf.clone(), writer, job.server.is_some()));
        if self.idle_at == state {
            return false;
        }
        let cause = StepCause::OpenIn(job.pi.clone());
        let steps = SessionSteps { env: &job.env, server: job.server.as_ref(), file, leaf: &job.leaf, cause };
        let stepped = steps.step().map_err(|error| log_failure(&job.env.log, &error));
        let Ok((step, Some(status))) = stepped else { return false };
        if job.env.config.log_level != "silent" {
            // The user's own model starts late on purpose, so being behind is no news.
            let is_by_server = writer == CheckpointWriter::Server;
            self.announce(&step, &status, is_by_server, observer);
        }
        // A pending archive keeps being checked, because the user can retry it without changing the file.
        self.idle_at = state.filter(|_| {
            matches!(step, StepOutcome::Idle) && matches!(status.state, "caught_up" | "not_needed" | "off")
        });
        matches!(step, StepOutcome::Waiting | StepOutcome::Advanced)
    }

    fn announce(
        &mut self,
        step: &StepOutcome,
        status: &CheckpointStatus,
        is_by_server: bool,
        observer: &dyn Observer,
    ) {
        if let StepOutcome::Failed(problem) = step
            && status.pending > 0
        {
            observer.warn(&format!("no checkpoint yet: {}", problem.with_hint()));
        }
        let was_lagging = std::mem::replace(
            &mut self.is_lagging,
            status.state == "lagging" && (is_by_server || status.cause.is_some()),
        );
        if self.is_lagging && !was_lagging {
            observer.info(&format!("checkpoints are {} archives behind", status.pending));
        } else if was_lagging && matches!(status.state, "processing" | "caught_up") {
            observer.info("checkpoints have stopped lagging");
        }
    }
}
