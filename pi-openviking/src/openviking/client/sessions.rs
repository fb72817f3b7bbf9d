//! The server's own sessions, which are not Pi's. Committing one makes the server's chat model summarise it.

use std::time::Duration;

use anyhow::Result;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use shared::Problem;

use super::{Client, Dialect, HttpReply, INCOMPATIBLE, Params};

const SESSION: &str = "/api/v1/sessions/{}";
const SECRETS: &str = "/api/v1/privacy-configs/session/{}";
/// The pauses before asking again after an answer that may only be wrong for a moment.
const RETRY_PAUSES: [Duration; 4] =
    [Duration::from_millis(50), Duration::from_millis(250), Duration::from_secs(1), Duration::from_secs(3)];

#[derive(Deserialize)]
pub struct ServerSession {
    created_at: String,
    message_count: u64,
    pub commit_count: u64,
    #[serde(default, rename = "llm_token_usage")]
    pub usage: TokenUsage,
}

/// The tokens that a provider reports for a call, or zeros.
#[derive(Debug, Clone, Copy, Default, Deserialize)]
#[serde(default)]
pub struct TokenUsage {
    pub prompt_tokens: u64,
    pub completion_tokens: u64,
}

/// The task that summarises a server session after its commit.
#[derive(Deserialize)]
pub struct CommitTask {
    pub status: TaskStatus,
    /// In seconds since 1970.
    pub created_at: f64,
    pub error: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum TaskStatus {
    Pending,
    Completed,
    Failed,
    Cancelled,
    #[serde(other)]
    Running,
}

impl Client {
    pub fn session(&self, id: &str) -> Result<Option<ServerSession>> {
        self.find_retrying(SESSION, &[("id", id)])
    }

    /// Has the server summarise `text` in the session `id`. Steps that an earlier try finished are skipped, so the
    /// text is never added twice.
    pub fn summarise(&self, id: &str, text: &str) -> Result<()> {
        retry_while(is_unhandled_exception, || {
            let found = self.session(id)?;
            if found.as_ref().is_some_and(|session| session.commit_count > 0) {
                return Ok(());
            }
            if found.is_none() {
                self.create_session(id)?;
            }
            if found.is_none_or(|session| session.message_count == 0) {
                self.add_message(id, text)?;
            }
            self.commit_session(id)
        })
    }

    /// Creates a session whose commit only writes an overview.
    fn create_session(&self, id: &str) -> Result<()> {
        // Unless `self` and `peer` are off, a commit makes further model calls to extract memories.
        let (on, off) = (json!({ "enabled": true }), json!({ "enabled": false }));
        let policy = json!({ "working_memory": on, "self": off, "peer": off });
        self.post("/api/v1/sessions", &[], &json!({ "session_id": id, "memory_policy": policy }))?.check()
    }

    fn add_message(&self, id: &str, text: &str) -> Result<()> {
        let message = json!({ "role": "user", "content": text });
        self.post("/api/v1/sessions/{}/messages", &[("id", id)], &message)?.check()
    }

    /// Queues the task that summarises a session.
    fn commit_session(&self, id: &str) -> Result<()> {
        self.post("/api/v1/sessions/{}/commit", &[("id", id)], &json!({ "keep_recent_count": 0 }))?.check()
    }

    /// The tasks of the server session `id`, and of any earlier session of that name.
    pub fn commit_tasks(&self, id: &str) -> Result<Vec<CommitTask>> {
        let params = [("task_type", "session_commit"), ("resource_id", id)];
        Ok(self.find_retrying("/api/v1/tasks", &params)?.unwrap_or_default())
    }

    /// The newest task of a committed session. 0.5 omits a task while its status changes, hence the retries.
    pub fn commit_task(&self, id: &str, session: &ServerSession) -> Result<Option<CommitTask>> {
        let began = session.created_at.parse().map_or(0, jiff::Timestamp::as_millisecond) as f64 / 1000.0;
        for pause in RETRY_PAUSES {
            let tasks = self.commit_tasks(id)?.into_iter().filter(|task| task.created_at >= began);
            if let Some(task) = tasks.max_by(|a, b| a.created_at.total_cmp(&b.created_at)) {
                return Ok(Some(task));
            }
            std::thread::sleep(pause);
        }
        Ok(None)
    }

    /// The summary that a session's last commit made, if there is one.
    pub fn session_overview(&self, id: &str) -> Result<Option<String>> {
        let params = [("id", id), ("token_budget", "128000")];
        let context: Value = self.find_retrying("/api/v1/sessions/{}/context", &params)?.unwrap_or_default();
        Ok(context["latest_archive_overview"].as_str().filter(|text| !text.trim().is_empty()).map(Into::into))
    }

    /// Deletes a session, and the secrets that 0.5 found in it and stored elsewhere.
    pub fn delete_session(&self, id: &str) -> Result<()> {
        // Deleting secrets that are not there would leave an empty folder.
        let has_secrets = self.dialect == Dialect::V0_5 && self.get(SECRETS, &[("id", id)])?.is_success();
        for route in has_secrets.then_some(SECRETS).into_iter().chain([SESSION]) {
            retry_while(is_unhandled_exception, || {
                Ok(self.delete(route, &[("id", id)])?.found().map(HttpReply::into_bytes).transpose()?)
            })?;
        }
        Ok(())
    }

    /// Gets what a running task may be writing. 0.4 rewrites those files in place, and answers 400
    /// when it finds one empty.
    fn find_retrying<T: DeserializeOwned>(&self, route: &'static str, params: Params) -> Result<Option<T>> {
        retry_while(|problem| problem.kind == INCOMPATIBLE, || self.find(route, params))
    }
}

/// Repeats `attempt` after each of [`RETRY_PAUSES`], for as long as its error `may_pass`.
fn retry_while<T>(may_pass: fn(&Problem) -> bool, attempt: impl Fn() -> Result<T>) -> Result<T> {
    for pause in RETRY_PAUSES {
        match attempt() {
            Err(error) if may_pass(&Problem::describe(&error)) => std::thread::sleep(pause),
            answer => return answer,
        }
    }
    attempt()
}

/// Whether the server answered with its catch-all 500, which names no cause. A busy 0.5 does that now and then
/// when a session is changed, so it is worth a retry.
fn is_unhandled_exception(problem: &Problem) -> bool {
    problem.message.ends_with("with 500: Internal server error")
}

/// Whether an overview is only the count of messages that a server gives when no model has answered.
pub fn is_placeholder(overview: &str) -> bool {
    let counts = overview.trim().strip_prefix("# Session Summary\n\n**Overview**: ");
    counts.is_some_and(|counts| counts.ends_with(" messages") && !counts.contains('\n'))
}
