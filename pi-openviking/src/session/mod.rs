//! Reading an agent's sessions. Only `pi` knows the format of Pi's files: search, transcripts and
//! learning read the neutral [`entry::Entry`] that it makes.

pub mod entry;
pub(crate) mod lines;
pub mod masking;
pub mod pi;
pub mod transcript;

use std::time::UNIX_EPOCH;

use serde::{Deserialize, Serialize};

pub use self::pi::{CHANGED, DamagedLine, Leaf, Session, SessionHeader, discovery, lookup};
pub use self::pi::{id_from_offset, lookup::resume_command, may_be_prompt, read_entry};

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
