//! Which project a folder belongs to. Clones and worktrees of one repository are one project.
//!
//! Git's own files are read directly: this runs before every prompt, and starting `git` in a stranger's
//! folder would take longer than the search it serves.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::Result;
use serde::{Deserialize, Serialize};
use shared::git::{common_dir, holds_home, read_file, repository_roots};
use shared::links::real;

use crate::canonical::identity::hash_of;
use crate::config::{Home, read_state, write_state};
use crate::session::FileStamp;

/// How many clones of local clones are followed.
const LONGEST_CHAIN: usize = 8;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Repository {
    /// The remote as `host/owner/name`, else the main worktree's path, else the folder's own.
    pub name: String,
    /// The form of `name` that is used in URIs and file names: its last part and a hash.
    pub key: String,
    /// The identities that the project had before its remote or its path changed. Memories stored under them
    /// still apply.
    pub earlier: Vec<Self>,
    /// Release 0.1.0 wrongly took a plain folder for part of a repository at or above the home folder, such
    /// as one for dotfiles. This is that repository: what the user forgot in the folder back then is still
    /// listed under its key.
    pub mistaken_for: Option<Box<Self>>,
    /// The Git folder, and a stamp that tells it from a later repository at the same path.
    checkout: Option<(PathBuf, FileStamp)>,
}

/// The saved history of a checkout: where its Git folder was last seen, and each name that it has had.
#[derive(Default, Serialize, Deserialize)]
struct Checkout {
    git: PathBuf,
    names: BTreeSet<String>,
}

impl Repository {
    /// The project of a folder, from Git's files alone. A deleted folder counts as part of the repository
    /// above it, if there is one.
    pub fn of(home: &Home, folder: &Path) -> Self {
        let folder = real(folder);
        let git = repository_roots(&folder, &home.user_home).find_map(common_dir);
        git.map_or_else(|| Self::named(folder.to_string_lossy().into()), Self::of_git)
    }

    fn of_git(git: PathBuf) -> Self {
        let (git, remote) = origin_of(git, LONGEST_CHAIN);
        let name = remote.unwrap_or_else(|| top(&git).to_string_lossy().into());
        // Git writes this file when it makes a repository, and never again.
        let stamp = git.join("description").metadata().ok().map(|file| FileStamp::of(&file));
        Self { checkout: stamp.map(|stamp| (git, stamp)), ..Self::named(name) }
    }

    /// The project of a past session's folder. If the folder was renamed or deleted since, as worktrees often
    /// are, this is the repository that [`Self::save_for_folder`] saw there.
    pub fn of_session(home: &Home, folder: &Path) -> Self {
        let saved =
            (!folder.is_dir()).then(|| read_state(&state_path(home, &folder.to_string_lossy()))).flatten();
        let is_mistaken = |saved: &Self| Self::around_home(home, folder).is_some_and(|it| it.includes(saved));
        saved.map(Self::named).filter(|saved| !is_mistaken(saved)).unwrap_or_else(|| Self::of(home, folder))
    }

    /// The repository at or above the home folder, if it is the nearest one around `folder`. Release 0.1.0
    /// saved its name for such a folder.
    fn around_home(home: &Home, folder: &Path) -> Option<Self> {
        let folder = real(folder);
        let root = folder.ancestors().find(|root| common_dir(root).is_some())?;
        (root != folder && holds_home(root, &home.user_home)).then(|| Self::at(home, root))
    }

    /// As [`Self::of_session`], with the project's earlier names. It also saves the present name, to find it
    /// again after a change.
    ///
    /// An earlier name is left out if another checkout had it too and is now a different project, as with a
    /// template and its fork. The memories under that name may belong to the other project.
    pub fn at(home: &Home, folder: &Path) -> Self {
        let mut repository = Self::of_session(home, folder);
        let Some((git, stamp)) = repository.checkout.clone() else {
            return Self { mistaken_for: Self::around_home(home, folder).map(Box::new), ..repository };
        };
        let file = state_path(home, &stamp);
        // Each name has a folder with one empty file for each checkout that has had that name.
        let users_of = |name: &str| state_path(home, &("name", name)).with_extension("");
        let mut saved: Checkout = read_state(&file).unwrap_or_default();
        if saved.names.insert(repository.name.clone()) || saved.git != git {
            saved.git = git;
            let mark = users_of(&repository.name).join(file.file_name().unwrap_or_default());
            // A home that cannot be written to must not hold up a prompt.
            let _ = write_state(&mark, b"").and_then(|()| write_state(&file, &serde_json::to_vec(&saved)?));
        }
        let is_other_project = |mark: std::fs::DirEntry| {
            let theirs = file.with_file_name(mark.file_name());
            read_state(&theirs).map(|Checkout { git, .. }| Self::of_git(git)).is_some_and(|now| {
                now.name != repository.name
                    && now.checkout.is_some_and(|it| state_path(home, &it.1) == theirs)
            })
        };
        saved.names.retain(|name| {
            *name != repository.name
                && !users_of(name).read_dir().into_iter().flatten().flatten().any(is_other_project)
        });
        repository.earlier = saved.names.into_iter().map(Self::named).collect();
        repository
    }

    pub fn keys(&self) -> impl Iterator<Item = &str> {
        std::iter::once(self).chain(&self.earlier).map(|it| it.key.as_str())
    }

    /// Whether what belongs to `other` belongs to this too.
    pub fn includes(&self, other: &Self) -> bool {
        self.keys().any(|key| key == other.key)
    }

    /// Saves which repository a folder belongs to, because a session file names only the folder.
    pub fn save_for_folder(home: &Home, folder: &Path) -> Result<()> {
        let (path, name) = (state_path(home, &folder.to_string_lossy()), Self::of(home, folder).name);
        if read_state::<String>(&path).unwrap_or_else(|| real(folder).to_string_lossy().into()) == name {
            return Ok(());
        }
        write_state(&path, &serde_json::to_vec(&name)?)
    }

