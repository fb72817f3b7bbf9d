//! Timestamps in the one shape that Pi and the originals store.

use jiff::Timestamp;

/// The time as JavaScript's `toISOString` writes it: UTC, with milliseconds.
pub fn now() -> String {
    format!("{:.3}", Timestamp::now())
}
