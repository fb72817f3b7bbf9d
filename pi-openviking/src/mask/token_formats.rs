//! Secrets that are known by their format: providers' tokens, private keys, URLs and credential files.

use std::ops::Range;

use super::randomness::{self, is_base62, is_random};
use super::scan::{self, LONGEST_VALUE, ahead, is_name_byte, line_after, line_before, run, span_of};
use super::secret_names::Secrecy;
use super::source_code::is_placeholder;
use super::value::SecretSpans;

/// The prefixes of providers' tokens, each with the least number of characters that follow it.
#[rustfmt::skip]
pub(super) const PREFIXES: &[(&str, usize)] = &[
    ("4b1d", 38), ("A3-", 36), ("A3T", 17), ("ABIA", 16), ("ABSK", 100), ("ACCA", 16), ("AGE-SECRET-KEY-", 40), ("AIza", 30),
    ("AKCp", 60), ("AKIA", 16), ("AKID", 28), ("AKLT", 28), ("API-", 26), ("ASIA", 16), ("ATATT", 40), ("ATBB", 28),
    ("CLOJARS_", 60), ("EAA", 23), ("EZAK", 54), ("EZTK", 54), ("FLWSECK", 12), ("GOCSPX-", 20), ("GR1348941", 20),
    ("HRKU-", 36), ("LS0tLS1CRUdJTi", 40), ("LTAI", 12), ("NRAK-", 27), ("PMAK-", 40), ("SG.", 40), ("SK", 32),
    ("ZXlK", 50), ("api_org_", 30), ("bedrock-api-key-", 28), ("cmVmd", 59), ("csk-", 30), ("dapi", 32),
    ("dckr_pat_", 20), ("doo_v1_", 40), ("dop_v1_", 40), ("dor_v1_", 40), ("dp.", 40), ("dt0c01.", 80),
    ("duffel_", 43), ("eyJrIjoi", 70), ("figd_", 30), ("fio-u-", 60), ("fm1a_", 100), ("fm1r_", 100), ("fm2_", 100),
    ("fo1_", 43), ("gho_", 20), ("ghp_", 20), ("ghr_", 20), ("ghs_", 20), ("ghu_", 20), ("github_pat_", 20),
    ("glagent-", 20), ("glc_", 32), ("glcbt-", 20), ("gldt-", 16), ("glffct-", 20), ("glft-", 20), ("glimt-", 20),
    ("gloas-", 20), ("glpat-", 16), ("glptt-", 20), ("glrt-", 16), ("glsa_", 30), ("glsoat-", 20), ("gsk_", 30),
    ("hf_", 30), ("hvb.", 20), ("hvs.", 20), ("ico-", 32), ("lin_api_", 30), ("lsv2_", 30), ("npm_", 30),
    ("ntn_", 30), ("nvapi-", 30), ("ops_eyJ", 100), ("p8e-", 32), ("pat.", 68), ("pcsk_", 30), ("pnu_", 36),
    ("pplx-", 30), ("pscale_", 32), ("pul-", 40), ("pypi-", 50), ("r8_", 30), ("rdme_", 70), ("rk_", 15),
    ("rubygems_", 40), ("s-s4t2", 64), ("s.", 24), ("sat.", 68), ("sb_secret_", 20), ("sbp_", 30), ("sgp_", 40), ("sha256~", 43),
    ("shippo_", 40), ("shpat_", 30), ("shpca_", 30), ("shppa_", 30), ("shpss_", 30), ("sk-", 20), ("sk_", 15),
    ("sm_aat_", 16), ("sm_pat_", 16), ("sm_sat_", 16), ("sntrys_", 30), ("sntryu_", 30), ("sq0atp-", 20),
    ("sq0csp-", 20), ("tk-us-", 48), ("tskey-", 20), ("tvly-", 20), ("v1.0-", 170), ("whsec_", 20), ("xai-", 30),
    ("xapp-", 16), ("xkeysib-", 64), ("xox", 12), ("ya29.", 20),
];

pub(super) fn is_token_byte(byte: u8) -> bool {
    is_name_byte(byte) || matches!(byte, b'.' | b'+' | b'/' | b'=' | b'~')
}

