//! Removing the server and the extension. The data, and what is needed to use it again, stay unless asked.

use std::path::PathBuf;

use anyhow::Result;
use serde::Serialize;
use shared::files;

use super::models::MODELS;
use super::process::LOG_FILE;
use super::python_env::{self, SERVER, VENV};
use super::{ManagedServer, ServerConf};
use crate::config::PurgedSessions;

#[derive(Debug, Serialize)]
pub struct UninstallReport {
    pub removed: Vec<PathBuf>,
    /// The server's data, if it is still there.
    pub kept: Option<PathBuf>,
}

impl ManagedServer<'_> {
    /// With `delete_data`, all of our folder and the settings go too. Data that the user keeps
    /// elsewhere is never deleted, since that folder may hold other things. Nor is the list of purged
    /// sessions, whose files Pi still has.
    pub fn uninstall(self, delete_data: bool) -> Result<UninstallReport> {
        self.stop()?;
        let (home, places) = (self.home.clone(), self.places);
        let conf = ServerConf::read(&home).ok().flatten();
        let data = conf.map_or_else(|| home.join("data"), |conf| conf.workspace(&home, places));
        let data = dunce::canonicalize(&data).unwrap_or(data);
        self.data_version().map(|version| self.save_version(&version)).transpose()?;

        // This program goes first, so that an environment left half deleted is not taken for an install.
        files::remove(&python_env::program(&home, SERVER))?;

        let mut removed = remove_extension(places.agent_dir.join("extensions").join("pi-openviking"))?;
        removed.extend(remove_all([
            places.cache.join("pi-openviking"),
            crate::meaning::cache(places).dir().into(),
        ])?);
        let programs = [VENV, "python", "bin", "cache", MODELS, LOG_FILE, "server.log.old"];
        let holds_data = |path: &PathBuf| dunce::canonicalize(path).is_ok_and(|path| data.starts_with(path));
        removed.extend(remove_all(programs.iter().map(|name| home.join(name)).filter(|it| !holds_data(it)))?);
        if delete_data {
            // A running Pi keeps writing state until all of the state is gone, so the slow deletions come first.
            removed.extend(remove_all(["data", "backups"].map(|name| home.join(name)))?);
            let purged = PurgedSessions::folder(&home);
            let mut rest = vec![home.dir.clone()];
            if purged.exists() {
                rest =
                    home.dir.read_dir()?.flatten().map(|it| it.path()).filter(|it| *it != purged).collect();
            }
            // Windows cannot delete the lock file while it is held.
            drop(self);
            removed.retain(|path| !rest.iter().any(|folder| path.starts_with(folder)));
            removed.extend(remove_all(rest.into_iter().chain([home.config_file]))?);
        }
        Ok(UninstallReport { removed, kept: data.exists().then_some(data) })
    }
}

/// Removes the folder that `install-extension` wrote. The entry point goes first and the marker last, so
/// that after a kill Pi loads none of it and the next uninstall still recognises it.
fn remove_extension(dir: PathBuf) -> Result<Vec<PathBuf>> {
    const MARKER: &str = "binary.json";
    // A kill just after the marker went leaves an empty folder.
    let _ = std::fs::remove_dir(&dir);
    if !dir.join(MARKER).exists() {
        return Ok(Vec::new());
    } else if !dir.is_symlink() {
        files::remove(&dir.join("index.ts"))?;
        remove_all(dir.read_dir()?.flatten().map(|it| it.path()).filter(|it| !it.ends_with(MARKER)))?;
    }
    remove_all([dir])
}

/// Gives the paths that existed.
fn remove_all(paths: impl IntoIterator<Item = PathBuf>) -> Result<Vec<PathBuf>> {
    let existing = paths.into_iter().filter(|path| path.symlink_metadata().is_ok());
    existing.map(|path| files::remove(&path).map(|()| path)).collect()
}
