//! Moving through a text: runs of bytes, lines and quoted strings. Any of them may be escaped for JSON.

use std::ops::Range;

/// How far a rule looks around a name. Minified code would otherwise be read again from each name in it.
pub(super) const REACH: usize = 256;
/// How many bytes are searched for the end of a quoted value or a key block.
pub(super) const LONGEST_VALUE: usize = 16 << 10;

pub(super) fn is_name_byte(byte: u8) -> bool {
    const NAME: [bool; 256] = {
        let (mut table, mut byte) = ([false; 256], 0u8);
        while byte < 128 {
            table[byte as usize] = byte.is_ascii_alphanumeric() || byte == b'_' || byte == b'-';
            byte += 1;
        }
        table
    };
    NAME[usize::from(byte)]
}

pub(super) fn is_blank(byte: u8) -> bool {
    byte == b' ' || byte == b'\t'
}

pub(super) fn is_quote(byte: u8) -> bool {
    matches!(byte, b'"' | b'\'' | b'`')
}

/// The offset of the first byte from `from` that `accept` rejects.
pub(super) fn run(bytes: &[u8], from: usize, accept: impl Fn(u8) -> bool) -> usize {
    bytes[from..].iter().position(|&byte| !accept(byte)).map_or(bytes.len(), |length| from + length)
}

/// Where `part`, which is a slice of `text`, lies in it.
pub(super) fn span_of(text: &str, part: &str) -> Range<usize> {
    let start = part.as_ptr().addr() - text.as_ptr().addr();
    start..start + part.len()
}

/// At most `length` bytes from `from`.
pub(super) fn ahead(text: &str, from: usize, length: usize) -> &str {
    &text[from..text.floor_char_boundary(from + length)]
}

/// At most [`REACH`] bytes before `at`.
pub(super) fn behind(text: &str, at: usize) -> &str {
    &text[text.ceil_char_boundary(at.saturating_sub(REACH))..at]
}

/// The line up to `at`, as far as [`REACH`] goes.
pub(super) fn line_before(text: &str, at: usize) -> &str {
    let line = behind(text, at);
    &line[memchr::memrchr(b'\n', line.as_bytes()).map_or(0, |end| end + 1)..]
}

/// The line from `from`, as far as [`REACH`] goes.
pub(super) fn line_after(text: &str, from: usize) -> &str {
    let line = ahead(text, from, REACH);
    &line[..memchr::memchr2(b'\n', b'\r', line.as_bytes()).unwrap_or(line.len())]
}

/// The quote that `line` opens and does not close. An apostrophe opens nothing.
pub(super) fn open_quote(line: &str) -> Option<u8> {
    let (mut open, mut last) = (None, b' ');
    for byte in line.bytes() {
        match open {
            Some(quote) if byte == quote && last != b'\\' => open = None,
            None if is_quote(byte) && !(byte == b'\'' && last.is_ascii_alphanumeric()) => open = Some(byte),
            _ => {}
        }
        last = byte;
    }
    open
}

/// Where the quote at `at` ends, with the backslashes that escape it.
pub(super) fn after_quote(text: &str, at: usize) -> Option<usize> {
    let rest = ahead(text, at, 8).as_bytes();
    let slashes = run(rest, 0, |byte| byte == b'\\');
    rest.get(slashes).is_some_and(|&byte| is_quote(byte)).then_some(at + slashes + 1)
}

/// A quoted string.
pub(super) struct Literal<'t> {
    pub inside: &'t str,
    /// Just after the closing quote.
    pub end: usize,
}

/// The string that opens at `at` and closes on the same line, or on any line if `is_multiline`.
pub(super) fn literal(text: &str, at: usize, is_multiline: bool) -> Option<Literal<'_>> {
    let is_triple = ["\"\"\"", "'''"].iter().any(|quotes| text[at..].starts_with(quotes));
    let start = if is_triple { at + 3 } else { after_quote(text, at)? };
    let (quote, rest) = (&text[at..start], ahead(text, start, LONGEST_VALUE));
    let is_escaped = |&length: &usize| rest[..length].ends_with('\\') && !rest[..length].ends_with("\\\\");
    let length = rest.match_indices(quote).map(|found| found.0).find(|length| !is_escaped(length))?;
    let end = start + length + quote.len();
    // A password may begin with a quote. What follows the next one tells whether that closes a string.
    let closes = text
        .as_bytes()
        .get(end)
        .is_none_or(|next| !next.is_ascii_graphic() || b",;.:)]}<>/\\|\"'`".contains(next));
    (closes && (is_multiline || is_triple || !rest[..length].contains('\n')))
        .then_some(Literal { inside: &rest[..length], end })
}

/// The shell argument that starts at `at`, without its quotes.
pub(super) fn argument(text: &str, at: usize) -> &str {
    let enclosing = open_quote(line_before(text, at));
    if let Some(literal) = literal(text, at, false).filter(|_| text.as_bytes().get(at) != enclosing.as_ref())
    {
        return literal.inside;
    }
    let rest = ahead(text, at, REACH);
    let word = &rest[..run(rest.as_bytes(), 0, |byte| byte.is_ascii_graphic() && Some(byte) != enclosing)];
    word.split("\\n").next().unwrap_or_default().trim_end_matches([';', '\\'])
}

/// Whether `before`, the line up to a name, has only a line number, a file name, a bullet or the name's qualifiers.
pub(super) fn begins_line(before: &str) -> bool {
    let own = before.rsplit("\\n").next().unwrap_or_default();
    let lead = own.trim_end_matches(|c: char| c.is_ascii_alphanumeric() || "._-/".contains(c));
    let lead = lead.rsplit_once(':').filter(|(file, _)| !file.contains(' ')).map_or(lead, |split| split.1);
    lead.trim_end()
        .trim_end_matches("export")
        .bytes()
        .all(|byte| byte.is_ascii_digit() || b" \t+-*#>|".contains(&byte))
}

/// The lines after the one at `at` that are indented further than it is.
pub(super) fn indented_below(text: &str, at: usize) -> impl Iterator<Item = &str> {
    let indent = |line: &str| run(line.as_bytes(), 0, is_blank);
    let own = indent(line_before(text, at));
    text[at..].lines().skip(1).take_while(move |line| indent(line) > own)
}
