//! An open folder whose files are reached through its handle, never through `..` or a symbolic link.
//!
//! A path that is checked and then opened can change in between. Here the open is the check: it starts
//! from the folder's handle, and the system refuses to follow a link. Windows cannot move or delete a
//! folder that is open, so drop a [`Folder`] before doing either.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, BufWriter, ErrorKind, Read, Seek, SeekFrom, Write};
use std::path::{Component, Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};
use cap_fs_ext::{DirExt, FollowSymlinks, OpenOptionsFollowExt, OpenOptionsSyncExt};
use cap_std::fs::{Dir, OpenOptions};

use crate::files::{self, WriteMode};
use crate::lock::Lock;
use crate::{Problem, error};

/// The largest file that [`Folder::read`] and [`Folder::tail`] accept.
pub const LARGEST_FILE: u64 = 1 << 30;

/// A folder below which names and links may come from a stranger.
///
/// A `name` is one part of a path. A `relative` path may have several, and none of its folders may be a link.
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

/// Turns the error "not found" into `None`.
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

    /// Adds the path to an error, or reports a link if that was the cause.
    fn explain<T>(&self, name: impl AsRef<Path>, result: io::Result<T>) -> Result<T> {
        result.map_err(|error| {
            let path = self.path.join(&name);
            if self.dir.symlink_metadata(name).is_ok_and(|metadata| metadata.is_symlink()) {
                let problem = Problem::new("unsafePath", format!("{} is a link", path.display()));
                return problem.hint("replace the link with a real file or folder").into();
            }
            anyhow::Error::from(error).context(format!("cannot use {}", path.display()))
        })
    }

    /// Splits `relative`, which must lie strictly below this folder, into its folders and its last name.
    fn split<'a>(&self, relative: &'a Path) -> Result<(Vec<&'a OsStr>, &'a OsStr), Problem> {
        let parts = relative.components().filter(|part| *part != Component::CurDir);
        let names: Option<Vec<&OsStr>> =
            parts.map(|part| matches!(part, Component::Normal(_)).then(|| part.as_os_str())).collect();
        names.and_then(|mut names| names.pop().map(|last| (names, last))).ok_or_else(|| {
            let message = format!("\"{}\" is not a path inside {}", relative.display(), self.path.display());
            Problem::new("unsafePath", message).hint("use a relative path without `..`")
        })
    }

    /// Opens each of `names` from the one before it, with `step`.
    fn walk(&self, names: &[&OsStr], step: fn(&Self, &OsStr) -> Result<Self>) -> Result<Self> {
        let Some((first, rest)) = names.split_first() else {
            return Ok(Self { dir: self.dir.try_clone()?, path: self.path.clone() });
        };
        rest.iter().try_fold(step(self, first)?, |at, name| step(&at, name))
    }

    fn open_child(&self, name: impl AsRef<Path>) -> Result<Self> {
        Ok(Self { dir: self.explain(&name, self.dir.open_dir_nofollow(&name))?, path: self.path.join(name) })
    }

    /// The folder `name`, or `None` if nothing has that name.
    pub fn child(&self, name: &str) -> Result<Option<Self>> {
        optional(self.open_child(name))
    }

    /// The folder `name`, created if it is missing.
    pub fn ensure_child(&self, name: impl AsRef<Path>) -> Result<Self> {
        if let Some(child) = optional(self.open_child(&name))? {
            return Ok(child);
        }
        match self.dir.create_dir(&name) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => {}
            other => self.explain(&name, other)?,
        }
        self.open_child(name)
    }

    /// The folder at `relative`, or `None` if nothing or a file is there.
    pub fn descendant(&self, relative: impl AsRef<Path>) -> Result<Option<Self>> {
        let (folders, last) = self.split(relative.as_ref())?;
        match self.walk(&[folders, vec![last]].concat(), |at, name| at.open_child(name)) {
            Err(error) if error::io_kind(&error) == Some(ErrorKind::NotADirectory) => Ok(None),
            other => optional(other),
        }
    }

    /// The folder that holds `relative`, created if it is missing, and the name of `relative` in it.
    pub fn ensure_parent<'a>(&self, relative: &'a Path) -> Result<(Self, &'a OsStr)> {
        let (folders, last) = self.split(relative)?;
        Ok((self.walk(&folders, |at, name| at.ensure_child(name))?, last))
    }

    pub fn names(&self) -> Result<Vec<String>> {
        let entries = self.explain(".", self.dir.entries())?;
        Ok(entries.filter_map(|entry| entry.ok()?.file_name().into_string().ok()).collect())
    }

    /// Whether anything has this name, even a broken link.
    pub fn has(&self, name: impl AsRef<Path>) -> bool {
        self.dir.symlink_metadata(name).is_ok()
    }

    /// The folder's own modification time, which changes with every file added or removed.
    pub fn modified(&self) -> Option<std::time::SystemTime> {
        Some(self.dir.dir_metadata().ok()?.modified().ok()?.into_std())
    }

    /// Opens a regular file. A pipe in its place is refused rather than waited for.
    fn open(&self, name: &str, options: &mut OpenOptions) -> Result<File> {
        let file = self.dir.open_with(name, options.follow(FollowSymlinks::No).nonblock(true));
        let file = self.explain(name, file)?.into_std();
        if !file.metadata()?.is_file() {
            let message = format!("{} is not a regular file", self.path.join(name).display());
            return Err(Problem::new("unsafePath", message).hint("move it out of that folder").into());
        }
        Ok(file)
    }

    /// Whether the file `name` exists, even if it cannot be read. A link or a pipe in its place is an error.
    pub fn is_file(&self, name: &str) -> Result<bool> {
        let is_regular = self.dir.symlink_metadata(name).is_ok_and(|metadata| metadata.is_file());
        Ok(is_regular || self.reader(name)?.is_some())
    }

    pub fn reader(&self, name: &str) -> Result<Option<File>> {
        optional(self.open(name, OpenOptions::new().read(true)))
    }

    pub fn metadata(&self, name: &str) -> Result<Option<std::fs::Metadata>> {
        Ok(self.reader(name)?.map(|file| file.metadata()).transpose()?)
    }

    /// The bytes of a file of at most `limit` bytes.
    pub fn read_bytes(&self, name: &str, limit: u64) -> Result<Option<Vec<u8>>> {
        self.reader(name)?
            .map(|file| files::read_limited(file, limit, self.path.join(name).display()))
            .transpose()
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
            return Err(Problem::new("tooLarge", message).hint("move it out of that folder").into());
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

    pub fn lock(&self, name: &str, timeout: Duration) -> Result<Lock> {
        let file = self.open(name, OpenOptions::new().read(true).write(true).create(true))?;
        Lock::hold(file, &self.path.join(name), timeout)
    }

    /// Whether some process holds the lock `name`. Creates nothing.
    pub fn is_locked(&self, name: &str) -> bool {
        self.open(name, OpenOptions::new().read(true)).is_ok_and(|file| file.try_lock_shared().is_err())
    }

    /// Adds whole lines. A last line that a crash left unfinished is ended first, so that it spoils no new line.
    pub fn append(&self, name: &str, text: &str, durability: Durability) -> Result<()> {
        let mut file = self.open(name, OpenOptions::new().read(true).append(true).create(true))?;
        let mut last = [b'\n'];
        if file.seek(SeekFrom::End(-1)).is_ok() {
            file.read_exact(&mut last)?;
        }
        let text = if last == [b'\n'] { text.into() } else { format!("\n{text}") };
        self.explain(name, file.write_all(text.as_bytes()))?;
        if durability == Durability::Durable { self.explain(name, file.sync_data()) } else { Ok(()) }
    }

    /// Writes `bytes` over a file's content, in place and without a sync. A kill can leave the old end after them.
    pub fn overwrite(&self, name: &str, bytes: &[u8]) -> Result<()> {
        let mut file = self.open(name, OpenOptions::new().write(true).create(true))?;
        self.explain(name, file.write_all(bytes).and_then(|()| file.set_len(bytes.len() as u64)))
    }

    /// Opens a new file with the Unix `mode`, less the umask, and creates the folders above it.
    #[cfg_attr(not(unix), expect(unused_variables))]
    pub fn new_file(&self, relative: impl AsRef<Path>, mode: u32) -> Result<File> {
        let (parent, name) = self.ensure_parent(relative.as_ref())?;
        let mut options = OpenOptions::new();
        #[cfg(unix)]
        cap_std::fs::OpenOptionsExt::mode(&mut options, mode);
        let file =
            parent.dir.open_with(name, options.write(true).create_new(true).follow(FollowSymlinks::No));
        Ok(parent.explain(name, file)?.into_std())
    }

    /// As [`Self::new_file`], with `bytes` in the file and on disk.
    pub fn write_new(&self, relative: &str, mode: u32, bytes: &[u8]) -> Result<()> {
        let mut file = self.new_file(relative, mode)?;
        self.explain(relative, file.write_all(bytes).and_then(|()| file.sync_all()))
    }

    /// Callers hold the lock that guards the real name, so a fixed temporary name is safe, and the next
    /// writer clears what a killed one left.
    fn write_temporary(
        &self,
        name: &str,
        mode: WriteMode,
        content: impl FnOnce(&mut dyn Write) -> io::Result<()>,
    ) -> Result<()> {
        let _ = self.dir.remove_file(name);
        let file = self.new_file(name, if mode == WriteMode::Durable { 0o666 } else { 0o600 })?;
        let mut out = BufWriter::with_capacity(64 << 10, &file);
        self.explain(name, content(&mut out).and_then(|()| out.flush()))?;
        if mode == WriteMode::Disposable { Ok(()) } else { self.explain(name, file.sync_data()) }
    }

    /// Replaces `name` in one step: a reader sees the old text or the new. The caller must hold a lock.
    pub fn replace(&self, name: &str, pieces: impl IntoIterator<Item = impl AsRef<[u8]>>) -> Result<()> {
        self.replace_with(name, WriteMode::Durable, |out| {
            pieces.into_iter().try_for_each(|piece| out.write_all(piece.as_ref()))
        })
    }

    /// As [`Self::replace`], with what `content` writes. The old file's permissions are not kept.
    pub fn replace_with(
        &self,
        name: &str,
        mode: WriteMode,
        content: impl FnOnce(&mut dyn Write) -> io::Result<()>,
    ) -> Result<()> {
        self.is_file(name)?;
        let temporary = format!(".{name}.tmp");
        self.write_temporary(&temporary, mode, content)?;
        self.rename(&temporary, name)
    }

    /// As [`Self::replace`], for a file of counters and timestamps. If only digits change, any mix of the
    /// old text and the new is well formed, so the file is overwritten in place, without a sync.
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
        self.write_temporary(TEMPORARY, WriteMode::Durable, |out| io::copy(&mut content, out).map(drop))?;
        match self.dir.hard_link(TEMPORARY, &self.dir, name) {
            // FAT and some network drives have no hard links.
            Err(_) if !self.has(name) => self.rename(TEMPORARY, name)?,
            linked => self.explain(name, self.dir.remove_file(TEMPORARY).and(linked))?,
        }
        self.sync()
    }

    /// Lets only its owner use a file, or with `.` this folder. On Windows the inherited permissions stay.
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

    pub fn rename(&self, from: &str, to: &str) -> Result<()> {
        self.explain(to, self.dir.rename(from, &self.dir, to))
    }

    /// Moves the relative path `from` to `to` in `other`. If `from` is a link, the link itself moves.
    pub fn move_to(&self, from: impl AsRef<Path>, other: &Self, to: impl AsRef<Path>) -> Result<()> {
        let (from, to) = (from.as_ref(), to.as_ref());
        let ((source, old_name), (target, new_name)) = (self.ensure_parent(from)?, other.ensure_parent(to)?);
        source.dir.rename(old_name, &target.dir, new_name).with_context(|| {
            format!("cannot move {} to {}", self.path.join(from).display(), other.path.join(to).display())
        })
    }

    /// Gives the file at the relative path `existing` the second name `relative`.
    pub fn hard_link(&self, existing: &Path, relative: &Path) -> Result<()> {
        let ((source, old_name), (target, name)) =
            (self.ensure_parent(existing)?, self.ensure_parent(relative)?);
        target.explain(name, source.dir.hard_link(old_name, &target.dir, name))
    }

    /// Makes `relative` a symbolic link to `target`. Windows needs a privilege for that, and gets no link.
    #[cfg_attr(not(unix), expect(unused_variables))]
    pub fn symlink(&self, target: &Path, relative: &Path) -> Result<()> {
        let (parent, name) = self.ensure_parent(relative)?;
        #[cfg(unix)]
        parent.explain(name, parent.dir.symlink(target, name))?;
        Ok(())
    }

    pub fn remove_file(&self, name: impl AsRef<Path>) -> Result<()> {
        self.explain(&name, self.dir.remove_file(&name))
    }

    pub fn remove_tree(&self, name: &str) -> Result<()> {
        self.explain(name, self.dir.remove_dir_all(name))
    }

    /// Flushes the folder's list of names to disk. Windows has no such call.
    pub fn sync(&self) -> Result<()> {
        if cfg!(unix) { self.explain(".", self.dir.open(".").and_then(|dir| dir.sync_all())) } else { Ok(()) }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]
        #[test]
        fn an_accepted_path_is_strictly_below_the_root(relative in "[a./]{0,8}") {
            let root = tempfile::tempdir().unwrap();
            if let Ok((parent, name)) = Folder::trusted(root.path()).unwrap().ensure_parent(relative.as_ref()) {
                let path = parent.path().join(name);
                prop_assert!(path.starts_with(&root) && path != root.path());
                prop_assert!(path.components().all(|part| part != Component::ParentDir));
            }
        }
    }

    #[cfg(unix)]
    #[test]
    fn links_are_refused() {
        let dir = tempfile::tempdir().unwrap();
        let root = Folder::trusted(dir.path()).unwrap();
        root.write_new("./plain/file", 0o666, b"text").unwrap();
        root.symlink("plain".as_ref(), "link".as_ref()).unwrap();
        for refused in [
            root.write_new("link/new", 0o666, b""),
            root.descendant("link/below").map(drop),
            root.move_to("link/file", &root, "moved"),
            root.move_to("plain/file", &root, "link/moved"),
            root.hard_link("link/file".as_ref(), "second".as_ref()),
        ] {
            assert!(refused.unwrap_err().to_string().ends_with("is a link"));
        }
        assert_eq!(std::fs::read(dir.path().join("plain/file")).unwrap(), b"text");
        assert!(root.descendant("plain/file").unwrap().is_none());
    }
}
