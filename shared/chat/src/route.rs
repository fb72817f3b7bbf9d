//! The interface between the retry loop and one way to reach a model.

use std::time::{Duration, Instant};

use crate::{ChatResult, ChatUsage, fit};

pub trait Route: Send + Sync {
    /// Makes one attempt, and adds what it cost to `usage` even if it fails.
    fn call(&self, request: &ChatRequest, usage: &mut ChatUsage) -> ChatResult;

    fn info(&self) -> RouteInfo {
        RouteInfo::default()
    }
}

/// What a route knows about its model at present.
#[derive(Default)]
pub struct RouteInfo {
    pub window: Option<usize>,
    /// The window that the server is known to cut prompts to, whatever the settings say.
    pub enforced_window: Option<usize>,
    /// The tokens of the window that neither the prompt nor the answer may use.
    pub reserved_tokens: usize,
    /// Whether no list of models confirms this one, so that only a call can tell that it exists.
    pub is_unlisted: bool,
    /// Whether the route sends [`ChatRequest::earlier`]. If not, a whole thread comes as one prompt.
    pub takes_threads: bool,
    /// Dollars per million input tokens.
    pub input_price: Option<f64>,
}

/// One attempt, with a prompt that already fits the window.
pub struct ChatRequest<'a> {
    pub system: &'a str,
    /// The prompts and answers of this thread so far, oldest first.
    pub earlier: &'a [(String, &'a str)],
    pub prompt: &'a str,
    /// As in [`crate::Prompt`].
    pub thread_id: Option<&'a str>,
    /// Whether the model may use the route's tools.
    pub tools: bool,
    /// Tokens that tool results may add to the prompt.
    pub tool_tokens: usize,
    /// Tokens that are kept free for the answer.
    pub answer_tokens: usize,
    /// The window, if it has proved smaller than it was said to be. The output limit must fit in it too.
    pub narrowed_window: Option<usize>,
    pub deadline: Instant,
}

impl ChatRequest<'_> {
    pub fn time_left(&self) -> Duration {
        self.deadline.saturating_duration_since(Instant::now())
    }

    /// `limit`, lowered to what the prompt leaves of a narrowed window.
    pub fn output_limit(&self, limit: usize) -> usize {
        self.narrowed_window.map_or(limit, |_| limit.min(self.tool_tokens + self.answer_tokens))
    }

    pub fn input_tokens(&self) -> usize {
        let earlier = self.earlier.iter().map(|(prompt, answer)| fit::tokens(prompt) + fit::tokens(answer));
        fit::tokens(self.system) + earlier.sum::<usize>() + fit::tokens(self.prompt)
    }

    /// The usage to count when the provider reports none.
    pub(crate) fn estimate_usage(&self, reply: &str) -> ChatUsage {
        let (input, output) = (self.input_tokens() as u64, fit::tokens(reply) as u64);
        ChatUsage { input, output, estimated: true, ..ChatUsage::default() }
    }
}
