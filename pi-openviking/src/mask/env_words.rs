//! A value that came from a `.env` file stays a secret wherever it is repeated, with or without its name.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::ops::Range;
use std::path::Path;
use std::sync::{Arc, OnceLock};

use aho_corasick::{AhoCorasick, AhoCorasickKind};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use super::assigned::{Secrecy, is_capital_name, secrecy};
use super::shaped::url_password;
use super::value::{LONGEST_VALUE, closing, is_mixed, is_placeholder};
use super::{MASK, names_env_file};

const SHORTEST: usize = 4;
/// A word of this many bytes is masked inside a longer one too.
const UNMISTAKABLE: usize = 8;
/// The least length of a word that is taken for a credential by its look alone.
const SHORTEST_BARE: usize = 7;
/// The numbers in names such as `base64url` and `sha256sum`.
const WIDTHS: [&str; 7] = ["16", "32", "64", "128", "256", "384", "512"];
const QUOTES: [&str; 4] = ["\\\"", "\"", "'", "`"];
/// What is escaped in a URL's password or query. JavaScript leaves five more signs as they are.
const IN_URL: AsciiSet = NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~');
const IN_JS_URL: AsciiSet = IN_URL.remove(b'!').remove(b'*').remove(b'\'').remove(b'(').remove(b')');
const FILE_LIMIT: u64 = 1 << 20;
/// How the names of plain settings end.
#[rustfmt::skip]
const SETTINGS: [&str; 27] = [
    "ENV", "ENVIRONMENT", "MODE", "PORT", "LEVEL", "NAME", "TITLE", "DEBUG", "TZ", "TIMEZONE", "LANG", "LOCALE", "DIR",
    "PATH", "VERSION", "DRIVER", "CONNECTION", "PROVIDER", "MODEL", "TYPE", "FORMAT", "TIMEOUT", "DB", "DATABASE",
    "USER", "LOGNAME", "TERM",
];
/// Everyday words and published defaults. Masking one hides nothing and spoils every sentence that has it.
#[rustfmt::skip]
const ORDINARY: [&str; 28] = [
    "production", "development", "staging", "test", "testing", "local", "localhost", "127.0.0.1", "0.0.0.0", "debug",
    "info", "warn", "error", "default", "auto", "enabled", "disabled", "postgres", "mysql", "redis", "sqlite", "root",
    "admin", "user", "guest", "password", "secret", "example",
];

/// The values of `.env` files, and the parts of them that could be a password or a key.
#[derive(Clone, Default)]
pub struct EnvWords {
    words: BTreeSet<String>,
    finder: OnceLock<AhoCorasick>,
    /// All values in the folder's files. One joins `words` when a call that names such a file shows it.
    on_disk: Option<Arc<Self>>,
    has_read: bool,
}

impl std::fmt::Debug for EnvWords {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(MASK)
    }
}

impl EnvWords {
    /// The passwords, keys and tokens in the files of a folder, which a user may paste without Pi having read them.
    /// In a repository, the folders above it count too.
    pub fn of_folder(folder: Option<&Path>) -> Self {
        let (mut words, mut on_disk) = (Self::default(), Self::default());
        let folders = || folder.into_iter().flat_map(Path::ancestors);
        let depth = folders().position(|folder| folder.join(".git").exists()).unwrap_or(0);
        let files = folders().take(depth + 1).flat_map(std::fs::read_dir).flatten().flatten();
        let files = files.filter(|it| names_env_file(&it.file_name().to_string_lossy())).map(|it| it.path());
        // Password managers put a pipe in the file's place, and opening that would wait for them.
        for file in files.filter(|file| file.is_file()) {
            let text = shared::files::read_text(&file, FILE_LIMIT).ok().flatten().unwrap_or_default();
            words.take(&text, false);
            on_disk.take(&text, true);
            for (name, rest) in text.lines().filter_map(|line| line.split_once('=')) {
                on_disk.take_value(&name.to_uppercase(), rest, true);
            }
        }
        Self { on_disk: Some(on_disk.into()), ..words }
    }

    /// Whether anything was collected from, even if it gave no word.
    pub fn has_read(&self) -> bool {
        self.has_read
    }

    /// Takes in a text that is for [`super::env_file`].
    pub fn collect(&mut self, text: &str) {
        self.has_read = true;
        self.take(text, true);
        self.recognise(text);
        let words =
            text.split("\\n").flat_map(|it| it.split(|c: char| c.is_whitespace() || "\"'`,:".contains(c)));
        for word in words.filter(|word| !(word.contains('/') && word.contains('.'))) {
            let (name, value) = word.trim_end_matches('=').split_once('=').unwrap_or(("", word));
            if !is_setting(name, value) {
                let parts = value.split(|c: char| !c.is_ascii_alphanumeric());
                parts.filter(|part| looks_random(part)).for_each(|part| self.insert(part));
            }
        }
    }

