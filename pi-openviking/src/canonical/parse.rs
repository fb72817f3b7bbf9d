//! The parser: it accepts exactly what `JSON.parse` accepts, up to [`MAX_DEPTH`].

use std::borrow::Cow;

use super::{EscapedString, Value, escape, find_special, key_order};

/// The deepest nesting that is read. The recursion must fit a thread's 2 MiB stack.
pub const MAX_DEPTH: usize = 1_000;

#[derive(Debug)]
pub struct Parsed<'a> {
    pub value: Value<'a>,
    /// The value has lost information: a lone surrogate, which UTF-8 cannot hold, became U+FFFD.
    pub lossy: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SyntaxError {
    Invalid,
    /// It nests deeper than [`MAX_DEPTH`].
    TooDeep,
}

pub fn parse(text: &str) -> Result<Parsed<'_>, SyntaxError> {
    parse_within(text, MAX_DEPTH)
}

/// Parses an event, which wraps an entry or a part in a few levels of its own.
pub fn parse_event(text: &str) -> Result<Value<'_>, SyntaxError> {
    parse_within(text, MAX_DEPTH + 4).map(|parsed| parsed.value)
}

fn parse_within(text: &str, depth: usize) -> Result<Parsed<'_>, SyntaxError> {
    let mut parser = Parser { text, at: 0, lossy: false };
    let value = parser.value(depth)?;
    let is_all_read = parser.peek().is_none();
    if is_all_read { Ok(Parsed { value, lossy: parser.lossy }) } else { Err(SyntaxError::Invalid) }
}

struct Parser<'a> {
    text: &'a str,
    at: usize,
    lossy: bool,
}

