//! Reads the address of a source as people type or paste it.

use std::path::Path;

use percent_encoding::percent_decode_str;
use shared::http::{self, Url};
use shared::{Places, Problem};

use super::source::{is_git_url, is_name, is_package, is_tarball};
use super::{FetchRequest, LibrarySource};
use crate::skill::{self, FILE_NAME, Skill, folder_name};

/// A source, and what is still to be settled by asking it.
#[derive(Debug, Clone)]
pub struct Address {
    pub request: FetchRequest,
    /// The skill or plugin that the address names.
    pub skill: Option<String>,
    /// Whether the ref came from a link, where a branch's name may run on into the subfolder.
    pub(crate) is_ref_open: bool,
    /// Whether the ref was written as `URL@NAME`, which means a skill if the repository has no such ref.
    pub(crate) is_ref_unsure: bool,
    /// Whether the URL may be a site or a file, if git finds no repository there.
    pub(crate) may_be_download: bool,
}

pub(super) fn decoded(text: &str) -> String {
    percent_decode_str(text).decode_utf8_lossy().into_owned()
}

impl Address {
    pub(super) fn new(source: LibrarySource, reference: Option<&str>) -> Self {
        Self::of(FetchRequest { source, reference: reference.map(Into::into), subfolder: String::new() })
    }

    /// The address that means exactly `request`.
    pub fn of(request: FetchRequest) -> Self {
        Self { request, skill: None, is_ref_open: false, is_ref_unsure: false, may_be_download: false }
    }

    pub fn parse(typed: &str, places: &Places) -> Result<Self, Problem> {
        let typed = typed.trim();
        let found = Self::local(typed, places).or_else(|| match typed.strip_prefix("npm:") {
            Some(package) => Self::npm(package),
            None => Self::page(typed).or_else(|| Self::git(typed, places)),
        });
        let mut address = found.ok_or_else(|| {
            let shown = http::without_credentials(typed);
            Problem::new("usage", format!("\"{shown}\" is neither a folder nor a source that can be fetched"))
                .hint(
                    "give a folder, a URL, owner/repo, npm:NAME, a SKILL.md, or a .zip, .skill or .tgz file",
                )
        })?;
        if let Some(path) = address.request.source.repository() {
            let is_repository = path.join(".git").exists() || path.join("HEAD").is_file();
            address.request.source = match Self::on_disk(&path) {
                Some(source) if !is_repository => source,
                _ => local_git(&path),
            };
        }
        Ok(address)
    }

    /// Applies `--ref` and `--subfolder`. A folder with a ref is read as a repository.
    pub fn with_flags(mut self, reference: Option<&str>, subfolder: Option<&str>, places: &Places) -> Self {
        self.is_ref_unsure &= reference.is_none();
        self.is_ref_open &= reference.is_none() && subfolder.is_none();
        let FetchRequest { source, reference: own_reference, subfolder: own_subfolder } = self.request;
        let reference = reference.map(Into::into).or(own_reference);
        let subfolder = subfolder.unwrap_or(&own_subfolder).trim_start_matches("./").trim_matches('/');
        let (source, subfolder) = match source {
            LibrarySource::Folder(path) if reference.is_some() => (local_git(&path), subfolder),
            LibrarySource::Folder(path) => (LibrarySource::Folder(places.resolve(path.join(subfolder))), ""),
            source => (source, subfolder),
        };
        Self { request: FetchRequest { source, reference, subfolder: subfolder.into() }, ..self }
    }

    fn local(typed: &str, places: &Places) -> Option<Self> {
        let package = typed.strip_prefix("npm:");
        let local = package.map_or(typed, |spec| spec.rsplit_once("file:").map_or(spec, |(_, path)| path));
        let source = Self::on_disk(&places.resolve_typed(local)).filter(|_| !typed.is_empty())?;
        (package.is_none() || matches!(source, LibrarySource::Tarball(_))).then(|| Self::new(source, None))
    }