/// The secret that starts with `word` or directly after it.
#[inline]
pub(super) fn at_word(text: &str, word: Range<usize>) -> Option<Range<usize>> {
    let (name, rest) = (&text[word.clone()], &text.as_bytes()[word.end..]);
    // Every token has sixteen token bytes in a row and few other words do, so this is a quick first test.
    let may_be_token = rest.first().is_some_and(|&next| is_token_byte(next)) || word.len() >= 16;
    let may_be_token = may_be_token
        && text
            .as_bytes()
            .get(word.start..word.start + 16)
            .is_some_and(|head| head.iter().all(|&byte| is_token_byte(byte)));
    let token = may_be_token.then(|| token(text, &word)).flatten();
    token.or_else(|| match rest {
        [b':', b'/', b'/', ..] => url_secret(text, word.end + 3),
        [b':', b'0'..=b'9' | b'*', ..] => pgpass(text, word.end),
        [b'@', b't', b'c', b'p', b'(', ..] => go_dsn_password(text, word.end),
        [b':', b'A', b'A', ..] if name.ends_with(|c: char| c.is_ascii_digit()) => {
            // A Telegram bot's token.
            Some(word.end + 1..run(text.as_bytes(), word.end + 1, is_name_byte))
                .filter(|secret| secret.len() == 35)
        }
        [b' ', ..] if name == "BEGIN" && text[..word.start].ends_with("-----") => key_block(text, word.end),
        _ => None,
    })
}

/// The secret that starts with the punctuation mark at `at`.
pub(super) fn at_sign(text: &str, at: usize) -> Option<Range<usize>> {
    let (bytes, rest) = (text.as_bytes(), &text[at..]);
    if rest.starts_with("{{ov_privacy:") {
        // OpenViking 0.5 puts this in the place of what it takes for a secret.
        let end = run(bytes, at + 2, |byte| byte > b' ' && !b"{}".contains(&byte));
        return text[end..].starts_with("}}").then_some(at..end + 2);
    }
    if rest.starts_with("*:") {
        return pgpass(text, at + 1);
    }
    // The hash of a password can be cracked.
    ["$2a$", "$2b$", "$2y$", "$apr1$", "$argon2", "$5$", "$6$", "$y$"]
        .iter()
        .find(|kind| rest.starts_with(**kind))?;
    Some(at..run(bytes, at, |byte| is_token_byte(byte) || b"$,".contains(&byte)))
        .filter(|hash| hash.len() >= 30)
}

/// The provider's token or JWT that starts with `word`.
fn token(text: &str, word: &Range<usize>) -> Option<Range<usize>> {
    let rest = &text[word.start..];
    let first = rest.as_bytes()[0];
    let candidates = &PREFIXES[PREFIXES.partition_point(|(prefix, _)| prefix.as_bytes()[0] < first)..];
    let mut candidates = candidates.iter().take_while(|(prefix, _)| prefix.as_bytes()[0] == first);
    let prefixed =
        candidates.find(|(prefix, _)| prefix.as_bytes()[1] == rest.as_bytes()[1] && rest.starts_with(prefix));
    // The tokens of Terraform Cloud, Azure, MaxMind and Airtable have their mark further on.
    let (name, after) = rest.split_at(word.len());
    let is_marked = after.starts_with(".atlasv1.")
        || (name.ends_with('Q') && after.starts_with('~'))
        || name.ends_with("_mmk")
        || (name.len() == 17 && name.starts_with("pat") && after.starts_with('.'));
    let (prefix, least) = match prefixed {
        Some(&(prefix, least)) => (prefix, least),
        None if is_marked || rest.starts_with("eyJ") => ("", 36),
        None => return None,
    };
    let head = ahead(rest, 0, scan::REACH);
    let head = &head[..run(head.as_bytes(), 0, is_token_byte)];
    let body = &head[prefix.len()..];
    // A short prefix also begins names, such as `sk-learn-compatible-estimators`.
    let is_distinct = prefix.len() > 4 || prefix.len() == 4 && prefix.ends_with('_');
    let random: usize = randomness::non_words(body).map(str::len).sum();
    let is_random = random * 3 >= body.len() || (is_distinct && random > 0);
    let is_hash = prefix == "4b1d" && randomness::runs(body).take(1).all(randomness::is_hex);
    let is_token = body.len() >= least && !is_hash && is_random;
    let end = is_token.then(|| run(text.as_bytes(), word.start, is_token_byte))?;
    let token = text[word.start..end].trim_end_matches('.');
    // Any base64-encoded JSON starts as a JWT does, so a JWT must also have its two dots.
    (!prefix.is_empty() || is_marked || token.matches('.').count() >= 2).then(|| span_of(text, token))
}

