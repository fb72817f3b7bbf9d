//! One step of a session's checkpoints, taken by the checkpoint worker or by a command.

use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use chat::pi::PiBridge;
use shared::lock::Lock;
use shared::{Observer, Problem};

use crate::chat_model::{ABORTED, ModelChoice, Models, Purpose};
use crate::config::observation_log::ObservationLog;
use crate::config::retry_state::RetryFile;
use crate::config::{Env, lock_path};
use crate::context::checkpoint::StepOutcome::{Advanced, Failed, Idle, Paused, Waiting};
use crate::context::checkpoint::{
    self, CheckpointChain, CheckpointStatus, CheckpointWriter, NextCheckpoint, PendingCheckpoint, StepOutcome,
};
use crate::openviking::client::{MODEL_UNAVAILABLE, Server, UNREACHABLE};
use crate::openviking::reindex;
use crate::recording::server_storage::SessionRecord;
use crate::session::{Leaf, SessionHeader};

/// How often a model at work is asked whether it is done.
pub(super) const POLL: Duration = Duration::from_millis(500);
/// How long another process's step is waited for. The longest step waits for a dozen image descriptions.
const LONGEST_STEP: Duration = Duration::from_hours(1);

/// Why a step is taken, which decides whether it may call the user's own model.
pub enum StepCause<'a> {
    /// The user ran a command, so every archive gets a checkpoint. Its steps share these models, and so one Pi.
    Command(&'a Models<'a>),
    /// The session is open in this Pi, and gets checkpoints once it needs them.
    OpenIn(Arc<PiBridge>),
    /// The session is closed, and its checkpoints may never be used.
    CatchUp,
}

/// One session, and the server if one answers.
pub struct SessionSteps<'a> {
    pub env: &'a Env,
    pub server: Option<&'a Server>,
    pub file: &'a Path,
    pub leaf: &'a Leaf,
    pub cause: StepCause<'a>,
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
        let writer = CheckpointWriter::of(env);
        let with_server = self.server.map(|server| {
            let record = SessionRecord::open(env, server, session.id())?;
            let chain = CheckpointChain::load(env, &session, &branch, Some(&record))?;
            anyhow::Ok((chain.upload(&record)?, chain, record))
        });
        // A server that fails holds up only the checkpoints that it would write itself.
        let (is_uploaded, chain, record) = match with_server {
            Some(Ok((is_uploaded, chain, record))) => (is_uploaded, chain, Some(record)),
            Some(Err(error)) if writer == CheckpointWriter::Server => return Err(error),
            other => {
                other.and_then(Result::err).inspect(|error| drop(log_failure(&env.log, error)));
                (!env.has_server(), CheckpointChain::load(env, &session, &branch, None)?, None)
            }
        };
        let pending = PendingCheckpoint { env, session: &session, branch: &branch, chain: &chain };
        let step = match (writer, &self.cause, &record) {
            (CheckpointWriter::Server, _, Some(record)) => pending.advance_on_server(record),
            (CheckpointWriter::Model, StepCause::Command(models), _) => pending.advance_here(models),
            (CheckpointWriter::Model, StepCause::OpenIn(pi), _) if writer.is_due(env, &session, &branch) => {
                pending.advance_here(&Models::new(
                    env,
                    Purpose::Checkpoints,
                    ModelChoice::of(env),
                    Some(pi.clone()),
                ))
            }
            _ => Ok(Idle),
        };
        let is_by_server = writer == CheckpointWriter::Server;
        let step = step.or_else(|error| {
            let problem = log_failure(&env.log.for_session(session.id()), &error);
            match problem.kind {
                UNREACHABLE | ABORTED => return Err(error),
                MODEL_UNAVAILABLE if is_by_server => RetryFile::of_model(env).record(problem.clone())?,
                _ => RetryFile::of_checkpoint(env, session.id()).record(problem.clone())?,
            }
            let has_stand_in = is_by_server && CheckpointWriter::of(env) == CheckpointWriter::Model;
            Ok(if has_stand_in { Advanced } else { Failed(problem) })
        })?;
        // The server can take no checkpoint of an archive that it does not have yet, but the work is not over.
        let awaits_archive =
            matches!(chain.next, NextCheckpoint::Nothing) && chain.checkpoints.len() < chain.archives.len();
        let step = if matches!(step, Idle) && (!is_uploaded || (is_by_server && awaits_archive)) {
            Paused
        } else {
            step
        };
        Ok((step, Some(chain.status(env, &session, &branch))))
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
        if let Some(Err(error)) = self.server.map(|server| reindex::confirm(self.env, server, Duration::ZERO))
        {
            observer.warn(&format!("the server cannot find some memories yet: {error:#}"));
        }
        Ok(true)
    }

    fn clear_pauses(&self, renew: bool) -> Result<()> {
        let (env, session) = (self.env, self.env.open_session(self.file)?);
        let _lock = Lock::acquire(&lock_path(env, session.id(), "work")?, LONGEST_STEP)?;
        let record = self.server.map(|server| SessionRecord::open(env, server, session.id())).transpose()?;
        checkpoint::retry(env, &session, &session.branch(self.leaf)?, record.as_ref(), renew)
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
