//! Moves a folder, also to another disk, so that it is whole in at least one place at every moment.

use std::io::ErrorKind;
use std::path::Path;

use anyhow::{Context, Result, bail};
use fs_err as fs;
use sha2::{Digest, Sha256};
use shared::files::{self, WriteMode};
use shared::{Problem, links};
use walkdir::WalkDir;

use crate::project::agent_links;

/// No agent reads a folder whose name starts with a dot.
const ARRIVING: &str = ".skill-hub.arriving";
const LEAVING: &str = ".skill-hub.leaving";

/// Moves `from` to `to`. The file `marker` exists while a move between disks may have the folder in both places.
pub fn relocate(from: &Path, to: &Path, marker: &Path) -> Result<()> {
    let (old_parent, new_parent) = from.parent().zip(to.parent()).context("a skill lies in a folder")?;
    let (arriving, leaving) = (new_parent.join(ARRIVING), old_parent.join(LEAVING));
    fs::create_dir_all(new_parent)?;
    files::remove(&arriving).and(files::remove(&leaving))?;
    if !is_half_moved(from, to, marker) {
        match fs::rename(from, to) {
            Err(error) if error.kind() == ErrorKind::CrossesDevices => {
                copy_tree(from, &arriving).inspect_err(|_| drop(files::remove(&arriving)))?;
                files::write_atomic(marker, b"", WriteMode::Durable)?;
                fs::rename(&arriving, to)?;
            }
            renamed => renamed?,
        }
    }
    files::sync_dir(new_parent)?;
    if from.exists() {
        fs::rename(from, &leaving)?;
        let _ = files::remove(&leaving);
    }
    files::sync_dir(old_parent)?;
    files::remove(marker)
}

/// Whether a kill has left one folder at both `one` and `other`, with the same files, folders and links.
pub fn is_half_moved(one: &Path, other: &Path, marker: &Path) -> bool {
    let listing = |top: &Path| -> Result<Vec<_>> {
        let describe = |entry: walkdir::DirEntry| {
            let content =
                entry.file_type().is_file().then(|| fs::read(entry.path())).transpose()?.map(Sha256::digest);
            Ok((entry.path().strip_prefix(top)?.to_owned(), entry.path().read_link().ok(), content))
        };
        WalkDir::new(top).sort_by_file_name().into_iter().map(|entry| describe(entry?)).collect()
    };
    let is_folder = |path: &Path| path.symlink_metadata().is_ok_and(|metadata| metadata.is_dir());
    marker.exists()
        && is_folder(one)
        && is_folder(other)
        && links::real(one) != links::real(other)
        && matches!((listing(one), listing(other)), (Ok(a), Ok(b)) if a == b)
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
