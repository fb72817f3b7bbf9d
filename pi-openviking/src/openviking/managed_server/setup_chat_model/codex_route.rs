//! One request to a model behind the Codex login, which offers only the streamed Responses API.

use chat::{ChatFailure, ChatRequest, ChatResult, ChatUsage, Route, fit};
use reqwest::blocking::{Client, Response};
use serde_json::json;
use shared::http::Url;
use shared::provider_error::{ErrorCause, ProviderError, without_key};
use shared::{Places, Problem};

use super::SetupChatModel;
use super::codex_stream::CodexStream;
use crate::config::{Env, Home};
use crate::openviking::managed_server::{ServerConf, codex_login};

/// The server never sends a request without instructions, so neither do we.
const PLAIN_INSTRUCTIONS: &str = "Do what the message asks.";

pub(super) struct CodexRoute {
    client: Client,
    url: Url,
    model: String,
    /// A key in `ov.conf`, which takes the login's place.
    key: Option<String>,
    conf: ServerConf,
    home: Home,
    places: Places,
}

impl CodexRoute {
    /// Fails if there is no login, or one that has expired for good.
    pub fn connect(client: Client, model: &SetupChatModel, env: &Env) -> Result<Self, String> {
        let mut url = model.vlm.base.clone();
        url.set_path(&format!("{}/responses", url.path().trim_end_matches('/')));
        let route = Self {
            client,
            url,
            model: model.settings.model.clone(),
            key: model.vlm.key.clone(),
            conf: model.conf.clone(),
            home: env.home.clone(),
            places: env.places.clone(),
        };
        route.token().map(|_| route)
    }

    /// It is read for each attempt, since Codex or another process of ours may renew the login at any time.
    fn token(&self) -> Result<String, String> {
        if let Some(key) = &self.key {
            return Ok(key.clone());
        }
        codex_login::keep_valid(&self.conf, &self.home, &self.places).map_err(|error| {
            let hint = error.downcast_ref::<Problem>().and_then(|problem| problem.hint.as_ref());
            hint.map_or_else(|| format!("{error:#}"), |hint| format!("{error}; {hint}"))
        })?;
        codex_login::access_token(&self.home, &self.places)
            .ok_or_else(|| "there is no Codex login; run `codex login`".into())
    }

    fn post(&self, request: &ChatRequest, token: &str) -> Result<Response, ChatFailure> {
        // The server sends this API no output limit and no temperature, whatever it is configured with.
        let body = json!({
            "model": self.model,
            "instructions": if request.system.is_empty() { PLAIN_INSTRUCTIONS } else { request.system },
            "input": [{ "role": "user", "content": request.prompt }],
            "reasoning": { "effort": "low" },
            "store": false,
            "stream": true,
        });
        let post = self.client.post(self.url.clone()).timeout(request.time_left());
        let response = post.bearer_auth(token).json(&body).send().map_err(|error| {
            let cause = anyhow::Error::from(error.without_url()).root_cause().to_string();
            ChatFailure::transient(format!(
                "cannot reach {}: {cause}",
                self.url.origin().ascii_serialization()
            ))
        })?;
        if response.status().is_success() {
            return Ok(response);
        }
        let mut error = ProviderError::of_response(response);
        if error.cause == ErrorCause::BadKey && self.key.is_none() {
            error.message += "; if this lasts, run `codex login`";
        }
        Err(error.into())
    }
}

impl Route for CodexRoute {
    fn call(&self, request: &ChatRequest, usage: &mut ChatUsage) -> ChatResult {
        let token = self.token().map_err(ChatFailure::permanent)?;
        // An error may repeat the token, and callers show and store our errors.
        let without_token = |failure: ChatFailure| ChatFailure {
            reason: without_key(&failure.reason, Some(&token), "<hidden>"),
            ..failure
        };
        usage.calls += 1;
        let mut stream = CodexStream::default();
        let outcome = stream.read(self.post(request, &token).map_err(without_token)?);
        *usage = usage.plus(stream.usage.unwrap_or_else(|| {
            let (input, output) = (request.input_tokens() as u64, fit::tokens(&stream.reply.text) as u64);
            ChatUsage { input, output, estimated: true, ..ChatUsage::default() }
        }));
        match outcome {
            Ok(()) => Ok(stream.reply),
            Err(failure) => Err(without_token(ChatFailure { partial: stream.reply.text, ..failure })),
        }
    }
}
