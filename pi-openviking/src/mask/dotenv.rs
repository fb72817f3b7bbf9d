//! `.env` files: where a text names one, and which of the values that it shows are secrets.

use std::ops::Range;
use std::sync::LazyLock;

use memchr::memmem::Finder;

use super::named_values;
use super::randomness::{self, is_number, is_path, is_plain};
use super::scan::{self, after_quote, begins_line, is_blank, is_name_byte, line_before, run, span_of};
use super::secret_names::{Secrecy, is_capitals, secrecy};
use super::source_code::{is_placeholder, shell_default};
use super::value::is_secret;

/// Last words of the names of harmless settings whose values have several parts, as `us-east-1` and `My App`
/// do.
#[rustfmt::skip]
const SETTINGS: [&str; 20] = [
    "ENV", "MODE", "NAME", "TITLE", "TZ", "TIMEZONE", "LANG", "LOCALE", "REGION", "DIR", "PATH", "VERSION", "DRIVER",
    "PROVIDER", "MODEL", "TYPE", "FORMAT", "DB", "DATABASE", "USER",
];
/// File extensions, which tell a file name such as `app.db` from a host name.
#[rustfmt::skip]
const EXTENSIONS: [&str; 16] =
    ["js", "ts", "py", "rb", "json", "yaml", "yml", "toml", "ini", "conf", "txt", "log", "csv", "pem", "db", "sqlite"];
/// The numbers in names such as `base64url` and `sha256sum`.
const WIDTHS: [&str; 7] = ["16", "32", "64", "128", "256", "384", "512"];
/// What logs and test runners put before a colon.
#[rustfmt::skip]
const LOG_LABELS: [&str; 12] =
    ["ERROR", "WARN", "WARNING", "INFO", "DEBUG", "FATAL", "FAIL", "FAILED", "PASS", "NOTE", "HINT", "TODO"];

/// Programs that handle a file without showing or loading what it holds.
const HANDLERS: [&str; 15] = [
    "git", "gh", "ls", "stat", "test", "[", "touch", "chmod", "rm", "cp", "mv", "ln", "wc", "echo", "printf",
];
/// Git subcommands that do print a file's content.
const SHOWING: [&str; 5] = [" diff", " show", " log", " grep", " blame"];

/// Whether a text has the name of a `.env` file. Examples and templates hold no secrets.
pub fn names_env_file(text: &str) -> bool {
    text.contains(".env")
        && text.split(|c: char| !c.is_ascii_alphanumeric() && !"._-".contains(c)).any(|name| {
            let is_sample = ["example", "sample", "template", "dist"].iter().any(|end| name.ends_with(end));
            let is_code = ["process.env", "import.meta.env", "self.env", "this.env"].contains(&name);
            let is_variant = name
                .strip_prefix(".env")
                .is_some_and(|rest| rest == "rc" || rest.starts_with(['.', '-', '_']));
            (is_variant || name.strip_suffix(".env").is_some()) && !is_sample && !is_code
        })
}

/// Whether a command or a tool's path reads, writes or loads a `.env` file. `ls .env && make` only mentions one.
pub(super) fn uses_env_file(subject: &str) -> bool {
    let only_mentions = |command: &str| {
        let is_written = command.rsplit_once('>').is_some_and(|(_, file)| names_env_file(file));
        let runs_more = command.contains(['|', '`']) || command.contains("$(");
        let shows =
            SHOWING.iter().any(|word| command.split(['"', '\'']).next().is_some_and(|it| it.contains(word)));
        command.split_whitespace().next().is_some_and(|program| HANDLERS.contains(&program))
            && !is_written
            && !runs_more
            && !shows
    };
    subject.contains(".env")
        && subject.split([';', '&', '\n']).any(|command| names_env_file(command) && !only_mentions(command))
}

/// What a text quotes from `.env` files: `grep`'s lines, a diff of one, and one that is attached to a prompt.
pub fn quoted_env_text(text: &str) -> impl Iterator<Item = &str> {
    static FINDER: LazyLock<Finder> = LazyLock::new(|| Finder::new(".env"));
    let is_name = |byte: u8| is_name_byte(byte) || byte == b'.';
    let (bytes, mut at) = (text.as_bytes(), 0);
    std::iter::from_fn(move || {
        loop {
            let found = at + FINDER.find(&bytes[at..])?;
            let start = found - bytes[at..found].iter().rev().take_while(|&&byte| is_name(byte)).count();
            at = run(bytes, found, |byte| is_name(byte) && byte != b'-');
            if names_env_file(&text[start..at])
                && let Some(quoted) = grep_line(text, at).or_else(|| section(text, at))
            {
                at = span_of(text, quoted).end;
                return Some(quoted);
            }
        }
    })
}

