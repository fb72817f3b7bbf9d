//! A seat at an OpenAI-compatible endpoint.
//!
//! Replies are streamed, since gateways drop a connection that is silent while a model thinks.

use std::io::{BufReader, Read};
use std::time::Duration;

use reqwest::blocking::{Client, RequestBuilder, Response};
use serde_json::{Value, json};
use shared::http::{self, Url};
use shared::{Observer, Places, files, text};

use super::completion::{Completion, LARGEST_DOCUMENT, complaint, remedy};
use super::{Failure, Remedy, Reply, Request, Route, Usage};
use crate::config::Participant;

const CHECK_DEADLINE: Duration = Duration::from_secs(10);

pub struct Endpoint {
    client: Client,
    base: Url,
    key: Option<String>,
    model: String,
    max_output_tokens: Option<usize>,
    window: Option<usize>,
}

impl Endpoint {
    /// Asks the server for its models, which tells whether it is up and takes the key.
    pub fn connect(
        participant: &Participant,
        places: &Places,
        observer: &dyn Observer,
    ) -> Result<Box<dyn Route>, String> {
        let access = &participant.access;
        let base = access.base_url.clone().ok_or("your config no longer gives its `baseUrl`")?;
        let key = access.api_key.as_deref().map(|key| places.secret(key)).transpose();
        let mut endpoint = Self {
            key: key
                .map_err(|name| format!("`apiKey` names the variable {name}, which is not set"))?
                .map(|key| key.trim().into()),
            client: http::client(&base, CHECK_DEADLINE).map_err(|error| format!("{error:#}"))?,
            model: participant.model.clone(),
            max_output_tokens: access.max_output_tokens,
            window: None,
            base,
        };
        let response =
            endpoint.send(endpoint.client.get(endpoint.url("models"))).map_err(|failure| failure.reason)?;
        if response.status() == 401 || response.status().is_redirection() {
            return Err(endpoint.refusal(response).reason);
        }
        // The list is optional, and a server of one model takes any name for it.
        let list: Value =
            serde_json::from_reader(BufReader::new(response.take(LARGEST_DOCUMENT))).unwrap_or_default();
        let models = list["data"].as_array().map(Vec::as_slice).unwrap_or_default();
        let named = |model: &&Value| {
            model["id"]
                .as_str()
                .is_some_and(|id| id == endpoint.model || id.strip_suffix(":latest") == Some(&endpoint.model))
        };
        match (models.iter().find(named), models) {
            (Some(model), _) | (None, [model]) => {
                let places = ["/meta/n_ctx", "/max_model_len", "/context_length", "/context_window"];
                endpoint.window = places
                    .iter()
                    .find_map(|place| model.pointer(place)?.as_u64())
                    .filter(|&n| n > 0)
                    .map(|n| n as usize);
            }
            (None, []) => {}
            (None, _) => {
                let near =
                    text::nearest(&endpoint.model, models.iter().filter_map(|model| model["id"].as_str()), 1);
                let near = near.first().map(|near| format!("; did you mean {near}?")).unwrap_or_default();
                observer.warn(&format!(
                    "{}: the endpoint does not list {}{near}",
                    participant.display_name, endpoint.model
                ));
            }
        }
        Ok(Box::new(endpoint))
    }

    fn url(&self, path: &str) -> Url {
        let mut url = self.base.clone();
        let base = self.base.path().trim_end_matches('/').trim_end_matches("/chat/completions");
        url.set_path(&format!("{base}/{path}"));
        url
    }

    fn send(&self, mut request: RequestBuilder) -> Result<Response, Failure> {
        if let Some(key) = &self.key {
            request = request.bearer_auth(key);
        }
        request.send().map_err(|error| {
            let server = self.base.origin().ascii_serialization();
            let cause = anyhow::Error::from(error.without_url()).root_cause().to_string();
            Failure::new(format!("cannot reach {server}: {cause}"), Remedy::Wait(None))
        })
    }

    /// Some servers repeat the key in an error, and it must not reach the record.
    fn without_key(&self, words: &str) -> String {
        let key = self.key.as_deref().filter(|key| key.len() >= 8);
        key.map_or_else(|| words.into(), |key| words.replace(key, "<hidden>"))
    }

    fn refusal(&self, response: Response) -> Failure {
        let status = response.status();
        let wait = http::asked_wait(|name| response.headers().get(name)?.to_str().ok());
        let body = files::read_limited(response, 1 << 20, "the error").unwrap_or_default();
        let body = files::decode(&body);
        let mut reason =
            self.without_key(&complaint(&serde_json::from_str(&body).unwrap_or_else(|_| json!(body))));
        // A gateway's error page says no more than its status.
        if reason.trim().is_empty() || reason.trim_start().starts_with('<') {
            reason = status.canonical_reason().unwrap_or_default().into();
        }
        Failure::new(
            format!("HTTP {}: {reason}", status.as_u16()),
            remedy(status.as_u16().into(), &body, wait),
        )
    }

    fn post(&self, request: &Request) -> Result<Response, Failure> {
        let messages = json!([{ "role": "system", "content": request.system }, { "role": "user", "content": request.prompt }]);
        let mut body = json!({ "model": self.model, "messages": messages, "stream": true, "stream_options": { "include_usage": true } });
        if let Some(limit) = self.max_output_tokens {
            body["max_tokens"] = limit.into();
        }
        loop {
            let post = self.client.post(self.url("chat/completions")).timeout(request.time_left());
            let response = self.send(post.json(&body))?;
            if response.status().is_success() {
                return Ok(response);
            }
            let failure = self.refusal(response);
            let reason = failure.reason.to_lowercase();
            let mut take = |key: &str| body.as_object_mut()?.shift_remove(key);
            // Strict servers refuse the field that asks for the bill, OpenAI's reasoning models the
            // only name for the limit that most others know, and some chat templates a system message.
            if reason.contains("stream_options") && take("stream_options").is_some() {
                continue;
            }
            if reason.contains("max_completion_tokens")
                && failure.remedy == Remedy::None
                && let Some(limit) = take("max_tokens")
            {
                body["max_completion_tokens"] = limit;
            } else if reason.contains("system role") && body["messages"][0]["role"] == "system" {
                body["messages"] = json!([{ "role": "user", "content": format!("{}\n\n{}", request.system, request.prompt) }]);
            } else {
                return Err(failure);
            }
        }
    }
}

impl Route for Endpoint {
    fn window(&self) -> Option<usize> {
        self.window
    }

    fn call(&self, request: &Request, usage: &mut Usage) -> Result<Reply, Failure> {
        usage.calls += 1;
        let mut completion = Completion::default();
        let outcome = completion.read(self.post(request)?);
        let estimate = request.estimate(&completion.text);
        *usage = usage.plus(completion.usage.unwrap_or(estimate));
        completion
            .into_reply(outcome, estimate.input)
            .map_err(|failure| Failure { reason: self.without_key(&failure.reason), ..failure })
    }
}
