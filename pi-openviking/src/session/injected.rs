//! Finds the blocks that we or Pi put into the text of a message.

use std::borrow::Cow;
use std::ops::Range;

/// How their opening tags begin.
const TAGS: [&str; 3] = ["openviking-context", "openviking-checkpoint", "skill name="];

/// The byte range of each block, with its tags.
pub fn blocks(text: &str) -> Vec<Range<usize>> {
    let (mut blocks, mut tags) = (Vec::<Range<usize>>::new(), TAGS.to_vec());
    for at in memchr::memchr_iter(b'<', text.as_bytes()) {
        let (rest, is_outside) = (&text[at + 1..], blocks.last().is_none_or(|last| at >= last.end));
        let Some(which) = tags.iter().position(|name| is_outside && rest.starts_with(name)) else {
            continue;
        };
        let closing = format!("</{}>", tags[which].trim_end_matches(" name="));
        if let Some(end) = rest.find(&closing) {
            blocks.push(at..at + 1 + end + closing.len());
        } else {
            tags.remove(which);
        }
    }
    blocks
}

pub fn without_blocks(text: &str) -> Cow<'_, str> {
    let (mut kept, mut copied) = (String::new(), 0);
    for block in blocks(text) {
        kept.push_str(&text[copied..block.start]);
        copied = block.end;
    }
    if copied == 0 { text.into() } else { (kept + &text[copied..]).into() }
}
