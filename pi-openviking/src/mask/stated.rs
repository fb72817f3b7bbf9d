//! Secrets that a word of prose, a header or a flag announces.

use std::ops::Range;

use super::assigned::{Secrecy, secrecy};
use super::shaped::key_block;
use super::value::{is_mixed, is_placeholder, is_word, value_end};

/// The secret after a word and a space: `Bearer X`, `--password X`, `password is X` or a key block.
pub(super) fn announced(text: &str, word: &Range<usize>) -> Option<Range<usize>> {
    let (name, from) = (&text[word.clone()], word.end + 1);
    let before = &text.as_bytes()[..word.start];
    let value = || from..value_end(text, from, |byte| is_word(byte) || b"./+=~".contains(&byte));
    match name {
        "BEGIN" if before.ends_with(b"-----") => key_block(text, from),
        "Bearer" | "bearer" => {
            Some(value()).filter(|value| value.len() >= 12 && is_mixed(&text[value.clone()]))
        }
        "Basic" | "Token" | "token" if before.ends_with(b"uthorization: ") || before.ends_with(b": \"") => {
            Some(value()).filter(|value| value.len() >= 16)
        }
        "password" | "Password" | "passphrase" if text[from..].starts_with("is ") => {
            stated_password(text, from + 3)
        }
        "u" | "user" if before.ends_with(b"-") => {
            let start = value_end(text, from, |byte| is_word(byte) || b"\"'.@".contains(&byte));
            text[start..].starts_with(':').then(|| stated_password(text, start + 1))?
        }
        _ if before.ends_with(b"--") && secrecy(name) >= Secrecy::Token => stated_password(text, from),
        _ => None,
    }
}

/// The value at `from` of a `-p`, for the programs to which that is no port or path.
pub(super) fn flagged_password(text: &str, from: usize) -> Option<Range<usize>> {
    let line = text[text.ceil_char_boundary(from.saturating_sub(200))..from].rsplit('\n').next()?;
    let is_sshpass = line.ends_with("sshpass -p");
    let from = from + usize::from(is_sshpass && text[from..].starts_with(' '));
    let from = from + usize::from(text[from..].starts_with(['"', '\'']));
    let end = value_end(text, from, |byte| byte.is_ascii_graphic() && !b"\"'`".contains(&byte));
    let value = &text[from..end];
    let is_mysql = (line.contains("mysql") || line.contains("mariadb"))
        && (is_mixed(value) || (line.contains(" -u") && value.contains(char::is_alphabetic)));
    ((is_sshpass || is_mysql) && !is_placeholder(value)).then_some(from..end)
}

/// The word at `from`, unless it reads as prose.
pub(super) fn stated_password(text: &str, from: usize) -> Option<Range<usize>> {
    let from = from + usize::from(text[from..].starts_with(['"', '\'', '`']));
    let end = value_end(text, from, |byte| byte.is_ascii_graphic() && !b"\"'`".contains(&byte));
    let value = text[from..end].trim_end_matches(['.', ',', ';', ')']);
    (value.len() >= 6 && is_mixed(value) && !is_placeholder(value)).then_some(from..from + value.len())
}
