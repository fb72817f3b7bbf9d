//! An OpenAI-compatible `/embeddings` endpoint.

use std::time::Duration;

use anyhow::Result;
use reqwest::blocking::Client;
use serde::Deserialize;
use shared::provider_error::{ErrorCause, ProviderError, without_key};
use shared::{Places, Problem, files, http, text};

use crate::settings::EmbeddingSettings;

const REPLY_LIMIT: u64 = 64 << 20;
const MAX_DIMENSIONS: usize = 16_384;

pub struct EmbeddingEndpoint<'a> {
    client: Client,
    settings: &'a EmbeddingSettings,
    key: Option<&'a str>,
}

/// Why a request gave no vectors.
pub enum EmbeddingFailure {
    /// The endpoint refused this input; fewer or shorter texts may do.
    Refused(String),
    /// It is overloaded or the connection broke. It may have said how long to wait.
    Busy(String, Option<Duration>),
    /// The account has sent too much just now. It may have been told how long to wait.
    RateLimited(String, Option<Duration>),
    Other(String),
}

#[derive(Deserialize)]
struct EmbeddingReply {
    data: Vec<EmbeddingItem>,
}

#[derive(Deserialize)]
struct EmbeddingItem {
    index: Option<usize>,
    embedding: Vec<f32>,
}

impl<'a> EmbeddingEndpoint<'a> {
    pub fn new(settings: &'a EmbeddingSettings, places: &'a Places) -> Result<Self> {
        let key = settings.api_key.as_deref().map(|key| places.secret(key)).transpose();
        let key = key.map_err(|name| {
            Problem::new("config", format!("`embeddings.apiKey` names ${name}, which is not set"))
                .hint(format!("export {name}"))
        })?;
        Ok(Self { client: http::client(&settings.url, settings.timeout)?, settings, key })
    }

    /// One vector for each text, in order.
    pub fn embed(&self, texts: &[&str], deadline: Duration) -> Result<Vec<Vec<f32>>, EmbeddingFailure> {
        let body = serde_json::json!({ "model": self.settings.model, "input": texts });
        let request = self.client.post(self.settings.url.clone()).timeout(deadline).json(&body);
        let request = self.key.iter().fold(request, |request, key| request.bearer_auth(key.trim()));
        let response = request.send().map_err(|error| match error {
            error if error.is_timeout() => EmbeddingFailure::Other(format!("no answer in {deadline:.1?}")),
            error => {
                let is_down = error.is_connect() || error.is_builder();
                let why = anyhow::Error::from(error.without_url()).root_cause().to_string();
                if is_down { EmbeddingFailure::Other(why) } else { EmbeddingFailure::Busy(why, None) }
            }
        })?;
        let status = response.status();
        if !status.is_success() {
            return Err(
                self.failure(ProviderError::of_response(response), matches!(status.as_u16(), 400 | 422))
            );
        }
        let bytes = files::read_limited(response, REPLY_LIMIT, "the reply").map_err(|error| {
            if error.is::<Problem>() {
                EmbeddingFailure::Other(error.to_string())
            } else {
                EmbeddingFailure::Busy("the reply was cut off".into(), None)
            }
        })?;
        let EmbeddingReply { mut data } = serde_json::from_slice(&bytes).map_err(|error| {
            match serde_json::from_slice(&bytes).ok().and_then(|reply| ProviderError::in_reply(&reply)) {
                Some(error) => self.failure(error, false),
                None => EmbeddingFailure::Other(format!("the reply holds no embeddings: {error}")),
            }
        })?;
        data.sort_by_key(|item| item.index);
        let is_sound = |item: &EmbeddingItem| {
            (1..=MAX_DIMENSIONS).contains(&item.embedding.len())
                && item.embedding.iter().all(|value| value.is_finite())
        };
        if data.len() != texts.len() || !data.iter().all(is_sound) {
            return Err(EmbeddingFailure::Other(format!(
                "the reply does not hold {}",
                text::count(texts.len(), "vector")
            )));
        }
        Ok(data.into_iter().map(|item| item.embedding).collect())
    }

    fn failure(&self, error: ProviderError, is_bad_request: bool) -> EmbeddingFailure {
        let why = text::one_line(&without_key(&error.message, self.key, "<key>"), 300);
        match error.cause {
            ErrorCause::RateLimit => EmbeddingFailure::RateLimited(why, error.wait),
            ErrorCause::Busy => EmbeddingFailure::Busy(why, error.wait),
            ErrorCause::TooLong => EmbeddingFailure::Refused(why),
            ErrorCause::Other if is_bad_request => EmbeddingFailure::Refused(why),
            _ => EmbeddingFailure::Other(why),
        }
    }

    pub fn problem(&self, failure: EmbeddingFailure) -> Problem {
        let (EmbeddingFailure::Refused(why)
        | EmbeddingFailure::Busy(why, _)
        | EmbeddingFailure::RateLimited(why, _)
        | EmbeddingFailure::Other(why)) = failure;
        Problem::new("embeddings", format!("{}: {why}", super::shown_url(self.settings)))
            .hint("check `embeddings` in your settings; vectors that were fetched are kept")
    }
}
