//! Where a library comes from, as the user types it and as it is stored.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use shared::{Places, Problem, http};

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", tag = "kind", content = "source")]
pub enum LibrarySource {
    Folder(PathBuf),
    Git(String),
    /// A package in the user's npm registry.
    Npm(String),
    /// A package's `.tgz` file.
    Tarball(PathBuf),
}

/// A source, with the revision and subfolder to take from it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct FetchRequest {
    #[serde(flatten)]
    pub source: LibrarySource,
    /// A branch, tag or commit; or a package's version, range or tag.
    #[serde(rename = "ref", skip_serializing_if = "Option::is_none")]
    pub reference: Option<String>,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub subfolder: String,
}

const GIT_SCHEMES: [&str; 5] = ["https://", "http://", "ssh://", "git://", "file://"];

fn is_name(part: &str) -> bool {
    !part.is_empty()
        && !part.starts_with(['-', '.'])
        && part.bytes().all(|b| b.is_ascii_alphanumeric() || b"-_.".contains(&b))
}

fn is_package(name: &str) -> bool {
    let unscoped = |name: &str| is_name(name) && !is_tarball(name);
    let scoped = name.strip_prefix('@').and_then(|rest| rest.split_once('/'));
    scoped.map_or_else(|| unscoped(name), |(scope, name)| is_name(scope) && unscoped(name))
}

fn is_tarball(text: &str) -> bool {
    [".tgz", ".tar.gz", ".tar"].iter().any(|end| text.to_lowercase().ends_with(end))
}

/// Whether `text` is `user@host:path`, or a URL whose transport runs no arbitrary command, as `ext::` would.
fn is_git_url(text: &str) -> bool {
    let login = text.split_once(':').and_then(|(login, _)| login.split_once('@'));
    let is_scp = login.is_some_and(|(user, host)| is_name(user) && is_name(host));
    is_scp || GIT_SCHEMES.iter().any(|scheme| text.starts_with(scheme))
}

impl LibrarySource {
    /// The source as a manifest names it: without credentials, and a local path reduced to its last name.
    pub fn public(&self) -> String {
        let file_name = |path: &Path| path.file_name().unwrap_or_default().to_string_lossy().into_owned();
        match self {
            Self::Git(url) if url.starts_with("file:") => {
                let path = self.repository().unwrap_or_default();
                let named = if path.ends_with(".git") { path.parent().unwrap_or(&path) } else { &path };
                format!("repository:{}", file_name(named))
            }
            Self::Git(url) => http::without_credentials(url),
            Self::Npm(name) => format!("npm:{name}"),
            Self::Folder(path) => format!("folder:{}", file_name(path)),
            Self::Tarball(path) => format!("tarball:{}", file_name(path)),
        }
    }

    /// The folder of a repository on this machine.
    fn repository(&self) -> Option<PathBuf> {
        let Self::Git(url) = self else { return None };
        let url = http::Url::parse(url).ok().filter(|url| url.scheme() == "file")?;
        Some(url.to_file_path().ok()?.components().collect())
    }

    /// The source as it is shown to the user: with full paths, but without credentials.
    pub fn shown(&self) -> String {
        match self {
            Self::Git(url) => http::without_credentials(url),
            Self::Folder(path) | Self::Tarball(path) => path.display().to_string(),
            Self::Npm(_) => self.public(),
        }
    }

    /// The source that a manifest names, if it can be fetched from anywhere.
    pub fn from_public(text: &str) -> Option<Self> {
        match text.strip_prefix("npm:") {
            Some(name) => is_package(name).then(|| Self::Npm(name.into())),
            None => (is_git_url(text) && !text.starts_with("file:")).then(|| Self::Git(text.into())),
        }
    }

    /// A name for a library from this source.
    pub fn default_name(&self) -> String {
        let public = self.public();
        let last = public.trim_end_matches('/').rsplit(['/', ':']).next().unwrap_or_default();
        crate::skill::folder_name(last.trim_end_matches(".git").trim_end_matches(".tgz"), "library")
    }
}

impl FetchRequest {
    fn new(source: LibrarySource, reference: Option<&str>) -> Self {
        Self { source, reference: reference.map(Into::into), subfolder: String::new() }
    }

    /// Reads what the user typed: a path, `npm:NAME[@VERSION]`, `URL[#REF]` or `OWNER/REPO[/FOLDER][#REF]`.
    pub fn parse(typed: &str, places: &Places) -> Result<Self, Problem> {
        let plain = |source| Self::new(source, None);
        let typed = typed.trim();
        let package = typed.strip_prefix("npm:");
        let local = package.map_or(typed, |spec| spec.rsplit_once("file:").map_or(spec, |(_, path)| path));
        let path = places.resolve(local);
        if is_tarball(local) && path.is_file() {
            return Ok(plain(LibrarySource::Tarball(path)));
        }
        if !typed.is_empty() && package.is_none() && path.is_dir() {
            let is_bare = path.join("HEAD").is_file() && path.join("objects").is_dir();
            return Ok(plain(if is_bare { Self::local_git(&path) } else { LibrarySource::Folder(path) }));
        }
        let mut remote = package.map_or_else(|| Self::git(typed), Self::npm);
        if let Some(Self { source, .. }) = &mut remote
            && let Some(path) = source.repository()
        {
            let is_plain = path.is_dir() && !path.join(".git").exists() && !path.join("HEAD").is_file();
            *source = if is_plain { LibrarySource::Folder(path) } else { Self::local_git(&path) };
        }
        remote.ok_or_else(|| {
            let shown = http::without_credentials(typed);
            Problem::new("usage", format!("\"{shown}\" is neither a folder nor a source that can be fetched"))
                .hint("give a folder, a git URL, owner/repo, npm:NAME or a .tgz file")
        })
    }

