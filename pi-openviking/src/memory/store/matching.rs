//! Which memories bear on a text.
//!
//! A memory's evidence is the sum over the words that it shares with the text. Each counts by its rarity, where a
//! word that no other memory has is about 1.

use std::collections::HashSet;
use std::sync::LazyLock;

use anyhow::Result;
use itertools::Itertools;
use shared::search::analysis::{self, Token};
use shared::search::identifiers::{self, WordPiece};
use shared::search::{BODY, Bm25f, Term};

use super::{Importance, MemoryIndex};
use crate::history::dates;
use crate::history::query::{HistoryQuery, QueryPart, QueryPartKind};
use crate::memory::Memory;

/// Rarity is measured as if there were this many further memories, or a word in two of three would seem common.
const ASSUMED_OTHERS: usize = 100;
/// A memory begins with its subject. A word within this many bytes of the start counts more than a later one.
const SUBJECT_BYTES: usize = 22;
const SUBJECT_FACTOR: f32 = 1.25;
/// The further words were chosen to find the memory, so they count more than the rest of its text.
const WORDS_FACTOR: f32 = 1.05;
const OTHER_FACTOR: f32 = 0.9;
/// A memory is left out if it has less than this share of the best one's evidence.
const SHARE_OF_BEST: f32 = 0.65;
/// A memory of more terms than this is discounted, since it shares more words by chance.
const USUAL_LENGTH: f32 = 80.0;

/// Words of any conversation, which a small store makes look rare.
static EVERYDAY: LazyLock<HashSet<Term>> =
    LazyLock::new(|| analysis::terms(include_str!("everyday_words.txt")).into_iter().collect());

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum MatchFilter {
    /// For a model that did not ask: only strong matches, among them retired ones, whose successors matter.
    Unasked,
    /// For a search: any current memory that shares a word.
    Asked,
    /// Any retired memory that shares a telling word.
    Retired,
}

#[derive(Debug)]
pub struct Match {
    pub memory: Memory,
    /// From 0 to 1: how much of the text's weight the memory has.
    pub score: f64,
}

/// The text to index for a memory, in which its further words stand twice and its subject three times. The terms of neighbouring words go to `pairs`.
pub(super) fn searchable(memory: &Memory, pairs: &mut Vec<Term>) -> String {
    let (text, mut previous) = (&memory.text, None);
    let mut subject_end = text.ceil_char_boundary(SUBJECT_BYTES);
    subject_end += text[subject_end..].bytes().take_while(u8::is_ascii_alphanumeric).count();
    let mut body = format!("{text}\n{0}\n{0}\n{1}\n{1}", &text[..subject_end], memory.words);
    identifiers::pieces(text, |piece| match piece {
        WordPiece::Token(Token::Word(word)) => {
            pairs.extend(previous.replace(word).map(|before| Term::joined(before, word)));
            // `UART2` and `node18` are also asked for without their numbers.
            let name = word.trim_end_matches(|c: char| c.is_ascii_digit());
            if (3..word.len()).contains(&name.len()) {
                body.extend([" ", name]);
            }
        }
        WordPiece::CamelPart(part) => body.extend([" ", part]),
        _ => {}
    });
    body
}

/// What a part of the text adds to the evidence of a memory that has it, and what it adds to the text's length.
fn weights(part: &QueryPart, is_in_any: bool) -> (f32, f32) {
    match part.kind {
        QueryPartKind::Word if EVERYDAY.contains(&part.terms[0]) => (0.45, 0.45),
        QueryPartKind::Word => (1.0, 1.0),
        // An error's name or a constant is seldom shared by chance.
        QueryPartKind::Code => (1.5, 1.0),
        // Most pairs of Chinese characters that no memory has lie across two words.
        QueryPartKind::Pair => (0.9, if is_in_any { 0.9 } else { 0.2 }),
        QueryPartKind::Filler => (0.25, 0.15),
        QueryPartKind::Adjacent | QueryPartKind::Joined => (0.9, 0.0),
    }
}

/// The evidence that a memory needs to be given unasked, for a prompt of this length in words.
fn least_evidence(length: f32) -> f32 {
    // A longer prompt shares more words by chance, and one word is then never enough.
    let usual = 1.0 + 0.3 * length.max(1.0).ln();
    // The subject alone will do if it is much of a short prompt, and any word if it is all of one.
    usual.min((0.4 * length).max(0.95)).min((0.8 * length).max(0.6))
}

impl MemoryIndex {
    /// Up to `limit` memories for `text`, best first.
    pub fn matches(&self, text: &str, filter: MatchFilter, limit: usize) -> Result<Vec<Match>> {
        let all = self.index.count() + ASSUMED_OTHERS;
        let (mut evidence, mut length) = (vec![0.0_f32; self.index.rows().len()], 0.0);
        for part in HistoryQuery::parse(text, dates::ALWAYS).parts {
            let lists: Vec<_> = part.terms.iter().map(|&term| self.index.postings(term)).try_collect()?;
            let merged = lists.iter().map(|list| list.iter()).kmerge_by(|a, b| a.doc < b.doc);
            let postings = merged.dedup_by(|a, b| a.doc == b.doc).collect_vec();
            let (weight, words) = weights(&part, !postings.is_empty());
            let rarity = Bm25f::idf(postings.len(), all) / Bm25f::idf(1, all);
            for posting in postings {
                let place = match posting.frequencies[BODY] {
                    1 => OTHER_FACTOR,
                    2 => WORDS_FACTOR,
                    _ => SUBJECT_FACTOR,
                };
                evidence[posting.doc as usize] += weight * rarity * place;
            }
            length += words;
        }
        let discounted = |(doc, sum): (u32, f32)| {
            let terms = f32::from(self.index.rows()[doc as usize].lengths[BODY]);
            (doc, sum / (1.0 + 0.4 * (terms / USUAL_LENGTH).max(1.0).ln()))
        };
        let mut found = (0..).zip(evidence).filter(|it| it.1 > 0.0).map(discounted).collect_vec();
        let is_retired = |doc| self.key(doc).is_within(&(Importance::Retired..=Importance::Retired));
        match filter {
            MatchFilter::Unasked => {
                let best = found.iter().map(|it| it.1).fold(0.0, f32::max);
                let least = least_evidence(length).max(best * SHARE_OF_BEST);
                found.retain(|it| it.1 >= least);
            }
            MatchFilter::Asked => found.retain(|it| !is_retired(it.0)),
            MatchFilter::Retired => found.retain(|it| it.1 >= 0.6 && is_retired(it.0)),
        }
        let order = |a: &(u32, f32), b: &(u32, f32)| {
            b.1.total_cmp(&a.1).then(self.key(b.0).time().cmp(&self.key(a.0).time()))
        };
        let read = |(doc, sum): (u32, f32)| {
            let score = f64::from(sum / (sum + 0.35 * length));
            Ok(Match { memory: self.memory(doc)?, score: (score * 1e4).round() / 1e4 })
        };
        found.into_iter().k_smallest_by(limit, order).map(read).collect()
    }
}
