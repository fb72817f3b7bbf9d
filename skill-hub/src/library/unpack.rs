//! Unpacks an untrusted archive, within size limits and with no path or link that leaves the folder.

use std::io::{self, Read};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use fs_err as fs;
use shared::folder::Folder;
use shared::{Problem, error};
use tar::EntryType;

use crate::skill::{self, Skill};

pub const SIZE_LIMIT: u64 = 8 << 30;
pub const FILE_LIMIT: u64 = 256 << 20;
/// An archive on disk is read into memory.
pub const ARCHIVE_LIMIT: u64 = 1 << 30;
/// An archive may unpack to this many times its size, or to `SMALL_ARCHIVE`. Text shrinks about five times.
const EXPANSION: u64 = 100;
const SMALL_ARCHIVE: u64 = 300 << 20;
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
fn unreadable(error: io::Error) -> Problem {
    Problem::new("badArchive", error.to_string())
        .hint("check that the source is a whole, valid archive or repository")
}

/// How much an archive of `size` bytes may unpack to.
fn limit_for(size: u64) -> u64 {
    size.saturating_mul(EXPANSION).clamp(SMALL_ARCHIVE, SIZE_LIMIT)
}

/// The folder that an archive of any format is unpacked into, with the limits on its entries.
struct Unpacker {
    root: Folder,
    limit: u64,
    entries: usize,
    links: Vec<(PathBuf, PathBuf)>,
    link_bytes: usize,
}

impl Unpacker {
    fn new(into: &Path, limit: u64) -> Result<Self> {
        fs::create_dir_all(into)?;
        Ok(Self { root: Folder::trusted(into)?, limit, entries: 0, links: Vec::new(), link_bytes: 0 })
    }

    /// Counts an entry of `size` bytes that starts `position` bytes into the unpacked stream.
    fn admit(&mut self, position: u64, size: u64, path_bytes: usize) -> Result<(), Problem> {
        self.entries += 1;
        let why = if size > FILE_LIMIT {
            "it holds a file over 256 MiB".into()
        } else if position + size > self.limit {
            format!("it unpacks to more than {}", indicatif::BinaryBytes(self.limit))
        } else if self.entries > ENTRY_LIMIT || self.link_bytes > LINKS_LIMIT {
            "it holds over 2,000,000 entries, or over 32 MiB of links".into()
        } else if path_bytes > PATH_LIMIT {
            "it holds a path over 4,096 bytes".into()
        } else {
            return Ok(());
        };
        Err(Problem::new("tooLarge", why).hint("get a copy yourself, and add its folder as a library"))
    }

    fn file(&self, relative: &Path, mode: u32, mut content: impl Read) -> Result<u64> {
        let create = || self.root.new_file(relative, if mode & 0o111 == 0 { 0o666 } else { 0o777 });
        let mut file = match create() {
            // Of two entries with one name the later wins, as with tar itself.
            Err(error) if error::io_kind(&error) == Some(io::ErrorKind::AlreadyExists) => {
                self.root.remove_file(relative).and_then(|()| create())?
            }
            file => file?,
        };
        io::copy(&mut content, &mut file).with_context(|| format!("cannot unpack {}", relative.display()))
    }

    fn link(&mut self, relative: PathBuf, target: PathBuf) {
        self.link_bytes += relative.as_os_str().len() + target.as_os_str().len();
        self.links.push((relative, target));
    }
}

/// Unpacks a tar stream of at most `limit` bytes into the new folder `into`, and gives the size of its files.
pub fn unpack(archive: impl Read, limit: u64, into: &Path) -> Result<u64> {
    let (mut out, allowance) = (Unpacker::new(into, limit)?, std::cell::Cell::new(HEADER_LIMIT));
    let source = io::BufReader::with_capacity(1 << 16, archive);
    let mut archive = tar::Archive::new(LimitedReader { source, allowance: &allowance });
    let mut size = 0;
    for entry in archive.entries().map_err(unreadable)? {
        let mut entry = entry.map_err(unreadable)?;
        let path_bytes = entry.path_bytes().len().max(entry.link_name_bytes().map_or(0, |name| name.len()));
        // The limit is on the position in the stream, which includes headers, since a decompression bomb can
        // be made of headers as well as of files.
        out.admit(entry.raw_file_position(), entry.size(), path_bytes)?;
        allowance.set(entry.size() + HEADER_LIMIT);
        let relative = entry.path()?.into_owned();
        match entry.header().entry_type() {
            EntryType::Regular => {
                size += out.file(&relative, entry.header().mode().unwrap_or(0), &mut entry)?;
            }
            // tar stores a second name of a file this way.
            EntryType::Link => {
                out.root.hard_link(&entry.link_name()?.unwrap_or_default(), &relative)?;
            }
            EntryType::Symlink => {
                if let Some(target) = entry.link_name()? {
                    out.link(relative, target.into_owned());
                }
            }
            _ => {}
        }
    }
    link_inside(&out.root, &out.links).map(|()| size)
}

