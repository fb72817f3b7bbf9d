//! Folds Traditional Chinese into Simplified, character by character, so that each script finds the other.

use std::borrow::Cow;
use std::sync::atomic::{AtomicU32, Ordering};

const FIRST: usize = 0x4e00;
/// The Simplified form of each common character that has been met, or zero. Indexing asks for millions.
static KNOWN: [AtomicU32; 0xa000 - FIRST] = [const { AtomicU32::new(0) }; _];

fn simplified_character(c: char) -> char {
    let Some(known) = KNOWN.get((c as usize).wrapping_sub(FIRST)) else { return c };
    if known.load(Ordering::Relaxed) == 0 {
        let simple = fast2s::convert(c.encode_utf8(&mut [0; 4])).chars().next().unwrap_or(c);
        known.store(simple.into(), Ordering::Relaxed);
    }
    char::from_u32(known.load(Ordering::Relaxed)).unwrap_or(c)
}

pub fn simplified(text: &str) -> Cow<'_, str> {
    if text.chars().all(|c| simplified_character(c) == c) {
        text.into()
    } else {
        text.chars().map(simplified_character).collect()
    }
}
