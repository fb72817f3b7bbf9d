//! Checks the facilitator's quotations against the entries that they cite.

use std::collections::HashSet;
use std::sync::LazyLock;

use itertools::Itertools;
use regex::{Captures, Regex, regex};
use serde::{Deserialize, Serialize};

use super::quote_match::Words;

/// Uncited words in quotation marks that are shorter than this are a term, not a quotation.
const SHORTEST_UNCITED: usize = 24;

/// Text that may be quoted.
pub struct QuotableText {
    /// An entry's id, or a word such as `topic`.
    id: String,
    words: Words,
    /// A seat's letter and name.
    author: Option<(String, String)>,
}

impl QuotableText {
    pub fn new(id: &str, text: &str) -> Self {
        Self { id: id.to_owned(), words: Words::new(text), author: None }
    }

    /// Attributes this text to the seat `name`, which the facilitator knows as `peer`.
    pub fn by(self, peer: String, name: &str) -> Self {
        Self { author: Some((peer, name.into())), ..self }
    }
}

/// One quotation, and the entry in which it was found.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Quote {
    pub text: String,
    /// `None` when no entry holds these words.
    pub entry: Option<String>,
    /// Whether the words are only near to the entry's, or in another language.
    #[serde(default)]
    pub paraphrase: bool,
}

const CITATION: &str = r"[ ,.—–-]*[\[(（【](?:(?i-u:entry) |#)?(?<id>[0-9]{4,6})[\])）】]";
static INLINE: LazyLock<Regex> = LazyLock::new(|| {
    let quoted = r#"(?<quoted>"[^"]+"|“[^“”]+”|「[^「」]+」|\B['‘].+?['’]\B)"#;
    Regex::new(&format!("`[^`]*`|{quoted}(?:{CITATION})?")).expect("a valid pattern")
});
static CITED: LazyLock<Regex> = LazyLock::new(|| Regex::new(CITATION).expect("a valid pattern"));

/// Whether a block quote's words are in quotation marks, perhaps after the name of their speaker.
fn is_in_marks(block: &str) -> bool {
    let before = block.find(['"', '“', '「']).map(|mark| block[..mark].trim_end_matches([' ', '*', '_']));
    before.is_some_and(|before| before.is_empty() || before.ends_with([':', '：']))
}

/// The lines of `text`, with a quotation that was wrapped over several joined into one.
fn unwrapped(text: &str) -> Vec<String> {
    let marks = |line: &str| line.matches(['"', '“', '”', '「', '」']).count();
    let (lines, mut joined, mut at) = (text.lines().collect::<Vec<_>>(), Vec::new(), 0);
    while let Some(&line) = lines.get(at) {
        let is_in_paragraph = |next: &&&str| !next.trim().is_empty() && !next.contains("```");
        let mut paragraph = lines[at + 1..].iter().take(20).take_while(is_in_paragraph);
        let closing =
            (marks(line) % 2 == 1).then(|| paragraph.position(|next| marks(next) % 2 == 1)).flatten();
        let rest = &lines[at + 1..][..closing.map_or(0, |last| last + 1)];
        let continued = rest.iter().map(|next| next.trim_start_matches(['>', ' ']));
        joined.push([line].into_iter().chain(continued).join(" "));
        at += 1 + rest.len();
    }
    joined
}

/// A quotation's place in the record.
struct Citation {
    /// `[0003]`, and the speaker's name if the quotation was credited to another.
    reference: String,
    /// `paraphrase` or `translated paraphrase`, unless the words are exact.
    inexact: Option<&'static str>,
}

impl Citation {
    /// Only exact words keep their quotation marks.
    fn after(&self, quoted: &str) -> String {
        match self.inexact {
            None => format!("{quoted} {}", self.reference),
            Some(how) => format!("{} ({how} of {})", quoted.trim_matches(MARKS), self.reference),
        }
    }
}

const MARKS: [char; 8] = ['"', '“', '”', '「', '」', '\'', '‘', '’'];

