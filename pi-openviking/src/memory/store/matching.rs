//! Which memories bear on a text.
//!
//! A memory is one sentence, so how often it has a word says nothing. Its evidence is the rarity of each word that
//! it shares with the text, where a word that no other memory has counts 1.

use anyhow::Result;
use itertools::Itertools;
use shared::search::{BODY, Bm25f};

use super::{Importance, MemoryIndex};
use crate::history::dates;
use crate::history::query::{HistoryQuery, QueryPartKind};
use crate::memory::Memory;

/// Rarity is measured as if there were this many further memories, or a word in two of three would seem common.
const ASSUMED_OTHERS: usize = 100;
/// The evidence that a prompt of one word needs, and how it grows with the logarithm of the prompt's length,
/// since a longer prompt shares more words by chance.
const LEAST_EVIDENCE: f32 = 0.5;
const EVIDENCE_PER_LOG_WORDS: f32 = 0.3;
/// A memory is left out if it has less than this share of the best one's evidence.
const SHARE_OF_BEST: f32 = 0.65;
/// A memory of more terms than this is discounted, for the same reason as a long prompt.
const USUAL_LENGTH: f32 = 40.0;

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

impl MemoryIndex {
    /// Up to `limit` memories for `text`, best first.
    pub fn matches(&self, text: &str, filter: MatchFilter, limit: usize) -> Result<Vec<Match>> {
        let all = self.index.count() + ASSUMED_OTHERS;
        let (mut evidence, mut words) = (vec![0.0_f32; self.index.rows().len()], 0.0);
        for part in HistoryQuery::parse(text, dates::ALWAYS).parts {
            let weight = match (part.kind, filter) {
                (QueryPartKind::Word, _) => 1.0,
                // An error's name or a constant is seldom shared by chance.
                (QueryPartKind::Code, _) => 1.5,
                // Chinese gives about two pairs for each word.
                (QueryPartKind::Pair, _) => 0.75,
                (QueryPartKind::Filler, MatchFilter::Asked) => 0.3,
                _ => continue,
            };
            let lists: Vec<_> = part.terms.iter().map(|&term| self.index.postings(term)).try_collect()?;
            let docs = lists.iter().map(|list| list.iter().map(|it| it.doc)).kmerge().dedup().collect_vec();
            let rarity = Bm25f::idf(docs.len(), all) / Bm25f::idf(1, all);
            docs.iter().for_each(|&doc| evidence[doc as usize] += weight * rarity);
            words += f32::min(weight, 1.0);
        }
        let discounted = |(doc, sum): (u32, f32)| {
            let length = f32::from(self.index.rows()[doc as usize].lengths[BODY]);
            (doc, sum / (1.0 + 0.4 * (length / USUAL_LENGTH).max(1.0).ln()))
        };
        let mut found = (0..).zip(evidence).filter(|it| it.1 > 0.0).map(discounted).collect_vec();
        if filter == MatchFilter::Unasked {
            let best = found.iter().map(|it| it.1).fold(0.0, f32::max);
            let least = LEAST_EVIDENCE + EVIDENCE_PER_LOG_WORDS * words.max(1.0).ln();
            found.retain(|it| it.1 >= least.max(best * SHARE_OF_BEST));
        } else {
            let retired = Importance::Retired..=Importance::Retired;
            found.retain(|it| self.has_importance(it.0, &retired) == (filter == MatchFilter::Retired));
        }
        let order =
            |a: &(u32, f32), b: &(u32, f32)| b.1.total_cmp(&a.1).then(self.time(b.0).cmp(&self.time(a.0)));
        let read = |(doc, sum): (u32, f32)| {
            let score = f64::from(sum / (sum + 0.35 * words));
            Ok(Match { memory: self.memory(doc)?, score: (score * 1e4).round() / 1e4 })
        };
        found.into_iter().k_smallest_by(limit, order).map(read).collect()
    }
}
