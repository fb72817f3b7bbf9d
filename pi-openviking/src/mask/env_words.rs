//! A value that came from a `.env` file stays a secret wherever it is repeated, with or without its name.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::ops::Range;
use std::path::Path;
use std::sync::{Arc, OnceLock};

use aho_corasick::{AhoCorasick, AhoCorasickKind};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};

use super::dotenv::{is_plain_setting, names_env_file, secret_values};
use super::scan::LONGEST_VALUE;
use super::secret_names::is_capitals;
use super::{MASK, randomness};

const SHORTEST: usize = 4;
/// A value at least this long is also masked where it is part of a longer word.
const LONG_VALUE: usize = 8;
/// What is escaped in a URL's password or query. JavaScript leaves five more signs as they are.
const IN_URL: AsciiSet = NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~');
const IN_JS_URL: AsciiSet = IN_URL.remove(b'!').remove(b'*').remove(b'\'').remove(b'(').remove(b')');
const FILE_LIMIT: u64 = 1 << 20;
/// Everyday words and published defaults. Masking one hides nothing and spoils every sentence that has it.
#[rustfmt::skip]
const ORDINARY: [&str; 35] = [
    "production", "development", "staging", "test", "testing", "local", "localhost", "127.0.0.1", "0.0.0.0", "debug",
    "info", "warn", "error", "default", "auto", "enabled", "disabled", "postgres", "mysql", "redis", "sqlite", "root",
    "admin", "user", "guest", "password", "secret", "example", "rabbitmq", "mongo", "mariadb", "minio",
    "elastic", "python3", "utf8mb4",
];

