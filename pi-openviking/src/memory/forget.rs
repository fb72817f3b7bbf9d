//! Deleting a memory, and keeping it from being learned again.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Result;
use serde::Serialize;
use shared::lock::Lock;
use shared::{Problem, links};

use super::permissions::{CheckedUri, Permission, refused};
use super::read::found;
use super::{DetailLevel, Memory, TextFingerprint};
use crate::config::Home;
use crate::config::env::Env;
use crate::config::repository::Repository;
use crate::config::state::read_state;
use crate::history::{SearchableText, TextRole};
use crate::openviking::client::{ServerHit, is_within};

/// Below this cosine, a memory does not say the same as another.
const SIMILAR: f64 = 0.35;
/// How many memories a query is compared with. An embedding may rank those with the same words in any order.
const COMPARED: usize = 50;
const MOST_CANDIDATES: usize = 5;

#[derive(Debug, Default, Serialize)]
pub struct ForgetReport {
    pub forgotten: Vec<String>,
    /// Memories that are close to what was named, and were kept.
    pub candidates: Vec<ServerHit>,
}

/// What the user had a project forget. The sessions that said it still exist, so it could come back.
pub struct ForgottenList(Vec<TextFingerprint>);

impl ForgottenList {
    fn path(env: &Env, key: &str) -> PathBuf {
        env.home.forgotten().join(format!("{key}.json"))
    }

    /// With the preferences that were forgotten for all projects.
    pub fn load(env: &Env, repository: &Repository) -> Result<Self> {
        let mut gists = Vec::new();
        for key in repository.keys().chain(["preferences"]) {
            gists.extend(Self::read(&Self::path(env, key))?);
        }
        // Only the entries without a wording date from when the folder shared that repository's list.
        for key in repository.mistaken_for.iter().flat_map(|it| it.keys()) {
            gists.extend(Self::read(&Self::path(env, key))?.into_iter().filter(|gist| !gist.has_wording()));
        }
        Ok(Self(gists))
    }

    /// A broken link is an error, since an empty list would let through what was forgotten.
    fn read(path: &Path) -> Result<Vec<TextFingerprint>> {
        Ok(links::exists(path)?.then(|| read_state(path)).flatten().unwrap_or_default())
    }

    /// Whether a learned memory is a copy of something that was forgotten, and so is left out of searches.
    pub fn hides(&self, text: &str) -> bool {
        self.any(text, |gist, gone| if gone.has_wording() { gist.repeats(gone) } else { retells(gist, gone) })
    }

    /// Whether a new fact would bring back something that was forgotten, perhaps in other words.
    pub fn bars(&self, text: &str) -> bool {
        self.any(text, retells)
    }

    /// Whether raw text tells of something that was forgotten. A memory seldom has the very words of its source.
    pub fn is_told_in(&self, text: &str) -> bool {
        self.any(text, |gist, gone| gone.is_told_in(text, gist))
    }

    fn any(&self, text: &str, matches: impl Fn(&TextFingerprint, &TextFingerprint) -> bool) -> bool {
        !self.0.is_empty() && {
            let gist = TextFingerprint::of(text);
            self.0.iter().any(|gone| matches(&gist, gone))
        }
    }

    /// Keeps an entry of a past session from being recalled or given to a model's search.
    pub fn add_past(env: &Env, text: String) -> Result<()> {
        let (key, said) =
            (Repository::at(&env.home, &env.places.project).key, SearchableText::new(TextRole::Note, text));
        said.passages().try_for_each(|passage| Self::add(env, &key, TextFingerprint::of(passage)))
    }

    fn add(env: &Env, key: &str, gist: TextFingerprint) -> Result<()> {
        let path = Self::path(env, key);
        path.parent().map(Home::make_private).transpose()?;
        let _lock = Lock::acquire(&path.with_extension("lock"), Duration::from_secs(10))?;
        let mut gists = Self::read(&path)?;
        if gists.is_empty() && path.metadata().is_ok_and(|file| file.len() > 8) {
            let problem = Problem::new("damaged", format!("{} cannot be read", path.display()));
            return Err(problem
                .hint("restore it, or delete it and let what it barred be learned again")
                .into());
        } else if gists.contains(&gist) {
            return Ok(());
        }
        gists.push(gist);
        shared::files::write_through_link(
            &path,
            &serde_json::to_vec(&gists)?,
            shared::files::WriteMode::Secret,
        )
    }
}

/// `text` without what two people would type differently: blanks, the first capital and the full stop.
fn sentence(text: &str) -> String {
    let words = text.trim().trim_end_matches(['.', '。']).split_whitespace().collect::<Vec<_>>().join(" ");
    let (first, rest) = words.split_at(words.ceil_char_boundary(1));
    first.to_lowercase() + rest
}

fn retells(gist: &TextFingerprint, gone: &TextFingerprint) -> bool {
    gist.repeats(gone) || gist.restates(gone) || gist.includes(gone)
}

impl Memory<'_> {
    /// Deletes what `uri` names and nothing else.
    pub fn forget(&self, uri: &str) -> Result<ForgetReport> {
        let CheckedUri { uri, access, store } = self.locate(uri)?;
        if access < Permission::Forget {
            return Err(refused(&uri, "is not this project's to forget").into());
        }
        let node = found(store.stat(&uri)?, &uri)?;
        if is_within(&uri, &format!("{}/resources/projects", self.root)) {
            store.delete(&uri, node.is_dir)?;
            return Ok(ForgetReport { forgotten: vec![uri], ..ForgetReport::default() });
        } else if node.is_dir {
            return Err(refused(&uri, "is a folder, and memories are forgotten one at a time").into());
        }
        let text = found(store.read(&uri, DetailLevel::Full)?, &uri)?;
        let gist = TextFingerprint::of(&text);
        let key = if is_within(&uri, &self.preferences()) { "preferences" } else { &self.repository.key };
        // The memory itself goes last, so that the same command finishes one that was cut short.
        ForgottenList::add(self.env, key, gist.clone())?;
        store.delete(&uri, false)?;
        // The memory is gone whether or not the search for similar ones works.
        let near = self.store.search(&self.query(&text), &self.targets(false), MOST_CANDIDATES, SIMILAR);
        let mut candidates = near.unwrap_or_default();
        candidates.retain(|hit| hit.uri != uri && retells(&TextFingerprint::of(&hit.text), &gist));
        for hit in &mut candidates {
            hit.text = self.masked(&hit.text);
        }
        Ok(ForgetReport { forgotten: vec![uri], candidates })
    }

    /// Forgets the memories whose text is `query`. A score cannot decide that: an embedding is much the same
    /// for a statement and its opposite.
    pub fn forget_matching(&self, query: &str) -> Result<ForgetReport> {
        let mut candidates = self.search(query, None, COMPARED)?;
        candidates.retain(|hit| self.locate(&hit.uri).is_ok_and(|place| place.access == Permission::Forget));
        let query = self.masked(query);
        let named = candidates.iter().filter(|hit| sentence(&hit.text) == sentence(&query));
        let mut done = ForgetReport::default();
        for hit in named {
            let ForgetReport { forgotten, candidates } = self.forget(&hit.uri)?;
            done.forgotten.extend(forgotten);
            done.candidates = candidates;
        }
        if done.forgotten.is_empty() {
            done.candidates = candidates.into_iter().take(MOST_CANDIDATES).collect();
        }
        Ok(done)
    }
}
