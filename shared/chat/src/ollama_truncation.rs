//! Detecting that Ollama cut a prompt to its window, which it does without an error.
//!
//! Its OpenAI-compatible route can neither widen the window nor forbid the cut.

use shared::ollama;

use crate::{ChatFailure, ChatUsage, Remedy};

/// Whether a prompt that we estimated at `sent` tokens lost text to a known `window`.
pub fn was_cut(window: u64, sent: u64, usage: Option<ChatUsage>) -> bool {
    let Some(usage) = usage else { return sent > window };
    let beyond_half = usage.input.checked_sub(window / 2);
    if sent <= window - window / 4 {
        // A prompt that was fitted to the window is cut only if our estimate was far too low, so only the
        // exact counts that Ollama's defaults give are taken as a cut.
        return ollama::fills(window, usage.input) || matches!(beyond_half, Some(2 | 3));
    }
    // An answer that reaches the window's end pushes the prompt out too.
    ollama::fills(window, usage.tokens()) || matches!(beyond_half, Some(..=ollama::MOST_ABOVE_HALF))
}

/// As [`was_cut`] for an unknown window. A wrong guess discards an answer, so the window must be a
/// power of two, as Ollama's own defaults are.
pub fn looks_cut(sent: u64, counted: u64) -> bool {
    // Our estimate errs on the high side, so a count that is a little lower proves nothing.
    (1023..sent * 4 / 5).contains(&counted)
        && ollama::window_if_cut(counted).is_some_and(u64::is_power_of_two)
}

/// The failure keeps no partial answer, since the model answered a prompt that we did not write.
pub fn failure() -> ChatFailure {
    let reason =
        "the server cut the prompt to its context window, which OLLAMA_CONTEXT_LENGTH sets in Ollama";
    ChatFailure::new(reason, Remedy::Shorten { tool_tokens: 0 })
}
