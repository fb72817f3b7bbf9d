//! The memories that one project sees, and who is asking for them.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, OnceLock};

use anyhow::Result;
use itertools::Itertools;
use shared::Problem;
use shared::tool_table::CallerSession;

use super::store::{MemoryIndex, MemoryStore};
use super::{Memory, Scope, id_in_uri};
use crate::config::{Env, Repository};
use crate::mask::EnvWords;

/// Who changes a memory. A model may have been misled by what it read, so pinned memories are the user's alone.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Actor {
    User,
    Model,
}

pub struct ProjectMemory<'e> {
    pub env: &'e Env,
    pub store: MemoryStore,
    pub repository: Repository,
    /// The scopes that it reads. New memories other than preferences go to the first.
    pub scopes: Vec<Scope>,
    pub(super) folder: PathBuf,
    pub(super) session: CallerSession,
    env_words: OnceLock<EnvWords>,
    /// The `.env` values of the folders that memories were made in. `None` unless it covers all projects.
    folder_words: Option<Mutex<HashMap<PathBuf, EnvWords>>>,
}

impl<'e> ProjectMemory<'e> {
    /// The memory of the project in `folder`, as `session` sees it.
    pub fn open(env: &'e Env, folder: &Path, session: &CallerSession) -> Result<Self> {
        env.check_active(folder)?;
        let repository = Repository::at(&env.home, folder);
        let scopes = match &session.id {
            _ if !env.isolates_sessions() => {
                repository.keys().map(Scope::project).chain([Scope::preferences()]).collect()
            }
            Some(id) => vec![Scope::session(id)],
            None => return Err(Env::no_session().into()),
        };
        Ok(Self::new(env, folder, repository, scopes, session.clone()))
    }

    /// The memories of every project. The present one's scope comes first, as in [`Self::open`].
    pub fn of_all_projects(env: &'e Env) -> Result<Self> {
        let folder = &env.places.project;
        let repository = Repository::at(&env.home, folder);
        let stored = MemoryStore::new(env).scopes()?;
        let scopes = std::iter::once(Scope::project(&repository.key)).chain(stored).unique().collect();
        let all = Self::new(env, folder, repository, scopes, CallerSession::default());
        Ok(Self { folder_words: Some(Mutex::default()), ..all })
    }

    fn new(
        env: &'e Env,
        folder: &Path,
        repository: Repository,
        scopes: Vec<Scope>,
        session: CallerSession,
    ) -> Self {
        let (store, folder) = (MemoryStore::new(env), folder.into());
        Self {
            env,
            store,
            repository,
            scopes,
            folder,
            session,
            env_words: OnceLock::new(),
            folder_words: None,
        }
    }

    /// Among all projects, the memories of a bypassed folder are hidden, as its sessions are.
    pub fn shows(&self, memory: &Memory) -> bool {
        let folder = memory.folder.as_deref().filter(|_| self.folder_words.is_some());
        folder.is_none_or(|folder| self.env.inactive_in(folder).is_none())
    }

    /// As [`Self::masked`], for the text or the quote of a `memory` that may be another project's.
    pub fn masked_in(&self, memory: &Memory, text: &str) -> String {
        let (Some(known), Some(folder)) = (&self.folder_words, &memory.folder) else {
            return self.masked(text);
        };
        let mut known = known.lock().unwrap();
        known.entry(folder.clone()).or_insert_with(|| EnvWords::of_folder(Some(folder))).hide(text)
    }

    /// The scope for a new memory of this kind.
    pub(super) fn scope_for(&self, kind: &str) -> Scope {
        let is_shared = kind == super::record::PREFERENCE && !self.env.isolates_sessions();
        if is_shared { Scope::preferences() } else { self.scopes[0].clone() }
    }

    /// Masks the credentials in `text`, including values from the project's and the session's `.env` files.
    pub fn masked(&self, text: &str) -> String {
        self.prepare_masking().hide(text)
    }

    /// Collects the values that [`Self::masked`] needs, once.
    pub(super) fn prepare_masking(&self) -> &EnvWords {
        self.env_words.get_or_init(|| env_words(self.env, &self.folder, &self.session))
    }

    pub fn with_index<T>(&self, look_up: impl Fn(&MemoryIndex) -> Result<T>) -> Result<T> {
        self.store.with_index(&self.scopes, look_up)
    }

    /// The memory or tombstone that an id or a URI names, if this project has it.
    pub fn find(&self, name: &str) -> Result<Option<Memory>> {
        id_in_uri(name).map_or(Ok(None), |id| self.with_index(|index| index.by_id(&id)))
    }

    /// As [`Self::find`], for a memory that must exist.
    pub fn get(&self, name: &str) -> Result<Memory> {
        self.with_index(|index| existing(index, name))
    }
}

/// The memory that an id or a URI names, unless it is forgotten.
pub fn existing(index: &MemoryIndex, name: &str) -> Result<Memory> {
    let named = id_in_uri(name).map_or(Ok(None), |id| index.by_id(&id))?;
    Ok(named.filter(|memory| !memory.forgotten).ok_or_else(|| not_found(name))?)
}

fn not_found(name: &str) -> Problem {
    Problem::new("notFound", format!("this project has no memory `{}`", shared::text::one_line(name, 200)))
        .hint("`pi-openviking memory list --all` shows the ids")
}

/// The `.env` values to mask for a caller. A prompt may repeat a secret that its session read.
pub(super) fn env_words(env: &Env, folder: &Path, session: &CallerSession) -> EnvWords {
    let mut words = EnvWords::of_folder(Some(folder));
    // The file is missing until Pi's first reply.
    let read = |file: &PathBuf| crate::session::masking::env_words(&env.open_any_session(file).ok()?).ok();
    session.file.iter().filter_map(read).for_each(|own| words.add(own));
    words
}
