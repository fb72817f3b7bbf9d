//! The words of a text in their order, as hashes. Unlike the terms of a search index, they keep small
//! words, numbers and signs, since any of those can turn a statement into another one.

use serde::{Deserialize, Serialize};
use shared::search::analysis::{self, Token};
use xxhash_rust::xxh3::xxh3_64;

const ARTICLES: [&str; 3] = ["a", "an", "the"];
/// Openings that introduce a statement and are no part of it. Each word or Chinese character ends in a space.
#[rustfmt::skip]
const OPENINGS: &[&str] = &[
    "we ", "i ", "have ", "decided ", "agreed ", "that ", "to ", "let's ", "please ", "note that ", "remember that ",
    "from now on ", "going forward ", "我 们 ", "决 定 ", "约 定 ", "今 后 ", "从 现 在 起 ", "记 住 ",
];
#[rustfmt::skip]
const NEGATIONS: &[&str] = &[
    "not", "no", "never", "cannot", "nor", "neither", "none", "nothing", "without", "instead", "rather", "except",
    "unless", "avoid", "stop", "stopped", "不", "没", "无", "非", "别", "勿", "未", "禁", "否", "免", "停",
];
/// Numbers written as words, and the small words that have an opposite.
#[rustfmt::skip]
const EXACT_WORDS: &[&str] = &[
    "zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine", "ten", "eleven", "twelve",
    "twenty", "thirty", "hundred", "thousand", "million", "once", "twice", "half",
    "before", "after", "above", "below", "more", "less", "most", "least", "all", "some", "or", "from", "off",
    "零", "一", "二", "两", "三", "四", "五", "六", "七", "八", "九", "十", "百", "千", "万", "亿", "半", "负",
];

/// The hash of a word, with its kind in the lowest two bits.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
struct WordHash(u32);

impl WordHash {
    const PLAIN: u32 = 0;
    const NEGATION: u32 = 1;
    /// The kind of a number, a word with a sign such as `C++`, or one of [`EXACT_WORDS`]. No rewording changes it.
    const EXACT: u32 = 2;

    fn of(word: &str) -> Self {
        let is_sign = |c: char| !c.is_alphabetic() && !"'-_./".contains(c);
        let is_negation = NEGATIONS.contains(&word) || word.ends_with("n't") || word.starts_with("non-");
        let has_sign = word.starts_with('-') || word.contains(is_sign);
        let (kind, spelling) = if is_negation {
            (Self::NEGATION, word.into())
        } else if has_sign || word.len() == 1 || EXACT_WORDS.contains(&word) {
            (Self::EXACT, word.into())
        } else {
            (Self::PLAIN, analysis::stem(word))
        };
        Self((xxh3_64(spelling.as_bytes()) as u32) << 2 | kind)
    }

    fn kind(self) -> u32 {
        self.0 & 3
    }
}

/// The words of each sentence.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Wording(Vec<Vec<WordHash>>);

impl Wording {
    pub fn of(text: &str) -> Self {
        Self(sentences(text).map(words).filter(|words| !words.is_empty()).collect())
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Whether this is `other`, or a run of its sentences.
    pub fn is_part_of(&self, other: &Self) -> bool {
        !self.is_empty() && other.0.windows(self.0.len()).any(|run| run == self.0)
    }

    /// Whether `other` has as many negations as this, each of its numbers and signs, and the words that the
    /// two share in the same order.
    pub fn is_consistent_with(&self, other: &Self) -> bool {
        let (ours, theirs) = (self.0.concat(), other.0.concat());
        let negations =
            |words: &[WordHash]| words.iter().filter(|word| word.kind() == WordHash::NEGATION).count();
        negations(&ours) == negations(&theirs)
            && ours.iter().all(|word| word.kind() != WordHash::EXACT || theirs.contains(word))
            && (keeps_order(&ours, &theirs) || keeps_order(&theirs, &ours))
    }
}

/// Whether the words of `words` that `other` has too come in the same order there.
fn keeps_order(words: &[WordHash], other: &[WordHash]) -> bool {
    let mut rest = other.iter();
    words.iter().filter(|word| other.contains(word)).all(|word| rest.any(|next| next == word))
}

pub fn sentences(text: &str) -> impl Iterator<Item = &str> {
    let parts = text.split(['\n', '。', '！', '？', '；']);
    parts.flat_map(|part| part.split(". ")).flat_map(|part| part.split("; "))
}

fn words(sentence: &str) -> Vec<WordHash> {
    let mut spaced = String::new();
    for c in sentence.replace("**", "").chars().flat_map(char::to_lowercase) {
        match c {
            '’' => spaced.push('\''),
            '\u{feff}' | '，' | '、' | '：' | '（' | '）' | '“' | '”' | '「' | '」' | '"' | '`' => {
                spaced.push(' ');
            }
            // The full-width forms of ASCII.
            '！'..='～' => spaced.extend(char::from_u32(c as u32 - 0xfee0)),
            // Chinese has no spaces, so each character counts as a word.
            _ if matches!(analysis::tokens(c.encode_utf8(&mut [0; 4])).next(), Some(Token::Cjk(_))) => {
                spaced.extend([' ', c, ' ']);
            }
            _ => spaced.push(c),
        }
    }
    let without_bullet =
        ["- ", "* "].iter().fold(spaced.trim(), |rest, bullet| rest.trim_start_matches(bullet));
    let bare = without_bullet.split_whitespace().map(|word| {
        word.trim_start_matches(['(', '\'', '‘']).trim_end_matches(['.', ',', ':', ';', '!', '?', ')', '\''])
    });
    let kept = bare.filter(|word| !word.is_empty() && !ARTICLES.contains(word));
    let joined: String = kept.flat_map(|word| [word, " "]).collect();
    let mut statement = &joined[..];
    while let Some(rest) = OPENINGS.iter().find_map(|opening| statement.strip_prefix(opening)) {
        statement = rest;
    }
    statement.split_whitespace().map(WordHash::of).collect()
}
