//! One step of a session's checkpoints and learning, taken by the memory worker or by a command.

use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::Result;
use shared::lock::Lock;
use shared::tool_table::CallerSession;
use shared::{Observer, Problem};

use crate::config::observation_log::ObservationLog;
use crate::config::retry_state::RetryFile;
use crate::config::{Env, lock_path};
use crate::context::checkpoint::StepOutcome::{Advanced, Failed, Idle, Paused, Waiting};
use crate::context::checkpoint::{self, CheckpointChain, CheckpointStatus, NextCheckpoint, StepOutcome};
use crate::memory::learn::Learner;
use crate::memory::{Memory, ServerContact, client_of};
use crate::openviking::client::{MODEL_UNAVAILABLE, Server, UNREACHABLE};
use crate::openviking::reindex;
use crate::openviking::summary::Summariser;
use crate::recording::server_storage::SessionRecord;
use crate::session::{Leaf, Session, SessionHeader};

/// How often a model at work is asked whether it is done.
pub(super) const POLL: Duration = Duration::from_millis(500);
/// Cues are stored on the thread that syncs, and must not delay the sync for long.
const CUE_DEADLINE: Duration = Duration::from_secs(3);
/// How long another process's step is waited for. The longest step waits for a dozen image descriptions.
const LONGEST_STEP: Duration = Duration::from_hours(1);

/// One session, and the server that has it.
pub struct SessionSteps<'a> {
    pub env: &'a Env,
    pub server: &'a Server,
    pub file: &'a Path,
    pub leaf: &'a Leaf,
}

impl SessionSteps<'_> {
    /// Takes one step, unless another process is taking one. `is_over` lets a model read the session's end.
    pub(super) fn step(&self, is_over: bool) -> Result<(StepOutcome, Option<CheckpointStatus>)> {
        let (env, header) = (self.env, SessionHeader::read(self.file)?);
        if env.exclusion(&header)?.is_some() {
            return Ok((Idle, None));
        }
        let Some(_lock) = try_lock(env, &header.id, "work")? else { return Ok((Waiting, None)) };
        // A purge may have excluded the session just before the lock was taken.
        if env.exclusion(&header)?.is_some() {
            return Ok((Idle, None));
        }
        let session = env.open_session(self.file)?;
        let branch = session.branch(self.leaf)?;
        let record = SessionRecord::open(env, self.server, session.id())?;
        let chain = CheckpointChain::load(env, &session, &branch, Some(&record))?;
        let record_failure = |error: anyhow::Error, retry: RetryFile| {
            let problem = log_failure(&record.client.log, &error);
            match problem.kind {
                UNREACHABLE => return Err(error),
                MODEL_UNAVAILABLE => RetryFile::of_model(env).record(problem.clone())?,
                _ => retry.record(problem.clone())?,
            }
            Ok(Failed(problem))
        };
        let checkpointed = checkpoint::advance(env, &record, &session, &branch, &chain)
            .or_else(|error| record_failure(error, RetryFile::of_checkpoint(env, session.id())))?;
        let learned = self
            .learn(&session, &chain, is_over)
            .or_else(|error| record_failure(error, RetryFile::of_learning(env, session.id())))?;
        // An archive that the server does not have yet can get no checkpoint, but the work is not over.
        let awaits_upload =
            matches!(chain.next, NextCheckpoint::Nothing) && chain.checkpoints.len() < chain.archives.len();
        let step = match (checkpointed, learned) {
            (Idle, Idle) if awaits_upload => Paused,
            (Idle, step) | (Paused, step @ (Waiting | Advanced)) | (step, _) => step,
        };
        Ok((step, Some(chain.status(env, session.id()))))
    }

    /// Clears the session's retry pauses, and steps until nothing is left or something fails. Gives whether nothing
    /// failed. With `renew`, a stuck archive gets new attempts.
    pub fn finish(&self, renew: bool, observer: &dyn Observer) -> Result<bool> {
        self.clear_pauses(renew)?;
        let mut advanced_at = Instant::now();
        loop {
            let (step, status) = self.step(true)?;
            if let Some(CheckpointStatus { consumed, pending, .. }) = status {
                observer.progress("Checkpoints", consumed as u64, (consumed + pending) as u64);
            }
            match step {
                Advanced => advanced_at = Instant::now(),
                // A user is waiting, so the first polls come quickly.
                Waiting => std::thread::sleep((advanced_at.elapsed() / 8).clamp(POLL / 10, POLL)),
                Idle | Paused => break,
                Failed(problem) => {
                    observer.warn(&problem.message);
                    return Ok(false);
                }
            }
        }
        if let Err(error) = reindex::confirm(self.env, self.server, Duration::ZERO) {
            observer.warn(&format!("what was learned cannot be recalled yet: {error:#}"));
        }
        Ok(true)
    }

    fn clear_pauses(&self, renew: bool) -> Result<()> {
        let (env, session) = (self.env, self.env.open_session(self.file)?);
        let _lock = Lock::acquire(&lock_path(env, session.id(), "work")?, LONGEST_STEP)?;
        let record = SessionRecord::open(env, self.server, session.id())?;
        let chain = CheckpointChain::load(env, &session, &session.branch(self.leaf)?, Some(&record))?;
        RetryFile::of_learning(env, session.id()).clear();
        checkpoint::retry(env, &record, &chain, renew)
    }

    fn learn(&self, session: &Session, chain: &CheckpointChain, is_over: bool) -> Result<StepOutcome> {
        let id = session.id();
        if RetryFile::of_learning(self.env, id).is_pausing() {
            return Ok(Paused);
        }
        let memory = self.memory(session)?;
        let learner = Learner { memory: &memory, session, branch: &session.branch(self.leaf)? };
        if is_over {
            learner.audit()?;
        }
        learner.take_cues()?;
        learner.take_checkpoints(chain)?;
        let client = client_of(self.env, self.server, &memory.store.user, folder_of(session)?, Some(id))?;
        let unarchived = chain.archives.last().map_or(0, |it| it.entries.end);
        learner.take_summary(&Summariser::new(client), unarchived, is_over)
    }

    fn memory(&self, session: &Session) -> Result<Memory<'_>> {
        let caller = CallerSession { id: Some(session.id().into()), ..CallerSession::default() };
        Memory::open(self.env, ServerContact::Connected(self.server), folder_of(session)?, &caller)
    }

    pub(super) fn take_cues(&self) -> Result<()> {
        let (env, session) = (self.env, self.env.open_session(self.file)?);
        let retry = RetryFile::of_learning(env, session.id());
        if env.exclusion(&session.header)?.is_some() || retry.is_pausing() {
            return Ok(());
        }
        let mut memory = self.memory(&session)?;
        memory.store.set_deadline(CUE_DEADLINE);
        Learner { memory: &memory, session: &session, branch: &session.branch(self.leaf)? }.take_cues()
    }
}

fn folder_of(session: &Session) -> Result<&Path, Problem> {
    let problem = Problem::new("notSession", "the session names no folder, so it belongs to no project");
    session.header.cwd.as_deref().ok_or(problem)
}

/// Logs a failure that will be retried, and describes it.
pub(crate) fn log_failure(log: &ObservationLog, error: &anyhow::Error) -> Problem {
    let problem = Problem::describe(error);
    log.failure("scribe_failure", &problem, "retry");
    problem
}

pub(super) fn try_lock(env: &Env, session_id: &str, name: &str) -> Result<Option<Lock>> {
    Lock::try_acquire(&lock_path(env, session_id, name)?)
}
