//! Hides credentials in text that goes to a model, an index or a recall block. The raw record is never masked.
//!
//! One pass over the words of a text, with nothing to compile first: this runs before every prompt and
//! over gigabytes of transcript. A secret is known by its own shape (a provider's prefix, a key block) or
//! by what it is assigned to. Randomness alone is no sign, so hashes and UUIDs stay.

mod env_words;

use std::borrow::Cow;
use std::ops::Range;

pub use self::env_words::EnvWords;

/// What stands in a secret's place.
pub const MASK: &str = "[masked]";
/// What stands in place of an entry that Pi marks `excludeFromContext`.
pub const EXCLUDED: &str = "[masked: kept out of the context by the user]";

/// Providers' prefixes, and how many characters follow at least.
#[rustfmt::skip]
const PREFIXES: &[(&str, usize)] = &[
    ("sk-", 20), ("sk_", 20), ("rk_live_", 16), ("rk_test_", 16), ("whsec_", 20), ("ghp_", 20), ("gho_", 20),
    ("ghu_", 20), ("ghs_", 20), ("ghr_", 20), ("github_pat_", 20), ("glpat-", 16), ("glrt-", 16),
    ("gldt-", 16), ("xoxa-", 16), ("xoxb-", 16), ("xoxe-", 16), ("xoxp-", 16), ("xoxr-", 16), ("xoxs-", 16),
    ("xapp-", 16), ("AKIA", 16), ("ASIA", 16), ("LTAI", 12), ("AKID", 28), ("AKLT", 28), ("AIza", 30),
    ("GOCSPX-", 20), ("ya29.", 20), ("hf_", 30), ("gsk_", 30), ("xai-", 30), ("pplx-", 30), ("r8_", 30),
    ("nvapi-", 30), ("csk-", 30), ("tvly-", 20), ("pcsk_", 30), ("lsv2_", 30), ("npm_", 30), ("pypi-", 50),
    ("rubygems_", 40), ("dckr_pat_", 20), ("dop_v1_", 40), ("doo_v1_", 40), ("dapi", 32), ("shpat_", 30),
    ("shpss_", 30), ("sq0atp-", 20), ("sq0csp-", 20), ("SG.", 40), ("hvs.", 20), ("glsa_", 30),
    ("sntrys_", 30), ("sntryu_", 30), ("lin_api_", 30), ("ntn_", 30), ("figd_", 30), ("sbp_", 30),
    ("sb_secret_", 20), ("ATATT", 40), ("PMAK-", 40), ("tskey-", 20), ("AGE-SECRET-KEY-", 40),
];
/// No value is looked at beyond this, which keeps the pass linear.
const LONGEST_VALUE: usize = 8192;

/// `text` with each credential replaced by [`MASK`]. Borrowed if there is none.
pub fn secrets(text: &str) -> Cow<'_, str> {
    apply(text, false)
}

/// As [`secrets`], for what was read from or written to a `.env` file: every value goes, whatever its name.
pub fn env_file(text: &str) -> Cow<'_, str> {
    apply(text, true)
}

/// Whether a tool call's arguments or a shell command name a `.env` file. If so, the call and its output
/// are for [`env_file`]. Examples and templates hold no secrets.
pub fn names_env_file(arguments: &str) -> bool {
    arguments.contains(".env")
        && arguments.split(|c: char| !c.is_ascii_alphanumeric() && !"._-".contains(c)).any(|name| {
            let is_sample = ["example", "sample", "template", "dist"].iter().any(|end| name.ends_with(end));
            let is_code = ["process.env", "import.meta.env", "self.env", "this.env"].contains(&name);
            let is_env = name == ".envrc" || name.starts_with(".env.") || name.strip_suffix(".env").is_some();
            is_env && !is_sample && !is_code
        })
}