    /// Applies `--ref` and `--subfolder`. A folder with a ref is read as a repository.
    pub fn with_flags(self, reference: Option<&str>, subfolder: Option<&str>, places: &Places) -> Self {
        let reference = reference.or(self.reference.as_deref());
        let subfolder = subfolder.unwrap_or(&self.subfolder).trim_start_matches("./").trim_matches('/');
        let (source, subfolder) = match self.source {
            LibrarySource::Folder(path) if reference.is_some() => (Self::local_git(&path), subfolder),
            LibrarySource::Folder(path) => (LibrarySource::Folder(places.resolve(path.join(subfolder))), ""),
            source => (source, subfolder),
        };
        Self { subfolder: subfolder.into(), ..Self::new(source, reference) }
    }

    fn local_git(path: &Path) -> LibrarySource {
        let url = http::Url::from_file_path(path);
        LibrarySource::Git(url.map_or_else(|()| path.display().to_string(), String::from))
    }

    fn npm(spec: &str) -> Option<Self> {
        let versioned = spec.rsplit_once('@').filter(|(name, _)| !name.is_empty());
        let (name, version) = versioned.map_or((spec, None), |(name, version)| (name, Some(version)));
        is_package(name).then(|| Self::new(LibrarySource::Npm(name.into()), version))
    }

    fn git(typed: &str) -> Option<Self> {
        let after_kind = typed.strip_prefix("git:").filter(|rest| !rest.starts_with("//"));
        let typed = typed.strip_prefix("git+").or(after_kind).unwrap_or(typed);
        // `@REF` is Pi's spelling. An `@` before the path belongs to a login.
        let path_start = typed.find("://").map_or(0, |at| at + 3);
        let after_at = typed.rsplit_once('@').filter(|(place, _)| {
            place.get(path_start..).is_some_and(|rest| rest.contains('/') && !rest.ends_with('/'))
        });
        let with_ref = typed.split_once('#').or(after_at);
        let (place, mut reference) = with_ref.map_or((typed, None), |(place, name)| (place, Some(name)));
        let on_github =
            place.strip_prefix("https://github.com/").or_else(|| place.strip_prefix("github.com/"));
        if on_github.is_none() && is_git_url(place) {
            return Some(Self::new(LibrarySource::Git(place.into()), reference));
        }
        let parts: Vec<&str> = on_github.unwrap_or(place).trim_end_matches('/').split('/').collect();
        let (owner, repo, folder) = match &parts[..] {
            [owner, repo, "tree", branch, folder @ ..] if on_github.is_some() => {
                reference = reference.or(Some(branch));
                (owner, repo, folder)
            }
            [owner, repo, folder @ ..] => (owner, repo, folder),
            _ => return None,
        };
        let url = format!("https://github.com/{owner}/{}.git", repo.trim_end_matches(".git"));
        let is_valid = is_name(owner) && !owner.contains('.') && is_name(repo.trim_start_matches('.'));
        is_valid
            .then(|| Self { subfolder: folder.join("/"), ..Self::new(LibrarySource::Git(url), reference) })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(typed: &str) -> Option<String> {
        let request = FetchRequest::parse(typed, &Places::new("/h".into(), "/p".into(), [].into())).ok()?;
        let (source, reference) = (request.source.public(), request.reference.unwrap_or_default());
        Some(format!("{source} {reference} {}", request.subfolder).trim().into())
    }

    #[test]
    fn sources_are_read_as_people_type_them() {
        for (typed, expected) in [
            ("team/skills", "https://github.com/team/skills.git"),
            ("team/skills/office/pdf#v2", "https://github.com/team/skills.git v2 office/pdf"),
            ("git:github.com/team/skills@release/2", "https://github.com/team/skills.git release/2"),
            (
                "https://github.com/team/skills/tree/main/office",
                "https://github.com/team/skills.git main office",
            ),
            ("git@example.com:team/skills.git", "git@example.com:team/skills.git"),
            ("https://me:secret@example.com/skills.git#v1", "https://example.com/skills.git v1"),
            ("https://token@example.com/skills.git", "https://example.com/skills.git"),
            ("npm:@team/skills@^2", "npm:@team/skills ^2"),
            ("npm:@team/skills", "npm:@team/skills"),
        ] {
            assert_eq!(parse(typed).as_deref(), Some(expected));
        }
    }

    #[test]
    fn nothing_that_could_run_a_command_is_a_source() {
        for typed in [
            "",
            "ext::sh -c x",
            "--upload-pack=x/y",
            "npm:../folder",
            "npm:git+ssh://x/y",
            "./missing/folder",
        ] {
            assert_eq!(parse(typed), None, "{typed}");
            assert_eq!(LibrarySource::from_public(typed), None, "{typed}");
        }
    }
}
