//! A stretch of a session as the learning model reads it, and the check that a quote comes from it.

use chat::fit;
use itertools::Itertools;
use shared::text;

use crate::memory::{TextFingerprint, own_words};
use crate::session::transcript::{Transcript, TranscriptItemKind, without_middle};

/// A stretch in which the user typed less than this, and the replies are shorter than the next, gets no call.
const LEAST_TYPED_BYTES: usize = 10;
const LEAST_REPLY_BYTES: usize = 400;
/// The most bytes of a line that is kept at all. A longer one would be cut to less than this anyway.
const LONGEST_LINE: usize = 16_000;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Voice {
    User,
    Pasted,
    /// The reply that ends a turn, which has its result.
    Reply,
    /// What the assistant says between its tool calls.
    Remark,
    Call,
    Error,
}

impl Voice {
    fn label(self) -> &'static str {
        match self {
            Self::User => "USER",
            Self::Pasted => "PASTED",
            Self::Reply | Self::Remark => "ASSISTANT",
            Self::Call => "TOOL",
            Self::Error => "ERROR",
        }
    }

    /// The bytes that a line gets when there is room. All shrink by one factor, so the user's words go last.
    fn bytes(self) -> usize {
        match self {
            Self::User => 4 * LONGEST_LINE,
            Self::Reply => 4000,
            Self::Remark => 1200,
            Self::Pasted => 800,
            Self::Error => 500,
            Self::Call => 160,
        }
    }
}

#[derive(Debug)]
pub struct LogLine {
    pub voice: Voice,
    pub text: String,
    pub entry_id: String,
    /// In ISO 8601.
    pub time: String,
}

#[derive(Debug)]
pub struct SessionLog(Vec<LogLine>);

/// The letters and digits of `text` in lower case, since a model may not copy blanks and signs exactly.
fn letters(text: &str) -> String {
    text.chars().filter(|c| c.is_alphanumeric()).flat_map(char::to_lowercase).collect()
}

impl SessionLog {
    /// Output that did not fail, recalled text and other extensions' messages are left out.
    pub fn of(transcript: &Transcript) -> Self {
        let mut lines: Vec<LogLine> = Vec::new();
        for item in transcript.items.iter().filter(|item| item.image.is_none()) {
            let parts = match item.kind {
                TranscriptItemKind::User => {
                    let voice = |is_pasted| if is_pasted { Voice::Pasted } else { Voice::User };
                    own_words::parts(&item.text).into_iter().map(|(text, it)| (voice(it), text)).collect()
                }
                TranscriptItemKind::Assistant => vec![(Voice::Reply, &*item.text)],
                TranscriptItemKind::Call => vec![(Voice::Call, &*item.text)],
                TranscriptItemKind::Output if item.failed => {
                    vec![(
                        Voice::Error,
                        &item.text[item.text.ceil_char_boundary(item.text.len().saturating_sub(2000))..],
                    )]
                }
                _ => continue,
            };
            for (voice, text) in parts {
                if let Some(last) =
                    lines.last_mut().filter(|last| (last.voice, voice) == (Voice::Reply, Voice::Call))
                {
                    last.voice = Voice::Remark;
                }
                // On one line, no text can pass itself off as another speaker's.
                let text = text::one_line(&without_middle(text, LONGEST_LINE), usize::MAX);
                lines.push(LogLine { voice, text, entry_id: item.entry_id.clone(), time: item.time.clone() });
            }
        }
        Self(lines)
    }

    pub fn is_worth_a_call(&self) -> bool {
        self.text_of(&[Voice::User]).len() >= LEAST_TYPED_BYTES
            || self.text_of(&[Voice::Reply]).len() >= LEAST_REPLY_BYTES
    }

    pub fn text_of(&self, voices: &[Voice]) -> String {
        self.0.iter().filter(|line| voices.contains(&line.voice)).map(|line| &line.text).join("\n")
    }

    /// What the user typed, each line with its time.
    pub fn into_typed(self) -> Vec<(String, String)> {
        self.0
            .into_iter()
            .filter(|line| line.voice == Voice::User)
            .map(|line| (line.text, line.time))
            .collect()
    }

    /// The log within `tokens`.
    pub fn render(&self, tokens: usize) -> String {
        let at = |per_mille: usize| {
            let shortened = |LogLine { voice, text, .. }: &LogLine| {
                let bytes = voice.bytes() * per_mille / 1000;
                let text = match voice {
                    Voice::Call => text[..text.floor_char_boundary(bytes)].into(),
                    Voice::Error => text[text.ceil_char_boundary(text.len().saturating_sub(bytes))..].into(),
                    _ => without_middle(text, bytes),
                };
                (bytes >= 50).then(|| format!("{}: {text}", voice.label()))
            };
            self.0.iter().filter_map(shortened).dedup().join("\n")
        };
        let mut shares =
            std::iter::successors(Some(1000), |&share| Some(share * 3 / 4).filter(|&next| next >= 2));
        let fitting = shares.find_map(|share| Some(at(share)).filter(|log| fit::tokens(log) <= tokens));
        fitting.unwrap_or_else(|| fit::shorten(&at(2), tokens))
    }

    /// The last line of the user's, or else of the assistant's, that has `quote`. It may skip words with `…`.
    pub fn source_of(&self, quote: &str) -> Option<&LogLine> {
        let quote =
            ["USER:", "ASSISTANT:"].iter().fold(quote.trim(), |rest, label| rest.trim_start_matches(label));
        let pieces = quote.split('…').flat_map(|piece| piece.split("...")).map(letters).collect_vec();
        let has_quote = |line: &&LogLine| {
            let said = letters(&line.text);
            pieces.iter().try_fold(&*said, |rest, piece| Some(rest.split_once(piece)?.1)).is_some()
        };
        let of = |voices: &[Voice]| {
            self.0.iter().rev().filter(|line| voices.contains(&line.voice)).find(has_quote)
        };
        let is_telling = pieces.iter().any(|piece| piece.len() >= 4);
        is_telling.then(|| of(&[Voice::User]).or_else(|| of(&[Voice::Reply, Voice::Remark])))?
    }

    /// The share of the words of `text` that were pasted or in an error, and that none of `trusted` said.
    pub fn share_from_outside(&self, text: &str, trusted: &[Voice]) -> f32 {
        let outside = TextFingerprint::of(&self.text_of(&[Voice::Pasted, Voice::Error]));
        TextFingerprint::of(text).share_in(&outside.without(&TextFingerprint::of(&self.text_of(trusted))))
    }
}
