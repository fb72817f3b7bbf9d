//! The files of a skill's folder, in memory: what gets installed, hashed, compared and merged.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use fs_err as fs;
use sha2::{Digest, Sha256};
use shared::root::Root;
use shared::{Observer, Problem, files};
use walkdir::WalkDir;

use super::{FILE_NAME, Skill};
use crate::library::SKIPPED_FOLDERS;

const SIZE_LIMIT: u64 = 256 << 20;
const FILES_LIMIT: usize = 20_000;
/// What using a skill leaves in its folder. These are no edits, and are not copied.
const BY_PRODUCTS: [&str; 3] = ["node_modules", "__pycache__", ".DS_Store"];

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
    size: u64,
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
    /// The library's skill whose file is `file`, as it lies there. A link becomes what it points to
    /// if that is an ordinary part of the skill or of `library`; any other is left out.
    pub fn of_library(file: &Path, library: &Path, observer: &dyn Observer) -> Result<Self> {
        let dir = file.parent().context("a skill file has a folder")?;
        let (real_dir, library) = (dunce::canonicalize(dir)?, dunce::canonicalize(library)?);
        let may_follow = |link: &Path| {
            link == file
                || dunce::canonicalize(link).is_ok_and(|target| {
                    let shared = target.iter().zip(&real_dir).take_while(|(a, b)| a == b).count();
                    let hidden =
                        target.iter().skip(shared).any(|part| part.as_encoded_bytes().starts_with(b"."));
                    !hidden
                        && !real_dir.starts_with(&target)
                        && (target.starts_with(&real_dir) || target.starts_with(&library))
                })
        };
        let mut bundle = Self::default();
        let mut entries = WalkDir::new(dir).min_depth(1).follow_links(true).into_iter();
        let leave_out = |path: &Path| {
            observer.warn(&format!("left out {}: the link leads outside the skill", path.display()));
        };
        let mut steps = 0;
        while let Some(entry) = entries.next() {
            steps += 1;
            refuse_past(steps > 4 * FILES_LIMIT, dir)?;
            let entry = match entry {
                Err(error) if error.path().is_some_and(Path::is_symlink) => {
                    error.path().map(leave_out);
                    continue;
                }
                other => other?,
            };
            let skipped = SKIPPED_FOLDERS.iter().chain(&BY_PRODUCTS).any(|name| entry.file_name() == *name);
            let refused = !skipped && entry.path_is_symlink() && !may_follow(entry.path());
            if refused {
                leave_out(entry.path());
            }
            if (skipped || refused) && entry.file_type().is_dir() {
                entries.skip_current_dir();
            } else if !skipped && !refused && entry.file_type().is_file() {
                bundle.read(dir, entry.path())?;
            }
        }
        Ok(bundle)
    }

    /// An installed folder, or `None` if nothing is there. No link is followed.
    pub fn of_installed(dir: &Path) -> Result<Option<Self>> {
        let Ok(kind) = dir.symlink_metadata() else { return Ok(None) };
        let mut bundle = Self::default();
        if !kind.is_dir() {
            bundle.others.push(".".into());
            return Ok(Some(bundle));
        }
        let wanted = |entry: &walkdir::DirEntry| !BY_PRODUCTS.iter().any(|name| entry.file_name() == *name);
        for entry in WalkDir::new(dir).min_depth(1).into_iter().filter_entry(wanted) {
            let entry = entry?;
            if entry.file_type().is_file() {
                bundle.read(dir, entry.path())?;
            } else if !entry.file_type().is_dir() {
                bundle.others.push(relative(dir, entry.path()));
            }
        }
        Ok(Some(bundle))
    }

    fn read(&mut self, dir: &Path, path: &Path) -> Result<()> {
        let metadata = fs::metadata(path)?;
        self.size += metadata.len();
        refuse_past(self.size > SIZE_LIMIT || self.files.len() == FILES_LIMIT, dir)?;
        let bytes = files::read_limited(fs::File::open(path)?, SIZE_LIMIT, path.display())?;
        self.files.insert(relative(dir, path), File { bytes, executable: mode::is_executable(&metadata) });
        Ok(())
    }

    /// Changes what would keep Pi from loading the skill at `file`, and says whether anything did.
    pub fn make_loadable(&mut self, file: &Path) -> Result<bool> {
        let gone = || {
            Problem::new("changed", format!("{} changed while it was read", file.display())).hint("try again")
        };
        let name = file.file_name().unwrap_or_default().to_string_lossy();
        let mut main = self.files.remove(&*name).ok_or_else(gone)?;
        let text = super::text(&main.bytes).into_owned();
        let fixed = super::repaired(&text, &Skill::parse(&text, file).map_err(|_| gone())?);
        let fixed = fixed.or_else(|| super::is_utf16(&main.bytes).then_some(text));
        let mut changed = name != FILE_NAME || fixed.is_some();
        main.bytes = fixed.map_or(main.bytes, String::into_bytes);
        self.files.insert(FILE_NAME.into(), main);
        // Pi obeys a skill's own ignore files, even about the skill file.
        for name in [".gitignore", ".ignore", ".fdignore"] {
            let hides = |line: &str| {
                matches!(
                    line.trim().trim_start_matches('/').to_lowercase().as_str(),
                    "*" | "**" | "*.*" | "*.md" | "**/*.md" | "skill.md"
                )
            };
            if let Some(rules) =
                self.files.get_mut(name).filter(|rules| files::decode(&rules.bytes).lines().any(hides))
            {
                rules.bytes.extend(b"\n!SKILL.md\n");
                changed = true;
            }
        }
        Ok(changed)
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

fn refuse_past(too_much: bool, dir: &Path) -> Result<(), Problem> {
    if too_much {
        let message = format!("{} holds more than 256 MiB or {FILES_LIMIT} files", dir.display());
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
