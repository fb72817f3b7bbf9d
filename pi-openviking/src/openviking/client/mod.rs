//! The HTTP client for an OpenViking server.
//!
//! Every route, request and reply shape and version check is in this folder, in a file for each subject.
//! The raw methods of `send_and_retry` are private, so other code can only use the typed ones.

mod batch_write;
mod embedding;
mod files;
mod health_and_identity;
mod listing;
mod queue;
mod reply;
mod resources;
mod search;
mod send_and_retry;
mod sessions;
mod version;
mod write_once;

use std::time::Duration;

use anyhow::Result;
use reqwest::header::{HeaderMap, HeaderValue};
use shared::Problem;
use shared::http::{self, Url};

pub use self::batch_write::{DATA_LOST, OUR_FOLDER, Object, Presence, data_lost};
pub use self::embedding::{EmbeddingFailures, MEMORY_FIELDS, RATE_LIMITED, StoredMemory, rate_limited};
pub use self::files::{DetailLevel, FileStat, file_name, is_within};
pub use self::health_and_identity::{CONNECT_DEADLINE, Health, PROBE_DEADLINE, Server};
pub use self::listing::Listing;
use self::reply::HttpReply;
pub use self::reply::{INCOMPATIBLE, MODEL_UNAVAILABLE, UNREACHABLE};
pub use self::resources::SHARED_RESOURCES;
pub use self::search::TextHit;
pub use self::sessions::{TaskStatus, TokenUsage, is_placeholder};
pub use self::version::{Dialect, ModelCalls, UNSUPPORTED, is_older_release};
pub use self::write_once::Expect;
use crate::config::observation_log::ObservationLog;

const DEADLINE: Duration = Duration::from_secs(30);
/// How many requests one job may have in flight.
const CONCURRENT_REQUESTS: usize = 8;

type Params<'p> = &'p [(&'p str, &'p str)];

/// Makes a request for each item, a few at a time, and gives the answers in order.
pub(crate) fn concurrently<T: Sync, R: Send>(
    items: &[T],
    request: impl Fn(&T) -> Result<R> + Sync,
) -> Result<Vec<R>> {
    items.chunks(CONCURRENT_REQUESTS).flat_map(|some| shared::threads::each(some, &request)).collect()
}

/// Sends requests as one user. Clones share their connections.
#[derive(Clone)]
pub struct Client {
    pub dialect: Dialect,
    pub log: ObservationLog,
    /// The object through which two writers of one record notice each other on 0.5.
    pub marker_uri: String,
    /// What [`Self::place_marker`] last wrote there.
    marker: Option<Object>,
    http: reqwest::blocking::Client,
    base: Url,
    headers: HeaderMap,
    deadline: Duration,
    /// The file whose key is for another server, and so is not sent.
    withheld_key_file: Option<String>,
}

impl Client {
    /// A client with no key and no user.
    pub fn anonymous(url: &str, log: ObservationLog) -> Result<Self> {
        let base = Url::parse(url).ok().filter(|base| matches!(base.scheme(), "http" | "https"));
        let base =
            base.ok_or_else(|| bad_setting("the server's address is not an http:// or https:// URL"))?;
        Ok(Self {
            dialect: Dialect::of(""),
            log,
            marker_uri: String::new(),
            marker: None,
            http: http::client(&base, DEADLINE)?,
            base,
            headers: HeaderMap::new(),
            deadline: DEADLINE,
            withheld_key_file: None,
        })
    }

    /// The same client with another deadline for each request.
    pub fn within(&self, deadline: Duration) -> Self {
        Self { deadline, ..self.clone() }
    }

    /// The same client with a header set, or with `None` removed.
    fn with_header(mut self, name: &'static str, value: Option<&str>) -> Result<Self> {
        self.headers.remove(name);
        let Some(value) = value else { return Ok(self) };
        let message = format!("the value for the `{name}` header holds a control character");
        let mut value = HeaderValue::from_bytes(value.as_bytes()).map_err(|_| bad_setting(&message))?;
        value.set_sensitive(true);
        self.headers.insert(name, value);
        Ok(self)
    }
}

fn bad_setting(message: &str) -> Problem {
    Problem::new("config", message).hint("`pi-openviking config` shows where it is set")
}
