//! Where the state files of checkpoints, the replica and retries are kept, and how one is read and written.

use std::path::{Path, PathBuf};
use std::time::Duration;

use shared::files::{self, WriteMode};

use crate::canonical::identity::{hash_of, sha256_hex};
use crate::config::{Credentials, Env};

/// The folder of the state files for one server and identity.
pub fn state_dir(env: &Env) -> PathBuf {
    let Credentials { url, account, user, .. } = &env.credentials;
    let key = hash_of(&(url, account, user, env.config.session_scoped_memory));
    env.home.join("memory-state").join(&key[..32])
}

/// A short hash that identifies a session in URIs and file names.
pub fn session_tag(session_id: &str) -> String {
    sha256_hex(session_id)[..16].into()
}

/// The folder of one session's state files.
pub fn session_dir(env: &Env, session_id: &str) -> PathBuf {
    state_dir(env).join(session_tag(session_id))
}

/// One of a session's lock files. Its folder is created.
pub fn lock_path(env: &Env, session_id: &str, name: &str) -> anyhow::Result<PathBuf> {
    let folder = session_dir(env, session_id);
    files::create_private_dir(&folder)?;
    Ok(folder.join(format!("{name}.lock")))
}

/// The folder with a marker file for each session that may still need checkpoints, named by its [`session_tag`].
pub fn due_dir(env: &Env) -> PathBuf {
    state_dir(env).join("due")
}

/// Work on a session is given up when its due marker is this old.
pub const DUE_FOR: Duration = Duration::from_hours(30 * 24);

/// Writes the path of a session's `file` into its `marker`. A marker expires after [`DUE_FOR`], so a session that is
/// still in use writes its own again once a day.
pub fn write_due_marker(marker: &Path, file: &Path) -> anyhow::Result<()> {
    if marker.exists() && !is_older(marker, Duration::from_hours(24)) {
        return Ok(());
    }
    write_state(marker, &serde_json::to_vec(file)?)
}

/// Whether a file was last written at least `age` ago.
pub fn is_older(path: &Path, age: Duration) -> bool {
    let written = path.metadata().and_then(|file| file.modified());
    written.is_ok_and(|at| at.elapsed().map_or(age.is_zero(), |elapsed| elapsed >= age))
}

/// Reads a JSON state file. A missing or damaged one gives `None`.
pub fn read_state<T: serde::de::DeserializeOwned>(path: &Path) -> Option<T> {
    serde_json::from_str(&files::decode(&std::fs::read(path).ok()?)).ok()
}

/// Replaces a state file. It is not synced, because losing one only repeats some work.
pub fn write_state(path: &Path, bytes: &[u8]) -> anyhow::Result<()> {
    path.parent().map(files::create_private_dir).transpose()?;
    files::write_atomic(path, bytes, WriteMode::Disposable)
}