    /// As [`Self::collect`], for an argument of a call. Pi's `edit` may be given a value alone.
    pub fn collect_argument(&mut self, name: &str, text: &str) {
        self.collect(text);
        let is_one_word = !text.contains(|c: char| c.is_whitespace() || c == '=') && !is_capital_name(text);
        if ["oldText", "newText"].contains(&name) && is_one_word {
            self.take_value("VALUE", text, true);
        }
    }

    /// Takes in the values of the folder's files that `text` has, whatever their names.
    pub fn recognise(&mut self, text: &str) {
        for span in self.on_disk.as_ref().map(|all| all.spans(text)).unwrap_or_default() {
            self.insert(&text[span]);
        }
    }

    fn take(&mut self, text: &str, whatever_the_name: bool) {
        // A quoted value may run over several lines.
        for (at, _) in text.match_indices('=') {
            let at = at + usize::from(text[..at].ends_with(' ') && text[at + 1..].starts_with(' '));
            let Some(quote) = QUOTES.into_iter().find(|quote| text[at + 1..].starts_with(quote)) else {
                continue;
            };
            let (name, start) = (name_ending(text[..at].trim_end_matches('=')), at + 1 + quote.len());
            let is_upper = name.len() > 1 && !name.contains(char::is_lowercase);
            if is_upper && (whatever_the_name || secrecy(name) >= Secrecy::Key) {
                let value = closing(text, start, quote).map_or("", |end| &text[start..end]);
                for line in value.lines().flat_map(|line| line.split("\\n")) {
                    self.insert_parts(line);
                    // After `grep 'NAME='`, the quote closes something.
                    if line != value && line.trim().len() >= UNMISTAKABLE && !value.starts_with(' ') {
                        self.insert(line.trim());
                    }
                }
            }
        }
        let lines = text.split(['\n', '\r']).flat_map(|line| line.split("\\n"));
        for line in lines {
            if let Some((before, rest)) = line.split_once('=') {
                self.take_value(before, rest, whatever_the_name);
            }
            // Dotenv takes `NAME: value` too, but a command also prints prose and code in that form.
            let mut colons = line.match_indices(':').map(|(at, _)| (&line[..at], &line[at + 1..]));
            if let Some((before, rest)) = colons.find(|(_, rest)| rest.starts_with([' ', '\t'])) {
                let name = name_ending(before);
                let lead = before.trim_end().trim_end_matches(name).trim_end().trim_end_matches("export");
                let is_likely = !whatever_the_name || is_capital_name(name) || is_mixed(readings(rest)[1]);
                if is_likely && before.ends_with(name) && !lead.ends_with(char::is_alphabetic) {
                    self.take_value(name, rest, whatever_the_name && is_capital_name(name));
                }
            }
        }
    }

    fn take_value(&mut self, before: &str, rest: &str, whatever_the_name: bool) {
        let (name, [whole, first]) = (name_ending(before), readings(rest));
        // A command that loads such a file prints much else, so other names count only in capitals.
        let is_upper = name.len() > 1 && !name.contains(char::is_lowercase);
        let is_variable = before.ends_with(name) || before.trim().trim_start_matches("export ") == name;
        let is_secret = secrecy(name) >= if is_upper { Secrecy::Key } else { Secrecy::Token }
            || ["PASS", "PIN"].contains(&name);
        let is_other = whatever_the_name && is_upper;
        if is_variable && (is_secret || (is_other && !is_setting(name, whole))) {
            self.insert(whole);
            // What follows a space may be the rest of a command.
            self.insert(if is_secret || is_mixed(first) || before.trim() != name { first } else { "" });
        }
        if let Some(password) = first.find("://").and_then(|at| url_password(first, at + 3)) {
            self.insert(&first[password]);
        }
        if is_other || (is_secret && is_variable) {
            self.insert_parts(whole);
        }
    }

    fn insert_parts(&mut self, value: &str) {
        let parts = value.split(|c: char| !c.is_ascii_alphanumeric());
        parts.filter(|part| part.len() >= UNMISTAKABLE && is_mixed(part)).for_each(|part| self.insert(part));
    }

