//! Moves staged files into the install folder, with a journal by which an interrupted change is undone.
//!
//! New files and the next manifest are staged beside the skills, then the journal is written. Old files move
//! out, new ones move in, other agents' links follow, and last the manifest is replaced. So a journal beside a
//! staged manifest marks a change that did not finish, and the next command undoes it.

use std::collections::BTreeSet;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};
use fs_err as fs;
use serde::{Deserialize, Serialize};
use shared::files::{self, WriteMode};
use shared::folder::{Folder, LARGEST_FILE};
use shared::lock::Lock;
use shared::{Problem, links};

use super::agent_links::LinkChange;
use super::file_changes::Replacement;
use super::{WORK_FOLDER, manifest, skill_dir};
use crate::Hub;
use crate::agents::SkillFolder;
use crate::skill::bundle::{self, Bundle, BundleFile, mode};

const STAGE: &str = "stage";
const JOURNAL: &str = "journal.json";
const LINK_JOURNAL: &str = "links.json";
const NEXT_MANIFEST: &str = "manifest.json";
/// A copy of the manifest, made only if that is a link.
const OLD_MANIFEST: &str = "old-manifest.json";

/// One path whose content moves out, moves in, or both. Step `N` stages `new-N`, and moves what was there to `old-N`.
#[derive(Serialize, Deserialize)]
pub struct StagedMove {
    pub folder: String,
    /// The path inside the skill's folder, or `None` for the whole folder.
    #[serde(skip_serializing_if = "Option::is_none")]
    path: Option<String>,
    /// The hash of what moves in, if anything does.
    hash: Option<String>,
}

/// Undoes a half-done change, unless its process is still running.
pub fn recover_if_abandoned(hub: &Hub, folder: &SkillFolder) -> Result<()> {
    if folder.dir.join(WORK_FOLDER).join(STAGE).symlink_metadata().is_err() {
        return Ok(());
    }
    match Stage::lock(hub, folder, Duration::ZERO) {
        Err(error) if Problem::describe(&error).kind == "busy" => Ok(()),
        stage => stage?.clean_up(),
    }
}

/// The install folder and its staging area, locked against other processes.
pub struct Stage<'a> {
    hub: &'a Hub<'a>,
    folder: SkillFolder,
    skills: Folder,
    pub work: Folder,
    pub steps: Vec<StagedMove>,
    pub links: Vec<LinkChange>,
    _lock: Lock,
}

impl<'a> Stage<'a> {
    pub fn lock(hub: &'a Hub, folder: &SkillFolder, timeout: Duration) -> Result<Self> {
        let dir = &folder.dir;
        fs::create_dir_all(dir)?;
        let skills = Folder::trusted(dir)?;
        let work = skills.ensure_child(WORK_FOLDER)?;
        let lock = work.lock("lock", timeout)?;
        if work.metadata(".gitignore")?.is_none_or(|file| file.len() == 0) {
            work.overwrite(".gitignore", b"*\n")?;
        }
        Ok(Self {
            hub,
            folder: folder.clone(),
            skills,
            work,
            steps: Vec::new(),
            links: Vec::new(),
            _lock: lock,
        })
    }

    /// The manifest, or its target if it is a link.
    fn real_manifest(&self) -> Result<PathBuf> {
        links::confined_destination(&self.skills.path().join(manifest::FILE_NAME), &self.hub.places.project)
    }

    /// `folder`, or `path` in it, relative to the install folder. Only its last part may be a link.
    pub fn target(&self, folder: &str, path: Option<&str>) -> Result<PathBuf> {
        let dir = self.skills.path();
        let outside = || {
            Problem::new("unsafePath", format!("\"{folder}\" is not a folder inside {}", dir.display()))
                .hint("`skill-hub remove` drops that entry from the manifest")
        };
        skill_dir(dir, folder).ok_or_else(outside)?;
        let Some(path) = path.map(Path::new) else { return Ok(folder.into()) };
        let (parent, name) = path.parent().zip(path.file_name()).ok_or_else(outside)?;
        let parent = Path::new(folder).join(parent);
        self.skills.descendant(&parent)?;
        Ok(parent.join(name))
    }

    /// Stages `content` as the next step, for `path` in `folder` or else for the whole folder.
    pub fn add(&mut self, folder: &str, path: Option<&str>, content: &Replacement) -> Result<()> {
        let (stage, new) = (self.work.ensure_child(STAGE)?, format!("new-{}", self.steps.len()));
        let hash = match content {
            Replacement::Nothing => None,
            Replacement::Folder(files) => {
                files.write(&stage.ensure_child(new)?)?;
                Some(bundle::folder_hash(&files.hashes()))
            }
            Replacement::File(file) => {
                file.create(&stage, &new)?.sync_all()?;
                Some(file.hash())
            }
            Replacement::Revision(file, execute_bits) => {
                let mut out = stage.new_file(&new, 0o600)?;
                let old = self.skills.path().join(self.target(folder, path)?);
                let failed = || format!("cannot write the new {}", old.display());
                out.write_all(&file.bytes).with_context(failed)?;
                files::inherit_access(&out, &old, WriteMode::Durable)?;
                if *execute_bits != 0 {
                    mode::grant(&stage.path().join(new), *execute_bits)?;
                }
                out.sync_all().with_context(failed)?;
                Some(file.hash())
            }
        };
        self.steps.push(StagedMove { folder: folder.into(), path: path.map(Into::into), hash });
        Ok(())
    }

