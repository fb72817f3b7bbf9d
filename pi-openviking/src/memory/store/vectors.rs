//! The vectors of current memories, and which of them are near a text in meaning.
//!
//! Each scope has a file of them, by the hash of a memory's text.

use std::sync::atomic::Ordering;

use anyhow::Result;
use embeddings::{Model, Pace, Vector, VectorCache, VectorFile};
use foldhash::HashMap;
use itertools::Itertools;
use shared::Observer;
use shared::search::analysis::{self, Token};

use super::{Importance, Match, MemoryIndex, MemoryStore};
use crate::history::SearchScope;
use crate::meaning::{self, Meaning};
use crate::memory::Scope;

/// The similarity that a memory needs for a search.
pub const LEAST_FOR_SEARCH: f32 = 0.3;
/// The similarity that a memory needs to be given unasked, for a prompt in prose of at least `PROSE_WORDS` words.
const LEAST_FOR_PROSE: f32 = 0.25;
const PROSE_WORDS: usize = 10;
/// Any other prompt needs more. A short one comes near any memory that has one of its words, and one that names a
/// file or an identifier is usually an edit that needs no memory.
const LEAST_FOR_OTHERS: f32 = 0.49;
/// Chance matches are rarer in a small store, so there the extra is only this times the logarithm of its size.
const EXTRA_BY_SIZE: f32 = 0.04;
/// A memory is left out if it is further than this below the nearest.
const BELOW_NEAREST: f32 = 0.15;
/// The usual cosine between two memories on different subjects.
const USUAL_COSINE: f32 = 0.06;
/// In a store of this many memories, their mean counts half. That of fewer says little.
const ASSUMED_OTHERS: f32 = 100.0;
/// How many of the nearest are compared with the mean.
const CANDIDATES: usize = 50;

/// The similarity that a memory needs to be given for `prompt`, in a store of this many `memories`.
pub fn least_for_prompt(prompt: &str, memories: usize) -> f32 {
    let words = |token| match token {
        Token::Word(_) => 1,
        Token::Cjk(run) => run.chars().count().div_ceil(2),
    };
    let words: usize = analysis::tokens(prompt).take(PROSE_WORDS).map(words).sum();
    let is_code =
        |it: &[u8]| it[0].is_ascii_alphanumeric() && b"./_".contains(&it[1]) && it[2].is_ascii_lowercase();
    if words >= PROSE_WORDS && !prompt.as_bytes().windows(3).any(is_code) {
        return LEAST_FOR_PROSE;
    }
    (LEAST_FOR_PROSE + EXTRA_BY_SIZE * (memories.max(10) as f32).ln()).min(LEAST_FOR_OTHERS)
}

/// A scope's file, and a document for the hash of each of its current memories.
type ScopeVectors = (VectorFile, HashMap<u64, u32>);

const PREFIX: &str = "memories-";

fn file_name(scope: &Scope) -> String {
    format!("{PREFIX}{}", scope.as_str().replace('/', "_"))
}

impl MemoryStore {
    /// Makes the missing vectors, drops those of texts that are gone, and returns how many there are.
    pub fn embed_missing(
        &self,
        model: &Model,
        cache: &VectorCache,
        pace: Pace,
        observer: &dyn Observer,
    ) -> Result<usize> {
        let scopes = self.scopes()?;
        cache.remove_others(PREFIX, scopes.iter().map(file_name));
        scopes
            .chunks(1)
            .map(|scope| self.with_index(scope, |index| index.embed_missing(model, cache, pace, observer)))
            .sum()
    }
}

impl MemoryIndex {
    fn vectors(&self, model: &Model, cache: &VectorCache) -> Result<Vec<ScopeVectors>> {
        let (hashes, current) = (self.index.doc_values::<u64>()?, Importance::Unchecked..=Importance::Pinned);
        let docs = self.index.docs().filter(|&doc| self.key(doc).is_within(&current)).collect_vec();
        let of_scope = |scope: &Scope| {
            let own = docs.iter().filter(|&&doc| self.scope_of(doc) == Some(scope));
            let file = cache.file(model, &file_name(scope));
            (file, own.map(|&doc| (hashes[doc as usize], doc)).collect())
        };
        Ok(self.scopes.iter().map(of_scope).collect())
    }

    fn embed(&self, model: &Model, missing: &[(u64, u32)], pace: Pace) -> Result<Vec<Vector>> {
        let batch = missing.iter().take(Model::batch_size(pace));
        model.embed_all(
            &batch.map(|it| self.memory(it.1).map(|it| it.text)).collect::<Result<Vec<_>>>()?,
            pace,
        )
    }

