//! An OpenViking server, over HTTP. What differs between its versions is in [`dialect`] alone.

pub mod dialect;
mod index;
mod listing;
mod reply;

use std::time::{Duration, Instant};

use anyhow::Result;
use reqwest::Method;
use reqwest::header::{AUTHORIZATION, CONTENT_TYPE, HeaderMap, HeaderValue, USER_AGENT};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use shared::Problem;
use shared::http::{self, Url};

pub use self::dialect::{Dialect, Expect, Object, Presence, UNSUPPORTED};
pub use self::index::{
    EmbeddingFailures, NO_EMBEDDING, RATE_LIMITED, RemoteFile, ServerHit, is_unready, is_within,
};
pub use self::listing::{Listing, file_name};
pub use self::reply::{ApiError, HttpReply, INCOMPATIBLE, MODEL_UNAVAILABLE, UNREACHABLE};
use crate::config::env::Env;
use crate::config::observation_log::{LogValue, ObservationLog};

/// How long a command waits to learn that a server is there. One that is down refuses at once, and
/// one that is busy summarising can take seconds.
pub const CONNECT_DEADLINE: Duration = Duration::from_secs(10);
/// The same for the recorder, which asks again every few seconds.
pub const PROBE_DEADLINE: Duration = Duration::from_secs(2);
const DEADLINE: Duration = Duration::from_secs(30);
/// A request gets a further second for each of this many bytes that it sends.
const SLOWEST_UPLINK: usize = 50_000;
/// How long a path that another writer holds is waited for.
const BUSY_PATIENCE: Duration = Duration::from_secs(20);

/// Requests in flight for one job.
const AT_ONCE: usize = 8;

/// Makes a request for each item, a few at a time, and gives the answers in order.
pub(crate) fn at_once<T: Sync, R: Send>(
    items: &[T],
    request: impl Fn(&T) -> Result<R> + Sync,
) -> Result<Vec<R>> {
    items.chunks(AT_ONCE).flat_map(|some| shared::threads::each(some, &request)).collect()
}

/// What `/health` says.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Health {
    pub healthy: bool,
    pub version: String,
    /// `dev` needs no key at all, `trusted` takes the caller's word for the user, `api_key` looks it up.
    pub auth_mode: String,
}

/// A server that has answered.
#[derive(Clone)]
pub struct Server {
    pub health: Health,
    client: Client,
}

impl Server {
    /// Asks the configured server for its health, and refuses a release that does not work.
    pub fn connect(env: &Env, deadline: Duration) -> Result<Self> {
        let mut server = Self::assume(env, Health::default())?;
        let mut probe = server.client.clone().within(deadline);
        if http::is_loopback(&probe.base) {
            // The route needs no key, and a trusted server logs a warning for a key without a user.
            probe.headers.clear();
        }
        let health = probe.health()?;
        dialect::check_version(&health.version)?;
        server.adopt(health);
        Ok(server)
    }

    /// A server whose health is already known, without a request.
    pub fn assume(env: &Env, health: Health) -> Result<Self> {
        let credentials = &env.credentials;
        let mut client = Client::anonymous(&credentials.url, env.log.clone())?;
        client.withheld.clone_from(&credentials.withheld);
        let bearer = credentials.key.as_ref().map(|key| format!("Bearer {key}"));
        client.set_header(AUTHORIZATION.as_str(), bearer.as_deref())?;
        client.set_header(ACCOUNT, credentials.account.as_deref())?;
        client.set_header(USER, credentials.user.as_deref())?;
        client.set_header(PEER, env.peer(&env.places.project).as_deref())?;
        let mut server = Self { health: Health::default(), client };
        server.adopt(health);
        Ok(server)
    }

    fn adopt(&mut self, health: Health) {
        self.client.dialect = Dialect::of(&health.version);
        if health.auth_mode == "trusted" {
            // Such a server wants both names. `default` is where it kept things while it needed no key.
            for name in [ACCOUNT, USER] {
                self.client.headers.entry(name).or_insert(HeaderValue::from_static("default"));
            }
        }
        self.health = health;
    }

    /// The same server with another deadline for each request.
    pub fn within(self, deadline: Duration) -> Self {
        Self { client: self.client.within(deadline), ..self }
    }