    fn named(name: String) -> Self {
        let last = name.rsplit(['/', '\\']).next().unwrap_or_default();
        let slug: String = last.chars().filter(|c| c.is_ascii_alphanumeric() || *c == '-').take(32).collect();
        let hash = hash_of(&("pi-openviking/repository", 1, &name));
        let key = format!("{slug}-{}", &hash[..16]).trim_start_matches('-').to_ascii_lowercase();
        Self { name, key, earlier: Vec::new(), mistaken_for: None, checkout: None }
    }
}

fn state_path(home: &Home, subject: &impl Serialize) -> PathBuf {
    home.join("folders").join(format!("{}.json", &hash_of(subject)[..32]))
}

fn top(git: &Path) -> &Path {
    git.parent().filter(|_| git.ends_with(".git")).unwrap_or(git)
}

/// Follows clones of local folders to the first Git folder, and returns that folder and its remote.
fn origin_of(git: PathBuf, chain: usize) -> (PathBuf, Option<String>) {
    match read_file(&git.join("config")).and_then(|config| remote(&config)).filter(|_| chain > 0) {
        // A clone of a local folder is the same project as that folder.
        Some(url) if hosted(&url).is_none() => {
            let source = real(&top(&git).join(url.trim_start_matches("file://")));
            origin_of(common_dir(&source).unwrap_or(source), chain - 1)
        }
        url => (git, url.as_deref().and_then(hosted)),
    }
}

/// The URL of `origin`, or else of the first remote.
fn remote(config: &str) -> Option<String> {
    let (mut section, mut first) = (String::new(), None);
    for line in config.lines().map(str::trim) {
        if line.starts_with('[') {
            section = line.to_ascii_lowercase();
        } else if let Some((key, value)) = line.split_once('=')
            && section.starts_with("[remote ")
            && key.trim().eq_ignore_ascii_case("url")
        {
            let url = value.trim().trim_matches('"').replace("\\\\", "\\");
            if section.starts_with("[remote \"origin\"") {
                return Some(url);
            }
            first = first.or(Some(url));
        }
    }
    first
}

/// `host/path` of a remote on a network, the same for HTTPS and SSH and without any credentials.
fn hosted(url: &str) -> Option<String> {
    let (authority, path) = match url.split_once("://") {
        Some(("file", _)) => return None,
        Some((_, rest)) => rest.split_once('/')?,
        // One letter before the colon is a Windows drive.
        None => url.split_once(':').filter(|(host, _)| host.len() > 1 && !host.contains('/'))?,
    };
    let host = authority.rsplit('@').next()?;
    let host =
        host.rsplit_once(':').filter(|(_, port)| port.parse::<u16>().is_ok()).map_or(host, |split| split.0);
    Some(format!("{host}/{}", path.trim_matches('/').trim_end_matches(".git")).to_lowercase())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_of_a_remote_is_one_name() {
        for url in [
            "https://Example.com/Acme/app.git",
            "https://ada:secret@example.com/acme/app/",
            "git@example.com:acme/app.git",
            "ssh://git@example.com:2222/acme/app",
        ] {
            assert_eq!(hosted(url).as_deref(), Some("example.com/acme/app"));
        }
        assert!(
            ["../app", "/srv/a:b", "C:\\app", "file:///srv/app"].into_iter().all(|url| hosted(url).is_none())
        );
    }

    #[test]
    fn clones_worktrees_and_subfolders_are_one_project() {
        let dir = tempfile::tempdir().unwrap();
        let git = |line: &str| {
            let mut command = std::process::Command::new("git");
            command.args(["-c", "user.name=test", "-c", "user.email=test@example.com"]).args(line.split(' '));
            command.env_clear().envs(std::env::vars().filter(|(name, _)| name == "PATH"));
            assert!(command.current_dir(dir.path()).output().unwrap().status.success(), "{line}");
        };
        let home = Home::new(&shared::Places::new(dir.path().into(), dir.path().into(), [].into()));
        let of = |folder: &str| Repository::of(&home, &dir.path().join(folder));
        // A repository at home, as for dotfiles, takes in no folder below it.
        git("init .");
        git("init app");
        git("init other/app");
        git("-C app commit --allow-empty -m first");
        git("-C app worktree add ../tree");
        git("clone app clone");
        git("clone --bare clone bare.git");
        git("clone bare.git second");
        let same =
            || ["tree", "clone", "second", "app/gone/deep"].into_iter().all(|folder| of(folder) == of("app"));
        assert!(same() && of("app").key.starts_with("app-"));
        assert_ne!(of("app").key, of("other/app").key);
        assert_ne!(of("plain"), of("other"));

        let at = |folder: &str| Repository::at(&home, &dir.path().join(folder));
        let before = at("app");
        git("-C app remote add origin git@example.com:acme/app.git");
        assert!(same() && of("app").name == "example.com/acme/app");
        assert!(at("tree").includes(&before));

        // A folder that is used again gets nothing of the remote that was there.
        let before = at("app");
        git("-C app remote remove origin");
        assert!(at("app").includes(&before));
        std::fs::rename(dir.path().join("app"), dir.path().join("first")).unwrap();
        assert_eq!(at("first").earlier.len(), 2);
        git("init app");
        assert!(!at("app").includes(&before) && !at("first").includes(&at("app")));
        let shared_once = at("app");
        std::fs::rename(dir.path().join("app"), dir.path().join("later")).unwrap();
        assert!(!at("later").includes(&shared_once) && !at("first").includes(&shared_once));
    }
}
