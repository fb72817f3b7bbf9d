//! Secrets that their own shape gives away: tokens, key blocks and passwords in URLs.

use std::ops::Range;

use super::value::{LONGEST_VALUE, is_mixed, is_placeholder, is_word, run, value_end};

/// Providers' prefixes, and how many characters follow at least.
#[rustfmt::skip]
pub(super) const PREFIXES: &[(&str, usize)] = &[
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

/// The end of the provider's token or JWT that starts with `word`.
pub(super) fn token_end(text: &str, word: &Range<usize>) -> Option<usize> {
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
pub(super) fn url_password(text: &str, from: usize) -> Option<Range<usize>> {
    let hooks = ["hooks.slack.com/services/", "discord.com/api/webhooks/"];
    if let Some(hook) = hooks.iter().find(|hook| text[from..].starts_with(**hook)) {
        let path =
            from + hook.len()..value_end(text, from + hook.len(), |byte| is_word(byte) || byte == b'/');
        return Some(path).filter(|path| path.len() >= 20);
    }
    // A URL ends where the next begins, or a run of them would be read again from each.
    let text = &text[..text.floor_char_boundary(from + LONGEST_VALUE)];
    let text =
        &text[..memchr::memmem::find(&text.as_bytes()[from..], b"://").map_or(text.len(), |at| from + at)];
    memchr::memchr(b'@', &text.as_bytes()[from..])?;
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

/// What is between the two lines of a private key. Output that was cut may lack the second.
pub(super) fn key_block(text: &str, from: usize) -> Option<Range<usize>> {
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
