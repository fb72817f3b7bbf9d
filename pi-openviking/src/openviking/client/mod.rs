//! The HTTP client for an OpenViking server.
//!
//! Every route, request and reply shape and version check is in this folder, in a file for each subject.
//! This file sends the requests. Its raw methods are private, so other code can only use the typed ones.

mod batch_write;
mod connection;
mod embedding;
mod files;
mod listing;
mod queue;
mod reply;
mod resources;
mod search;
mod sessions;
mod version;
mod write_once;

use std::time::{Duration, Instant};

use anyhow::Result;
use reqwest::Method;
use reqwest::header::{CONTENT_TYPE, HeaderMap, HeaderValue, USER_AGENT};
use serde::de::DeserializeOwned;
use serde_json::Value;
use shared::Problem;
use shared::http::{self, Url};

pub use self::batch_write::{DATA_LOST, OUR_FOLDER, Object, Presence, data_lost};
pub use self::connection::{CONNECT_DEADLINE, Health, PROBE_DEADLINE, Server};
pub use self::embedding::{EmbeddingFailures, MEMORY_FIELDS, RATE_LIMITED, StoredMemory, rate_limited};
pub use self::files::{DetailLevel, RemoteFile, file_name, is_within};
pub use self::listing::Listing;
use self::reply::HttpReply;
pub use self::reply::{INCOMPATIBLE, MODEL_UNAVAILABLE, UNREACHABLE};
pub use self::resources::SHARED_RESOURCES;
pub use self::search::ServerHit;
pub use self::sessions::{TaskStatus, TokenUsage, is_placeholder};
pub use self::version::{Dialect, ModelCalls, UNSUPPORTED, is_older_release};
pub use self::write_once::Expect;
use crate::config::observation_log::{LogValue, ObservationLog};

const DEADLINE: Duration = Duration::from_secs(30);
/// In bytes a second. A request's deadline grows by the time that its body takes at this speed.
const SLOWEST_UPLINK: usize = 50_000;
/// How long a request is retried while another writer holds its path.
const BUSY_TIMEOUT: Duration = Duration::from_secs(20);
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

    /// Fails only if no answer comes. `route` is a literal, so that it is safe to log, and a `{}` in it is
    /// replaced by the value of the first of `params`.
    fn get(&self, route: &'static str, params: Params) -> Result<HttpReply> {
        self.retry_while_busy(|| self.send(Method::GET, route, params, &[]))
    }

    fn delete(&self, route: &'static str, params: Params) -> Result<HttpReply> {
        self.retry_while_busy(|| self.send(Method::DELETE, route, params, &[]))
    }

    fn post(&self, route: &'static str, params: Params, body: &Value) -> Result<HttpReply> {
        let body = serde_json::to_vec(body)?;
        self.retry_while_busy(|| self.send(Method::POST, route, params, &body))
    }

    /// The `result` of a GET, or `None` for 404.
    fn find<T: DeserializeOwned>(&self, route: &'static str, params: Params) -> Result<Option<T>> {
        Ok(self.get(route, params)?.found().map(|reply| reply.result()).transpose()?)
    }

    /// Retries while the path is locked, and twice if the server asks for a pause.
    fn retry_while_busy(&self, send: impl Fn() -> Result<HttpReply>) -> Result<HttpReply> {
        let (began, mut throttled) = (Instant::now(), 0);
        loop {
            let reply = send()?;
            let pause = if reply.is_busy() {
                Some((began.elapsed() / 2).clamp(Duration::from_millis(10), Duration::from_secs(1)))
            } else {
                throttled += 1;
                reply.retry_after.filter(|_| throttled <= 2)
            };
            match pause.filter(|pause| began.elapsed() + *pause < BUSY_TIMEOUT.min(self.deadline)) {
                Some(pause) => std::thread::sleep(pause),
                None => return Ok(reply),
            }
        }
    }

    fn send(&self, method: Method, route: &'static str, params: Params, body: &[u8]) -> Result<HttpReply> {
        let name = ["GET", "POST", "DELETE"].into_iter().find(|name| method == *name).unwrap_or("other");
        let mut request = self
            .http
            .request(method, self.url(route, params))
            .headers(self.headers.clone())
            .header(USER_AGENT, concat!("openviking-memory-pi/", env!("CARGO_PKG_VERSION")))
            .timeout(self.deadline + Duration::from_secs((body.len() / SLOWEST_UPLINK) as u64));
        if !body.is_empty() {
            request = request.header(CONTENT_TYPE, "application/json").body(body.to_vec());
        }
        let operation = self.log.begin("client_http", &[("method", name.into()), ("route", route.into())]);
        let response = request.send().map_err(|error| error.without_url().into());
        match response.and_then(|it| HttpReply::receive(it, route, self)) {
            Ok(reply) => {
                let mut data = vec![("status", LogValue::Count(reply.status.into()))];
                data.extend(reply.trace_id.clone().map(|id| ("traceId", LogValue::Trace(id))));
                operation.end(if reply.is_success() { "success" } else { "http_error" }, &data);
                Ok(reply)
            }
            Err(error) if error.downcast_ref().is_some_and(reqwest::Error::is_timeout) => {
                operation.end("timeout", &[]);
                let problem = self.unreachable(&format!("no answer in {:.0?}", self.deadline));
                let hint = "it may be busy, so try again; `pi-openviking server restart` cures a local one that is frozen";
                Err(if http::is_loopback(&self.base) { problem.hint(hint) } else { problem }.into())
            }
            Err(error) => {
                operation.end("network_error", &[]);
                Err(self.unreachable(&error.root_cause().to_string()).into())
            }
        }
    }

    fn url(&self, route: &str, params: Params) -> Url {
        let (mut url, mut params) = (self.base.clone(), params.iter());
        if let Ok(mut path) = url.path_segments_mut() {
            path.pop_if_empty();
            for segment in route.split('/').skip(1) {
                path.push(if segment == "{}" { params.next().map_or("", |pair| pair.1) } else { segment });
            }
        }
        if params.len() > 0 {
            url.query_pairs_mut().extend_pairs(params);
        }
        url
    }

    fn unreachable(&self, why: &str) -> Problem {
        let address = http::without_credentials(self.base.as_str());
        let message = format!("cannot reach {}: {why}", address.trim_end_matches('/'));
        Problem::new(UNREACHABLE, message).hint(if http::is_loopback(&self.base) {
            "run `pi-openviking server start`, or `pi-openviking setup` if there is no server yet; \
             `pi-openviking config` shows where this address comes from"
        } else {
            "check the network, and the address that `pi-openviking config` shows"
        })
    }
}

fn bad_setting(message: &str) -> Problem {
    Problem::new("config", message).hint("`pi-openviking config` shows where it is set")
}
