//! A server's answer, and what a refusal means for the user.

use std::io::Read;
use std::time::Duration;

use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use shared::{Problem, text};

use crate::config::observation_log::TraceId;

/// The kind of the error for a server that gives no answer.
pub const UNREACHABLE: &str = "unreachable";
/// The kind of the error for a chat model that is missing, refuses its key or cannot be reached.
pub const MODEL_UNAVAILABLE: &str = "modelUnavailable";
/// The kind of the error for a server that answers, but not as a known OpenViking does.
pub const INCOMPATIBLE: &str = "incompatible";
/// Far above any listing, export or object of ours.
const BODY_LIMIT: u64 = 512 << 20;

#[derive(Debug)]
pub struct HttpReply {
    pub status: u16,
    pub(super) trace_id: Option<TraceId>,
    /// The pause that a 429 or 503 asks for. OpenViking's own 429 is for a batch that is too large, and has none.
    pub(super) retry_after: Option<Duration>,
    route: &'static str,
    body: Vec<u8>,
    withheld: Option<String>,
}

/// The `error` of an answer.
#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct ApiError {
    pub code: String,
    pub message: String,
    pub details: Value,
}

#[derive(Deserialize)]
struct SuccessBody<T> {
    result: T,
}

#[derive(Deserialize)]
struct ErrorBody {
    error: ApiError,
}

impl HttpReply {
    pub(super) fn receive(
        response: reqwest::blocking::Response,
        route: &'static str,
        withheld: Option<String>,
    ) -> std::io::Result<Self> {
        let status = response.status().as_u16();
        let trace_id = response.headers().get("x-request-id").and_then(|id| TraceId::new(id.to_str().ok()?));
        let pause = shared::http::asked_wait(|name| response.headers().get(name)?.to_str().ok());
        let retry_after = pause.filter(|_| matches!(status, 429 | 503));
        let mut body = Vec::with_capacity(response.content_length().unwrap_or(0).min(64 << 20) as usize);
        if response.take(BODY_LIMIT).read_to_end(&mut body)? as u64 == BODY_LIMIT {
            return Err(std::io::Error::other("its answer is larger than 512 MiB"));
        }
        Ok(Self { status, trace_id, retry_after, route, body, withheld })
    }

    pub fn is_success(&self) -> bool {
        (200..300).contains(&self.status)
    }

    pub fn is_not_found(&self) -> bool {
        self.status == 404 && self.refusal().code == "NOT_FOUND"
    }

    /// A 409 means either other bytes or a path that is locked for now. Only the details tell which.
    /// A 412 for a folder that is not empty means that a summary was written while it was being deleted.
    /// A 503 for a missing file means that a lock file went away while its folder was being listed.
    pub fn is_busy(&self) -> bool {
        match self.status {
            409 => {
                let details = self.refusal().details;
                details["conflict_type"] == "path_busy" || details["retryable"] == true
            }
            412 => self.refusal().message.starts_with("Directory not empty"),
            503 => self.refusal().message.contains("(os error 2)"),
            _ => false,
        }
    }

    /// Empty if the answer is not an error of OpenViking's.
    pub fn refusal(&self) -> ApiError {
        serde_json::from_slice(&self.body).map(|failed: ErrorBody| failed.error).unwrap_or_default()
    }

    /// The `result` of a successful answer.
    pub fn result<T: DeserializeOwned>(&self) -> Result<T, Problem> {
        self.document().map(|succeeded: SuccessBody<T>| succeeded.result)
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
        let said = text::one_line(&self.refusal().message, 300);
        let said = if said.is_empty() { said } else { format!(": {said}") };
        let message = format!("the server answered {} with {}{said}", self.route, self.status);
        match self.status {
            401 => Problem::new("unauthorized", message).hint(match &self.withheld {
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
