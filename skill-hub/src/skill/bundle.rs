//! The files of a skill's folder, in memory: what gets installed, hashed, compared and merged.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::io::{Read, Write};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use fs_err as fs;
use itertools::Itertools;
use sha2::{Digest, Sha256};
use shared::Problem;
use shared::folder::Folder;

/// What installing a skill's dependencies or running it leaves in its folder. These are never copied, and do
/// not count as edits.
pub(super) const BY_PRODUCTS: [&str; 4] = ["node_modules", ".venv", "__pycache__", ".DS_Store"];

const SCRIPT_ENDINGS: [&str; 16] = [
    "sh", "bash", "zsh", "fish", "py", "js", "mjs", "cjs", "ts", "rb", "pl", "php", "ps1", "bat", "cmd",
    "exe",
];

/// This many files are written before any is synced, so that the file system can commit them together.
const FILES_PER_SYNC: usize = 64;

/// How much more of a folder may be read.
#[derive(Clone, Copy)]
pub(super) struct ReadAllowance {
    pub bytes: u64,
    pub files: usize,
}

pub(super) const WHOLE_SKILL: ReadAllowance = ReadAllowance { bytes: 256 << 20, files: 20_000 };

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct BundleFile {
    pub bytes: Vec<u8>,
    /// The permission bits.
    pub mode: u32,
}

/// Each file's hash by its path, which has `/` for separators.
pub type Hashes = BTreeMap<String, String>;

#[derive(Debug, Default, Clone)]
pub struct Bundle {
    pub files: BTreeMap<String, BundleFile>,
    /// In an installed folder, the files that are too large or cannot be read. They count as edits.
    pub unread: Vec<String>,
    /// In an installed folder, the user's files that do not count as edits: links, `.git` and ignored files.
    pub unmanaged: Vec<String>,
    /// The mode of the folder around an installed one, which shows what the user's umask allows.
    pub(super) usual_mode: u32,
}

impl BundleFile {
    pub fn is_executable(&self) -> bool {
        self.mode & 0o111 != 0
    }

    /// Whether the file at `path` is a program.
    pub fn is_script(&self, path: &str) -> bool {
        let ending = Path::new(path).extension().unwrap_or_default();
        let is_prose = ending.eq_ignore_ascii_case("md");
        (self.is_executable() && !is_prose)
            || self.bytes.starts_with(b"#!")
            || SCRIPT_ENDINGS.iter().any(|known| ending.eq_ignore_ascii_case(known))
    }

    /// Creates the file `path`, which the caller syncs. As with `cp`, it gets no more permissions than its
    /// source, except that its owner can edit it.
    pub fn create(&self, folder: &Folder, path: &str) -> Result<std::fs::File> {
        let mut file = folder.new_file(path, self.mode | 0o600)?;
        file.write_all(&self.bytes)
            .with_context(|| format!("cannot write {}", folder.path().join(path).display()))?;
        Ok(file)
    }

    pub fn is_text(&self) -> bool {
        !self.bytes.contains(&0) && str::from_utf8(&self.bytes).is_ok()
    }

    /// The bytes, with LF for CRLF if they are text, so that a checkout on Windows does not count as an edit.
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
    pub(super) fn read(&mut self, dir: &Path, path: &Path, allowance: &mut ReadAllowance) -> Result<()> {
        let metadata = fs::metadata(path)?;
        ensure!(metadata.len() <= allowance.bytes && allowance.files > 0, too_large(dir));
        let mut bytes = Vec::with_capacity(metadata.len() as usize);
        fs::File::open(path)?.take(allowance.bytes).read_to_end(&mut bytes)?;
        allowance.bytes -= bytes.len() as u64;
        allowance.files -= 1;
        self.files.insert(relative(dir, path), BundleFile { bytes, mode: mode::of(&metadata) });
        Ok(())
    }

    /// The execute bits that the installed file `ours` lacks and `theirs` has. There are none if the user has
    /// restricted the file's permissions, since that was their choice.
    pub fn missing_execute_bits(&self, ours: &BundleFile, theirs: &BundleFile) -> u32 {
        let is_restricted = self.usual_mode & !ours.mode & 0o244 != 0;
        let is_missing = theirs.is_executable() && !ours.is_executable();
        if is_missing && !is_restricted { (ours.mode & 0o444) >> 2 } else { 0 }
    }

    /// Whether a file here lacks execute bits that it has in `other`. Hashes ignore modes, as Windows has
    /// none.
    pub fn lacks_modes_of(&self, other: &Self) -> bool {
        self.files.iter().any(|(path, ours)| {
            other.files.get(path).is_some_and(|theirs| self.missing_execute_bits(ours, theirs) != 0)
        })
    }

    pub fn hashes(&self) -> Hashes {
        let unread = self.unread.iter().map(|path| (path.clone(), "not read".into()));
        self.files.iter().map(|(path, file)| (path.clone(), file.hash())).chain(unread).collect()
    }

    /// Writes the files into the new folder `dir`, durably.
    pub fn write(&self, dir: &Folder) -> Result<()> {
        for batch in &self.files.iter().chunks(FILES_PER_SYNC) {
            let written: Vec<_> = batch.map(|(path, file)| file.create(dir, path)).try_collect()?;
            written
                .iter()
                .try_for_each(std::fs::File::sync_all)
                .with_context(|| format!("cannot write {}", dir.path().display()))?;
        }
        dir.sync()
    }
}

/// A line for each file, with its hash and its path.
pub fn listing(hashes: &Hashes) -> String {
    hashes.iter().flat_map(|(path, hash)| [hash, "  ", path, "\n"]).collect()
}

/// One hash for a whole folder.
pub fn folder_hash(hashes: &Hashes) -> String {
    format!("sha256:{}", hex::encode(Sha256::digest(listing(hashes))))
}

/// `path` below `dir`, with `/` for separators.
pub fn relative(dir: &Path, path: &Path) -> String {
    path.strip_prefix(dir).unwrap_or(path).iter().map(|part| part.to_string_lossy()).join("/")
}

pub(super) fn too_large(dir: &Path) -> Problem {
    let message = format!("{} holds more than 256 MiB or 20,000 files", dir.display());
    Problem::new("tooLarge", message).hint("move what the skill does not need out of its folder")
}

#[cfg(unix)]
pub mod mode {
    use std::os::unix::fs::PermissionsExt;
    use std::path::Path;

    pub fn of(metadata: &std::fs::Metadata) -> u32 {
        metadata.permissions().mode() & 0o777
    }

    /// Adds `bits` to the mode of what is at `path`.
    pub fn grant(path: &Path, bits: u32) -> std::io::Result<()> {
        fs_err::set_permissions(path, PermissionsExt::from_mode(of(&fs_err::metadata(path)?) | bits))
    }

    pub fn is_writable(folder: &Path) -> bool {
        rustix::fs::access(folder, rustix::fs::Access::WRITE_OK).is_ok()
    }

    /// Whether any user may put files in `folder`, as in `/tmp`.
    pub fn is_shared(folder: &Path) -> bool {
        folder.metadata().is_ok_and(|metadata| metadata.permissions().mode() & 0o1002 == 0o1002)
    }
}

#[cfg(not(unix))]
pub mod mode {
    use std::path::Path;

    pub fn of(_: &std::fs::Metadata) -> u32 {
        0o666
    }

    pub fn grant(_: &Path, _bits: u32) -> std::io::Result<()> {
        Ok(())
    }

    pub fn is_writable(_: &Path) -> bool {
        true
    }

    pub fn is_shared(_: &Path) -> bool {
        false
    }
}
