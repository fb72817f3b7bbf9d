//! Search of the user's past sessions, with no server or key.
//!
//! The index is a cache of term hashes and file offsets, with no text. What a hit shows is read from the agent's
//! file, checked against the index, and masked again.

mod catalog;
mod completion;
pub mod dates;
mod excerpt;
mod hit_reader;
mod index;
mod passages;
pub(crate) mod query;
mod rank;
mod scope;
mod search;
mod searchable_text;
mod segment_writer;
pub mod session_list;
mod strong_match;
mod surrounding_turns;
mod typos;
mod vectors;

use shared::observer::Silent;

pub use self::excerpt::QueryMarker;
pub use self::hit_reader::HistoryHit;
pub use self::index::{IndexingBudget, OpenedIndex, count_logs, erase, newest_session_files, session_ids};
pub use self::passages::forgettable_parts;
pub use self::scope::SearchScope;
pub use self::search::{ExcerptSize, HistorySearch};
pub use self::searchable_text::{SearchableText, TextRole};
pub use self::surrounding_turns::{ShownEntry, SurroundingTurns};
pub use self::vectors::embed_missing;
use crate::config::{Env, Repository};

/// The prefix of a hit's URI. No server has this folder.
pub const SCHEME: &str = "viking://past/";

/// An entry of a past session.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct EntryAddress {
    pub session_id: String,
    pub entry_id: String,
}

impl EntryAddress {
    pub fn parse(uri: &str) -> Option<Self> {
        let (session_id, entry_id) = uri.trim().strip_prefix(SCHEME)?.split_once('/')?;
        Some(Self { session_id: session_id.into(), entry_id: entry_id.into() })
    }
}

impl std::fmt::Display for EntryAddress {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{SCHEME}{}/{}", self.session_id, self.entry_id)
    }
}

/// Indexes this repository's sessions, but for the one with the id `except`, so that the next search or prompt need
/// not. The process may end at any moment: what is finished by then is kept.
pub fn prepare(env: &Env, except: Option<&str>) {
    // If this fails, searches miss the session only once its folder has been deleted.
    let _ = Repository::save_for_folder(&env.home, &env.places.project);
    let scope = SearchScope { except, ..SearchScope::default() };
    let _ = shared::search::rebuild_if_damaged(|rebuild| {
        Ok(index::HistoryIndex::open(env, scope, IndexingBudget::Background, rebuild, &Silent)?)
    });
}
