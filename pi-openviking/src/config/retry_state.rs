//! Why background work failed, and when it may retry. This is kept on disk, so that a restart does not retry early.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Result;
use serde::{Deserialize, Serialize};
use shared::Problem;

use crate::config::{Env, read_state, session_dir, session_tag, state_dir, write_state};

const FIRST_PAUSE: Duration = Duration::from_secs(10);
const LONGEST_PAUSE: Duration = Duration::from_mins(15);

/// A problem as it is stored, with its time.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct StoredFailure {
    pub kind: String,
    pub message: String,
    pub hint: Option<String>,
    pub at: String,
}

impl StoredFailure {
    /// The message and the hint as one text, for a warning.
    pub fn with_hint(&self) -> String {
        Problem { kind: "", message: self.message.clone(), hint: self.hint.clone() }.with_hint()
    }
}

impl From<Problem> for StoredFailure {
    fn from(Problem { kind, message, hint }: Problem) -> Self {
        Self { kind: kind.into(), message, hint, at: shared::clock::now() }
    }
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct RetryState {
    #[serde(flatten)]
    pub failure: StoredFailure,
    /// How many failures there have been in a row.
    pub count: u32,
    pub retry_at: String,
}

/// Where one kind of work keeps its [`RetryState`].
pub struct RetryFile {
    file: PathBuf,
    longest_pause: Duration,
}

impl RetryFile {
    fn new(folder: &Path, work: &str) -> Self {
        Self { file: folder.join(format!("{work}-setback.json")), longest_pause: LONGEST_PAUSE }
    }

    /// The retry state of the server's chat model. All sessions share it, so a broken key costs one call for each
    /// pause and not one for each session.
    pub fn of_model(env: &Env) -> Self {
        Self::new(&state_dir(env), "model")
    }

    /// For a recall that timed out. The pauses are short, since prompts get no memories from the server meanwhile.
    pub fn of_recall(env: &Env) -> Self {
        Self { longest_pause: Duration::from_mins(1), ..Self::new(&state_dir(env), "recall") }
    }

    /// For an embedding model that is at its rate limit.
    pub fn of_indexing(env: &Env) -> Self {
        Self::new(&state_dir(env), "indexing")
    }

    pub fn of_checkpoint(env: &Env, session_id: &str) -> Self {
        Self::new(&session_dir(env, session_id), "checkpoint")
    }

    pub fn of_learning(env: &Env, session_id: &str) -> Self {
        Self::new(&env.home.learning().join("read"), &session_tag(session_id))
    }

    /// As [`Self::of_model`], for the model that learns.
    pub fn of_learning_model(env: &Env) -> Self {
        Self::new(&env.home.learning(), "model")
    }

    pub fn last(&self) -> Option<RetryState> {
        read_state(&self.file)
    }

    pub fn is_pausing(&self) -> bool {
        let until = self.last().and_then(|state| state.retry_at.parse::<jiff::Timestamp>().ok());
        // A time further ahead than the longest pause means that the clock was turned back, and is ignored.
        let now = jiff::Timestamp::now();
        until.is_some_and(|until| now < until && until <= now + self.longest_pause)
    }

    /// Saves a failure. Each further one in a row triples the pause.
    pub fn record(&self, problem: Problem) -> Result<()> {
        let before = self.last().map_or(0, |state| state.count);
        let pause = FIRST_PAUSE.saturating_mul(3u32.saturating_pow(before)).min(self.longest_pause);
        let retry_at = format!("{:.3}", jiff::Timestamp::now() + pause);
        let state = RetryState { failure: problem.into(), count: before + 1, retry_at };
        write_state(&self.file, &serde_json::to_vec(&state)?)
    }

    pub fn clear(&self) {
        let _ = std::fs::remove_file(&self.file);
    }
}
