//! The moves of a change, made so that a kill at any moment can be undone.
//!
//! New files and the next manifest are staged beside the skills, then a journal is written. Old files move out,
//! new ones move in, and last the manifest is replaced. So a journal that lies beside a staged manifest marks a
//! change that did not finish, and whoever finds it undoes it.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::Result;
use fs_err as fs;
use serde::{Deserialize, Serialize};
use shared::files::{self, WriteMode};
use shared::lock::Lock;
use shared::root::Root;
use shared::{Problem, links};

use super::rewrite::Replacement;
use super::{WORK, manifest, place, work};
use crate::Hub;
use crate::skill::bundle::{self, Bundle, BundleFile, mode};

/// One place whose content moves out, moves in, or both.
#[derive(Serialize, Deserialize)]
pub struct StagedMove {
    pub folder: String,
    /// The place inside the skill's folder, unless it is all of it.
    #[serde(skip_serializing_if = "Option::is_none")]
    path: Option<String>,
    /// The hash of what moves in, if anything does.
    hash: Option<String>,
}

/// Undoes a half-done change, unless its process is still at work.
pub fn recover_if_abandoned(hub: &Hub) -> Result<()> {
    let dir = hub.settings.install_dir()?;
    if is_there(&dir.join(WORK).join("stage"))
        && let Some(_lock) = Lock::try_acquire(&work(dir, "lock")?)?
    {
        Stage::of(hub)?.settle()?;
    }
    Ok(())
}

fn is_there(path: &Path) -> bool {
    path.symlink_metadata().is_ok()
}

pub struct Stage {
    dir: PathBuf,
    project: PathBuf,
    root: Root,
}

impl Stage {
    pub fn of(hub: &Hub) -> Result<Self> {
        let dir = hub.settings.install_dir()?;
        Ok(Self {
            dir: dir.into(),
            project: hub.places.project.clone(),
            root: Root::new(work(dir, "stage")?),
        })
    }

    fn journal(&self) -> Result<PathBuf, Problem> {
        self.root.join("journal.json")
    }

    fn next_manifest(&self) -> Result<PathBuf, Problem> {
        self.root.join("manifest.json")
    }

    /// Kept only of a manifest that is a link.
    fn old_manifest(&self) -> Result<PathBuf, Problem> {
        self.root.join("old-manifest.json")
    }

    /// The manifest, or its target if it is a link.
    fn real_manifest(&self) -> Result<PathBuf> {
        links::confined_destination(&self.dir.join(manifest::FILE_NAME), &self.project)
    }

    fn incoming(&self, step: usize) -> Result<PathBuf, Problem> {
        self.root.join(format!("new-{step}"))
    }

    /// What was there may be a link, which is moved and never followed.
    fn outgoing(&self, step: usize) -> PathBuf {
        self.root.path().join(format!("old-{step}"))
    }

    /// The place of `folder`, or of `path` in it. Only its last part may be a link.
    pub fn target(&self, folder: &str, path: Option<&str>) -> Result<PathBuf, Problem> {
        let outside = || {
            Problem::new("unsafePath", format!("\"{folder}\" is not a folder inside {}", self.dir.display()))
                .hint("`skill-hub remove` drops that entry from the manifest")
        };
        let dir = place(&self.dir, folder).ok_or_else(outside)?;
        let Some(path) = path.map(Path::new) else { return Ok(dir) };
        let (parent, name) = path.parent().zip(path.file_name()).ok_or_else(outside)?;
        Ok(Root::new(&self.dir).join(Path::new(folder).join(parent))?.join(name))
    }

    /// Stages the new files of the whole `folder` as step number `at`, or its deletion.
    pub fn add_folder(&self, at: usize, folder: &str, files: Option<&Bundle>) -> Result<StagedMove> {
        files.map(|files| files.write(&self.incoming(at)?)).transpose()?;
        Ok(StagedMove {
            folder: folder.into(),
            path: None,
            hash: files.map(|files| bundle::digest(&files.hashes())),
        })
    }

    /// Stages `content` for `path` in `folder` as step number `at`.
    pub fn add(&self, at: usize, folder: &str, path: &str, content: &Replacement) -> Result<StagedMove> {
        let new = self.incoming(at)?;
        fs::create_dir_all(self.root.path())?;
        let hash = match content {
            Replacement::Nothing => None,
            Replacement::Folder(files) => self.add_folder(at, folder, Some(files))?.hash,
            Replacement::File(file) => file.write(&new).map(|()| Some(file.hash()))?,
            Replacement::Revision(file, execute_bits) => {
                let mut out = mode::create(&new, 0o600)?;
                std::io::Write::write_all(&mut out, &file.bytes)?;
                files::inherit_access(out.file(), &self.target(folder, Some(path))?, WriteMode::Durable)?;
                if *execute_bits != 0 {
                    mode::grant(&new, *execute_bits)?;
                }
                out.sync_all()?;
                Some(file.hash())
            }
        };
        Ok(StagedMove { folder: folder.into(), path: Some(path.into()), hash })
    }

