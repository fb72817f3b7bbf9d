//! The server's background work: the tasks of its sessions, and the queue that all its users share.

use std::time::{Duration, Instant};

use anyhow::Result;
use serde::Deserialize;
use serde_json::{Value, json};

use super::sessions::{RETRY_PAUSES, ServerSession};
use super::{Client, Dialect};

const QUEUE: &str = "/api/v1/observer/queue";
const POLL: Duration = Duration::from_millis(200);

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
    /// The tasks of the server session `id`, and of any earlier session of that name.
    pub fn commit_tasks(&self, id: &str) -> Result<Vec<CommitTask>> {
        let params = [("task_type", "session_commit"), ("resource_id", id)];
        Ok(self.find_during_task("/api/v1/tasks", &params)?.unwrap_or_default())
    }

    /// The newest task of a committed session. 0.5 omits a task while its status changes, hence the retries.
    pub fn commit_task(&self, id: &str, session: &ServerSession) -> Result<Option<CommitTask>> {
        let began = session.created_at.parse().map_or(0, jiff::Timestamp::as_millisecond) as f64 / 1000.0;
        for pause in RETRY_PAUSES {
            let newest =
                self.commit_tasks(id)?.into_iter().max_by(|a, b| a.created_at.total_cmp(&b.created_at));
            if let Some(task) = newest.filter(|task| task.created_at >= began) {
                return Ok(Some(task));
            }
            std::thread::sleep(pause);
        }
        Ok(None)
    }

    /// Whether the server finished all its queued work within `timeout`. No request stays open after that.
    pub fn wait_for_queue(&self, timeout: Duration) -> bool {
        if self.dialect == Dialect::V0_4 {
            let body = json!({ "timeout": timeout.as_secs_f64() });
            let reply = self.within(timeout + self.deadline).post("/api/v1/system/wait", &[], &body);
            return reply.is_ok_and(|reply| reply.check().is_ok());
        }
        // 0.5 ignores the timeout of `system/wait`, and goes on waiting after its client has left.
        let began = Instant::now();
        while let Some(length) = self.queue_length() {
            if length == 0 || began.elapsed() >= timeout {
                return length == 0;
            }
            std::thread::sleep(POLL);
        }
        false
    }

    /// Whether the server may yet start a commit whose task is pending. A worker of 0.4 drops a commit if it
    /// reads the session while that is being rewritten, and the task then stays pending with nothing queued.
    pub fn may_start_commits(&self) -> bool {
        if self.dialect != Dialect::V0_4 {
            return true;
        }
        // 0.4 reports its queues only as a text table, whose first two columns are the name and `Pending`.
        let queues: Value = self.find(QUEUE, &[]).ok().flatten().unwrap_or_default();
        let mut cells = queues["status"].as_str().unwrap_or_default().split('|').map(str::trim);
        cells.find(|cell| *cell == "SessionCommit").and(cells.next()) != Some("0")
    }

    fn queue_length(&self) -> Option<u64> {
        let queue: Value = self.find(QUEUE, &[("format", "json")]).ok()??;
        // A server that cannot read its queue gives zeros beside an `error`.
        let summary = &Some(&queue["status"]).filter(|status| status["error"].is_null())?["summary"];
        Some(summary["pending"].as_u64()? + summary["in_progress"].as_u64()?)
    }
}
