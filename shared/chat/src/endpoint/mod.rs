//! A model at an OpenAI-compatible endpoint.
//!
//! Replies are streamed, since gateways drop a connection that is silent while a model thinks.

mod completion;

use std::io::{BufReader, Read};
use std::sync::Mutex;
use std::time::Duration;

use reqwest::blocking::{Client, RequestBuilder, Response};
use serde_json::{Value, json};
use shared::http::{self, Url};
use shared::provider_error::{ErrorCause, ProviderError, without_key};
use shared::{Places, text};

use self::completion::{Completion, LARGEST_DOCUMENT};
use crate::{ChatFailure, ChatRequest, ChatResult, ChatUsage, ModelSettings, Remedy, Route, RouteInfo};

/// The time for any request but a chat call, which has its own.
pub const CHECK_DEADLINE: Duration = Duration::from_secs(10);

pub struct ChatEndpoint {
    client: Client,
    base: Url,
    key: Option<String>,
    model: String,
    max_output_tokens: Option<usize>,
    window: Option<usize>,
    ollama_window: Mutex<Option<usize>>,
    /// Whether the server would not show its list to this key.
    is_unlisted: bool,
}

impl ChatEndpoint {
    /// Asks the server for its models, which tells whether it is up and takes the key.
    pub fn connect(
        base: &Url,
        api_key: Option<&str>,
        settings: &ModelSettings,
        places: &Places,
        warnings: &mut Vec<String>,
    ) -> Result<Self, String> {
        let key = api_key.map(|key| places.secret(key)).transpose();
        let key = key.map_err(|name| format!("`apiKey` names the variable {name}, which is not set"))?;
        let client = http::client(base, CHECK_DEADLINE).map_err(|error| format!("{error:#}"))?;
        Self::connect_with(client, base, key, settings, warnings)
    }

    /// [`Self::connect`] for a caller with a `client` of its own, as for a proxy. `key` is sent as it is.
    pub fn connect_with(
        client: Client,
        base: &Url,
        key: Option<&str>,
        settings: &ModelSettings,
        warnings: &mut Vec<String>,
    ) -> Result<Self, String> {
        let mut endpoint = Self {
            key: key.map(|key| key.trim().into()),
            client,
            model: settings.model.clone(),
            max_output_tokens: settings.max_output_tokens,
            window: None,
            ollama_window: Mutex::new(None),
            is_unlisted: false,
            base: base.clone(),
        };
        let response =
            endpoint.send(endpoint.client.get(endpoint.url("models"))).map_err(|failure| failure.reason)?;
        let status = response.status();
        if status.is_success() {
            warnings.extend(endpoint.find_model(&json_of(response)));
            return Ok(endpoint);
        }
        let error = ProviderError::of_response(response);
        if status.is_redirection() || (status == 400 && error.cause == ErrorCause::BadKey) {
            return Err(endpoint.without_key(&error.message));
        }
        // A refusal of the list does not prove the key bad: Anthropic's list wants it in another header, and
        // some keys allow only chat.
        if error.cause == ErrorCause::BadKey {
            endpoint.check_key_for_chat()?;
            endpoint.is_unlisted = true;
        }
        Ok(endpoint)
    }

    /// Sends a chat request without messages, which costs nothing. A server that takes the key
    /// complains of the request instead.
    fn check_key_for_chat(&self) -> Result<(), String> {
        let post = self.client.post(self.url("chat/completions"));
        let response = self.send(post.json(&json!({ "model": self.model, "messages": [] })));
        let error = ProviderError::of_response(response.map_err(|failure| failure.reason)?);
        match error.cause {
            ErrorCause::BadKey | ErrorCause::Exhausted => Err(self.without_key(&error.message)),
            _ => Ok(()),
        }
    }

    /// Takes the model's window from the server's `list`, or gives a warning that the list lacks the model.
    fn find_model(&mut self, list: &Value) -> Option<String> {
        // The list is optional, and a server of one model takes any name for it.
        let models = list["data"].as_array().filter(|models| !models.is_empty())?;
        let wanted = bare_id(&self.model);
        let named = models.iter().find(|model| model["id"].as_str().map(bare_id) == Some(wanted));
        let ((Some(model), _) | (None, [model])) = (named, &models[..]) else {
            let ids = models.iter().filter_map(|model| model["id"].as_str()).map(bare_id);
            let near = text::nearest(wanted, ids, 1).pop().map(|near| format!("; did you mean {near}?"));
            return Some(format!("the endpoint does not list {}{}", self.model, near.unwrap_or_default()));
        };
        let fields = ["/meta/n_ctx", "/max_model_len", "/context_length", "/context_window"];
        let window = fields.iter().find_map(|field| model.pointer(field)?.as_u64());
        self.window = window.filter(|&n| n > 0).map(|n| n as usize);
        // Ollama lists the models of its own library under this owner.
        if model["owned_by"] == "library" {
            self.learn_ollama_window();
        }
        None
    }

