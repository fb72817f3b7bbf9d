//! Telling words that people and programs choose from those that are drawn at random.

/// For each letter, those that often follow it in English and in the names of software.
#[rustfmt::skip]
const FOLLOWERS: [&str; 26] = [
    "bcdfgiklmnprstuvwxyz", "abceilorsuy", "acehiklorstuy", "abdegilorsuy", "abcdefgilmnopqrstuvwxy", "aefilortuy",
    "aeghilnorsu", "aeiortuy", "abcdefgklmnoprstvxz", "aeosu", "aeios", "acdeilopstuvy", "abeilmopqsuy",
    "acdefghiklmnopstuvy", "abcdfgiklmnoprstuvwxy", "aehiloprstuy", "lu", "abcdefgiklmnoprstuvy",
    "acefhiklmopqstuwy", "acefhilmoprstuwy", "abcdefgilmnoprstx", "aeio", "aehinors", "ceipt", "aeinops", "aeio",
];
/// A longer run of letters is a passphrase.
const LONGEST_WORD: usize = 15;
/// Words that sentences have and passphrases seldom do.
#[rustfmt::skip]
const GRAMMAR: [&str; 34] = [
    "a", "an", "the", "is", "are", "was", "be", "has", "not", "no", "must", "should", "can", "cannot", "will", "to",
    "of", "for", "in", "on", "at", "by", "with", "from", "or", "and", "if", "that", "this", "your", "see", "too",
    "does", "please",
];

/// The parts of `getHTTPToken2`: `get`, `HTTP`, `Token` and `2`.
fn segments(run: &str) -> impl Iterator<Item = &str> {
    let (bytes, mut start) = (run.as_bytes(), 0);
    let begins = move |at: usize| {
        let (last, this) = (bytes[at - 1], bytes[at]);
        let next_is_lower = bytes.get(at + 1).is_some_and(u8::is_ascii_lowercase);
        last.is_ascii_digit() != this.is_ascii_digit()
            || (this.is_ascii_uppercase() && (last.is_ascii_lowercase() || next_is_lower))
    };
    std::iter::from_fn(move || {
        let end = (start + 1..=run.len()).find(|&at| at == run.len() || begins(at))?;
        Some(&run[std::mem::replace(&mut start, end)..end])
    })
}

/// The runs of ASCII letters and digits.
pub(super) fn runs(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| !c.is_ascii_alphanumeric()).filter(|run| !run.is_empty())
}

/// Whether letters could be a word or words in camel case, such as `kafka`, `postgresql` or `userName`.
fn is_spelt(letters: &str) -> bool {
    let is_rare = |pair: &&[u8]| {
        let followers = FOLLOWERS[usize::from(pair[0].to_ascii_lowercase() - b'a')];
        !followers.as_bytes().contains(&pair[1].to_ascii_lowercase())
    };
    let rare = || segments(letters).flat_map(|word| word.as_bytes().windows(2)).filter(is_rare).count();
    let are_short = || segments(letters).all(|word| word.len() <= LONGEST_WORD);
    letters.len() <= 5 || (rare() * 5 <= letters.len() && are_short())
}

/// Whether a programmer could have chosen this name: its case and its digits change seldom.
pub(super) fn is_identifier(name: &str) -> bool {
    name.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_')
        && runs(name).all(|run| {
            let short = segments(run).filter(|part| part.len() <= 2 && !is_number(part)).count();
            let numbers = segments(run).filter(|part| is_number(part)).count();
            short + numbers.saturating_sub(1) <= 1 + run.len() / 12 || run.len() <= 3
        })
}

/// Whether a run is a word, words in camel case, a number, or a short label such as `v2` or `sha256`.
fn is_word(run: &str) -> bool {
    match run.bytes().any(|byte| byte.is_ascii_digit()) {
        true if is_number(run) => run.len() <= 14,
        true => run.len() <= 3 || (run.len() <= 6 && segments(run).count() == 2),
        false => is_identifier(run) && is_spelt(run),
    }
}

/// Whether `value` is words and numbers with ordinary signs between them, as a name, a path or a phrase is.
pub(super) fn is_plain(value: &str) -> bool {
    let is_address = value.split_once('@').is_some_and(|(_, host)| host.contains('.'));
    let is_ordinary =
        |c: char| !c.is_ascii_punctuation() || "-_./:,'()\\~".contains(c) || (c == '@' && is_address);
    (is_prose(value) || value.chars().all(is_ordinary)) && !has_non_word(value)
}

/// The runs of letters and digits that make no word, as `hunter22` and every random string do.
pub(super) fn non_words(value: &str) -> impl Iterator<Item = &str> {
    runs(value).filter(|run| !is_word(run))
}

pub(super) fn has_non_word(value: &str) -> bool {
    non_words(value).next().is_some()
}

pub(super) fn is_hex(value: &str) -> bool {
    value.bytes().all(|byte| byte.is_ascii_hexdigit())
}

/// Whether `value` is long, and has a stretch that is no word: a key, a hash or a UUID.
pub(super) fn is_random(value: &str) -> bool {
    let is_noise = |run: &str| {
        run.len() >= 8
            && !is_word(run)
            && !(is_identifier(run) && segments(run).count() > 1 && run.len() < 24)
    };
    value.len() >= 16 && runs(value).any(is_noise)
}

/// Whether `value` has a long random run in both cases, which no hash, UUID, version or path has.
pub(super) fn is_base62(value: &str) -> bool {
    let has_both_cases = |run: &str| run.contains(char::is_lowercase) && run.contains(char::is_uppercase);
    runs(value).any(|run| run.len() >= 20 && has_both_cases(run) && !is_identifier(run))
}

pub(super) fn is_uuid(value: &str) -> bool {
    value.len() == 36 && value.split('-').map(str::len).eq([8, 4, 4, 4, 12])
}

pub(super) fn is_number(value: &str) -> bool {
    value.bytes().all(|byte| byte.is_ascii_digit() || b"._-".contains(&byte))
}

/// Whether `text` reads as a sentence.
pub(super) fn is_prose(text: &str) -> bool {
    text.contains(' ') && text.split(' ').any(|word| GRAMMAR.iter().any(|it| word.eq_ignore_ascii_case(it)))
}

/// Whether `value` is a file's path. Base64 has slashes too, but its first part is no word.
pub(super) fn is_path(value: &str) -> bool {
    let is_rooted = ["/", "./", "../", "~/"].iter().any(|start| value.starts_with(start))
        || value.get(1..3) == Some(":\\");
    let extension = value.rsplit_once('.').map_or("", |split| split.1);
    let has_extension =
        (2..=5).contains(&extension.len()) && extension.bytes().all(|byte| byte.is_ascii_lowercase());
    let begins_with_folder =
        value.trim_start_matches(['/', '.', '~']).split_once('/').is_some_and(|(folder, _)| {
            folder.len() >= 3
                && is_plain(folder)
                && !folder[folder.ceil_char_boundary(1)..].contains(char::is_uppercase)
        });
    (is_rooted || (has_extension && value.contains('/')))
        && (is_plain(value) || (begins_with_folder && !value.contains(['+', '=', '@'])))
}
