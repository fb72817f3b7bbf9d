//! Memories: short texts that later sessions are given.
//!
//! They live in Markdown files on this machine ([`store`]), which is all that remembering and recall need. A
//! server is a [`replica`] of those files, and also holds resources and the original's memories ([`server`]).

mod changes;
mod edit_history;
mod fingerprint;
mod forgotten;
pub mod learn;
mod own_words;
mod project;
pub mod recall;
mod record;
pub mod replica;
pub mod search;
pub mod server;
pub mod store;
pub mod transfer;
mod wording_hashes;

pub use self::changes::{NewMemory, Remembered};
pub use self::fingerprint::TextFingerprint;
pub use self::forgotten::{ForgottenList, says_again};
pub use self::project::{Actor, ProjectMemory, existing};
pub use self::record::{FOLDER_URI, KINDS, Memory, Origin, Scope, id_in_uri, is_local_name};

/// `1 memory`, `2 memories`.
pub fn count(n: usize) -> String {
    format!("{n} {}", if n == 1 { "memory" } else { "memories" })
}
