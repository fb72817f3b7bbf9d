//! Hides credentials in text that goes to a model, an index or a recall block. The raw record is never masked.
//!
//! A secret is found in one of four ways: by its name (`named_values`), by its position in a command
//! (`shell_commands`), by its format (`token_formats`), or by coming from a `.env` file (`dotenv`).
//! Randomness alone is not enough, so hashes and UUIDs stay.
//!
//! Masking runs before every prompt and over gigabytes of transcript, so it is one pass over the words with
//! no regex to compile. Each rule reads a bounded distance, which keeps the pass linear.

mod dotenv;
mod env_words;
mod named_values;
mod randomness;
mod scan;
mod secret_names;
mod shell_commands;
mod source_code;
mod tables;
#[cfg(test)]
mod tests;
mod token_formats;
mod value;

use std::borrow::Cow;
use std::cell::LazyCell;
use std::ops::Range;

pub use self::dotenv::{names_env_file, quoted_env_text};
pub use self::env_words::EnvWords;
use self::scan::{is_name_byte, run};
use self::secret_names::{Secrecy, secrecy};
use self::value::SecretSpans;

/// The text that replaces a secret.
pub const MASK: &str = "[masked]";
/// The text that replaces an entry that Pi marks `excludeFromContext`.
pub const EXCLUDED: &str = "[masked: kept out of the context by the user]";

/// What a tool call or a shell command is about, which decides how much of it and its output is masked.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Sensitivity {
    #[default]
    Ordinary,
    /// The command names a secret, as `gh auth token` does, so a lone or random word in its output is masked.
    Secret,
    /// The command reads, writes or loads a `.env` file, whose values are secrets under any name.
    EnvFile,
}

impl Sensitivity {
    /// The sensitivity of a command, or of the path that a tool is given.
    pub fn of(subject: &str) -> Self {
        let mut words = subject.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
        if dotenv::uses_env_file(subject) {
            Self::EnvFile
        } else if words.any(|word| secrecy(word) >= Some(Secrecy::Key)) {
            Self::Secret
        } else {
            Self::Ordinary
        }
    }
}

/// `text` without colour codes, and with each credential replaced by [`MASK`]. Borrowed if it has neither.
pub fn secrets(text: &str) -> Cow<'_, str> {
    about(Sensitivity::Ordinary, text)
}

/// As [`secrets`], for a tool call of this sensitivity or for its output.
pub fn about(sensitivity: Sensitivity, text: &str) -> Cow<'_, str> {
    let text = uncoloured(text);
    let mut found = find(&text);
    match sensitivity {
        Sensitivity::Ordinary => {}
        Sensitivity::Secret => {
            named_values::nearby(&mut found, &text);
            found.spans.extend(lone_word(&text));
        }
        Sensitivity::EnvFile => found.spans.extend(dotenv::secret_values(&text).map(|value| value.span)),
    }
    let spans = found.spans;
    if spans.is_empty() { text } else { replace(&text, spans).into() }
}

/// Whether all of `value` is a secret when it is the argument or the member `name`.
pub fn is_secret_member(name: &str, value: &str) -> bool {
    secrecy(name).is_some_and(|secrecy| value::is_secret(secrecy, value))
}

/// `text` without colour codes, which would join the word that follows them.
pub fn uncoloured(text: &str) -> Cow<'_, str> {
    if memchr::memchr(0x1b, text.as_bytes()).is_some() {
        console::strip_ansi_codes(text)
    } else {
        text.into()
    }
}

/// Where the secrets of `text` are, in no order. They may overlap.
fn find(text: &str) -> SecretSpans<'_> {
    let (bytes, mut found, mut at) = (text.as_bytes(), SecretSpans::new(text), 0);
    let is_manifest = LazyCell::new(|| token_formats::is_kubernetes_secret(text));
    while at < bytes.len() {
        let (start, known) = (at, found.spans.len());
        at += 1;
        match bytes[start] {
            first if first.is_ascii_alphanumeric() => {
                at = run(bytes, at, is_name_byte);
                let word = &text[start..at];
                if let Some(span) = token_formats::at_word(text, start..at) {
                    found.spans.push(span);
                } else {
                    // A word may be both: `-pMyPassword` reads as a secret's name, and gives `mysql` its password.
                    let (named, given) = (secrecy(word), shell_commands::at_word(text, word));
                    if let Some(secrecy) = named {
                        named_values::find(&mut found, word, secrecy);
                    }
                    if let Some((value, secrecy)) = given {
                        found.check(value, secrecy);
                    } else if named.is_none() && matches!(word, "data" | "stringData") && *is_manifest {
                        at = token_formats::kubernetes_data(&mut found, at);
                    }
                }
            }
            // The `n` of an escaped line end is not part of the word that follows it.
            b'\\' if matches!(bytes.get(at), Some(b'n' | b'r' | b't')) => at += 1,
            b'{' | b'$' | b'*' => found.spans.extend(token_formats::at_sign(text, start)),
            0xe4..=0xe7 => {
                if let Some((name, secrecy)) = secret_names::chinese(&text[start..]) {
                    named_values::find(&mut found, name, secrecy);
                }
            }
            _ => continue,
        }
        // A rule stops reading at `REACH`, so a long secret is extended here to the next blank or quote. The
        // scan then skips it, or each name inside it would read the rest again.
        for span in found.spans[known..].iter_mut().filter(|span| span.len() >= scan::REACH / 2) {
            if !text[span.clone()].contains('\n') {
                let rest = &text[span.end..run(bytes, span.end, token_formats::is_token_byte)];
                span.end += rest.trim_end_matches('.').len();
            }
            at = if span.start <= at + scan::REACH { at.max(span.end) } else { at };
        }
    }
    found
}

/// The span of a text that is a single word, unless that is an ordinary word, a number or a file's name.
fn lone_word(text: &str) -> Option<Range<usize>> {
    let word = text.trim().trim_matches('"');
    let is_file = || randomness::is_plain(word) && word.contains(['.', '/']);
    let is_secret = word.len() >= 8
        && word.bytes().all(|byte| byte.is_ascii_graphic())
        && !word.starts_with(['{', '[', '<'])
        && !word.contains("://")
        && !dotenv::is_plain_setting("", word)
        && !is_file()
        && find(word).spans.is_empty();
    is_secret.then(|| scan::span_of(text, word))
}

/// `text` with one [`MASK`] for each run of spans that touch.
fn replace(text: &str, mut spans: Vec<Range<usize>>) -> String {
    spans.sort_unstable_by_key(|span| span.start);
    let (mut masked, mut copied) = (String::with_capacity(text.len()), 0);
    for span in spans {
        if span.start > copied || masked.is_empty() {
            masked.extend([&text[copied..span.start], MASK]);
        }
        copied = copied.max(span.end);
    }
    masked + &text[copied..]
}
