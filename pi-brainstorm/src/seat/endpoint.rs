//! A seat at an OpenAI-compatible endpoint.
//!
//! Replies are streamed, since gateways drop a connection that is silent while a model thinks.

use std::io::{BufRead, BufReader, Read};
use std::time::Duration;

use reqwest::blocking::{Client, RequestBuilder, Response};
use serde_json::{Value, json};
use shared::http::{self, Url};
use shared::{Observer, Places, files, text};

use super::{Failure, LONGEST_REPLY, Remedy, Reply, Request, Route, Usage};
use crate::config::Participant;

const CHECK_DEADLINE: Duration = Duration::from_secs(10);
/// A stream spends some 250 bytes on each token, reasoning included.
const LARGEST_RESPONSE: u64 = 128 << 20;
/// How OpenAI, vLLM, llama.cpp, LM Studio, Ollama and the large gateways say "too long".
const OVERFLOW: [&str; 8] = [
    "context length",
    "context_length",
    "context size",
    "context window",
    "too long",
    "too many tokens",
    "reduce the length",
    "token limit",
];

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
            serde_json::from_reader(BufReader::new(response.take(LARGEST_RESPONSE))).unwrap_or_default();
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
            let cause = anyhow::Error::from(error.without_url()).root_cause().to_string();
            Failure::new(
                format!("cannot reach {}: {cause}", self.base.origin().ascii_serialization()),
                Remedy::Wait(None),
            )
        })
    }

    /// The server's own words for an error. Some repeat the key, which must not reach the record.
    fn complaint(&self, body: &Value) -> String {
        let message = ["/error/message", "/0/error/message", "/error", "/message", "/detail", ""]
            .iter()
            .find_map(|place| body.pointer(place)?.as_str())
            .map_or_else(|| body.to_string(), str::to_owned);
        let key = self.key.as_deref().filter(|key| key.len() >= 8);
        key.map_or_else(|| message.clone(), |key| message.replace(key, "<hidden>"))
    }

    fn refusal(&self, response: Response) -> Failure {
        let status = response.status();
        let wait = response.headers().get("retry-after").and_then(|wait| wait.to_str().ok()?.parse().ok());
        let body = files::read_limited(response, 1 << 20, "the error").unwrap_or_default();
        let body = files::decode(&body);
        let reason = self.complaint(&serde_json::from_str(&body).unwrap_or_else(|_| json!(body)));
        let remedy = remedy(status.as_u16().into(), &body, wait.map(Duration::from_secs));
        Failure::new(
            format!(
                "HTTP {}: {}",
                status.as_u16(),
                // A gateway's error page says no more than its status.
                if reason.trim().is_empty() || reason.trim_start().starts_with('<') {
                    status.canonical_reason().unwrap_or_default()
                } else {
                    &reason
                }
            ),
            remedy,
        )
    }

    fn post(&self, request: &Request) -> Result<Response, Failure> {
        let messages = json!([{ "role": "system", "content": request.system }, { "role": "user", "content": request.prompt }]);
        let mut body = json!({ "model": self.model, "messages": messages, "stream": true, "stream_options": { "include_usage": true } });
        if let Some(limit) = self.max_output_tokens {
            // OpenAI's reasoning models refuse the old name, and most other servers know no other.
            let name = if self.base.host_str() == Some("api.openai.com") {
                "max_completion_tokens"
            } else {
                "max_tokens"
            };
            body[name] = limit.into();
        }
        loop {
            let response = self.send(
                self.client.post(self.url("chat/completions")).json(&body).timeout(request.time_left()),
            )?;
            if response.status().is_success() {
                return Ok(response);
            }
            let failure = self.refusal(response);
            let reason = failure.reason.to_lowercase();
            // Strict servers refuse the field that asks for the bill, and some chat templates a system message.
            if reason.contains("stream_options") && body.get("stream_options").is_some() {
                body.as_object_mut().map(|body| body.shift_remove("stream_options"));
            } else if reason.contains("system role") && body["messages"][0]["role"] == "system" {
                body["messages"] = json!([{ "role": "user", "content": format!("{}\n\n{}", request.system, request.prompt) }]);
            } else {
                return Err(failure);
            }
        }
    }

    /// Reads a stream of events, or the single document of a server that does not stream.
    fn receive(&self, response: Response, received: &mut Received) -> Result<(), Failure> {
        let broken =
            |error: std::io::Error| Failure::new(format!("the reply broke off: {error}"), Remedy::Wait(None));
        let mut reader = BufReader::new(response.take(LARGEST_RESPONSE));
        let (mut line, mut document) = (Vec::new(), Vec::new());
        while received.text.len() <= LONGEST_REPLY && reader.read_until(b'\n', &mut line).map_err(broken)? > 0
        {
            match line.strip_prefix(b"data:").map(<[u8]>::trim_ascii) {
                Some(b"[DONE]") => return Ok(()),
                Some(data) => self.absorb(&serde_json::from_slice(data).unwrap_or_default(), received)?,
                None => document.extend(&line),
            }
            line.clear();
        }
        if let Ok(whole) = serde_json::from_slice(&document) {
            return self.absorb(&whole, received);
        }
        match received.text.len() {
            _ if received.finish.is_some() => Ok(()),
            0 => Err(Failure::new(
                format!("not a chat reply: {}", self.complaint(&json!(files::decode(&document)))),
                Remedy::Wait(None),
            )),
            1..=LONGEST_REPLY => Err(Failure::new("the reply broke off", Remedy::Wait(None))),
            _ => Ok(()),
        }
    }

    fn absorb(&self, chunk: &Value, received: &mut Received) -> Result<(), Failure> {
        if !chunk["error"].is_null() {
            let reason = self.complaint(chunk);
            // Gateways that have already sent 200 put the real status here.
            let status =
                chunk["error"]["code"].as_u64().filter(|code| (400..600).contains(code)).unwrap_or(500);
            let remedy = remedy(status, &reason, None);
            return Err(Failure::new(reason, remedy));
        }
        let choice = &chunk["choices"][0];
        let message = choice.get("delta").unwrap_or(&choice["message"]);
        match &message["content"] {
            Value::Array(parts) => {
                received.text.extend(parts.iter().filter_map(|part| part["text"].as_str()));
            }
            content => received.text.extend(content.as_str().or(message["refusal"].as_str())),
        }
        let field = |value: &Value| value.as_str().filter(|text| !text.is_empty()).map(str::to_owned);
        received.finish = field(&choice["finish_reason"]).or(received.finish.take());
        received.model = received.model.take().or_else(|| field(&chunk["model"]));
        let bill = &chunk["usage"];
        if let (Some(input), Some(output)) =
            (bill["prompt_tokens"].as_u64(), bill["completion_tokens"].as_u64())
        {
            received.usage = Some(Usage { input, output, cost: bill["cost"].as_f64(), ..Usage::default() });
        }
        Ok(())
    }
}

