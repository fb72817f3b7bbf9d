//! Telling that Ollama cut a prompt to its window, which it does without an error.
//!
//! Its OpenAI-compatible route can neither widen the window nor forbid the cut. It keeps the first few
//! tokens and the end, and bills what it kept: the whole window or, in newer versions, half of it.

use super::{Failure, Remedy, Usage};

/// Whether a prompt that we estimated at `sent` tokens lost text to a known `window`.
pub fn was_cut(window: u64, sent: u64, bill: Option<Usage>) -> bool {
    let Some(bill) = bill else { return sent > window };
    // Half of the tokens kept from the start are billed too: 4 or 5 of them, or up to 32 if the model says so.
    let beyond_half = bill.input.checked_sub(window / 2);
    if sent <= window - window / 4 {
        // A prompt that was fitted to the window is cut only if our estimate was far too low.
        return bill.input >= window - 1 || matches!(beyond_half, Some(2 | 3));
    }
    // An answer that reaches the window's end pushes the prompt out too.
    bill.tokens() >= window - 1 || matches!(beyond_half, Some(..=16))
}

/// As [`was_cut`] for an unknown window, which is a power of two unless the user chose otherwise.
pub fn looks_cut(sent: u64, billed: u64) -> bool {
    // Our estimate errs on the high side, so a bill that is a little lower proves nothing.
    (1023..sent * 4 / 5).contains(&billed) && (billed + 1) - (1 << (billed + 1).ilog2()) <= 5
}

/// It holds no partial answer, since those words answer a prompt that we did not write.
pub fn failure() -> Failure {
    let reason =
        "the server cut the prompt to its context window, which OLLAMA_CONTEXT_LENGTH sets in Ollama";
    Failure::new(reason, Remedy::Shorten { read: 0 })
}