fn apply(text: &str, every_value: bool) -> Cow<'_, str> {
    let bytes = text.as_bytes();
    let (mut masked, mut copied, mut at) = (String::new(), 0, 0);
    while at < bytes.len() {
        let found = match bytes[at] {
            first if first.is_ascii_alphanumeric() => {
                let word = at..run(bytes, at, is_word);
                at = word.end;
                after_word(text, word, every_value)
            }
            // An escaped line end or a colour code is no part of the word that follows it.
            b'\\' if matches!(bytes.get(at + 1), Some(b'n' | b'r' | b't')) => {
                at += 2;
                None
            }
            0x1b => {
                at = run(bytes, at + 1, |byte| byte.is_ascii_digit() || b"[;".contains(&byte));
                at += usize::from(bytes.get(at) == Some(&b'm'));
                None
            }
            0xe5 if bytes[at..].starts_with("密码".as_bytes()) => {
                at += "密码".len();
                let rest = text[at..].trim_start_matches(['是', '为', '：', ':', ' ']);
                stated_password(text, text.len() - rest.len())
            }
            _ => {
                at += 1;
                None
            }
        };
        if let Some(secret) = found {
            masked.push_str(&text[copied..secret.start]);
            masked.push_str(MASK);
            (copied, at) = (secret.end, secret.end);
        }
    }
    if copied == 0 { text.into() } else { (masked + &text[copied..]).into() }
}