    /// Asks Ollama for the window that it runs the model with. Ollama reports it only while the model is loaded.
    fn learn_ollama_window(&self) -> Option<usize> {
        let list = self.send(self.client.get(self.url("../api/ps"))).map(json_of).unwrap_or_default();
        let loaded = list["models"].as_array().and_then(|list| shared::ollama::window_in(list, &self.model));
        let mut known = self.ollama_window.lock().unwrap();
        *known = loaded.map(|window| window as usize).or(*known);
        *known
    }

    fn url(&self, path: &str) -> Url {
        let mut url = self.base.clone();
        let base = self.base.path().trim_end_matches('/').trim_end_matches("/chat/completions");
        url.set_path(&format!("{base}/{path}"));
        url
    }

    fn send(&self, mut request: RequestBuilder) -> Result<Response, ChatFailure> {
        if let Some(key) = &self.key {
            request = request.bearer_auth(key);
        }
        request.send().map_err(|error| {
            let server = self.base.origin().ascii_serialization();
            let cause = anyhow::Error::from(error.without_url()).root_cause().to_string();
            ChatFailure::transient(format!("cannot reach {server}: {cause}"))
        })
    }

    /// Some servers repeat the key in an error, and callers show and store our errors.
    fn without_key(&self, message: &str) -> String {
        without_key(message, self.key.as_deref(), "<hidden>")
    }

    fn post(&self, request: &ChatRequest) -> Result<Response, ChatFailure> {
        let system = Some(("system", request.system)).filter(|_| !request.system.is_empty());
        let earlier =
            request.earlier.iter().flat_map(|(prompt, answer)| [("user", &**prompt), ("assistant", answer)]);
        let messages = system.into_iter().chain(earlier).chain([("user", request.prompt)]);
        let messages: Vec<_> =
            messages.map(|(role, text)| json!({ "role": role, "content": text })).collect();
        let mut body = json!({ "model": self.model, "messages": messages, "stream": true, "stream_options": { "include_usage": true } });
        let output_limit = self.max_output_tokens.map(|limit| request.output_limit(limit));
        if let Some(limit) = output_limit {
            body["max_tokens"] = limit.into();
        }
        loop {
            let post = self.client.post(self.url("chat/completions")).timeout(request.time_left());
            let response = self.send(post.json(&body))?;
            if response.status().is_success() {
                return Ok(response);
            }
            let failure = ChatFailure::from(ProviderError::of_response(response));
            let reason = failure.reason.to_lowercase();
            let mut take = |key: &str| body.as_object_mut()?.shift_remove(key);
            // Strict servers refuse `stream_options`. OpenAI's reasoning models refuse `max_tokens`, which is
            // the only name for the limit that most other servers know.
            if reason.contains("stream_options") && take("stream_options").is_some() {
                continue;
            }
            if reason.contains("max_completion_tokens")
                && failure.remedy == Remedy::None
                && let Some(limit) = take("max_tokens")
            {
                body["max_completion_tokens"] = limit;
            } else {
                return Err(ChatFailure { output_limit: output_limit.unwrap_or(0), ..failure });
            }
        }
    }
}

impl Route for ChatEndpoint {
    fn info(&self) -> RouteInfo {
        let enforced_window = *self.ollama_window.lock().unwrap();
        let (window, is_unlisted) = (self.window, self.is_unlisted);
        RouteInfo { window, enforced_window, is_unlisted, takes_threads: true, ..RouteInfo::default() }
    }

    fn call(&self, request: &ChatRequest, usage: &mut ChatUsage) -> ChatResult {
        usage.calls += 1;
        let without_key =
            |failure: ChatFailure| ChatFailure { reason: self.without_key(&failure.reason), ..failure };
        let mut completion = Completion::default();
        let response = self.post(request).map_err(without_key)?;
        let outcome = completion.read(response, self);
        let estimate = request.estimate_usage(&completion.text);
        *usage = usage.plus(completion.usage.unwrap_or(estimate));
        completion.into_reply(outcome, estimate.input).map_err(without_key)
    }
}

/// The response's JSON document, or null if it has none.
fn json_of(response: Response) -> Value {
    serde_json::from_reader(BufReader::new(response.take(LARGEST_DOCUMENT))).unwrap_or_default()
}

/// A model's id without the prefix of Gemini's list and the suffix of Ollama's.
fn bare_id(id: &str) -> &str {
    id.trim_start_matches("models/").trim_end_matches(":latest")
}
