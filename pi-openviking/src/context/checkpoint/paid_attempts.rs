//! Counts the calls of `chatModel` that were paid for in a row and gave no notes.
//!
//! A call counts from when it begins, since a Pi that ends cuts it short without a word.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;

use super::ATTEMPTS;
use crate::config::{Env, is_older, read_state, session_dir, write_state};

pub(super) struct PaidAttempts(PathBuf);

impl PaidAttempts {
    pub fn of(env: &Env, session_id: &str) -> Self {
        Self(session_dir(env, session_id).join("paid-attempts.json"))
    }

    /// The count lapses after a day, so that checkpoints come back without the user's help.
    pub fn count(&self) -> u32 {
        read_state(&self.0).filter(|_| !is_older(&self.0, Duration::from_hours(24))).unwrap_or(0)
    }

    pub fn are_used_up(&self) -> bool {
        self.count() >= ATTEMPTS
    }

    pub fn set(&self, count: u32) -> Result<()> {
        if count == 0 {
            shared::files::remove(&self.0)
        } else {
            write_state(&self.0, count.to_string().as_bytes())
        }
    }
}
