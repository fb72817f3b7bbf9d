//! Where the installed model's vectors are kept, and the background process that makes them.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use anyhow::Result;
use shared::lock::Lock;
use shared::{Places, files, process};

use crate::{Model, VectorFile};

pub(crate) fn root(places: &Places) -> PathBuf {
    places.cache.join("pi-toolkit-vectors")
}

/// One tool's folder of vector files.
pub struct VectorCache {
    dir: PathBuf,
}

impl VectorCache {
    pub fn new(places: &Places, tool: &str) -> Self {
        Self { dir: root(places).join(tool) }
    }

    pub fn dir(&self) -> &Path {
        &self.dir
    }

    /// The file called `name`. What another model wrote there is passed over.
    pub fn file(&self, model: &Model, name: &str) -> VectorFile {
        VectorFile::new(self.dir.join(name), Model::DIMENSIONS, model.id())
    }

    /// Makes the folder, which nothing else does: a job whose folder was erased must fail, or it would store the
    /// vectors of texts that have been purged meanwhile.
    pub fn create(&self) -> Result<()> {
        files::create_private_dir(&self.dir)
    }

    pub fn erase(&self) -> Result<()> {
        files::remove(&self.dir)
    }

    fn try_lock(&self) -> Result<Option<Lock>> {
        Lock::try_acquire(&self.dir.with_extension("lock"))
    }

    /// Starts this program again with `arguments`, which must lead to [`Self::run_in_background`]. It does not if
    /// that is running already, and fails if the cache cannot be written.
    pub fn start_in_background(&self, places: &Places, arguments: &[impl AsRef<OsStr>]) -> Result<()> {
        if self.try_lock()?.is_some() {
            process::start_self(&places.project, |command| command.args(arguments))?;
        }
        Ok(())
    }

    /// Runs `job` at the lowest priority, unless another process is doing so.
    pub fn run_in_background(&self, job: impl FnOnce() -> Result<()>) -> Result<()> {
        // A search that checks whether a job is running holds the lock for a moment.
        let Ok(_lock) =
            Lock::acquire(&self.dir.with_extension("lock"), std::time::Duration::from_millis(200))
        else {
            return Ok(());
        };
        process::lower_priority();
        job()
    }
}
