//! Splits identifiers and paths into words. `parseConfig`, `parse_config` and `parse/config` all give the
//! same two words, and a term that says that the two are joined.

use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::Term;
use super::analysis::{self, Token};

/// Each `&str` is a slice of the analysed text, so [`offset`] gives its position.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum WordPiece<'a> {
    Token(Token<'a>),
    /// One part of the camelCase word that came just before.
    CamelPart(&'a str),
    /// Two neighbouring words of one identifier or path.
    Joined(&'a str, &'a str),
}

impl Term {
    /// The term of two joined words. Stop words count here, and ASCII case does not.
    pub fn joined(left: &str, right: &str) -> Self {
        let mut both = [0_u8; 32];
        for (half, word) in both.chunks_mut(16).zip([left, right]) {
            for (slot, byte) in half.iter_mut().zip(word.bytes()) {
                *slot = byte | 0x20;
            }
        }
        Self(xxh3_64_with_seed(&both, 3))
    }
}

/// Where `part`, a slice of `text`, begins.
pub fn offset(text: &str, part: &str) -> usize {
    part.as_ptr().addr() - text.as_ptr().addr()
}

/// Calls `each` with the pieces of `text`, in order.
pub fn pieces<'a>(text: &'a str, mut each: impl FnMut(WordPiece<'a>)) {
    let mut previous: Option<&str> = None;
    for token in analysis::tokens(text) {
        each(WordPiece::Token(token));
        let Token::Word(word) = token else { continue };
        let mut left = previous.filter(|left| {
            let gap = &text.as_bytes()[offset(text, left) + left.len()..offset(text, word)];
            matches!(gap, [b'_' | b'-' | b'.' | b'/' | b'\\'] | b"::" | b"__")
        });
        let mut start = 0;
        if is_camel_case(word) {
            for end in part_starts(word).chain([word.len()]) {
                let part = &word[start..end];
                each(WordPiece::CamelPart(part));
                if let Some(left) = left.replace(part) {
                    each(WordPiece::Joined(left, part));
                }
                start = end;
            }
            previous = left;
        } else {
            if let Some(left) = left {
                each(WordPiece::Joined(left, word));
            }
            previous = Some(word);
        }
    }
}

/// Random text, such as base64, changes case every other letter, and is left whole.
fn is_camel_case(word: &str) -> bool {
    word.len() <= 64
        && word.bytes().skip(1).any(|byte| byte.is_ascii_uppercase())
        && (1..=word.len() / 4).contains(&part_starts(word).count())
}

fn part_starts(word: &str) -> impl Iterator<Item = usize> {
    let bytes = word.as_bytes();
    (1..bytes.len()).filter(|&at| {
        bytes[at].is_ascii_uppercase()
            && (bytes[at - 1].is_ascii_lowercase() || bytes.get(at + 1).is_some_and(u8::is_ascii_lowercase))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn joined(text: &str) -> Vec<Term> {
        let mut terms = Vec::new();
        pieces(text, |piece| {
            if let WordPiece::Joined(left, right) = piece {
                terms.push(Term::joined(left, right));
            }
        });
        terms
    }

    #[test]
    fn every_way_to_write_an_identifier_gives_the_same_joins() {
        let expected = [Term::joined("to", "http"), Term::joined("http", "server")];
        for text in ["toHTTPServer", "TO_HTTP_SERVER", "to/http.server", "用to::httpServer了"] {
            assert_eq!(joined(text), expected, "{text}");
        }
        assert_eq!(joined("to http, server. Next aGVsbG8gd29ybGQ"), []);
    }
}
