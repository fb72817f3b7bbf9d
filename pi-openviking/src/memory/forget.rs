//! Deleting a memory, and keeping it from being learned again.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use serde::Serialize;
use shared::Problem;
use shared::lock::Lock;

use super::access::{Access, Place, refused};
use super::look::stat;
use super::{Gist, Memory, READ, is_learned};
use crate::env::Env;
use crate::past::Said;
use crate::remote::{Hit, NO_EMBEDDING, is_within};
use crate::repository::Repository;
use crate::settings::Home;
use crate::state::read_state;

/// The cosine above which a query is taken to name a memory.
const SURE: f64 = 0.8;
/// Below this cosine, a memory does not say the same as another.
const TWIN: f64 = 0.35;

#[derive(Debug, Default, Serialize)]
pub struct Forgetting {
    /// The memory asked for, then any that were learned from sessions and say the same.
    pub forgotten: Vec<String>,
    /// What a query came near without naming one.
    pub candidates: Vec<Hit>,
}

/// What the user had a project forget. The sessions that said it still exist, so it could come back.
pub struct Forgotten(Vec<Gist>);

impl Forgotten {
    fn path(env: &Env, key: &str) -> PathBuf {
        env.home.forgotten().join(format!("{key}.json"))
    }

    /// With the preferences that were forgotten for all projects.
    pub fn load(env: &Env, repository: &Repository) -> Self {
        let keys = repository.keys().chain(["preferences"]);
        Self(keys.filter_map(|key| read_state::<Vec<Gist>>(&Self::path(env, key))).flatten().collect())
    }

    /// Whether `text` holds something that was forgotten, or a part of it.
    pub fn covers(&self, text: &str) -> bool {
        !self.0.is_empty() && {
            let gist = Gist::of(text);
            self.0.iter().any(|gone| gist.restates(gone) || (gone.len() >= 3 && gone.adds_nothing_to(&gist)))
        }
    }

    /// Whether raw text tells of something that was forgotten. A memory seldom has the very words of its source.
    pub fn is_told_in(&self, text: &str) -> bool {
        !self.0.is_empty() && {
            let gist = Gist::of(text);
            self.0.iter().any(|gone| gone.is_mostly_in(&gist))
        }
    }

    /// Keeps an entry of a past session from being recalled or given to a model's search.
    pub fn add_past(env: &Env, text: String) -> Result<()> {
        let (key, said) = (Repository::at(&env.home, &env.places.project).key, Said::note(text));
        said.passages().try_for_each(|passage| Self::add(env, &key, Gist::of(passage)))
    }

    fn add(env: &Env, key: &str, gist: Gist) -> Result<()> {
        let path = Self::path(env, key);
        path.parent().map(Home::make_private).transpose()?;
        let _lock = Lock::acquire(&path.with_extension("lock"), Duration::from_secs(10))?;
        let mut gists: Vec<Gist> = read_state(&path).unwrap_or_default();
        if gists.is_empty() && path.metadata().is_ok_and(|file| file.len() > 8) {
            let problem = Problem::new("damaged", format!("{} cannot be read", path.display()));
            return Err(problem
                .hint("restore it, or delete it and let what it barred be learned again")
                .into());
        } else if gists.contains(&gist) {
            return Ok(());
        }
        gists.push(gist);
        shared::files::write_through_link(&path, &serde_json::to_vec(&gists)?, shared::files::Care::Secret)
    }
}

impl Memory<'_> {
    pub fn forget(&self, uri: &str) -> Result<Forgetting> {
        let Place { uri, access, client } = self.locate(uri)?;
        if access < Access::Forget {
            return Err(refused(&uri, "is not this project's to forget").into());
        }
        let node = stat(&client, &uri)?;
        if is_within(&uri, &format!("{}/resources/projects", self.root)) {
            client.remove(&uri, node.is_dir)?;
            return Ok(Forgetting { forgotten: vec![uri], ..Forgetting::default() });
        } else if node.is_dir {
            return Err(refused(&uri, "is a folder, and memories are forgotten one at a time").into());
        }
        let text: String = client.get(READ, &[("uri", &uri)])?.result()?;
        let gist = Gist::of(&text);
        // Without an embedding model there is no index, and so nothing that would find the others.
        let near = match self.client.nearest(&self.query(&text), &self.targets(false), 20, TWIN) {
            Err(error) if Problem::describe(&error).kind == NO_EMBEDDING => Vec::new(),
            near => near?,
        };
        let twins = near.into_iter().filter(|hit| hit.uri != uri && is_learned(&hit.uri));
        let twins: Vec<_> =
            twins.filter(|hit| Gist::of(&hit.text).restates(&gist)).map(|hit| hit.uri).collect();
        let key = if is_within(&uri, &self.preferences()) { "preferences" } else { &self.repository.key };
        Forgotten::add(self.env, key, gist)?;
        // The memory itself goes last, so that the same command finishes one that was cut short.
        twins.iter().try_for_each(|twin| self.client.remove(twin, false))?;
        client.remove(&uri, false)?;
        Ok(Forgetting { forgotten: [vec![uri], twins].concat(), ..Forgetting::default() })
    }

    /// Forgets the best match, if it is close enough to be meant.
    pub fn forget_matching(&self, query: &str) -> Result<Forgetting> {
        let mut candidates = self.search(query, None, 5)?;
        candidates.retain(|hit| self.locate(&hit.uri).is_ok_and(|place| place.access == Access::Forget));
        match candidates.first() {
            Some(best) if best.score > SURE => self.forget(&best.uri),
            _ => Ok(Forgetting { candidates, ..Forgetting::default() }),
        }
    }
}
