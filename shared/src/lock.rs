//! Locks between processes. The system releases one when its holder dies, so none goes stale.

use std::fs::{File, TryLockError};
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};

use crate::Problem;

/// A lock, held until dropped. Its file must never be renamed or removed.
#[derive(Debug)]
pub struct Lock {
    _file: File,
}

impl Lock {
    /// Takes the lock, or gives `None` at once if another holds it.
    pub fn try_acquire(path: &Path) -> Result<Option<Self>> {
        let file = open(path)?;
        Ok(try_lock(&file, path)?.then_some(Self { _file: file }))
    }

    /// Takes the lock, waiting at most `timeout` for another holder.
    pub fn acquire(path: &Path, timeout: Duration) -> Result<Self> {
        Self::hold(open(path)?, path, timeout)
    }

    /// Takes a lock that others may share, and that keeps out every exclusive holder. It waits for one without a
    /// limit, so those must be brief.
    pub fn share(path: &Path) -> Result<Self> {
        let file = open(path)?;
        file.lock_shared().with_context(|| format!("cannot lock {}", path.display()))?;
        Ok(Self { _file: file })
    }

    /// As [`Self::acquire`], on a file that the caller opened. `path` only names it in errors.
    pub fn hold(file: File, path: &Path, timeout: Duration) -> Result<Self> {
        let start = Instant::now();
        while !try_lock(&file, path)? {
            if start.elapsed() >= timeout {
                let message = format!("another process has held {} for {timeout:.0?}", path.display());
                return Err(Problem::new("busy", message).hint("let it finish, then try again").into());
            }
            std::thread::sleep(
                (start.elapsed() / 8).clamp(Duration::from_micros(500), Duration::from_millis(25)),
            );
        }
        Ok(Self { _file: file })
    }
}

fn open(path: &Path) -> Result<File> {
    if let Some(dir) = path.parent() {
        fs_err::create_dir_all(dir)?;
    }
    Ok(fs_err::OpenOptions::new().create(true).append(true).read(true).open(path)?.into_parts().0)
}

fn try_lock(file: &File, path: &Path) -> Result<bool> {
    match file.try_lock() {
        Ok(()) => Ok(true),
        Err(TryLockError::WouldBlock) => Ok(false),
        Err(TryLockError::Error(error)) => Err(error).context(format!("cannot lock {}", path.display())),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_second_holder_waits_then_gives_up() {
        let dir = tempfile::tempdir().unwrap();
        let path = dir.path().join("lock");
        let held = Lock::acquire(&path, Duration::ZERO).unwrap();
        let error = Lock::acquire(&path, Duration::from_millis(5)).unwrap_err();
        assert_eq!(Problem::describe(&error).kind, "busy");
        drop(held);
        assert!(Lock::acquire(&path, Duration::from_secs(10)).is_ok());
    }
}
