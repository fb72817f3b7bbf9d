//! Cuts text into a model's tokens, with a vocabulary that is searched as it is stored.
//!
//! A general tokenizer library parses the vocabulary at every start, which takes longer than a whole search.

use anyhow::Result;
use fst::raw::{Fst, Output};
use serde::Deserialize;
use shared::search::Damaged;
use unicode_normalization::UnicodeNormalization;
use unicode_properties::{GeneralCategory, GeneralCategoryGroup, UnicodeGeneralCategory};

/// `WordPiece` gives up on a word of more characters than this.
const LONGEST_WORD: usize = 100;
/// In a unigram vocabulary, the mark with which a word's first piece begins.
const WORD_START: char = '▁';
/// The log probability of a character that a unigram vocabulary lacks. It is below that of every piece.
const UNKNOWN_SCORE: f32 = -40.0;

/// Maps each piece to its id in the low half of a value, and to the bits of its log probability in the high half.
pub struct Tokenizer {
    pieces: Fst<Vec<u8>>,
    is_word_piece: bool,
    /// The tokens that begin and end a text, and the one for what is unknown.
    start: u32,
    end: u32,
    unknown: u32,
}

#[derive(Deserialize)]
struct TokenizerJson {
    model: VocabularyJson,
}

#[derive(Deserialize)]
#[serde(tag = "type", content = "vocab")]
enum VocabularyJson {
    WordPiece(std::collections::HashMap<String, u32>),
    Unigram(Vec<(String, f32)>),
}

/// The bytes that [`Tokenizer::new`] takes, from a `tokenizer.json`.
pub fn compile(json: &[u8]) -> Result<Vec<u8>> {
    let mut pieces: Vec<(String, u64)> = match serde_json::from_slice::<TokenizerJson>(json)?.model {
        VocabularyJson::WordPiece(ids) => ids.into_iter().map(|(piece, id)| (piece, id.into())).collect(),
        VocabularyJson::Unigram(scores) => {
            let entry =
                |(id, (piece, score)): (u64, (_, f32))| (piece, u64::from(score.to_bits()) << 32 | id);
            (0..).zip(scores).map(entry).collect()
        }
    };
    pieces.sort_unstable();
    Ok(Fst::from_iter_map(pieces)?.into_inner())
}

impl Tokenizer {
    pub fn new(compiled: Vec<u8>) -> Result<Self, Damaged> {
        let pieces = Fst::new(compiled).map_err(|_| Damaged)?;
        let is_word_piece = pieces.contains_key("[CLS]");
        let names = if is_word_piece { ["[CLS]", "[SEP]", "[UNK]"] } else { ["<s>", "</s>", "<unk>"] };
        let [start, end, unknown] =
            names.map(|name| pieces.get(name).map(|it| it.value() as u32).ok_or(Damaged));
        Ok(Self { start: start?, end: end?, unknown: unknown?, pieces, is_word_piece })
    }

    /// At most `limit` tokens from the start of `text`, with the two that begin and end it.
    pub fn tokens(&self, text: &str, limit: usize) -> Vec<u32> {
        let mut tokens = vec![self.start];
        // Ordinary text has far fewer characters to a token, so this only bounds the time that odd text takes.
        let text = shared::text::head(text, 20 * limit);
        let normal = if self.is_word_piece { spaced_words(text) } else { text.nfkc().collect() };
        for word in normal.split_whitespace() {
            if tokens.len() >= limit {
                break;
            } else if self.is_word_piece {
                tokens.extend(self.longest_pieces(word).unwrap_or_else(|| vec![self.unknown]));
            } else {
                tokens.extend(self.likeliest_pieces(&format!("{WORD_START}{word}")));
            }
        }
        tokens.truncate(limit - 1);
        tokens.push(self.end);
        tokens
    }

