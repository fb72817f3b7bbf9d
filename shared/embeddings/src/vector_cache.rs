//! Where the installed model's vectors are kept, and the one job at a time that makes them.
//!
//! A job stores vectors only while its marker file is in the folder. Erasing the folder thus stops it, or it would
//! go on with texts that have been purged.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use anyhow::Result;
use shared::lock::Lock;
use shared::{Places, files, process};

use crate::{Model, Pace, VectorFile};

pub(crate) fn root(places: &Places) -> PathBuf {
    places.cache.join("pi-toolkit-vectors")
}

/// One tool's folder of vector files.
pub struct VectorCache {
    root: PathBuf,
    dir: PathBuf,
}

impl VectorCache {
    pub fn new(places: &Places, tool: &str) -> Self {
        Self { root: root(places), dir: root(places).join(tool) }
    }

    pub fn dir(&self) -> &Path {
        &self.dir
    }

    /// The file called `name`. What another model wrote there is passed over.
    pub fn file(&self, model: &Model, name: &str) -> VectorFile {
        VectorFile::new(self.dir.join(name), Model::DIMENSIONS, model.id()).needing_markers()
    }

    /// Deletes the files whose names begin with `prefix`, but for those in `kept`.
    pub fn remove_others(&self, prefix: &str, kept: impl IntoIterator<Item = String>) {
        let kept: foldhash::HashSet<String> = kept.into_iter().collect();
        for file in self.dir.read_dir().into_iter().flatten().flatten() {
            if file.file_name().to_str().is_some_and(|name| name.starts_with(prefix) && !kept.contains(name))
            {
                let _ = std::fs::remove_file(file.path());
            }
        }
    }

    pub fn erase(&self) -> Result<()> {
        // A job may add one last file while the folder is being emptied.
        files::remove(&self.dir).or_else(|_| files::remove(&self.dir))
    }

    fn lock_file(&self) -> Result<PathBuf> {
        files::create_private_dir(&self.root).map(|()| self.dir.with_extension("lock"))
    }

    /// Whether a job is running. It fails if the cache cannot be written.
    pub fn is_busy(&self) -> Result<bool> {
        Ok(Lock::try_acquire(&self.lock_file()?)?.is_none())
    }

    /// Unless a job is running, starts this program again with the arguments that `prepare` adds. They must lead to
    /// [`Self::run_job`].
    pub fn start_job(
        &self,
        places: &Places,
        prepare: impl FnOnce(&mut Command) -> &mut Command,
    ) -> Result<()> {
        if !self.is_busy()? {
            process::start_self(&places.project, prepare)?;
        }
        Ok(())
    }

    /// A background job runs at the lowest priority, and fails if another is running. A `reindex` stops such a job.
    pub fn run_job<T>(&self, pace: Pace, job: impl FnOnce() -> Result<T>) -> Result<T> {
        let _lock = if pace == Pace::Background {
            process::lower_priority();
            // A search that checks whether a job is running holds the lock for a moment.
            Lock::acquire(&self.lock_file()?, Duration::from_millis(200))?
        } else {
            files::remove(&self.dir.join(Pace::Background.marker()))?;
            Lock::acquire(&self.lock_file()?, Duration::from_hours(1))?
        };
        files::create_private_dir(&self.dir)?;
        fs_err::write(self.dir.join(pace.marker()), "")?;
        job()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Vector;

    #[test]
    fn a_job_stores_nothing_once_its_folder_was_erased_even_if_a_search_makes_that_again() {
        let home = tempfile::tempdir().unwrap();
        let cache = VectorCache::new(&Places::new(home.path().into(), ".".into(), [].into()), "tool");
        let file = VectorFile::new(cache.dir.join("v"), 1, 0).needing_markers();
        let append = |pace| file.append(&[(1, Vector::new(&[1.0]))], pace);
        let job = || {
            append(Pace::Background)?;
            assert!(cache.is_busy()?);
            cache.erase()?;
            append(Pace::Search)?;
            Ok(append(Pace::Background).is_err())
        };
        assert!(cache.run_job(Pace::Background, job).unwrap());
        assert_eq!(file.count(), 1);
    }
}
