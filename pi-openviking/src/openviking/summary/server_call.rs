//! One call of the server's chat model, through a throwaway server session.
//!
//! The server holds the call under a name that the caller derives, so no process has to wait for the model.

use std::time::{Duration, Instant};

use anyhow::Result;
use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::json;
use shared::provider_error::{ErrorCause, ProviderError};
use shared::{Problem, text};

use super::parts::CallOutcome;
use super::window::TokenUsage;
use crate::mask;
use crate::openviking::client::{Client, Dialect, INCOMPATIBLE, MODEL_UNAVAILABLE};

/// A task that runs longer than this is stuck.
const LONGEST_TASK_SECONDS: f64 = 1800.0;
/// A worker that has taken a task from the queue starts it well within this time.
const LONGEST_START_SECONDS: f64 = 10.0;
const PROBE_PATIENCE: Duration = Duration::from_mins(2);
/// The pauses before an answer that may be a passing state of the server is believed.
const SECOND_LOOKS: [Duration; 4] =
    [Duration::from_millis(50), Duration::from_millis(250), Duration::from_secs(1), Duration::from_secs(3)];
/// How the mask is sent. 0.5 would take ours for a password, and replace it in all that the user stores.
const SENT_MASK: &str = "<masked>";
const SESSION: &str = "/api/v1/sessions/{}";
const SECRETS: &str = "/api/v1/privacy-configs/session/{}";

pub enum CallState {
    /// The server does not have all of the request, or has lost it.
    Unsent,
    Running,
    Over(CallOutcome),
}

pub struct SummaryCall<'c> {
    pub client: &'c Client,
    /// The name of the server session.
    pub id: &'c str,
    /// The Pi session that it is about.
    pub subject: &'c str,
}

#[derive(Deserialize)]
struct ServerSession {
    created_at: String,
    message_count: u64,
    commit_count: u64,
    #[serde(default)]
    llm_token_usage: TokenUsage,
}

#[derive(Deserialize)]
struct CommitTask {
    status: String,
    created_at: f64,
    error: Option<String>,
}

