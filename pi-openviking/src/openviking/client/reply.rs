//! A server's reply to one request, and what each error status means for the user.

use std::io::Read;
use std::time::Duration;

use anyhow::Result;
use reqwest::blocking::Response;
use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::Value;
use shared::{Problem, text};

use super::Client;
use crate::config::observation_log::TraceId;

/// The kind of the error for a server that gives no answer.
pub const UNREACHABLE: &str = "unreachable";
/// The kind of the error for a chat model that is missing, refuses its key or cannot be reached.
pub const MODEL_UNAVAILABLE: &str = "modelUnavailable";
/// The kind of the error for a server that answers, but not as a known OpenViking does.
pub const INCOMPATIBLE: &str = "incompatible";
/// This is far above the size of any listing, export or object of ours.
const BODY_LIMIT: u64 = 512 << 20;

pub(super) struct HttpReply {
    pub status: u16,
    pub trace_id: Option<TraceId>,
    /// The pause that a 429 or 503 asks for. OpenViking's own 429 is for a batch that is too large, and has none.
    pub retry_after: Option<Duration>,
    route: &'static str,
    body: Vec<u8>,
    withheld_key_file: Option<String>,
}

/// The `error` of an answer.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct ApiError {
    pub code: String,
    pub message: String,
    pub details: Value,
}

#[derive(Deserialize)]
struct SuccessBody<T> {
    result: T,
}

impl HttpReply {
    pub fn receive(response: Response, route: &'static str, client: &Client) -> Result<Self> {
        let status = response.status().as_u16();
        let trace_id = response.headers().get("x-request-id").and_then(|id| TraceId::new(id.to_str().ok()?));
        let pause = shared::http::asked_wait(|name| response.headers().get(name)?.to_str().ok());
        let retry_after = pause.filter(|_| matches!(status, 429 | 503));
        let mut body = Vec::with_capacity(response.content_length().unwrap_or(0).min(64 << 20) as usize);
        let length = response.take(BODY_LIMIT).read_to_end(&mut body)? as u64;
        anyhow::ensure!(length < BODY_LIMIT, "its answer is larger than 512 MiB");
        let withheld_key_file = client.withheld_key_file.clone();
        Ok(Self { status, trace_id, retry_after, route, body, withheld_key_file })
    }

    pub fn is_success(&self) -> bool {
        (200..300).contains(&self.status)
    }

    /// The reply, unless it says that what was asked for does not exist.
    pub fn found(self) -> Option<Self> {
        (self.status != 404 || self.api_error().code != "NOT_FOUND").then_some(self)
    }

    /// Whether the path already holds something else.
    pub fn is_conflict(&self) -> bool {
        self.status == 409 && !self.is_busy()
    }

    /// Whether a retry may succeed. A 409 means other bytes or a locked path, and its details tell which.
    /// A 412 for a folder that is not empty means that a summary was written while it was being deleted.
    /// A 503 for a missing file means that a lock file went away while its folder was being listed.
    pub fn is_busy(&self) -> bool {
        match self.status {
            409 => {
                let details = self.api_error().details;
                details["conflict_type"] == "path_busy" || details["retryable"] == true
            }
            412 => self.api_error().message.starts_with("Directory not empty"),
            503 => self.api_error().message.contains("(os error 2)"),
            _ => false,
        }
    }

    /// The error in the body, which is empty if the answer is not an error of OpenViking's.
    pub fn api_error(&self) -> ApiError {
        let body: Value = serde_json::from_slice(&self.body).unwrap_or_default();
        ApiError::deserialize(&body["error"]).unwrap_or_default()
    }

    /// The `result` of a successful answer.
    pub fn result<T: DeserializeOwned>(&self) -> Result<T, Problem> {
        self.document().map(|succeeded: SuccessBody<T>| succeeded.result)
    }

    /// Fails unless the answer is successful and has a `result`.
    pub fn check(&self) -> Result<()> {
        Ok(self.result().map(|_: IgnoredAny| ())?)
    }

    /// The whole of a successful answer.
    pub fn document<T: DeserializeOwned>(&self) -> Result<T, Problem> {
        if !self.is_success() {
            return Err(self.problem());
        }
        serde_json::from_slice(&self.body).map_err(|_| self.malformed())
    }

    pub fn into_bytes(self) -> Result<Vec<u8>, Problem> {
        if self.is_success() { Ok(self.body) } else { Err(self.problem()) }
    }

    pub fn malformed(&self) -> Problem {
        incompatible(format!("the server's answer to {} is not OpenViking's", self.route))
    }

    /// What an unsuccessful answer means.
    pub fn problem(&self) -> Problem {
        let detail = text::one_line(&self.api_error().message, 300);
        let detail = if detail.is_empty() { detail } else { format!(": {detail}") };
        let message = format!("the server answered {} with {}{detail}", self.route, self.status);
        match self.status {
            401 => Problem::new("unauthorized", message).hint(match &self.withheld_key_file {
                Some(file) => format!(
                    "the key in {file} belongs to another server and was not sent; \
                     set OPENVIKING_API_KEY, or run `pi-openviking credentials`"
                ),
                None => "set the right key with `pi-openviking credentials`".into(),
            }),
            403 => Problem::new("forbidden", message)
                .hint("if the key belongs to one user, set `sessionScopedMemory` to false"),
            300..400 => Problem::new(INCOMPATIBLE, message)
                .hint("redirects are not followed; give the final address to `pi-openviking credentials`"),
            400 | 404 | 405 | 422 => incompatible(message),
            _ if self.is_busy() => Problem::new("busy", message).hint("try again in a moment"),
            429 => Problem::new("server", message).hint("it limits requests; try again later"),
            502..=504 => Problem::new(UNREACHABLE, message).hint("try again when the server is back"),
            _ => Problem::new("server", message).hint("see the server's log, then try again"),
        }
    }
}

fn incompatible(message: String) -> Problem {
    Problem::new(INCOMPATIBLE, message)
        .hint("check the address in `pi-openviking config`; OpenViking 0.4.15 and 0.5.2 are known to work")
}
