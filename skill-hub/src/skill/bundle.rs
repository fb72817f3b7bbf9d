//! The files of a skill's folder, in memory: what gets installed, hashed, compared and merged.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::Result;
use fs_err as fs;
use sha2::{Digest, Sha256};
use shared::root::Root;
use shared::{Problem, files};
use walkdir::WalkDir;

/// What installing a skill's dependencies leaves in its folder. An update carries these over.
pub const DEPENDENCIES: [&str; 2] = ["node_modules", ".venv"];
/// What using a skill leaves in its folder. These are no edits, and are not copied.
pub(super) const BY_PRODUCTS: [&str; 4] = [DEPENDENCIES[0], DEPENDENCIES[1], "__pycache__", ".DS_Store"];

/// How much more of a folder may be read.
#[derive(Clone, Copy)]
pub(super) struct Room {
    pub bytes: u64,
    pub files: usize,
}

pub(super) const WHOLE_SKILL: Room = Room { bytes: 256 << 20, files: 20_000 };

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct File {
    pub bytes: Vec<u8>,
    pub executable: bool,
}

/// Each file's hash by its path, which has `/` for separators.
pub type Hashes = BTreeMap<String, String>;

#[derive(Debug, Default, Clone)]
pub struct Bundle {
    pub files: BTreeMap<String, File>,
    /// Links and other things that are not plain files, in an installed folder.
    pub others: Vec<String>,
}

impl File {
    pub fn is_text(&self) -> bool {
        !self.bytes.contains(&0) && str::from_utf8(&self.bytes).is_ok()
    }

    /// The bytes with LF for CRLF if they are text: a checkout on Windows is no edit.
    pub fn comparable(&self) -> Cow<'_, [u8]> {
        match str::from_utf8(&self.bytes) {
            Ok(text) if text.contains('\r') && !text.contains('\0') => {
                text.replace("\r\n", "\n").into_bytes().into()
            }
            _ => (&self.bytes).into(),
        }
    }

    pub fn hash(&self) -> String {
        hex::encode(Sha256::digest(self.comparable()))
    }
}

impl Bundle {
    /// An installed folder, or `None` if nothing is there. No link is followed.
    pub fn of_installed(dir: &Path) -> Result<Option<Self>> {
        let Ok(kind) = dir.symlink_metadata() else { return Ok(None) };
        let (mut bundle, mut room) = (Self::default(), WHOLE_SKILL);
        if !kind.is_dir() {
            bundle.others.push(".".into());
            return Ok(Some(bundle));
        }
        let wanted = |entry: &walkdir::DirEntry| !BY_PRODUCTS.iter().any(|name| entry.file_name() == *name);
        for entry in WalkDir::new(dir).min_depth(1).into_iter().filter_entry(wanted) {
            let entry = entry?;
            if entry.file_type().is_file() {
                bundle.read(dir, entry.path(), &mut room)?;
            } else if !entry.file_type().is_dir() {
                bundle.others.push(relative(dir, entry.path()));
            }
        }
        Ok(Some(bundle))
    }

    pub(super) fn read(&mut self, dir: &Path, path: &Path, room: &mut Room) -> Result<()> {
        let metadata = fs::metadata(path)?;
        refuse_past(metadata.len() > room.bytes || room.files == 0, dir)?;
        let mut bytes = Vec::with_capacity(metadata.len() as usize);
        fs::File::open(path)?.take(room.bytes).read_to_end(&mut bytes)?;
        *room = Room { bytes: room.bytes - bytes.len() as u64, files: room.files - 1 };
        self.files.insert(relative(dir, path), File { bytes, executable: mode::is_executable(&metadata) });
        Ok(())
    }

    /// Whether a file that is a program in `other` is not one here. Hashes leave modes out, as Windows has none.
    pub fn lacks_modes_of(&self, other: &Self) -> bool {
        self.files.iter().any(|(path, file)| {
            !file.executable && other.files.get(path).is_some_and(|theirs| theirs.executable)
        })
    }

    pub fn hashes(&self) -> Hashes {
        let others = self.others.iter().map(|path| (path.clone(), "not a file".into()));
        self.files.iter().map(|(path, file)| (path.clone(), file.hash())).chain(others).collect()
    }

    /// Writes the files into the new folder `dir`, durably.
    pub fn write(&self, dir: &Path) -> Result<()> {
        for (path, file) in &self.files {
            let path: PathBuf = Root::new(dir).join(path)?;
            fs::create_dir_all(path.parent().unwrap_or(dir))?;
            let mut out = mode::create(&path, file.executable)?;
            std::io::Write::write_all(&mut out, &file.bytes)?;
            out.sync_all()?;
        }
        Ok(files::sync_dir(dir)?)
    }
}

/// One hash for a whole folder.
pub fn digest(hashes: &Hashes) -> String {
    let listing =
        hashes.iter().fold(Sha256::new(), |sum, (path, hash)| sum.chain_update(format!("{hash}  {path}\n")));
    format!("sha256:{}", hex::encode(listing.finalize()))
}

/// `path` below `dir`, with `/` for separators.
pub fn relative(dir: &Path, path: &Path) -> String {
    path.strip_prefix(dir)
        .unwrap_or(path)
        .iter()
        .map(|part| part.to_string_lossy())
        .collect::<Vec<_>>()
        .join("/")
}

pub(super) fn refuse_past(too_much: bool, dir: &Path) -> Result<(), Problem> {
    if too_much {
        let message = format!("{} holds more than 256 MiB or 20,000 files", dir.display());
        return Err(
            Problem::new("tooLarge", message).hint("move what the skill does not need out of its folder")
        );
    }
    Ok(())
}

#[cfg(unix)]
pub mod mode {
    use std::os::unix::fs::PermissionsExt;

    use fs_err::os::unix::fs::OpenOptionsExt;

    pub fn is_executable(metadata: &std::fs::Metadata) -> bool {
        metadata.permissions().mode() & 0o111 != 0
    }

    pub fn create(path: &std::path::Path, executable: bool) -> std::io::Result<fs_err::File> {
        fs_err::OpenOptions::new()
            .write(true)
            .create_new(true)
            .mode(if executable { 0o777 } else { 0o666 })
            .open(path)
    }
}

#[cfg(not(unix))]
pub mod mode {
    pub fn is_executable(_: &std::fs::Metadata) -> bool {
        false
    }

    pub fn create(path: &std::path::Path, _executable: bool) -> std::io::Result<fs_err::File> {
        fs_err::File::create_new(path)
    }
}