/// As [`unpack`], for a compressed stream.
fn gzipped(archive: impl Read, limit: u64, into: &Path) -> Result<u64> {
    let mut archive = flate2::read::MultiGzDecoder::new(archive);
    let size = unpack(&mut archive, limit, into)?;
    // The checksum follows the last entry, and is the only sign of a damaged byte. Padding may follow it.
    match io::copy(&mut archive.take(1 << 20), &mut io::sink()) {
        Err(error) if error.to_string().contains("checksum") => Err(unreadable(error).into()),
        _ => Ok(size),
    }
}

fn unzip(bytes: &[u8], limit: u64, into: &Path) -> Result<u64> {
    let mut archive =
        zip::ZipArchive::new(io::Cursor::new(bytes)).map_err(|error| unreadable(error.into()))?;
    let (mut out, mut size) = (Unpacker::new(into, limit)?, 0);
    for at in 0..archive.len() {
        let entry = archive.by_index(at).map_err(|error| unreadable(error.into()))?;
        // Windows PowerShell writes backslashes.
        let name = entry.name().map_err(|error| unreadable(error.into()))?.replace('\\', "/");
        let (stated, mode, is_link) = (entry.size(), entry.unix_mode().unwrap_or(0), entry.is_symlink());
        out.admit(size, stated, name.len().max(if is_link { stated as usize } else { 0 }))?;
        size += stated;
        if name.ends_with('/') || name.starts_with("__MACOSX/") {
            continue;
        }
        // An entry may hold more than it states, so no more than that is read.
        let mut content = Vec::new();
        entry.take(stated + 1).read_to_end(&mut content).map_err(unreadable)?;
        ensure!(
            content.len() as u64 == stated,
            unreadable(io::Error::other("an entry is not of its stated size"))
        );
        if is_link {
            out.link(name.into(), String::from_utf8_lossy(&content).into_owned().into());
        } else {
            out.file(name.as_ref(), mode, &content[..])?;
        }
    }
    link_inside(&out.root, &out.links).map(|()| size)
}

/// Puts a zip, a tar or a lone skill file in the new folder `into`, and gives its unpacked size. An archive's
/// one top folder is dropped.
pub fn by_content(bytes: &[u8], into: &Path) -> Result<u64> {
    let (whole, limit) = (into.with_extension("whole"), limit_for(bytes.len() as u64));
    let size = match bytes {
        [b'P', b'K', 3 | 5, 4 | 6, ..] => unzip(bytes, limit, &whole)?,
        [0x1f, 0x8b, ..] => gzipped(bytes, limit, &whole)?,
        _ if bytes.get(257..262) == Some(b"ustar") => unpack(bytes, limit, &whole)?,
        _ => {
            Skill::parse(&skill::text(bytes), Path::new("")).map_err(|why| {
                Problem::new(
                    "badArchive",
                    format!("it is no archive, no index of skills, and no skill file ({why})"),
                )
                .hint("give the file itself, and not a page that shows it")
            })?;
            Unpacker::new(&whole, limit)?.file(skill::FILE_NAME.as_ref(), 0, bytes)?
        }
    };
    let mut entries: Vec<_> = fs::read_dir(&whole)?.collect::<Result<_, _>>()?;
    entries.retain(|entry| entry.file_name() != ".DS_Store");
    match &entries[..] {
        [top] if top.file_type()?.is_dir() => {
            remove_links_above(&top.path())?;
            fs::rename(top.path(), into)?;
            fs::remove_dir_all(whole)?;
        }
        _ => fs::rename(whole, into)?,
    }
    Ok(size)
}

/// Removes the links below `dir` that lead through the folder above it, since `dir` is about to become the top.
fn remove_links_above(dir: &Path) -> io::Result<()> {
    let climbs_out = |link: &walkdir::DirEntry| {
        link.path()
            .read_link()
            .is_ok_and(|target| target.iter().filter(|part| *part == "..").count() >= link.depth())
    };
    let links = walkdir::WalkDir::new(dir).into_iter().flatten().filter(walkdir::DirEntry::path_is_symlink);
    links.filter(climbs_out).try_for_each(|link| fs::remove_file(link.path()))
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