    fn embed_missing(
        &self,
        model: &Model,
        cache: &VectorCache,
        pace: Pace,
        observer: &dyn Observer,
    ) -> Result<usize> {
        let mut count = 0;
        for (file, mut docs) in self.vectors(model, cache)? {
            count += docs.len();
            let stored = file.retain(pace, |hash| docs.contains_key(&hash))?;
            docs.retain(|hash, _| !stored.contains(hash));
            let missing = docs.into_iter().sorted_by_key(|it| it.1).collect_vec();
            let embed = |left: &[_]| {
                let vectors = self.embed(model, left, pace)?;
                let done = missing.len() - left.len() + vectors.len();
                observer.progress("Embedding memories", done as u64, missing.len() as u64);
                Ok(vectors)
            };
            file.fill(&missing, pace, embed, |_, _| {})?;
        }
        Ok(count)
    }

    /// Up to `limit` current memories whose similarity is at least `least`, best first. Those whose vectors are
    /// left to the background are not among them.
    pub fn nearest(&self, meaning: &Meaning, least: f32, limit: usize) -> Result<Vec<Match>> {
        let (Meaning { env, model, .. }, mut found) = (meaning, NearestMemories::new(limit));
        let cache = meaning::cache(&env.places);
        for (file, mut docs) in self.vectors(model, &cache)? {
            let count = docs.len();
            file.scan(|hash, vector| {
                docs.remove(&hash).into_iter().for_each(|doc| found.add(doc, meaning, vector));
            });
            let has_stale = file.count() > count - docs.len();
            let missing = docs.iter().map(|(&hash, &doc)| (hash, doc)).collect_vec();
            if (1..=Model::MADE_BY_SEARCH).contains(&missing.len()) {
                // Neither a cache that cannot be written nor a damaged model is a reason to fail a search.
                let embed = |left: &[_]| self.embed(model, left, Pace::Search);
                let _ = file.fill(&missing, Pace::Search, embed, |hash, vector| {
                    found.add(docs[&hash], meaning, vector);
                });
            }
            meaning.is_partial.fetch_or(missing.len() > Model::MADE_BY_SEARCH, Ordering::Relaxed);
            if has_stale || missing.len() > Model::MADE_BY_SEARCH {
                meaning::start_embedding(env, SearchScope::default());
            }
        }
        let best = found.similarities(model);
        let least = least.max(best.first().map_or(0.0, |it| it.1 - BELOW_NEAREST));
        let read = |(doc, score): (u32, f32)| {
            Ok(Match { memory: self.memory(doc)?, score: (f64::from(score.min(1.0)) * 1e4).round() / 1e4 })
        };
        best.into_iter().take(limit).filter(|it| it.1 >= least).map(read).collect()
    }
}

/// The memories that are nearest so far, and the sum of all vectors.
struct NearestMemories {
    /// A document, its cosine and its vector, best first.
    best: Vec<(u32, f32, Vec<f32>)>,
    limit: usize,
    sum: [f32; Model::DIMENSIONS],
    count: f32,
}

impl NearestMemories {
    fn new(limit: usize) -> Self {
        Self { best: Vec::new(), limit: limit.max(CANDIDATES), sum: [0.0; _], count: 0.0 }
    }

    fn add(&mut self, doc: u32, meaning: &Meaning, vector: &Vector<impl AsRef<[i8]>>) {
        self.sum.iter_mut().zip(vector.floats()).for_each(|(sum, value)| *sum += value);
        self.count += 1.0;
        let cosine = meaning.cosine(vector);
        let at = self.best.partition_point(|better| better.1 >= cosine);
        if at < self.limit {
            self.best.insert(at, (doc, cosine, vector.floats().collect()));
            self.best.truncate(self.limit);
        }
    }

    /// Each cosine less that with the mean of all, since a memory that is like all the others is near any prompt.
    fn similarities(self, model: &Model) -> Vec<(u32, f32)> {
        let usual = self.count * (USUAL_COSINE + model.cosine_offset());
        let similarity = |(doc, cosine, vector): &(u32, f32, Vec<f32>)| {
            let with_all: f32 = vector.iter().zip(self.sum).map(|(value, sum)| value * sum).sum();
            (*doc, cosine - (with_all - usual) / (self.count + ASSUMED_OTHERS))
        };
        self.best.iter().map(similarity).sorted_by(|a, b| b.1.total_cmp(&a.1)).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_short_prompt_or_an_edit_needs_a_nearer_memory_and_more_so_in_a_large_store() {
        let prose = least_for_prompt("Can a customer bring 2.5 tons of luggage on one crossing?", 500);
        for other in ["how do i exit vim", "Delete the block at the bottom of main.go, and leave the rest"] {
            assert!(
                prose < least_for_prompt(other, 5)
                    && least_for_prompt(other, 5) < least_for_prompt(other, 500)
            );
        }
    }
}
