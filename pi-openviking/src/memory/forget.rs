//! Deleting a memory, and keeping it from being learned again.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use itertools::Itertools;
use serde::Serialize;
use shared::files::{self, WriteMode};
use shared::lock::Lock;
use shared::{Problem, links};

use super::permissions::{CheckedUri, Permission, refused};
use super::read::found;
use super::{DetailLevel, Memory, TextFingerprint, TextHit};
use crate::config::{Env, Repository, read_state};
use crate::history::{SearchableText, TextRole};
use crate::openviking::client::is_within;

/// Below this cosine, a memory does not say the same as another.
const SIMILAR: f64 = 0.35;
/// How many memories a query is compared with. An embedding may rank those with the same words in any order.
const COMPARED: usize = 50;
const MOST_CANDIDATES: usize = 5;

#[derive(Debug, Default, Serialize)]
pub struct ForgetReport {
    pub forgotten: Vec<String>,
    /// Memories that are close to what was named, and were kept.
    pub candidates: Vec<TextHit>,
}

/// Fingerprints of what the user had a project forget. The sessions that said it still exist, so without this
/// list it could be learned or recalled again.
pub struct ForgottenList(Vec<TextFingerprint>);

impl ForgottenList {
    fn path(env: &Env, key: &str) -> PathBuf {
        env.home.forgotten().join(format!("{key}.json"))
    }

    /// The repository's list, with the preferences that were forgotten for all projects.
    pub fn load(env: &Env, repository: &Repository) -> Result<Self> {
        let mut entries = Vec::new();
        for key in repository.keys().chain(["preferences"]) {
            entries.extend(Self::read(&Self::path(env, key))?);
        }
        // Release 0.1.0 listed this folder's forgotten facts under another repository (see `mistaken_for`).
        // Only that release wrote entries without a wording, so only those apply here.
        for key in repository.mistaken_for.iter().flat_map(|it| it.keys()) {
            entries.extend(Self::read(&Self::path(env, key))?.into_iter().filter(|it| !it.has_wording()));
        }
        Ok(Self(entries))
    }

    /// The list of the project that the command runs in.
    pub fn of_project(env: &Env) -> Result<Self> {
        Self::load(env, &Repository::at(&env.home, &env.places.project))
    }

    /// A broken link is an error, since an empty list would let through what was forgotten.
    fn read(path: &Path) -> Result<Vec<TextFingerprint>> {
        Ok(links::exists(path)?.then(|| read_state(path)).flatten().unwrap_or_default())
    }

    /// Whether a learned memory is a copy of something that was forgotten, and so is left out of searches.
    pub fn hides(&self, text: &str) -> bool {
        self.any(text, |it, gone| if gone.has_wording() { it.repeats(gone) } else { says_again(it, gone) })
    }

    /// Whether a new fact would bring back something that was forgotten, perhaps in other words.
    pub fn blocks(&self, text: &str) -> bool {
        self.any(text, says_again)
    }

    /// Whether raw session text mentions something that was forgotten, which it seldom does word for word.
    pub fn is_mentioned_in(&self, text: &str) -> bool {
        self.any(text, |whole, gone| gone.is_mentioned_in(text, whole))
    }

    fn any(&self, text: &str, matches: impl Fn(&TextFingerprint, &TextFingerprint) -> bool) -> bool {
        !self.0.is_empty() && {
            let fingerprint = TextFingerprint::of(text);
            self.0.iter().any(|gone| matches(&fingerprint, gone))
        }
    }

    /// Keeps an entry of a past session from being recalled or given to a model's search.
    pub fn add_past(env: &Env, text: String) -> Result<()> {
        let key = Repository::at(&env.home, &env.places.project).key;
        let entry = SearchableText::new(TextRole::Aside, text);
        entry.passages().try_for_each(|passage| Self::add(env, &key, TextFingerprint::of(passage)))
    }

    fn add(env: &Env, key: &str, fingerprint: TextFingerprint) -> Result<()> {
        let path = Self::path(env, key);
        path.parent().map(files::create_private_dir).transpose()?;
        let _lock = Lock::acquire(&path.with_extension("lock"), Duration::from_secs(10))?;
        let mut entries = Self::read(&path)?;
        if entries.is_empty() && path.metadata().is_ok_and(|file| file.len() > 8) {
            let problem = Problem::new("damaged", format!("{} cannot be read", path.display()));
            bail!(problem.hint("restore it, or delete it and let what it barred be learned again"));
        } else if entries.contains(&fingerprint) {
            return Ok(());
        }
        entries.push(fingerprint);
        files::write_through_link(&path, &serde_json::to_vec(&entries)?, WriteMode::Secret)
    }
}

/// `text` without what two people would type differently: blanks, the first capital and the full stop.
fn normalised(text: &str) -> String {
    let words = text.trim().trim_end_matches(['.', '。']).split_whitespace().join(" ");
    let (first, rest) = words.split_at(words.ceil_char_boundary(1));
    first.to_lowercase() + rest
}

fn says_again(text: &TextFingerprint, gone: &TextFingerprint) -> bool {
    text.repeats(gone) || text.restates(gone) || text.includes(gone)
}

impl Memory<'_> {
    /// Deletes what `uri` names and nothing else.
    pub fn forget(&self, uri: &str) -> Result<ForgetReport> {
        let CheckedUri { uri, access, store } = self.locate(uri)?;
        ensure!(access == Permission::Forget, refused(&uri, "is not this project's to forget"));
        let file = found(store.stat(&uri)?, &uri)?;
        if is_within(&uri, &format!("{}/resources/projects", self.root)) {
            store.delete(&uri, file.is_dir)?;
            return Ok(ForgetReport { forgotten: vec![uri], ..ForgetReport::default() });
        }
        ensure!(!file.is_dir, refused(&uri, "is a folder, and memories are forgotten one at a time"));
        let text = found(store.read(&uri, DetailLevel::Full)?, &uri)?;
        let fingerprint = TextFingerprint::of(&text);
        let key = if is_within(&uri, &self.preferences()) { "preferences" } else { &self.repository.key };
        // The memory itself is deleted last, so that an interrupted command can be run again.
        ForgottenList::add(self.env, key, fingerprint.clone())?;
        store.delete(&uri, false)?;
        // The memory is gone whether or not the search for similar ones works.
        let near = self.store.search(&self.query(&text), &self.targets(false), MOST_CANDIDATES, SIMILAR);
        let mut candidates = near.unwrap_or_default();
        candidates.retain(|hit| hit.uri != uri && says_again(&TextFingerprint::of(&hit.text), &fingerprint));
        for hit in &mut candidates {
            hit.text = self.masked(&hit.text);
        }
        Ok(ForgetReport { forgotten: vec![uri], candidates })
    }

    /// Forgets the memories whose text is `query`. A score cannot decide that: an embedding is much the same
    /// for a statement and its opposite.
    pub fn forget_matching(&self, query: &str) -> Result<ForgetReport> {
        let mut candidates = self.search(query, None, COMPARED)?;
        candidates
            .retain(|hit| self.locate(&hit.uri).is_ok_and(|checked| checked.access == Permission::Forget));
        let query = self.masked(query);
        let named = candidates.iter().filter(|hit| normalised(&hit.text) == normalised(&query));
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