/// The values of `.env` files, and the parts of them that could be a password or a key.
#[derive(Clone, Default)]
pub struct EnvWords {
    words: BTreeSet<String>,
    finder: OnceLock<AhoCorasick>,
    /// All values in the folder's `.env` files. One is added to `words` when a tool call that names such a
    /// file shows it.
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
            for value in secret_values(&text) {
                on_disk.insert_value(&text[value.span.clone()]);
                if value.is_credential {
                    words.insert_value(&text[value.span]);
                }
            }
            // These are the passwords in URLs, and whatever else has the shape of a secret.
            for span in super::find(&text).spans {
                words.insert_value(&text[span]);
            }
        }
        Self { on_disk: Some(on_disk.into()), ..words }
    }

    /// Whether any `.env` text was collected, even if it held no secret.
    pub fn has_read(&self) -> bool {
        self.has_read
    }

    /// Adds the secrets in a tool call that names a `.env` file, or in its output.
    pub fn collect(&mut self, text: &str) {
        self.has_read = true;
        self.recognise(text);
        for span in secret_values(text).map(|value| value.span).chain(super::find(text).spans) {
            self.insert_value(&text[span]);
        }
    }

    /// As [`Self::collect`], for an argument of a call. Pi's `edit` may be given a value alone.
    pub fn collect_argument(&mut self, name: &str, text: &str) {
        self.collect(text);
        let is_one_word = !text.contains(|c: char| c.is_whitespace() || c == '=') && !is_capitals(text);
        if ["oldText", "newText", "old_string", "new_string"].contains(&name)
            && is_one_word
            && !is_plain_setting("", text)
        {
            self.insert_value(text);
        }
    }

    /// Adds each value of the folder's `.env` files that occurs in `text`, whatever its name.
    pub fn recognise(&mut self, text: &str) {
        for span in self.on_disk.as_ref().map(|all| all.spans(text)).unwrap_or_default() {
            self.insert(&text[span]);
        }
    }

    /// Inserts a value, and the lines and random parts of it, which may be repeated alone.
    fn insert_value(&mut self, value: &str) {
        self.insert(value);
        self.insert(&percent_decode_str(value).decode_utf8_lossy());
        let lines = value
            .lines()
            .flat_map(|line| line.split("\\n"))
            .map(|line| line.trim_end_matches("\\r").trim_end_matches('\\').trim());
        let parts = randomness::runs(value)
            .filter(|part| !randomness::is_plain(part.trim_end_matches(|c: char| c.is_ascii_digit())));
        lines.chain(parts).filter(|part| part.len() >= LONG_VALUE).for_each(|part| self.insert(part));
    }

    fn insert(&mut self, word: &str) {
        let is_ordinary = || word == MASK || ORDINARY.iter().any(|it| word.eq_ignore_ascii_case(it));
        if (SHORTEST..=LONGEST_VALUE).contains(&word.len()) && !is_ordinary() {
            let known = self.words.len();
            // The JSON-escaped form is masked too, because a transcript shows a call's arguments as JSON.
            self.words.extend([word.into(), word.replace('\\', "\\\\").replace('"', "\\\"")]);
            self.words
                .extend([&IN_URL, &IN_JS_URL].map(|signs| utf8_percent_encode(word, signs).to_string()));
            // Building the finder takes long, and a page of a session inserts the same words again and again.
            if self.words.len() > known {
                self.finder.take();
            }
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
        let spans = self.spans(text);
        if spans.is_empty() { text.into() } else { super::replace(text, spans).into() }
    }

    /// The `part` of `text` without these words, also where one reaches into it from outside.
    pub fn mask_part(&self, text: &str, part: Range<usize>) -> String {
        let start = text.floor_char_boundary(part.start.saturating_sub(LONGEST_VALUE));
        let spans = self.spans(&text[start..text.ceil_char_boundary(part.end + LONGEST_VALUE)]);
        let inside = |at: usize| (start + at).clamp(part.start, part.end) - part.start;
        let spans = spans.into_iter().map(|span| inside(span.start)..inside(span.end));
        super::replace(&text[part.clone()], spans.filter(|span| !span.is_empty()).collect())
    }

    fn spans(&self, text: &str) -> Vec<Range<usize>> {
        if self.words.is_empty() {
            return Vec::new();
        }
        // The default kind of automaton takes quadratic time to build for a word that repeats itself.
        let build = || AhoCorasick::builder().kind(Some(AhoCorasickKind::ContiguousNFA)).build(&self.words);
        let finder = self.finder.get_or_init(|| build().expect("the words are short"));
        let is_inside = |byte: Option<&u8>| byte.is_some_and(u8::is_ascii_alphanumeric);
        let mut spans: Vec<Range<usize>> = Vec::new();
        for mut span in finder.find_overlapping_iter(text).map(|found| found.range()) {
            let (before, after) = (&text.as_bytes()[..span.start], &text.as_bytes()[span.end..]);
            // The `n` of an escaped line end is not part of the word that follows it.
            let begins = !is_inside(before.last()) || before.ends_with(b"\\n");
            if span.len() >= LONG_VALUE || (begins && !is_inside(after.first())) {
                while let Some(earlier) = spans.pop_if(|earlier| earlier.end >= span.start) {
                    span.start = span.start.min(earlier.start);
                }
                spans.push(span);
            }
        }
        spans
    }
}

#[cfg(test)]
mod tests {
    use super::super::{Sensitivity, about};
    use super::*;

    const FILE: &str = "MODE=production\r\nexport DB=\"pg://a:swordfish@h\"\\nZONE=north-narnia # far\nAPP_NAME=billing\n\
                        QUEUE=kafka\nPIN=4711\nWORKERS=1024\napi_secret = 'open sesame'\nDB_PASS=postgres\n\
                        ADMIN_PASSWORD=p@ss!\nWIFI=芝麻开门\necho \"HOST=vault.internal\" >> .env\nconst ROLE = owner;\n\
                        DB_NAME=shop25x\nCODE=abc123\nSEED=qzkxhwptvb\nAWS_REGION=us-east-1\nUPLOADS=/srv/uploads";

