//! Where a library comes from, as it is stored and as it is named to others.

use std::path::{Path, PathBuf};

use itertools::Itertools;
use serde::{Deserialize, Serialize};
use shared::{http, text};

use crate::skill::folder_name;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", tag = "kind", content = "source")]
pub enum LibrarySource {
    Folder(PathBuf),
    Git(String),
    /// A package in the user's npm registry.
    Npm(String),
    /// A package's `.tgz` file.
    Tarball(PathBuf),
    /// A zip or a lone skill file on this machine.
    File(PathBuf),
    /// The URL of an archive, a lone skill file, or a site with a well-known index.
    Download(String),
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

const TARBALL_ENDINGS: [&str; 3] = [".tgz", ".tar.gz", ".tar"];
const ZIP_ENDINGS: [&str; 2] = [".zip", ".skill"];
/// The parameters of a URL that may be shown and committed. Any other could be a key or a signature.
const PUBLIC_PARAMETERS: [&str; 14] = [
    "v", "version", "ref", "ref_type", "tag", "branch", "id", "name", "file", "path", "format", "raw", "dl",
    "download",
];
const GIT_SCHEMES: [&str; 5] = ["https://", "http://", "ssh://", "git://", "file://"];

pub(super) fn is_name(part: &str) -> bool {
    !part.is_empty()
        && !part.starts_with(['-', '.'])
        && part.bytes().all(|b| b.is_ascii_alphanumeric() || b"-_.".contains(&b))
}

pub(super) fn is_package(name: &str) -> bool {
    let unscoped = |name: &str| is_name(name) && !is_tarball(name);
    let scoped = name.strip_prefix('@').and_then(|rest| rest.split_once('/'));
    scoped.map_or_else(|| unscoped(name), |(scope, name)| is_name(scope) && unscoped(name))
}

pub(super) fn is_tarball(text: &str) -> bool {
    TARBALL_ENDINGS.iter().any(|end| text.to_lowercase().ends_with(end))
}

pub(super) fn is_archive(path: &str) -> bool {
    is_tarball(path) || ZIP_ENDINGS.iter().any(|end| path.to_lowercase().ends_with(end))
}

/// Whether a URL's `path` names an archive, a skill file or an index, rather than a site or a repository.
pub(super) fn is_file(path: &str) -> bool {
    is_archive(path) || [".md", ".json"].iter().any(|end| path.to_lowercase().ends_with(end))
}

/// Whether `text` is `user@host:path`, or a URL whose transport runs no arbitrary command, as `ext::` would.
pub(super) fn is_git_url(text: &str) -> bool {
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
            Self::File(path) => format!("local:{}", file_name(path)),
            Self::Download(url) => format!("download:{}", without_secrets(url)),
        }
    }

    /// The folder of a repository on this machine.
    pub(super) fn repository(&self) -> Option<PathBuf> {
        let Self::Git(url) = self else { return None };
        let url = http::Url::parse(url).ok().filter(|url| url.scheme() == "file")?;
        Some(url.to_file_path().ok()?.components().collect())
    }

    /// The source as it is shown to the user: with full paths, but without credentials.
    pub fn shown(&self) -> String {
        match self {
            Self::Git(url) => http::without_credentials(url),
            Self::Download(url) => without_secrets(url),
            Self::Folder(path) | Self::Tarball(path) | Self::File(path) => path.display().to_string(),
            Self::Npm(_) => self.public(),
        }
    }

    /// The source that a manifest names, if it can be fetched from anywhere.
    pub fn from_public(text: &str) -> Option<Self> {
        match text.split_once(':') {
            Some(("npm", name)) => is_package(name).then(|| Self::Npm(name.into())),
            Some(("download", url)) => {
                let is_web = http::Url::parse(url).is_ok_and(|url| matches!(url.scheme(), "http" | "https"));
                is_web.then(|| Self::Download(url.into()))
            }
            _ => (is_git_url(text) && !text.starts_with("file:")).then(|| Self::Git(text.into())),
        }
    }

    /// The last part of the address, as a folder's name.
    pub fn short_name(&self) -> String {
        folder_name(self.parts().last().map_or("", String::as_str), "library")
    }

    /// The last two parts of the address, such as `owner/repo`.
    pub fn long_name(&self) -> String {
        let parts = self.parts();
        parts[parts.len().saturating_sub(2)..].join("/")
    }

    /// The parts of the address that tell sources apart: no file endings, and a host only for a download.
    fn parts(&self) -> Vec<String> {
        let shown = self.repository().map_or_else(|| self.shown(), |path| path.display().to_string());
        let address = shown.split(['?', '#']).next().unwrap_or_default();
        let address = address.split_once("://").map_or(address, |(_, rest)| rest);
        let path = match self {
            Self::Git(_) => {
                address.split_once('/').filter(|_| shown.contains("://")).or(address.split_once(':'))
            }
            Self::Npm(_) => address.split_once(':'),
            _ => None,
        };
        let path = path.map_or(address, |(_, path)| path).split("/.well-known/").next().unwrap_or_default();
        let endings = [&TARBALL_ENDINGS[..], &ZIP_ENDINGS, &[".git", "/SKILL.md", ".md"]].concat();
        let path = endings
            .iter()
            .fold(path.trim_end_matches('/'), |path, end| path.strip_suffix(end).unwrap_or(path));
        path.split(['/', '\\'])
            .filter(|part| !part.is_empty())
            .map(|part| text::one_line(part, 100))
            .collect()
    }
}

/// `url` without its login, and without any parameter that is not known to be public.
pub(super) fn without_secrets(url: &str) -> String {
    let url = http::without_credentials(url);
    let Some((address, query)) = url.split_once('?') else { return url };
    let is_public = |pair: &&str| PUBLIC_PARAMETERS.contains(&pair.split('=').next().unwrap_or_default());
    let kept = query.split('&').filter(is_public).join("&");
    if kept.is_empty() { address.into() } else { format!("{address}?{kept}") }
}
