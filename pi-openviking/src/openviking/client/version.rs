//! Which releases of OpenViking work, and how 0.4 and 0.5 differ.
//!
//! | | 0.4 | 0.5 |
//! |---|---|---|
//! | Create if absent | a precondition | none, so check first, and write unless another writer has checked since |
//! | Check | download each object | one batch that expects each object's own hash |
//! | Make a folder | `mkdir` | an empty file, because `mkdir` calls the embedding model |
//! | Lock of a batch | its whole root, which is searched for other locks first | its targets |
//! | Wait for the queue | `system/wait` with a timeout | poll its length until that is zero |
//! | Search score | the cosine | (1 + cosine) / 2 |
//! | Model calls | a summary of each folder touched | none, with `defer_processing` |
//!
//! Each version rejects the other's writes, so guessing the wrong version cannot overwrite anything.

use serde::Serialize;
use shared::Problem;

/// The kind of the error for a release of OpenViking that cannot hold a record.
pub const UNSUPPORTED: &str = "unsupportedVersion";

/// The form of the API that a server speaks.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Dialect {
    V0_4,
    V0_5,
}

/// The model calls that a write is expected to cause on the server.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize)]
pub struct ModelCalls {
    pub chat: usize,
    pub embedding: usize,
}

/// The first three numbers of a version such as `v0.5.1.1` or `0.5.2rc1`.
fn numbers(version: &str) -> Option<[u32; 3]> {
    let mut parts = version.trim_start_matches('v').split(|c: char| !c.is_ascii_digit());
    let mut next = || parts.next()?.parse().ok();
    Some([next()?, next()?, next().unwrap_or(0)])
}

/// Whether `version` is an earlier release than `other`. One that cannot be parsed counts as earlier.
pub fn is_older_release(version: &str, other: &str) -> bool {
    numbers(version) < numbers(other)
}

/// Refuses a release that would reject every write of a record.
///
/// Batch writes came with 0.4.12. From 0.4.16 to 0.5.0 they take no condition, so one writer could overwrite
/// another. 0.5.1 has conditions again, but lacks `defer_processing`, so each write and each check would go to the
/// server's models. A build from source without a tag calls itself 0.0 or 0.1, and is let through.
pub(super) fn check_version(version: &str) -> Result<(), Problem> {
    let Some([0, 2..=3, _] | [0, 4, ..12 | 16..] | [0, 5, ..2]) = numbers(version) else { return Ok(()) };
    let version = shared::text::one_line(version, 40);
    Err(Problem::new(UNSUPPORTED, format!("OpenViking {version} cannot record sessions; upgrade it to 0.5.2")).hint(
        "run `pi-openviking server upgrade` for the local server, or `pip install -U openviking` where yours runs, \
         and restart it; sessions catch up afterwards",
    ))
}

impl Dialect {
    /// A version that cannot be parsed is assumed to be a newer one.
    pub(super) fn of(version: &str) -> Self {
        if matches!(numbers(version), Some([0, ..=4, _])) { Self::V0_4 } else { Self::V0_5 }
    }

    /// Whether the server's models summarise each folder that a record is written to.
    pub fn summarises_records(self) -> bool {
        self == Self::V0_4
    }

    /// How many objects are best handed to [`super::Client::create`] together. On 0.4, the more there are,
    /// the fewer batches touch each folder.
    pub fn group_objects(self) -> usize {
        super::batch_write::BATCH_OBJECTS * if self == Self::V0_4 { 8 } else { 1 }
    }

    /// An estimate for uploading `events` events, which spread over 256 folders.
    pub fn model_calls(self, events: usize) -> ModelCalls {
        let events = if self.summarises_records() { events } else { 0 };
        ModelCalls { chat: (events * 72).div_ceil(100), embedding: (events * 107).div_ceil(100) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn releases_without_a_usable_batch_write_are_refused() {
        for version in ["0.3.24", "0.4.11", "0.4.16", "0.4.17.1", "v0.4.23", "0.5.0", "0.5.1", "0.5.1.1"] {
            assert!(check_version(version).unwrap_err().message.contains(version));
        }
        let usable = ["0.4.12", "0.4.15", "0.5.2", "0.5.2rc1", "0.5.10", "0.6", "1.0.0", "0.0.0+unknown", ""];
        for version in usable {
            assert!(check_version(version).is_ok(), "{version}");
        }
    }
}
