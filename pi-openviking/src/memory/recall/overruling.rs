//! Whether a later memory overrules what was said in a past session.
//!
//! No model is there to judge a contradiction, so a turn is held back as soon as a later memory is on its subject.
//! That errs on the safe side: the memory is given instead, and a search still finds the turn.

use anyhow::Result;

use crate::memory::store::{MatchFilter, MemoryIndex};
use crate::memory::{Memory, TextFingerprint};

/// The share of a memory's words that puts a turn on its subject.
const SAME_SUBJECT: f32 = 0.4;
const COMPARED: usize = 6;

/// `time` is when the turn that said `text` ended. `recalled` are the memories that match the same prompt as the
/// turn does, for which one shared word is enough.
pub fn is_overruled(index: &MemoryIndex, text: &str, time: &str, recalled: &[Memory]) -> Result<bool> {
    let said = TextFingerprint::of(text);
    let is_later = |memory: &Memory| match memory.retired {
        true => memory.retired_at.as_deref().is_none_or(|at| at > time),
        false => *memory.date > *time,
    };
    let shares_a_word = |memory: &Memory| TextFingerprint::of(&memory.text).shared_stems(&said) > 0;
    if recalled.iter().any(|memory| is_later(memory) && shares_a_word(memory)) {
        return Ok(true);
    }
    for filter in [MatchFilter::Retired, MatchFilter::Asked] {
        for memory in index.matches(text, filter, COMPARED)?.into_iter().map(|it| it.memory).filter(is_later)
        {
            let stems = TextFingerprint::of(&memory.text);
            // What a successor no longer says, such as the name of a dropped tool, marks a turn as old by itself.
            let successor = index.current_of(memory)?.map(|it| TextFingerprint::of(&it.text));
            let has_dropped_word = successor.is_some_and(|now| stems.without(&now).shared_stems(&said) > 0);
            if has_dropped_word || (stems.shared_stems(&said) >= 2 && stems.share_in(&said) >= SAME_SUBJECT) {
                return Ok(true);
            }
        }
    }
    Ok(false)
}