/// What can be done about an error with this status and these words.
fn remedy(status: u64, words: &str, wait: Option<Duration>) -> Remedy {
    let words = words.to_lowercase();
    match status {
        429 if words.contains("insufficient_quota") => Remedy::None,
        413 => Remedy::Shorten { read: 0 },
        400 | 422 | 500 if OVERFLOW.iter().any(|sign| words.contains(sign)) => Remedy::Shorten { read: 0 },
        408 | 409 | 425 | 429 | 500 | 502.. => Remedy::Wait(wait),
        _ => Remedy::None,
    }
}

#[derive(Default)]
struct Received {
    text: String,
    finish: Option<String>,
    model: Option<String>,
    usage: Option<Usage>,
}

impl Route for Endpoint {
    fn window(&self) -> Option<usize> {
        self.window
    }

    fn call(&self, request: &Request, usage: &mut Usage) -> Result<Reply, Failure> {
        usage.calls += 1;
        let mut received = Received::default();
        let outcome = self.receive(self.post(request)?, &mut received);
        let Received { text, finish, model, usage: bill } = received;
        *usage += bill.unwrap_or_else(|| request.estimate(&text));
        let cut_off = match (outcome, finish.as_deref()) {
            (Err(failure), None) => return Err(Failure { partial: text, ..failure }),
            (_, Some("error")) => {
                return Err(Failure {
                    partial: text,
                    ..Failure::new("the provider failed while answering", Remedy::Wait(None))
                });
            }
            (_, Some("length")) => Some("the model's output limit".into()),
            (_, Some("content_filter")) => Some("the provider's content filter".into()),
            _ => None,
        };
        Ok(Reply { text, cut_off, model })
    }
}
