//! Cuts an entry's text into the passages that are ranked, each of one kind.

use std::ops::Range;

/// A passage of prose fits an excerpt whole, so that the answer is shown with the words that found it.
const PROSE_BYTES: usize = 680;
/// Code and output come in bulk, and longer passages keep their index small.
const BULK_BYTES: usize = 3000;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum PassageKind {
    Prompt,
    Reply,
    /// Thinking, a summary, or an extension's card.
    Musing,
    Error,
    Call,
    Output,
    /// No text, but the place in a file where another branch begins.
    Branch,
}

impl PassageKind {
    /// In the order of their numbers.
    pub const ALL: [Self; 7] =
        [Self::Prompt, Self::Reply, Self::Musing, Self::Error, Self::Call, Self::Output, Self::Branch];

    /// Multiplies a passage's score. Files, edits and thinking repeat the words of the one sentence that explains.
    pub fn weight(self) -> f32 {
        [1.05, 1.0, 0.8, 0.8, 0.6, 0.55, 0.0][self as usize]
    }

    /// Whether the user and the assistant said it to each other.
    pub fn is_conversation(self) -> bool {
        matches!(self, Self::Prompt | Self::Reply)
    }

    pub fn is_result(self) -> bool {
        matches!(self, Self::Error | Self::Output)
    }

    fn max_bytes(self) -> usize {
        if self.is_conversation() || self == Self::Musing { PROSE_BYTES } else { BULK_BYTES }
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Passage {
    pub kind: PassageKind,
    /// Where it is in the entry's text.
    pub bytes: Range<usize>,
}

impl Passage {
    /// This part of `text` in passages that are short enough for their kind.
    pub fn split(self, text: &str) -> impl Iterator<Item = Self> {
        let Self { kind, bytes } = self;
        split(text, bytes, kind.max_bytes(), &["\n\n", "\n", ". ", "。", " "])
            .map(move |bytes| Self { kind, bytes })
    }
}

/// The parts of an entry's text by which the forgotten list knows it. Stored lists depend on where these end.
pub fn forgettable_parts(text: &str) -> impl Iterator<Item = Range<usize>> {
    split(text, 0..text.len(), 3000, &["\n", " "])
}

/// Pieces of at most `limit` bytes. Each ends after the first of `breaks` that occurs in its second half.
fn split(
    text: &str,
    mut rest: Range<usize>,
    limit: usize,
    breaks: &[&str],
) -> impl Iterator<Item = Range<usize>> {
    std::iter::from_fn(move || {
        let piece = &text[rest.clone()];
        let mut end = piece.floor_char_boundary(limit);
        if end < piece.len() {
            let from = end / 2 + 1;
            let after = |it: &&str| {
                Some(from + memchr::memmem::rfind(&piece.as_bytes()[from..end], it.as_bytes())? + it.len())
            };
            end = breaks.iter().find_map(after).unwrap_or(end);
        }
        let start = std::mem::replace(&mut rest.start, rest.end - (piece.len() - end));
        (end > 0).then_some(start..rest.start)
    })
}

/// The word or two before a colon at the very start of a passage, such as `TypeError` or `fix`.
pub fn label(passage: &str) -> &str {
    let head = &passage[..passage.floor_char_boundary(40)];
    let before = head.split_once(": ").or_else(|| head.split_once('：')).map_or("", |split| split.0);
    if before.contains('\n') || before.matches(' ').count() > 1 { "" } else { before }
}

/// Whether a passage ends on a question, which the next one then answers.
pub fn asks(passage: &str) -> bool {
    passage[passage.ceil_char_boundary(passage.len().saturating_sub(80))..].contains(['?', '？'])
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(7), ..ProptestConfig::default() })]
        #[test]
        fn pieces_are_short_and_make_up_the_text(text in "(kiln|茶壶|🙂|。|\\. |[ \n]){0,80}", limit in 4..40_usize) {
            let pieces: Vec<_> = split(&text, 0..text.len(), limit, &["\n\n", "。", " "]).map(|at| &text[at]).collect();
            prop_assert!(pieces.iter().all(|piece| piece.len() <= limit));
            prop_assert_eq!(pieces.concat(), &text[..]);
        }
    }
}
