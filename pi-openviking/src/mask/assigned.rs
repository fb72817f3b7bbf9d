//! Secrets that are known by the name that they are assigned to.

use std::ops::Range;

use super::MASK;
use super::value::{closing, is_mixed, is_placeholder, is_word, run, value_end};

/// A value is judged by this many bytes, or minified code would be read again from each name in it.
const JUDGED: usize = 128;
/// What may follow a variable's telling word, as in `API_KEY_PROD`.
const VARIANTS: [&str; 9] = ["PROD", "PRODUCTION", "STAGING", "DEV", "TEST", "LIVE", "LOCAL", "OLD", "NEW"];
/// What logs and comments put before a colon.
const LABELS: [&str; 10] =
    ["ERROR", "WARN", "WARNING", "INFO", "DEBUG", "FATAL", "FAIL", "NOTE", "HINT", "TODO"];

/// Whether a word before a colon looks like the name of a variable.
pub(super) fn is_capital_name(name: &str) -> bool {
    name.len() > 1
        && name.contains(char::is_uppercase)
        && !name.contains(char::is_lowercase)
        && !LABELS.contains(&name)
}

/// How surely a name stands for a secret.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Secrecy {
    None,
    /// As often a lookup key as a credential.
    Key,
    /// Also a lexer's token, so the value decides.
    Token,
    Password,
}

pub(super) fn secrecy(name: &str) -> Secrecy {
    let name = name.rsplit_once('_').filter(|(_, end)| VARIANTS.contains(end)).map_or(name, |(stem, _)| stem);
    let name = name.trim_end_matches(|c: char| c.is_ascii_digit() || c == '_').as_bytes();
    let ends = |end: &str| {
        name.len() >= end.len() && name[name.len() - end.len()..].eq_ignore_ascii_case(end.as_bytes())
    };
    let any = |ends_with: &[&str]| ends_with.iter().any(|end| ends(end));
    if any(&["password", "passwd", "passphrase", "secret", "_pass", "_pwd", "_pw", "secret_key_base"]) {
        Secrecy::Password
    } else if ends("key") {
        let stem = name[..name.len() - 3].to_ascii_lowercase();
        let stem = stem.strip_suffix(b"_").or(stem.strip_suffix(b"-")).unwrap_or(&stem);
        let kinds =
            ["api", "secret", "private", "access", "auth", "signing", "encryption", "master", "account"];
        if kinds.iter().any(|kind| stem.ends_with(kind.as_bytes())) { Secrecy::Token } else { Secrecy::Key }
    } else if any(&["token", "credential", "credentials", "_auth", "_salt", "_dsn", "_pat", "cookie"]) {
        Secrecy::Token
    } else {
        Secrecy::None
    }
}

