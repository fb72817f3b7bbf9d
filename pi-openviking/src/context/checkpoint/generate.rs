//! Generates the next checkpoint, one step per call. The caller holds the session's work lock.

use anyhow::Result;
use shared::{Problem, clock};

use super::paid_attempts::PaidAttempts;
use super::{
    ATTEMPTS, CheckpointAttempt, CheckpointChain, CheckpointWriter, NextCheckpoint, StoredCheckpoint, copies,
    images, writer,
};
use crate::chat_model::{ABORTED, Models, provider_of};
use crate::config::retry_state::RetryFile;
use crate::config::{Env, read_state, session_dir, write_state};
use crate::context::summary::{self, SummaryInput, SummaryJob, SummaryProgress};
use crate::openviking::client::is_placeholder;
use crate::recording::archive::{Archive, ArchiveManifest};
use crate::recording::event::Event;
use crate::recording::server_storage::SessionRecord;
use crate::session::Session;
use crate::session::pi::outline::Outline;
use crate::session::transcript::Transcript;

/// The outcome of one step of background work.
#[derive(Debug)]
pub enum StepOutcome {
    Idle,
    /// There is work, but it waits for a retry delay to end.
    Paused,
    /// The model has not answered yet.
    Waiting,
    /// Something was finished, and there may be more.
    Advanced,
    /// An attempt was used up.
    Failed(Problem),
}

/// The first archive of a branch that has no checkpoint, if there is one.
pub struct PendingCheckpoint<'a> {
    pub env: &'a Env,
    pub session: &'a Session,
    pub branch: &'a [usize],
    pub chain: &'a CheckpointChain,
}

impl PendingCheckpoint<'_> {
    /// Takes a step with the server's model, without waiting for it.
    pub fn advance_on_server(&self, record: &SessionRecord) -> Result<StepOutcome> {
        let Self { env, session, chain, .. } = *self;
        let NextCheckpoint::Open { attempt, is_requested } = &chain.next else {
            return switch_task(env, record, None).map(|()| StepOutcome::Idle);
        };
        let task_id = attempt.task_id();
        if RetryFile::of_checkpoint(env, session.id()).is_pausing() || RetryFile::of_model(env).is_pausing() {
            return Ok(StepOutcome::Paused);
        }
        switch_task(env, record, Some(&task_id))?;
        if !is_requested {
            store(record, attempt.request(&clock::now()))?;
        }
        let read = |has_begun| {
            let mut transcript = self.transcript(&chain.archives[chain.checkpoints.len()])?;
            images::describe(env, record, &task_id, &mut transcript, has_begun)?;
            Ok(self.input(transcript))
        };
        let step = match summary_of(env, record, &task_id).advance(read)? {
            SummaryProgress::Running => return Ok(StepOutcome::Waiting),
            SummaryProgress::Done(overview) => {
                store(record, attempt.checkpoint(&overview, &clock::now()))?;
                images::remove_descriptions(env, record);
                writer::note_server_has_model(env)?;
                self.succeed(attempt.number)
            }
            SummaryProgress::Failed { code, cause } => {
                let step = self.fail(attempt.number, cause)?;
                store(record, attempt.failure(code, &clock::now()))?;
                step
            }
        };
        RetryFile::of_model(env).clear();
        switch_task(env, record, None)?;
        Ok(step)
    }

    /// Makes one call from this process.
    pub fn advance_here(&self, models: &Models) -> Result<StepOutcome> {
        let Self { env, session, branch, chain } = *self;
        let Some(archive) = chain.archives.get(chain.checkpoints.len()) else { return Ok(StepOutcome::Idle) };
        let attempts = PaidAttempts::of(env, session.id());
        if chain.is_outdated(env, session, branch) {
            return Ok(StepOutcome::Idle);
        } else if RetryFile::of_checkpoint(env, session.id()).is_pausing() || attempts.are_used_up() {
            return Ok(StepOutcome::Paused);
        }
        let (number, model) = (attempts.count() + 1, models.get(self.session_model(archive)?.as_deref())?);
        let input = self.input(self.transcript(archive)?);
        attempts.set(number)?;
        let progress = summary::read_part(env, models, &model, session.id(), &input);
        attempts.set(match &progress {
            Ok(SummaryProgress::Failed { .. }) => number,
            Err(error) if Problem::describe(error).kind == ABORTED => number,
            Err(_) => number - 1,
            Ok(_) => 0,
        })?;
        match progress? {
            SummaryProgress::Running => Ok(StepOutcome::Advanced),
            SummaryProgress::Failed { cause, .. } => self.fail(number, cause),
            SummaryProgress::Done(notes) => {
                let previous = chain.checkpoints.last().map(|stored| stored.checkpoint.checkpoint_id.clone());
                let attempt = CheckpointAttempt {
                    manifest: ArchiveManifest::of(session, branch, archive)?,
                    previous,
                    number: 1,
                };
                let stored = StoredCheckpoint::read(&attempt.checkpoint(&notes, &clock::now()), &attempt);
                copies::save(env, session.id(), &stored.expect("the event was made from this attempt"))?;
                Ok(self.succeed(number))
            }
        }
    }

    /// The last model of the branch, unless a compaction hid the archive before its provider answered. Then it is the
    /// last that was sent the archive.
    fn session_model(&self, archive: &Archive) -> Result<Option<String>> {
        let Self { session, branch, .. } = *self;
        let hidden_at =
            (archive.entries.end..branch.len()).find(|&at| session.entries()[branch[at]].is_compaction());
        let (last, knowing) =
            (session.last_model(branch)?, session.last_model(&branch[..hidden_at.unwrap_or(branch.len())])?);
        let is_same_provider = last.as_deref().map(provider_of) == knowing.as_deref().map(provider_of);
        Ok(if is_same_provider { last } else { knowing })
    }

    fn transcript(&self, archive: &Archive) -> Result<Transcript> {
        let edits = Outline::of(self.session, self.branch)?.edits_of(archive.entries.clone());
        copies::save_edits(self.env, self.session.id(), &archive.id, &edits)?;
        Transcript::of(self.session, self.branch, archive.entries.clone())
    }

    fn input(&self, transcript: Transcript) -> SummaryInput {
        let mut narratives = self.chain.checkpoints.iter().map(|stored| &stored.checkpoint.narrative);
        let earlier = narratives.rfind(|narrative| !is_placeholder(narrative));
        // The original extension did not mask what it summarised.
        SummaryInput::new(earlier.map(|it| transcript.env_words.hide(it)).unwrap_or_default(), transcript)
    }

    fn succeed(&self, attempt: u32) -> StepOutcome {
        RetryFile::of_checkpoint(self.env, self.session.id()).clear();
        self.log("completed", attempt);
        StepOutcome::Advanced
    }

    fn fail(&self, attempt: u32, cause: String) -> Result<StepOutcome> {
        let problem = Problem::new("checkpointFailed", cause).hint(if attempt.is_multiple_of(ATTEMPTS) {
            "fix the cause, then run `pi-openviking checkpoint retry`"
        } else {
            "it is tried again by itself; `pi-openviking checkpoint run` does so now"
        });
        RetryFile::of_checkpoint(self.env, self.session.id()).record(problem.clone())?;
        self.log("failed", attempt);
        Ok(StepOutcome::Failed(problem))
    }

    fn log(&self, outcome: &'static str, attempt: u32) {
        let data = [("attempt", (attempt as usize).into())];
        self.env.log.for_session(self.session.id()).decision("checkpoint_attempt", outcome, &data);
    }
}

