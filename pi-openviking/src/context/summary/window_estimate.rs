//! Estimating a model's context window, and noticing when it truncated a request.
//!
//! Most providers refuse a request that is too long. Ollama cuts it and answers as if nothing had
//! happened, but it reports the tokens that it kept, and that count is the same for every request it cuts.

use serde::{Deserialize, Serialize};
use shared::ollama;

use crate::openviking::client::TokenUsage;

/// The limit in bytes while the window is unknown. A default archive fits, with the notes on earlier ones.
const LONGEST_REQUEST: usize = 280_000;
/// A shorter request would hold little but the instructions.
const SHORTEST_REQUEST: usize = 1500;
/// The size of the prompt that OpenViking wraps around a request.
const TEMPLATE_TOKENS: u64 = 1000;
/// This is about right for code and for Chinese. Denser text is noticed, and sent again in shorter parts.
const BYTES_PER_TOKEN: u64 = 3;
/// A provider that reports fewer tokens is not really counting, since the template alone is longer.
const LEAST_REAL_COUNT: u64 = 256;
/// A model that has read the postscript counts at least this many tokens more.
pub const POSTSCRIPT_TOKENS: u64 = 10;

/// What is saved of a request, so that its answer can be judged later.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct SentRequest {
    pub bytes: usize,
    /// A low estimate of its tokens. Few tokenizers would count fewer.
    least_tokens: u64,
    /// If the request was sent again with a postscript, the tokens that the model counted without that.
    doubted_count: Option<u64>,
}

impl SentRequest {
    pub fn of(request: &str, doubted_count: Option<u64>) -> Self {
        let tenths = request.chars().map(|c| if c.len_utf8() < 3 { 2 } else { 5 }).sum::<u64>();
        Self { bytes: request.len(), least_tokens: tenths / 10 + TEMPLATE_TOKENS * 3 / 4, doubted_count }
    }
}

#[derive(Debug, PartialEq, Eq)]
pub enum TruncationVerdict {
    Read,
    /// The count looks like that of a cut request. Sending the request again with a postscript settles it.
    Doubtful,
    /// The model cut the request.
    Cut,
    /// The answer seems to have reached the end of the window. That may be chance, or one wordy answer.
    Full,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct WindowEstimate {
    /// The most bytes that a request may have.
    pub limit: usize,
    /// How many tokens the request and the answer may have together.
    pub tokens: Option<u64>,
    /// The prompt tokens that the model reports for any request that it has cut.
    cut_count: Option<u64>,
}

impl Default for WindowEstimate {
    fn default() -> Self {
        Self { limit: LONGEST_REQUEST, tokens: None, cut_count: None }
    }
}

impl WindowEstimate {
    /// The estimate for a window of `tokens`, of which a quarter is left for the answer.
    fn of(tokens: u64) -> Self {
        let bytes = (tokens - tokens / 4).saturating_sub(TEMPLATE_TOKENS).saturating_mul(BYTES_PER_TOKEN);
        let limit = usize::try_from(bytes).unwrap_or(usize::MAX).clamp(SHORTEST_REQUEST, LONGEST_REQUEST);
        Self { limit, tokens: Some(tokens), cut_count: None }
    }

    /// Replaces the estimate if the provider states a window of another size.
    pub fn with_stated(self, tokens: Option<u64>) -> Self {
        tokens.filter(|_| tokens != self.tokens).map_or(self, Self::of)
    }

    /// Whether the model read all of a request, by the tokens that it reports.
    pub fn judge(&mut self, sent: SentRequest, usage: TokenUsage) -> TruncationVerdict {
        let count = usage.prompt_tokens;
        if count < LEAST_REAL_COUNT {
            return TruncationVerdict::Read;
        }
        if sent.doubted_count.is_some_and(|before| count < before.saturating_add(POSTSCRIPT_TOKENS)) {
            *self = Self::of(ollama::window_if_cut(count).unwrap_or(count));
            self.cut_count = Some(count);
        }
        if self.cut_count == Some(count) {
            return TruncationVerdict::Cut;
        }
        // At the end of the window an answer is broken off, or goes on without the start of the request.
        let total = count.saturating_add(usage.completion_tokens);
        let may_be_a_window = total >= 4095 && matches!(total % 1024, 0 | 1023);
        if self.tokens.map_or(may_be_a_window, |window| ollama::fills(window, total)) {
            return TruncationVerdict::Full;
        }
        let looks_cut = count < sent.least_tokens || ollama::window_if_cut(count).is_some();
        let is_doubtful = looks_cut && sent.doubted_count.is_none();
        if is_doubtful { TruncationVerdict::Doubtful } else { TruncationVerdict::Read }
    }

    /// The limit to try after a request of `bytes` was too long.
    pub fn shorter_than(&self, bytes: usize) -> usize {
        let shorter = if self.tokens.is_some() { bytes / 3 * 2 } else { bytes / 2 };
        self.limit.min(shorter).max(SHORTEST_REQUEST)
    }
}
