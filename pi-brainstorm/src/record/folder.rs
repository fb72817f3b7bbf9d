//! A folder held open, whose files are reached by name and never through a link.
//!
//! Checking a path and then opening it leaves a moment in which it can change. Here the open is
//! the check: it starts from the folder's handle, and the system refuses to follow a link.

use std::io::{self, BufWriter, ErrorKind, Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};
use cap_fs_ext::{DirExt, FollowSymlinks, OpenOptionsFollowExt, OpenOptionsSyncExt};
use cap_std::fs::{Dir, OpenOptions};
use shared::lock::Lock;
use shared::{Problem, error, files};

/// No file of a meeting may be larger.
pub const LARGEST_FILE: u64 = 1 << 30;

#[derive(Debug)]
pub struct Folder {
    dir: Dir,
    path: PathBuf,
}

/// Whether a write waits for the disk.
#[derive(Clone, Copy, PartialEq)]
pub enum Durability {
    Durable,
    Buffered,
}

/// `None` in place of "not found".
fn optional<T>(result: Result<T>) -> Result<Option<T>> {
    match result {
        Err(error) if error::io_kind(&error) == Some(ErrorKind::NotFound) => Ok(None),
        other => other.map(Some),
    }
}

impl Folder {
    /// Opens a folder that the user named, and so trusts.
    pub fn trusted(path: &Path) -> Result<Self> {
        let dir = Dir::open_ambient_dir(path, cap_std::ambient_authority());
        Ok(Self { dir: dir.with_context(|| format!("cannot open {}", path.display()))?, path: path.into() })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Names the path in an error, and says so plainly if a link was the cause.
    fn explain<T>(&self, name: &str, result: io::Result<T>) -> Result<T> {
        result.map_err(|error| {
            let path = self.path.join(name);
            if self.dir.symlink_metadata(name).is_ok_and(|about| about.is_symlink()) {
                let problem = Problem::new("unsafePath", format!("{} is a link", path.display()));
                return problem.hint("replace the link with a real file or folder").into();
            }
            anyhow::Error::from(error).context(format!("cannot use {}", path.display()))
        })
    }

    pub fn child(&self, name: &str) -> Result<Option<Self>> {
        let dir = optional(self.explain(name, self.dir.open_dir_nofollow(name)))?;
        Ok(dir.map(|dir| Self { dir, path: self.path.join(name) }))
    }

    /// The folder `name`, created if it is missing.
    pub fn ensure_child(&self, name: &str) -> Result<Self> {
        match self.dir.create_dir(name) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => {}
            other => self.explain(name, other)?,
        }
        self.child(name)?.with_context(|| format!("{} vanished", self.path.join(name).display()))
    }

    pub fn names(&self) -> Result<Vec<String>> {
        let entries = self.explain(".", self.dir.entries())?;
        Ok(entries.filter_map(|entry| entry.ok()?.file_name().into_string().ok()).collect())
    }

    pub fn has(&self, name: &str) -> bool {
        self.dir.symlink_metadata(name).is_ok()
    }

    /// The folder's own modification time, which changes with every file added or removed.
    pub fn changed(&self) -> Option<std::time::SystemTime> {
        Some(self.dir.dir_metadata().ok()?.modified().ok()?.into_std())
    }

    /// Opens a regular file. A pipe in its place is refused rather than waited for.
    pub fn open(&self, name: &str, options: &mut OpenOptions) -> Result<std::fs::File> {
        let file = self.dir.open_with(name, options.follow(FollowSymlinks::No).nonblock(true));
        let file = self.explain(name, file)?.into_std();
        if !file.metadata()?.is_file() {
            let message = format!("{} is not a regular file", self.path.join(name).display());
            return Err(Problem::new("unsafePath", message).hint("move it out of the meeting").into());
        }
        Ok(file)
    }

    pub fn reader(&self, name: &str) -> Result<Option<std::fs::File>> {
        optional(self.open(name, OpenOptions::new().read(true)))
    }

    pub fn about(&self, name: &str) -> Result<Option<std::fs::Metadata>> {
        Ok(self.reader(name)?.map(|file| file.metadata()).transpose()?)
    }

    pub fn read(&self, name: &str) -> Result<Option<String>> {
        self.tail(name, u64::MAX)
    }

    /// The whole lines among the last `bytes` of a file.
    pub fn tail(&self, name: &str, bytes: u64) -> Result<Option<String>> {
        let Some(mut file) = self.reader(name)? else { return Ok(None) };
        let length = file.metadata()?.len();
        if length > LARGEST_FILE {
            let message = format!("{} is larger than 1 GiB", self.path.join(name).display());
            return Err(Problem::new("tooLarge", message).hint("move it out of the meeting").into());
        }
        let (start, wanted) = (length.saturating_sub(bytes), length.min(bytes));
        if start > 0 {
            file.seek(SeekFrom::Start(start))?;
        }
        let mut read = Vec::with_capacity(wanted as usize);
        self.explain(name, file.take(wanted).read_to_end(&mut read))?;
        let text = files::decode(&read);
        Ok(Some(if start == 0 {
            text.into_owned()
        } else {
            text.split_once('\n').unwrap_or_default().1.into()
        }))
    }

