//! Memories: short texts on the server, each a file, found by meaning.
//!
//! They belong to the user, not to a session as events do, and each repository has a folder of them. Projects
//! are kept apart by naming, in each search, the folders that it may look in.

mod add;
mod fingerprint;
mod forget;
pub mod learn;
mod permissions;
mod project_folders;
mod read;
pub mod recall;
pub mod search;
mod store;
mod wording_hashes;

use std::path::Path;

use anyhow::Result;
use shared::Problem;
use shared::tool_table::CallerSession;

pub use self::add::DEFAULT_CATEGORY;
pub use self::fingerprint::TextFingerprint;
pub use self::forget::{ForgetReport, ForgottenList};
use self::store::MemoryStore;
pub use self::store::{DetailLevel, FileStat, ServerContact, TextHit, client_of};
use crate::config::{Env, Repository, session_tag};
use crate::mask::EnvWords;
use crate::openviking::client::file_name;

/// What one project can remember, as seen from one session or from the shell.
pub struct Memory<'e> {
    pub env: &'e Env,
    pub store: MemoryStore<'e>,
    pub repository: Repository,
    /// The user's top folder, `viking://user/NAME`.
    pub root: String,
    pub session_id: Option<String>,
    env_words: EnvWords,
}

impl<'e> Memory<'e> {
    /// The memory of the project in `folder`, as `session` sees it.
    pub fn open(env: &'e Env, server: ServerContact, folder: &Path, session: &CallerSession) -> Result<Self> {
        Self::check_active(env, folder)?;
        let store = MemoryStore::open(env, server, folder, session.id.as_deref())?;
        let (repository, root) = (Repository::at(&env.home, folder), store.root());
        let mut env_words = EnvWords::of_folder(Some(folder));
        // A prompt may repeat a secret that its session read. The file is missing until Pi's first reply.
        if let Some(session) = session.file.as_ref().and_then(|file| env.open_session(file).ok()) {
            env_words.add(crate::session::masking::env_words(&session)?);
        }
        Ok(Self { env, store, repository, root, session_id: session.id.clone(), env_words })
    }

    pub fn check_active(env: &Env, folder: &Path) -> Result<(), Problem> {
        env.inactive_in(folder).map_or(Ok(()), |exclusion| {
            let problem = Problem::new("inactive", format!("memory is off here: {exclusion}"));
            Err(problem.hint("`pi-openviking config` shows where that is set"))
        })
    }

    /// The tag in the URI of every memory that comes from this session.
    pub fn tag(&self) -> String {
        self.session_id.as_deref().map_or("shell".into(), session_tag)
    }

    /// Masks the credentials in `text`, including values from the project's and the session's `.env` files.
    pub fn masked(&self, text: &str) -> String {
        self.env_words.hide(text)
    }

    /// The text of a file, masked, if there is one.
    pub fn text(&self, store: &MemoryStore, uri: &str) -> Result<Option<String>> {
        Ok(store.read(uri, DetailLevel::Full)?.map(|text| self.masked(&text)))
    }
}

/// Whether a memory was learned from a session rather than stored on request. Its name then starts with a date.
pub fn is_learned(uri: &str) -> bool {
    uri.contains("/memories/projects/") && file_name(uri).starts_with(|c: char| c.is_ascii_digit())
}
