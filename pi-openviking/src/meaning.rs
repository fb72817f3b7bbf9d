//! Search by meaning with the installed model: a query's vector, and making those of memories and past sessions.

use std::sync::atomic::AtomicBool;

use anyhow::Result;
use embeddings::{Model, Pace, Vector, VectorCache};
use serde::Serialize;
use shared::{Observer, Places, Problem};

use crate::config::Env;
use crate::config::observation_log::without_observation;
use crate::history::{self, IndexingBudget, SearchScope};
use crate::memory::store::MemoryStore;

pub(crate) fn cache(places: &Places) -> VectorCache {
    VectorCache::new(places, "pi-openviking")
}

/// A text to search for by its meaning.
pub struct Meaning<'a> {
    pub env: &'a Env,
    pub model: Model,
    pub vector: Vector,
    /// Set by a search that met texts whose vectors are still to be made.
    pub is_partial: AtomicBool,
}

impl<'a> Meaning<'a> {
    /// `None` if keywords have to answer alone: there is no model, it cannot read `text`, or it is damaged. `text`
    /// must be masked, or a hit would confirm a guess at a secret.
    pub fn of(env: &'a Env, text: impl FnOnce() -> String, observer: &dyn Observer) -> Option<Self> {
        let meaning = Model::installed(&env.places).and_then(|model| {
            let readable = model.map(|model| (model, text())).filter(|(model, text)| model.can_read(text));
            readable
                .map(|(model, text)| {
                    Ok(Self { env, vector: model.embed(&text)?, model, is_partial: false.into() })
                })
                .transpose()
        });
        let warn = |problem: &Problem| {
            observer.warn(&format!("searched by keywords alone: {}", problem.with_hint()));
        };
        meaning.inspect_err(warn).ok()?
    }

    /// The cosine with `other`, on the default model's scale.
    pub fn cosine(&self, other: &Vector<impl AsRef<[i8]>>) -> f32 {
        self.vector.cosine(other) - self.model.cosine_offset()
    }
}

/// Starts a process that runs [`embed_missing`] in the background, if there is a model. Should that fail, keywords
/// still answer.
pub fn start_embedding(env: &Env, scope: SearchScope) {
    if Model::is_installed(&env.places) && env.config.enabled {
        let flags = [("--all-projects", scope.all_projects), ("--all-agents", scope.all_agents)];
        let flags = flags.into_iter().filter(|flag| flag.1).map(|flag| flag.0);
        let _ = cache(&env.places)
            .start_job(&env.places, |command| without_observation(command.arg("embed").args(flags)));
    }
}

/// What has its vectors.
#[derive(Debug, Serialize)]
pub struct Embedded {
    pub model: &'static str,
    pub memories: usize,
    pub sessions: usize,
}

/// Makes the missing vectors of all memories, and of the sessions in `scope`. `None` without a model.
pub fn embed_missing(
    env: &Env,
    scope: SearchScope,
    pace: Pace,
    observer: &dyn Observer,
) -> Result<Option<Embedded>> {
    let Some(model) = Model::installed(&env.places)?.filter(|_| env.config.enabled) else { return Ok(None) };
    // Indexing at low priority would hold a lock for which searches wait, so a background job leaves that to them.
    let budget = if pace == Pace::Background { IndexingBudget::UpTo(0) } else { IndexingBudget::Complete };
    let cache = cache(&env.places);
    cache.run_job(pace, || {
        let memories = MemoryStore::new(env).embed_missing(&model, &cache, pace, observer)?;
        let sessions = history::embed_missing((env, scope, budget), &model, pace, observer)?;
        Ok(Some(Embedded { model: model.name(), memories, sessions }))
    })
}