/// The secret value of `NAME=value`, `name = "value"` or `"name": "value"`.
pub(super) fn assigned(text: &str, word: &Range<usize>, every_value: bool) -> Option<Range<usize>> {
    let (bytes, name) = (text.as_bytes(), &text[word.clone()]);
    let skip_quote = |at: usize| match bytes[at..] {
        [b'\\', b'"', ..] => at + 2,
        [b'"' | b'\'' | b'`', ..] => at + 1,
        _ => at,
    };
    let sign = run(bytes, skip_quote(word.end), |byte| byte == b' ');
    let after_sign = match bytes[sign..] {
        [b':', b':', ..] => return None,
        [b'=', b'=' | b'>', ..] | [b':', b'=', ..] => sign + 2,
        [b'=' | b':', ..] => sign + 1,
        _ => return None,
    };
    let is_upper = name.len() > 1 && !name.bytes().any(|byte| byte.is_ascii_lowercase());
    let is_tight = bytes[word.end] == b'=' && after_sign == word.end + 1;
    let is_variable = is_tight && is_upper;
    let has_colon = || matches!(bytes[word.end..], [b':', b' ' | b'\t', ..]) && is_capital_name(name);
    let in_env_file = every_value && (bytes[sign] == b'=' || has_colon());
    let secrecy = secrecy(name);
    if secrecy == Secrecy::None && !is_variable && !in_env_file {
        return None;
    }

    let opening =
        if is_tight { after_sign } else { run(bytes, after_sign, |byte| byte == b' ' || byte == b'\t') };
    let start = skip_quote(opening);
    let is_quoted = start > opening;
    // After `grep 'NAME='`, the quote closes something.
    if in_env_file
        && is_upper
        && is_quoted
        && !text[start..].starts_with(' ')
        && let Some(end) = closing(text, start, &text[opening..start]).filter(|&end| end > start)
    {
        return Some(start..end);
    }
    let accept = |byte: u8| match byte {
        b'\n' => false,
        _ if is_quoted => byte != bytes[start - 1],
        _ if in_env_file => byte != b'\r',
        b'"' | b'\'' | b'`' => false,
        b',' | b';' | b'&' | b')' | b'}' => is_variable,
        _ => byte.is_ascii_graphic(),
    };
    let head = &text[..text.floor_char_boundary(start + JUDGED)];
    let end = value_end(head, start, accept);
    let value = &text[start..end];
    if value.starts_with("-----BEGIN") || value.is_empty() || value.starts_with(MASK) {
        return None;
    }
    let is_code = !is_quoted && is_expression(value);
    let ends_line = matches!(head.as_bytes().get(end), None | Some(b'\n' | b'\r' | b'\\'));
    let is_secret = match secrecy {
        _ if in_env_file => true,
        _ if is_placeholder(value) || is_code => false,
        Secrecy::Password | Secrecy::Token if is_variable => true,
        Secrecy::Password if is_quoted => value.len() >= 4 && !value.contains(' ') && !is_name(value),
        Secrecy::Password if (is_tight || is_upper) && ends_line => value.len() >= 6 && !is_name(value),
        Secrecy::Password => value.len() >= 6 && is_mixed(value) && !is_name(value),
        Secrecy::Token => value.len() >= 12 && is_mixed(value) && !value.contains(' ') && !is_name(value),
        Secrecy::Key if is_upper => value.len() >= 16 && is_mixed(value) && !value.contains([' ', ':']),
        Secrecy::Key | Secrecy::None => is_variable && is_random(value),
    };
    is_secret.then(|| start..value_end(text, start, accept))
}

/// As in `Server=db;Pwd=…;`.
pub(super) fn is_connection_password(name: &str) -> bool {
    ["pwd", "password"].iter().any(|known| name.eq_ignore_ascii_case(known))
}

/// The secret in `<password>…</password>`.
pub(super) fn element_text(text: &str, name: &Range<usize>) -> Option<Range<usize>> {
    let secrecy = Some(secrecy(&text[name.clone()])).filter(|secrecy| *secrecy >= Secrecy::Token)?;
    let range = name.end + 1..value_end(text, name.end + 1, |byte| byte > b' ' && byte != b'<');
    let value = &text[range.clone()];
    let is_secret = secrecy == Secrecy::Password || (value.len() >= 12 && is_mixed(value));
    (is_secret && text[range.end..].starts_with("</") && !is_placeholder(value)).then_some(range)
}

/// Long, and with digits and both cases in one run, which no hash, UUID, version or path is.
fn is_random(value: &str) -> bool {
    let is_plain =
        value.bytes().all(|byte| is_word(byte) || b"+/=".contains(&byte)) && !value.starts_with('/');
    let has_both_cases = |part: &str| part.contains(char::is_uppercase) && part.contains(char::is_lowercase);
    is_plain
        && value.split(['-', '_', '/']).any(|part| part.len() >= 20 && is_mixed(part) && has_both_cases(part))
}

/// The name of where a secret is kept, or of its type.
fn is_name(value: &str) -> bool {
    value.bytes().all(is_word)
        && (secrecy(value) > Secrecy::None || ["string", "String", "SecretStr"].contains(&value))
}

/// A call, an index, a path of members or a generic type.
fn is_expression(value: &str) -> bool {
    let head = value.trim_start_matches(['&', '*']);
    let rest = head.trim_start_matches(|c: char| c.is_ascii_alphanumeric() || "_.:?".contains(c));
    let path = &head[..head.len() - rest.len()];
    let is_member =
        rest.is_empty() && path.contains(['.', ':']) && path.split('.').all(|part| part.len() < 24);
    let starts_as_name = head.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_');
    starts_as_name && (rest.starts_with(['(', '[', '<']) || is_member)
}
