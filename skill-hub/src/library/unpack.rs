//! Unpacks an untrusted tar archive, within size limits and with no path or link that leaves the folder.

use std::io::{self, Read};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use fs_err as fs;
use shared::folder::Folder;
use shared::{Problem, error};
use tar::EntryType;

pub const SIZE_LIMIT: u64 = 8 << 30;
const FILE_LIMIT: u64 = 256 << 20;
const ENTRY_LIMIT: usize = 2_000_000;
/// An entry's name and other headers are held in memory, so their size is limited.
const HEADER_LIMIT: u64 = 1 << 20;
/// Linux's own limit on a path. Folders are made through handles, so the system would not enforce it.
const PATH_LIMIT: usize = 4096;
/// Symbolic links are held in memory until all files are written, so their total size is limited too.
const LINKS_LIMIT: usize = 32 << 20;

/// A reader that fails after `allowance` bytes, which [`unpack`] resets for each entry that it accepts.
struct LimitedReader<'a, R> {
    source: R,
    allowance: &'a std::cell::Cell<u64>,
}

impl<R: Read> Read for LimitedReader<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let read = self.source.read(buffer)?;
        // An archive ends with blocks of zeroes, so one that just stops was cut short.
        if read == 0 && !buffer.is_empty() {
            return Err(io::Error::other("the archive is cut short"));
        }
        let left = self.allowance.get().checked_sub(read as u64);
        self.allowance.set(left.ok_or_else(|| io::Error::other("a header is larger than 1 MiB"))?);
        Ok(read)
    }
}

#[expect(clippy::needless_pass_by_value, reason = "it is given to `map_err`")]
pub fn unreadable(error: io::Error) -> Problem {
    Problem::new("badArchive", error.to_string())
        .hint("check that the source is a whole, valid package or repository")
}

/// Unpacks a tar stream of at most `limit` bytes into the new folder `into`, dropping `strip`
/// leading parts of each path, which all must share.
pub fn unpack(archive: impl Read, strip: usize, limit: u64, into: &Path) -> Result<()> {
    fs::create_dir_all(into)?;
    let (root, allowance) = (Folder::trusted(into)?, std::cell::Cell::new(HEADER_LIMIT));
    let source = io::BufReader::with_capacity(1 << 16, archive);
    let mut archive = tar::Archive::new(LimitedReader { source, allowance: &allowance });
    let (mut links, mut link_bytes, mut top) = (Vec::new(), 0, None);
    let refuse = |kind, why: String| {
        Err(Problem::new(kind, why).hint("get a copy yourself, and add its folder as a library").into())
    };
    for (count, entry) in archive.entries().map_err(unreadable)?.enumerate() {
        let mut entry = entry.map_err(unreadable)?;
        if entry.size() > FILE_LIMIT {
            return refuse("tooLarge", "it holds a file over 256 MiB".into());
        }
        // The limit is on the position in the stream, which includes headers, since a decompression bomb can
        // be made of headers as well as of files.
        if entry.raw_file_position() + entry.size() > limit {
            return refuse("tooLarge", format!("it unpacks to more than {}", indicatif::BinaryBytes(limit)));
        }
        if count == ENTRY_LIMIT || link_bytes > LINKS_LIMIT {
            return refuse("tooLarge", "it holds over 2,000,000 entries, or over 32 MiB of links".into());
        }
        let target_bytes = entry.link_name_bytes().map_or(0, |name| name.len());
        if entry.path_bytes().len().max(target_bytes) > PATH_LIMIT {
            return refuse("tooLarge", "it holds a path over 4,096 bytes".into());
        }
        allowance.set(entry.size() + HEADER_LIMIT);
        let path = entry.path()?;
        let (start, relative): (PathBuf, PathBuf) =
            (path.iter().take(strip).collect(), path.iter().skip(strip).collect());
        if !relative.as_os_str().is_empty() && *top.get_or_insert_with(|| start.clone()) != start {
            return refuse("badArchive", "it is no package: its files are not all in one folder".into());
        }
        match entry.header().entry_type() {
            _ if relative.as_os_str().is_empty() => {}
            EntryType::Regular => {
                let executable = entry.header().mode().is_ok_and(|mode| mode & 0o111 != 0);
                let create = || root.new_file(&relative, if executable { 0o777 } else { 0o666 });
                let mut file = match create() {
                    // Of two entries with one name the later wins, as with tar itself.
                    Err(error) if error::io_kind(&error) == Some(io::ErrorKind::AlreadyExists) => {
                        root.remove_file(&relative).and_then(|()| create())?
                    }
                    file => file?,
                };
                io::copy(&mut entry, &mut file)
                    .with_context(|| format!("cannot unpack {}", relative.display()))?;
            }
            // tar stores a second name of a file this way.
            EntryType::Link => {
                let first: PathBuf = entry.link_name()?.unwrap_or_default().iter().skip(strip).collect();
                root.hard_link(&first, &relative)?;
            }
            EntryType::Symlink => {
                link_bytes += entry.path_bytes().len() + target_bytes;
                links.extend(entry.link_name()?.map(|target| (relative, target.into_owned())));
            }
            _ => {}
        }
    }
    link_inside(&root, &links)
}

/// Makes the links last, so that no file is written through one, and keeps those that stay inside
/// wherever the folder is moved: relative, with `..` only at the start and not above the root.
fn link_inside(root: &Folder, links: &[(PathBuf, PathBuf)]) -> Result<()> {
    use std::path::Component::{CurDir, Normal, ParentDir};
    for (relative, target) in links {
        let parts: Vec<_> = target.components().filter(|part| *part != CurDir).collect();
        let up = parts.iter().take_while(|part| **part == ParentDir).count();
        let depth = relative.components().filter(|part| *part != CurDir).count();
        if up < depth && parts[up..].iter().all(|part| matches!(part, Normal(_))) {
            match root.symlink(target, relative) {
                // A link whose own path is unsafe is left out too.
                Err(error) if error.is::<Problem>() => {}
                made => made?,
            }
        }
    }
    Ok(())
}
