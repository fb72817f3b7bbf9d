//! Where the value under a secret's name ends, and whether it is the secret.

use std::ops::Range;

use super::MASK;
use super::randomness::{self, is_number, is_path, is_plain, is_prose};
use super::scan::{self, REACH, begins_line, line_after, line_before, span_of};
use super::secret_names::{Secrecy, is_capitals, secrecy};
use super::source_code::{self, Syntax, is_placeholder};

/// Whether a whole value, without its quotes, is a secret under a name of this secrecy.
pub(super) fn is_secret(secrecy: Secrecy, value: &str) -> bool {
    let value = scan::ahead(value, 0, REACH);
    let is_one_word = || !value.contains(' ') && !value.contains("://") && !is_path(value);
    let has_sign_and_digit =
        || value.contains(['!', '#', '$', '%', '&', '@']) && value.contains(|c: char| c.is_ascii_digit());
    !is_placeholder(value)
        && match secrecy {
            Secrecy::Hint | Secrecy::Key => {
                randomness::is_random(value) && !randomness::is_uuid(value) && is_one_word()
            }
            Secrecy::Token => {
                value.len() >= 7 && (randomness::has_non_word(value) || has_sign_and_digit()) && is_one_word()
            }
            Secrecy::Credential => !is_caption(value) && (value.len() >= 8 || !is_number(value)),
            Secrecy::Password => !is_caption(value) && value.len() >= 3,
        }
}

/// Text about a secret, such as `Password`, `Enter your password` or the path of its file.
fn is_caption(value: &str) -> bool {
    let names_secret = || value.contains(' ') && randomness::runs(value).any(|word| secrecy(word).is_some());
    let is_sentence = value.starts_with(char::is_uppercase) && (is_prose(value) || names_secret());
    let is_chinese_prompt = value.contains(['密', '请', '請', '不', '必', '错', '无']);
    is_plain(value) && (is_sentence || value == "Password" || is_path(value) || is_chinese_prompt)
}

/// The secrets that have been found in a text.
pub(super) struct SecretSpans<'t> {
    pub text: &'t str,
    pub spans: Vec<Range<usize>>,
    /// The rows of the last table found. Its cells are not tried as headings, which would take quadratic
    /// time.
    pub table_rows: Range<usize>,
}

impl<'t> SecretSpans<'t> {
    pub fn new(text: &'t str) -> Self {
        Self { text, spans: Vec::new(), table_rows: 0..0 }
    }

    /// Adds `value`, a slice of the text, if it is a secret. In `${NAME:-default}`, only the default can be
    /// one.
    pub fn check(&mut self, value: &str, secrecy: Secrecy) {
        let value = source_code::shell_default(value).unwrap_or(value);
        if is_secret(secrecy, value) {
            self.spans.push(span_of(self.text, value));
        }
    }

    /// Adds the strings in a line of code that could be the secret. An argument is more often the name under
    /// which the secret is looked up, so a plain word there is not masked.
    pub fn check_literals(&mut self, line: &str, secrecy: Secrecy) {
        for literal in source_code::literals(self.text, line) {
            self.check(
                literal.inside,
                if literal.is_assigned { secrecy } else { secrecy.min(Secrecy::Token) },
            );
        }
    }

