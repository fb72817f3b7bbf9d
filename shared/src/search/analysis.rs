//! Turns text into terms. Words are folded and stemmed, and Chinese, which has no spaces, becomes bigrams.

use std::borrow::Cow;

use rust_stemmers::{Algorithm, Stemmer};
use unicode_normalization::UnicodeNormalization;
use xxhash_rust::xxh3::xxh3_64_with_seed;

pub use super::simplified::simplified;

// Seeds that keep the kinds of term apart. XXH3 combines its seed with a short text before it mixes
// them, so with seeds 0 and 1 the stem `usb` would be the spelling `use`.
const SPELLING: u64 = 0x6a09_e667_f3bc_c908;
const LABEL: u64 = 0xbb67_ae85_84ca_a73b;

/// What an index looks up: the hash of a stem, of a spelling, or of a label.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Term(pub(super) u64);

impl Term {
    /// The term of a folded word. A stop word has none.
    pub fn word(folded: &str) -> Option<Self> {
        (!is_stop_word(folded)).then(|| Self::literal(&stem(folded)))
    }

    /// The term of one or two CJK characters, which is the same in Traditional and Simplified Chinese.
    pub fn cjk(characters: &str) -> Self {
        Self::literal(&simplified(characters))
    }

    /// The term of a text exactly as it is, such as a stem.
    pub fn literal(text: &str) -> Self {
        Self(xxh3_64_with_seed(text.as_bytes(), 0))
    }

    /// The term of an unstemmed word in a document's head (its short fields). Typo correction looks these up.
    pub fn spelling(folded: &str) -> Self {
        Self(xxh3_64_with_seed(folded.as_bytes(), SPELLING))
    }

