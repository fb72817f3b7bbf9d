//! Parsing an OpenAI-compatible chat completion, streamed or whole, with each server's deviations.

use std::io::{BufRead, BufReader, Read};

use serde_json::Value;
use shared::provider_error::ProviderError;
use shared::{files, ollama};

use super::ChatEndpoint;
use crate::reply::LONGEST_REPLY;
use crate::{ChatFailure, ChatReply, ChatResult, ChatUsage, Remedy};

/// The size limit of one JSON document, or of one line of a stream.
pub const LARGEST_DOCUMENT: u64 = 8 << 20;
/// A stream spends some 250 bytes on each token, reasoning included.
const LARGEST_STREAM: u64 = 128 << 20;

/// The part of one reply that has arrived so far.
#[derive(Default)]
pub struct Completion {
    pub text: String,
    pub usage: Option<ChatUsage>,
    /// The context window that the model runs with, if the server is Ollama and reported it.
    window: Option<usize>,
    refusal: String,
    finish: Option<String>,
    model: Option<String>,
    is_ollama: bool,
}

impl Completion {
    /// Reads a stream of events, or the single document of a server that does not stream.
    pub fn read(&mut self, response: impl Read, endpoint: &ChatEndpoint) -> Result<(), ChatFailure> {
        let mut reader = BufReader::new(response.take(LARGEST_STREAM));
        let (mut document, mut streamed) = (String::new(), false);
        let broke_off = || ChatFailure::transient("the reply broke off");
        while self.text.len() <= LONGEST_REPLY {
            let mut bytes = Vec::new();
            let read = (&mut reader).take(LARGEST_DOCUMENT + 1).read_until(b'\n', &mut bytes);
            let read = read.map_err(|error| anyhow::Error::from(error).root_cause().to_string());
            if read.map_err(|why| ChatFailure::transient(format!("the reply broke off: {why}")))? == 0 {
                break;
            }
            if (document.len() + bytes.len()) as u64 > LARGEST_DOCUMENT {
                return Err(ChatFailure::permanent("the reply holds more than 8 MiB in one piece"));
            }
            let line = files::decode(&bytes);
            match line.strip_prefix("data:").map(str::trim) {
                Some("[DONE]") => return Ok(()),
                Some(data) if data.starts_with('{') || data.starts_with("[{") => {
                    streamed = true;
                    // Skipping a broken chunk would lose words from the middle of the answer.
                    self.add_chunk(&serde_json::from_str(data).map_err(|_| broke_off())?, endpoint)?;
                }
                None if !streamed && !line.starts_with(':') => document += &line,
                _ => {}
            }
        }
        if streamed {
            return if self.text.len() > LONGEST_REPLY { Ok(()) } else { Err(broke_off()) };
        }
        let whole = serde_json::from_str(&document).unwrap_or(Value::Null);
        self.add_chunk(&whole, endpoint)?;
        if whole["choices"].is_array() {
            return Ok(());
        }
        let failure = ChatFailure::from(ProviderError::new(500, &document, None));
        Err(ChatFailure { reason: format!("not a chat reply: {}", failure.reason), ..failure })
    }

    fn add_chunk(&mut self, chunk: &Value, endpoint: &ChatEndpoint) -> Result<(), ChatFailure> {
        if let Some(error) = ProviderError::in_reply(chunk) {
            return Err(error.into());
        }
        let choice = &chunk["choices"][0];
        let message = if choice["delta"].is_null() { &choice["message"] } else { &choice["delta"] };
        match &message["content"] {
            Value::Array(parts) => self.text.extend(parts.iter().filter_map(|part| part["text"].as_str())),
            content => self.text.extend(content.as_str()),
        }
        self.refusal.extend(message["refusal"].as_str());
        let field = |value: &Value| value.as_str().filter(|text| !text.is_empty()).map(str::to_owned);
        self.finish = field(&choice["finish_reason"]).or(self.finish.take());
        self.model = self.model.take().or_else(|| field(&chunk["model"]));
        let usage = &chunk["usage"];
        // Servers that do not count say 0.
        if let Some(input @ 1..) = usage["prompt_tokens"].as_u64() {
            // Gemini counts thinking only in the total.
            let rest = usage["total_tokens"].as_u64().map(|total| total.saturating_sub(input));
            if let Some(output) = usage["completion_tokens"].as_u64().max(rest) {
                // These are the names that OpenAI, DeepSeek and Moonshot use.
                let cached =
                    ["/prompt_tokens_details/cached_tokens", "/prompt_cache_hit_tokens", "/cached_tokens"];
                let cached =
                    cached.iter().find_map(|field| usage.pointer(field)?.as_u64()).unwrap_or(0).min(input);
                let cost = usage["cost"].as_f64();
                self.usage = Some(ChatUsage { input, cached, output, cost, ..ChatUsage::default() });
            }
        }
        if chunk["system_fingerprint"] == "fp_ollama" && !self.is_ollama {
            self.is_ollama = true;
            // The window is asked for now, because Ollama may unload the model as soon as it has answered.
            self.window = endpoint.learn_ollama_window();
        }
        Ok(())
    }

    fn prompt_was_cut(&self, sent: u64) -> bool {
        let counted = self.usage.map(|usage| (usage.input, usage.tokens()));
        match self.window {
            Some(window) => ollama::was_cut(window as u64, sent, counted),
            None => self.is_ollama && counted.is_some_and(|(input, _)| ollama::looks_cut(sent, input)),
        }
    }

    /// The reply or the failure, given how [`Self::read`] ended and an estimate of the tokens that were `sent`.
    pub fn into_reply(self, outcome: Result<(), ChatFailure>, sent: u64) -> ChatResult {
        if self.prompt_was_cut(sent) {
            return Err(ChatFailure::cut_by_ollama());
        }
        match self.cut_off(outcome) {
            Ok(why) => Ok(ChatReply {
                text: self.text,
                cut_off: why.map(Into::into),
                model: self.model,
                ..ChatReply::default()
            }),
            Err(failure) => Err(ChatFailure { partial: self.text, ..failure }),
        }
    }

    /// Why the text ends early, if it does. A finish reason outweighs a stream that broke after it.
    fn cut_off(&self, outcome: Result<(), ChatFailure>) -> Result<Option<&'static str>, ChatFailure> {
        if self.text.is_empty() && !self.refusal.is_empty() {
            return Err(ChatFailure::permanent(format!("it refused: {}", self.refusal)));
        }
        let Some(finish) = self.finish.as_deref() else { return outcome.map(|()| None) };
        match finish {
            "error" | "network_error" | "insufficient_system_resource" | "abort" | "aborted" => {
                Err(ChatFailure::transient(format!("the provider failed while answering ({finish})")))
            }
            "model_context_window_exceeded" if self.text.is_empty() => Err(ChatFailure::new(
                "the prompt exceeds the context window",
                Remedy::Shorten { tool_tokens: 0 },
            )),
            "length" | "max_tokens" | "model_length" | "model_context_window_exceeded" => {
                Ok(Some("the model's output limit"))
            }
            "content_filter" | "sensitive" => Ok(Some("the provider's content filter")),
            _ => Ok(None),
        }
    }
}
