//! Canonical JSON: RFC 8785 over values parsed as JavaScript parses them.
//!
//! Every stored byte and every id comes from here. `serde_json` cannot do the job: it refuses lone
//! surrogates and `1e999`, keeps integers that JavaScript rounds, and copies every string. This
//! parser borrows each string that is already canonical, which is nearly all that Pi writes.

pub mod identity;
mod parse;

use std::borrow::Cow;
use std::cmp::Ordering;

pub use parse::{MAX_DEPTH, Parsed, SyntaxError, parse, parse_event};
use serde::Serialize;

/// A JSON value whose objects are sorted and free of duplicate keys.
#[derive(Clone, Debug, PartialEq)]
pub enum Value<'a> {
    /// `null`, `true`, `false` or a number, as canonical text.
    Atom(Cow<'a, str>),
    String(EscapedString<'a>),
    Array(Vec<Value<'a>>),
    /// Members in canonical order, with unescaped keys.
    Object(Vec<(Cow<'a, str>, Value<'a>)>),
}

/// A string, held in its canonical escaped form because most are only ever copied.
#[derive(Clone, Debug, PartialEq)]
pub struct EscapedString<'a> {
    escaped: Cow<'a, str>,
    /// The length in UTF-8, once unescaped.
    pub utf8_len: usize,
}

impl<'a> EscapedString<'a> {
    pub fn unescaped(&self) -> Cow<'_, str> {
        let has_escapes = self.utf8_len != self.escaped.len();
        if has_escapes { parse::unescape(&self.escaped).0.into() } else { Cow::Borrowed(&self.escaped) }
    }

    /// As [`Self::unescaped`], but borrowed from the parsed text and not from this value.
    pub fn into_unescaped(self) -> Cow<'a, str> {
        let has_escapes = self.utf8_len != self.escaped.len();
        if has_escapes { parse::unescape(&self.escaped).0.into() } else { self.escaped }
    }
}

impl<'a> Value<'a> {
    /// A string that owns its text.
    pub fn string(text: &str) -> Self {
        let mut escaped = String::with_capacity(text.len());
        escape(text, &mut escaped);
        Self::String(EscapedString { escaped: escaped.into(), utf8_len: text.len() })
    }

    /// The same value, free of the text that it was parsed from.
    pub fn into_owned(self) -> Value<'static> {
        let owned = |text: Cow<str>| Cow::Owned(text.into_owned());
        match self {
            Self::Atom(atom) => Value::Atom(owned(atom)),
            Self::String(EscapedString { escaped, utf8_len }) => {
                Value::String(EscapedString { escaped: owned(escaped), utf8_len })
            }
            Self::Array(items) => Value::Array(items.into_iter().map(Self::into_owned).collect()),
            Self::Object(members) => {
                Value::Object(members.into_iter().map(|(key, it)| (owned(key), it.into_owned())).collect())
            }
        }
    }

    pub fn get(&self, key: &str) -> Option<&Value<'a>> {
        let Value::Object(members) = self else { return None };
        members.iter().find(|(name, _)| name == key).map(|(_, value)| value)
    }

    pub fn get_mut(&mut self, key: &str) -> Option<&mut Value<'a>> {
        let Value::Object(members) = self else { return None };
        members.iter_mut().find(|(name, _)| name == key).map(|(_, value)| value)
    }

    /// The member `key`, if it is a string that is not empty.
    pub fn text(&self, key: &str) -> Option<Cow<'_, str>> {
        match self.get(key)? {
            Value::String(text) if text.utf8_len > 0 => Some(text.unescaped()),
            _ => None,
        }
    }

    /// As [`Self::text`], but removes the member, so that the result can outlive this value.
    pub fn take_text(&mut self, key: &str) -> Option<Cow<'a, str>> {
        let Value::String(text) = self.remove(key)? else { return None };
        (text.utf8_len > 0).then(|| text.into_unescaped())
    }

    /// Removes the member `key`, and gives its items if it is an array.
    pub fn take_items(&mut self, key: &str) -> Vec<Self> {
        if let Some(Value::Array(items)) = self.remove(key) { items } else { Vec::new() }
    }

    pub fn is_true(&self, key: &str) -> bool {
        matches!(self.get(key), Some(Value::Atom(atom)) if atom == "true")
    }

    pub fn is_null(&self) -> bool {
        matches!(self, Value::Atom(atom) if atom == "null")
    }

    /// The member `key`, if it is a whole number that is not negative.
    pub fn count(&self, key: &str) -> Option<u64> {
        let Value::Atom(atom) = self.get(key)? else { return None };
        atom.parse().ok()
    }

    pub fn remove(&mut self, key: &str) -> Option<Value<'a>> {
        let Value::Object(members) = self else { return None };
        let at = members.iter().position(|(name, _)| name == key)?;
        Some(members.remove(at).1)
    }

    /// Sets the member `key` of an object. Any other value is left as it is.
    pub fn insert(&mut self, key: &'a str, value: Value<'a>) {
        let Value::Object(members) = self else { return };
        match members.binary_search_by(|(name, _)| key_order(name, key)) {
            Ok(at) => members[at].1 = value,
            Err(at) => members.insert(at, (key.into(), value)),
        }
    }

    pub fn write(&self, out: &mut String) {
        match self {
            Value::Atom(atom) => out.push_str(atom),
            Value::String(text) => out.extend(["\"", &text.escaped, "\""]),
            Value::Array(items) => {
                out.push('[');
                for (index, item) in items.iter().enumerate() {
                    if index > 0 {
                        out.push(',');
                    }
                    item.write(out);
                }
                out.push(']');
            }
            Value::Object(members) => {
                out.push('{');
                for (index, (key, value)) in members.iter().enumerate() {
                    if index > 0 {
                        out.push(',');
                    }
                    write_string(key, out);
                    out.push(':');
                    value.write(out);
                }
                out.push('}');
            }
        }
    }

    pub fn to_text(&self) -> String {
        let mut out = String::with_capacity(self.text_len());
        self.write(&mut out);
        out
    }

    /// The length of the canonical text, computed without building it.
    pub fn text_len(&self) -> usize {
        match self {
            Value::Atom(atom) => atom.len(),
            Value::String(text) => text.escaped.len() + 2,
            Value::Array(items) => 1 + items.len().max(1) + items.iter().map(Value::text_len).sum::<usize>(),
            Value::Object(members) => {
                let member = |(key, value): &(Cow<str>, Value)| escaped_len(key) + 3 + value.text_len();
                1 + members.len().max(1) + members.iter().map(member).sum::<usize>()
            }
        }
    }
}