    /// A value to find documents by, such as a name. No text matches it.
    pub fn label(value: &str) -> Self {
        Self(xxh3_64_with_seed(value.as_bytes(), LABEL))
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Token<'a> {
    /// Letters and digits as written, with the `+` or `#` of `C++` and `C#`.
    Word(&'a str),
    /// A run of Chinese, Japanese or Korean characters.
    Cjk(&'a str),
}

fn is_cjk(c: char) -> bool {
    matches!(c, '\u{4e00}'..='\u{9fff}' | '\u{3041}'..='\u{30fa}' | '\u{30fc}'..='\u{30ff}' | '\u{3400}'..='\u{4dbf}'
        | '\u{ac00}'..='\u{d7a3}' | '\u{f900}'..='\u{faff}' | '\u{20000}'..='\u{323af}')
}

fn is_accent(c: char) -> bool {
    matches!(c, '\u{300}'..='\u{36f}')
}

/// The tokens of `text`, in order.
pub fn tokens(text: &str) -> impl Iterator<Item = Token<'_>> {
    let bytes = text.as_bytes();
    let non_ascii_at =
        |at: usize| bytes.get(at).filter(|b| !b.is_ascii()).and_then(|_| text[at..].chars().next());
    let mut at = 0;
    std::iter::from_fn(move || {
        loop {
            at += bytes[at..].iter().position(|b| b.is_ascii_alphanumeric() || !b.is_ascii())?;
            let start = at;
            while let Some(c) = non_ascii_at(at).filter(|&c| is_cjk(c)) {
                at += c.len_utf8();
            }
            if at > start {
                return Some(Token::Cjk(&text[start..at]));
            }
            loop {
                at += bytes[at..].iter().take_while(|b| b.is_ascii_alphanumeric()).count();
                let Some(c) =
                    non_ascii_at(at).filter(|&c| !is_cjk(c) && (c.is_alphanumeric() || is_accent(c)))
                else {
                    break;
                };
                at += c.len_utf8();
            }
            if at == start {
                at += non_ascii_at(at).map_or(1, char::len_utf8);
                continue;
            }
            if matches!(bytes.get(at), Some(b'+' | b'#')) && at - start == 1 {
                at += if bytes[at..].starts_with(b"++") { 2 } else { usize::from(bytes[at] == b'#') };
            }
            return Some(Token::Word(&text[start..at]));
        }
    })
}

/// A word in lower case, without accents or full-width forms.
pub fn fold(word: &str) -> String {
    if word.is_ascii() {
        return word.to_ascii_lowercase();
    }
    word.nfkd().filter(|&c| !is_accent(c)).flat_map(char::to_lowercase).collect()
}

/// The English stem of a folded word. Any other word is returned as it is.
pub fn stem(folded: &str) -> Cow<'_, str> {
    let is_english = folded.len() <= 40 && folded.bytes().all(|b| b.is_ascii_lowercase());
    if is_english { Stemmer::create(Algorithm::English).stem(folded) } else { folded.into() }
}

/// Each character of a CJK run.
pub fn characters(run: &str) -> impl Iterator<Item = &str> {
    run.char_indices().map(|(at, c)| &run[at..at + c.len_utf8()])
}

/// The overlapping pairs of a CJK run, or its only character.
pub fn pairs(run: &str) -> impl Iterator<Item = &str> {
    let mut previous = None;
    run.char_indices().filter_map(move |(at, c)| {
        let start = previous.replace(at).or((c.len_utf8() == run.len()).then_some(0))?;
        Some(&run[start..at + c.len_utf8()])
    })
}

/// The terms of `text`, in order.
pub fn terms(text: &str) -> Vec<Term> {
    terms_with(text, |word| Term::word(&word), Term::cjk)
}

/// As [`terms`], for a caller that has its own term for each folded word and each pair of CJK characters.
pub fn terms_with(
    text: &str,
    mut term: impl FnMut(String) -> Option<Term>,
    pair: fn(&str) -> Term,
) -> Vec<Term> {
    let mut terms = Vec::new();
    for token in tokens(text) {
        match token {
            Token::Word(word) => terms.extend(term(fold(word))),
            Token::Cjk(run) => terms.extend(pairs(run).map(pair)),
        }
    }
    terms
}

#[rustfmt::skip]
pub fn is_stop_word(folded: &str) -> bool {
    matches!(folded,
        "a" | "about" | "after" | "again" | "all" | "also" | "am" | "an" | "and" | "any" | "are" | "aren" | "as"
        | "at" | "be" | "because" | "been" | "before" | "being" | "both" | "but" | "by" | "can" | "could"
        | "did" | "didn" | "do" | "does" | "doesn" | "doing" | "don" | "each" | "for" | "from" | "had" | "has"
        | "have" | "having" | "he" | "her" | "here" | "him" | "his" | "how" | "i" | "if" | "in" | "into" | "is"
        | "isn" | "it" | "its" | "just" | "ll" | "me" | "might" | "more" | "most" | "must" | "my" | "myself"
        | "no" | "nor" | "not" | "of" | "on" | "onto" | "or" | "other" | "our" | "ours" | "please" | "s"
        | "shall" | "she" | "should" | "so" | "some" | "such" | "t" | "than" | "that" | "the" | "their"
        | "them" | "then" | "there" | "these" | "they" | "this" | "those" | "to" | "too" | "ve" | "very"
        | "was" | "we" | "were" | "what" | "when" | "where" | "whether" | "which" | "while" | "who" | "whom"
        | "whose" | "why" | "will" | "with" | "would" | "you" | "your" | "yours")
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::Token::{Cjk, Word};
    use super::*;

    #[test]
    fn scripts_split_and_language_names_keep_their_signs() {
        let found: Vec<_> = tokens("用C++和c#处理PDF，a+b → x").collect();
        let words = [Cjk("用"), Word("C++"), Cjk("和"), Word("c#"), Cjk("处理"), Word("PDF")];
        assert_eq!(found, [&words[..], &[Word("a"), Word("b"), Word("x")]].concat());
        assert_eq!(pairs("视频字幕").collect::<Vec<_>>(), ["视频", "频字", "字幕"]);
        assert_eq!(pairs("茶").collect::<Vec<_>>(), ["茶"]);
    }

    #[test]
    fn forms_of_a_word_are_one_term() {
        assert_eq!(terms("The Résumés, extracted ＰＤＦ"), terms("resume extracting pdf"));
        assert_eq!(terms("資料庫連線 後臺"), terms("资料库连线 后台"));
        assert_ne!(terms("c++"), terms("c"));
    }

    #[test]
    fn no_short_word_is_another_kind_of_term() {
        let words = || ('a'..='z').flat_map(|last| [format!("{last}"), format!("us{last}")]);
        let all =
            words().flat_map(|word| [Term::literal, Term::spelling, Term::label].map(|kind| kind(&word)));
        assert_eq!(all.collect::<foldhash::HashSet<_>>().len(), 3 * words().count());
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]
        #[test]
        fn no_letter_or_digit_is_lost(text in "[a-cé1+# 视频，🙂\n]{0,24}") {
            let kept: String = tokens(&text).map(|(Word(text) | Cjk(text))| text).collect();
            prop_assert!(kept.chars().filter(|c| c.is_alphanumeric()).eq(text.chars().filter(|c| c.is_alphanumeric())));
        }
    }
}
