//! Which of the user's edits a model saw an archive with. Its checkpoint stands in for the archive only on
//! a branch with just those.

use std::path::PathBuf;

use anyhow::Result;

use crate::config::Home;
use crate::config::env::Env;
use crate::config::state::{read_state, session_dir};
use crate::recording::archive::Archive;
use crate::session::Session;
use crate::session::pi::outline::Outline;

fn path(env: &Env, session_id: &str, archive_id: &str) -> PathBuf {
    session_dir(env, session_id).join(format!("{archive_id}.edits.json"))
}

/// The edits that were applied to an archive before a model summarised it. The original applied none.
pub fn summarised_edits(env: &Env, session_id: &str, archive_id: &str) -> Vec<String> {
    read_state(&path(env, session_id, archive_id)).unwrap_or_default()
}

pub fn note(env: &Env, session: &Session, branch: &[usize], archive: &Archive) -> Result<()> {
    let edits = Outline::of(session, branch)?.edits_of(archive.entries.clone());
    if summarised_edits(env, session.id(), &archive.id) == edits {
        return Ok(());
    }
    Home::write_state(&path(env, session.id(), &archive.id), &serde_json::to_vec(&edits)?)
}