    fn insert(&mut self, word: &str) {
        let is_ordinary = || is_placeholder(word) || ORDINARY.iter().any(|it| word.eq_ignore_ascii_case(it));
        if (SHORTEST..=LONGEST_VALUE).contains(&word.len()) && !is_ordinary() {
            self.finder.take();
            // A transcript gives a call's arguments as JSON.
            self.words.extend([word.into(), word.replace('\\', "\\\\").replace('"', "\\\"")]);
            self.words
                .extend([&IN_URL, &IN_JS_URL].map(|signs| utf8_percent_encode(word, signs).to_string()));
        }
    }

    pub fn add(&mut self, other: Self) {
        self.finder.take();
        self.words.extend(other.words);
    }

    /// `text` without these words or any other credential.
    pub fn hide(&self, text: &str) -> String {
        self.mask(&super::secrets(text)).into()
    }

    /// `text` without these words. Borrowed if it has none.
    pub fn mask<'t>(&self, text: &'t str) -> Cow<'t, str> {
        let (mut masked, mut copied) = (String::new(), 0);
        for span in self.spans(text) {
            masked.extend([&text[copied..span.start], MASK]);
            copied = span.end;
        }
        if copied == 0 { text.into() } else { (masked + &text[copied..]).into() }
    }

    fn spans(&self, text: &str) -> Vec<Range<usize>> {
        if self.words.is_empty() {
            return Vec::new();
        }
        // The default kind takes time that grows with the square of a word that repeats itself.
        let build = || AhoCorasick::builder().kind(Some(AhoCorasickKind::ContiguousNFA)).build(&self.words);
        let finder = self.finder.get_or_init(|| build().expect("the words are short"));
        let is_inside = |byte: Option<&u8>| byte.is_some_and(u8::is_ascii_alphanumeric);
        let mut spans: Vec<Range<usize>> = Vec::new();
        for mut span in finder.find_overlapping_iter(text).map(|found| found.range()) {
            let (before, after) = (&text.as_bytes()[..span.start], &text.as_bytes()[span.end..]);
            // An escaped line end is no part of the word that follows it.
            let begins = !is_inside(before.last()) || before.ends_with(b"\\n");
            if span.len() >= UNMISTAKABLE || (begins && !is_inside(after.first())) {
                while let Some(earlier) = spans.pop_if(|earlier| earlier.end >= span.start) {
                    span.start = span.start.min(earlier.start);
                }
                spans.push(span);
            }
        }
        spans
    }
}

/// Letters with two digits or more, and no hash, part of a UUID, time or name of a type.
fn looks_random(word: &str) -> bool {
    let digits = word.bytes().filter(u8::is_ascii_digit).count();
    word.len() >= SHORTEST_BARE
        && (2..=word.len() - 3).contains(&digits)
        && !word.trim_start_matches("0x").bytes().all(|byte| byte.is_ascii_hexdigit())
        && !WIDTHS.contains(&word.trim_matches(char::is_alphabetic))
}

fn name_ending(text: &str) -> &str {
    text.trim_end().rsplit(|c: char| !c.is_ascii_alphanumeric() && c != '_').next().unwrap_or_default()
}

/// What follows a name, as a value up to its quote or comment, and as a word of a command.
fn readings(rest: &str) -> [&str; 2] {
    let rest = rest.trim();
    if let Some(quote) = QUOTES.into_iter().find(|quote| rest.starts_with(quote)) {
        return [rest[quote.len()..].split(quote).next().unwrap_or_default(); 2];
    }
    let whole = rest.split(" #").next().unwrap_or_default().trim_end();
    [whole, whole.split([' ', '\t', '"', '\'']).next().unwrap_or_default().trim_end_matches('\\')]
}

/// A plain setting, a path, a small number or an address on this machine.
fn is_setting(name: &str, value: &str) -> bool {
    name.rsplit('_').next().is_some_and(|end| SETTINGS.contains(&end))
        || value.starts_with(['/', '.', '~'])
        || value.parse::<u16>().is_ok()
        || ["://localhost", "://127.0.0.1"].iter().any(|host| value.contains(host))
}

#[cfg(test)]
mod tests {
    use super::*;

    const FILE: &str = "MODE=production\r\nexport DB=\"pg://a:swordfish@h\"\\nZONE=narnia # north\nAPP_NAME=billing\n\
                        commit=9fceb02d0ae5\nPIN=4711\nWORKERS=1024\napi_secret = 'open sesame'\nDB_PASS=postgres\n\
                        ADMIN_PASSWORD=p@ss!\nWIFI=芝麻开门\necho \"HOST=vault.internal\" >> .env\nconst ROLE = owner;";