    /// Carries out the staged steps, and gives the manifest the content `next`.
    pub fn swap(&self, next: &[u8]) -> Result<()> {
        let (stage, manifest) = (self.work.ensure_child(STAGE)?, self.real_manifest()?);
        let is_linked = manifest != self.skills.path().join(manifest::FILE_NAME);
        stage.write_new(NEXT_MANIFEST, 0o666, next)?;
        if let Some(staged) = stage.reader(NEXT_MANIFEST)? {
            files::inherit_access(&staged, &manifest, WriteMode::Durable)?;
        }
        if is_linked {
            stage.write_new(OLD_MANIFEST, 0o600, &fs::read(&manifest)?)?;
        }
        if !self.links.is_empty() {
            stage.write_new(LINK_JOURNAL, 0o600, &serde_json::to_vec(&self.links)?)?;
        }
        // Everything that the journal describes reaches the disk before it, and the journal before any move.
        stage.sync()?;
        stage.replace(JOURNAL, [serde_json::to_vec(&self.steps)?])?;
        stage.sync()?;
        let mut changed_folders = BTreeSet::new();
        for (at, step) in self.steps.iter().enumerate() {
            let target = self.target(&step.folder, step.path.as_deref())?;
            if self.skills.has(&target) {
                self.skills.move_to(&target, &stage, format!("old-{at}"))?;
            }
            if step.hash.is_some() {
                stage.move_to(format!("new-{at}"), &self.skills, &target)?;
            }
            changed_folders.extend(step.path.as_ref().and(target.parent()).map(Path::to_owned));
        }
        for changed in changed_folders {
            self.skills.descendant(changed)?.map(|dir| dir.sync()).transpose()?;
        }
        self.links.iter().try_for_each(LinkChange::apply)?;
        if is_linked {
            // The target may be on another file system, which a rename cannot reach.
            files::write_atomic(&manifest, next, WriteMode::Durable)?;
            stage.remove_file(NEXT_MANIFEST)?;
        } else {
            stage.move_to(NEXT_MANIFEST, &self.skills, manifest::FILE_NAME)?;
        }
        self.remove_emptied_folders();
        self.skills.sync()
    }

    /// Removes the folders that deletions left empty. A failure here does not undo the change.
    fn remove_emptied_folders(&self) {
        for StagedMove { folder, path, .. } in self.steps.iter().filter(|step| step.hash.is_none()) {
            let above = path.iter().flat_map(|path| Path::new(path).ancestors().skip(1));
            for dir in above.filter(|dir| !dir.as_os_str().is_empty()) {
                let _ = std::fs::remove_dir(self.skills.path().join(folder).join(dir));
            }
        }
    }

    /// Undoes a change that did not finish, then deletes the staging area.
    pub fn clean_up(&self) -> Result<()> {
        let Some(stage) = self.work.child(STAGE)? else { return Ok(()) };
        if stage.has(NEXT_MANIFEST)
            && let Some(journal) = stage.read_bytes(JOURNAL, 16 << 20)?
        {
            let steps: Vec<StagedMove> = serde_json::from_slice(&journal)?;
            if let Some(links) = stage.read_bytes(LINK_JOURNAL, 16 << 20)? {
                let links: Vec<LinkChange> = serde_json::from_slice(&links)?;
                links.iter().try_for_each(|link| link.undo(self.hub, &self.folder))?;
            }
            for (at, step) in steps.iter().enumerate().rev() {
                self.undo(&stage, at, step)?;
            }
            if let Some(old) = stage.read_bytes(OLD_MANIFEST, LARGEST_FILE)? {
                let manifest = self.real_manifest()?;
                let now = fs::read(&manifest)?;
                if now != old && Some(now) == stage.read_bytes(NEXT_MANIFEST, LARGEST_FILE)? {
                    files::write_atomic(&manifest, &old, WriteMode::Durable)?;
                }
            }
            stage.remove_file(JOURNAL)?;
        }
        drop(stage);
        self.work.remove_tree(STAGE).or_else(|_| {
            make_writable(&self.work.path().join(STAGE));
            self.work.remove_tree(STAGE)
        })
    }

    fn undo(&self, stage: &Folder, at: usize, step: &StagedMove) -> Result<()> {
        let target = self.target(&step.folder, step.path.as_deref())?;
        let (new, old, full) = (format!("new-{at}"), format!("old-{at}"), self.skills.path().join(&target));
        let moved_in = step.hash.is_some() && !stage.has(&new);
        if moved_in && hash_at(&full) == step.hash {
            self.skills.move_to(&target, stage, new)?;
        }
        if !stage.has(&old) {
            return Ok(());
        }
        if self.skills.has(&target) {
            let old = stage.path().join(old);
            let message =
                format!("an interrupted change left two versions: {} and {}", full.display(), old.display());
            return Err(Problem::new("conflict", message).hint("delete the one that you do not want").into());
        }
        stage.move_to(old, &self.skills, target)
    }
}

/// The hash of the file or folder at `path`, as [`StagedMove::hash`] records it.
fn hash_at(path: &Path) -> Option<String> {
    if path.symlink_metadata().ok()?.is_file() {
        return Some(BundleFile { bytes: std::fs::read(path).ok()?, mode: 0 }.hash());
    }
    let files = Bundle::of_installed(path, None).filter(|files| files.unmanaged.is_empty())?;
    Some(bundle::folder_hash(&files.hashes()))
}

/// Makes the folders of a removed skill writable. A read-only one would stay staged, and stop every later command.
fn make_writable(dir: &Path) {
    let _ = mode::grant(dir, 0o700);
    let entries = dir.read_dir().into_iter().flatten().flatten();
    for entry in entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir())) {
        make_writable(&entry.path());
    }
}