/// `text` with every quotation checked, and the list of them.
///
/// A quotation that is found gets the id of the entry that holds it, and its speaker's name if it was
/// misattributed. A near or translated one is shown as a paraphrase. Any other is removed if it was cited or in a
/// block quote, and otherwise marked.
pub fn check(text: &str, sources: &[QuotableText]) -> (String, Vec<Quote>) {
    let (mut quotes, around) = (Vec::new(), Words::new(text));
    // Finds `words`, which are in a line that names `peers`.
    let mut locate = |words: &str, cited: Option<&str>, peers: &HashSet<&str>| {
        let cited = sources.iter().find(|source| Some(source.id.as_str()) == cited);
        let is_named =
            |source: &&QuotableText| source.author.as_ref().is_some_and(|(peer, _)| peers.contains(&**peer));
        let likely =
            cited.into_iter().chain(sources.iter().rev().filter(is_named)).chain(sources.iter().rev());
        let mut likely = likely.unique_by(|source| std::ptr::from_ref(*source));
        let exact = likely.clone().find(|source| source.words.contain(words)).map(|source| (source, None));
        let near = || Some((likely.find(|source| source.words.nearly_contain(words))?, Some("paraphrase")));
        let translated = || {
            Some((
                cited.filter(|cited| cited.words.need_translating(words, &around))?,
                Some("translated paraphrase"),
            ))
        };
        let found = exact.or_else(near).or_else(translated);
        let (entry, paraphrase) = found.map(|(source, how)| (source.id.clone(), how.is_some())).unzip();
        quotes.push(Quote { text: words.to_owned(), entry, paraphrase: paraphrase.unwrap_or(false) });
        let (found, inexact) = found?;
        let misplaced = cited.is_some_and(|cited| cited.author != found.author)
            || (!peers.is_empty() && !is_named(&found));
        let author =
            found.author.as_ref().filter(|_| misplaced).map(|(_, name)| format!(" (said by {name})"));
        Some(Citation { reference: format!("[{}]{}", found.id, author.unwrap_or_default()), inexact })
    };
    let removed = "[quote removed: no entry holds these words]";
    let mut in_code = false;
    let mut lines = Vec::new();
    for line in &unwrapped(text) {
        in_code ^= line.trim_start().starts_with("```");
        let peers = &regex!("Peer [A-Z]").find_iter(line).map(|peer| peer.as_str()).collect();
        let block = line.trim_start().strip_prefix('>').map(str::trim);
        let check_inline = |found: &Captures| {
            let Some(span) = found.name("quoted").map(|m| m.as_str()) else { return found[0].to_owned() };
            let cited = found.name("id").map(|id| id.as_str());
            let evidence = cited.is_some() || block.is_some();
            if !evidence && span.len() < SHORTEST_UNCITED {
                return span.to_owned();
            }
            // A translation in brackets follows its original, and shares that one's citation.
            let original = regex!(r"([0-9]{4,6})[\]】] ?[(（]$").captures(&line[..found.get_match().start()]);
            let cited = cited.or(original.as_ref().map(|original| &original[1]));
            match locate(span.trim_matches(MARKS), cited, peers) {
                Some(citation) => citation.after(span),
                None if evidence => removed.to_owned(),
                None => format!("{span} [not found in the record]"),
            }
        };
        lines.push(match block {
            _ if in_code => line.to_owned(),
            // A block quote is a quotation even without quotation marks.
            Some(block) if !block.is_empty() && !block.starts_with('—') && !is_in_marks(block) => {
                let cited = CITED.captures(block);
                let words = cited.as_ref().map_or(block, |cited| &block[..cited.get_match().start()]);
                match locate(words, cited.as_ref().map(|cited| &cited["id"]), peers) {
                    Some(citation) => format!("> {}", citation.after(words)),
                    None => format!("> {removed}"),
                }
            }
            _ => INLINE.replace_all(line, check_inline).into_owned(),
        });
    }
    (lines.join("\n"), quotes)
}

