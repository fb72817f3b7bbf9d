//! The list of what the user had forgotten, which keeps it from being learned or recalled again.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Result, bail};
use itertools::Itertools;
use shared::files::{self, WriteMode};
use shared::lock::Lock;
use shared::{Problem, links};

use super::{Memory, Origin, TextFingerprint};
use crate::config::{Env, Repository, read_state};
use crate::history::forgettable_parts;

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
    pub fn hides(&self, memory: &Memory) -> bool {
        let is_copy = |it: &_, gone: &TextFingerprint| {
            if gone.has_wording() { TextFingerprint::repeats(it, gone) } else { says_again(it, gone) }
        };
        matches!(memory.origin, Origin::Unchecked | Origin::Learned) && self.any(&memory.text, is_copy)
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
    pub fn add_past(env: &Env, text: &str) -> Result<()> {
        let key = Repository::at(&env.home, &env.places.project).key;
        Self::add(env, &key, forgettable_parts(text).map(|part| TextFingerprint::of(&text[part])).collect())
    }

    /// Adds each memory to the list of its project, or else to the one for all projects.
    pub(super) fn add_memories<'m>(env: &Env, memories: impl IntoIterator<Item = &'m Memory>) -> Result<()> {
        let keyed = |memory: &Memory| {
            let of_folder = || Some(Repository::at(&env.home, memory.folder.as_ref()?).key);
            let key = memory.scope.project_key().map(String::from);
            let key = key.or_else(|| memory.scope.session_tag().and_then(|_| of_folder()));
            (key.unwrap_or("preferences".into()), TextFingerprint::of(&memory.text))
        };
        let mut by_key = memories.into_iter().map(keyed).into_group_map().into_iter();
        by_key.try_for_each(|(key, fingerprints)| Self::add(env, &key, fingerprints))
    }

    pub(super) fn add(env: &Env, key: &str, fingerprints: Vec<TextFingerprint>) -> Result<()> {
        let path = Self::path(env, key);
        path.parent().map(files::create_private_dir).transpose()?;
        let _lock = Lock::acquire(&path.with_extension("lock"), Duration::from_secs(10))?;
        let mut entries = Self::read(&path)?;
        if entries.is_empty() && path.metadata().is_ok_and(|file| file.len() > 8) {
            let problem = Problem::new("damaged", format!("{} cannot be read", path.display()));
            bail!(problem.hint("restore it, or delete it and let what it barred be learned again"));
        }
        let known = entries.len();
        for fingerprint in fingerprints {
            if !entries.contains(&fingerprint) {
                entries.push(fingerprint);
            }
        }
        if entries.len() == known {
            return Ok(());
        }
        files::write_through_link(&path, &serde_json::to_vec(&entries)?, WriteMode::Secret)
    }
}

/// Whether `text` says what `gone` did, perhaps in other words or among other things.
pub fn says_again(text: &TextFingerprint, gone: &TextFingerprint) -> bool {
    text.repeats(gone) || text.restates(gone) || text.includes(gone)
}
