//! Which names, such as `API_KEY`, denote a secret, and how surely.

/// How surely a name denotes a secret. The surer the name, the less random its value has to look.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Secrecy {
    /// The name is often that of something public, such as `session`, so the value has to look random.
    Hint,
    /// The name may be a lookup key, so the value has to look random.
    Key,
    /// The name may be a lexer's token or a test result, so plain words are not masked.
    Token,
    /// Any value but a number is masked, since `MAX_TOKEN=4096` is a setting.
    Credential,
    /// Any value is masked.
    Password,
}

use Secrecy::{Credential, Hint, Key, Password, Token};

/// How the names of secrets end. A longer ending comes before the shorter one that it contains.
#[rustfmt::skip]
const ENDINGS: [(&str, Secrecy); 43] = [
    ("password", Password), ("passwd", Password), ("passphrase", Password), ("passcode", Password),
    ("secret", Password), ("requirepass", Password), ("storepass", Password), ("keypass", Password),
    ("sshpass", Password), ("masterauth", Password), ("psk", Password), ("mnemonic", Password), ("psw", Password), ("pwd", Password), ("pw", Password),
    ("pass", Password), ("authorization", Credential), ("token", Token), ("credential", Token),
    ("credentials", Token), ("creds", Token), ("auth", Token), ("authentication", Token), ("cookie", Token),
    ("salt", Token), ("pepper", Token), ("bearer", Token), ("jwt", Token), ("pat", Token), ("login", Token),
    ("secure", Token), ("key", Key), ("keys", Key), ("session", Hint), ("sessionid", Hint), ("sid", Hint), ("sig", Hint),
    ("signature", Hint), ("refresh", Hint), ("connect", Hint), ("connection", Hint), ("mysqli", Hint), ("pdo", Hint),
];
/// Endings that count even with no separator before them, as in `PGPASSWORD` and `apikey`. The others need
/// one, or `bypass` would match `pass` and `compat` would match `pat`.
const UNSEPARATED: [&str; 6] = ["password", "passwd", "secret", "token", "key", "pwd"];
/// Words that may follow such an ending, as in `API_KEY_PROD`, `client-key-data` and `SecretString`.
#[rustfmt::skip]
const SUFFIXES: [&str; 19] = [
    "prod", "production", "staging", "dev", "test", "live", "local", "old", "new", "value", "data", "string", "base",
    "hex", "text", "confirm", "confirmation", "hash", "plain",
];
/// Words before `key` or `token` that make it a credential.
#[rustfmt::skip]
const KINDS: [&str; 19] = [
    "api", "secret", "private", "access", "auth", "signing", "encryption", "master", "account", "refresh", "bearer",
    "bot", "license", "shared", "subscription", "admin", "jwt", "hmac", "aes",
];
/// Words that make a name harmless, as in `public_key`, `proxy_pass` and `htpasswd`.
#[rustfmt::skip]
const HARMLESS: [&str; 16] = [
    "public", "pub", "publishable", "ht", "foreign", "partition", "sort", "cache", "idempotency", "object",
    "proxy", "fastcgi", "uwsgi", "render", "first", "second",
];

/// Maps a word's last two letters to a bit set of the `ENDINGS` and `SUFFIXES` that end the same way. One
/// lookup rules out nearly every word of a text.
const CANDIDATES: [u64; 1024] = {
    let (mut table, mut index) = ([0; 1024], 0);
    while index < ENDINGS.len() + SUFFIXES.len() {
        let word = if index < ENDINGS.len() { ENDINGS[index].0 } else { SUFFIXES[index - ENDINGS.len()] };
        table[last_letters(word)] |= 1 << index;
        index += 1;
    }
    table
};

const fn last_letters(name: &str) -> usize {
    if let [.., first, second] = name.as_bytes() {
        (*first & 31) as usize * 32 + (*second & 31) as usize
    } else {
        0
    }
}

