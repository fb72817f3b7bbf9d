//! One call of the server's chat model, through a throwaway server session.
//!
//! The job derives that session's name, `id` here, so any process can fetch the answer later and none has to wait for it.

use std::time::{Duration, Instant};

use anyhow::Result;
use shared::provider_error::{ErrorCause, ProviderError};
use shared::{Problem, text};

use self::CallState::{Over, Running, Unsent};
use super::SummaryJob;
use super::split_to_fit::CallOutcome::{self, Answered, Failed, MaybeTooLong, TooLong};
use crate::mask;
use crate::openviking::client::{MODEL_UNAVAILABLE, TaskStatus, is_placeholder};

/// A task that runs longer than this is stuck.
const LONGEST_TASK_SECONDS: f64 = 1800.0;
/// A worker that has taken a task from the queue starts it well within this time.
const LONGEST_START_SECONDS: f64 = 10.0;
const PROBE_TIMEOUT: Duration = Duration::from_mins(2);
/// This is sent in place of our mask, which 0.5 would take for a password and replace in all that the user stores.
const SENT_MASK: &str = "<masked>";

pub enum CallState {
    /// The server does not have all of the request, or has lost it.
    Unsent,
    Running,
    Over(CallOutcome),
}

impl SummaryJob<'_> {
    /// Has the model start on `request`, unless it already has.
    pub(super) fn send_call(&self, id: &str, request: &str) -> Result<()> {
        self.client.summarise(id, &request.replace(mask::MASK, SENT_MASK))
    }

    /// Asks the server for the call's state. After a [`MODEL_UNAVAILABLE`] error the call is unsent again.
    pub(super) fn call_state(&self, id: &str) -> Result<CallState> {
        let cause = match self.reported_state(id)? {
            // 0.4 gives a placeholder for any failure, so a tiny request tells whether the model works at all.
            Over(Answered(notes, _)) if is_placeholder(&notes) => {
                if self.model_answers(&probe_id(id))? {
                    let cause = "the model answers, but not for this input; the server's log says why".into();
                    return Ok(Over(MaybeTooLong(cause)));
                }
                "the server has no chat model, or its key is missing or rejected".into()
            }
            Over(Failed(code, cause)) => {
                let error = ProviderError::relayed(&cause);
                let cause = text::one_line(&mask::secrets(&cause), 300);
                if error.cause == ErrorCause::TooLong {
                    return Ok(Over(TooLong(cause)));
                } else if error.may_be_caused_by_input() {
                    return Ok(Over(Failed(code, cause)));
                }
                cause
            }
            state => return Ok(state),
        };
        self.discard_call(id)?;
        let hint = "give the server a working `vlm` with `pi-openviking setup`; no attempt was used up";
        Err(Problem::new(MODEL_UNAVAILABLE, cause).hint(hint).into())
    }

    /// The state as the server reports it. The cause of a failure is not masked yet.
    fn reported_state(&self, id: &str) -> Result<CallState> {
        let client = self.client;
        let Some(session) = client.session(id)?.filter(|session| session.commit_count > 0) else {
            return Ok(Unsent);
        };
        let failed = |code, cause: &str| Ok(Over(Failed(code, cause.into())));
        let task = client.commit_task(id, &session)?;
        if let Some(task) = &task {
            let age = jiff::Timestamp::now().as_second() as f64 - task.created_at;
            let is_recent = age < LONGEST_TASK_SECONDS;
            let reason = task.error.as_deref().unwrap_or("no reason given");
            match task.status {
                TaskStatus::Failed => return failed("task_failed", reason),
                TaskStatus::Cancelled => return failed("task_cancelled", "the server's task was cancelled"),
                TaskStatus::Pending if age > LONGEST_START_SECONDS && !client.may_start_commits() => {
                    return client.delete_session(id).map(|()| Unsent);
                }
                TaskStatus::Pending | TaskStatus::Running if is_recent => return Ok(Running),
                _ => {}
            }
        }
        // The server forgets old tasks but keeps their results, so there may be an overview without a task.
        match (client.session_overview(id)?, task.map(|task| task.status)) {
            // The session is read again, because the task may have added its token counts since.
            (Some(overview), _) => Ok(client.session(id)?.map_or(Unsent, |session| {
                let notes = mask::secrets(&overview).replace(SENT_MASK, mask::MASK);
                Over(Answered(notes, session.usage))
            })),
            (None, Some(TaskStatus::Completed)) => failed("empty_output", "the model's answer was empty"),
            (None, Some(_)) => failed("task_failed", "the server's task did not end in 30 minutes"),
            (None, None) => self.discard_call(id).map(|()| Unsent),
        }
    }

    fn model_answers(&self, probe: &str) -> Result<bool> {
        let began = Instant::now();
        let request = format!("Session {}. Nothing has happened in it yet.", self.subject);
        self.send_call(probe, &request)?;
        loop {
            match self.reported_state(probe)? {
                Unsent if began.elapsed() < PROBE_TIMEOUT => self.send_call(probe, &request)?,
                Running if began.elapsed() < PROBE_TIMEOUT => std::thread::sleep(Duration::from_millis(200)),
                end => {
                    self.client.delete_session(probe)?;
                    return Ok(matches!(end, Over(Answered(notes, _)) if !is_placeholder(&notes)));
                }
            }
        }
    }

    /// Deletes the server session, and with it the input.
    pub(super) fn discard_call(&self, id: &str) -> Result<()> {
        self.client.delete_session(&probe_id(id))?;
        self.client.delete_session(id)
    }
}

fn probe_id(id: &str) -> String {
    format!("{id}_probe")
}