/// `text` with `prose` applied to its own words and `quoted` to its quotations. Code stays as it is.
pub fn rewrite(text: &str, prose: impl Fn(&str) -> String, quoted: impl Fn(&str) -> String) -> String {
    let mixed = |line: &str| {
        let (mut changed, mut from) = (String::new(), 0);
        for span in INLINE.find_iter(line) {
            changed += &prose(&line[from..span.start()]);
            changed +=
                &if span.as_str().starts_with('`') { span.as_str().into() } else { quoted(span.as_str()) };
            from = span.end();
        }
        changed + &prose(&line[from..])
    };
    let mut in_code = false;
    let mut lines = text.lines().map(|line| {
        in_code ^= line.trim_start().starts_with("```");
        match line.trim_start().starts_with('>') {
            _ if in_code => line.into(),
            true => quoted(line),
            false => mixed(line),
        }
    });
    lines.join("\n")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn checked(text: &str) -> String {
        let sources = [
            QuotableText::new("0001", "A cap needs a **full scan**\non every write, which is slow."),
            QuotableText::new("0002", "共享缓存必须有容量上限。"),
        ];
        check(text, &sources).0
    }

    #[test]
    fn true_quotes_stay_and_get_the_right_entry() {
        for (text, expected) in [
            (
                "“a cap needs a full scan on every write.” [0001]",
                "“a cap needs a full scan on every write.” [0001]",
            ),
            ("\"A cap needs … every write\" (entry 0002) too", "\"A cap needs … every write\" [0001] too"),
            ("他说「必须有容量上限」【0002】", "他说「必须有容量上限」 [0002]"),
            ("\"a full scan\non every write\" [0002]", "\"a full scan on every write\" [0001]"),
            ("> **Peer A:** \"which is slow\"", "> **Peer A:** \"which is slow\" [0001]"),
            ("「他说「必须有容量上限」【0002】", "「他说「必须有容量上限」 [0002]"),
            ("\"on every write which is slow!\" [0001]", "\"on every write which is slow!\" [0001]"),
            ("> which is slow", "> which is slow [0001]"),
        ] {
            assert_eq!(checked(text), expected);
        }
    }

    #[test]
    fn a_near_or_translated_quote_is_a_paraphrase() {
        for (text, expected) in [
            (
                "\"a cap requires a full scan on each write\" [0002]",
                "a cap requires a full scan on each write (paraphrase of [0001])",
            ),
            (
                "\"a shared cache needs a limit\" [0002]",
                "a shared cache needs a limit (translated paraphrase of [0002])",
            ),
            (
                "“必须有容量上限” [0002] (\"there has to be a limit on size\")",
                "“必须有容量上限” [0002] (there has to be a limit on size (translated paraphrase of [0002]))",
            ),
        ] {
            assert_eq!(checked(text), expected);
        }
        let german = "Ein gemeinsamer Zwischenspeicher braucht eine Obergrenze, weil die Festplatte sonst nach wenigen Wochen voll ist und niemand es bemerkt.";
        let text = "The panel thinks that the cache should have a limit, and one of them gave this reason: \"otherwise the disk is full within weeks\" [0001]";
        assert!(
            check(text, &[QuotableText::new("0001", german)])
                .0
                .ends_with("(translated paraphrase of [0001])")
        );
    }

    #[test]
    fn invented_quotes_do_not_pass() {
        for text in [
            "\"Caps are free\" [0001]",
            "\"A cap never needs a full scan on every write\" [0001]",
            "\"A cap needs a full scan on every 10th write\" [0001]",
            "> Caps are free [0001]",
            "> Nobody minds a \"full scan\" [0001]",
            "It's said: 'caps aren't slow' [0001]",
            "“Caps are\nfree” [0001]",
            "> \"Caps are free\"",
            "\"every write … A cap\" [0001]",
            "\"…\" [0001]",
            "\"low\" [0001]",
        ] {
            assert!(checked(text).ends_with("[quote removed: no entry holds these words]"), "{text}");
        }
        assert!(checked("One said \"caps are free on every disk\".").contains("[not found in the record]"));
    }

    #[test]
    fn a_misattributed_quote_names_its_speaker() {
        let sources = [
            QuotableText::new("0001", "Use Postgres").by("Peer A".into(), "Owl"),
            QuotableText::new("0002", "Use SQLite").by("Peer B".into(), "Fox"),
        ];
        for text in ["Peer A said \"use SQLite\" [0002]", "One said \"use SQLite\" [0001]"] {
            assert!(check(text, &sources).0.ends_with("[0002] (said by Fox)"), "{text}");
        }
        assert!(check("Peer B said \"use SQLite\" [0002]", &sources).0.ends_with("[0002]"));
    }

    #[test]
    fn terms_and_code_are_not_quotes() {
        let text =
            "The \"hot\" path, `say(\"a long string that is only code\")`\n```\n> \"prompt\" [0001]\n```";
        assert_eq!(checked(text), text);
    }
}
