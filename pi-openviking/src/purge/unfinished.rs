//! Marker files for what a purge has begun, so that the next purge finishes it after an interruption.
//!
//! A session that is half removed may no longer hold the text that it was found by.

use std::path::PathBuf;

use anyhow::Result;
use shared::files::{self, WriteMode};

use crate::config::{Env, session_tag};
use crate::recording::sync;

pub struct UnfinishedPurge(PathBuf);

fn folder(env: &Env) -> PathBuf {
    sync::state_folder(env).join("purge-due")
}

impl UnfinishedPurge {
    pub fn session(env: &Env, session_id: &str) -> Self {
        Self(folder(env).join(session_tag(session_id)).with_extension("session"))
    }

    /// The marker for rebuilding the managed server's search index.
    pub fn index(env: &Env) -> Self {
        Self(folder(env).join("index"))
    }

    pub fn sessions(env: &Env) -> impl Iterator<Item = String> {
        let paths = folder(env).read_dir().into_iter().flatten().flatten().map(|entry| entry.path());
        paths.filter(|path| path.extension().is_some()).filter_map(|path| std::fs::read_to_string(path).ok())
    }

    pub fn is_set(&self) -> bool {
        self.0.exists()
    }

    pub fn set(&self, text: &str) -> Result<()> {
        files::write_atomic(&self.0, text.as_bytes(), WriteMode::Secret)
    }

    pub fn clear(&self) -> Result<()> {
        crate::openviking::managed_server::remove(&self.0).map(drop)
    }
}
