//! Why background work stopped, and when it may try again. Kept on disk, so that a restart does not hurry it.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use serde::{Deserialize, Serialize};
use shared::Problem;

use crate::config::Home;
use crate::config::env::Env;
use crate::config::state::{read_state, session_dir, state_dir};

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
    fn from(problem: Problem) -> Self {
        Self {
            kind: problem.kind.into(),
            message: problem.message,
            hint: problem.hint,
            at: shared::clock::now(),
        }
    }
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct RetryState {
    #[serde(flatten)]
    pub failure: StoredFailure,
    /// How many there have been in a row.
    pub count: u32,
    pub retry_at: String,
}

/// Where one kind of work keeps its [`RetryState`].
pub struct RetryFile {
    file: PathBuf,
    longest: Duration,
}

impl RetryFile {
    /// For all sessions at once, so that a broken key costs one call for each pause and not one a session.
    pub fn of_model(env: &Env) -> Self {
        Self { file: state_dir(env).join("model-setback.json"), longest: LONGEST_PAUSE }
    }

    /// For a server that let a prompt wait in vain. The pauses are short, since prompts go without it.
    pub fn of_recall(env: &Env) -> Self {
        Self { file: state_dir(env).join("recall-setback.json"), longest: Duration::from_mins(1) }
    }

    /// For an embedding model whose provider takes no more for now.
    pub fn of_indexing(env: &Env) -> Self {
        Self { file: state_dir(env).join("indexing-setback.json"), longest: LONGEST_PAUSE }
    }

    pub fn of_session(env: &Env, session_id: &str, work: &str) -> Self {
        Self {
            file: session_dir(env, session_id).join(format!("{work}-setback.json")),
            longest: LONGEST_PAUSE,
        }
    }

    pub fn last(&self) -> Option<RetryState> {
        read_state(&self.file)
    }

    pub fn is_pausing(&self) -> bool {
        let until = self.last().and_then(|setback| setback.retry_at.parse::<jiff::Timestamp>().ok());
        // A time too far ahead comes from a clock that was set back since.
        let now = jiff::Timestamp::now();
        until.is_some_and(|until| now < until && until <= now + self.longest)
    }

    /// Notes a setback. Each in a row triples the pause.
    pub fn record(&self, problem: Problem) -> Result<RetryState> {
        let before = self.last().map_or(0, |setback| setback.count);
        let pause = FIRST_PAUSE.saturating_mul(3u32.saturating_pow(before)).min(self.longest);
        let retry_at = format!("{:.3}", jiff::Timestamp::now() + pause);
        let setback = RetryState { failure: problem.into(), count: before + 1, retry_at };
        Home::write_state(&self.file, &serde_json::to_vec(&setback)?)?;
        Ok(setback)
    }

    pub fn clear(&self) {
        let _ = std::fs::remove_file(&self.file);
    }
}
