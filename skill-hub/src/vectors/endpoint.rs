//! One request to an OpenAI-compatible `/embeddings` endpoint.

use std::time::Duration;

use anyhow::Result;
use embeddings::Vector;
use reqwest::blocking::Client;
use serde::Deserialize;
use shared::provider_error::ErrorCause::{self, Busy, Other, TooLong};
use shared::provider_error::{ProviderError, without_key};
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
pub struct EmbeddingFailure {
    pub why: String,
    /// `TooLong` covers every refusal of the input, since fewer or shorter texts may then be accepted.
    pub cause: ErrorCause,
    pub wait: Option<Duration>,
}

/// The endpoint's address without anything that could be a secret.
pub fn shown_url(settings: &EmbeddingSettings) -> String {
    settings.url.origin().ascii_serialization() + settings.url.path()
}

fn failure(cause: ErrorCause, why: impl Into<String>) -> EmbeddingFailure {
    EmbeddingFailure { why: why.into(), cause, wait: None }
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
    pub fn embed(&self, texts: &[&str], deadline: Duration) -> Result<Vec<Vector>, EmbeddingFailure> {
        let body = serde_json::json!({ "model": self.settings.model, "input": texts });
        let request = self.client.post(self.settings.url.clone()).timeout(deadline).json(&body);
        let request = self.key.iter().fold(request, |request, key| request.bearer_auth(key.trim()));
        let response = request.send().map_err(|error| {
            if error.is_timeout() {
                return failure(Other, format!("no answer in {deadline:.1?}"));
            }
            let cause = if error.is_connect() || error.is_builder() { Other } else { Busy };
            failure(cause, anyhow::Error::from(error.without_url()).root_cause().to_string())
        })?;
        if !response.status().is_success() {
            let is_bad_request = matches!(response.status().as_u16(), 400 | 422);
            return Err(self.provider_failure(&ProviderError::of_response(response), is_bad_request));
        }
        let bytes = files::read_limited(response, REPLY_LIMIT, "the reply");
        let bytes = bytes.map_err(|error| match error.downcast::<Problem>() {
            Ok(too_large) => failure(Other, too_large.message),
            Err(_) => failure(Busy, "the reply was cut off"),
        })?;
        let EmbeddingReply { mut data } = serde_json::from_slice(&bytes).map_err(|error| {
            match ProviderError::in_reply(&serde_json::from_slice(&bytes).unwrap_or_default()) {
                Some(error) => self.provider_failure(&error, false),
                None => failure(Other, format!("the reply holds no embeddings: {error}")),
            }
        })?;
        data.sort_by_key(|item| item.index);
        let is_valid = |EmbeddingItem { embedding, .. }: &EmbeddingItem| {
            (1..=MAX_DIMENSIONS).contains(&embedding.len()) && embedding.iter().all(|value| value.is_finite())
        };
        if data.len() != texts.len() || !data.iter().all(is_valid) {
            let expected = text::count(texts.len(), "vector");
            return Err(failure(Other, format!("the reply does not hold {expected}")));
        }
        Ok(data.iter().map(|item| Vector::new(&item.embedding)).collect())
    }

    fn provider_failure(&self, error: &ProviderError, is_bad_request: bool) -> EmbeddingFailure {
        let why = text::one_line(&without_key(&error.message, self.key, "<key>"), 300);
        let cause = if error.cause == Other && is_bad_request { TooLong } else { error.cause };
        EmbeddingFailure { why, cause, wait: error.wait }
    }

    pub fn problem(&self, why: &str) -> Problem {
        Problem::new("embeddings", format!("{}: {why}", shown_url(self.settings)))
            .hint("check `embeddings` in your settings; vectors that were fetched are kept")
    }
}
