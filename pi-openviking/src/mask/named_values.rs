//! Finding the value that belongs to a secret's name: assignments, headers, flags, calls, XML and prose.

use super::scan::{
    self, REACH, after_quote, begins_line, is_blank, is_name_byte, line_after, line_before, run, span_of,
};
use super::secret_names::{self, Secrecy, is_capitals};
use super::source_code::Syntax;
use super::value::{SecretSpans, without_closers};
use super::{randomness, source_code, tables};

/// Signs that assign. A longer one comes before the shorter one that it begins with.
const SIGNS: [&str; 14] =
    [":=", "?=", "=>", "-> ", "<- ", "=", ":", "：", "| ", "│ ", "是：", "为：", "是", "为"];
/// Words that introduce a name and its value with no `=`, as in `ENV TOKEN abc`.
const SETTERS: [&str; 5] = ["ENV", "set", "setx", "SetEnv", "login"];

/// Endings of labels whose random values are public, as in `request_id=`.
const PUBLIC_LABELS: [&str; 11] = [
    "id",
    "hash",
    "etag",
    "digest",
    "checksum",
    "md5",
    "fingerprint",
    "nonce",
    "request",
    "ssh-rsa",
    "ssh-ed25519",
];

/// Adds the secrets that belong to `name`, a slice of the text.
pub(super) fn find(found: &mut SecretSpans, name: &str, secrecy: Secrecy) {
    let span = span_of(found.text, name);
    let secrecy = secret_names::with_word_before(line_before(found.text, span.start), secrecy);
    value_after(found, name, secrecy);
    let rest = line_after(found.text, span.end).trim_start_matches(['"', '\'', '\\', ':', '=', ' ']);
    let opens_record = rest.starts_with('{') || (rest.is_empty() && found.text[span.end..].starts_with(':'));
    if opens_record || is_value_of_name(line_before(found.text, span.start)) {
        paired(found, span.end, secrecy);
    }
    if secrecy >= Secrecy::Token {
        tables::column(found, name, secrecy);
        let (before, after) = (line_before(found.text, span.start), line_after(found.text, span.end));
        // A sentence that ends on a colon announces what comes below it.
        let below = scan::ahead(found.text, span.end + after.len(), REACH).trim_start().lines().next();
        let below = below.filter(|_| after.ends_with(':') && after.contains(' ')).unwrap_or_default();
        for part in [before, after, below] {
            nearby(found, part);
        }
    }
}

/// Adds the long random words in `part`, a slice of text that mentions a secret. A word that is labelled as
/// an id or a hash stays, and so does a hash as long as Git's or SHA-256.
pub(super) fn nearby(found: &mut SecretSpans, part: &str) {
    for word in
        part.split([' ', '\t', '\r', '\n', '"', '\'', '`', '(', ')', ',']).filter(|word| word.len() >= 20)
    {
        let is_one_word =
            word.trim_end_matches('=').bytes().all(|byte| is_name_byte(byte) || b"+/".contains(&byte));
        let is_key = (word.len() == 32 && randomness::is_hex(word))
            || randomness::is_base62(&word.replace(['-', '_', '+'], ""));
        if is_one_word && is_key && !is_labelled_public(found.text, word) {
            found.check(word, Secrecy::Key);
        }
    }
}

/// Whether `word`, a slice of `text`, follows a label such as `request_id=`.
pub(super) fn is_labelled_public(text: &str, word: &str) -> bool {
    let label = line_before(text, span_of(text, word).start)
        .trim_end_matches([' ', '"', '\'', ':', '='])
        .to_ascii_lowercase();
    PUBLIC_LABELS.iter().any(|public| label.ends_with(public))
}

