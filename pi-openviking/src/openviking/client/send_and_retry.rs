//! Sends one request, and repeats it while the server is busy or asks for a pause.

use std::time::{Duration, Instant};

use anyhow::Result;
use reqwest::Method;
use reqwest::header::{CONTENT_TYPE, USER_AGENT};
use serde::de::DeserializeOwned;
use serde_json::Value;
use shared::Problem;
use shared::http::{self, Url};

use super::{Client, HttpReply, Params, UNREACHABLE};
use crate::config::observation_log::LogValue;

/// In bytes a second. A request's deadline grows by the time that its body takes at this speed.
const SLOWEST_UPLINK: usize = 50_000;
/// How long a request is retried while another writer holds its path.
const BUSY_TIMEOUT: Duration = Duration::from_secs(20);

impl Client {
    /// Fails only if no answer comes. `route` is a literal, so that it is safe to log, and a `{}` in it is
    /// replaced by the value of the first of `params`.
    pub(super) fn get(&self, route: &'static str, params: Params) -> Result<HttpReply> {
        self.retry_while_busy(|| self.send(Method::GET, route, params, &[]))
    }

    pub(super) fn delete(&self, route: &'static str, params: Params) -> Result<HttpReply> {
        self.retry_while_busy(|| self.send(Method::DELETE, route, params, &[]))
    }

    pub(super) fn post(&self, route: &'static str, params: Params, body: &Value) -> Result<HttpReply> {
        let body = serde_json::to_vec(body)?;
        self.retry_while_busy(|| self.send(Method::POST, route, params, &body))
    }

    /// The `result` of a GET, or `None` for 404.
    pub(super) fn find<T: DeserializeOwned>(&self, route: &'static str, params: Params) -> Result<Option<T>> {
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

    pub(super) fn send(
        &self,
        method: Method,
        route: &'static str,
        params: Params,
        body: &[u8],
    ) -> Result<HttpReply> {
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

    pub(super) fn unreachable(&self, why: &str) -> Problem {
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
