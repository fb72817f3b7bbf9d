//! Where a value ends, and what it looks like.

/// No value is looked at beyond this, which keeps the pass linear.
pub(super) const LONGEST_VALUE: usize = 8192;

pub(super) fn is_word(byte: u8) -> bool {
    const WORD: [bool; 256] = {
        let (mut table, mut byte) = ([false; 256], 0u8);
        while byte < 128 {
            table[byte as usize] = byte.is_ascii_alphanumeric() || byte == b'_' || byte == b'-';
            byte += 1;
        }
        table
    };
    WORD[usize::from(byte)]
}

/// Where the bytes from `from` stop being accepted.
pub(super) fn run(bytes: &[u8], from: usize, accept: impl Fn(u8) -> bool) -> usize {
    bytes[from..].iter().position(|&byte| !accept(byte)).map_or(bytes.len(), |length| from + length)
}

/// As [`run`], but it also ends before an escaped line end or quote, and within [`LONGEST_VALUE`].
pub(super) fn value_end(text: &str, from: usize, accept: impl Fn(u8) -> bool) -> usize {
    let (bytes, limit) = (text.as_bytes(), text.floor_char_boundary(from + LONGEST_VALUE));
    let is_escape = |at: usize| bytes[at] == b'\\' && matches!(bytes.get(at + 1), Some(b'n' | b'r' | b'"'));
    (from..limit).find(|&at| !accept(bytes[at]) || is_escape(at)).unwrap_or(limit)
}

/// Where `quote` closes the value that begins at `from`, on whatever line.
pub(super) fn closing(text: &str, from: usize, quote: &str) -> Option<usize> {
    let rest = &text[from..text.floor_char_boundary(from + LONGEST_VALUE)];
    rest.match_indices(quote).map(|(at, _)| from + at).find(|&at| !text[..at].ends_with('\\'))
}

pub(super) fn is_mixed(value: &str) -> bool {
    value.bytes().any(|byte| byte.is_ascii_digit()) && value.bytes().any(|byte| byte.is_ascii_alphabetic())
}

/// A reference to a secret, or a blank to fill in.
pub(super) fn is_placeholder(value: &str) -> bool {
    let is_reference = |rest: &str| rest.starts_with(['{', '(']) || rest.bytes().all(is_word);
    value.strip_prefix('$').is_some_and(is_reference)
        || value.starts_with(['<', '{', '['])
        || value.starts_with("%s")
        || value.bytes().all(|byte| b"*x.".contains(&byte))
        || ["true", "false", "none", "null", "undefined"].iter().any(|word| value.eq_ignore_ascii_case(word))
}
