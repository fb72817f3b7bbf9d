//! Hides credentials in text that goes to a model, an index or a recall block. The raw record is never masked.
//!
//! One pass over the words of a text, with nothing to compile first: this runs before every prompt and
//! over gigabytes of transcript. A secret is known by its own shape (a provider's prefix, a key block) or
//! by what it is assigned to. Randomness alone is no sign, so hashes and UUIDs stay.

mod assigned;
mod env_names;
mod env_words;
mod shaped;
mod stated;
#[cfg(test)]
mod tests;
mod value;

use std::borrow::Cow;
use std::ops::Range;

use self::assigned::{assigned, element_text, is_connection_password};
pub use self::env_names::{names_env_file, quoted_env_lines};
pub use self::env_words::EnvWords;
use self::shaped::{token_end, url_password};
use self::stated::{announced, flagged_password, stated_password};
use self::value::{is_placeholder, is_word, run, value_end};

/// What stands in a secret's place.
pub const MASK: &str = "[masked]";
/// What stands in place of an entry that Pi marks `excludeFromContext`.
pub const EXCLUDED: &str = "[masked: kept out of the context by the user]";

/// `text` with each credential replaced by [`MASK`]. Borrowed if there is none.
pub fn secrets(text: &str) -> Cow<'_, str> {
    apply(text, false)
}

/// As [`secrets`], for what was read from or written to a `.env` file: every value goes, whatever its name.
pub fn env_file(text: &str) -> Cow<'_, str> {
    apply(text, true)
}

fn apply(text: &str, every_value: bool) -> Cow<'_, str> {
    let bytes = text.as_bytes();
    let (mut masked, mut copied, mut at) = (String::new(), 0, 0);
    while at < bytes.len() {
        let found = match bytes[at] {
            first if first.is_ascii_alphanumeric() => {
                let word = at..run(bytes, at, is_word);
                at = word.end;
                after_word(text, word, every_value)
            }
            // An escaped line end or a colour code is no part of the word that follows it.
            b'\\' if matches!(bytes.get(at + 1), Some(b'n' | b'r' | b't')) => {
                at += 2;
                None
            }
            // What OpenViking 0.5 puts in the place of what it takes for a secret.
            b'{' if bytes[at..].starts_with(b"{{ov_privacy:") => {
                let start = at;
                at = run(bytes, at + 2, |byte| byte > b' ' && !b"{}".contains(&byte));
                bytes[at..].starts_with(b"}}").then_some(start..at + 2)
            }
            0x1b => {
                at = run(bytes, at + 1, |byte| byte.is_ascii_digit() || b"[;".contains(&byte));
                at += usize::from(bytes.get(at) == Some(&b'm'));
                None
            }
            0xe5 if bytes[at..].starts_with("密码".as_bytes()) => {
                at += "密码".len();
                let rest = text[at..].trim_start_matches(['是', '为', '：', ':', ' ']);
                stated_password(text, text.len() - rest.len())
            }
            _ => {
                at += 1;
                None
            }
        };
        if let Some(secret) = found {
            masked.push_str(&text[copied..secret.start]);
            masked.push_str(MASK);
            (copied, at) = (secret.end, secret.end);
        }
    }
    if copied == 0 { text.into() } else { (masked + &text[copied..]).into() }
}

/// The secret that `word` begins or announces.
fn after_word(text: &str, word: Range<usize>, every_value: bool) -> Option<Range<usize>> {
    let (name, rest) = (&text[word.clone()], &text.as_bytes()[word.end..]);
    if (name.len() >= 16 || (name.len() <= 4 && rest.first() == Some(&b'.')))
        && let Some(end) = token_end(text, &word)
    {
        return Some(word.start..end);
    }
    let before = &text.as_bytes()[..word.start];
    if name.starts_with('p')
        && before.ends_with(b" -")
        && let Some(password) = flagged_password(text, word.start + 1)
    {
        return Some(password);
    }
    match rest {
        [b'>', ..] if before.ends_with(b"<") => element_text(text, &word),
        [b'=', ..] if before.ends_with(b";") && is_connection_password(name) => {
            let end =
                value_end(text, word.end + 1, |byte| byte.is_ascii_graphic() && !b";\"'`".contains(&byte));
            let value = Some(word.end + 1..end).filter(|value| !is_placeholder(&text[value.clone()]));
            value.or_else(|| assigned(text, &word, every_value))
        }
        [b':', b'/', b'/', ..] => url_password(text, word.end + 3),
        [b'=' | b':' | b'"' | b'\'' | b'\\', ..] | [b' ', b'=' | b':' | b' ', ..] => {
            assigned(text, &word, every_value)
        }
        [b' ', ..] => announced(text, &word),
        _ => None,
    }
}
