//! Which project a folder belongs to. Clones and worktrees of one repository are one project.
//!
//! Git's own files are read directly: this runs before every prompt, and starting `git` in a stranger's
//! folder would take longer than the search it serves.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::Result;
use shared::files;

use crate::identity::hash_of;
use crate::session::Stamp;
use crate::settings::Home;
use crate::state::read_state;

const FILE_LIMIT: u64 = 1 << 20;
/// How many clones of local clones are followed.
const LONGEST_CHAIN: usize = 8;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Repository {
    /// The remote as `host/owner/name`, else the main worktree's path, else the folder's own.
    pub name: String,
    /// Stands for `name` in a URI or a file name: its last part and a hash.
    pub key: String,
    /// The keys that it had before its remote or its place changed. What was remembered then still counts.
    earlier_keys: BTreeSet<String>,
    /// Tells this checkout from one that was made at the same path later, and stays when it is moved.
    birth: Option<Stamp>,
}

impl Repository {
    /// As Git alone has it. A folder that is gone counts as part of the repository above it, if there is one.
    pub fn of(folder: &Path) -> Self {
        let folder = real(folder);
        let git = folder.ancestors().find_map(common_dir);
        let Some((git, remote)) = git.map(|git| origin_of(git, LONGEST_CHAIN)) else {
            return Self::named(folder.to_string_lossy().into());
        };
        let local = Self::named(top(&git).to_string_lossy().into());
        // Git writes this file when it makes a repository, and never again.
        let birth = git.join("description").metadata().ok().map(|file| Stamp::of(&file));
        match remote {
            Some(name) => Self { earlier_keys: [local.key].into(), birth, ..Self::named(name) },
            None => Self { birth, ..local },
        }
    }

    /// For the folder of a past session. If it was renamed or deleted since, as worktrees are, it still
    /// counts for the repository that [`Self::note`] saw there.
    pub fn of_session(home: &Home, folder: &Path) -> Self {
        let noted =
            (!folder.is_dir()).then(|| read_state(&note_path(home, &folder.to_string_lossy()))).flatten();
        noted.map_or_else(|| Self::of(folder), Self::named)
    }

    /// As [`Self::of_session`], with its earlier names. It notes the present one, for when that changes.
    ///
    /// A checkout keeps all the names that it had. It hands them on to other clones only if its new name is
    /// new on this machine, as after a rename or a fork, and not when it was pointed at another project.
    pub fn at(home: &Home, folder: &Path) -> Self {
        let mut repository = Self::of_session(home, folder);
        let read = |path: PathBuf| (read_state::<BTreeSet<String>>(&path), path);
        let (shared, of_name) = read(note_path(home, &("name", &repository.name)));
        let own = repository.birth.map(|birth| read(note_path(home, &birth)));
        let mut names = BTreeSet::from([repository.name.clone()]);
        names.extend(shared.iter().chain(own.iter().flat_map(|own| &own.0)).flatten().cloned());
        if let Some((_, of_checkout)) = own.filter(|own| own.0.as_ref() != Some(&names)) {
            // A home that cannot be written to must not hold up a prompt.
            for path in shared.is_none().then_some(of_name).into_iter().chain([of_checkout]) {
                let _ = Home::write_state(&path, &serde_json::to_vec(&names).unwrap_or_default());
            }
        }
        names.retain(|name| *name != repository.name && !repository.has_lost(Path::new(name)));
        repository.earlier_keys.extend(names.into_iter().map(|name| Self::named(name).key));
        repository
    }

    /// Whether a path that was its name is now another repository's.
    fn has_lost(&self, path: &Path) -> bool {
        let there = (path.is_absolute() && path.join(".git").exists()).then(|| Self::of(path));
        there.is_some_and(|there| there.birth != self.birth && there.name != self.name)
    }

    pub fn keys(&self) -> impl Iterator<Item = &str> {
        std::iter::once(&self.key).chain(&self.earlier_keys).map(String::as_str)
    }

    /// Whether what belongs to `other` belongs to this too.
    pub fn includes(&self, other: &Self) -> bool {
        self.keys().any(|key| key == other.key)
    }

    /// Keeps which repository a session runs in, since its file names only the folder.
    pub fn note(home: &Home, folder: &Path) -> Result<()> {
        let (path, name) = (note_path(home, &folder.to_string_lossy()), Self::of(folder).name);
        if read_state::<String>(&path).unwrap_or_else(|| real(folder).to_string_lossy().into()) == name {
            return Ok(());
        }
        Home::write_state(&path, &serde_json::to_vec(&name)?)
    }

    fn named(name: String) -> Self {
        let last = name.rsplit(['/', '\\']).next().unwrap_or_default();
        let slug: String = last.chars().filter(|c| c.is_ascii_alphanumeric() || *c == '-').take(32).collect();
        let hash = hash_of(&("pi-openviking/repository", 1, &name));
        let key = format!("{slug}-{}", &hash[..16]).trim_start_matches('-').to_ascii_lowercase();
        Self { name, key, earlier_keys: BTreeSet::new(), birth: None }
    }
}

fn note_path(home: &Home, subject: &impl serde::Serialize) -> PathBuf {
    home.join("folders").join(format!("{}.json", &hash_of(subject)[..32]))
}

fn real(path: &Path) -> PathBuf {
    dunce::canonicalize(path).unwrap_or_else(|_| path.into())
}

fn read(path: &Path) -> Option<String> {
    path.is_file().then(|| files::read_text(path, FILE_LIMIT).ok())??
}

/// The Git folder that all worktrees share, if `folder` is the top of one.
fn common_dir(folder: &Path) -> Option<PathBuf> {
    let mut git = folder.join(".git");
    if let Some(link) = read(&git) {
        git = folder.join(link.strip_prefix("gitdir:")?.trim());
    }
    if let Some(common) = read(&git.join("commondir")) {
        git = git.join(common.trim());
    }
    git.join("HEAD").is_file().then(|| real(&git))
}

fn top(git: &Path) -> &Path {
    git.parent().filter(|_| git.ends_with(".git")).unwrap_or(git)
}

/// The Git folder on this machine that `git` comes from, and that one's remote.
fn origin_of(git: PathBuf, chain: usize) -> (PathBuf, Option<String>) {
    match read(&git.join("config")).and_then(|config| remote(&config)).filter(|_| chain > 0) {
        // A clone of a folder on this machine is whatever that folder is.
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
        let of = |folder: &str| Repository::of(&dir.path().join(folder));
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
        let before = of("app");
        git("-C app remote add origin git@example.com:acme/app.git");
        assert!(same() && of("app").name == "example.com/acme/app");
        assert!(of("tree").includes(&before));

        let home = Home::new(&shared::Places::new(dir.path().into(), dir.path().into(), [].into()));
        let at = |folder: &str| Repository::at(&home, &dir.path().join(folder));
        let before = at("other/app");
        std::fs::rename(dir.path().join("other/app"), dir.path().join("moved")).unwrap();
        assert!(at("moved").includes(&before));
        git("init other/app");
        assert!(!at("moved").includes(&at("other/app")) && !at("other/app").includes(&at("moved")));
    }
}