impl SummaryCall<'_> {
    /// Has the model start on `request`. Whatever an interrupted earlier try has done is not repeated.
    pub fn send(&self, request: &str) -> Result<()> {
        let (id, found) = ([("id", self.id)], self.session()?);
        if found.as_ref().is_some_and(|session| session.commit_count > 0) {
            return Ok(());
        }
        if found.is_none() {
            // Without these two turned off, a commit makes further calls to extract memories.
            let (on, off) = (json!({ "enabled": true }), json!({ "enabled": false }));
            let policy = json!({ "working_memory": on, "self": off, "peer": off });
            self.post("/api/v1/sessions", &[], &json!({ "session_id": self.id, "memory_policy": policy }))?;
        }
        if found.is_none_or(|session| session.message_count == 0) {
            let message = json!({ "role": "user", "content": request.replace(mask::MASK, SENT_MASK) });
            self.post("/api/v1/sessions/{}/messages", &id, &message)?;
        }
        self.post("/api/v1/sessions/{}/commit", &id, &json!({ "keep_recent_count": 0 }))
    }

    /// How the call stands. After an error of the kind [`MODEL_UNAVAILABLE`] it is unsent again.
    pub fn state(&self) -> Result<CallState> {
        let cause = match self.reported_state()? {
            // 0.4 hides every failure behind this text, so a tiny request tells whose fault it was.
            CallState::Over(CallOutcome::Answered { notes, .. }) if is_placeholder(&notes) => {
                if self.model_answers()? {
                    let cause = "the model answers, but not for this input; the server's log says why".into();
                    return Ok(CallState::Over(CallOutcome::MaybeTooLong { cause }));
                }
                "the server has no chat model, or its key is missing or rejected".into()
            }
            CallState::Over(CallOutcome::Failed { code, cause }) => {
                let error = ProviderError::relayed(&cause);
                let cause = text::one_line(&mask::secrets(&cause), 300);
                if error.cause == ErrorCause::TooLong {
                    return Ok(CallState::Over(CallOutcome::TooLong { cause }));
                } else if error.may_be_caused_by_input() {
                    return Ok(CallState::Over(CallOutcome::Failed { code, cause }));
                }
                cause
            }
            state => return Ok(state),
        };
        self.discard()?;
        let hint = "give the server a working `vlm` with `pi-openviking setup`; no attempt was used up";
        Err(Problem::new(MODEL_UNAVAILABLE, cause).hint(hint).into())
    }

    /// The cause of a failure is the server's whole text, not yet masked.
    fn reported_state(&self) -> Result<CallState> {
        let Some(session) = self.session()?.filter(|session| session.commit_count > 0) else {
            return Ok(CallState::Unsent);
        };
        let task = self.task(&session)?;
        let failed = |code, cause: &str| CallOutcome::Failed { code, cause: cause.into() };
        let now = jiff::Timestamp::now().as_second() as f64;
        Ok(CallState::Over(match task.as_ref().map(|task| (&*task.status, task)) {
            Some(("failed", task)) => {
                failed("task_failed", task.error.as_deref().unwrap_or("no reason given"))
            }
            Some(("cancelled", _)) => failed("task_cancelled", "the server's task was cancelled"),
            Some(("pending", task))
                if now - task.created_at > LONGEST_START_SECONDS && !self.client.may_start_commits() =>
            {
                return delete_session(self.client, self.id).map(|()| CallState::Unsent);
            }
            Some((status, task)) if status != "completed" && now - task.created_at < LONGEST_TASK_SECONDS => {
                return Ok(CallState::Running);
            }
            // The server forgets its tasks in time, and keeps what they made.
            other => match (self.overview()?, other) {
                // The session is read again, because the task may have added its counts since.
                (Some(notes), _) => match self.session()? {
                    Some(session) => CallOutcome::Answered { notes, usage: session.llm_token_usage },
                    None => return Ok(CallState::Unsent),
                },
                (None, Some(("completed", _))) => failed("empty_output", "the model's answer was empty"),
                (None, Some(_)) => failed("task_failed", "the server's task did not end in 30 minutes"),
                (None, None) => return self.discard().map(|()| CallState::Unsent),
            },
        }))
    }

    fn session(&self) -> Result<Option<ServerSession>> {
        self.look(SESSION, &[("id", self.id)])
    }

    /// The task of a session's commit. Those of an earlier session of the same name are listed too, and
    /// 0.5 leaves a task out for the moment in which its state changes.
    fn task(&self, session: &ServerSession) -> Result<Option<CommitTask>> {
        let query = [("task_type", "session_commit"), ("resource_id", self.id)];
        let began = session.created_at.parse().map_or(0, jiff::Timestamp::as_millisecond) as f64 / 1000.0;
        for pause in SECOND_LOOKS {
            let tasks: Vec<CommitTask> = self.look("/api/v1/tasks", &query)?.unwrap_or_default();
            let newest = tasks.into_iter().max_by(|a, b| a.created_at.total_cmp(&b.created_at));
            if let Some(task) = newest.filter(|task| task.created_at >= began) {
                return Ok(Some(task));
            }
            std::thread::sleep(pause);
        }
        Ok(None)
    }

    /// Reads what a running task may be writing. 0.4 rewrites those files in place, and answers 400
    /// when it finds one empty.
    fn look<T: DeserializeOwned>(&self, route: &'static str, query: &[(&str, &str)]) -> Result<Option<T>> {
        for pause in SECOND_LOOKS {
            match self.client.find(route, query) {
                Err(error) if Problem::describe(&error).kind == INCOMPATIBLE => std::thread::sleep(pause),
                answer => return answer,
            }
        }
        self.client.find(route, query)
    }

    fn post(&self, route: &'static str, query: &[(&str, &str)], body: &serde_json::Value) -> Result<()> {
        self.client.post(route, query, body)?.result::<IgnoredAny>()?;
        Ok(())
    }

    fn overview(&self) -> Result<Option<String>> {
        let query = [("id", self.id), ("token_budget", "128000")];
        let context: serde_json::Value =
            self.look("/api/v1/sessions/{}/context", &query)?.unwrap_or_default();
        let overview = context["latest_archive_overview"].as_str().filter(|text| !text.trim().is_empty());
        Ok(overview.map(|text| mask::secrets(text).replace(SENT_MASK, mask::MASK)))
    }

    fn model_answers(&self) -> Result<bool> {
        let probe = SummaryCall { id: &self.probe_id(), ..*self };
        let began = Instant::now();
        let request = format!("Session {}. Nothing has happened in it yet.", self.subject);
        probe.send(&request)?;
        loop {
            match probe.reported_state()? {
                CallState::Unsent if began.elapsed() < PROBE_PATIENCE => probe.send(&request)?,
                CallState::Running if began.elapsed() < PROBE_PATIENCE => {
                    std::thread::sleep(Duration::from_millis(200));
                }
                end => {
                    delete_session(self.client, probe.id)?;
                    return Ok(
                        matches!(end, CallState::Over(CallOutcome::Answered { notes, .. }) if !is_placeholder(&notes)),
                    );
                }
            }
        }
    }

    fn probe_id(&self) -> String {
        format!("{}_probe", self.id)
    }

    /// Deletes the server session, and with it the input.
    pub fn discard(&self) -> Result<()> {
        delete_session(self.client, &self.probe_id())?;
        delete_session(self.client, self.id)
    }
}

/// Deletes a server session. 0.5 files what it took for secrets in it elsewhere, and would keep that.
pub fn delete_session(client: &Client, id: &str) -> Result<()> {
    // Deleting what is not there would leave an empty folder.
    let has_secrets = client.dialect == Dialect::V0_5 && client.get(SECRETS, &[("id", id)])?.is_success();
    for route in has_secrets.then_some(SECRETS).into_iter().chain([SESSION]) {
        let reply = client.delete(route, &[("id", id)])?;
        if !reply.is_success() && !reply.is_not_found() {
            return Err(reply.problem().into());
        }
    }
    Ok(())
}

/// Whether an overview is the count of messages that a server gives when no model has answered.
pub fn is_placeholder(overview: &str) -> bool {
    let counts = overview.trim().strip_prefix("# Session Summary\n\n**Overview**: ");
    counts.is_some_and(|counts| counts.ends_with(" messages") && !counts.contains('\n'))
}
