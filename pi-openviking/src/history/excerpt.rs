//! Cuts the excerpt of a hit: the window of its passage that matches the most of the query.

use std::collections::HashMap;
use std::ops::Range;

use shared::search::Term;
use shared::search::analysis::{self, Token};
use shared::search::identifiers::{self, WordPiece};

use super::query::{HistoryQuery, total_weight};

/// Cuts excerpts for one query, analysing each word once.
pub struct Excerpter<'q> {
    query: &'q HistoryQuery,
    weights: &'q [f32],
    part_of_word: HashMap<String, Option<usize>>,
}

/// One line of text, and the byte ranges of it that matched.
#[derive(Debug, PartialEq, Eq)]
pub struct Excerpt {
    pub text: String,
    pub matches: Vec<Range<usize>>,
}

impl Excerpt {
    pub fn append(&mut self, joint: &str, other: &Self) {
        self.text += joint;
        self.matches
            .extend(other.matches.iter().map(|at| at.start + self.text.len()..at.end + self.text.len()));
        self.text += &other.text;
    }
}

/// Finds where a query's words stand in any text.
pub struct QueryMarker(HistoryQuery);

impl QueryMarker {
    pub fn new(query: &str) -> Self {
        Self(HistoryQuery::parse(query, super::dates::ALWAYS))
    }

    pub fn marks(&self, text: &str) -> Vec<Range<usize>> {
        if self.0.parts.is_empty() {
            return Vec::new();
        }
        joined(Excerpter::new(&self.0, &[]).matches(text).into_iter().map(|found| found.0))
    }
}

/// Sorted `ranges`, with those that touch made one.
fn joined(ranges: impl Iterator<Item = Range<usize>>) -> Vec<Range<usize>> {
    let mut joined: Vec<Range<usize>> = Vec::new();
    for range in ranges {
        match joined.last_mut() {
            Some(last) if range.start <= last.end => last.end = last.end.max(range.end),
            _ => joined.push(range),
        }
    }
    joined
}

impl<'q> Excerpter<'q> {
    pub fn new(query: &'q HistoryQuery, weights: &'q [f32]) -> Self {
        Self { query, weights, part_of_word: HashMap::new() }
    }

    /// At most `width` characters of `passage`, and a `…` at each end that is cut.
    pub fn cut(&mut self, passage: &str, width: usize) -> Excerpt {
        let line = shared::text::one_line(passage, usize::MAX);
        let found = self.matches(&line);
        let width_bytes = width * line.len() / line.chars().count().max(1);
        let weight_from = |first: usize| {
            let limit = found[first].0.start + width_bytes * 3 / 4;
            let inside = found[first..].iter().take_while(|(at, _)| at.end <= limit);
            total_weight(self.weights, inside.fold(0, |set, (_, part)| set | 1 << part))
        };
        let windows = (0..found.len()).rev().map(|first| (weight_from(first), first));
        let first = windows.max_by(|a, b| a.0.total_cmp(&b.0)).map_or(0, |best| found[best.1].0.start);
        let back =
            |from: usize, chars| line[..from].char_indices().rev().take(chars).last().map_or(from, |it| it.0);
        let mut start = back(first, width / 4).min(back(line.len(), width));
        if start > 0 {
            start += line[start..first].find(' ').filter(|&at| at < 30).map_or(0, |at| at + 1);
        }
        let mut end = start + shared::text::head(&line[start..], width).len();
        if end < line.len() {
            end = line[..end].rfind(' ').filter(|&at| at > first && end - at < 30).unwrap_or(end);
        }
        let (opening, closing) = (if start > 0 { "…" } else { "" }, if end < line.len() { "…" } else { "" });
        let inside = found.iter().map(|found| &found.0).filter(|at| at.start >= start && at.start < end);
        let matches = joined(
            inside.map(|at| at.start - start + opening.len()..at.end.min(end) - start + opening.len()),
        );
        Excerpt { text: format!("{opening}{}{closing}", &line[start..end]), matches }
    }

    /// The byte range of each match and the number of its query part, in order.
    fn matches(&mut self, line: &str) -> Vec<(Range<usize>, usize)> {
        let part_of = |term: Term| self.query.parts.iter().position(|part| part.terms.contains(&term));
        let offset = |word: &str| identifiers::offset(line, word);
        let span = |first: &str, last: &str| offset(first)..offset(last) + last.len();
        let mut found = Vec::new();
        identifiers::pieces(line, |piece| match piece {
            WordPiece::Token(Token::Word(word)) | WordPiece::CamelPart(word) => {
                let part = self.part_of_word.get(word).copied().unwrap_or_else(|| {
                    let part = Term::word(&analysis::fold(word)).and_then(part_of);
                    self.part_of_word.insert(word.into(), part);
                    part
                });
                found.extend(part.map(|part| (span(word, word), part)));
            }
            WordPiece::Token(Token::Cjk(run)) => {
                for gram in analysis::pairs(run).chain(analysis::characters(run)) {
                    found.extend(part_of(Term::cjk(gram)).map(|part| (span(gram, gram), part)));
                }
            }
            WordPiece::Joined(left, right) => {
                found.extend(part_of(Term::joined(left, right)).map(|part| (span(left, right), part)));
            }
        });
        found.sort_by_key(|found| found.0.start);
        found
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn cut(query: &str, passage: &str, width: usize) -> (String, Vec<String>) {
        let query = HistoryQuery::parse(query, crate::history::dates::ALWAYS);
        let excerpt = Excerpter::new(&query, &[1.0; 64]).cut(passage, width);
        let marked = excerpt.matches.iter().map(|at| excerpt.text[at.clone()].into()).collect();
        (excerpt.text, marked)
    }

    #[test]
    fn the_densest_stretch_is_shown_and_marked() {
        let passage =
            format!("pool {}\nthe pools timed out in 连接池超时 {}", "x ".repeat(99), "y ".repeat(99));
        let (text, marked) = cut("pool time 接池超", &passage, 60);
        assert!(text.starts_with("…x") && text.ends_with("y…"), "{text}");
        assert_eq!(marked, ["pools", "timed", "接池超"]);
        assert_eq!(cut("parse config", "a parse_config b", 60).1, ["parse_config"]);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(7), ..ProptestConfig::default() })]
        #[test]
        fn any_text_is_cut_between_characters(passage in "(kiln|Oven|茶壶|é|🙂|[ _\n]){0,60}", width in 1..40_usize) {
            let (text, _) = cut("kiln_oven 茶", &passage, width);
            prop_assert!(text.chars().count() <= width + 2);
        }
    }
}