    #[test]
    fn values_of_any_name_go_and_plain_words_numbers_and_paths_stay() {
        let mut words = EnvWords::default();
        words.collect(FILE);
        let values =
            "swordfish,north-narnia,4711,open sesame,p@ss!,芝麻开门,vault.internal,shop25x,abc123,qzkxhwptvb";
        for value in values.split(',') {
            assert_eq!(words.mask(&format!("密{value}, \\n{value}")), "密[masked], \\n[masked]");
        }
        assert_eq!(words.mask("pg://b:swordfish@h or -pswordfish"), "pg://b:[masked]@h or -p[masked]");
        let plain = "billing runs 1024 kafka and postgres workers in production in us-east-1, 147110 open, \
                     owner; /srv/uploads";
        assert_eq!(words.mask(plain), plain);
    }

    #[test]
    fn a_colon_assigns_as_in_dotenv_and_not_in_prose() {
        let mut words = EnvWords::default();
        words.collect(
            "ZONE: north-narnia\n.env:2:export DB_PASS:\t'a=b c'\nsecret: plum7\nERROR: no such file\n\
             ENOENT: no such folder\nFAIL: test_login\n  token: string\n12: twelve",
        );
        assert_eq!(words.mask("north-narnia, a=b c, plum7"), "[masked], [masked], [masked]");
        words.collect("TOKEN='say \"a\\b\"'");
        assert_eq!(words.mask(&serde_json::json!("say \"a\\b\"").to_string()), "\"[masked]\"");
        let plain = "no such file, no such folder, test_login, string, twelve";
        assert_eq!(words.mask(plain), plain);
    }

    #[test]
    fn a_value_goes_on_all_its_lines_and_in_a_url() {
        let file = "CERT=\"first1line\r\nsecond2line\\nthird3line\"\nMODE=fast\nDB_PASS='p@ss w!'";
        for text in [file.into(), serde_json::json!(file).to_string()] {
            assert!(!about(Sensitivity::EnvFile, &text).contains("line"), "{text}");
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
        assert_eq!(
            words.mask("plumtree, swordfish, shop25x, north-narnia"),
            "[masked], [masked], [masked], north-narnia"
        );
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
            (".env.prod", "API_TOKEN=plumtree\nZONE=north-narnia\nland=far mordor\nTEAM=the-hobbits"),
            (".env.qa.local", "DB_PASS = \"open sesame\r\nand then some\""),
            (".env.example", "API_TOKEN=changeme"),
        ] {
            std::fs::write(folder.path().join(name), text).unwrap();
        }
        let mut words = EnvWords::of_folder(Some(folder.path()));
        assert_eq!(
            words.mask("plumtree, and then some, changeme, north-narnia"),
            "[masked], [masked], changeme, north-narnia"
        );
        words.collect("north-narnia\nfar mordor");
        assert_eq!(words.mask("north-narnia, far mordor, the-hobbits"), "[masked], [masked], the-hobbits");
    }

    #[test]
    fn a_bare_word_goes_if_it_looks_random() {
        let plain = "python3 base64url sha256sum 9fceb02d0ae5 3f2b8c1e-7a4d-4e9b-b1c2-5d6e7f8a9b0c 0xdeadbe12 postgres14 \
                     20270102T104800Z 2027-01-02T10:48:00Z svc/shop2024/.env /tmp/ab12cd34x v20.11.0";
        let mut words = EnvWords::default();
        words.collect(&format!(
            "{}\nit is zq97old\n{{'THING': 'zq46value'}}\nZq+7Lm2Xc9Vb==",
            plain.replace(' ', "\n")
        ));
        words.collect("job request_id=ab12cd34x failed");
        for (name, text) in [("oldText", "p@ss!"), ("newText", "production"), ("pattern", "python3")] {
            words.collect_argument(name, text);
        }
        assert_eq!(words.mask(plain), plain);
        assert_eq!(words.mask("zq97old zq46value 7Lm2Xc9Vb p@ss!"), [MASK; 4].join(" "));
    }
}
