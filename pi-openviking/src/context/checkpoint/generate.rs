//! Generates the next checkpoint, one step per call. The caller holds the session's work lock.

use anyhow::Result;
use shared::{Problem, clock};

use super::{ATTEMPTS, CheckpointChain, NextCheckpoint, edits_path, images, summarised_edits};
use crate::config::retry_state::RetryFile;
use crate::config::{Env, read_state, session_dir, write_state};
use crate::openviking::client::is_placeholder;
use crate::openviking::summary::{SummaryInput, SummaryJob, SummaryProgress};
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

pub fn advance(
    env: &Env,
    record: &SessionRecord,
    session: &Session,
    branch: &[usize],
    chain: &CheckpointChain,
) -> Result<StepOutcome> {
    let NextCheckpoint::Open { attempt, is_requested } = &chain.next else {
        return switch_task(env, record, None).map(|()| StepOutcome::Idle);
    };
    let (task_id, backoff) = (attempt.task_id(), RetryFile::of_checkpoint(env, session.id()));
    if backoff.is_pausing() || RetryFile::of_model(env).is_pausing() {
        return Ok(StepOutcome::Paused);
    }
    switch_task(env, record, Some(&task_id))?;
    if !is_requested {
        store(record, attempt.request(&clock::now()))?;
    }
    let read = |has_begun| {
        let archive = &chain.archives[chain.checkpoints.len()];
        let mut transcript = Transcript::of(session, branch, archive.entries.clone())?;
        let edits = Outline::of(session, branch)?.edits_of(archive.entries.clone());
        if summarised_edits(env, session.id(), &archive.id) != edits {
            write_state(&edits_path(env, session.id(), &archive.id), &serde_json::to_vec(&edits)?)?;
        }
        images::describe(env, record, &task_id, &mut transcript, has_begun)?;
        let mut narratives = chain.checkpoints.iter().map(|stored| &stored.checkpoint.narrative);
        let earlier = narratives.rfind(|narrative| !is_placeholder(narrative));
        // The original extension did not mask what it summarised.
        let earlier = earlier.map(|narrative| transcript.env_words.hide(narrative)).unwrap_or_default();
        Ok(SummaryInput::new(earlier, transcript))
    };
    let step = match summary_of(env, record, &task_id).advance(read)? {
        SummaryProgress::Running => return Ok(StepOutcome::Waiting),
        SummaryProgress::Done(overview) => {
            store(record, attempt.checkpoint(&overview, &clock::now()))?;
            images::remove_descriptions(env, record);
            backoff.clear();
            StepOutcome::Advanced
        }
        SummaryProgress::Failed { code, cause } => {
            let problem = Problem::new("checkpointFailed", cause).hint(if attempt.number % ATTEMPTS == 0 {
                "fix the cause, then run `pi-openviking checkpoint retry`"
            } else {
                "it is tried again by itself; `pi-openviking checkpoint run` does so now"
            });
            backoff.record(problem.clone())?;
            store(record, attempt.failure(code, &clock::now()))?;
            StepOutcome::Failed(problem)
        }
    };
    RetryFile::of_model(env).clear();
    let outcome = if matches!(step, StepOutcome::Advanced) { "completed" } else { "failed" };
    let data = [("attempt", (attempt.number as usize).into())];
    record.client.log.decision("checkpoint_attempt", outcome, &data);
    switch_task(env, record, None)?;
    Ok(step)
}

/// Ends any retry delay. With `renew`, it gives a stuck archive new attempts by storing the next request.
pub fn retry(env: &Env, record: &SessionRecord, chain: &CheckpointChain, renew: bool) -> Result<()> {
    RetryFile::of_model(env).clear();
    match &chain.next {
        NextCheckpoint::Stuck { .. } if !renew => return Ok(()),
        NextCheckpoint::Stuck { attempt, .. } => store(record, attempt.request(&clock::now()))?,
        _ => {}
    }
    RetryFile::of_checkpoint(env, &record.session_id).clear();
    Ok(())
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
    SummaryJob { env, client, purpose: "checkpoint", id: task_id, subject }
}