    #[test]
    fn values_of_any_shape_go_and_plain_settings_stay() {
        let mut words = EnvWords::default();
        words.collect(FILE);
        for value in ["swordfish", "narnia", "4711", "open sesame", "p@ss!", "芝麻开门", "vault.internal"]
        {
            assert_eq!(words.mask(&format!("密{value}, \\n{value}")), "密[masked], \\n[masked]");
        }
        assert_eq!(words.mask("pg://a:swordfish@h or -pswordfish"), "pg://a:[masked]@h or -p[masked]");
        let plain =
            "billing runs 1024 narnian postgres workers in production at 9fceb02d0ae5, 147110 open, owner;";
        assert_eq!(words.mask(plain), plain);
    }

    #[test]
    fn a_colon_assigns_as_in_dotenv_and_not_in_prose() {
        let mut words = EnvWords::default();
        words.collect(
            "ZONE: narnia\n.env:2:export DB_PASS:\t'a=b c'\nsecret: plum7\nERROR: no such file\n\
             set API_KEY: please\n  token: string\n12: twelve",
        );
        assert_eq!(words.mask("narnia, a=b c, plum7"), "[masked], [masked], [masked]");
        words.collect("TOKEN='say \"a\\b\"'");
        assert_eq!(words.mask(&serde_json::json!("say \"a\\b\"").to_string()), "\"[masked]\"");
        let plain = "no such file, please, string, twelve";
        assert_eq!(words.mask(plain), plain);
    }

    #[test]
    fn a_value_goes_on_all_its_lines_and_in_a_url() {
        let file = "CERT=\"first1line\r\nsecond2line\\nthird3line\"\nMODE=fast\nDB_PASS='p@ss w!'";
        for text in [file.into(), serde_json::json!(file).to_string()] {
            assert!(!super::super::env_file(&text).contains("line"), "{text}");
            let mut words = EnvWords::default();
            words.collect(&text);
            assert_eq!(words.mask("second2line third3line, fast"), "[masked] [masked], fast");
            assert_eq!(words.mask("p%40ss%20w! p%40ss%20w%21"), "[masked] [masked]");
        }
    }

    #[test]
    fn a_folder_gives_only_its_credentials() {
        let folder = tempfile::tempdir().unwrap();
        std::fs::write(folder.path().join(".env.local"), format!("\u{feff}token: plumtree\n{FILE}")).unwrap();
        let words = EnvWords::of_folder(Some(folder.path()));
        assert_eq!(words.mask("plumtree, swordfish, narnia"), "[masked], [masked], narnia");
        let below = || EnvWords::of_folder(Some(&folder.path().join("packages/api")));
        std::fs::create_dir(folder.path().join(".git")).unwrap();
        assert_eq!(below().mask("plumtree"), "[masked]");
        std::fs::create_dir_all(folder.path().join("packages/.git")).unwrap();
        assert_eq!(below().mask("plumtree"), "plumtree");
    }

    #[test]
    fn every_variant_is_read_and_any_value_goes_once_a_call_has_shown_it() {
        let folder = tempfile::tempdir().unwrap();
        for (name, text) in [
            (".env.prod", "API_TOKEN=plumtree\nZONE=narnia\nland=mordor\nTEAM=hobbits"),
            (".env.qa.local", "DB_PASS = \"open sesame\r\nand then some\""),
            (".env.example", "API_TOKEN=changeme"),
        ] {
            std::fs::write(folder.path().join(name), text).unwrap();
        }
        let mut words = EnvWords::of_folder(Some(folder.path()));
        assert_eq!(
            words.mask("plumtree, and then some, changeme, narnia"),
            "[masked], [masked], changeme, narnia"
        );
        words.collect("narnia\nmordor");
        assert_eq!(words.mask("narnia, mordor, hobbits"), "[masked], [masked], hobbits");
    }

    #[test]
    fn bare_words_go_if_they_look_random() {
        let plain = "python3 base64url sha256sum 9fceb02d0ae5 3f2b8c1e-7a4d-4e9b-b1c2-5d6e7f8a9b0c 0xdeadbe12 \
                     20270102T104800Z 2027-01-02T10:48:00Z svc/shop2024/.env /tmp/ab12cd34x DB_NAME=shop25x v20.11.0";
        let mut words = EnvWords::default();
        words.collect(&format!("{plain}\nzq97old\\nzq98new {{'thing': 'zq46value'}} Zq+7Lm2Xc9Vb=="));
        for (name, text) in [("oldText", "p@ss!"), ("newText", "production"), ("pattern", "python3")] {
            words.collect_argument(name, text);
        }
        assert_eq!(words.mask(plain), plain);
        assert_eq!(words.mask("zq97old zq98new zq46value 7Lm2Xc9Vb p@ss!"), [MASK; 5].join(" "));
    }
}