/// The password or the token in the URL whose authority starts at `from`, or the path of a webhook.
pub(super) fn url_secret(text: &str, from: usize) -> Option<Range<usize>> {
    // A URL ends where the next begins, or a run of them would be read again from each.
    let url = ahead(text, from, LONGEST_VALUE / 4);
    let url = &url[..memchr::memmem::find(url.as_bytes(), b"://").unwrap_or(url.len())];
    let url = &url[..run(url.as_bytes(), 0, |byte| byte > b' ' && !b"\"'`<>".contains(&byte))];
    // Whoever has a webhook's address can post to it.
    if let Some((_, path)) =
        url.split_once("hook").filter(|_| !url.contains('@') || url.contains("/webhookb2/"))
    {
        let path = path.split(['\\', ')', ',']).next()?.split_once('/')?.1;
        return Some(span_of(text, path))
            .filter(|_| path.split(['/', '=']).any(|part| is_random(part) && !part.contains('.')));
    }
    let (user, after) = url.split_at(url.find([':', '/', '@'])?);
    if after.starts_with('@') {
        return (is_random(user) || is_base62(user)).then(|| span_of(text, user));
    }
    // People leave `/` and `@` unescaped in passwords, so only a port rules one out.
    let after = after.strip_prefix(':')?;
    let is_port = after.starts_with(|c: char| c.is_ascii_digit())
        && after.trim_start_matches(|c: char| c.is_ascii_digit()).starts_with(['/', '?', ',']);
    let first_at = after.find('@').filter(|_| !is_port)?;
    let host_end = after[first_at..].find(['/', '?', ',']).map_or(after.len(), |end| first_at + end);
    let password = &after[..after[..host_end].rfind('@')?];
    let start = if is_random(user) { from } else { span_of(text, password).start };
    (start == from || !is_placeholder(password)).then_some(start..span_of(text, password).end)
}

/// The password in `user:password@tcp(host)`, whose `@` is at `at`.
fn go_dsn_password(text: &str, at: usize) -> Option<Range<usize>> {
    let login = line_before(text, at).rsplit([' ', '"', '\'', '`']).next()?;
    Some(login.split_once(':')?.1).filter(|password| !is_placeholder(password)).map(|it| span_of(text, it))
}

/// The password in a line of `.pgpass`, `host:port:database:user:password`, whose first colon is at `at`.
fn pgpass(text: &str, at: usize) -> Option<Range<usize>> {
    let mut fields = line_after(text, at + 1).splitn(4, ':');
    let (port, database, user, password) = (fields.next()?, fields.next()?, fields.next()?, fields.next()?);
    let is_name = |name: &str| {
        name == "*"
            || (name.starts_with(char::is_alphabetic)
                && name.bytes().all(is_name_byte)
                && !randomness::is_hex(name))
    };
    let is_port = port == "*" || port.parse::<u16>().is_ok_and(|port| port >= 1024);
    let password = password.split([' ', '"', '\'']).next()?;
    (is_port && is_name(database) && is_name(user) && !is_placeholder(password))
        .then(|| span_of(text, password))
}

/// What is between the two lines of a private key. Output that was cut may lack the second.
fn key_block(text: &str, from: usize) -> Option<Range<usize>> {
    let label = line_after(text, from).split('-').next().filter(|label| label.contains("PRIVATE KEY"))?;
    let start = run(text.as_bytes(), from + label.len(), |byte| byte == b'-');
    let window = ahead(text, start, LONGEST_VALUE);
    let window = window.split("-----BEGIN").next()?;
    let is_base64 = |byte: u8| byte.is_ascii_alphanumeric() || b"+/=\\\r\n".contains(&byte);
    let length = window.find("-----END").unwrap_or_else(|| run(window.as_bytes(), 0, is_base64));
    // Code that only names the two lines has no key between them.
    let mut parts = window[..length].split(|c: char| !c.is_ascii_alphanumeric() && c != '+' && c != '/');
    parts.any(|part| part.len() >= 16).then_some(start..start + length)
}

pub(super) fn is_kubernetes_secret(text: &str) -> bool {
    ["kind: Secret\n", "kind: Secret\r", "\"kind\": \"Secret\"", "\"kind\":\"Secret\""]
        .iter()
        .any(|kind| text.contains(kind))
        || text.ends_with("kind: Secret")
}

/// Adds all values below the `data` key of a Kubernetes Secret, and returns where they end. The key ends at
/// `at`.
pub(super) fn kubernetes_data(found: &mut SecretSpans, at: usize) -> usize {
    let (text, mut end) = (found.text, at);
    if matches!(line_after(text, at).trim_end(), ":" | "\": {") {
        for line in scan::indented_below(text, at) {
            let value = line.split_once(": ").map_or(line, |pair| pair.1);
            found.check(value.trim().trim_end_matches(',').trim_matches(['"', '\'']), Secrecy::Password);
            end = span_of(text, line).end;
        }
    }
    end
}