/// The canonical text of one of our own values.
///
/// # Panics
/// If `value` cannot be JSON, such as a map whose keys are not strings, or nests deeper than [`MAX_DEPTH`].
pub fn to_text(value: &(impl Serialize + ?Sized)) -> String {
    let text = serde_json::to_string(value).expect("our own types are JSON");
    parse(&text).expect("serde_json writes JSON").value.to_text()
}

/// `text` as a canonical string, quotes included.
pub fn quoted(text: &str) -> String {
    let mut out = String::with_capacity(text.len() + 2);
    write_string(text, &mut out);
    out
}

pub fn write_string(text: &str, out: &mut String) {
    out.push('"');
    escape(text, out);
    out.push('"');
}

fn escape(text: &str, out: &mut String) {
    let mut rest = text;
    while let Some(at) = find_special(rest.as_bytes()) {
        out.push_str(&rest[..at]);
        let byte = rest.as_bytes()[at];
        match short_escape(byte) {
            Some(letter) => out.extend(['\\', letter]),
            None => out.extend(["\\u00", &hex::encode([byte])]),
        }
        rest = &rest[at + 1..];
    }
    out.push_str(rest);
}

fn escaped_len(text: &str) -> usize {
    let extra = |byte| if short_escape(byte).is_some() { 1 } else { 5 };
    text.len() + text.bytes().filter(|&byte| is_special(byte)).map(extra).sum::<usize>()
}

fn short_escape(byte: u8) -> Option<char> {
    Some(match byte {
        b'"' => '"',
        b'\\' => '\\',
        0x08 => 'b',
        b'\t' => 't',
        b'\n' => 'n',
        0x0c => 'f',
        b'\r' => 'r',
        _ => return None,
    })
}

fn is_special(byte: u8) -> bool {
    byte < 0x20 || byte == b'"' || byte == b'\\'
}

/// The first quote, backslash or control character. This is the hot loop, so it takes eight bytes at a time.
fn find_special(bytes: &[u8]) -> Option<usize> {
    const ONES: u64 = u64::MAX / 0xff;
    let below = |word: u64, limit: u64| word.wrapping_sub(ONES * limit) & !word & (ONES << 7);
    let (words, rest) = bytes.as_chunks::<8>();
    for (index, word) in words.iter().enumerate() {
        let word = u64::from_le_bytes(*word);
        let hits = below(word, 0x20) | below(word ^ (ONES * 0x22), 1) | below(word ^ (ONES * 0x5c), 1);
        if hits != 0 {
            return Some(index * 8 + hits.trailing_zeros() as usize / 8);
        }
    }
    rest.iter().position(|&byte| is_special(byte)).map(|at| words.len() * 8 + at)
}

/// JavaScript's order of strings: by UTF-16 code units, which puts astral characters before U+E000.
pub fn key_order(left: &str, right: &str) -> Ordering {
    match left.bytes().zip(right.bytes()).find(|(a, b)| a != b) {
        Some((a, b)) if a >= 0xee && b >= 0xee => left.encode_utf16().cmp(right.encode_utf16()),
        Some((a, b)) => a.cmp(&b),
        None => left.len().cmp(&right.len()),
    }
}
