//! Suggests skills for a prompt that was not a search, and only when the evidence is strong.

use anyhow::Result;
use shared::text;

use super::{QUERY_LIMIT, Results, diverse_top_k, rank, relevance};
use crate::Hub;
use crate::project::Installations;

const MAX_SUGGESTIONS: usize = 3;

/// The best skill must score this many times the tenth. Otherwise the prompt just has many common words.
const MIN_LEAD: f32 = 1.35;
/// A further skill must reach this share of the best one's score.
const NEARLY_AS_GOOD: f32 = 0.6;

impl Hub<'_> {
    /// Up to three skills that no agent has yet and that would clearly help with `prompt`. It uses no
    /// endpoint and logs nothing: the prompt was not meant as a search.
    pub fn suggest(&self, prompt: &str) -> Result<Results> {
        let installations = Installations::open_or_warn(self, None);
        let found = std::cell::LazyCell::new(|| self.found_skills());
        self.with_index(|index| {
            let ranking = rank::rank(index, text::head(prompt, QUERY_LIMIT))?;
            let best = diverse_top_k(index, &ranking, 10)?;
            let score_at = |rank: usize| best.get(rank).map_or(0.0, |hit| hit.1);
            let threshold = relevance::strong_score(index, &ranking).max(NEARLY_AS_GOOD * score_at(0));
            let mut results: Vec<super::SkillHit> = Vec::new();
            let stands_out = score_at(0) >= MIN_LEAD * score_at(9);
            let strong = best.iter().filter(|hit| stands_out && hit.1 >= threshold);
            for &(doc, score) in strong.take(MAX_SUGGESTIONS) {
                let hit = self.hits(index, &installations, doc, score)?.swap_remove(0);
                let is_installed =
                    installations.find(&hit.name).is_some() || found.iter().any(|it| it.is_named(&hit.name));
                if !is_installed && results.iter().all(|earlier| earlier.name != hit.name) {
                    results.push(hit);
                }
            }
            Ok(Results { results, weak: false })
        })
    }

    /// The line that Pi adds to a session's first prompt. Nothing if that is turned off or there is no library.
    pub fn suggest_unasked(&self, prompt: &str) -> Result<Option<String>> {
        if !self.settings.suggest || self.wanted_libraries()?.iter().all(|library| !library.root.is_dir()) {
            return Ok(None);
        }
        Ok(self.suggest(prompt)?.suggestion().map(|line| line + " (see skill_hub)"))
    }
}

impl Results {
    /// The suggestions as one line, or nothing.
    pub fn suggestion(&self) -> Option<String> {
        let ids: Vec<String> = self.results.iter().map(|hit| text::one_line(&hit.id, 80)).collect();
        (!ids.is_empty()).then(|| format!("Library skills that may help: {}", ids.join(", ")))
    }
}
