//! Removing the server and the extension. The data, and what is needed to use it again, stay unless asked.

use std::path::PathBuf;

use anyhow::Result;
use serde::Serialize;

use super::process::LOG_FILE;
use super::python::VENV;
use super::{Conf, Managed, remove};
use crate::purge::Ledger;

#[derive(Debug, Serialize)]
pub struct Removed {
    pub removed: Vec<PathBuf>,
    /// The server's data, if it is still there.
    pub kept: Option<PathBuf>,
}

impl Managed<'_> {
    /// With `delete_data`, all of our folder and the settings go too. Data that the user keeps
    /// elsewhere is never deleted, since that folder may hold other things. Nor is the list of purged
    /// sessions, whose files Pi still has.
    pub fn uninstall(self, delete_data: bool) -> Result<Removed> {
        self.stop()?;
        let (home, places) = (self.home.clone(), self.places);
        let conf = Conf::read(&home).ok().flatten();
        let data = conf.map_or_else(|| home.join("data"), |conf| conf.workspace(&home, places));
        let data = dunce::canonicalize(&data).unwrap_or(data);
        self.data_version().map(|version| self.note_version(&version)).transpose()?;

        let mut paths = vec![places.cache.join("pi-openviking")];
        paths.extend(super::original::our_extension(places));
        if delete_data {
            paths.push(home.config_file.clone());
            let purged = Ledger::folder(&home);
            if purged.exists() {
                let all = home.dir.read_dir()?.flatten().map(|entry| entry.path());
                paths.extend(all.filter(|path| *path != purged));
            } else {
                paths.push(home.dir.clone());
            }
            // Windows cannot delete the lock file while it is held.
            drop(self);
        } else {
            let programs =
                [VENV, "python", "bin", "cache", LOG_FILE, "server.log.old"].map(|name| home.join(name));
            let holds_data =
                |path: &PathBuf| dunce::canonicalize(path).is_ok_and(|path| data.starts_with(path));
            paths.extend(programs.into_iter().filter(|path| !holds_data(path)));
        }
        let mut removed = Vec::new();
        for path in paths {
            removed.extend(remove(&path)?.then_some(path));
        }
        Ok(Removed { removed, kept: data.exists().then_some(data) })
    }
}