    pub fn dialect(&self) -> Dialect {
        self.client.dialect
    }

    /// A client that acts as the server user `user`.
    pub fn as_user(&self, user: &str) -> Result<Client> {
        let mut client = self.client.clone();
        client.set_header(USER, Some(user))?;
        Ok(client)
    }

    /// The configured user, or else the one that the server takes us for.
    pub fn own_user(&self) -> Result<String> {
        #[derive(Deserialize)]
        struct SystemStatusReply {
            user: Option<String>,
        }
        if let Some(user) = self.client.headers.get(USER) {
            return Ok(String::from_utf8_lossy(user.as_bytes()).into_owned());
        }
        let status: SystemStatusReply = self.client.get("/api/v1/system/status", &[])?.result()?;
        Ok(status
            .user
            .map(|user| user.trim().to_owned())
            .filter(|user| !user.is_empty())
            .unwrap_or("default".into()))
    }
}

const ACCOUNT: &str = "x-openviking-account";
const USER: &str = "x-openviking-user";
const ROLE: &str = "x-openviking-role";
const PEER: &str = "x-openviking-actor-peer";

/// Sends requests as one user. Clones share their connections.
#[derive(Clone)]
pub struct Client {
    pub dialect: Dialect,
    pub log: ObservationLog,
    /// The object by which the writers of one record take turns on 0.5.
    pub mark_uri: String,
    /// What it left there before the listings that it writes by.
    mark: Option<dialect::RecordMarker>,
    http: reqwest::blocking::Client,
    base: Url,
    headers: HeaderMap,
    deadline: Duration,
    withheld: Option<String>,
}

impl Client {
    /// A client with no key and no user.
    pub fn anonymous(url: &str, log: ObservationLog) -> Result<Self> {
        let base = Url::parse(url).ok().filter(|base| matches!(base.scheme(), "http" | "https"));
        let base = base.ok_or_else(|| {
            Problem::new("config", "the server's address is not an http:// or https:// URL")
                .hint("`pi-openviking config` shows where it is set")
        })?;
        let (http, dialect) = (http::client(&base, DEADLINE)?, Dialect::of(""));
        Ok(Self {
            dialect,
            log,
            mark_uri: String::new(),
            mark: None,
            http,
            base,
            headers: HeaderMap::new(),
            deadline: DEADLINE,
            withheld: None,
        })
    }

    /// The same client with another deadline for each request.
    pub fn within(self, deadline: Duration) -> Self {
        Self { deadline, ..self }
    }

    /// The same client, naming another peer or none.
    pub fn with_peer(mut self, peer: Option<&str>) -> Result<Self> {
        self.set_header(PEER, peer)?;
        Ok(self)
    }

    /// The same client as the account's administrator, which a server grants to its root key.
    pub fn into_admin(mut self) -> Self {
        self.headers.insert(ROLE, HeaderValue::from_static("admin"));
        self
    }

    fn set_header(&mut self, name: &'static str, value: Option<&str>) -> Result<(), Problem> {
        self.headers.remove(name);
        let Some(value) = value else { return Ok(()) };
        let mut value = HeaderValue::from_bytes(value.as_bytes()).map_err(|_| {
            Problem::new("config", format!("the value for the `{name}` header holds a control character"))
                .hint("`pi-openviking config` shows where it is set")
        })?;
        value.set_sensitive(true);
        self.headers.insert(name, value);
        Ok(())
    }

    pub fn health(&self) -> Result<Health> {
        let reply = self.send(&Method::GET, "/health", &[], None)?;
        let health: Health = reply.document()?;
        if !health.healthy {
            return Err(self.unreachable("it says that it is not healthy").into());
        }
        Ok(health)
    }

    /// The error is a failure to get any answer. `route` is a literal, so that it may be logged;
    /// a `{}` in it stands for the value of the first pair of `query`.
    pub fn get(&self, route: &'static str, query: &[(&str, &str)]) -> Result<HttpReply> {
        self.patiently(&Method::GET, route, query, None)
    }

    pub fn delete(&self, route: &'static str, query: &[(&str, &str)]) -> Result<HttpReply> {
        self.patiently(&Method::DELETE, route, query, None)
    }

