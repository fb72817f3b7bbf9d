//! Compares a quotation with a text: word for word, nearly, or across languages. Punctuation is ignored.

use regex::regex;

/// A near quotation has at least this share of its words in the text, in order.
const LEAST_SHARED_PERCENT: usize = 70;
/// With fewer words than this, one changed word makes another claim.
const SHORTEST_NEAR: usize = 5;
/// The search for a near quotation is quadratic in its length, so a longer one must be exact.
const LONGEST_NEAR: usize = 80;

/// A text as lower-case words. Each Chinese character is a word, and `C++` and `1.5` are one each.
pub struct Words {
    words: Vec<String>,
    language: Option<whatlang::Lang>,
}

fn split(text: &str) -> Vec<String> {
    let word = regex!(
        r"[\p{Han}\p{Hiragana}\p{Katakana}]|[0-9]+(?:\.[0-9]+)+|[\p{Alphabetic}0-9--\p{Han}--\p{Hiragana}--\p{Katakana}]+[+#]*|[<>=≤≥≠]"
    );
    let text = text.to_lowercase().replace(['\'', '’', '‘'], "").replace("->", " ").replace("\n>", "\n");
    word.find_iter(&text).map(|word| word.as_str().to_owned()).collect()
}

/// The words that turn a claim into another: negations and numbers.
fn decisive(words: &[String]) -> Vec<&str> {
    let negation = regex!(
        r"^(?:not?|never|none|nothing|without|cannot|(?:do|does|did|is|are|was|were|ca|wo|would|should|could)nt|[不没无非未])$"
    );
    let kind = |word| {
        if negation.is_match(word) {
            Some("not")
        } else {
            Some(word).filter(|word: &&str| word.starts_with(|c: char| c.is_ascii_digit()))
        }
    };
    words.iter().filter_map(|word| kind(word.as_str())).collect()
}

fn is_chinese(word: &str) -> bool {
    word.starts_with(|c| c >= '\u{2e80}')
}

impl Words {
    pub fn new(text: &str) -> Self {
        let detected = whatlang::detect(shared::text::head(text, 2000)).filter(whatlang::Info::is_reliable);
        Self { words: split(text), language: detected.map(|info| info.lang()) }
    }

    /// Whether the text has these words in this order. An ellipsis stands for any that were left out.
    pub fn contain(&self, quote: &str) -> bool {
        let pieces: Vec<_> =
            quote.replace("...", "…").split('…').map(split).filter(|piece| !piece.is_empty()).collect();
        let after = |from: usize, piece: &Vec<String>| {
            Some(
                from + self.words[from..].windows(piece.len()).position(|words| words == piece)?
                    + piece.len(),
            )
        };
        !pieces.is_empty() && pieces.iter().try_fold(0, after).is_some()
    }

    /// Whether a passage of the text has most of these words, with the same negations and numbers.
    pub fn nearly_contain(&self, quote: &str) -> bool {
        let quote = split(quote);
        if !(SHORTEST_NEAR..=LONGEST_NEAR).contains(&quote.len()) {
            return false;
        }
        let needed = (quote.len() * LEAST_SHARED_PERCENT).div_ceil(100);
        let mut starts =
            (0..self.words.len()).filter(|&at| quote[..=quote.len() - needed].contains(&self.words[at]));
        starts.any(|start| {
            let passage = &self.words[start..self.words.len().min(start + quote.len() * 3 / 2)];
            let (shared, end) = shared_words(&quote, passage);
            // A negation just before the passage belongs to it.
            let meant = |from: usize| decisive(&self.words[from..start + end]) == decisive(&quote);
            let is_negated = decisive(&self.words[start.saturating_sub(1)..start]) == ["not"];
            shared >= needed && meant(start - usize::from(is_negated))
        })
    }

    /// Whether `quote`, which stands in the text `around`, is in another language than this text.
    pub fn need_translating(&self, quote: &str, around: &Self) -> bool {
        let is_mostly_chinese =
            |words: &[String]| words.iter().filter(|word| is_chinese(word)).count() * 3 > words.len();
        let quoted = split(quote);
        let differ = self.language.zip(around.language).is_some_and(|(ours, theirs)| {
            ours != theirs
                && whatlang::Detector::with_allowlist(vec![ours, theirs]).detect_lang(quote) == Some(theirs)
        });
        !quoted.is_empty() && (differ || is_mostly_chinese(&self.words) != is_mostly_chinese(&quoted))
    }
}

/// The length of the longest common subsequence, and how many words of `passage` it takes to reach it.
fn shared_words(quote: &[String], passage: &[String]) -> (usize, usize) {
    let (mut row, mut best) = (vec![0; quote.len() + 1], (0, 0));
    for (word, taken) in passage.iter().zip(1..) {
        let mut diagonal = 0;
        for (at, wanted) in quote.iter().enumerate() {
            let length = if word == wanted { diagonal + 1 } else { row[at].max(row[at + 1]) };
            diagonal = std::mem::replace(&mut row[at + 1], length);
        }
        if row[quote.len()] > best.0 {
            best = (row[quote.len()], taken);
        }
    }
    best
}