    fn on_disk(path: &Path) -> Option<LibrarySource> {
        if path.is_dir() {
            let is_bare = path.join("HEAD").is_file() && path.join("objects").is_dir();
            return Some(if is_bare { local_git(path) } else { LibrarySource::Folder(path.into()) });
        }
        path.is_file().then(|| match path.parent() {
            _ if is_tarball(&path.to_string_lossy()) => LibrarySource::Tarball(path.into()),
            Some(dir) if is_in_own_folder(path) => LibrarySource::Folder(dir.into()),
            _ => LibrarySource::File(path.into()),
        })
    }

    fn npm(spec: &str) -> Option<Self> {
        let versioned = spec.rsplit_once('@').filter(|(name, _)| !name.is_empty());
        let (name, version) = versioned.map_or((spec, None), |(name, version)| (name, Some(version)));
        is_package(name).then(|| Self::new(LibrarySource::Npm(name.into()), version))
    }

    /// A git URL, or `OWNER/REPO[/FOLDER]`, either followed by `#REF` and `@SKILL`.
    fn git(typed: &str, places: &Places) -> Option<Self> {
        let after_kind = typed.strip_prefix("git:").filter(|rest| !rest.starts_with("//"));
        let bare = typed.strip_prefix("git+").or(after_kind).unwrap_or(typed);
        // An `@` before the path belongs to a login.
        let path_start = bare.find("://").map_or(0, |at| at + 3);
        let has_path =
            |place: &str| place.get(path_start..).is_some_and(|it| it.contains('/') && !it.ends_with('/'));
        let after_at = bare.rsplit_once('@').filter(|(place, _)| has_path(place));
        let (place, mut skill) = after_at.map_or((bare, None), |(place, name)| (place, Some(name)));
        let (place, mut reference) =
            place.split_once('#').map_or((place, None), |(place, name)| (place, Some(name)));
        let on_github =
            ["https://github.com/", "https://www.github.com/", "http://github.com/", "github.com/"];
        let on_github = on_github.iter().find_map(|start| place.strip_prefix(start));
        let is_url = on_github.is_some() || is_git_url(place);
        let is_ref_unsure = reference.is_none() && skill.is_some() && (is_url || bare != typed);
        if is_ref_unsure {
            // `URL@REF` is Pi's spelling.
            reference = skill.take();
        }
        let reference = reference.map(decoded);
        let new = |url| Self {
            skill: skill.map(decoded),
            is_ref_unsure,
            ..Self::new(LibrarySource::Git(url), reference.as_deref())
        };
        if is_url && on_github.is_none() {
            let is_plain = bare == typed
                && typed.starts_with("http")
                && Path::new(place).extension().is_none_or(|ending| ending != "git");
            return Some(Self { may_be_download: is_plain, ..new(place.into()) });
        }
        if let Some(path) = place.strip_prefix("gitlab:").or(place.strip_prefix("gitlab.com/")) {
            let path = path.trim_end_matches('/').trim_end_matches(".git");
            return (path.contains('/') && path.split('/').all(is_name))
                .then(|| new(format!("https://gitlab.com/{path}.git")));
        }
        let host =
            places.var("GH_HOST").filter(|host| on_github.is_none() && is_name(host)).unwrap_or("github.com");
        let path = on_github.or(place.strip_prefix("github:")).unwrap_or(place);
        let [owner, name, folder @ ..] = &path.trim_end_matches('/').split('/').collect::<Vec<_>>()[..]
        else {
            return None;
        };
        let mut address = new(github(host, owner, name)?);
        address.request.subfolder = folder.strip_suffix(&[FILE_NAME]).unwrap_or(folder).join("/");
        Some(address)
    }
}

pub(super) fn github(host: &str, owner: &str, name: &str) -> Option<String> {
    let is_valid = is_name(owner) && !owner.contains('.') && is_name(name.trim_start_matches('.'));
    is_valid.then(|| format!("https://{host}/{owner}/{}.git", name.trim_end_matches(".git")))
}

