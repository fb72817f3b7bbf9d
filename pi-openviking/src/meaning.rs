//! Search by meaning with the installed model: a query's vector, and making those of memories and past sessions.

use anyhow::Result;
use embeddings::{Model, Pace, Vector, VectorCache};
use serde::Serialize;
use shared::{Observer, Places, Problem};

use crate::config::Env;
use crate::history;
use crate::memory::store::MemoryStore;

pub(crate) fn cache(places: &Places) -> VectorCache {
    VectorCache::new(places, "pi-openviking")
}

/// A text to search for by its meaning.
pub struct Meaning<'a> {
    pub env: &'a Env,
    pub model: Model,
    pub vector: Vector,
}

impl<'a> Meaning<'a> {
    /// `None` if keywords have to answer alone: there is no model, it cannot read `text`, or it is damaged.
    pub fn of(env: &'a Env, text: &str, observer: &dyn Observer) -> Option<Self> {
        let embed = |model: Model| Ok(Self { env, vector: model.embed(text)?, model });
        let meaning = Model::installed(&env.places)
            .and_then(|model| model.filter(|model| model.can_read(text)).map(embed).transpose());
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

/// Starts a process that runs [`embed_in_background`], if there is a model. Should that fail, keywords still answer.
pub fn start_embedding(env: &Env, all_projects: bool) {
    if Model::is_installed(&env.places) && env.config.enabled {
        let arguments: &[&str] = if all_projects { &["embed", "--all-projects"] } else { &["embed"] };
        let _ = cache(&env.places).start_in_background(&env.places, arguments);
    }
}

pub fn embed_in_background(env: &Env, all_projects: bool, observer: &dyn Observer) -> Result<()> {
    cache(&env.places)
        .run_in_background(|| embed_missing(env, all_projects, Pace::Background, observer).map(drop))
}

/// What has its vectors.
#[derive(Debug, Serialize)]
pub struct Embedded {
    pub model: &'static str,
    pub memories: usize,
    pub sessions: usize,
}

/// Makes the missing vectors of all memories, and of this repository's sessions or all. `None` without a model.
pub fn embed_missing(
    env: &Env,
    all_projects: bool,
    pace: Pace,
    observer: &dyn Observer,
) -> Result<Option<Embedded>> {
    let Some(model) = Model::installed(&env.places)?.filter(|_| env.config.enabled) else { return Ok(None) };
    let (cache, store, mut memories) = (cache(&env.places), MemoryStore::new(env), 0);
    cache.create()?;
    for scope in store.scopes()? {
        memories +=
            store.with_index(&[scope], |index| index.embed_missing(&model, &cache, pace, observer))?;
    }
    let sessions = history::embed_missing(env, &model, all_projects, pace, observer)?;
    Ok(Some(Embedded { model: model.name(), memories, sessions }))
}
