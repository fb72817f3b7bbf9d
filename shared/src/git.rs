//! Finding a folder's repository from Git's own files, which is faster than asking `git`, and starting `git`.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use crate::files;
use crate::links::real;
use crate::process::{self, ProcessLimits};

/// A `git` command without the variables that, inside a Git hook, point at the user's own repository.
pub fn command() -> Command {
    let mut git = Command::new("git");
    for name in ["GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_OBJECT_DIRECTORY", "GIT_COMMON_DIR"] {
        git.env_remove(name);
    }
    git
}

/// A `git` for commands that only read the repository at `dir`, which may be a stranger's.
pub fn reading(dir: &Path) -> Command {
    let mut git = command();
    // A repository's settings can name a program as its file monitor or as the way to its remote. Neither may run.
    git.env("GIT_ALLOW_PROTOCOL", "").args(["-c", "core.fsmonitor=", "-C"]).arg(dir);
    git
}

/// The output of such a command.
pub fn read_only(dir: &Path, args: &[&str]) -> anyhow::Result<Vec<u8>> {
    let limits = ProcessLimits { deadline: Duration::from_mins(1), output: 64 << 20 };
    Ok(process::run(reading(dir).args(args), b"", limits)?.into_stdout(&format!("git {}", args[0]))?)
}

/// The Git folder that all worktrees share, if `folder` is the top of one. In a worktree or a submodule,
/// `.git` is a file that leads there.
pub fn common_dir(folder: &Path) -> Option<PathBuf> {
    let mut git = folder.join(".git");
    if let Some(link) = read_file(&git) {
        git = folder.join(link.strip_prefix("gitdir:")?.trim());
    }
    if let Some(common) = read_file(&git.join("commondir")) {
        git = git.join(common.trim());
    }
    git.join("HEAD").is_file().then(|| real(&git))
}

/// The text of one of Git's files, unless it is missing, unreadable or not a regular file.
pub fn read_file(path: &Path) -> Option<String> {
    files::read_text(path.is_file().then_some(path)?, 16 << 20).ok()?
}

/// The root of the repository that `folder` is part of: the nearest folder with a `.git`, itself included.
///
/// A repository at `home` or above it, such as one for dotfiles, is the repository of its own root only.
/// The folders below it hold unrelated work.
pub fn repository_root<'f>(folder: &'f Path, home: &Path) -> Option<&'f Path> {
    repository_roots(folder, home).next()
}

/// [`repository_root`], and then the root of each repository around that one.
pub fn repository_roots<'f>(folder: &'f Path, home: &Path) -> impl Iterator<Item = &'f Path> {
    let roots = folder.ancestors().filter(|root| root.join(".git").exists());
    roots.take_while(move |root| *root == folder || !holds_home(root, home))
}

/// Whether `folder` is `home` or lies above it, with symbolic links resolved.
pub fn holds_home(folder: &Path, home: &Path) -> bool {
    let folder = real(folder);
    home.ancestors().any(|above| real(above).starts_with(&folder))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_repository_at_home_or_above_it_has_only_its_own_root() {
        for (holder, is_file) in [("users/home", false), ("users/home", true), ("users", false), ("", false)]
        {
            let dir = tempfile::tempdir().unwrap();
            let at = |path: &str| dir.path().join(path);
            std::fs::create_dir_all(at("users/home/app/.git")).unwrap();
            let git = at(holder).join(".git");
            if is_file { std::fs::write(git, "gitdir: elsewhere") } else { std::fs::create_dir(git) }
                .unwrap();
            let root = |folder: &str| repository_root(&at(folder), &at("users/home")).map(Path::to_owned);
            assert_eq!(root("users/home/clients/first"), None);
            assert_eq!(root("users/other"), None);
            assert_eq!(root("users/home/app/src"), Some(at("users/home/app")));
            assert_eq!(root(holder), Some(at(holder)));
        }
    }

    #[cfg(unix)]
    #[test]
    fn a_link_to_home_changes_nothing() {
        let dir = tempfile::tempdir().unwrap();
        let (real, link) = (dir.path().join("disk/home"), dir.path().join("link"));
        std::fs::create_dir_all(real.join(".git")).unwrap();
        std::os::unix::fs::symlink(&real, &link).unwrap();
        for (folder, home) in [(&real, &link), (&link, &real), (&link, &link)] {
            assert_eq!(repository_root(&folder.join("gone"), home), None);
        }
    }
}