    /// Makes the staged `steps`, and gives the manifest the content `next`.
    pub fn swap(&self, steps: &[StagedMove], next: &[u8]) -> Result<()> {
        let (manifest, staged) = (self.real_manifest()?, self.next_manifest()?);
        let is_linked = manifest != self.dir.join(manifest::FILE_NAME);
        files::write_atomic(&staged, next, WriteMode::Durable)?;
        files::inherit_access(fs::File::open(&staged)?.file(), &manifest, WriteMode::Durable)?;
        if is_linked {
            files::write_atomic(&self.old_manifest()?, &fs::read(&manifest)?, WriteMode::Secret)?;
        }
        files::write_atomic(&self.journal()?, &serde_json::to_vec(steps)?, WriteMode::Durable)?;
        let mut changed_folders = BTreeSet::new();
        for (at, step) in steps.iter().enumerate() {
            let target = self.target(&step.folder, step.path.as_deref())?;
            let parent = target.parent().unwrap_or(&self.dir);
            if is_there(&target) {
                fs::rename(&target, self.outgoing(at))?;
            }
            if step.hash.is_some() {
                fs::create_dir_all(parent)?;
                fs::rename(self.incoming(at)?, &target)?;
            }
            changed_folders.extend(step.path.is_some().then(|| parent.to_owned()));
        }
        changed_folders.iter().filter(|dir| dir.is_dir()).try_for_each(|dir| files::sync_dir(dir))?;
        if is_linked {
            // The target may be on another file system, which a rename cannot reach.
            files::write_atomic(&manifest, next, WriteMode::Durable)?;
            fs::remove_file(staged)?;
        } else {
            fs::rename(staged, manifest)?;
        }
        self.remove_emptied_folders(steps);
        Ok(files::sync_dir(&self.dir)?)
    }

    /// A folder goes with the last file that we had put there. The change stands even if it cannot.
    fn remove_emptied_folders(&self, steps: &[StagedMove]) {
        for StagedMove { folder, path, .. } in steps.iter().filter(|step| step.hash.is_none()) {
            let above = path.iter().flat_map(|path| Path::new(path).ancestors().skip(1));
            for dir in above.filter(|dir| !dir.as_os_str().is_empty()) {
                let _ = std::fs::remove_dir(self.dir.join(folder).join(dir));
            }
        }
    }

    /// Undoes a change that did not finish, then clears the stage.
    pub fn settle(&self) -> Result<()> {
        if is_there(&self.next_manifest()?)
            && let Some(journal) = files::read_text(&self.journal()?, 16 << 20)?
        {
            let steps: Vec<StagedMove> = serde_json::from_str(&journal)?;
            for (at, step) in steps.iter().enumerate().rev() {
                self.undo(at, step)?;
            }
            if is_there(&self.old_manifest()?) {
                let (manifest, old) = (self.real_manifest()?, fs::read(self.old_manifest()?)?);
                let now = fs::read(&manifest)?;
                if now != old && now == fs::read(self.next_manifest()?)? {
                    files::write_atomic(&manifest, &old, WriteMode::Durable)?;
                }
            }
            fs::remove_file(self.journal()?)?;
        }
        if is_there(self.root.path()) && fs::remove_dir_all(self.root.path()).is_err() {
            open_up(self.root.path());
            fs::remove_dir_all(self.root.path())?;
        }
        Ok(())
    }

    fn undo(&self, at: usize, step: &StagedMove) -> Result<()> {
        let target = self.target(&step.folder, step.path.as_deref())?;
        let (new, old) = (self.incoming(at)?, self.outgoing(at));
        let moved_in = step.hash.is_some() && !is_there(&new);
        if moved_in && hash_at(&target) == step.hash {
            fs::rename(&target, new)?;
        }
        if is_there(&old) && is_there(&target) {
            let message = format!(
                "an interrupted change left two versions: {} and {}",
                target.display(),
                old.display()
            );
            return Err(Problem::new("conflict", message).hint("delete the one that you do not want").into());
        }
        if is_there(&old) {
            fs::rename(old, target)?;
        }
        Ok(())
    }
}

/// The hash of the file or folder at `path`, as a step has it.
fn hash_at(path: &Path) -> Option<String> {
    if path.symlink_metadata().ok()?.is_file() {
        return Some(BundleFile { bytes: std::fs::read(path).ok()?, mode: 0 }.hash());
    }
    let files = Bundle::of_installed(path, None).filter(|files| files.unmanaged.is_empty())?;
    Some(bundle::digest(&files.hashes()))
}

/// Makes the folders of a removed skill writable. A read-only one would stay staged, and stop every later command.
fn open_up(dir: &Path) {
    let _ = mode::grant(dir, 0o700);
    let entries = dir.read_dir().into_iter().flatten().flatten();
    entries
        .filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()))
        .for_each(|it| open_up(&it.path()));
}
