//! Moves a folder, also to another disk, so that it is whole in at least one place at every moment.

use std::io::ErrorKind;
use std::path::Path;

use anyhow::{Context, Result, bail};
use fs_err as fs;
use shared::{Problem, files};
use walkdir::WalkDir;

use crate::project::agent_links;

/// No agent reads a folder whose name starts with a dot.
const ARRIVING: &str = ".skill-hub.arriving";
const LEAVING: &str = ".skill-hub.leaving";

pub fn relocate(from: &Path, to: &Path) -> Result<()> {
    let (old_parent, new_parent) = from.parent().zip(to.parent()).context("a skill lies in a folder")?;
    fs::create_dir_all(new_parent)?;
    match fs::rename(from, to) {
        Err(error) if error.kind() == ErrorKind::CrossesDevices => {
            let (arriving, leaving) = (new_parent.join(ARRIVING), old_parent.join(LEAVING));
            files::remove(&arriving).and(files::remove(&leaving))?;
            copy_tree(from, &arriving).inspect_err(|_| drop(files::remove(&arriving)))?;
            fs::rename(&arriving, to)?;
            files::sync_dir(new_parent)?;
            // If the original cannot leave, the copy goes again, so that the skill is not in two places.
            fs::rename(from, &leaving)
                .inspect_err(|_| drop(fs::rename(to, &arriving).map(|()| files::remove(&arriving))))?;
            let _ = files::remove(&leaving);
        }
        renamed => renamed.and_then(|()| files::sync_dir(new_parent))?,
    }
    Ok(files::sync_dir(old_parent)?)
}

/// Copies everything in `from`, with its modes and with links as links, and syncs it to disk.
fn copy_tree(from: &Path, to: &Path) -> Result<()> {
    // A folder comes after what it holds, since its own mode may forbid writing.
    for entry in WalkDir::new(from).contents_first(true) {
        let entry = entry?;
        let (kind, copy) = (entry.file_type(), to.join(entry.path().strip_prefix(from)?));
        fs::create_dir_all(if kind.is_dir() { &copy } else { copy.parent().unwrap_or(to) })?;
        if kind.is_symlink() {
            agent_links::make(&copy, &fs::read_link(entry.path())?)?;
        } else if kind.is_dir() {
            files::sync_dir(&copy)?;
            fs::set_permissions(&copy, fs::metadata(entry.path())?.permissions())?;
        } else if kind.is_file() {
            let mut file = fs::File::create(&copy)?;
            file.set_permissions(fs::metadata(entry.path())?.permissions())?;
            std::io::copy(&mut fs::File::open(entry.path())?, &mut file)?;
            file.sync_all()?;
        } else {
            bail!(
                Problem::new("conflict", format!("{} is no file, folder or link", entry.path().display()))
                    .hint("delete it first")
            );
        }
    }
    Ok(())
}
