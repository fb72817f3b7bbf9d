//! Having a model summarise part of a session, for a checkpoint.
//!
//! `split_to_fit` and `window_estimate` decide what each call holds, whichever model answers. `server_call` makes
//! one call through OpenViking, and `model_call` one from here. This file joins them, and saves their state so that
//! any process can continue.

mod model_call;
mod prompt;
mod server_call;
mod split_to_fit;
mod window_estimate;

use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use serde::{Deserialize, Serialize};

pub use self::prompt::SummaryInput;
use self::server_call::CallState;
use self::split_to_fit::ReadProgress;
pub use self::split_to_fit::SummaryProgress;
use self::window_estimate::WindowEstimate;
use crate::canonical::identity::sha256_hex;
use crate::chat_model::{ConnectedModel, Models};
use crate::config::{Env, is_older, read_state, session_dir, state_dir, write_state};
use crate::openviking::client::Client;
use crate::openviking::managed_server::{self, chat_window};

/// How long a window that was found by trial is cached. The server may be given another model.
const WINDOW_KEPT_FOR: Duration = Duration::from_hours(24);

/// One summary by the server's model, which may take several model calls. The caller must hold the session's work lock.
pub struct SummaryJob<'c> {
    pub env: &'c Env,
    pub client: &'c Client,
    /// The prefix of the names of its server sessions. It must not contain `-`.
    pub id: &'c str,
    /// The id of the Pi session that is summarised.
    pub subject: &'c str,
}

#[derive(Default, Serialize, Deserialize)]
struct SavedSummaryJob {
    reading: ReadProgress,
    /// The server session of the last call, until it is deleted.
    call: Option<String>,
}

impl SummaryJob<'_> {
    /// Takes the next step, without waiting for the model. `input` is called whenever a part is to be
    /// sent, and is told whether the model has read one already. Parts already read survive a failure.
    pub fn advance(&self, input: impl FnOnce(bool) -> Result<SummaryInput>) -> Result<SummaryProgress> {
        let mut saved: SavedSummaryJob = read_state(&self.path()).unwrap_or_default();
        let awaited =
            saved.call.as_ref().filter(|name| id_of(name) == self.id && saved.reading.awaited.is_some());
        match awaited.map(|name| self.call_state(name)).transpose()? {
            None | Some(CallState::Unsent) => {}
            Some(CallState::Running) => return Ok(SummaryProgress::Running),
            Some(CallState::Over(outcome)) => match saved.reading.apply(outcome) {
                SummaryProgress::Running => self.save(&saved)?,
                // The state is not saved, so the summary can be fetched again until the caller has stored it.
                done @ SummaryProgress::Done(_) => return self.cache_window(&saved.reading).map(|()| done),
                failed => return self.end_attempt(saved).map(|()| failed),
            },
        }

        managed_server::renew_login(self.env)?;
        let input = input(saved.reading.offset > 0)?;
        // The window that Ollama reports comes first, then the one that earlier summaries measured, then a
        // default that fits any input.
        let window = || self.cached_window().unwrap_or_default().with_stated(chat_window(self.env));
        saved.reading.start_unless_same(&input, window);
        let request = match saved.reading.next_request(self.subject, &input, None) {
            Ok(request) => request,
            Err(failed) => return self.end_attempt(saved).map(|()| failed),
        };
        // The name holds the request's hash, so that an answer is never mistaken for that of another part.
        let name = format!("{}-{}", self.id, &sha256_hex(&request)[..12]);
        if let Some(last) = saved.call.replace(name.clone()).filter(|last| *last != name) {
            self.discard_call(&last)?;
        }
        self.save(&saved)?;
        self.send_call(&name, &request).map(|()| SummaryProgress::Running)
    }

    /// Deletes the job's server sessions and its state. The state of a failed attempt stays for the next one.
    pub fn discard(&self) -> Result<()> {
        // The first release made its one call under this name.
        self.discard_call(self.id)?;
        if let Some(name) = read_state::<SavedSummaryJob>(&self.path()).and_then(|saved| saved.call) {
            self.discard_call(&name)?;
            shared::files::remove(&self.path())?;
        }
        Ok(())
    }

    fn end_attempt(&self, mut saved: SavedSummaryJob) -> Result<()> {
        saved.call.take().map(|name| self.discard_call(&name)).transpose()?;
        // The job gave up because of the window, which may have grown, so the next attempt measures it again.
        if saved.reading.input_hash.is_empty() {
            shared::files::remove(&self.window_path())?;
        }
        self.save(&saved)
    }

    fn cached_window(&self) -> Option<WindowEstimate> {
        read_state(&self.window_path()).filter(|_| !is_older(&self.window_path(), WINDOW_KEPT_FOR))
    }

    fn cache_window(&self, reading: &ReadProgress) -> Result<()> {
        let window = reading.window;
        let is_new = window != WindowEstimate::default() && self.cached_window() != Some(window);
        if is_new { write_state(&self.window_path(), &serde_json::to_vec(&window)?) } else { Ok(()) }
    }

    fn save(&self, saved: &SavedSummaryJob) -> Result<()> {
        write_state(&self.path(), &serde_json::to_vec(saved)?)
    }

    fn path(&self) -> PathBuf {
        session_dir(self.env, self.subject).join("checkpoint-parts.json")
    }

    fn window_path(&self) -> PathBuf {
        state_dir(self.env).join("model-window.json")
    }
}

/// Has `model` read the next part of `input`, and waits for it. Parts already read survive a failure. The caller must
/// hold the work lock of the session `subject`.
pub fn read_part(
    env: &Env,
    models: &Models,
    model: &ConnectedModel,
    subject: &str,
    input: &SummaryInput,
) -> Result<SummaryProgress> {
    let path = session_dir(env, subject).join("model-parts.json");
    let mut reading: ReadProgress = read_state(&path).unwrap_or_default();
    reading
        .start_unless_same(input, || WindowEstimate::default().with_stated(Some(model.chat.window() as u64)));
    // A word of notes on code takes up to three tokens, and thinking counts towards the answer too.
    let words = (env.config.takeover.checkpoint_token_budget as usize).min(model.answer_tokens) / 4;
    let progress = match reading.next_request(subject, input, Some(words)) {
        Ok(request) => reading.apply(model_call::call(models, model, request)?),
        Err(failed) => failed,
    };
    if let SummaryProgress::Done(_) = progress {
        shared::files::remove(&path)?;
    } else {
        write_state(&path, &serde_json::to_vec(&reading)?)?;
    }
    Ok(progress)
}

/// The id of the summary that a server session belongs to.
pub fn id_of(server_session: &str) -> &str {
    server_session.split_once('-').map_or(server_session, |(id, _)| id)
}