/// The rest of a `grep` line after `.env:`, `.env:7:` or `.env-7-`. The file's name ends at `at`.
fn grep_line(text: &str, at: usize) -> Option<&str> {
    let bytes = text.as_bytes();
    let sign = bytes.get(at).filter(|sign| b":-".contains(sign))?;
    let digits = run(bytes, at + 1, |byte| byte.is_ascii_digit());
    let is_numbered = digits > at + 1 && bytes.get(digits) == Some(sign);
    let from = if is_numbered { digits + 1 } else { at + 1 };
    let name = text[from..].strip_prefix("export ").unwrap_or(&text[from..]).as_bytes();
    let assigns = name.get(run(name, 0, |byte| is_name_byte(byte) && byte != b'-')) == Some(&b'=');
    (is_numbered || assigns).then(|| &text[from..run(bytes, from, |byte| byte != b'\n')])
}

/// The lines below a heading that names the file, where that name ends at `at`.
fn section(text: &str, at: usize) -> Option<&str> {
    let (before, after) = (line_before(text, at), scan::line_after(text, at));
    let below = text[at + after.len()..].trim_start_matches('\r').strip_prefix('\n')?;
    let digits = run(below.as_bytes(), 0, |byte| byte.is_ascii_digit());
    let is_numbered = digits > 0 && below[digits..].starts_with(':');
    let ends = |line: &str| match before {
        _ if before.starts_with("+++ ") || before.starts_with("--- ") => {
            line.starts_with("diff ") || line.starts_with("commit ")
        }
        _ if before.starts_with("==> ") => line.starts_with("==> "),
        _ if before.contains("<file name=") => line.starts_with("</file>"),
        // `rg --heading` puts a blank line after each file's matches.
        _ => line.is_empty() || !is_numbered || !after.is_empty(),
    };
    // `lines` would read a long line to its end even where no section begins.
    let last = Some(below)
        .filter(|below| !ends(scan::line_after(below, 0)))?
        .lines()
        .take_while(|line| !ends(line))
        .last()?;
    Some(&below[..span_of(below, last).end])
}

/// A value that must be masked wherever it is repeated.
pub(super) struct EnvValue {
    pub span: Range<usize>,
    /// Whether its name or its randomness marks it as a credential. Other values may be a bucket or a host.
    pub is_credential: bool,
}

/// The values to mask in a `.env` file, or in the output of a command that names one: all but the plain ones.
///
/// Such a command may print anything else too, so only three things count: a variable in capitals, a line
/// that is one assignment and nothing more, and a word that looks random.
pub(super) fn secret_values(text: &str) -> impl Iterator<Item = EnvValue> {
    let (bytes, mut at) = (text.as_bytes(), 0);
    let assigned = std::iter::from_fn(move || {
        loop {
            let start = run(bytes, at, |byte| !byte.is_ascii_alphabetic());
            at = run(bytes, start, |byte| byte.is_ascii_alphanumeric() || byte == b'_');
            let name = Some(&text[start..at]).filter(|name| !name.is_empty())?;
            // The `n` of an escaped line end is not part of the name that follows it.
            let name = name.strip_prefix('n').filter(|_| text[..start].ends_with('\\')).unwrap_or(name);
            let Some(value) = value_of(text, name) else { continue };
            at = span_of(text, value).end;
            let value = shell_default(value).unwrap_or(value);
            let is_named = secrecy_in_file(name).is_some_and(|secrecy| is_secret(secrecy, value));
            if is_named || !is_plain_setting(name, value) {
                let is_credential = is_named || looks_random(value);
                return Some(EnvValue { span: span_of(text, value), is_credential });
            }
        }
    });
    let words = text.split(|c: char| c.is_whitespace() || "\"'`,;:=?&()[]{}<>".contains(c));
    let bare = words.filter(|word| looks_random(word) && !named_values::is_labelled_public(text, word));
    assigned.chain(bare.map(|word| EnvValue { span: span_of(text, word), is_credential: true }))
}

