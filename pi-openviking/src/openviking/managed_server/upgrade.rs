//! Moving an install to the current server version: backed up first, and undone if it fails.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use fs_err as fs;
use serde::Serialize;
use shared::clock;
use shared::files;
use walkdir::WalkDir;

use super::python_env::{self, VENV};
use super::{ManagedServer, VERSION, process};
use crate::config::Proxy;
use crate::openviking::client::is_older_release;

#[derive(Debug, Serialize)]
pub struct Upgraded {
    pub from: String,
    pub to: &'static str,
    /// The folder that holds `data`, `ov.conf` and the old `venv`.
    pub backup: PathBuf,
}

impl ManagedServer<'_> {
    /// The installed version, if it is older than the current one.
    pub fn outdated_version(&self) -> Result<Option<String>> {
        self.installed_conf()?;
        Ok(python_env::installed_version(&self.home).filter(|version| is_older_release(version, VERSION)))
    }

    /// Upgrades from the version `from`, and leaves the new server running.
    pub fn upgrade(&self, from: String, proxy: &Proxy) -> Result<Upgraded> {
        let conf = self.installed_conf()?;
        let (venv, data) = (self.home.join(VENV), conf.workspace(&self.home, self.places));
        // If the upgrade is interrupted, `setup` installs the old version again.
        self.save_version(&from)?;
        let was_running = process::running(&self.home).is_some();
        let backup = self.home.join("backups").join(format!("{from}-{}", clock::now().replace(':', "")));
        shared::files::create_private_dir(&backup)?;
        self.halt()?;

        self.observer.info(&format!("Backing up to {}", self.places.show(&backup)));
        let backed_up = copy(&data, &backup.join("data"))
            .and_then(|()| copy(&self.home.server_conf(), &backup.join("ov.conf")))
            .and_then(|()| Ok(fs::rename(&venv, backup.join(VENV))?));
        if let Err(error) = backed_up {
            files::remove(&backup)?;
            self.restart_after_undo(was_running, proxy);
            return Err(error.context("the backup failed, so nothing was changed"));
        }

        let moved = self.install(VERSION, &conf).and_then(|()| {
            self.observer.info("Waiting for the server");
            self.start(proxy)
        });
        if let Err(error) = moved {
            let undo = || {
                self.halt()?;
                files::remove(&venv)?;
                fs::rename(backup.join(VENV), &venv)?;
                // The folder itself stays, since it may be a link or a mount.
                data.read_dir().into_iter().flatten().try_for_each(|entry| files::remove(&entry?.path()))?;
                copy(&backup.join("data"), &data)?;
                files::remove(&backup)
            };
            let kept = backup.display();
            undo().with_context(|| format!("{error:#}; undoing it failed too, and the data is in {kept}"))?;
            self.restart_after_undo(was_running, proxy);
            return Err(error.context(format!("OpenViking {from} was put back")));
        }
        self.save_version(VERSION)?;
        Ok(Upgraded { from, to: VERSION, backup })
    }
}

/// Copies a file or a folder, if it exists.
fn copy(from: &Path, to: &Path) -> Result<()> {
    if !from.is_dir() {
        return Ok(from.exists().then(|| fs::copy(from, to)).transpose().map(drop)?);
    }
    for entry in WalkDir::new(from).follow_links(true) {
        let entry = entry?;
        let target = to.join(entry.path().strip_prefix(from)?);
        if entry.file_type().is_dir() {
            fs::create_dir_all(target)?;
        } else if entry.file_type().is_file() {
            fs::copy(entry.path(), target)?;
        }
    }
    Ok(())
}
