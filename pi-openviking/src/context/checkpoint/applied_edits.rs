//! Remembers the user's edits that an archive was summarised with. Its checkpoint is valid only on a branch
//! with exactly those edits.

use std::path::PathBuf;

use anyhow::Result;

use crate::config::{Env, Home, read_state, session_dir};
use crate::recording::archive::Archive;
use crate::session::Session;
use crate::session::pi::outline::Outline;

fn path(env: &Env, session_id: &str, archive_id: &str) -> PathBuf {
    session_dir(env, session_id).join(format!("{archive_id}.edits.json"))
}

/// The ids of the edits that were applied before a model summarised an archive. The original applied none.
pub fn summarised_edits(env: &Env, session_id: &str, archive_id: &str) -> Vec<String> {
    read_state(&path(env, session_id, archive_id)).unwrap_or_default()
}

pub fn save(env: &Env, session: &Session, branch: &[usize], archive: &Archive) -> Result<()> {
    let edits = Outline::of(session, branch)?.edits_of(archive.entries.clone());
    if summarised_edits(env, session.id(), &archive.id) == edits {
        return Ok(());
    }
    Home::write_state(&path(env, session.id(), &archive.id), &serde_json::to_vec(&edits)?)
}
