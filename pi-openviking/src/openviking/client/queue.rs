//! The server's queue of background work, which all its users share.

use std::time::{Duration, Instant};

use serde_json::{Value, json};

use super::{Client, Dialect};

const QUEUE: &str = "/api/v1/observer/queue";
const POLL: Duration = Duration::from_millis(200);

impl Client {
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
