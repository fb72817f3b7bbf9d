//! An OpenAI-compatible `/embeddings` endpoint.

use std::time::Duration;

use anyhow::Result;
use reqwest::StatusCode;
use reqwest::blocking::Client;
use serde::Deserialize;
use shared::{Places, Problem, files, http, text};

use crate::settings::Embeddings;

const REPLY_LIMIT: u64 = 64 << 20;
const MAX_DIMENSIONS: usize = 16_384;

pub struct Endpoint<'a> {
    client: Client,
    settings: &'a Embeddings,
    key: Option<&'a str>,
}

/// Why a request gave no vectors.
pub enum Failure {
    /// The endpoint refused this input; fewer or shorter texts may do.
    Refused(String),
    /// It is overloaded or the connection broke. It may have said how long to wait.
    Busy(String, Option<Duration>),
    Other(String),
}

#[derive(Deserialize)]
struct Reply {
    data: Vec<Item>,
}

#[derive(Deserialize)]
struct Item {
    index: Option<usize>,
    embedding: Vec<f32>,
}

impl<'a> Endpoint<'a> {
    pub fn new(settings: &'a Embeddings, places: &'a Places) -> Result<Self> {
        let key = settings.api_key.as_deref().map(|key| places.secret(key)).transpose();
        let key = key.map_err(|name| {
            Problem::new("config", format!("`embeddings.apiKey` names ${name}, which is not set"))
                .hint(format!("export {name}"))
        })?;
        Ok(Self { client: http::client(&settings.url, settings.timeout)?, settings, key })
    }

    /// One vector for each text, in order.
    pub fn embed(&self, texts: &[&str], deadline: Duration) -> Result<Vec<Vec<f32>>, Failure> {
        let body = serde_json::json!({ "model": self.settings.model, "input": texts });
        let request = self.client.post(self.settings.url.clone()).timeout(deadline).json(&body);
        let request = self.key.iter().fold(request, |request, key| request.bearer_auth(key.trim()));
        let response = request.send().map_err(|error| match error {
            error if error.is_timeout() => Failure::Other(format!("no answer in {deadline:.1?}")),
            error => {
                let is_down = error.is_connect() || error.is_builder();
                let why = anyhow::Error::from(error.without_url()).root_cause().to_string();
                if is_down { Failure::Other(why) } else { Failure::Busy(why, None) }
            }
        })?;
        let status = response.status();
        let wait = shared::http::asked_wait(|name| response.headers().get(name)?.to_str().ok());
        let bytes = files::read_limited(response, REPLY_LIMIT, "the reply").map_err(|error| {
            if error.is::<Problem>() {
                Failure::Other(error.to_string())
            } else {
                Failure::Busy("the reply was cut off".into(), None)
            }
        })?;
        if !status.is_success() {
            // Some providers repeat the key that they reject.
            let said = self
                .key
                .iter()
                .fold(files::decode(&bytes).into_owned(), |said, key| said.replace(key.trim(), "<key>"));
            let why = format!("HTTP {} {}", status.as_u16(), text::one_line(&said, 200));
            return Err(match status {
                StatusCode::BAD_REQUEST
                | StatusCode::PAYLOAD_TOO_LARGE
                | StatusCode::UNPROCESSABLE_ENTITY => Failure::Refused(why),
                // llama.cpp reports an input longer than its batch as a server error.
                _ if status.is_server_error() && said.contains("too large") => Failure::Refused(why),
                _ if http::is_passing(status.as_u16().into(), &said) => Failure::Busy(why, wait),
                _ => Failure::Other(why),
            });
        }
        let Reply { mut data } = serde_json::from_slice(&bytes)
            .map_err(|error| Failure::Other(format!("the reply holds no embeddings: {error}")))?;
        data.sort_by_key(|item| item.index);
        let is_sound = |item: &Item| {
            (1..=MAX_DIMENSIONS).contains(&item.embedding.len())
                && item.embedding.iter().all(|value| value.is_finite())
        };
        if data.len() != texts.len() || !data.iter().all(is_sound) {
            return Err(Failure::Other(format!(
                "the reply does not hold {}",
                text::count(texts.len(), "vector")
            )));
        }
        Ok(data.into_iter().map(|item| item.embedding).collect())
    }

    pub fn problem(&self, failure: Failure) -> Problem {
        let (Failure::Refused(why) | Failure::Busy(why, _) | Failure::Other(why)) = failure;
        Problem::new("embeddings", format!("{}: {why}", super::shown_url(self.settings)))
            .hint("check `embeddings` in your settings; vectors that were fetched are kept")
    }
}
