//! Cleaning and shortening text that comes from users and models.

use std::borrow::Cow;

use itertools::Itertools;

use crate::invisible;

/// Whether `c` is a control character other than a line feed or a tab.
pub fn is_control_code(c: char) -> bool {
    c.is_control() && c != '\n' && c != '\t'
}

/// `text` without control codes or [`invisible`] text.
pub fn printable(text: &str) -> Cow<'_, str> {
    // The scan has no early exit, so that it compiles to vector instructions.
    if !text.bytes().fold(false, |any, byte| any | matches!(byte, ..0x09 | 0x0b..0x20 | 0x7f..)) {
        return text.into();
    }
    let text: Cow<str> =
        if text.contains(is_control_code) { text.replace(is_control_code, "").into() } else { text.into() };
    let (mut visible, mut done) = (String::new(), 0);
    for run in invisible::runs(&text) {
        visible += &text[done..run.start];
        done = run.end;
    }
    if done == 0 { text } else { (visible + &text[done..]).into() }
}

/// `text` on one line of at most `limit` characters, ending in `…` if it was cut.
pub fn one_line(text: &str, limit: usize) -> String {
    let line = text.split_whitespace().map(printable).filter(|word| !word.is_empty()).join(" ");
    if line.chars().count() <= limit { line } else { format!("{}…", head(&line, limit.saturating_sub(1))) }
}

/// The first `limit` characters of `text`.
pub fn head(text: &str, limit: usize) -> &str {
    text.char_indices().nth(limit).map_or(text, |(end, _)| &text[..end])
}

/// `text` if its size is within `limit`, and otherwise its two ends with `marker` between them.
///
/// `size` measures one character. `head` and `tail` are the sizes to keep, together at most `limit`.
pub fn without_middle(
    text: &str,
    limit: usize,
    (head, marker, tail): (usize, &str, usize),
    size: impl Fn(char) -> usize,
) -> String {
    let within = |mut left: usize| {
        let size = &size;
        move |c: char| left.checked_sub(size(c)).map(|rest| left = rest).is_some()
    };
    if text.chars().all(within(limit)) {
        return text.into();
    }
    let head_end = text.len() - text.trim_start_matches(within(head)).len();
    let tail_start = text.trim_end_matches(within(tail)).len();
    [&text[..head_end], marker, &text[tail_start..]].concat()
}

/// Replaces `old` with `new` wherever it is a whole word, so that `/app` does not match in `/apple`.
pub fn replace_word(text: &str, old: &str, new: &str, is_letter: fn(char) -> bool) -> String {
    let (mut replaced, mut done) = (String::new(), 0);
    for (start, _) in text.match_indices(old).filter(|_| !old.is_empty()) {
        let end = start + old.len();
        if !text[..start].ends_with(is_letter) && !text[end..].starts_with(is_letter) {
            replaced.extend([&text[done..start], new]);
            done = end;
        }
    }
    replaced + &text[done..]
}

/// A number and its noun, as in `3 skills` and `1 skill`.
pub fn count(n: usize, noun: &str) -> String {
    format!("{n} {noun}{}", if n == 1 { "" } else { "s" })
}

/// Up to `limit` of `known` that look most like `typed`, for "did you mean".
pub fn nearest<'a>(typed: &str, known: impl IntoIterator<Item = &'a str>, limit: usize) -> Vec<&'a str> {
    let typed = head(typed, 100).to_lowercase();
    let likeness = |name: &str| {
        let name = name.to_lowercase();
        let part = if typed.len() > 2 && name.contains(&typed) { 0.6 } else { 0.0 };
        let close = strsim::normalized_damerau_levenshtein(&typed, &name);
        close.max(part + close * 0.2)
    };
    let mut near: Vec<_> =
        known.into_iter().map(|name| (likeness(name), name)).filter(|n| n.0 >= 0.6).collect();
    near.sort_by(|a, b| b.0.total_cmp(&a.0).then(a.1.cmp(b.1)));
    near.dedup();
    near.into_iter().take(limit).map(|(_, name)| name).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn control_codes_go_and_lines_are_cut_by_character() {
        assert_eq!(printable("a\x1b[2J\r\n\u{9b}b\u{202e}"), "a[2J\nb");
        assert_eq!(printable("a\u{200b}\u{e0068}\u{e0069} ⚠\u{fe0f}\r"), "a ⚠\u{fe0f}");
        assert_eq!(one_line("视频\n  字幕工具", 5), "视频 字…");
        assert_eq!(one_line("\0 a \u{202a} b", 9), "a b");
    }

    #[test]
    fn the_middle_is_cut_between_characters() {
        let cut = |text| without_middle(text, 9, (5, "~", 4), char::len_utf8);
        assert_eq!(["123456789", "1234567890", "视频字幕a"].map(cut), ["123456789", "12345~7890", "视~幕a"]);
    }

    #[test]
    fn near_names_come_best_first() {
        assert_eq!(nearest("PDF-tols", ["docx", "pdf-tool-kit", "pdf-tools"], 1), ["pdf-tools"]);
        assert!(nearest("zzz", ["docx"], 3).is_empty());
    }
}
