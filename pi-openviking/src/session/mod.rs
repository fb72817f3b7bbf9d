//! Reading an agent's sessions. Only `pi` knows the format of Pi's files: search, transcripts and
//! learning read the neutral [`entry::Entry`] that it makes.

pub mod entry;
pub(crate) mod lines;
pub mod masking;
pub mod pi;
pub mod transcript;

pub use self::pi::{CHANGED, DamagedLine, FileStamp, Leaf, Session, SessionHeader, discovery, lookup};
