//! The result of one attempt: a reply without the model's reasoning, or a failure and its remedy.

use std::time::Duration;

use shared::provider_error::{ErrorCause, ProviderError};

use crate::fit::ShortenedPart;

/// A reply is cut at this many bytes, and marked as cut off.
pub const LONGEST_REPLY: usize = 1 << 20;

pub type ChatResult = Result<ChatReply, ChatFailure>;

#[derive(Debug, Default)]
pub struct ChatReply {
    pub text: String,
    /// Why the text ends before the model meant it to.
    pub cut_off: Option<String>,
    /// The model that answered, in the provider's words.
    pub model: Option<String>,
    /// The parts of the prompt that the model did not get whole.
    pub shortened: Vec<ShortenedPart>,
}

#[derive(Debug)]
pub struct ChatFailure {
    /// Why the attempt failed, in the provider's own words where it gave any.
    pub reason: String,
    pub remedy: Remedy,
    /// The text that had arrived before the failure.
    pub partial: String,
    /// The output limit of a request that was refused, or 0. Providers count it towards the request's size.
    pub output_limit: usize,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Remedy {
    /// Another attempt would fail too.
    None,
    /// Try again, after the pause that the provider asked for if it did.
    Wait(Option<Duration>),
    /// Try again after a rate limit that did not say how long it lasts.
    WaitOutRateLimit,
    /// The model takes no system message, so its text must open the prompt.
    MoveSystemMessage,
    /// The prompt was too long, with the tokens that tools had added to it.
    Shorten { tool_tokens: usize },
    /// The Pi that we run inside is gone, which is no fault of the model.
    Abort,
}

impl ChatFailure {
    pub fn new(reason: impl Into<String>, remedy: Remedy) -> Self {
        Self { reason: reason.into(), remedy, partial: String::new(), output_limit: 0 }
    }

    pub fn permanent(reason: impl Into<String>) -> Self {
        Self::new(reason, Remedy::None)
    }

    pub fn transient(reason: impl Into<String>) -> Self {
        Self::new(reason, Remedy::Wait(None))
    }

    /// This failure keeps no partial answer, since the model answered a prompt that we did not write.
    pub(crate) fn cut_by_ollama() -> Self {
        let why =
            "the server cut the prompt to its context window, which OLLAMA_CONTEXT_LENGTH sets in Ollama";
        Self::new(why, Remedy::Shorten { tool_tokens: 0 })
    }
}

impl From<ProviderError> for ChatFailure {
    fn from(error: ProviderError) -> Self {
        let remedy = match error.cause {
            ErrorCause::TooLong => Remedy::Shorten { tool_tokens: 0 },
            ErrorCause::SystemMessage => Remedy::MoveSystemMessage,
            ErrorCause::RateLimit if error.wait.is_none() => Remedy::WaitOutRateLimit,
            ErrorCause::RateLimit | ErrorCause::Busy => Remedy::Wait(error.wait),
            ErrorCause::BadKey | ErrorCause::Exhausted | ErrorCause::Other => Remedy::None,
        };
        Self::new(error.message, remedy)
    }
}

fn without_reasoning(text: &str) -> &str {
    for (open, close) in [("<think>", "</think>"), ("<thinking>", "</thinking>")] {
        let (thoughts, answer) = text.split_once(close).unwrap_or((text, ""));
        // Some chat templates write the opening tag themselves, so a lone closing tag ends the reasoning. A
        // reply that merely discusses these tags has both of them, or quotes them in a code block.
        let opened_by_template =
            thoughts.ends_with('\n') && !thoughts.contains(open) && thoughts.matches("```").count() % 2 == 0;
        if text.starts_with(open) || opened_by_template {
            return answer;
        }
    }
    text
}

/// A reply without the model's private reasoning, and within the limit. An empty one is a failure.
pub fn clean(mut reply: ChatReply) -> ChatResult {
    let mut text = reply.text.trim_start_matches('\u{feff}').trim();
    let had_text = !text.is_empty();
    text = without_reasoning(text).trim();
    if text.len() > LONGEST_REPLY {
        text = &text[..text.floor_char_boundary(LONGEST_REPLY)];
        reply.cut_off = Some("longer than 1 MiB".into());
    }
    reply.text = text.into();
    match &reply.cut_off {
        _ if !reply.text.is_empty() => Ok(reply),
        Some(why) => Err(ChatFailure::permanent(format!("no answer before it was cut off: {why}"))),
        None if had_text => Err(ChatFailure::transient("the reply was all reasoning, with no answer")),
        None => Err(ChatFailure::transient("the reply was empty")),
    }
}