/// In code, `PASS` may be a test result and `KEY` a lookup key. In a `.env` file they name secrets.
fn secrecy_in_file(name: &str) -> Option<Secrecy> {
    let name = name.to_ascii_uppercase();
    match secrecy(&name) {
        _ if ["PASS", "PIN"].contains(&&*name) => Some(Secrecy::Password),
        Some(_) if name.ends_with("KEY") => Some(Secrecy::Password),
        other => other,
    }
}

/// The value that is assigned to `name`, in any form that a dotenv library reads or that a script prints.
fn value_of<'t>(text: &'t str, name: &str) -> Option<&'t str> {
    let (bytes, span) = (text.as_bytes(), span_of(text, name));
    let sign = run(bytes, after_quote(text, span.end).unwrap_or(span.end), is_blank);
    let is_colon = match bytes[sign..] {
        [b'=', b'=', b' ', ..] => return None,
        [b'=', ..] => false,
        [b':', b' ' | b'\t', ..] if !LOG_LABELS.contains(&name) => true,
        _ => return None,
    };
    let before = line_before(text, span.start);
    let (is_line, is_variable) = (begins_line(before), is_capitals(name));
    // A lower-case name before a colon counts only if it names a secret, because YAML and prose are full of
    // such lines.
    if !is_variable && (!is_line || (is_colon && secrecy(name).is_none())) {
        return None;
    }
    let start = if is_line || is_colon { run(bytes, sign + 1, is_blank) } else { sign + 1 };
    let closes_quote =
        scan::open_quote(line_before(text, start)).is_some_and(|quote| bytes.get(start) == Some(&quote));
    if let Some(literal) = scan::literal(text, start, true).filter(|_| !closes_quote) {
        return Some(literal.inside);
    }
    if !is_line && !is_colon {
        return Some(scan::argument(text, start));
    }
    let line = scan::ahead(text, start, scan::LONGEST_VALUE).split(['\n', '\r']).next()?;
    let line = if before.ends_with("\\n") { line.split("\\n").next()? } else { line };
    let value = line.split(" #").next()?.trim_end();
    // `ENOENT: no such file` is a message, and `total = add(a, b)` is code.
    let is_message = is_colon && value.contains(' ');
    let is_code = !is_variable
        && (value.contains('(') || (value.contains(' ') && (value.contains('=') || !before.is_empty())));
    (!is_message && !is_code).then_some(value)
}

/// Whether a value is a plain word, a number, a path or an address on this machine. Masking one would hide
/// nothing, and spoil every sentence that repeats it.
pub(super) fn is_plain_setting(name: &str, value: &str) -> bool {
    let is_setting = name.rsplit('_').next().is_some_and(|end| SETTINGS.contains(&end));
    let address = value.split_once("://").map_or(value, |url| url.1);
    let is_local = ["localhost", "127.0.0.1", "0.0.0.0"].iter().any(|host| address.starts_with(host));
    let is_file =
        value.rsplit_once('.').is_some_and(|(name, end)| EXTENSIONS.contains(&end) && !name.contains(':'));
    let is_word = |item: &str| {
        item.bytes().all(|byte| byte.is_ascii_alphabetic() || (byte.is_ascii_digit() && item.len() <= 5))
    };
    is_placeholder(value)
        || is_number(value)
        || is_path(value)
        || (is_plain(value) && (value.split(',').all(is_word) || is_setting || is_local || is_file))
}

/// Whether a word mixes letters with digits, and is not a hash, UUID, time, path or file name.
fn looks_random(word: &str) -> bool {
    let is_noise = |run: &str| {
        let digits = run.bytes().filter(u8::is_ascii_digit).count();
        let is_numbered = is_plain(run.trim_end_matches(|c: char| c.is_ascii_digit()))
            || WIDTHS.contains(&run.trim_matches(char::is_alphabetic));
        run.len() >= 7
            && (2..=run.len() - 3).contains(&digits)
            && !randomness::is_hex(run.trim_start_matches("0x"))
            && !is_numbered
    };
    let is_address = || word.contains("//") || is_path(word) || (word.contains('/') && word.contains('.'));
    randomness::runs(word).any(is_noise) && !word.contains(' ') && !is_address()
}