/// Checks the value that follows `name` on its line.
fn value_after(found: &mut SecretSpans, name: &str, secrecy: Secrecy) {
    let (text, bytes) = (found.text, found.text.as_bytes());
    let span = span_of(text, name);
    let quoted_end = after_quote(text, span.end);
    // Skip what can close a name: `"name"`, `env["name"]`, `name[]`, `**name**` and TypeScript's `name?:`.
    let end = run(bytes, quoted_end.unwrap_or(span.end), |byte| b"[]*".contains(&byte));
    let at = run(bytes, end + usize::from(text[end..].starts_with("?:")), is_blank);
    let (before, rest) = (line_before(text, span.start), &text[at..]);
    let after = |sign: &str| run(bytes, at + sign.len(), is_blank);
    // A password may begin with `=` or `>`, so a sign of two characters needs a blank or a quote after it.
    let is_sign = |sign: &&str| {
        let is_long = sign.len() > 1 && sign.ends_with(['=', '>']);
        rest.strip_prefix(sign).is_some_and(|value| !is_long || value.starts_with([' ', '"', '\'']))
    };

    if before.ends_with("${") {
        let default = source_code::shell_default(line_after(text, span.start - 2));
        found.check(default.unwrap_or_default(), secrecy);
    } else if rest.starts_with("::") || rest.starts_with("://") {
        // A path in code, or a URL's scheme.
    } else if let Some(sign) = ["===", "!==", "==", "!="].into_iter().find(is_sign) {
        found.check(scan::literal(text, after(sign), false).map_or("", |it| it.inside), secrecy);
    } else if let Some(sign) = SIGNS.into_iter().find(is_sign) {
        // `NAME= command` sets nothing, and `**Name:** value` is Markdown.
        let start = if sign == "=" && at == end { at + 1 } else { after(sign) };
        assigned(found, name, start + if text[start..].starts_with("** ") { 3 } else { 0 }, secrecy);
    } else if let Some(content) = element_content(before, line_after(text, at)) {
        found.check(content, secrecy);
    } else if rest.starts_with('(') && at == span.end {
        call(found, name, at, secrecy);
    } else if quoted_end.is_some() {
        // As in `define('DB_PASSWORD', 'x')`, `["--api-key", "x"]` and `field("Password").fill("x")`.
        let is_variable = is_capitals(name) && before.trim_end_matches(['"', '\'', ' ']).ends_with('(');
        let gap = [", default=", ",", ").fill(", ").type(", ""].into_iter().find(|gap| rest.starts_with(gap));
        if let Some(literal) = scan::literal(text, after(gap.unwrap_or_default()), false) {
            let value = literal.inside.strip_prefix("Bearer ").unwrap_or(literal.inside);
            found.check(value, if is_variable { secrecy } else { secrecy.min(Secrecy::Token) });
        }
    } else if at > span.end {
        spaced(found, name, at, secrecy);
    }
}

/// Checks the value at `start`, which follows a sign such as `=`.
fn assigned(found: &mut SecretSpans, name: &str, start: usize, secrecy: Secrecy) {
    let text = found.text;
    let (line, header) = (line_after(text, start), name.to_ascii_lowercase());
    let inside = after_quote(text, start + usize::from(line.starts_with('f'))).unwrap_or(start);
    if header.ends_with("cookie") && line.contains('=') && !source_code::is_code(line, Syntax::Statement) {
        let cookies =
            scan::ahead(text, inside, scan::LONGEST_VALUE).split(['\n', '\r', '"', '\'', '\\', ':']).next();
        for (_, value) in cookies.unwrap_or_default().split(';').filter_map(|pair| pair.split_once('=')) {
            found.check(value.trim(), Secrecy::Token);
        }
    } else if let Some(scheme) = scheme(&header, line_after(text, inside)) {
        found.check_assigned(name, inside + scheme.len() + 1, Secrecy::Credential);
    } else if matches!(line.trim_end(), "" | "(") {
        wrapped(found, start + line.len(), secrecy);
    } else if !matches!(line.trim_end().as_bytes(), [b'{'] | [b'{', b' ' | b'"', ..]) {
        found.check_assigned(name, start, secrecy);
    }
}

/// Checks a value that a formatter has moved to the line after `at`. In YAML that line may be a key instead.
fn wrapped(found: &mut SecretSpans, at: usize, secrecy: Secrecy) {
    let text = found.text;
    let is_line_end = text[at..].starts_with(['\r', '\n']);
    let Some(line) = is_line_end.then(|| scan::indented_below(text, at).next()).flatten().map(str::trim)
    else {
        return;
    };
    match scan::literal(text, span_of(text, line).start, false) {
        Some(literal) if !text[literal.end..].starts_with(':') => found.check(literal.inside, secrecy),
        None if !line.contains(':') && !source_code::is_code(line, Syntax::Unclear) => {
            found.check(line, secrecy.min(Secrecy::Token));
        }
        _ => {}
    }
}

/// The text of `<password>x</password>` or `<string name="password">x</string>`, given the line around the name.
fn element_content<'t>(before: &str, after: &'t str) -> Option<&'t str> {
    let is_in_tag = before.rfind('<') > before.rfind('>');
    let (_, content) =
        after.split_once('>').filter(|_| is_in_tag && (before.ends_with('<') || is_value_of_name(before)))?;
    content.split_once('<').filter(|(_, next)| next.starts_with('/')).map(|element| element.0)
}

/// The word such as `Bearer` that a header's value begins with. `Authorization` may have any.
fn scheme<'v>(header: &str, value: &'v str) -> Option<&'v str> {
    let (scheme, _) = value.split_once(' ')?;
    let is_word = scheme.len() >= 3 && scheme.bytes().all(is_name_byte) && randomness::is_plain(scheme);
    let is_prose = randomness::is_prose(value.split(['"', '\'']).next()?) || source_code::is_keyword(scheme);
    (["Bearer", "Basic"].contains(&scheme) || (header.ends_with("authorization") && is_word && !is_prose))
        .then_some(scheme)
}

