//! A model's notes on a stretch of a session, for a checkpoint or a digest.
//!
//! `parts` and `window` decide what each call holds, whichever model answers. `server` makes one call
//! through OpenViking. This file joins them, and keeps their state on disk so that any process can go on.

mod prompt;
mod server_call;
mod split_to_fit;
mod window_estimate;

use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use serde::{Deserialize, Serialize};

pub use self::prompt::SummaryInput;
use self::server_call::{CallState, SummaryCall};
use self::split_to_fit::ReadProgress;
pub use self::split_to_fit::SummaryProgress;
use self::window_estimate::WindowEstimate;
use crate::config::Home;
use crate::config::env::Env;
use crate::config::state::{is_older, read_state, session_dir, state_dir};
use crate::openviking::client::Client;
use crate::openviking::managed_server;
use crate::recording::identity::sha256_hex;

/// How long a window that was found by trial is believed. The server may be given another model.
const WINDOW_KEPT_FOR: Duration = Duration::from_hours(24);

/// The caller holds the session's work lock.
pub struct SummaryJob<'c> {
    pub env: &'c Env,
    pub client: &'c Client,
    /// Names its file. A session has one summary in progress for each purpose.
    pub purpose: &'static str,
    /// What the names of its server sessions begin with. It holds no `-`.
    pub id: &'c str,
    /// The Pi session that it is about.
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
    /// sent, and is told whether the model has read one already. What was read outlasts a failure.
    pub fn advance(&self, input: impl FnOnce(bool) -> Result<SummaryInput>) -> Result<SummaryProgress> {
        let mut saved: SavedSummaryJob = read_state(&self.path()).unwrap_or_default();
        let awaited = saved.call.clone().filter(|name| id_of(name) == self.id && saved.reading.is_awaiting());
        match awaited.map(|name| self.call(&name).state()).transpose()? {
            None | Some(CallState::Unsent) => {}
            Some(CallState::Running) => return Ok(SummaryProgress::Running),
            Some(CallState::Over(outcome)) => match saved.reading.take(outcome) {
                SummaryProgress::Running => self.save(&saved)?,
                // Nothing is saved, so the notes can be had again until the caller has stored them.
                done @ SummaryProgress::Done(_) => {
                    return self.keep_window(saved.reading.window()).map(|()| done);
                }
                failed => return self.end_attempt(saved).map(|()| failed),
            },
        }

        managed_server::renew_login(self.env)?;
        let input = input(saved.reading.has_begun())?;
        saved.reading.follow(&input, || self.window());
        let request = match saved.reading.next_request(self.subject, &input) {
            Ok(request) => request,
            Err(failed) => return self.end_attempt(saved).map(|()| failed),
        };
        // Named by its request, so that an answer is never taken for that of another part.
        let name = format!("{}-{}", self.id, &sha256_hex(&request)[..12]);
        if let Some(last) = saved.call.replace(name.clone()).filter(|last| *last != name) {
            self.call(&last).discard()?;
        }
        self.save(&saved)?;
        self.call(&name).send(&request).map(|()| SummaryProgress::Running)
    }

    /// Deletes what the server has of it. What was read goes too, unless it was kept for another attempt.
    pub fn discard(&self) -> Result<()> {
        // The first release made its one call under this name.
        self.call(self.id).discard()?;
        if let Some(name) = read_state::<SavedSummaryJob>(&self.path()).and_then(|saved| saved.call) {
            self.call(&name).discard()?;
            managed_server::remove(&self.path())?;
        }
        Ok(())
    }

    fn end_attempt(&self, mut saved: SavedSummaryJob) -> Result<()> {
        saved.call.take().map(|name| self.call(&name).discard()).transpose()?;
        // The fault may be a window that has grown since, so the next attempt finds it anew.
        if !saved.reading.has_input() {
            managed_server::remove(&self.window_path())?;
        }
        self.save(&saved)
    }

    /// The window as Ollama states it, as earlier summaries found it, or else one that fits any input.
    fn window(&self) -> WindowEstimate {
        let path = self.window_path();
        let found = read_state::<WindowEstimate>(&path).filter(|_| !is_older(&path, WINDOW_KEPT_FOR));
        found.unwrap_or_default().with_stated(managed_server::chat_window(self.env))
    }

    fn keep_window(&self, window: WindowEstimate) -> Result<()> {
        let path = self.window_path();
        let is_kept = read_state(&path) == Some(window) && !is_older(&path, WINDOW_KEPT_FOR);
        if is_kept || window == WindowEstimate::default() {
            return Ok(());
        }
        Home::write_state(&path, &serde_json::to_vec(&window)?)
    }

    fn call<'a>(&'a self, name: &'a str) -> SummaryCall<'a> {
        SummaryCall { client: self.client, id: name, subject: self.subject }
    }

    fn save(&self, saved: &SavedSummaryJob) -> Result<()> {
        Home::write_state(&self.path(), &serde_json::to_vec(saved)?)
    }

    fn path(&self) -> PathBuf {
        session_dir(self.env, self.subject).join(format!("{}-parts.json", self.purpose))
    }

    fn window_path(&self) -> PathBuf {
        state_dir(self.env).join("model-window.json")
    }
}

/// The id of the summary that a server session belongs to.
pub fn id_of(server_session: &str) -> &str {
    server_session.split_once('-').map_or(server_session, |(id, _)| id)
}