impl<'a> Parser<'a> {
    fn rest(&self) -> &'a [u8] {
        &self.text.as_bytes()[self.at..]
    }

    /// The next byte that is not white space.
    fn peek(&mut self) -> Option<u8> {
        while let [b' ' | b'\t' | b'\n' | b'\r', ..] = self.rest() {
            self.at += 1;
        }
        self.rest().first().copied()
    }

    fn eat(&mut self, byte: u8) -> bool {
        let found = self.peek() == Some(byte);
        self.at += usize::from(found);
        found
    }

    fn expect(&mut self, byte: u8) -> Result<(), SyntaxError> {
        self.eat(byte).then_some(()).ok_or(SyntaxError::Invalid)
    }

    /// `depth` is how many more levels may open.
    fn value(&mut self, depth: usize) -> Result<Value<'a>, SyntaxError> {
        match self.peek() {
            Some(b'{' | b'[') if depth == 0 => Err(SyntaxError::TooDeep),
            Some(b'{') => self.object(depth - 1),
            Some(b'[') => self.array(depth - 1),
            Some(b'"') => self.string().map(Value::String),
            Some(b'-' | b'0'..=b'9') => self.number().map(Value::Atom),
            _ => self.word().map(Value::Atom),
        }
    }

    fn word(&mut self) -> Result<Cow<'a, str>, SyntaxError> {
        let is_next = |word: &&str| self.rest().starts_with(word.as_bytes());
        let word = ["null", "true", "false"].into_iter().find(is_next).ok_or(SyntaxError::Invalid)?;
        self.at += word.len();
        Ok(word.into())
    }

    fn array(&mut self, depth: usize) -> Result<Value<'a>, SyntaxError> {
        self.at += 1;
        let mut items = Vec::new();
        while !self.eat(b']') {
            if !items.is_empty() {
                self.expect(b',')?;
            }
            items.push(self.value(depth)?);
        }
        Ok(Value::Array(items))
    }

    fn object(&mut self, depth: usize) -> Result<Value<'a>, SyntaxError> {
        self.at += 1;
        let mut members = Vec::with_capacity(8);
        while !self.eat(b'}') {
            if !members.is_empty() {
                self.expect(b',')?;
            }
            let key = self.string()?.into_unescaped();
            self.expect(b':')?;
            members.push((key, self.value(depth)?));
        }
        // The last of equal keys wins: reversed, a stable sort puts it first.
        members.reverse();
        members.sort_by(|left, right| key_order(&left.0, &right.0));
        members.dedup_by(|left, right| left.0 == right.0);
        Ok(Value::Object(members))
    }

    fn string(&mut self) -> Result<EscapedString<'a>, SyntaxError> {
        self.expect(b'"')?;
        let start = self.at;
        let (mut escape_bytes, mut canonical) = (0, true);
        loop {
            self.at += find_special(self.rest()).ok_or(SyntaxError::Invalid)?;
            let width = match self.rest() {
                [b'"', ..] => break,
                [b'\\', b'"' | b'\\' | b'b' | b'f' | b'n' | b'r' | b't', ..] => 2,
                [b'\\', b'/', ..] => {
                    canonical = false;
                    2
                }
                [b'\\', b'u', digits @ ..] => {
                    let unit = code_unit(digits).ok_or(SyntaxError::Invalid)?;
                    canonical &=
                        matches!(unit, 0..=7 | 0x0b | 0x0e..=0x1f) && !digits[3].is_ascii_uppercase();
                    6
                }
                _ => return Err(SyntaxError::Invalid),
            };
            self.at += width;
            escape_bytes += width - 1;
        }
        let source = &self.text[start..self.at];
        self.at += 1;
        if canonical {
            return Ok(EscapedString { escaped: source.into(), utf8_len: source.len() - escape_bytes });
        }
        let (plain, lossy) = unescape(source);
        self.lossy |= lossy;
        let mut escaped = String::with_capacity(source.len());
        escape(&plain, &mut escaped);
        Ok(EscapedString { escaped: escaped.into(), utf8_len: plain.len() })
    }

    fn number(&mut self) -> Result<Cow<'a, str>, SyntaxError> {
        let start = self.at;
        self.skip(b"-");
        let leading_zero = self.rest().first() == Some(&b'0');
        let whole_digits = self.digits()?;
        let whole_end = self.at;
        if leading_zero && whole_digits > 1 {
            return Err(SyntaxError::Invalid);
        }
        if self.skip(b".") {
            self.digits()?;
        }
        if self.skip(b"eE") {
            self.skip(b"+-");
            self.digits()?;
        }
        let source = &self.text[start..self.at];
        // A double holds any 15 digits exactly, so such an integer prints as it was written.
        if self.at == whole_end && whole_digits <= 15 && source != "-0" {
            return Ok(source.into());
        }
        let number: f64 = source.parse().map_err(|_| SyntaxError::Invalid)?;
        if !number.is_finite() {
            return Ok("null".into());
        }
        let mut buffer = ryu_js::Buffer::new();
        let printed = buffer.format_finite(number);
        Ok(if printed == source { source.into() } else { printed.to_owned().into() })
    }

    fn skip(&mut self, any_of: &[u8]) -> bool {
        let found = self.rest().first().is_some_and(|byte| any_of.contains(byte));
        self.at += usize::from(found);
        found
    }

    fn digits(&mut self) -> Result<usize, SyntaxError> {
        let count = self.rest().iter().take_while(|byte| byte.is_ascii_digit()).count();
        self.at += count;
        if count == 0 { Err(SyntaxError::Invalid) } else { Ok(count) }
    }
}

fn code_unit(digits: &[u8]) -> Option<u16> {
    let mut unit = [0; 2];
    hex::decode_to_slice(digits.get(..4)?, &mut unit).ok()?;
    Some(u16::from_be_bytes(unit))
}

/// Resolves the escapes of a string that was already checked, and says whether one was a lone surrogate.
pub(super) fn unescape(source: &str) -> (String, bool) {
    let (mut plain, mut lossy) = (String::with_capacity(source.len()), false);
    let mut rest = source;
    let mut units = Vec::new();
    while let Some(at) = rest.find('\\') {
        plain.push_str(&rest[..at]);
        rest = &rest[at..];
        while let Some(unit) = rest.strip_prefix("\\u").and_then(|digits| code_unit(digits.as_bytes())) {
            units.push(unit);
            rest = &rest[6..];
        }
        if units.is_empty() {
            plain.push(match rest.as_bytes()[1] {
                b'b' => '\u{8}',
                b'f' => '\u{c}',
                b'n' => '\n',
                b'r' => '\r',
                b't' => '\t',
                other => char::from(other),
            });
            rest = &rest[2..];
        }
        for decoded in char::decode_utf16(units.drain(..)) {
            lossy |= decoded.is_err();
            plain.push(decoded.unwrap_or(char::REPLACEMENT_CHARACTER));
        }
    }
    plain.push_str(rest);
    (plain, lossy)
}
