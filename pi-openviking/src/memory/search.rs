//! Joins the hits of a search: this machine's memories, the server's hits, and those in past sessions.

use anyhow::Result;
use itertools::Itertools;
use serde::Serialize;

use super::server::TextHit;
use super::store::{LEAST_FOR_SEARCH, MatchFilter, MemoryIndex};
use super::{ForgottenList, Memory, ProjectMemory, id_in_uri};
use crate::history::HistoryHit;
use crate::meaning::Meaning;

/// The memory that a hit on the server stands for, if this machine has it. Its own state then counts, since the
/// server's text may be one that was edited, retired or forgotten since.
pub(super) fn memory_of_hit(index: &MemoryIndex, hit: &TextHit) -> Result<Option<Memory>> {
    id_in_uri(&hit.uri).map_or(Ok(None), |id| index.by_id(&id))
}

impl ProjectMemory<'_> {
    /// The current memories that share the most with `text`, even those that a search leaves out as forgotten.
    pub fn lookalikes(&self, text: &str, limit: usize) -> Result<Vec<TextHit>> {
        let matches = self.with_index(|index| index.matches(text, MatchFilter::Asked, limit))?;
        Ok(matches.iter().filter_map(|it| self.hit(&it.memory, it.score)).collect())
    }

    fn hit(&self, memory: &Memory, score: f64) -> Option<TextHit> {
        self.shows(memory).then(|| TextHit {
            uri: memory.uri(),
            score,
            text: self.masked_in(memory, &memory.text),
        })
    }

    /// The current memories that share words or their `meaning` with `query`, if one is given, and those among `server_hits`, best first.
    pub fn search(
        &self,
        query: Option<&str>,
        meaning: Option<&Meaning>,
        server_hits: &[TextHit],
        limit: usize,
    ) -> Result<Vec<TextHit>> {
        let forgotten = ForgottenList::load(self.env, &self.repository)?;
        let as_hit = |memory: Memory, score| {
            (memory.is_current() && !forgotten.hides(&memory)).then(|| self.hit(&memory, score))?
        };
        self.with_index(|index| {
            let mut matches =
                index.matches(&self.masked(query.unwrap_or_default()), MatchFilter::Asked, limit)?;
            let near = query.and(meaning).map(|meaning| index.nearest(meaning, LEAST_FOR_SEARCH, limit));
            for near in near.transpose()?.into_iter().flatten() {
                match matches.iter_mut().find(|it| it.memory.id == near.memory.id) {
                    // Words and meaning are separate evidence, so each closes a part of the other's gap to 1.
                    Some(both) => {
                        both.score =
                            ((both.score + near.score - both.score * near.score) * 1e4).round() / 1e4;
                    }
                    None => matches.push(near),
                }
            }
            let mut hits = matches.into_iter().filter_map(|it| as_hit(it.memory, it.score)).collect_vec();
            for hit in server_hits {
                hits.extend(memory_of_hit(index, hit)?.map_or(Some(hit.clone()), |it| as_hit(it, hit.score)));
            }
            hits.sort_by(|a, b| b.score.total_cmp(&a.score));
            Ok(hits.into_iter().unique_by(|hit| hit.uri.clone()).take(limit).collect())
        })
    }
}

#[derive(Serialize)]
#[serde(untagged)]
pub enum SearchResult {
    Memory(TextHit),
    Past(Box<HistoryHit>),
}

impl SearchResult {
    fn score(&self) -> f64 {
        match self {
            Self::Memory(hit) => hit.score,
            Self::Past(hit) => hit.score,
        }
    }
}

/// Up to `limit` of both kinds, best first.
pub fn merge(mut memories: Vec<TextHit>, mut hits: Vec<HistoryHit>, limit: usize) -> Vec<SearchResult> {
    // The two scores are alike but not the same, so neither kind may crowd the other out.
    hits.truncate(limit - memories.len().min(limit.div_ceil(2)));
    memories.truncate(limit - hits.len());
    let mut found: Vec<SearchResult> = memories.into_iter().map(SearchResult::Memory).collect();
    found.extend(hits.into_iter().map(|hit| SearchResult::Past(hit.into())));
    found.sort_by(|left, right| right.score().total_cmp(&left.score()));
    found
}
