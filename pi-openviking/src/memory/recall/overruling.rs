//! Whether a later memory overrules what was said in a past session.
//!
//! No model is there to judge a contradiction, so a text is held back as soon as a later memory is on its subject.
//! That errs on the safe side: the memory is given instead, and a search still finds the text. In each function,
//! `time` is when the turn that said `text` ended.

use anyhow::Result;

use crate::memory::store::{MatchFilter, MemoryIndex};
use crate::memory::{Memory, TextFingerprint};

/// The share of a memory's words that puts a text on its subject.
const SAME_SUBJECT: f32 = 0.33;
const COMPARED: usize = 6;

/// Whether `memory` was stored or retired after `time`.
fn is_later(memory: &Memory, time: &str) -> bool {
    if memory.retired {
        memory.retired_at.as_deref().is_none_or(|at| at > time)
    } else {
        *memory.date > *time
    }
}

/// Whether much of the short text `statement` is among what was `said`.
fn is_on_subject(statement: &TextFingerprint, said: &TextFingerprint) -> bool {
    statement.shared_stems(said) >= 2 && statement.share_in(said) >= SAME_SUBJECT
}

/// Whether either of two texts is on the subject of the other.
pub fn share_subject(one: &TextFingerprint, other: &TextFingerprint) -> bool {
    is_on_subject(one, other) || is_on_subject(other, one)
}

/// A memory that says what `text` does, and has been retired since.
pub fn retired_since(index: &MemoryIndex, text: &str, time: &str) -> Result<Option<Memory>> {
    let said = TextFingerprint::of(text);
    let matches = index.matches(text, MatchFilter::Retired, COMPARED)?;
    for memory in matches.into_iter().map(|it| it.memory).filter(|it| is_later(it, time)) {
        let stems = TextFingerprint::of(&memory.text);
        // What a successor no longer says, such as the name of a dropped tool, marks a text as old by itself.
        let successor = index.current_of(memory.clone())?.map(|it| TextFingerprint::of(&it.text));
        if is_on_subject(&stems, &said)
            || successor.is_some_and(|now| stems.without(&now).shared_stems(&said) > 0)
        {
            return Ok(Some(memory));
        }
    }
    Ok(None)
}

/// A later memory on the subject of `text`. `recalled` are the memories that match the same prompt as `text`
/// does, for which one shared word is enough.
pub fn later_memory(
    index: &MemoryIndex,
    text: &str,
    time: &str,
    recalled: &[Memory],
) -> Result<Option<Memory>> {
    let (said, stems) = (TextFingerprint::of(text), |memory: &Memory| TextFingerprint::of(&memory.text));
    let similar = index.matches(text, MatchFilter::Asked, COMPARED)?.into_iter().map(|it| it.memory);
    let recalled = recalled.iter().filter(|it| stems(it).shared_stems(&said) > 0).cloned();
    Ok(recalled.chain(similar.filter(|it| is_on_subject(&stems(it), &said))).find(|it| is_later(it, time)))
}
