//! Gets the change to review from a repository.

use std::collections::HashSet;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, bail};
use shared::process::{self, ProcessLimits};
use shared::{Places, Problem, files, git};

use super::diff::{self, FileChange};
use super::exclusions::is_media;
use super::parts::LARGEST_DIFF;
use crate::record;

/// The user's settings must not change the form of a diff or run a program for it. The context is wide since a
/// seat without tools sees nothing else of a file.
const DIFF: [&str; 11] = [
    "diff",
    "--no-ext-diff",
    "--no-textconv",
    "--no-color",
    "--no-relative",
    "--find-renames",
    "--unified=20",
    "--src-prefix=a/",
    "--dst-prefix=b/",
    "--submodule=short",
    "--ignore-submodules=untracked",
];

const SHALLOW_HINT: &str =
    "check the name, or fetch the history; in GitHub Actions, check out with `fetch-depth: 0`";

/// Which change of a repository is meant.
pub enum Revision {
    /// All that differs from `HEAD`, with the files that git does not know yet.
    Uncommitted,
    Staged,
    /// The commits of this branch since it left the named one.
    Base(String),
    Commit(String),
}

pub struct Repository {
    pub root: PathBuf,
    /// In the hook of `git commit -a`, what is about to be committed is in an index of its own.
    index: Option<PathBuf>,
}

impl Repository {
    pub fn find(places: &Places) -> Result<Self, Problem> {
        let root = git::repository_root(&places.project, &places.home).ok_or_else(|| {
            Problem::new("usage", format!("{} is not in a git repository", places.project.display()))
                .hint("pipe a diff into `pi-brainstorm review -`, which needs none")
        })?;
        let index = places.var("GIT_INDEX_FILE").map(|file| shared::links::real(&root.join(file)));
        let is_ours = |index: &PathBuf| git::common_dir(root).is_some_and(|folder| index.starts_with(folder));
        Ok(Self { root: root.into(), index: index.filter(is_ours) })
    }

    fn run(&self, args: &[&str]) -> Result<String> {
        let mut command = git::reading(&self.root);
        command
            .envs(self.index.iter().map(|index| ("GIT_INDEX_FILE", index)))
            .env("GIT_LITERAL_PATHSPECS", "1");
        let limits = ProcessLimits { deadline: Duration::from_mins(1), output: LARGEST_DIFF as usize };
        let output =
            process::run(command.args(args), b"", limits)?.into_stdout(&format!("git {}", args[0]))?;
        Ok(String::from_utf8_lossy(&output).into_owned())
    }

    pub fn commit(&self, name: &str) -> Result<String, Problem> {
        let found = self.run(&[
            "rev-parse",
            "--verify",
            "--quiet",
            "--end-of-options",
            &format!("{name}^{{commit}}"),
        ]);
        found.map(|id| id.trim().into()).map_err(|_| {
            Problem::new("notFound", format!("the repository has no commit or branch {name}"))
                .hint(SHALLOW_HINT)
        })
    }

    fn empty_tree(&self) -> Result<String> {
        Ok(self.run(&["hash-object", "-t", "tree", "--stdin"])?.trim().into())
    }

    /// What the change is called, and the arguments that make `git diff` show it.
    fn range(&self, revision: &Revision) -> Result<(String, Vec<String>)> {
        // A repository that git refuses, such as another user's, must not pass for one without commits.
        self.run(&["rev-parse", "--git-dir"])?;
        let head = || self.commit("HEAD").or_else(|_| self.empty_tree());
        Ok(match revision {
            Revision::Uncommitted => ("the uncommitted work".into(), vec![head()?]),
            Revision::Staged => ("the staged changes".into(), vec!["--cached".into(), head()?]),
            Revision::Base(base) => {
                let (theirs, ours) = (self.commit(base)?, self.commit("HEAD")?);
                let fork = self.run(&["merge-base", &theirs, &ours]).map_err(|_| {
                    Problem::new("notFound", format!("HEAD and {base} have no commit in common"))
                        .hint(SHALLOW_HINT)
                })?;
                (format!("the changes since {base}"), vec![fork.trim().into(), ours])
            }
            Revision::Commit(name) if name.contains("..") => {
                bail!(Problem::new("usage", "--commit takes one commit").hint("for a branch, use --base"))
            }
            Revision::Commit(name) => {
                let id = self.commit(name)?;
                // In a shallow clone, only the commit's own text still names a parent that is missing.
                let text = self.run(&["cat-file", "commit", &id])?;
                let parent = text
                    .lines()
                    .take_while(|line| !line.is_empty())
                    .find_map(|line| line.strip_prefix("parent "));
                let parent = parent.map_or_else(|| self.empty_tree(), |parent| Ok(self.commit(parent)?))?;
                (format!("commit {}", &id[..10]), vec![parent, id])
            }
        })
    }

    /// What the change is called, and its files.
    pub fn change(&self, revision: &Revision) -> Result<(String, Vec<FileChange>)> {
        let (name, range) = self.range(revision)?;
        let diff = |more: &[&str]| -> Result<Vec<FileChange>> {
            let args: Vec<&str> = DIFF
                .into_iter()
                .chain(range.iter().map(String::as_str))
                .chain(more.iter().copied())
                .collect();
            Ok(diff::parse(&self.run(&args)?)?)
        };
        let is_work_tree = matches!(revision, Revision::Uncommitted | Revision::Staged);
        if is_work_tree && !self.run(&["ls-files", "--unmerged"])?.is_empty() {
            bail!(
                Problem::new("conflict", "the repository has unmerged files")
                    .hint("resolve them and `git add` them first")
            );
        }
        let mut changed = diff(&["--"])?;
        // A `.gitattributes`, which the change may have written, can declare any file binary.
        let doubtful = changed.iter().filter(|file| file.lacks_text && !is_media(&file.path));
        let paths: Vec<&str> =
            doubtful.flat_map(|file| file.old_path.iter().chain([&file.path])).map(String::as_str).collect();
        if !paths.is_empty()
            && let Ok(as_text) = diff(&[&["--text", "--"], &paths[..]].concat())
        {
            let replaced: HashSet<&String> = as_text.iter().map(|file| &file.path).collect();
            changed.retain(|file| !replaced.contains(&file.path));
            changed.extend(as_text);
        }
        if matches!(revision, Revision::Uncommitted) {
            changed.extend(self.untracked()?);
        }
        changed.sort_by(|a, b| a.path.cmp(&b.path));
        Ok((name, changed))
    }

    fn untracked(&self) -> Result<Vec<FileChange>> {
        let names =
            self.run(&["ls-files", "--others", "--exclude-standard", "-z", "--exclude", record::ROOT])?;
        let mut room = LARGEST_DIFF;
        let read = |name: &str| {
            let path = self.root.join(name);
            if let Ok(target) = path.read_link() {
                let link = FileChange::added(name.into(), &target.to_string_lossy());
                return FileChange { notes: vec!["new file, a symbolic link".into()], ..link };
            }
            let is_readable = !is_media(name) && path.is_file();
            match is_readable.then(|| files::read_text(&path, room).ok()?).flatten() {
                Some(text) => {
                    room = room.saturating_sub(text.len() as u64);
                    FileChange::added(name.into(), &text)
                }
                None => FileChange { path: name.into(), lacks_text: true, ..FileChange::default() },
            }
        };
        Ok(names.split_terminator('\0').map(read).collect())
    }

    /// Whether a tracked file differs from `HEAD`.
    pub fn has_uncommitted_work(&self) -> bool {
        self.run(&["diff", "--quiet", "--no-ext-diff", "HEAD", "--"]).is_err()
    }
}
