//! Reading what an OpenAI-compatible server answers, in the dialects that servers speak.

use std::io::{BufRead, BufReader, Read};
use std::time::Duration;

use serde_json::{Value, json};
use shared::files;

use super::{Failure, LONGEST_REPLY, Remedy, Reply, Usage};

/// The most that is held of one JSON document, or of one line of a stream.
pub const LARGEST_DOCUMENT: u64 = 8 << 20;
/// A stream spends some 250 bytes on each token, reasoning included.
const LARGEST_STREAM: u64 = 128 << 20;
/// How OpenAI, Gemini, xAI, Qwen, GLM, local servers and the large gateways say "too long".
const OVERFLOW: [&str; 12] = [
    "context length",
    "context_length",
    "context size",
    "context window",
    "too long",
    "too many tokens",
    "reduce the length",
    "token limit",
    "input token count",
    "input length",
    "prompt length",
    "exceeds max length",
];

/// The server's own words for an error.
pub fn complaint(body: &Value) -> String {
    ["/error/message", "/0/error/message", "/error", "/message", "/detail", "/base_resp/status_msg", ""]
        .iter()
        .find_map(|place| body.pointer(place)?.as_str())
        .map_or_else(|| body.to_string(), str::to_owned)
}

/// What can be done about an error with this status and these words.
pub fn remedy(status: u64, words: &str, wait: Option<Duration>) -> Remedy {
    let words = words.to_lowercase();
    match status {
        413 => Remedy::Shorten { read: 0 },
        400 | 422 | 500 if OVERFLOW.iter().any(|sign| words.contains(sign)) => Remedy::Shorten { read: 0 },
        _ if shared::http::is_passing(status, &words) => Remedy::Wait(wait),
        _ => Remedy::None,
    }
}

fn again(reason: impl Into<String>) -> Failure {
    Failure::new(reason, Remedy::Wait(None))
}

/// What has arrived of one reply.
#[derive(Default)]
pub struct Completion {
    pub text: String,
    pub usage: Option<Usage>,
    refusal: String,
    finish: Option<String>,
    model: Option<String>,
    is_ollama: bool,
}

impl Completion {
    /// Reads a stream of events, or the single document of a server that does not stream.
    pub fn read(&mut self, response: impl Read) -> Result<(), Failure> {
        let mut reader = BufReader::new(response.take(LARGEST_STREAM));
        let (mut document, mut streamed) = (String::new(), false);
        while self.text.len() <= LONGEST_REPLY {
            let mut bytes = Vec::new();
            let read = (&mut reader).take(LARGEST_DOCUMENT + 1).read_until(b'\n', &mut bytes);
            if read.map_err(|error| {
                again(format!("the reply broke off: {}", anyhow::Error::from(error).root_cause()))
            })? == 0
            {
                break;
            }
            if (document.len() + bytes.len()) as u64 > LARGEST_DOCUMENT {
                return Err(Failure::new("the reply holds more than 8 MiB in one piece", Remedy::None));
            }
            let line = files::decode(&bytes);
            match line.strip_prefix("data:").map(str::trim) {
                Some("[DONE]") => return Ok(()),
                Some(data) if data.starts_with('{') => {
                    streamed = true;
                    // To pass over a piece would lose words from the middle of the answer.
                    self.absorb(&serde_json::from_str(data).map_err(|_| again("the reply broke off"))?)?;
                }
                None if !streamed && !line.starts_with(':') => document += &line,
                _ => {}
            }
        }
        if streamed {
            return if self.text.len() > LONGEST_REPLY { Ok(()) } else { Err(again("the reply broke off")) };
        }
        let whole = serde_json::from_str(&document).unwrap_or_else(|_| json!(document));
        self.absorb(&whole)?;
        if whole["choices"].is_array() {
            Ok(())
        } else {
            Err(again(format!("not a chat reply: {}", complaint(&whole))))
        }
    }

    fn absorb(&mut self, chunk: &Value) -> Result<(), Failure> {
        if !chunk["error"].is_null() {
            let reason = complaint(chunk);
            // Gateways that have already sent 200 put the real status here.
            let status =
                chunk["error"]["code"].as_u64().filter(|code| (400..600).contains(code)).unwrap_or(500);
            return Err(Failure::new(&reason, remedy(status, &reason, None)));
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
        self.is_ollama |= chunk["system_fingerprint"] == "fp_ollama";
        let bill = &chunk["usage"];
        // Servers that do not count say 0.
        if let (Some(input @ 1..), Some(output)) =
            (bill["prompt_tokens"].as_u64(), bill["completion_tokens"].as_u64())
        {
            self.usage = Some(Usage { input, output, cost: bill["cost"].as_f64(), ..Usage::default() });
        }
        Ok(())
    }

    /// Ollama drops the start of a prompt that exceeds its window. The only sign is that it then bills
    /// about the window, or half of it, which is a power of two unless the user chose otherwise.
    fn lost_its_start(&self, sent: u64) -> bool {
        let read = self.usage.map_or(0, |usage| usage.input);
        self.is_ollama && (1024..sent * 4 / 5).contains(&read) && (read + 1) - (1 << (read + 1).ilog2()) <= 5
    }

    /// What it comes to, given how [`Self::read`] ended and an estimate of the tokens that were `sent`.
    pub fn into_reply(self, outcome: Result<(), Failure>, sent: u64) -> Result<Reply, Failure> {
        let cut_off = match (outcome, self.finish.as_deref()) {
            _ if self.lost_its_start(sent) => {
                Err(Failure::new("the server read only the end of the prompt", Remedy::Shorten { read: 0 }))
            }
            _ if self.text.is_empty() && !self.refusal.is_empty() => {
                Err(Failure::new(format!("it refused: {}", self.refusal), Remedy::None))
            }
            (Err(failure), None) => Err(failure),
            (
                _,
                Some(
                    why @ ("error" | "network_error" | "insufficient_system_resource" | "abort" | "aborted"),
                ),
            ) => Err(again(format!("the provider failed while answering ({why})"))),
            (_, Some("model_context_window_exceeded")) if self.text.is_empty() => {
                Err(Failure::new("the prompt exceeds the context window", Remedy::Shorten { read: 0 }))
            }
            (_, Some("length" | "max_tokens" | "model_length" | "model_context_window_exceeded")) => {
                Ok(Some("the model's output limit".into()))
            }
            (_, Some("content_filter" | "sensitive")) => Ok(Some("the provider's content filter".into())),
            _ => Ok(None),
        };
        match cut_off {
            Ok(cut_off) => Ok(Reply { text: self.text, cut_off, model: self.model }),
            Err(failure) => Err(Failure { partial: self.text, ..failure }),
        }
    }
}
