//! Reading text as people save it, and writing so that a reader sees all or nothing.

use std::borrow::Cow;
use std::io::{self, Read, Write};
use std::path::Path;

use anyhow::{Context, Result};
use fs_err as fs;
use tempfile::NamedTempFile;

use crate::Problem;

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
    // A caller may keep thousands of small ones.
    bytes.shrink_to_fit();
    Ok(bytes)
}

/// The text of a file of at most `limit` bytes, or `None` if there is no such file.
pub fn read_text(path: &Path, limit: u64) -> Result<Option<String>> {
    match fs::File::open(path) {
        Ok(file) => Ok(Some(decode(&read_limited(file, limit, path.display())?).into_owned())),
        Err(error) if matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory) => {
            Ok(None)
        }
        Err(error) => Err(error.into()),
    }
}

/// How much care a written file needs.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Care {
    /// The user's data: on disk before the call returns, with ordinary permissions.
    Durable,
    /// As `Durable`, and only the user can read it.
    Secret,
    /// A cache: only the user can read it, and a power cut may lose it.
    Disposable,
}

/// Replaces `path` with `bytes` in one step, creating its folder if needed.
pub fn write_atomic(path: &Path, bytes: &[u8], care: Care) -> Result<()> {
    write_atomic_with(path, care, |file| file.write_all(bytes))
}

/// As [`write_atomic`], with what `content` writes.
pub fn write_atomic_with(
    path: &Path,
    care: Care,
    content: impl FnOnce(&mut dyn Write) -> io::Result<()>,
) -> Result<()> {
    let write = || -> io::Result<()> {
        let dir = path.parent().unwrap_or(Path::new("."));
        fs::create_dir_all(dir)?;
        let mut file = io::BufWriter::with_capacity(64 << 10, temporary(dir, care)?);
        content(&mut file)?;
        let file = file.into_inner()?;
        if care == Care::Disposable {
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
fn temporary(dir: &Path, care: Care) -> io::Result<NamedTempFile> {
    let mut builder = tempfile::Builder::new();
    #[cfg(unix)]
    if care == Care::Durable {
        builder.permissions(std::os::unix::fs::PermissionsExt::from_mode(0o666));
    }
    builder.tempfile_in(dir)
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
        write_atomic(&path, b"first", Care::Durable).unwrap();
        assert_eq!(Problem::describe(&read_text(&path, 3).unwrap_err()).kind, "tooLarge");
        write_atomic(&path, b"two", Care::Disposable).unwrap();
        assert_eq!(read_text(&path, 3).unwrap().unwrap(), "two");
        assert_eq!(fs::read_dir(dir.path().join("new")).unwrap().count(), 1);
    }
}