/// Ends any retry delay. With `renew`, it gives an archive that is stuck on the server new attempts.
pub fn retry(
    env: &Env,
    session: &Session,
    branch: &[usize],
    record: Option<&SessionRecord>,
    renew: bool,
) -> Result<()> {
    RetryFile::of_model(env).clear();
    if let Some(record) = record.filter(|_| CheckpointWriter::of(env) == CheckpointWriter::Server) {
        match CheckpointChain::load(env, session, branch, Some(record))?.next {
            NextCheckpoint::Stuck { .. } if !renew => return Ok(()),
            NextCheckpoint::Stuck { attempt, .. } => store(record, attempt.request(&clock::now()))?,
            _ => {}
        }
    }
    RetryFile::of_checkpoint(env, session.id()).clear();
    PaidAttempts::of(env, session.id()).set(0)
}

/// Ignores conflicts: these events hold a time, so another machine's copy may differ. The stored one wins.
fn store(record: &SessionRecord, event: Event) -> Result<()> {
    record.events().put(&[event], None).map(drop)
}

/// Saves which task has temporary data on the server. It first removes the data of the previous task, which
/// is finished or whose branch was left.
fn switch_task(env: &Env, record: &SessionRecord, task_id: Option<&str>) -> Result<()> {
    let path = session_dir(env, &record.session_id).join("task.json");
    let open: Option<String> = read_state(&path).flatten();
    if open.as_deref() == task_id {
        return Ok(());
    }
    if let Some(id) = &open {
        summary_of(env, record, id).discard()?;
        images::remove_uploads(record, id)?;
    }
    write_state(&path, &serde_json::to_vec(&task_id)?)
}

fn summary_of<'a>(env: &'a Env, record: &'a SessionRecord, task_id: &'a str) -> SummaryJob<'a> {
    let (client, subject) = (&record.client, &record.session_id);
    SummaryJob { env, client, id: task_id, subject }
}
