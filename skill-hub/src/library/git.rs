//! Fetches one commit of a repository with the user's own git, running nothing that it holds.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use fs_err as fs;
use shared::{Problem, files, process};

use super::fetch::{LIMITS, bad_reference};
use super::unpack::{SIZE_LIMIT, unpack};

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

fn run(work: &Path, args: &[&str]) -> Result<String> {
    let output = process::run(git(work).args(args), b"", LIMITS)?.into_stdout(&format!("git {}", args[0]));
    let hint =
        "check the address and the ref, and that `git ls-remote` reaches it without asking for a password";
    Ok(files::decode(&output.map_err(|problem: Problem| problem.hint(hint))?).trim().into())
}

/// The longest branch or tag of the repository at `url` with which `path` starts.
pub fn ref_at_start<'p>(url: &str, path: &'p str) -> Result<Option<&'p str>> {
    let ends = path.match_indices('/').map(|(end, _)| end).chain([path.len()]);
    let starts: Vec<&str> = ends.map(|end| &path[..end]).collect();
    let work = tempfile::tempdir()?;
    let listing = run(work.path(), &[&["ls-remote", "--heads", "--tags", "--", url], &starts[..]].concat())?;
    let is_listed = |start: &&str| listing.lines().any(|line| line.splitn(3, '/').nth(2) == Some(start));
    Ok(starts.into_iter().rfind(is_listed))
}

/// The latest commits of a repository, in a folder that is deleted with this value.
pub struct History {
    work: tempfile::TempDir,
}

impl History {
    const DEPTH: &str = "--depth=1000";
    const MAX_VERSIONS: &str = "--max-count=50";

    pub fn fetch(url: &str, reference: Option<&str>) -> Result<Self> {
        let work = tempfile::tempdir()?;
        run(work.path(), &["init", "--bare", "--quiet", "--template="])?;
        run(work.path(), &["fetch", "--quiet", Self::DEPTH, "--no-tags", "--", url, checked(reference)?])?;
        Ok(Self { work })
    }

    /// The commits that changed `folder`, newest first.
    pub fn commits_of(&self, folder: &str) -> Result<Vec<String>> {
        let listing =
            run(self.work.path(), &["rev-list", Self::MAX_VERSIONS, "FETCH_HEAD", "--", &pathspec(folder)])?;
        Ok(listing.lines().map(Into::into).collect())
    }

    pub fn tree_id(&self, commit: &str, folder: &str) -> Option<String> {
        run(self.work.path(), &["rev-parse", "--verify", "--quiet", &format!("{commit}:{folder}")]).ok()
    }

    /// Writes out `folder` as it is in `commit`, and gives the top of those files.
    pub fn export(&self, commit: &str, folder: &str) -> Result<PathBuf> {
        let into =
            self.work.path().join(format!("{commit}-{:x}", xxhash_rust::xxh3::xxh3_64(folder.as_bytes())));
        if !into.exists() {
            export(commit, folder, self.work.path(), &into)?;
        }
        Ok(into)
    }
}

/// What names exactly `folder` to git, or every file if it is empty.
fn pathspec(folder: &str) -> String {
    if folder.is_empty() { ":/".into() } else { format!(":(literal){folder}") }
}

/// `reference` or else `HEAD`, unless git would take it for an option or a refspec.
fn checked(reference: Option<&str>) -> Result<&str, Problem> {
    let reference = reference.unwrap_or("HEAD");
    let is_option_or_refspec = reference.starts_with(['-', '+']) || reference.contains([':', '*', ' ']);
    if reference.is_empty() || is_option_or_refspec { Err(bad_reference(reference)) } else { Ok(reference) }
}

/// Returns the commit of `reference`, and fetches it unless it is the `current` one.
pub(super) fn fetch_commit(
    url: &str,
    reference: Option<&str>,
    current: Option<&str>,
    work: &Path,
) -> Result<String> {
    let reference = checked(reference)?;
    let run = |args: &[&str]| run(work, args);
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

/// Writes out a commit's files below `folder` exactly as committed: no filter, substitution or line-end conversion.
pub(super) fn export(commit: &str, folder: &str, work: &Path, into: &Path) -> Result<()> {
    fs::create_dir_all(work.join("git/info"))?;
    let attributes = "* -export-ignore -export-subst -filter -text -ident -working-tree-encoding\n";
    fs::write(work.join("git/info/attributes"), attributes)?;
    let (group, (_, archive, _errors)) = process::spawn(
        git(work)
            .args(["archive", "--format=tar", commit, "--"])
            .args((!folder.is_empty()).then(|| pathspec(folder))),
    )?;
    // git is stopped when this function returns, or at the deadline.
    let (_running, returned) = std::sync::mpsc::channel::<()>();
    std::thread::spawn(move || drop((returned.recv_timeout(LIMITS.deadline), group)));
    unpack(archive, SIZE_LIMIT, into).map(drop).context("cannot unpack the repository")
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