    pub fn post(
        &self,
        route: &'static str,
        query: &[(&str, &str)],
        body: &impl Serialize,
    ) -> Result<HttpReply> {
        self.patiently(&Method::POST, route, query, Some(&serde_json::to_vec(body)?))
    }

    /// The `result` of a GET, or `None` for 404.
    pub fn find<T: DeserializeOwned>(
        &self,
        route: &'static str,
        query: &[(&str, &str)],
    ) -> Result<Option<T>> {
        let reply = self.get(route, query)?;
        Ok(if reply.is_not_found() { None } else { Some(reply.result()?) })
    }

    /// The bytes of an object, if there is one.
    pub fn download(&self, uri: &str) -> Result<Option<Vec<u8>>> {
        let reply = self.get("/api/v1/content/download", &[("uri", uri)])?;
        Ok(if reply.is_not_found() { None } else { Some(reply.into_bytes()?) })
    }

    pub fn exists(&self, uri: &str) -> Result<bool> {
        Ok(self.find::<serde::de::IgnoredAny>("/api/v1/fs/stat", &[("uri", uri)])?.is_some())
    }

    /// Repeats a request while the server says that it is busy, within reason.
    fn patiently(
        &self,
        method: &Method,
        route: &'static str,
        query: &[(&str, &str)],
        body: Option<&[u8]>,
    ) -> Result<HttpReply> {
        let (began, mut throttled) = (Instant::now(), 0);
        loop {
            let reply = self.send(method, route, query, body)?;
            let pause = if reply.is_busy() {
                Some((began.elapsed() / 2).clamp(Duration::from_millis(10), Duration::from_secs(1)))
            } else {
                throttled += 1;
                reply.retry_after.filter(|_| throttled <= 2)
            };
            match pause.filter(|pause| began.elapsed() + *pause < BUSY_PATIENCE.min(self.deadline)) {
                Some(pause) => std::thread::sleep(pause),
                None => return Ok(reply),
            }
        }
    }

    fn send(
        &self,
        method: &Method,
        route: &'static str,
        query: &[(&str, &str)],
        body: Option<&[u8]>,
    ) -> Result<HttpReply> {
        let mut request = self
            .http
            .request(method.clone(), self.url(route, query))
            .headers(self.headers.clone())
            .header(USER_AGENT, concat!("openviking-memory-pi/", env!("CARGO_PKG_VERSION")))
            .timeout(
                self.deadline + Duration::from_secs((body.map_or(0, <[u8]>::len) / SLOWEST_UPLINK) as u64),
            );
        if let Some(body) = body {
            request = request.header(CONTENT_TYPE, "application/json").body(body.to_vec());
        }
        let name = ["GET", "POST", "DELETE"].into_iter().find(|name| method == name).unwrap_or("other");
        let operation = self.log.begin("client_http", &[("method", name.into()), ("route", route.into())]);
        let received = request.send().map_err(|error| anyhow::Error::from(error.without_url()));
        let received =
            received.and_then(|response| Ok(HttpReply::receive(response, route, self.withheld.clone())?));
        match received {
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

    fn url(&self, route: &str, query: &[(&str, &str)]) -> Url {
        let mut url = self.base.clone();
        let mut query = query.iter();
        if let Ok(mut path) = url.path_segments_mut() {
            path.pop_if_empty();
            for segment in route.split('/').skip(1) {
                path.push(if segment == "{}" { query.next().map_or("", |pair| pair.1) } else { segment });
            }
        }
        if query.len() > 0 {
            url.query_pairs_mut().extend_pairs(query);
        }
        url
    }

    fn unreachable(&self, why: &str) -> Problem {
        let address = http::without_credentials(self.base.as_str());
        let problem =
            Problem::new(UNREACHABLE, format!("cannot reach {}: {why}", address.trim_end_matches('/')));
        problem.hint(if http::is_loopback(&self.base) {
            "run `pi-openviking server start`, or `pi-openviking setup` if there is no server yet; \
             `pi-openviking config` shows where this address comes from"
        } else {
            "check the network, and the address that `pi-openviking config` shows"
        })
    }
}