fn is_word(byte: u8) -> bool {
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
fn run(bytes: &[u8], from: usize, accept: impl Fn(u8) -> bool) -> usize {
    bytes[from..].iter().position(|&byte| !accept(byte)).map_or(bytes.len(), |length| from + length)
}

/// As [`run`], but it also ends before an escaped line end or quote, and within [`LONGEST_VALUE`].
fn value_end(text: &str, from: usize, accept: impl Fn(u8) -> bool) -> usize {
    let (bytes, limit) = (text.as_bytes(), text.floor_char_boundary(from + LONGEST_VALUE));
    let is_escape = |at: usize| bytes[at] == b'\\' && matches!(bytes.get(at + 1), Some(b'n' | b'r' | b'"'));
    (from..limit).find(|&at| !accept(bytes[at]) || is_escape(at)).unwrap_or(limit)
}

/// The secret that `word` begins or announces.
fn after_word(text: &str, word: Range<usize>, every_value: bool) -> Option<Range<usize>> {
    let (name, rest) = (&text[word.clone()], &text.as_bytes()[word.end..]);
    if (name.len() >= 16 || (name.len() <= 4 && rest.first() == Some(&b'.')))
        && let Some(end) = token_end(text, &word)
    {
        return Some(word.start..end);
    }
    let before = &text.as_bytes()[..word.start];
    if name.starts_with('p')
        && before.ends_with(b" -")
        && let Some(password) = flagged_password(text, word.start + 1)
    {
        return Some(password);
    }
    match rest {
        [b'>', ..] if before.ends_with(b"<") => element_text(text, &word),
        [b'=', ..] if before.ends_with(b";") && is_connection_password(name) => {
            let end =
                value_end(text, word.end + 1, |byte| byte.is_ascii_graphic() && !b";\"'`".contains(&byte));
            let value = Some(word.end + 1..end).filter(|value| !is_placeholder(&text[value.clone()]));
            value.or_else(|| assigned(text, &word, every_value))
        }
        [b':', b'/', b'/', ..] => url_password(text, word.end + 3),
        [b'=' | b':' | b'"' | b'\'' | b'\\', ..] | [b' ', b'=' | b':' | b' ', ..] => {
            assigned(text, &word, every_value)
        }
        [b' ', ..] => announced(text, &word),
        _ => None,
    }
}

/// The end of the provider's token or JWT that starts with `word`.
fn token_end(text: &str, word: &Range<usize>) -> Option<usize> {
    let rest = &text[word.start..];
    let dotted = || {
        let end = value_end(text, word.start, |byte| is_word(byte) || byte == b'.');
        text[word.start..end].trim_end_matches('.')
    };
    if rest.starts_with("eyJ") {
        return Some(dotted()).filter(|jwt| jwt.matches('.').count() >= 2).map(|jwt| word.start + jwt.len());
    }
    let first = rest.as_bytes()[0];
    let (prefix, least) =
        PREFIXES.iter().find(|(prefix, _)| prefix.as_bytes()[0] == first && rest.starts_with(prefix))?;
    let token = if prefix.ends_with('.') { dotted() } else { &text[word.clone()] };
    let body = token.get(prefix.len()..).filter(|body| body.len() >= *least)?;
    // `sk-learn-compatible-estimators` and `npm_config_update_notifier_interval` are made of words.
    let longest_part = body.split(['-', '_']).map(str::len).max().unwrap_or(0);
    (longest_part >= 16 || (longest_part >= 8 && is_mixed(body))).then_some(word.start + token.len())
}

/// The password in the authority of a URL, which starts at `from`, or the secret of a chat webhook.
fn url_password(text: &str, from: usize) -> Option<Range<usize>> {
    let hooks = ["hooks.slack.com/services/", "discord.com/api/webhooks/"];
    if let Some(hook) = hooks.iter().find(|hook| text[from..].starts_with(**hook)) {
        let path =
            from + hook.len()..value_end(text, from + hook.len(), |byte| is_word(byte) || byte == b'/');
        return Some(path).filter(|path| path.len() >= 20);
    }
    let url = &text[from..value_end(text, from, |byte| byte > b' ' && !b"\"'`<>".contains(&byte))];
    let colon = url.find([':', '/']).filter(|&at| url.as_bytes()[at] == b':')? + 1;
    // People leave `/` and `@` unescaped in passwords, so only a port rules one out.
    let after = &url[colon..];
    let is_port = after.trim_start_matches(|c: char| c.is_ascii_digit()).starts_with(['/', '?', ',']);
    let first_at = after.find('@').filter(|_| !is_port)?;
    let host_end = after[first_at..].find(['/', '?', ',']).map_or(after.len(), |end| first_at + end);
    let password = &after[..after[..host_end].rfind('@')?];
    (!is_placeholder(password)).then_some(from + colon..from + colon + password.len())
}

/// The secret after a word and a space: `Bearer X`, `--password X`, `password is X` or a key block.
fn announced(text: &str, word: &Range<usize>) -> Option<Range<usize>> {
    let (name, from) = (&text[word.clone()], word.end + 1);
    let before = &text.as_bytes()[..word.start];
    let value = || from..value_end(text, from, |byte| is_word(byte) || b"./+=~".contains(&byte));
    match name {
        "BEGIN" if before.ends_with(b"-----") => key_block(text, from),
        "Bearer" | "bearer" => {
            Some(value()).filter(|value| value.len() >= 12 && is_mixed(&text[value.clone()]))
        }
        "Basic" | "Token" | "token" if before.ends_with(b"uthorization: ") || before.ends_with(b": \"") => {
            Some(value()).filter(|value| value.len() >= 16)
        }
        "password" | "Password" | "passphrase" if text[from..].starts_with("is ") => {
            stated_password(text, from + 3)
        }
        "u" | "user" if before.ends_with(b"-") => {
            let start = value_end(text, from, |byte| is_word(byte) || b"\"'.@".contains(&byte));
            text[start..].starts_with(':').then(|| stated_password(text, start + 1))?
        }
        _ if before.ends_with(b"--") && secrecy(name) >= Secrecy::Token => stated_password(text, from),
        _ => None,
    }
}

/// The value at `from` of a `-p`, for the programs to which that is no port or path.
fn flagged_password(text: &str, from: usize) -> Option<Range<usize>> {
    let line = text[text.ceil_char_boundary(from.saturating_sub(200))..from].rsplit('\n').next()?;
    let is_sshpass = line.ends_with("sshpass -p");
    let from = from + usize::from(is_sshpass && text[from..].starts_with(' '));
    let from = from + usize::from(text[from..].starts_with(['"', '\'']));
    let end = value_end(text, from, |byte| byte.is_ascii_graphic() && !b"\"'`".contains(&byte));
    let value = &text[from..end];
    let is_mysql = (line.contains("mysql") || line.contains("mariadb"))
        && (is_mixed(value) || (line.contains(" -u") && value.contains(char::is_alphabetic)));
    ((is_sshpass || is_mysql) && !is_placeholder(value)).then_some(from..end)
}

/// As in `Server=db;Pwd=…;`.
fn is_connection_password(name: &str) -> bool {
    ["pwd", "password"].iter().any(|known| name.eq_ignore_ascii_case(known))
}

/// The secret in `<password>…</password>`.
fn element_text(text: &str, name: &Range<usize>) -> Option<Range<usize>> {
    let secrecy = Some(secrecy(&text[name.clone()])).filter(|secrecy| *secrecy >= Secrecy::Token)?;
    let range = name.end + 1..value_end(text, name.end + 1, |byte| byte > b' ' && byte != b'<');
    let value = &text[range.clone()];
    let is_secret = secrecy == Secrecy::Password || (value.len() >= 12 && is_mixed(value));
    (is_secret && text[range.end..].starts_with("</") && !is_placeholder(value)).then_some(range)
}

/// The word at `from`, unless it reads as prose.
fn stated_password(text: &str, from: usize) -> Option<Range<usize>> {
    let from = from + usize::from(text[from..].starts_with(['"', '\'', '`']));
    let end = value_end(text, from, |byte| byte.is_ascii_graphic() && !b"\"'`".contains(&byte));
    let value = text[from..end].trim_end_matches(['.', ',', ';', ')']);
    (value.len() >= 6 && is_mixed(value) && !is_placeholder(value)).then_some(from..from + value.len())
}

/// What is between the two lines of a private key. Output that was cut may lack the second.
fn key_block(text: &str, from: usize) -> Option<Range<usize>> {
    let label_end =
        value_end(text, from, |byte| byte.is_ascii_uppercase() || byte.is_ascii_digit() || byte == b' ');
    if !text[from..label_end].contains("PRIVATE KEY") {
        return None;
    }
    let start = run(text.as_bytes(), label_end, |byte| byte == b'-');
    let window = &text[start..text.floor_char_boundary(start + 2 * LONGEST_VALUE)];
    let is_base64 = |byte: u8| byte.is_ascii_alphanumeric() || b"+/=\\\r\n".contains(&byte);
    let length = window.find("-----END").unwrap_or_else(|| run(window.as_bytes(), 0, is_base64));
    // Code that only names the two lines has no key between them.
    let has_key = window[..length].split(|c: char| !c.is_ascii_alphanumeric() && c != '+' && c != '/');
    has_key.into_iter().any(|part| part.len() >= 16).then_some(start..start + length)
}

/// How surely a name stands for a secret.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Secrecy {
    None,
    /// As often a lookup key as a credential.
    Key,
    /// Also a lexer's token, so the value decides.
    Token,
    Password,
}

