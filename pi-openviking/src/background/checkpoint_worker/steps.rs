//! One step of a session's checkpoints, taken by the checkpoint worker or by a command.

use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::Result;
use shared::lock::Lock;
use shared::{Observer, Problem};

use crate::config::observation_log::ObservationLog;
use crate::config::retry_state::RetryFile;
use crate::config::{Env, lock_path};
use crate::context::checkpoint::StepOutcome::{Advanced, Failed, Idle, Paused, Waiting};
use crate::context::checkpoint::{self, CheckpointChain, CheckpointStatus, NextCheckpoint, StepOutcome};
use crate::openviking::client::{MODEL_UNAVAILABLE, Server, UNREACHABLE};
use crate::openviking::reindex;
use crate::recording::server_storage::SessionRecord;
use crate::session::{Leaf, SessionHeader};

/// How often a model at work is asked whether it is done.
pub(super) const POLL: Duration = Duration::from_millis(500);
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
    /// Takes one step, unless another process is taking one.
    pub(super) fn step(&self) -> Result<(StepOutcome, Option<CheckpointStatus>)> {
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
        let record_failure = |error: anyhow::Error| {
            let problem = log_failure(&record.client.log, &error);
            match problem.kind {
                UNREACHABLE => return Err(error),
                MODEL_UNAVAILABLE => RetryFile::of_model(env).record(problem.clone())?,
                _ => RetryFile::of_checkpoint(env, session.id()).record(problem.clone())?,
            }
            Ok(Failed(problem))
        };
        let step = checkpoint::advance(env, &record, &session, &branch, &chain).or_else(record_failure)?;
        // An archive that the server does not have yet can get no checkpoint, but the work is not over.
        let awaits_upload =
            matches!(chain.next, NextCheckpoint::Nothing) && chain.checkpoints.len() < chain.archives.len();
        let step = if awaits_upload && matches!(step, Idle) { Paused } else { step };
        Ok((step, Some(chain.status(env, session.id()))))
    }

    /// Clears the session's retry pauses, and steps until nothing is left or something fails. Gives whether nothing
    /// failed. With `renew`, a stuck archive gets new attempts.
    pub fn finish(&self, renew: bool, observer: &dyn Observer) -> Result<bool> {
        self.clear_pauses(renew)?;
        let mut advanced_at = Instant::now();
        loop {
            let (step, status) = self.step()?;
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
        // A user who only has the shell has no recorder to mend the server's search index.
        if let Err(error) = reindex::confirm(self.env, self.server, Duration::ZERO) {
            observer.warn(&format!("the server cannot find some memories yet: {error:#}"));
        }
        Ok(true)
    }

    fn clear_pauses(&self, renew: bool) -> Result<()> {
        let (env, session) = (self.env, self.env.open_session(self.file)?);
        let _lock = Lock::acquire(&lock_path(env, session.id(), "work")?, LONGEST_STEP)?;
        let record = SessionRecord::open(env, self.server, session.id())?;
        let chain = CheckpointChain::load(env, &session, &session.branch(self.leaf)?, Some(&record))?;
        checkpoint::retry(env, &record, &chain, renew)
    }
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