/// The places in [`ENDINGS`], and after them in [`SUFFIXES`], of the words that `name` may end with.
fn candidates(name: &str) -> impl Iterator<Item = usize> {
    let mut bits = CANDIDATES[last_letters(name)];
    std::iter::from_fn(move || {
        let index = (bits != 0).then(|| bits.trailing_zeros() as usize)?;
        bits &= bits - 1;
        Some(index)
    })
}

/// What `name` has before `ending`, in any case.
fn before<'n>(name: &'n str, ending: &str) -> Option<&'n str> {
    let (stem, end) = name.split_at_checked(name.len().checked_sub(ending.len())?)?;
    end.eq_ignore_ascii_case(ending).then_some(stem)
}

/// As [`before`], where `ending` is a word of its own in snake, kebab or camel case.
fn before_word<'n>(name: &'n str, ending: &str) -> Option<&'n str> {
    let stem = before(name, ending)?;
    let is_hump = name[stem.len()..].starts_with(char::is_uppercase) && name.ends_with(char::is_lowercase);
    (is_hump || !stem.ends_with(char::is_alphabetic)).then(|| bare(stem))
}

/// `name` without the digits and signs at its end.
fn bare(name: &str) -> &str {
    &name[..name.bytes().rposition(|byte| byte.is_ascii_alphabetic()).map_or(0, |last| last + 1)]
}

pub(super) fn is_capitals(name: &str) -> bool {
    name.len() > 1 && name.starts_with(char::is_uppercase) && !name.contains(char::is_lowercase)
}

/// How surely `name` denotes a secret, or `None` if it does not.
pub(super) fn secrecy(name: &str) -> Option<Secrecy> {
    let name = bare(name);
    let mut suffixes = candidates(name).filter_map(|index| SUFFIXES.get(index.checked_sub(ENDINGS.len())?));
    let name = suffixes.find_map(|suffix| before_word(name, suffix)).unwrap_or(name);
    let (stem, ending, secrecy) =
        candidates(name).filter_map(|index| ENDINGS.get(index)).find_map(|&(ending, secrecy)| {
            let unseparated = || before(name, ending).filter(|_| UNSEPARATED.contains(&ending));
            Some((before_word(name, ending).or_else(unseparated)?, ending, secrecy))
        })?;
    Some(match ending {
        "secret" if before(stem, "existing").is_some() => return None,
        "key" | "keys" | "pass" | "passwd" if HARMLESS.iter().any(|it| before_word(stem, it).is_some()) => {
            return None;
        }
        "pwd" if ["PWD", "OLDPWD"].contains(&name) => return None,
        "pat" if !is_capitals(name) => return None,
        "key" | "token" if KINDS.iter().any(|kind| before(stem, kind).is_some()) => Credential,
        "token" if is_capitals(name) => Credential,
        "key" | "keys" if is_capitals(name) && !stem.is_empty() => Token,
        // Test runners print `PASS`, and count with `pass`.
        "pass" if stem.is_empty() => {
            if is_capitals(name) {
                Token
            } else {
                Credential
            }
        }
        _ => secrecy,
    })
}

/// Raises the secrecy of `key` when `line`, the text before it, makes it a phrase such as `API key`.
pub(super) fn with_word_before(line: &str, secrecy: Secrecy) -> Secrecy {
    let is_kind =
        line.strip_suffix(' ').is_some_and(|line| KINDS.iter().any(|kind| before_word(line, kind).is_some()));
    if is_kind && secrecy == Key { Token } else { secrecy }
}

/// The Chinese name that `text` begins with.
pub(super) fn chinese(text: &str) -> Option<(&str, Secrecy)> {
    let names = [
        ("密码", Password),
        ("密碼", Password),
        ("口令", Password),
        ("密钥", Credential),
        ("秘钥", Credential),
        ("私钥", Credential),
        ("令牌", Credential),
    ];
    names
        .into_iter()
        .find(|(name, _)| text.starts_with(name))
        .map(|(name, secrecy)| (&text[..name.len()], secrecy))
}
