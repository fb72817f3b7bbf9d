//! The checkpoints on this machine, and copying them to a server that lacks them.

use std::path::{Path, PathBuf};

use anyhow::Result;
use serde::Serialize;
use shared::files::{self, WriteMode};

use super::{CheckpointChain, NextCheckpoint, StoredCheckpoint};
use crate::config::{Env, read_state, session_dir, session_tag};
use crate::openviking::client::Server;
use crate::recording::server_storage::SessionRecord;
use crate::session::{Leaf, SessionHeader};

/// The folder of a session's checkpoints. It is the same whichever server there is, or none.
pub fn folder(env: &Env, session_id: &str) -> PathBuf {
    env.home.checkpoints().join(session_tag(session_id))
}

/// It is synced, since a checkpoint was paid for and may exist nowhere else.
fn write(env: &Env, session_id: &str, name: &str, value: &impl Serialize) -> Result<()> {
    files::create_private_dir(&folder(env, session_id))?;
    files::write_atomic(&folder(env, session_id).join(name), &serde_json::to_vec(value)?, WriteMode::Secret)
}

pub(super) fn load(env: &Env, session_id: &str, archive_id: &str) -> Option<StoredCheckpoint> {
    let name = format!("{archive_id}.json");
    read_state(&folder(env, session_id).join(&name)).or_else(|| {
        let stored = read_state(&session_dir(env, session_id).join(&name))?;
        // Release 0.1.0 kept checkpoints with a server's state. One is brought here with its edits, so that it
        // outlasts a change of server.
        let edits = summarised_edits(env, session_id, archive_id);
        let _ = write(env, session_id, &format!("{archive_id}.edits.json"), &edits)
            .and_then(|()| save(env, session_id, &stored));
        Some(stored)
    })
}

pub(super) fn save(env: &Env, session_id: &str, stored: &StoredCheckpoint) -> Result<()> {
    write(env, session_id, &format!("{}.json", stored.checkpoint.source_archive_id), stored)
}

/// The ids of the user's edits that were applied before a model summarised an archive. Its checkpoint is
/// valid only on a branch with exactly those edits. The original extension applied none.
pub fn summarised_edits(env: &Env, session_id: &str, archive_id: &str) -> Vec<String> {
    // The second folder is where release 0.1.0 kept this file, with a server's state.
    let folders = [folder(env, session_id), session_dir(env, session_id)];
    folders.iter().find_map(|it| read_state(&it.join(format!("{archive_id}.edits.json")))).unwrap_or_default()
}

pub(super) fn save_edits(env: &Env, session_id: &str, archive_id: &str, edits: &[String]) -> Result<()> {
    let is_new = summarised_edits(env, session_id, archive_id) != edits;
    if is_new { write(env, session_id, &format!("{archive_id}.edits.json"), &edits) } else { Ok(()) }
}

impl CheckpointChain {
    /// Gives the server the events of the checkpoints that it lacks, and says whether it now has them all. It takes
    /// none for an archive that it does not have yet.
    pub fn upload(&self, record: &SessionRecord) -> Result<bool> {
        let Some(last) = self.checkpoints.last() else { return Ok(true) };
        if record.events().get(&last.event_id)?.is_some() {
            return Ok(true);
        }
        let mut remote =
            Self { archives: self.archives.clone(), checkpoints: Vec::new(), next: NextCheckpoint::Nothing };
        for stored in &self.checkpoints {
            if remote.read_next(record)?.is_none() {
                let (NextCheckpoint::Open { attempt, .. } | NextCheckpoint::Stuck { attempt, .. }) =
                    std::mem::replace(&mut remote.next, NextCheckpoint::Nothing)
                else {
                    return Ok(false);
                };
                // A reader takes a checkpoint without its request for damage, so they are written in turn.
                let at = &stored.completed_at;
                for event in [attempt.request(at), attempt.checkpoint(&stored.checkpoint.narrative, at)] {
                    record.events().put(&[event], None)?;
                }
            }
            remote.checkpoints.push(stored.clone());
        }
        Ok(true)
    }
}

/// As [`CheckpointChain::upload`], for a file that was just synced. It makes no request unless this machine has
/// checkpoints of that session.
pub fn upload(env: &Env, server: &Server, file: &Path, leaf: &Leaf) -> Result<()> {
    let header = SessionHeader::read(file)?;
    if folder(env, &header.id).exists() {
        let _lock = crate::recording::sync::lock(env, &header.id)?;
        // A purge takes the same lock after it has barred the session.
        if env.exclusion(&header)?.is_none() {
            let session = env.open_session(file)?;
            let chain = CheckpointChain::load(env, &session, &session.branch(leaf)?, None)?;
            chain.upload(&SessionRecord::open(env, server, &header.id)?)?;
        }
    }
    Ok(())
}
