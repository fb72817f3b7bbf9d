//! Reads text in the encodings that people save, and writes files atomically.

use std::borrow::Cow;
use std::io::{self, Read, Write};
use std::path::Path;

use anyhow::{Context, Result};
use fs_err as fs;
use tempfile::NamedTempFile;

use crate::{Problem, links};

/// Bytes as text: UTF-8, or what a byte order mark says. The mark is dropped.
pub fn decode(bytes: &[u8]) -> Cow<'_, str> {
    encoding_rs::UTF_8.decode(bytes).0
}

/// Reads all of `source`, refusing more than `limit` bytes. `what` names it in the error.
pub fn read_limited(source: impl Read, limit: u64, what: impl std::fmt::Display) -> Result<Vec<u8>> {
    let mut bytes = Vec::with_capacity(limit.min(16 << 10) as usize);
    source.take(limit + 1).read_to_end(&mut bytes)?;
    if bytes.len() as u64 > limit {
        let message = format!("{what} is larger than {}", indicatif::BinaryBytes(limit));
        return Err(Problem::new("tooLarge", message).hint("make it smaller, or split it").into());
    }
    // A caller may keep thousands of small files in memory.
    bytes.shrink_to_fit();
    Ok(bytes)
}

/// The text of a file of at most `limit` bytes, or `None` if there is no such file. A broken link is an error.
pub fn read_text(path: &Path, limit: u64) -> Result<Option<String>> {
    match fs::File::open(path) {
        Ok(file) => Ok(Some(decode(&read_limited(file, limit, path.display())?).into_owned())),
        Err(error) => {
            links::exists(path)?;
            let is_absent = matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory);
            if is_absent { Ok(None) } else { Err(error.into()) }
        }
    }
}

/// The durability and permissions of a written file.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum WriteMode {
    /// The user's data: on disk before the call returns, with the permissions that the file had.
    Durable,
    /// As `Durable`, and only the user can read it.
    Secret,
    /// A cache: only the user can read it, and a power cut may lose it.
    Disposable,
}

/// As [`write_atomic`], for the user's own settings and state: a link stays, and its target is replaced.
pub fn write_through_link(path: &Path, bytes: &[u8], mode: WriteMode) -> Result<()> {
    write_atomic(&links::destination(path)?, bytes, mode)
}

/// Replaces `path` with `bytes` in one step, creating its folder if needed. A link at `path` is not followed.
pub fn write_atomic(path: &Path, bytes: &[u8], mode: WriteMode) -> Result<()> {
    write_atomic_with(path, mode, |file| file.write_all(bytes))
}

/// As [`write_atomic`], with what `content` writes.
pub fn write_atomic_with(
    path: &Path,
    mode: WriteMode,
    content: impl FnOnce(&mut dyn Write) -> io::Result<()>,
) -> Result<()> {
    let write = || -> io::Result<()> {
        let dir = path.parent().unwrap_or(Path::new("."));
        fs::create_dir_all(dir)?;
        let file = temporary(dir, mode)?;
        if mode != WriteMode::Disposable {
            inherit_access(file.as_file(), path, mode)?;
        }
        let mut file = io::BufWriter::with_capacity(64 << 10, file);
        content(&mut file)?;
        let file = file.into_inner()?;
        if mode == WriteMode::Disposable {
            file.persist(path)?;
            return Ok(());
        }
        file.as_file().sync_all()?;
        file.persist(path)?;
        sync_dir(dir)
    };
    write().with_context(|| format!("cannot write {}", path.display()))
}

#[cfg_attr(not(unix), expect(unused_mut, unused_variables))]
fn temporary(dir: &Path, mode: WriteMode) -> io::Result<NamedTempFile> {
    let mut builder = tempfile::Builder::new();
    #[cfg(unix)]
    if mode == WriteMode::Durable {
        builder.permissions(std::os::unix::fs::PermissionsExt::from_mode(0o666));
    }
    builder.tempfile_in(dir)
}

/// Gives `new` the owner and permissions of the file at `old`, if there is one, as far as `mode` allows.
#[cfg_attr(not(unix), expect(unused_variables))]
pub fn inherit_access(new: &std::fs::File, old: &Path, mode: WriteMode) -> io::Result<()> {
    #[cfg(unix)]
    if let Some(old) = old.symlink_metadata().ok().filter(std::fs::Metadata::is_file) {
        use std::os::unix::fs::{MetadataExt, PermissionsExt, fchown};
        // Only root may change a file's owner, but anyone may set a group that they are in.
        let _ = fchown(new, Some(old.uid()), Some(old.gid())).or_else(|_| fchown(new, None, Some(old.gid())));
        let bits = old.mode() & if mode == WriteMode::Durable { 0o777 } else { 0o700 };
        // A file system without modes may refuse to set one, so skip the call if the modes are already equal.
        if new.metadata()?.mode() != old.mode() {
            new.set_permissions(PermissionsExt::from_mode(bits))?;
        }
    }
    Ok(())
}

/// Makes a folder, and any above it, that only the user can enter.
pub fn create_private_dir(dir: &Path) -> Result<()> {
    let mut builder = std::fs::DirBuilder::new();
    #[cfg(unix)]
    std::os::unix::fs::DirBuilderExt::mode(&mut builder, 0o700);
    builder.recursive(true).create(dir).with_context(|| format!("cannot create {}", dir.display()))
}

/// Removes a file or a folder, if it is there. Another process may be removing it too.
pub fn remove(path: &Path) -> Result<()> {
    let Ok(metadata) = path.symlink_metadata() else { return Ok(()) };
    match if metadata.is_dir() { fs::remove_dir_all(path) } else { fs::remove_file(path) } {
        Err(error) if error.kind() != io::ErrorKind::NotFound => Err(error.into()),
        _ => Ok(()),
    }
}

/// Makes the renames in a folder durable. Windows has no such call.
pub fn sync_dir(dir: &Path) -> io::Result<()> {
    if cfg!(unix) { fs::File::open(dir)?.sync_all() } else { Ok(()) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_reads_the_same_with_any_byte_order_mark() {
        for bytes in [&b"a"[..], b"\xEF\xBB\xBFa", b"\xFF\xFEa\0"] {
            assert_eq!(decode(bytes), "a");
        }
    }

    #[test]
    fn a_write_replaces_the_file_and_leaves_nothing_else() {
        let dir = tempfile::tempdir().unwrap();
        let path = dir.path().join("new/file");
        assert_eq!(read_text(&path, 3).unwrap(), None);
        write_atomic(&path, b"first", WriteMode::Durable).unwrap();
        assert_eq!(Problem::describe(&read_text(&path, 3).unwrap_err()).kind, "tooLarge");
        write_atomic(&path, b"two", WriteMode::Disposable).unwrap();
        assert_eq!(read_text(&path, 3).unwrap().unwrap(), "two");
        assert_eq!(fs::read_dir(dir.path().join("new")).unwrap().count(), 1);
    }
}
