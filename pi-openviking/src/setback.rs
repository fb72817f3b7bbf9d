//! Why background work stopped, and when it may try again. Kept on disk, so that a restart does not hurry it.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Result;
use serde::{Deserialize, Serialize};
use shared::Problem;

use crate::env::Env;
use crate::identity::{hash_of, sha256_hex};
use crate::settings::Home;
use crate::sync::Failure;

const FIRST_PAUSE: Duration = Duration::from_secs(10);
const LONGEST_PAUSE: Duration = Duration::from_mins(15);

/// This machine's state of the remembering half, for one server and identity.
pub fn state_dir(env: &Env) -> PathBuf {
    let credentials = &env.credentials;
    let key = hash_of(&(
        &credentials.url,
        &credentials.account,
        &credentials.user,
        env.config.session_scoped_memory,
    ));
    env.home.join("memory-state").join(&key[..32])
}

/// Stands for a session in URIs and file names.
pub fn session_tag(session_id: &str) -> String {
    sha256_hex(session_id)[..16].into()
}

/// Everything in [`state_dir`] that comes from one session.
pub fn session_dir(env: &Env, session_id: &str) -> PathBuf {
    state_dir(env).join(session_tag(session_id))
}

/// Has a note for each session that a model has yet to read, named by its [`session_tag`].
pub fn due_dir(env: &Env) -> PathBuf {
    state_dir(env).join("due")
}

/// Lies among those notes while a session ends in something said that is too short for a model call.
pub fn short_note(env: &Env, session_id: &str) -> PathBuf {
    due_dir(env).join(session_tag(session_id)).with_extension("short")
}

/// A JSON state file, unless it is missing or damaged.
pub fn read_state<T: serde::de::DeserializeOwned>(path: &Path) -> Option<T> {
    serde_json::from_str(&shared::files::decode(&std::fs::read(path).ok()?)).ok()
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Setback {
    #[serde(flatten)]
    pub failure: Failure,
    /// How many there have been in a row.
    pub count: u32,
    pub retry_at: String,
}

/// Where one kind of work keeps its [`Setback`].
pub struct Backoff {
    file: PathBuf,
    longest: Duration,
}

impl Backoff {
    /// For all sessions at once, so that a broken key costs one call for each pause and not one a session.
    pub fn of_model(env: &Env) -> Self {
        Self { file: state_dir(env).join("model-setback.json"), longest: LONGEST_PAUSE }
    }

    /// For a server that let a prompt wait in vain. The pauses are short, since prompts go without it.
    pub fn of_recall(env: &Env) -> Self {
        Self { file: state_dir(env).join("recall-setback.json"), longest: Duration::from_mins(1) }
    }

    pub fn of_session(env: &Env, session_id: &str, work: &str) -> Self {
        Self {
            file: session_dir(env, session_id).join(format!("{work}-setback.json")),
            longest: LONGEST_PAUSE,
        }
    }

    pub fn last(&self) -> Option<Setback> {
        read_state(&self.file)
    }

    pub fn is_pausing(&self) -> bool {
        let until = self.last().and_then(|setback| setback.retry_at.parse::<jiff::Timestamp>().ok());
        // A time too far ahead comes from a clock that was set back since.
        let now = jiff::Timestamp::now();
        until.is_some_and(|until| now < until && until <= now + self.longest)
    }

    /// Notes a setback. Each in a row triples the pause.
    pub fn record(&self, problem: Problem) -> Result<Setback> {
        let before = self.last().map_or(0, |setback| setback.count);
        let pause = FIRST_PAUSE.saturating_mul(3u32.saturating_pow(before)).min(self.longest);
        let retry_at = format!("{:.3}", jiff::Timestamp::now() + pause);
        let setback = Setback { failure: problem.into(), count: before + 1, retry_at };
        Home::write_state(&self.file, &serde_json::to_vec(&setback)?)?;
        Ok(setback)
    }

    pub fn clear(&self) {
        let _ = std::fs::remove_file(&self.file);
    }
}
