//! The `search` command: ranks the skills, blends in embeddings, and turns the top documents into hits.

mod chinese;
mod concept;
mod embedding_blend;
mod lexicon;
mod query;
mod rank;
mod relevance;
mod suggest;
mod topics;
mod typos;

use std::fmt::Write;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use serde::Serialize;
use shared::search::Damaged;
use shared::{Places, Problem, text};

pub(crate) use self::chinese::in_english;
use self::rank::SkillRanking;
use self::relevance::Relevance;
use crate::index::{SkillIndex, Variant};
use crate::project::Installations;
use crate::vectors::{self, Similarities};
use crate::{Hub, usage};

/// Text past this many characters is not searched for.
const QUERY_LIMIT: usize = 8000;
const DESCRIPTION_SHOWN: usize = 200;
/// Each further skill with the same name has its score multiplied by this again, so that one name does not
/// fill the results.
const SAME_NAME_DECAY: f32 = 0.6;

#[derive(Debug, Default, Serialize)]
pub struct Results {
    pub results: Vec<SkillHit>,
    /// No skill fits well, and `results` are only the closest.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub weak: bool,
}

#[derive(Debug, Clone, Serialize)]
pub struct SkillHit {
    pub name: String,
    /// What to pull it by: its name, or `name@id` where different skills share that.
    pub id: String,
    pub description: String,
    pub score: f64,
    /// The library's skill file.
    pub path: PathBuf,
    pub installed: bool,
}

impl Hub<'_> {
    /// The `limit` best skills for `query`. A `patient` caller waits for an endpoint to embed every skill.
    pub fn search(&self, query: &str, limit: usize, patient: bool) -> Result<Results> {
        let hint = "say what the skill should do, such as `pdf extract`";
        ensure!(!query.trim().is_empty(), Problem::new("usage", "the query is empty").hint(hint));
        let found = self.find(query, limit, patient)?;
        usage::record_search(self, query, found.results.iter().map(|hit| hit.name.as_str()));
        Ok(found)
    }

    pub(crate) fn find(&self, query: &str, limit: usize, patient: bool) -> Result<Results> {
        let query = text::head(query, QUERY_LIMIT);
        let installations = Installations::open_or_warn(self, None);
        self.with_index(|index| {
            if index.search.count() == 0 {
                self.observer
                    .warn(&format!("there is no SKILL.md with a description in {}", index.describe(self)));
                return Ok(Results::default());
            }
            let mut ranking = rank::rank(index, query)?;
            let weight = self.settings.embeddings.as_ref().and_then(|settings| settings.weight);
            let similar = if weight == Some(0.0) { None } else { self.similarities(index, query, patient)? };
            let relevance = relevance::judge(index, query, &ranking, similar.as_ref())?;
            if relevance == Relevance::Unrelated {
                return Ok(Results::default());
            } else if let Some(similar) = &similar {
                embedding_blend::blend(&mut ranking, index, similar, weight);
            }
            let mut results = Vec::new();
            for (doc, score) in diverse_top_k(index, &ranking, limit)? {
                results.extend(self.hits(index, &installations, doc, score)?);
            }
            results.sort_by(|a, b| b.score.total_cmp(&a.score));
            results.truncate(limit);
            Ok(Results { weak: relevance == Relevance::Weak && !results.is_empty(), results })
        })
    }

    /// As [`vectors::similarities`]. A model or an endpoint that fails costs only a warning.
    fn similarities(&self, index: &SkillIndex, query: &str, patient: bool) -> Result<Option<Similarities>> {
        vectors::similarities(self, index, query, patient).or_else(|error| {
            ensure!(!error.is::<Damaged>(), Damaged);
            let why = Problem::describe(&error).with_hint();
            self.observer.warn(&format!("searched by keywords alone: {why}"));
            Ok(None)
        })
    }

    /// The hits for `doc`. There are several only if different skills have an identical skill file.
    fn hits(
        &self,
        index: &SkillIndex,
        installations: &Installations,
        doc: u32,
        score: f32,
    ) -> Result<Vec<SkillHit>> {
        let same_name_count = index.docs_named(&index.get(doc)?.record.name)?.len();
        let variants = Variant::among(index.by_precedence(&index.copies(doc)?)?);
        let hit = |(variant, at): (&Variant, i32)| {
            let (skill, is_ambiguous) = (variant.first(), variant.copies.len() < same_name_count);
            Ok(SkillHit {
                id: if is_ambiguous { variant.id() } else { skill.record.name.clone() },
                name: skill.record.name.clone(),
                description: skill.record.description.clone(),
                score: (f64::from(score * SAME_NAME_DECAY.powi(at)) * 1000.0).round() / 1000.0,
                path: skill.path(),
                installed: installations.has(self, index, variant)?,
            })
        };
        variants.iter().zip(0..).map(hit).collect()
    }
}

/// The `limit` best documents after [`SAME_NAME_DECAY`] is applied.
fn diverse_top_k(index: &SkillIndex, ranking: &SkillRanking, limit: usize) -> Result<Vec<(u32, f32)>> {
    let mut depth = 4 * limit;
    loop {
        let candidates = ranking.scores.top_k(depth);
        let mut decay: foldhash::HashMap<String, f32> = foldhash::HashMap::default();
        let mut best: Vec<(u32, f32)> = Vec::new();
        for &(doc, score) in &candidates {
            if best.get(limit - 1).is_some_and(|last| last.1 >= score) {
                return Ok(best);
            }
            let decay = decay.entry(index.get(doc)?.record.name.to_lowercase()).or_insert(1.0);
            let score = score * *decay;
            *decay *= SAME_NAME_DECAY;
            best.insert(best.partition_point(|better| better.1 >= score), (doc, score));
            best.truncate(limit);
        }
        if candidates.len() < depth {
            return Ok(best);
        }
        depth *= 8;
    }
}

type Style = fn(String) -> String;

impl Results {
    /// Each hit as three lines. `title` and `aside` style the first and the last.
    pub fn render(&self, places: &Places, title: Style, aside: Style) -> String {
        let mut out = String::from(if self.weak { "No skill fits well. The closest:\n" } else { "" });
        for hit in &self.results {
            let installed = if hit.installed { " [installed]" } else { "" };
            let id = title(text::one_line(&hit.id, 120));
            let description = text::one_line(&hit.description, DESCRIPTION_SHOWN);
            let score = aside(format!("{:.2}", hit.score));
            let path = aside(text::one_line(&places.show(&hit.path), 500));
            let _ = writeln!(out, "{id}{installed} {score}\n  {description}\n  {path}");
        }
        out
    }

    pub fn render_for_model(&self, places: &Places) -> String {
        if self.results.is_empty() {
            return "No skill matches. Try other words, or go on without one.".into();
        }
        self.render(places, std::convert::identity, std::convert::identity)
            + "Pull what fits, by the name as shown."
    }
}