/// Checks the arguments at `at`. `setPassword("x")` gets the secret, while `getSecret("db")` gets its name.
fn call(found: &mut SecretSpans, name: &str, at: usize, secrecy: Secrecy) {
    let name = name.to_ascii_lowercase();
    let is_setter =
        secrecy == Secrecy::Password && ["set", "with", "password"].iter().any(|it| name.starts_with(it));
    match scan::literal(found.text, at + 1, false) {
        Some(literal) if is_setter => found.check(literal.inside, secrecy),
        _ => found.check_literals(line_after(found.text, at), Secrecy::Token),
    }
}

/// Checks a value that only blanks separate from its name. Sentences look the same, so a plain word counts
/// only after a flag, in quotes, or where it ends a line that sets something.
fn spaced(found: &mut SecretSpans, name: &str, start: usize, secrecy: Secrecy) {
    let text = found.text;
    let (before, whole) = (line_before(text, span_of(text, name).start), line_after(text, start));
    // `the password is x`, and Go's `password string = "x"`.
    let links = ["is: ", "is ", "was ", "to ", "string = "];
    let line = links.iter().find_map(|link| whole.strip_prefix(link)).unwrap_or(whole);
    let value = scan::argument(text, span_of(text, line).start);

    let is_flag = before.ends_with('-') && before.trim_end_matches('-').ends_with(' ');
    let is_set =
        begins_line(before) || before.split_whitespace().rev().take(3).any(|word| SETTERS.contains(&word));
    let ends_line =
        whole.trim_end() == value && !value.ends_with(['.', ',', ':']) && !before.contains(['#', '*']);
    let is_quoted = line.starts_with(['"', '\'']);
    // A help text shows `--token TOKEN`.
    let is_metavariable = is_capitals(value) && randomness::is_plain(value);
    let is_text = || !is_metavariable && !source_code::is_code(value, Syntax::Unclear);
    // `secret "db" not found` gives a secret's name.
    let is_password = secrecy == Secrecy::Password && !name.eq_ignore_ascii_case("secret");

    if (is_flag && !value.starts_with('-')) || (is_set && ends_line) || (is_password && is_quoted) {
        if is_quoted || is_text() {
            found.check(value, secrecy);
        }
    } else if secrecy >= Secrecy::Key {
        if value.contains(|c: char| c.is_ascii_digit()) && !value.contains(['=', '(', '[', '<']) && is_text()
        {
            found.check(without_closers(value), secrecy.min(Secrecy::Token));
        }
        // `Password for root@localhost: x` and `Unseal Key 1: x`.
        if let Some((_, last)) = whole.split_once(": ").filter(|(label, last)| {
            !label.contains([',', '(']) && !source_code::is_code(last, Syntax::Unclear)
        }) {
            found.check(last.trim(), secrecy.min(Secrecy::Token));
        }
    }
}

/// Whether `before` ends as `name: `, `"Key": "/prod/` or `<name>` does, so that a name is itself a value.
fn is_value_of_name(before: &str) -> bool {
    let is_qualifier = |c: char| c.is_ascii_alphanumeric() || "/._-".contains(c);
    let lead = before.trim_end_matches(is_qualifier);
    // .NET's settings have sections, as in `key="Mail:ApiKey"`.
    let section = lead.strip_suffix(':').map(|lead| lead.trim_end_matches(is_qualifier));
    let lead = section.filter(|section| section.ends_with("=\"")).unwrap_or(lead);
    let label = lead.trim_end_matches([' ', '"', '\'', '\\', ':', '=', '>']).to_ascii_lowercase();
    label.len() < lead.len() && ["name", "key", "id", "set"].iter().any(|end| label.ends_with(end))
}

/// Checks the `value` or `default` field that follows a name, as in Kubernetes, Terraform and XML.
fn paired(found: &mut SecretSpans, from: usize, secrecy: Secrecy) {
    let text = found.text;
    let ends = ["}", ";", "\n\n", "/>"];
    let record = ends
        .iter()
        .fold(scan::ahead(text, from, REACH), |record, end| record.split(end).next().unwrap_or_default());
    for word in randomness::runs(record) {
        let (label, span) = (word.to_ascii_lowercase(), span_of(text, word));
        let after = run(text.as_bytes(), after_quote(text, span.end).unwrap_or(span.end), is_blank);
        let is_label = text[..span.start].ends_with("--")
            || text[..span.start].ends_with('<')
            || text[after..].starts_with([':', '=']);
        if is_label && (label.ends_with("value") || ["default", "string", "body"].contains(&&*label)) {
            return value_after(found, word, secrecy);
        }
        if is_label && (label.ends_with("name") || label.ends_with("key")) {
            return;
        }
    }
}