    /// The length in `text` and the value of each piece that is `mark` and a start of `text`, shortest first.
    fn prefixes<'a>(&'a self, mark: &'a str, text: &'a str) -> impl Iterator<Item = (usize, u64)> {
        let steps =
            mark.bytes().chain(text.bytes()).scan((self.pieces.root(), Output::zero()), |at, byte| {
                let step = at.0.transition(at.0.find_input(byte)?);
                *at = (self.pieces.node(step.addr), at.1.cat(step.out));
                Some(at.0.is_final().then(|| at.1.cat(at.0.final_output()).value()))
            });
        (1..).zip(steps.skip(mark.len())).filter_map(|(length, value)| Some((length, value?)))
    }

    /// `WordPiece`: the longest piece that fits, again and again.
    fn longest_pieces(&self, word: &str) -> Option<Vec<u32>> {
        let (mut ids, mut rest) = (Vec::new(), (word.chars().count() <= LONGEST_WORD).then_some(word)?);
        while !rest.is_empty() {
            let (length, id) = self.prefixes(if ids.is_empty() { "" } else { "##" }, rest).last()?;
            ids.push(id as u32);
            rest = &rest[length..];
        }
        Some(ids)
    }

    /// Unigram: the pieces with the highest joint probability.
    fn likeliest_pieces(&self, word: &str) -> Vec<u32> {
        // For each offset, the best score of the text before it, and the start and the id of its last piece.
        let mut best = vec![(f64::MIN, 0, 0); word.len() + 1];
        best[0].0 = 0.0;
        for (start, c) in word.char_indices() {
            let known = self.prefixes("", &word[start..]);
            let known =
                known.map(|(length, value)| (length, value as u32, f32::from_bits((value >> 32) as u32)));
            for (length, id, score) in known.chain([(c.len_utf8(), self.unknown, UNKNOWN_SCORE)]) {
                let score = best[start].0 + f64::from(score);
                if score > best[start + length].0 {
                    best[start + length] = (score, start, id);
                }
            }
        }
        let ends =
            std::iter::successors(Some(word.len()), |&end| Some(best[end].1).filter(|&start| start > 0));
        let mut ids: Vec<u32> = ends.map(|end| best[end].2).collect();
        ids.dedup_by(|a, b| a == b && *a == self.unknown);
        ids.reverse();
        ids
    }
}

/// `text` as an uncased BERT reads it: in lower case, without accents, and with blanks around each punctuation mark and each
/// Chinese character.
fn spaced_words(text: &str) -> String {
    let mut spaced = String::new();
    for c in text.nfd().flat_map(char::to_lowercase) {
        let is_chinese =
            matches!(c, '\u{3400}'..='\u{4dbf}' | '\u{4e00}'..='\u{9fff}' | '\u{20000}'..='\u{2fa1f}');
        match c.general_category_group() {
            _ if c.is_whitespace() => spaced.push(' '),
            GeneralCategoryGroup::Other => {}
            _ if c.general_category() == GeneralCategory::NonspacingMark => {}
            group if group == GeneralCategoryGroup::Punctuation || c.is_ascii_punctuation() || is_chinese => {
                spaced.extend([' ', c, ' ']);
            }
            _ => spaced.push(c),
        }
    }
    spaced
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;
    use serde_json::json;

    use super::*;

    fn tokenizer(model: &serde_json::Value) -> Tokenizer {
        Tokenizer::new(compile(json!({ "model": model }).to_string().as_bytes()).unwrap()).unwrap()
    }

    fn word_piece() -> Tokenizer {
        let vocab = json!({ "[CLS]": 1, "[SEP]": 2, "[UNK]": 3, "ca": 4, "cafe": 5, "##s": 6, "!": 7, "茶": 8, "#": 9 });
        tokenizer(&json!({ "type": "WordPiece", "vocab": vocab }))
    }

    fn unigram() -> Tokenizer {
        let scores = [
            ("<s>", 0),
            ("</s>", 0),
            ("<unk>", 0),
            ("▁", -2),
            ("▁ab", -3),
            ("▁a", -3),
            ("bc", -2),
            ("c", -9),
        ];
        tokenizer(&json!({ "type": "Unigram", "vocab": scores }))
    }

    #[test]
    fn word_piece_takes_the_longest_pieces_of_folded_words() {
        assert_eq!(word_piece().tokens("CAFÉS!茶茶 caz\t##s", 99), [1, 5, 6, 7, 8, 8, 3, 9, 9, 3, 2]);
        assert_eq!(word_piece().tokens("cafe cafe cafe", 4), [1, 5, 5, 2]);
    }

    #[test]
    fn unigram_takes_the_likeliest_pieces_and_joins_unknown_characters() {
        assert_eq!(unigram().tokens("abc\nａb 茶壶", 99), [0, 5, 6, 4, 3, 2, 1]);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]
        #[test]
        fn any_text_stays_within_the_limit(text in "(ca|fe|s|ab|#|▁|茶|\\PC| ){0,60}", limit in 2..40_usize) {
            for tokenizer in [word_piece(), unigram()] {
                let tokens = tokenizer.tokens(&text, limit);
                prop_assert!(tokens.len() <= limit && tokens.ends_with(&[tokenizer.end]));
            }
        }
    }
}