fn local_git(path: &Path) -> LibrarySource {
    LibrarySource::Git(Url::from_file_path(path).map_or_else(|()| path.display().to_string(), String::from))
}

/// Whether `path` is a skill file in a folder of the skill's name. One that was saved among other downloads
/// must not bring those along.
fn is_in_own_folder(path: &Path) -> bool {
    let name = || {
        let bytes = skill::read(path).ok()?;
        Some(folder_name(&Skill::parse(&skill::text(&bytes), Path::new("")).ok()?.name, "/"))
    };
    let folder = path.parent().and_then(Path::file_name).unwrap_or_default().to_string_lossy();
    path.file_name().is_some_and(|name| name.eq_ignore_ascii_case(FILE_NAME))
        && name() == Some(folder_name(&folder, ""))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The source, ref, subfolder and skill, with `|` between them.
    fn parse(typed: &str) -> Option<String> {
        let Address { request, skill, .. } =
            Address::parse(typed, &Places::new("/h".into(), "/p".into(), [].into())).ok()?;
        let parts = [
            request.source.public(),
            request.reference.unwrap_or_default(),
            request.subfolder,
            skill.unwrap_or_default(),
        ];
        Some(parts.join("|").trim_end_matches('|').replace("https://github.com/team/skills.git", "GITHUB"))
    }

    #[test]
    fn sources_are_read_as_people_type_or_paste_them() {
        for (typed, expected) in [
            ("team/skills", "GITHUB"),
            ("team/skills/office/pdf#v2", "GITHUB|v2|office/pdf"),
            ("team/skills@pdf", "GITHUB|||pdf"),
            ("github:team/skills#release%2F2@pdf", "GITHUB|release/2||pdf"),
            ("git:github.com/team/skills@release/2", "GITHUB|release/2"),
            ("https://github.com/team/skills#v2", "GITHUB|v2"),
            ("https://www.github.com/team/skills/?tab=readme-ov-file#install", "GITHUB"),
            ("https://github.com/team/skills/tree/main/my%20office/", "GITHUB|main|my office"),
            ("github.com/team/skills/blob/main/pdf/SKILL.md?plain=1#L3", "GITHUB|main|pdf"),
            ("https://github.com/team/skills/releases/tag/v2", "GITHUB|v2"),
            (
                "https://raw.githubusercontent.com/team/skills/refs/heads/main/pdf/SKILL.md?token=x",
                "GITHUB|main|pdf",
            ),
            (
                "https://github.com/team/skills/blob/main/pdf.skill",
                "download:https://github.com/team/skills/raw/main/pdf.skill",
            ),
            ("https://skills.sh/team/skills/pdf", "GITHUB|||pdf"),
            ("https://github.com/team/kiln.skill", "https://github.com/team/kiln.skill.git"),
            ("gitlab.com/a/b#v2", "https://gitlab.com/a/b.git|v2"),
            ("gitlab:a/b/c@pdf", "https://gitlab.com/a/b/c.git|||pdf"),
            (
                "https://example.com/a/b/c/-/blob/main/pdf/SKILL.md?ref_type=heads",
                "https://example.com/a/b/c.git|main|pdf",
            ),
            (
                "https://example.com/.well-known/skills/pdf/SKILL.md",
                "download:https://example.com/.well-known/skills/index.json|||pdf",
            ),
            (
                "https://me:secret@example.com/pdf.ZIP?v=2&X-Amz-Signature=s",
                "download:https://example.com/pdf.ZIP?v=2",
            ),
            ("git@example.com:team/skills.git", "git@example.com:team/skills.git"),
            ("https://me:secret@example.com/skills.git#v1", "https://example.com/skills.git|v1"),
            ("https://token@example.com/skills.git", "https://example.com/skills.git"),
            ("npm:@team/skills@^2", "npm:@team/skills|^2"),
            ("npm:@team/skills", "npm:@team/skills"),
        ] {
            assert_eq!(parse(typed).as_deref(), Some(expected), "{typed}");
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