    pub fn lock(&self, name: &str, patience: Duration) -> Result<Lock> {
        let file = self.open(name, OpenOptions::new().read(true).write(true).create(true))?;
        Lock::hold(file, &self.path.join(name), patience)
    }

    /// Whether some process holds the lock `name`. Creates nothing.
    pub fn is_locked(&self, name: &str) -> bool {
        self.open(name, OpenOptions::new().read(true)).is_ok_and(|file| file.try_lock_shared().is_err())
    }

    /// Adds whole lines. A last line that a crash left unfinished is ended first, and so stays apart.
    pub fn append(&self, name: &str, text: &str, keep: Durability) -> Result<()> {
        let mut file = self.open(name, OpenOptions::new().read(true).append(true).create(true))?;
        let mut last = [b'\n'];
        if file.seek(SeekFrom::End(-1)).is_ok() {
            file.read_exact(&mut last)?;
        }
        let text = if last == [b'\n'] { text.into() } else { format!("\n{text}") };
        self.explain(name, file.write_all(text.as_bytes()))?;
        if keep == Durability::Durable { self.explain(name, file.sync_data()) } else { Ok(()) }
    }

    /// Writes a file under a temporary name. Callers hold the lock that guards the real name, so
    /// one fixed name serves, and what a killed writer left is cleared by the next.
    fn stage(&self, temporary: &str, content: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result<()> {
        let _ = self.dir.remove_file(temporary);
        let file = self.open(temporary, OpenOptions::new().write(true).create_new(true))?;
        let mut out = BufWriter::with_capacity(64 << 10, file);
        self.explain(temporary, content(&mut out).and_then(|()| out.into_inner()?.sync_data()))
    }

    /// Replaces `name` in one step: a reader sees the old text or the new.
    pub fn replace(&self, name: &str, pieces: impl IntoIterator<Item = impl AsRef<str>>) -> Result<()> {
        self.about(name)?;
        let temporary = format!(".{name}.tmp");
        self.stage(&temporary, |out| {
            pieces.into_iter().try_for_each(|piece| out.write_all(piece.as_ref().as_bytes()))
        })?;
        self.rename(&temporary, name)
    }

    /// As [`Self::replace`], for a file in which counts and times move on. While only digits change,
    /// any mix of the old text and the new is well formed, so it is written in place, without a sync.
    pub fn update(&self, name: &str, text: &str) -> Result<()> {
        let Ok(mut file) = self.open(name, OpenOptions::new().read(true).write(true)) else {
            return self.replace(name, [text]);
        };
        let mut old = Vec::new();
        (&file).take(text.len() as u64 + 1).read_to_end(&mut old)?;
        let alike = |(old, new): (&u8, u8)| *old == new || (old.is_ascii_digit() && new.is_ascii_digit());
        if old.len() != text.len() || !old.iter().zip(text.bytes()).all(alike) {
            return self.replace(name, [text]);
        }
        self.explain(name, file.rewind().and_then(|()| file.write_all(text.as_bytes())))
    }

    /// Creates `name` whole, and only if nothing has that name.
    pub fn create(&self, name: &str, mut content: impl Read) -> Result<()> {
        const TEMPORARY: &str = ".new.tmp";
        self.stage(TEMPORARY, |out| io::copy(&mut content, out).map(drop))?;
        match self.dir.hard_link(TEMPORARY, &self.dir, name) {
            // FAT and some network drives have no hard links.
            Err(_) if !self.has(name) => self.rename(TEMPORARY, name)?,
            linked => self.explain(name, self.dir.remove_file(TEMPORARY).and(linked))?,
        }
        self.sync()
    }

    /// Leaves a file, or with `.` this folder, to its owner alone. On Windows the folder's own rules apply.
    #[cfg_attr(not(unix), expect(unused_variables))]
    pub fn make_private(&self, name: &str) -> Result<()> {
        #[cfg(unix)]
        {
            use std::os::unix::fs::PermissionsExt;
            let file = match name {
                "." => self.explain(name, self.dir.open(name))?.into_std(),
                _ => self.open(name, OpenOptions::new().read(true))?,
            };
            let mode = file.metadata()?.permissions().mode();
            // FAT and some network drives have no permissions to set.
            let _ = file.set_permissions(std::fs::Permissions::from_mode(mode & !0o077));
        }
        Ok(())
    }

    /// Creates a file that is private before anything is written to it.
    pub fn create_private(&self, name: &str, text: &str) -> Result<()> {
        let mut options = OpenOptions::new();
        #[cfg(unix)]
        cap_std::fs::OpenOptionsExt::mode(&mut options, 0o600);
        let mut file = self.open(name, options.write(true).create_new(true))?;
        self.explain(name, file.write_all(text.as_bytes()).and_then(|()| file.sync_data()))
    }

    pub fn rename(&self, from: &str, to: &str) -> Result<()> {
        self.explain(to, self.dir.rename(from, &self.dir, to))
    }

    pub fn remove_tree(&self, name: &str) -> Result<()> {
        self.explain(name, self.dir.remove_dir_all(name))
    }

    /// Makes the folder's names durable. Windows has no such call.
    pub fn sync(&self) -> Result<()> {
        if cfg!(unix) { self.explain(".", self.dir.open(".").and_then(|dir| dir.sync_all())) } else { Ok(()) }
    }
}
