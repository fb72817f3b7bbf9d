//! The steps of one session's checkpoints and learning, whichever process takes them.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::Result;
use shared::lock::Lock;
use shared::{Observer, Problem};

use crate::background::retry::RetryFile;
use crate::config::Home;
use crate::config::env::Env;
use crate::config::state::session_dir;
use crate::context::checkpoint::{self, CheckpointChain, CheckpointStatus, NextCheckpoint, StepOutcome};
use crate::memory::Memory;
use crate::memory::learn::{self, Learner};
use crate::openviking::client::{MODEL_UNAVAILABLE, Server, UNREACHABLE};
use crate::openviking::reindex;
use crate::recording::server_storage::SessionRecord;
use crate::session::{Leaf, Session, SessionHeader};

/// How often a model at work is asked whether it is done.
pub(super) const POLL: Duration = Duration::from_millis(500);
/// Cues are stored on the recorder's thread, which has a sync to get to.
const CUE_DEADLINE: Duration = Duration::from_secs(3);
/// Above the longest step, which has a dozen images described.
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
            return Ok((StepOutcome::Idle, None));
        }
        let Some(_lock) = lock(env, &header.id, "work")? else { return Ok((StepOutcome::Waiting, None)) };
        // A purge may have come first.
        if env.exclusion(&header)?.is_some() {
            return Ok((StepOutcome::Idle, None));
        }
        let session = env.open_session(self.file)?;
        let branch = session.branch(self.leaf)?;
        let record = SessionRecord::open(env, self.server, session.id())?;
        let chain = CheckpointChain::load(env, &session, &branch, Some(&record))?;
        let set_back = |error: anyhow::Error, backoff: RetryFile| {
            let problem = Problem::describe(&error);
            record.client.log.failure("scribe_failure", &problem, "retry");
            match problem.kind {
                UNREACHABLE => return Err(error),
                MODEL_UNAVAILABLE => RetryFile::of_model(env).record(problem.clone())?,
                _ => backoff.record(problem.clone())?,
            };
            Ok(StepOutcome::Failed(problem))
        };
        let made = checkpoint::advance(env, &record, &session, &branch, &chain)
            .or_else(|error| set_back(error, checkpoint::backoff(env, session.id())))?;
        let learned = self
            .learn(&session, &branch, &chain, is_over)
            .or_else(|error| set_back(error, learn::backoff(env, session.id())))?;
        let is_unsealed =
            matches!(chain.next, NextCheckpoint::Nothing) && chain.checkpoints.len() < chain.archives.len();
        let step = match (made, learned) {
            (StepOutcome::Idle, StepOutcome::Idle) if is_unsealed => StepOutcome::Paused,
            (StepOutcome::Idle, step)
            | (StepOutcome::Paused, step @ (StepOutcome::Waiting | StepOutcome::Advanced))
            | (step, _) => step,
        };
        Ok((step, Some(chain.status(env, session.id()))))
    }

    /// Ends the session's pauses, and steps until nothing is left or something fails. Gives whether nothing
    /// failed. With `renew`, a stuck archive gets new attempts.
    pub fn finish(&self, renew: bool, observer: &dyn Observer) -> Result<bool> {
        self.hurry(renew)?;
        let mut moved = Instant::now();
        loop {
            let (step, standing) = self.step(true)?;
            if let Some(CheckpointStatus { consumed, pending, .. }) = standing {
                observer.progress("Checkpoints", consumed as u64, (consumed + pending) as u64);
            }
            match step {
                StepOutcome::Advanced => moved = Instant::now(),
                // Someone waits, so a quick model is asked often.
                StepOutcome::Waiting => std::thread::sleep((moved.elapsed() / 8).clamp(POLL / 10, POLL)),
                StepOutcome::Idle | StepOutcome::Paused => break,
                StepOutcome::Failed(problem) => {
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

    fn hurry(&self, renew: bool) -> Result<()> {
        let (env, session) = (self.env, self.env.open_session(self.file)?);
        let _lock = Lock::acquire(&lock_path(env, session.id(), "work")?, LONGEST_STEP)?;
        let record = SessionRecord::open(env, self.server, session.id())?;
        let chain = CheckpointChain::load(env, &session, &session.branch(self.leaf)?, Some(&record))?;
        learn::backoff(env, session.id()).clear();
        checkpoint::retry(env, &record, &chain, renew)
    }

    fn learn(
        &self,
        session: &Session,
        branch: &[usize],
        chain: &CheckpointChain,
        is_over: bool,
    ) -> Result<StepOutcome> {
        if learn::backoff(self.env, session.id()).is_pausing() {
            return Ok(StepOutcome::Paused);
        }
        let memory = self.memory(session)?;
        let learner = Learner { memory: &memory, session, branch };
        if is_over {
            learner.audit()?;
        }
        learner.take_cues()?;
        learner.take_checkpoints(chain)?;
        learner.digest(chain.archives.last().map_or(0, |archive| archive.entries.end), is_over)
    }

    fn memory(&self, session: &Session) -> Result<Memory<'_>> {
        let folder = session.header.cwd.as_deref().ok_or_else(|| {
            Problem::new("notSession", "the session names no folder, so it belongs to no project")
        })?;
        Memory::open(self.env, self.server, folder, Some(session.id()), None)
    }

    pub(super) fn take_cues(&self) -> Result<()> {
        let session = self.env.open_session(self.file)?;
        if self.env.exclusion(&session.header)?.is_some()
            || learn::backoff(self.env, session.id()).is_pausing()
        {
            return Ok(());
        }
        let mut memory = self.memory(&session)?;
        memory.store.set_deadline(CUE_DEADLINE);
        Learner { memory: &memory, session: &session, branch: &session.branch(self.leaf)? }.take_cues()
    }
}

fn lock_path(env: &Env, session_id: &str, name: &str) -> Result<PathBuf> {
    let folder = session_dir(env, session_id);
    Home::make_private(&folder)?;
    Ok(folder.join(format!("{name}.lock")))
}

pub(super) fn lock(env: &Env, session_id: &str, name: &str) -> Result<Option<Lock>> {
    Lock::try_acquire(&lock_path(env, session_id, name)?)
}
