//! Copies a repository, a package or a download into a folder, running nothing that it holds.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use fs_err as fs;
use rayon::prelude::*;
use sha2::{Digest, Sha256};
use shared::lock::Lock;
use shared::process::{self, ProcessLimits};
use shared::{Problem, files};
use tempfile::TempDir;
use walkdir::WalkDir;

use super::{LibrarySource, download, git, unpack};

pub(super) const LIMITS: ProcessLimits = ProcessLimits { deadline: Duration::from_mins(10), output: 1 << 20 };
const WORK_PREFIX: &str = ".fetch";

/// A source's files, in a folder that is deleted with this value.
pub struct Snapshot {
    _work: TempDir,
    _lock: Lock,
    pub files: PathBuf,
    pub revision: String,
}

impl Snapshot {
    /// Fetches `source` at `reference` into a new folder below `parent`. Returns `None` if that is still the
    /// revision `unless_at`.
    pub fn fetch(
        source: &LibrarySource,
        reference: Option<&str>,
        unless_at: Option<&str>,
        parent: &Path,
    ) -> Result<Option<Self>> {
        fs::create_dir_all(parent)?;
        clear_abandoned(parent);
        let lock = Lock::share(&work_lock(parent))?;
        let temporary = tempfile::Builder::new().prefix(WORK_PREFIX).tempdir_in(parent)?;
        let (work, files) = (temporary.path(), temporary.path().join("files"));
        let revision = match source {
            LibrarySource::Git(url) => {
                let commit = git::fetch_commit(url, reference, unless_at, work)?;
                if unless_at != Some(&commit) {
                    git::export(&commit, "", work, &files)?;
                }
                commit
            }
            LibrarySource::Npm(name) => unpack_package(&npm_pack(name, reference, work)?, &files)?,
            LibrarySource::Tarball(path) => unpack_package(path, &files)?,
            LibrarySource::File(path) => unpack_file(path, &files)?,
            LibrarySource::Download(url) => download::download(url, &files)?,
            LibrarySource::Folder(_) => unreachable!("a folder is read where it is"),
        };
        // A tarball is always taken again, since it can change and keep its version. A commit or a published
        // version cannot.
        let is_new = matches!(source, LibrarySource::Tarball(_)) || unless_at != Some(&revision);
        Ok(is_new.then_some(Self { _work: temporary, _lock: lock, files, revision }))
    }

    /// Syncs the files to disk and moves them to `place`. Nothing checks a snapshot later, so a power cut
    /// must not leave its files empty.
    pub fn keep(&self, place: &Path) -> Result<()> {
        let entries = WalkDir::new(&self.files).into_iter().collect::<Result<Vec<_>, _>>()?;
        match entries.len() {
            // With this many files, one `syncfs` is quicker than an `fsync` for each.
            #[cfg(target_os = "linux")]
            500.. => rustix::fs::syncfs(std::fs::File::open(&self.files)?)?,
            _ => entries.par_iter().try_for_each(|entry| match entry.file_type() {
                kind if kind.is_file() => fs::OpenOptions::new().write(true).open(entry.path())?.sync_all(),
                kind if kind.is_dir() => files::sync_dir(entry.path()),
                _ => Ok(()),
            })?,
        }
        fs::rename(&self.files, place)?;
        Ok(files::sync_dir(place.parent().unwrap_or(place))?)
    }
}

/// Deletes the work folders of killed fetches below `parent`, unless a fetch is running.
pub fn clear_abandoned(parent: &Path) {
    let Ok(Some(_lock)) = Lock::try_acquire(&work_lock(parent)) else { return };
    let entries = parent.read_dir().into_iter().flatten().flatten();
    for entry in entries.filter(|entry| entry.file_name().to_string_lossy().starts_with(WORK_PREFIX)) {
        let _ = std::fs::remove_dir_all(entry.path());
    }
}

/// The lock that all running fetches below `parent` share.
fn work_lock(parent: &Path) -> PathBuf {
    parent.with_file_name("fetch.lock")
}

pub(super) fn bad_reference(reference: &str) -> Problem {
    Problem::new("usage", format!("\"{reference}\" is not a branch, tag, commit or version"))
        .hint("check the ref")
}

/// Downloads with the user's own npm, so that their registry and login apply.
fn npm_pack(name: &str, version: Option<&str>, work: &Path) -> Result<PathBuf> {
    let version = version.unwrap_or("latest");
    // Anything but a version or range could be a git URL or a folder, whose scripts npm runs in spite of
    // `--ignore-scripts`.
    let is_range = !version.starts_with('.')
        && version.bytes().all(|b| b.is_ascii_alphanumeric() || b".-+^~<>=*| ".contains(&b));
    let is_tarball = [".tgz", ".tar"].iter().any(|end| version.to_lowercase().contains(end));
    ensure!(is_range && !is_tarball, bad_reference(version));
    // Without this npm looks in the folders above for a project, and reads its `.npmrc`.
    fs::write(work.join("package.json"), "{}")?;
    let mut npm = Command::new(if cfg!(windows) { "npm.cmd" } else { "npm" });
    npm.current_dir(work).args([
        "pack",
        "--ignore-scripts",
        "--loglevel=error",
        // With the user's cache, npm answers a failing registry with stale versions and no sign of it.
        "--cache=cache",
        "--update-notifier=false",
        // The user's settings, or those of an npm script that runs us, could put the file or its name elsewhere.
        "--json=false",
        "--dry-run=false",
        "--pack-destination=.",
        "--",
        &format!("{name}@{version}"),
    ]);
    let add_hint = |problem: Problem| problem.hint(format!("check that `npm view {name}` finds the package"));
    let output = process::run(&mut npm, b"", LIMITS)?.into_stdout("npm pack").map_err(add_hint)?;
    Ok(work.join(files::decode(&output).lines().last().unwrap_or_default().trim()))
}

/// Unpacks an archive or takes a lone skill file, and gives a hash of it.
fn unpack_file(path: &Path, into: &Path) -> Result<String> {
    let bytes = files::read_limited(fs::File::open(path)?, unpack::ARCHIVE_LIMIT, path.display())?;
    unpack::by_content(&bytes, into).with_context(|| format!("cannot unpack {}", path.display()))?;
    Ok(hex::encode(Sha256::digest(bytes)))
}

/// Unpacks a package and gives its version.
fn unpack_package(tarball: &Path, into: &Path) -> Result<String> {
    unpack_file(tarball, into)?;
    let manifest = files::read_text(&into.join("package.json"), 16 << 20)?.unwrap_or_default();
    let manifest: serde_json::Value = serde_json::from_str(&manifest).unwrap_or_default();
    Ok(manifest["version"].as_str().unwrap_or("0.0.0").into())
}
