//! Telling code that only names or fetches a secret from the secret itself.

use std::ops::Range;

use super::randomness::{has_non_word, is_identifier, is_number, is_plain, runs};
use super::scan::{self, run, span_of};
use super::secret_names::{is_capitals, secrecy};

/// Types, constants and keywords, which can appear in code where a value could.
#[rustfmt::skip]
const KEYWORDS: [&str; 66] = [
    "true", "false", "yes", "no", "on", "off", "none", "null", "nil", "undefined", "unset", "empty", "required",
    "optional", "redacted", "masked", "hidden", "string", "str", "bytes", "byte", "char", "text", "varchar", "int",
    "integer", "number", "float", "bool", "boolean", "any", "unknown", "never", "object", "void", "secretstr",
    "secretstring", "buffer", "uint8array", "u8", "u16", "u32", "u64", "usize", "i32", "i64", "await", "new", "not",
    "if", "match", "async", "function", "lambda", "typeof", "yield", "try", "self", "this", "mut", "impl", "include",
    "omit", "same-origin", "write", "read",
];
/// Objects in which programs look values up, so that `settings.db` is code while `Summer.Rain` is a password.
#[rustfmt::skip]
const LOOKUP_OBJECTS: [&str; 24] = [
    "self", "this", "cls", "os", "env", "process", "import", "config", "cfg", "conf", "settings", "options", "opts",
    "args", "params", "props", "req", "request", "ctx", "var", "local", "data", "module", "secrets",
];
/// Words that show a line to be code.
const STATEMENTS: [&str; 10] =
    ["let", "const", "var", "val", "self", "this", "if", "return", "pub", "private"];

pub(super) fn is_keyword(word: &str) -> bool {
    KEYWORDS.iter().any(|keyword| word.eq_ignore_ascii_case(keyword))
}

/// The kind of line that a value is in, which decides whether an unquoted word is a variable.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Syntax {
    /// A statement or the arguments of a call.
    Statement,
    /// YAML, a shell's variable, a query or a connection string.
    Data,
    Unclear,
}

/// Whether the line around a name is a statement or part of a call.
pub(super) fn is_statement(before: &str, after: &str) -> bool {
    let count = |signs: [char; 2]| before.matches(signs).count();
    count(['(', '{']) > count([')', '}'])
        || after.split(" //").next().unwrap_or_default().trim_end().ends_with([',', ';', '{'])
        || before.split([' ', '\t', '.']).any(|word| STATEMENTS.contains(&word))
}

/// The offset after the bracket that closes the one at `from`. A line that clearly continues counts to its
/// end.
fn group_end(line: &str, from: usize) -> Option<usize> {
    let open = line.as_bytes()[from];
    let close = if open == b'(' { b')' } else { open + 2 };
    let mut depth = 0;
    let closes = |byte: u8| {
        depth += i32::from(byte == open) - i32::from(byte == close);
        depth == 0
    };
    let goes_on =
        || line.trim_end().ends_with(['(', '[', '{', ',']) && (from + 1 == line.len() || line.contains(' '));
    line[from..]
        .bytes()
        .position(closes)
        .map(|length| from + length + 1)
        .or_else(|| goes_on().then_some(line.len()))
}

/// The expression that a line begins with.
#[derive(Default)]
struct Expression<'l> {
    /// The names that dots or arrows join.
    path: Vec<&'l str>,
    has_brackets: bool,
    end: usize,
}

fn expression(line: &str) -> Option<Expression<'_>> {
    let bytes = line.as_bytes();
    let mut found =
        Expression { end: run(bytes, 0, |byte| b"$&*!@#%:".contains(&byte)).min(2), ..Expression::default() };
    loop {
        let (at, is_first) = (found.end, found.path.is_empty() && !found.has_brackets);
        let joiner = [".", "?.", "!.", "::", "->"].into_iter().find(|joiner| line[at..].starts_with(joiner));
        let from = at + joiner.filter(|_| !is_first).map_or(0, str::len);
        let name = &line[from..run(bytes, from, |byte| byte.is_ascii_alphanumeric() || byte == b'_')];
        let bracket =
            at + usize::from(!is_first && (line[at..].starts_with("!(") || line[at..].starts_with("![")));
        if (is_first || joiner.is_some()) && is_identifier(name) {
            found.path.push(name);
            found.end = from + name.len();
        } else if matches!(bytes.get(bracket), Some(b'(' | b'[' | b'{' | b'<')) {
            (found.end, found.has_brackets) = (group_end(line, bracket)?, true);
        } else if is_first {
            return None;
        } else {
            return Some(found);
        }
    }
}

/// Whether a word looks written by a programmer, because a random password sometimes has the syntax of a
/// call.
fn looks_written(word: &str) -> bool {
    let outside_strings = word.split(['"', '\'', '`']).step_by(2);
    let names = || outside_strings.clone().flat_map(runs);
    let is_short = word.len() <= 6 || word.contains(' ');
    let is_one_case =
        |name: &str| is_capitals(name) || name[1..].bytes().all(|byte| byte.is_ascii_lowercase());
    outside_strings
        .clone()
        .all(|part| !part.trim_start_matches(['@', '#', '%']).contains(['^', '~', '\\', '@', '#', '%']))
        && names().all(|name| is_identifier(name) || is_number(name))
        && (is_short
            || names().any(|name| {
                (name.len() >= 3 && is_plain(name) && (name.len() > 4 || is_one_case(name)))
                    || is_keyword(name)
            }))
}

