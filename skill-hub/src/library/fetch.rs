//! Copies a repository or a package into a folder, running nothing that it holds.

use std::collections::HashMap;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use fs_err as fs;
use rayon::prelude::*;
use shared::process::{self, ProcessLimits};
use shared::{Problem, files};
use tempfile::TempDir;
use walkdir::WalkDir;

use super::LibrarySource;
use super::unpack::{SIZE_LIMIT, unpack, unreadable};

const LIMITS: ProcessLimits = ProcessLimits { deadline: Duration::from_mins(10), output: 1 << 20 };
pub const WORK_PREFIX: &str = ".fetch";
/// A package may unpack to this many times its size, or to `SMALL_PACKAGE`. Text shrinks about five times.
const EXPANSION: u64 = 100;
const SMALL_PACKAGE: u64 = 300 << 20;

/// A source's files, in a folder that is deleted with this value.
pub struct Snapshot {
    _work: TempDir,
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
        let temporary = tempfile::Builder::new().prefix(WORK_PREFIX).tempdir_in(parent)?;
        let (work, files) = (temporary.path(), temporary.path().join("files"));
        let revision = match source {
            LibrarySource::Git(url) => {
                let commit = fetch_commit(url, reference, unless_at, work)?;
                if unless_at != Some(&commit) {
                    export(&commit, work, &files)?;
                }
                commit
            }
            LibrarySource::Npm(name) => unpack_package(&npm_pack(name, reference, work)?, &files)?,
            LibrarySource::Tarball(path) => unpack_package(path, &files)?,
            LibrarySource::Folder(_) => unreachable!("a folder is read where it is"),
        };
        // A tarball is always taken again, since it can change and keep its version. A commit or a published
        // version cannot.
        let is_new = matches!(source, LibrarySource::Tarball(_)) || unless_at != Some(&revision);
        Ok(is_new.then_some(Self { _work: temporary, files, revision }))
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

/// Deletes the work folders of killed fetches. A fetch that is still running is never a day old.
fn clear_abandoned(parent: &Path) {
    for entry in parent.read_dir().into_iter().flatten().flatten() {
        let age = entry.metadata().ok().and_then(|found| found.modified().ok()?.elapsed().ok());
        let is_work_folder = entry.file_name().to_string_lossy().starts_with(WORK_PREFIX);
        if is_work_folder && age > Some(Duration::from_hours(24)) {
            let _ = std::fs::remove_dir_all(entry.path());
        }
    }
}

fn git(work: &Path) -> Command {
    let mut command = shared::git::command();
    command.current_dir(work).env("GIT_DIR", work.join("git"));
    // git must not prompt: in a process group of its own it cannot read the terminal, and would wait for
    // ever.
    command.env("GIT_TERMINAL_PROMPT", "0").env("SSH_ASKPASS_REQUIRE", "force");
    command.env("GIT_ALLOW_PROTOCOL", "https:http:ssh:git:file");
    command.args(["-c", "core.hooksPath=none", "-c", "gc.auto=0", "-c", "maintenance.auto=false"]);
    command.args(["-c", "http.lowSpeedLimit=1", "-c", "http.lowSpeedTime=60"]);
    command
}

fn bad_reference(reference: &str) -> Problem {
    Problem::new("usage", format!("\"{reference}\" is not a branch, tag, commit or version"))
        .hint("check the ref")
}

/// Returns the commit of `reference`, and fetches it unless it is the `current` one.
fn fetch_commit(url: &str, reference: Option<&str>, current: Option<&str>, work: &Path) -> Result<String> {
    let reference = reference.unwrap_or("HEAD");
    let is_option_or_refspec = reference.starts_with(['-', '+']) || reference.contains([':', '*', ' ']);
    ensure!(!reference.is_empty() && !is_option_or_refspec, bad_reference(reference));
    let run = |args: &[&str]| -> Result<String> {
        let output =
            process::run(git(work).args(args), b"", LIMITS)?.into_stdout(&format!("git {}", args[0]));
        let hint = "check the address and the ref, and that `git ls-remote` reaches it without asking for a password";
        Ok(files::decode(&output.map_err(|problem| problem.hint(hint))?).trim().into())
    };
    if let Some(current) = current
        && (current == reference
            || names_only(&run(&["ls-remote", "--", url, reference, &format!("{reference}^{{}}")])?, current))
    {
        return Ok(current.into());
    }
    run(&["init", "--bare", "--quiet", "--template="])?;
    let commit = |name: &str| run(&["rev-parse", "--verify", "--quiet", &format!("{name}^{{commit}}")]);
    match run(&["fetch", "--quiet", "--depth=1", "--no-tags", "--", url, reference]) {
        Ok(_) => commit("FETCH_HEAD"),
        // Not every server gives out a commit by its id, and none by a shortened one.
        Err(error) if reference.bytes().all(|b| b.is_ascii_hexdigit()) => {
            run(&["fetch", "--quiet", "--tags", "--", url, "+refs/heads/*:refs/heads/*"])?;
            commit(reference).map_err(|_| error)
        }
        Err(error) => Err(error),
    }
}

/// Whether `git ls-remote` listed `commit` and no other. An annotated tag is followed by its commit, as `NAME^{}`.
fn names_only(listing: &str, commit: &str) -> bool {
    let refs = listing.lines().filter_map(|line| line.split_once('\t'));
    let commits: HashMap<_, _> = refs.map(|(id, name)| (name.trim_end_matches("^{}"), id)).collect();
    !commits.is_empty() && commits.values().all(|id| *id == commit)
}

/// Writes out a commit's files exactly as committed: no filter, substitution or line-end conversion.
fn export(commit: &str, work: &Path, into: &Path) -> Result<()> {
    fs::create_dir_all(work.join("git/info"))?;
    let attributes = "* -export-ignore -export-subst -filter -text -ident -working-tree-encoding\n";
    fs::write(work.join("git/info/attributes"), attributes)?;
    let (group, (_, archive, _errors)) = process::spawn(git(work).args(["archive", "--format=tar", commit]))?;
    // git is stopped when this function returns, or at the deadline.
    let (_running, returned) = std::sync::mpsc::channel::<()>();
    std::thread::spawn(move || drop((returned.recv_timeout(LIMITS.deadline), group)));
    unpack(archive, 0, SIZE_LIMIT, into).context("cannot unpack the repository")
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

/// Unpacks a package and gives its version.
fn unpack_package(tarball: &Path, into: &Path) -> Result<String> {
    let file = fs::File::open(tarball)?;
    let limit = file.metadata()?.len().saturating_mul(EXPANSION).clamp(SMALL_PACKAGE, SIZE_LIMIT);
    let mut archive = flate2::read::MultiGzDecoder::new(file);
    let mut unpack_whole = || {
        unpack(&mut archive, 1, limit, into)?;
        // The checksum follows the last entry, and is the only sign of a damaged byte. Padding may follow it.
        match io::copy(&mut (&mut archive).take(1 << 20), &mut io::sink()) {
            Err(error) if error.to_string().contains("checksum") => Err(unreadable(error).into()),
            _ => anyhow::Ok(()),
        }
    };
    unpack_whole().with_context(|| format!("cannot unpack {}", tarball.display()))?;
    let manifest = files::read_text(&into.join("package.json"), 16 << 20)?.unwrap_or_default();
    let manifest: serde_json::Value = serde_json::from_str(&manifest).unwrap_or_default();
    Ok(manifest["version"].as_str().unwrap_or("0.0.0").into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_ref_is_unchanged_only_if_every_match_is_our_commit() {
        let tag = "t1\trefs/tags/v1\nc1\trefs/tags/v1^{}";
        assert!(names_only(tag, "c1") && names_only("c1\tHEAD", "c1"));
        assert!(!names_only(&format!("c2\trefs/heads/v1\n{tag}"), "c1") && !names_only("", "c1"));
    }
}