fn secrecy(name: &str) -> Secrecy {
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
fn assigned(text: &str, word: &Range<usize>, every_value: bool) -> Option<Range<usize>> {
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
    let in_env_file = every_value && bytes[sign] == b'=';
    let secrecy = secrecy(name);
    if secrecy == Secrecy::None && !is_variable && !in_env_file {
        return None;
    }

    let opening = if is_tight { after_sign } else { run(bytes, after_sign, |byte| byte == b' ') };
    let start = skip_quote(opening);
    let is_quoted = start > opening;
    let end = if is_quoted {
        value_end(text, start, |byte| byte != bytes[start - 1] && byte != b'\n')
    } else if in_env_file {
        value_end(text, start, |byte| byte != b'\n' && byte != b'\r')
    } else if is_variable {
        value_end(text, start, |byte| byte.is_ascii_graphic() && !b"\"'`".contains(&byte))
    } else {
        value_end(text, start, |byte| byte.is_ascii_graphic() && !b"\"'`,;&)}".contains(&byte))
    };
    let value = &text[start..end];
    if value.starts_with("-----BEGIN") || value.is_empty() || value.starts_with(MASK) {
        return None;
    }
    let is_code = !is_quoted && is_expression(value);
    let ends_line = matches!(bytes.get(end), None | Some(b'\n' | b'\r' | b'\\'));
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
    is_secret.then_some(start..end)
}

fn is_mixed(value: &str) -> bool {
    value.bytes().any(|byte| byte.is_ascii_digit()) && value.bytes().any(|byte| byte.is_ascii_alphabetic())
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

/// A reference to a secret, or a blank to fill in.
fn is_placeholder(value: &str) -> bool {
    let is_reference = |rest: &str| rest.starts_with(['{', '(']) || rest.bytes().all(is_word);
    value.strip_prefix('$').is_some_and(is_reference)
        || value.starts_with(['<', '{', '['])
        || value.starts_with("%s")
        || value.bytes().all(|byte| b"*x.".contains(&byte))
        || ["true", "false", "none", "null", "undefined"].iter().any(|word| value.eq_ignore_ascii_case(word))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    const RANDOM: &str = "Zq7Lm2Xc9Vb4Nn1Kd8Hs3Jf6Gw5Tr0Yp2Ue7Ia4Oo9Pl1Mk3Bj8Cv";

    #[test]
    fn every_provider_s_token_goes_wherever_it_stands() {
        for (prefix, _) in PREFIXES {
            for (before, after) in
                [("", ""), ("密钥", "。"), ("\"a\\n", "\\n\""), ("\x1b[32m", "."), ("-", " b")]
            {
                let text = format!("{before}{prefix}{RANDOM}{after}");
                assert_eq!(secrets(&text), format!("{before}{MASK}{after}"));
            }
        }
    }

    #[test]
    fn secrets_go_and_their_surroundings_stay() {
        for (text, secret) in [
            ("jwt @.", "eyJhbGciOiJIUzI1NiJ9.eyJzdWIiOiIxIn0.c2lnbmF0dXJl"),
            ("postgres://app:@@db.internal:5432/app", "hunter"),
            ("DATABASE_URL=mysql://root:@@db/app?x=a", "p/ss@w0rd"),
            ("redis://:@@cache", "opensesame"),
            ("-----BEGIN RSA PRIVATE KEY-----@-----END RSA PRIVATE KEY-----", "\nMIIEowIBAAKCAQEA7\nab==\n"),
            ("KEY=\"-----BEGIN PRIVATE KEY-----@-----END PRIVATE KEY-----\"", "\\nMIIEowIBAAKCAQEA7\\n"),
            ("-----BEGIN OPENSSH PRIVATE KEY-----@[cut]", "\nb3BlbnNzaC1rZXktdjEA\n"),
            ("PORT=80\r\nDB_PASSWORD=@\r\nDEBUG=1", "swordfish"),
            ("export SESSION_SECRET='@'", "correct horse"),
            ("AWS_SECRET_ACCESS_KEY=@", "wJalrXUtnFEMI/K7MDENG/bPxRfiCYEXAMPLEKEY"),
            ("aws_secret_access_key = @", "wJalrXUtnFEMI/K7MDENG/bPxRfiCYEXAMPLEKEY"),
            ("MAILER=@", RANDOM),
            ("APP_KEY=@", "0f1e2d3c4b5a69788796a5b4c3d2e1f0"),
            ("ARK_API_KEY=@", "3f2b8c1e-7a4d-4e9b-b1c2-5d6e7f8a9b0c"),
            ("{\"apiKey\": \"@\", \"n\": 1}", "0f1e2d3c4b5a6978"),
            ("{\\\"password\\\":\\\"@\\\"}", "swordfish"),
            ("  POSTGRES_PASSWORD: @\n", "changeme"),
            ("db_password=@\n", "swordfish"),
            ("curl -H 'Authorization: Bearer @' x", "0f1e2d3c4b5a6978"),
            ("Authorization: Basic @", "YWRhOnN3b3JkZmlzaA=="),
            ("curl -u ada:@ x", "hunter22"),
            ("login --password @ -v", "hunter22"),
            ("mysql -u root -p@ shop", "swordfish"),
            ("mysqldump -h db -p'@' shop", "S3cret!Pw"),
            ("sshpass -p @ ssh -p 22 host", "swordfish"),
            ("Server=db;Pwd=@;Encrypt=yes", "swordfish"),
            ("<server><password>@</password></server>", "swordfish"),
            ("https://x.test/a?access_token=@&page=2", "0f1e2d3c4b5a6978"),
            ("the password is @.", "hunter22"),
            ("数据库密码是 @，别忘了", "hunter22"),
        ] {
            let masked = text.replacen('@', MASK, 1);
            assert_eq!(secrets(&text.replacen('@', secret, 1)), masked);
            assert_eq!(secrets(&masked), masked);
        }
    }

    #[test]
    fn hashes_ids_and_code_stay() {
        for text in [
            "commit 9fceb02d0ae598e95dc970b74767f19372d61af8",
            "GIT_SHA=9fceb02d0ae598e95dc970b74767f19372d61af8 RUN_ID=3f2b8c1e-7a4d-4e9b-b1c2-5d6e7f8a9b0c",
            "{\"key\": \"3f2b8c1e-7a4d-4e9b-b1c2-5d6e7f8a9b0c\"}",
            "let token = lexer.next_token2(); if token == Token::Eof {}",
            "const API_KEY = process.env.API_KEY; password: string; secret: Option<String>,",
            "connect(password=password, api_key=settings.api_key_v2)\n  password=db_password\n",
            "API_KEY=$OPENAI_KEY TOKEN=${TOKEN} SECRET=<yours> PASSWORD= MAX_TOKENS=4096 PWD=/srv/app",
            "SECRET_KEY=os.environ['SECRET_KEY'] PRIMARY_KEY=id token: \"identifier\"",
            "sk-learn-compatible-estimators task-0f1e2d3c4b5a69788796a5b4 npm_config_update_notifier_interval_days",
            "http://localhost:3000/@scope/pkg ssh://git@host:22/a postgres://app:${PASSWORD}@db",
            "text.startsWith(\"-----BEGIN PRIVATE KEY-----\") && text.endsWith(\"-----END PRIVATE KEY-----\")",
            "mysql -u root -p shop; docker run --name mysql -u 1 -p3306:3306\nfind /var/lib/mysql -print",
            "login <password> <token>if</token> <password>${env.PW}</password> cd a;PWD=$(pwd)",
            "the password is wrong; send a Bearer authentication header; docker run -u 1000:1000; 密码是必填项",
        ] {
            assert!(matches!(secrets(text), Cow::Borrowed(_)), "{}", secrets(text));
        }
    }

    #[test]
    fn every_value_of_an_env_file_goes() {
        assert_eq!(
            env_file("# db\nhost = a b\r\nX=\"y\"\nZ=\n"),
            "# db\nhost = [masked]\r\nX=\"[masked]\"\nZ=\n"
        );
        assert!(["{\"path\":\"app/.env\"}", "cat .env.local", "prod.env"].into_iter().all(names_env_file));
        assert!(
            !["cat .env.example", "rg process.env", "process.env.X", ".environment"]
                .into_iter()
                .any(names_env_file)
        );
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(5), cases: 2000, ..ProptestConfig::default() })]
        #[test]
        fn any_text_is_taken_and_a_token_after_it_goes(
            text in "(PASSWORD|token|密码|é|sk-|eyJ|://|-----BEGIN |Bearer|-u|mysql -p|;Pwd|<password>|a1b2c3|[ =:@.\"'\\\\n\n\x1b]){0,12}",
        ) {
            let text = format!("{text}\nghp_{RANDOM}");
            prop_assert!(!secrets(&text).contains(RANDOM) && !env_file(&text).contains(RANDOM));
        }
    }
}