    /// Adds the value that is assigned to `name` and begins at `start`, if it is a secret.
    pub fn check_assigned(&mut self, name: &str, start: usize, secrecy: Secrecy) {
        let text = self.text;
        let enclosing = scan::open_quote(line_before(text, start));
        // In `print("password: ", x)`, the quote closes the string that the name is in.
        if enclosing.is_some() && text.as_bytes().get(start) == enclosing.as_ref() {
            return;
        }
        let has_prefix =
            matches!(text.as_bytes()[start..], [b'b' | b'f' | b'r' | b'u' | b'@', b'"' | b'\'', ..]);
        if let Some(literal) = scan::literal(text, start + usize::from(has_prefix), false) {
            if !repeats(name, literal.inside) {
                self.check(literal.inside, secrecy);
            }
            return;
        }
        if let Some(block) = yaml_block(text, start) {
            return self.check(block, secrecy);
        }

        let before = line_before(text, span_of(text, name).start);
        let is_escaped = enclosing.is_some() || before.ends_with("\\n");
        let line = line_after(text, start);
        let line = if is_escaped { line.split("\\n").next().unwrap_or_default() } else { line };
        let sign = text[..start].trim_end_matches([' ', '\t']);
        let is_tight = text[..start].ends_with('=');
        let syntax = if is_tight && (is_capitals(name) || before.ends_with([';', '&', '?'])) {
            Syntax::Data
        } else if enclosing.is_none() && source_code::is_statement(before, line) {
            Syntax::Statement
        } else if sign.ends_with(':') || is_capitals(name) {
            Syntax::Data
        } else {
            Syntax::Unclear
        };
        if source_code::shell_default(line).is_some() {
            return self.check(line, secrecy);
        }
        if source_code::is_code(line, syntax) || (line.trim_end() == name && !is_capitals(name)) {
            return self.check_literals(line, secrecy);
        }

        let word = unquoted_word(text, start, before.bytes().last(), enclosing, is_escaped);
        let phrase = line.split(" #").next().unwrap_or_default().trim_end();
        let more =
            phrase.get(word.len()..).filter(|more| more.starts_with(' ') && !is_tight).unwrap_or_default();
        let is_setting = begins_line(before) && enclosing.is_none();
        if is_setting && !more.is_empty() && !is_prose(phrase) && !more.contains(['=', ':', '(']) {
            // Several words after a setting's name are a passphrase.
            self.check(if secrecy >= Secrecy::Credential { phrase } else { word }, secrecy);
        } else if !is_sentence(word, more) {
            self.check(
                if is_setting && syntax != Syntax::Statement { word } else { without_closers(word) },
                secrecy,
            );
        }
    }
}

/// Whether a constant only spells its own name, as `RESET_PASSWORD = "auth/resetPassword"` does.
fn repeats(name: &str, value: &str) -> bool {
    let letters = |text: &str| text.replace(['_', '-'], "").to_ascii_lowercase();
    value.len() < REACH && letters(value.rsplit('/').next().unwrap_or_default()) == letters(name)
}

/// Whether a word and what follows it are a message, as in `bad password: too short`.
fn is_sentence(word: &str, more: &str) -> bool {
    let next = more.split_whitespace().next().unwrap_or_default();
    next.starts_with(char::is_alphabetic) && !next.contains(['=', ':']) && is_plain(word)
}

/// An unquoted value. It ends at a blank, or at the sign that opened its pair, as `&` does in a query.
fn unquoted_word(
    text: &str,
    start: usize,
    opener: Option<u8>,
    enclosing: Option<u8>,
    is_escaped: bool,
) -> &str {
    let separator =
        opener.map(|sign| if sign == b'?' { b'&' } else { sign }).filter(|sign| b"&;,".contains(sign));
    // Chinese has no blanks, so a Chinese character ends the value. The exception is a value that is itself
    // Chinese and does not follow a word for "is".
    let is_chinese = |c: char| ('\u{4e00}'..='\u{9fff}').contains(&c);
    let may_be_chinese =
        text[start..].starts_with(is_chinese) && !text[..start].trim_end_matches(' ').ends_with(['是', '为']);
    let ends = |&(at, c): &(usize, char)| {
        let is_escape =
            is_escaped && matches!(text.as_bytes()[start + at..], [b'\\', b'n' | b'r' | b'"', ..]);
        let is_closer = u8::try_from(c).is_ok_and(|byte| [separator, enclosing].contains(&Some(byte)));
        c.is_whitespace()
            || "，。；、！？（）“”「」".contains(c)
            || (is_chinese(c) && !may_be_chinese)
            || is_closer
            || is_escape
    };
    let head = scan::ahead(text, start, REACH);
    let end = head.char_indices().find(ends).map(|(at, _)| start + at);
    &text[start..end.unwrap_or(start + head.len())]
}

/// `value` without the punctuation of the sentence or the list around it.
pub(super) fn without_closers(value: &str) -> &str {
    let bare = value.trim_end_matches(['.', ',', ';', ')', ']', '}', '"', '\'', '`']);
    // A text is often masked twice, and must come out the same.
    if value.starts_with(MASK) && bare.len() < MASK.len() { &value[..MASK.len()] } else { bare }
}

/// The lines of the YAML block whose `|` or `>` is at `at`.
fn yaml_block(text: &str, at: usize) -> Option<&str> {
    if !matches!(line_after(text, at).trim_end(), "|" | "|-" | "|+" | ">" | ">-" | ">+") {
        return None;
    }
    let mut lines = scan::indented_below(text, at).map(|line| span_of(text, line.trim()));
    let first = lines.next()?;
    Some(&text[first.start..lines.last().unwrap_or(first).end])
}
