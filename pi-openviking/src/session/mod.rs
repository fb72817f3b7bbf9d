//! Reading the agents' sessions. Only `pi` and `others` know the formats of their files, and `totals` their usage
//! fields: search, transcripts and learning read the neutral [`entry::Entry`] that the first two make.

mod agent;
mod branches;
pub mod discovery;
pub mod display;
pub mod entry;
mod file;
mod header;
pub mod injected;
pub(crate) mod lines;
pub mod lookup;
pub mod masking;
pub mod others;
pub mod pi;
mod totals;
pub mod transcript;
mod tree;
mod tree_cache;

use std::time::UNIX_EPOCH;

use serde::{Deserialize, Serialize};

pub use self::agent::{Agent, shell_word};
pub use self::file::{CHANGED, DamagedLine, Leaf, Session};
pub use self::header::SessionHeader;
pub use self::pi::read_entry;
pub use self::totals::SessionTotals;
pub use self::tree::{LineDamage, SessionTree, TreeEntry, id_from_offset};

/// Enough of a file's metadata to tell that it was written to.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct FileStamp {
    pub length: u64,
    pub modified: u64,
    /// The inode, where there is one.
    pub file: u64,
}

impl FileStamp {
    pub fn of(metadata: &std::fs::Metadata) -> Self {
        let modified = metadata.modified().ok().and_then(|time| time.duration_since(UNIX_EPOCH).ok());
        #[cfg(unix)]
        let file = std::os::unix::fs::MetadataExt::ino(metadata);
        #[cfg(not(unix))]
        let file = 0;
        Self { length: metadata.len(), modified: modified.map_or(0, |time| time.as_micros() as u64), file }
    }
}