/// Whether `line`, the text after a secret's name and its `=` or `:`, begins with code.
pub(super) fn is_code(line: &str, syntax: Syntax) -> bool {
    let in_statement = syntax == Syntax::Statement;
    let line = line.strip_prefix("[]").filter(|rest| rest.starts_with(char::is_alphabetic)).unwrap_or(line);
    let Some(Expression { path, has_brackets, end }) = expression(line) else { return false };
    let tail = line[end..].split([' ', '\t']).next().unwrap_or_default();
    let is_whole = tail.len() <= 4 && tail.bytes().all(|byte| b",;:.)]}>!?\"'`".contains(&byte));
    let goes_on = in_statement && tail.starts_with([',', ';', ')', '}', '|', '&', '?']);
    if !(is_whole || goes_on) || !looks_written(&line[..end + tail.len()]) {
        return false;
    }
    let is_word = |name: &str| is_plain(name) && !name.contains(|c: char| c.is_ascii_digit());
    // `db_password` and `newToken` say where a secret is, while `secret` and `mySuperSecret` are secrets.
    let is_joke_password = ["my", "super"].iter().any(|start| line.to_ascii_lowercase().starts_with(start));
    let names_secret = |name: &str| is_word(name) && secrecy(name).is_some() && !is_joke_password;
    match path[..] {
        _ if has_brackets => true,
        [] => false,
        [name] if line.starts_with('$') => is_word(name) || is_capitals(name),
        // A tag of YAML, such as `!Ref`.
        [_] if line.starts_with('!') => line[end..].starts_with(' '),
        [name] => {
            let is_compound = name.contains('_') || name[1..].contains(char::is_uppercase);
            is_keyword(name)
                || (in_statement && is_word(name))
                || (syntax == Syntax::Unclear && is_compound && names_secret(name))
        }
        [first, ..] => {
            in_statement
                || line.starts_with('$')
                || LOOKUP_OBJECTS.contains(&first)
                || path.iter().any(|name| {
                    names_secret(name) && (name.contains('_') || name == path.last().unwrap_or(name))
                })
        }
    }
}

/// Whether all of `value` is a reference to a secret, such as `${TOKEN}`, or a placeholder, such as `xxxx`.
pub(super) fn is_placeholder(value: &str) -> bool {
    let is_blanked = value.chars().all(|c| "xX*.-_#•…".contains(c));
    let is_format = value.strip_prefix('%').is_some_and(|rest| {
        rest.len() == 1 || (rest.ends_with(['%', 's']) && is_plain(rest.trim_end_matches('%')))
    });
    let is_template = ["${", "{{", "#{"].iter().any(|start| value.contains(start))
        && value.contains('}')
        && !has_non_word(value);
    let is_fill_in =
        ["your_", "your-", "YOUR_"].iter().any(|start| value.starts_with(start)) && is_plain(value);
    let is_variable_name = is_capitals(value) && value.contains('_') && secrecy(value).is_some();
    let is_reference = || value.starts_with(['$', '{', '[', '<', '(']) && is_code(value, Syntax::Unclear);
    is_blanked
        || is_format
        || is_template
        || is_fill_in
        || is_variable_name
        || is_keyword(value)
        || is_reference()
}

/// The default in `${NAME:-default}` or `${name:default}`, where `value` begins with that.
pub(super) fn shell_default(value: &str) -> Option<&str> {
    let rest =
        value.strip_prefix("${")?.trim_start_matches(|c: char| c.is_ascii_alphanumeric() || "_.".contains(c));
    let default = [":-", ":=", ":"].iter().find_map(|sign| rest.strip_prefix(sign))?;
    let default = &default[..default.find('}')?];
    (!default.starts_with(['?', '+']) && !default.starts_with("${")).then_some(default)
}

/// A string in a statement.
pub(super) struct Operand<'t> {
    pub inside: &'t str,
    /// Whether the string is assigned or is a default, and so is the value itself rather than an argument.
    pub is_assigned: bool,
}

/// The strings in the statement that `line`, a slice of `text`, begins.
pub(super) fn literals<'t>(text: &'t str, line: &str) -> impl Iterator<Item = Operand<'t>> + use<'t> {
    let Range { start, end } = span_of(text, line);
    let (mut at, mut depth) = (start, 0);
    std::iter::from_fn(move || {
        while at < end {
            let byte = text.as_bytes()[at];
            if (scan::is_quote(byte) || byte == b'\\')
                && let Some(literal) = scan::literal(text, at, false)
            {
                let lead = text[start..at].trim_end();
                let is_default = ["||", "??", " or", "?:", "default=", "unwrap_or(", "]byte(", "SecretStr("]
                    .iter()
                    .any(|it| lead.ends_with(it));
                at = literal.end;
                return Some(Operand {
                    inside: literal.inside,
                    is_assigned: is_default || (depth == 0 && lead.ends_with(" =")),
                });
            }
            match byte {
                b'(' | b'[' | b'{' | b'<' => depth += 1,
                b')' | b']' | b'}' | b'>' if depth > 0 => depth -= 1,
                b')' | b']' | b'}' | b',' | b';' if depth == 0 => return None,
                _ => {}
            }
            at += 1;
        }
        None
    })
}
