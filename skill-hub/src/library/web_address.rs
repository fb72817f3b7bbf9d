//! Reads an address that was copied from a browser.

use shared::http::Url;

use super::address::{decoded, github};
use super::source::{is_archive, is_file};
use super::{Address, LibrarySource};
use crate::skill::FILE_NAME;

impl Address {
    /// A page of GitHub, GitLab or skills.sh, a well-known index, or a file.
    pub(super) fn page(typed: &str) -> Option<Self> {
        let hosts = ["github.com/", "gitlab.com/", "skills.sh/", "raw.githubusercontent.com/"];
        let lacks_scheme = hosts.iter().any(|host| typed.trim_start_matches("www.").starts_with(host));
        let mut url =
            Url::parse(&if lacks_scheme { format!("https://{typed}") } else { typed.into() }).ok()?;
        matches!(url.scheme(), "http" | "https").then_some(())?;
        url.set_fragment(None);
        let parts: Vec<String> = url.path_segments()?.filter(|part| !part.is_empty()).map(decoded).collect();
        let parts: Vec<&str> = parts.iter().map(String::as_str).collect();
        let repository = |path: &[&str]| {
            let mut url = url.clone();
            url.set_query(None);
            url.set_path(&format!("{}.git", path.join("/").trim_end_matches(".git")));
            String::from(url)
        };
        let download = |url: &Url| Some(Self::new(LibrarySource::Download(url.to_string()), None));
        let host = url.host_str()?.trim_start_matches("www.");
        // Some repositories and folders have a name such as `kiln.skill`.
        let is_folder =
            matches!((host, &parts[..]), ("github.com", [_, _] | [_, _, "tree", ..]) | ("skills.sh", _));
        let is_archive = is_archive(url.path()) && !is_folder;
        let on_github = |owner, name| {
            let has_login = !url.username().is_empty() && host == "github.com";
            if has_login { Some(repository(&[owner, name])) } else { github("github.com", owner, name) }
        };
        let dash = parts.iter().position(|part| *part == "-");
        let well_known = parts.iter().position(|part| *part == ".well-known");
        match (host, &parts[..], dash, well_known) {
            (.., Some(at))
                if !is_archive
                    && parts.len() > at + 2
                    && parts[at + 2] != "index.json"
                    && host != "github.com" =>
            {
                let mut index = url.clone();
                index.set_path(&format!("{}/index.json", parts[..at + 2].join("/")));
                Some(Self { skill: Some(parts[at + 2].into()), ..download(&index)? })
            }
            ("github.com", [owner, name, "blob", rest @ ..], ..) if is_archive => {
                download(&url.join(&format!("/{owner}/{name}/raw/{}", rest.join("/"))).ok()?)
            }
            (_, _, Some(at), _) if is_archive && parts.get(at + 1) == Some(&"blob") => {
                download(&url.as_str().replacen("/-/blob/", "/-/raw/", 1).parse().ok()?)
            }
            _ if is_archive => download(&url),
            ("github.com", [owner, name, view @ ("tree" | "blob" | "raw" | "commit"), rest @ ..], ..) => {
                Self::in_repository(on_github(owner, name)?, view, rest)
            }
            ("github.com", [owner, name, "releases", "tag", tag @ ..], ..) => {
                Some(Self::new(LibrarySource::Git(on_github(owner, name)?), Some(&tag.join("/"))))
            }
            ("raw.githubusercontent.com", [owner, name, rest @ ..], ..) => {
                Self::in_repository(on_github(owner, name)?, "raw", rest)
            }
            ("skills.sh", ["p", ..], ..) => download(&url),
            ("skills.sh", [site, skill @ ..], ..) if site.contains('.') => {
                let skill = skill.last().map(|name| (*name).into());
                Some(Self { skill, ..download(&format!("https://{site}").parse().ok()?)? })
            }
            ("skills.sh", [owner, name, skill @ ..], ..) => {
                let skill = skill.first().map(|name| (*name).into());
                Some(Self { skill, ..Self::new(LibrarySource::Git(on_github(owner, name)?), None) })
            }
            (_, _, Some(at @ 1..), _) => {
                let (view, rest) = parts[at + 1..].split_first()?;
                let is_files = matches!(*view, "tree" | "blob" | "raw" | "commit");
                Self::in_repository(repository(&parts[..at]), view, if is_files { rest } else { &[] })
            }
            // On a repository's own page, what follows a query is a place in its README and no ref.
            ("github.com", [owner, name], ..) if url.query().is_some() || typed.ends_with("#readme") => {
                Self::in_repository(on_github(owner, name)?, "tree", &[])
            }
            ("gitlab.com", ..) if url.query().is_some() => {
                Self::in_repository(repository(&parts), "tree", &[])
            }
            ("github.com", ..) => None,
            _ if is_file(url.path()) || url.query().is_some() => download(&url),
            _ => None,
        }
    }

    /// `rest` is a ref and then a path, which ends in a file's name unless `view` is `tree`.
    fn in_repository(url: String, view: &str, rest: &[&str]) -> Option<Self> {
        let rest = match rest {
            ["refs", "heads" | "tags", rest @ ..] | rest => rest,
        };
        let rest = if matches!(view, "blob" | "raw") { rest.split_last()?.1 } else { rest };
        let rest = rest
            .split_last()
            .filter(|(last, _)| last.eq_ignore_ascii_case(FILE_NAME))
            .map_or(rest, |it| it.1);
        let mut address = Self::new(LibrarySource::Git(url), rest.first().copied());
        address.request.subfolder = rest.get(1..).unwrap_or_default().join("/");
        address.is_ref_open = rest.len() > 1;
        Some(address)
    }
}
