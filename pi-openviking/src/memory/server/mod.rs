//! What only a server can do for a project's memory: search by meaning, resources, and the original's memories.
//!
//! Each repository has its own folders there. Projects are kept apart by naming, in each search, the folders that
//! it may look in.

mod forget;
mod permissions;
mod project_folders;
mod read;
mod resources;
mod search;
mod storage;

use std::path::Path;

use anyhow::Result;
use shared::tool_table::CallerSession;

use self::storage::ServerStorage;

pub use self::storage::{DetailLevel, FileStat, ServerContact, TextHit};
use super::project::env_words;
use crate::config::{Env, Repository};
use crate::mask::EnvWords;

/// What one project can reach on the server, as seen from one session or from the shell.
pub struct ServerMemory<'e> {
    pub env: &'e Env,
    pub store: ServerStorage,
    pub repository: Repository,
    /// The user's top folder, `viking://user/NAME`.
    pub root: String,
    pub session_id: Option<String>,
    env_words: EnvWords,
}

impl<'e> ServerMemory<'e> {
    /// The memory of the project in `folder`, as `session` sees it.
    pub fn open(env: &'e Env, server: ServerContact, folder: &Path, session: &CallerSession) -> Result<Self> {
        env.check_active(folder)?;
        let store = ServerStorage::open(env, server, folder, session.id.as_deref())?;
        let (repository, root) = (Repository::at(&env.home, folder), store.root());
        let env_words = env_words(env, folder, session);
        Ok(Self { env, store, repository, root, session_id: session.id.clone(), env_words })
    }

    /// Masks the credentials in `text`, including values from the project's and the session's `.env` files.
    pub fn masked(&self, text: &str) -> String {
        self.env_words.hide(text)
    }

    /// The text of a file, masked, if there is one.
    pub fn text(&self, store: &ServerStorage, uri: &str) -> Result<Option<String>> {
        Ok(store.read(uri, DetailLevel::Full)?.map(|text| self.masked(&text)))
    }
}
