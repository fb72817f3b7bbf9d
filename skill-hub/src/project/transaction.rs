//! Changes several skill folders and the manifest, all or none, even under a kill.
//!
//! New folders and the next manifest are staged beside the skills, then a journal is written. Old
//! folders move out, new ones move in, and last the manifest is replaced. So a journal that lies
//! beside a staged manifest marks a change that did not finish, and whoever finds it undoes it.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Result;
use fs_err as fs;
use serde::{Deserialize, Serialize};
use shared::Problem;
use shared::files::{self, Care};
use shared::lock::Lock;
use shared::root::Root;

use super::{
    Entry, Manifest, Project, WORK, manifest, originals, place, receipts, trust::warn_of_hidden, work,
};
use crate::Hub;
use crate::skill::bundle::{self, Bundle};

#[derive(Serialize, Deserialize)]
struct Step {
    folder: String,
    /// The digest of what moves in, if anything does.
    hash: Option<String>,
}

/// A project that is locked against other changes, and the changes planned for it.
pub struct Transaction {
    pub project: Project,
    next: Manifest,
    receipts: receipts::Receipts,
    steps: Vec<Step>,
    stage: Stage,
    _lock: Lock,
}

impl Transaction {
    pub fn begin(hub: &Hub) -> Result<Self> {
        let dir = hub.settings.install_dir()?;
        let lock = Lock::acquire(&work(dir, "lock")?, Duration::from_mins(2))?;
        let ignore = work(dir, ".gitignore")?;
        if !ignore.exists() {
            files::write_atomic(&ignore, b"*\n", Care::Durable)?;
        }
        let stage = Stage::of(dir)?;
        stage.settle()?;
        let project = Project::read(dir)?;
        Ok(Self {
            next: project.manifest.clone(),
            receipts: project.receipts.clone(),
            project,
            steps: Vec::new(),
            stage,
            _lock: lock,
        })
    }

    /// Plans to record `entry`, and keeps the files that it describes for later merges.
    pub fn record(&mut self, hub: &Hub, entry: Entry, pulled: &Bundle) {
        originals::keep(hub, pulled);
        self.receipts.extend(entry.hash.clone().map(|hash| (entry.folder().into(), hash)));
        if !self.next.skills.contains(&entry) {
            self.next.put(entry);
        }
    }

    /// Plans to drop the entry of `name`.
    pub fn forget(&mut self, name: &str) {
        self.next.skills.retain(|entry| entry.name != name);
    }

    /// Plans to replace `folder` with `files`, or to delete it.
    pub fn replace(&mut self, folder: &str, files: Option<&Bundle>) -> Result<()> {
        self.stage.target(folder)?;
        if self.steps.iter().any(|step| step.folder == folder) {
            let problem = Problem::new(
                "conflict",
                format!("two of these skills belong in the one folder \"{folder}\""),
            );
            return Err(problem.hint("choose one of them").into());
        }
        match files {
            Some(files) => files.write(&self.stage.incoming(self.steps.len())?)?,
            None => _ = self.receipts.remove(folder),
        }
        self.steps
            .push(Step { folder: folder.into(), hash: files.map(|files| bundle::digest(&files.hashes())) });
        Ok(())
    }

    pub fn commit(self, hub: &Hub) -> Result<()> {
        self.swap()?;
        for (at, step) in self.steps.iter().enumerate().filter(|(_, step)| step.hash.is_some()) {
            let (old, new) = (self.stage.outgoing(at), self.stage.target(&step.folder)?);
            // They can be installed again, so the change stands without them.
            for name in bundle::DEPENDENCIES.iter().filter(|_| !old.is_symlink()) {
                let _ = std::fs::rename(old.join(name), new.join(name));
            }
        }
        if self.receipts != self.project.receipts {
            // The change stands without them.
            let _ = receipts::write(&self.project.dir, &self.receipts);
        }
        warn_of_hidden(hub, &self.project.dir, &self.next);
        Ok(())
    }

    fn swap(&self) -> Result<()> {
        let Self { stage, steps, next, project, .. } = self;
        if steps.is_empty() && *next == project.manifest {
            return Ok(());
        }
        files::write_atomic(&stage.manifest()?, &next.to_bytes()?, Care::Durable)?;
        files::write_atomic(&stage.journal()?, &serde_json::to_vec(steps)?, Care::Durable)?;
        for (at, step) in steps.iter().enumerate() {
            let target = stage.target(&step.folder)?;
            if is_there(&target) {
                fs::rename(&target, stage.outgoing(at))?;
            }
            if step.hash.is_some() {
                fs::create_dir_all(target.parent().unwrap_or(&project.dir))?;
                fs::rename(stage.incoming(at)?, &target)?;
            }
        }
        fs::rename(stage.manifest()?, project.dir.join(manifest::FILE_NAME))?;
        Ok(files::sync_dir(&project.dir)?)
    }
}

impl Drop for Transaction {
    fn drop(&mut self) {
        // What cannot be settled now stays for the next command, which reports it.
        let _ = self.stage.settle();
    }
}

/// Undoes a half-done change, unless its process is still at work.
pub fn recover_if_abandoned(dir: &Path) -> Result<()> {
    if is_there(&dir.join(WORK).join("stage"))
        && let Some(_lock) = Lock::try_acquire(&work(dir, "lock")?)?
    {
        Stage::of(dir)?.settle()?;
    }
    Ok(())
}

fn is_there(path: &Path) -> bool {
    path.symlink_metadata().is_ok()
}

struct Stage {
    dir: PathBuf,
    root: Root,
}

impl Stage {
    fn of(dir: &Path) -> Result<Self> {
        Ok(Self { dir: dir.into(), root: Root::new(work(dir, "stage")?) })
    }

    fn journal(&self) -> Result<PathBuf, Problem> {
        self.root.join("journal.json")
    }

    fn manifest(&self) -> Result<PathBuf, Problem> {
        self.root.join("manifest.json")
    }

    fn incoming(&self, step: usize) -> Result<PathBuf, Problem> {
        self.root.join(format!("new-{step}"))
    }

    /// What was there may be a link, which is moved and never followed.
    fn outgoing(&self, step: usize) -> PathBuf {
        self.root.path().join(format!("old-{step}"))
    }

    fn target(&self, folder: &str) -> Result<PathBuf, Problem> {
        place(&self.dir, folder).ok_or_else(|| {
            Problem::new("unsafePath", format!("\"{folder}\" is not a folder inside {}", self.dir.display()))
                .hint("`skill-hub remove` drops that entry from the manifest")
        })
    }

    /// Undoes a change that did not finish, then clears the stage.
    fn settle(&self) -> Result<()> {
        if is_there(&self.manifest()?)
            && let Some(journal) = files::read_text(&self.journal()?, 16 << 20)?
        {
            let steps: Vec<Step> = serde_json::from_str(&journal)?;
            for (at, step) in steps.iter().enumerate().rev() {
                self.undo(at, step)?;
            }
            fs::remove_file(self.journal()?)?;
        }
        if is_there(self.root.path()) {
            fs::remove_dir_all(self.root.path())?;
        }
        Ok(())
    }

    fn undo(&self, at: usize, step: &Step) -> Result<()> {
        let (target, new, old) = (self.target(&step.folder)?, self.incoming(at)?, self.outgoing(at));
        let moved_in = step.hash.is_some() && !is_there(&new);
        if moved_in
            && Bundle::of_installed(&target)?.map(|files| bundle::digest(&files.hashes())) == step.hash
        {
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
