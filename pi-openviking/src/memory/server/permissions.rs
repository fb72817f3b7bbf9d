//! Which URIs a project may list, read or forget. Whatever is not allowed here is refused.

use anyhow::Result;
use shared::Problem;
use shared::observer::Silent;

use super::{ServerMemory, ServerStorage};
use crate::config::Repository;
use crate::openviking::client::is_within;
use crate::session::{SessionHeader, discovery};

/// `viking://user/memories` and the like are short for that folder of the current user.
const SHORT_FORMS: [&str; 6] = ["memories", "resources", "skills", "peers", "privacy", "sessions"];

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Permission {
    /// The folder may be listed but not read. It holds several projects, and its summary would reveal them
    /// all.
    List,
    Read,
    Forget,
}

pub(super) struct CheckedUri {
    pub uri: String,
    pub access: Permission,
    /// The store of the user who owns the URI.
    pub store: ServerStorage,
}

pub(super) fn refused(uri: &str, why: &str) -> Problem {
    Problem::new("refused", format!("{uri} {why}"))
        .hint("browse or search to see what this project can reach")
}

impl ServerMemory<'_> {
    /// Checks a URI as someone typed it. `viking://` is the user's root.
    pub(super) fn locate(&self, typed: &str) -> Result<CheckedUri> {
        let typed = typed.trim();
        let path =
            typed.get(..9).filter(|scheme| scheme.eq_ignore_ascii_case("viking://")).map(|_| &typed[9..]);
        let segments = path.map(|path| path.split_terminator('/').collect::<Vec<_>>());
        let is_plain = |segment: &&str| {
            !matches!(*segment, "" | "." | "..")
                && segment.trim() == *segment
                && !segment.contains(|c: char| c.is_control() || "\\?#%".contains(c))
        };
        let segments = segments.filter(|segments| segments.iter().all(is_plain)).ok_or_else(|| {
            Problem::new("invalidUri", format!("`{typed}` is not a plain viking:// URI"))
                .hint("use one exactly as a search or a listing gives it")
        })?;
        let uri = match segments[..] {
            [] | ["user"] => self.root.clone(),
            ["user", first, ..] if SHORT_FORMS.contains(&first) => {
                format!("{}/{}", self.root, segments[1..].join("/"))
            }
            _ => format!("viking://{}", segments.join("/")),
        };
        let isolated = self.env.isolates_sessions();
        let refuse = |why| refused(&uri, why);
        let own = |access| CheckedUri { uri: uri.clone(), access, store: self.store.clone() };
        match segments[..] {
            _ if is_within(&uri, &self.root) => Ok(own(self.access(&uri).map_err(refuse)?)),
            ["resources", ..] if !isolated && !uri.contains("/.") => Ok(own(Permission::Read)),
            ["user", user, "memories" | "peers", ..] if !isolated && !uri.contains("/.") => {
                let access = self.access_to_session_user(user).map_err(refuse)?;
                let access = if uri.to_lowercase().contains("/projects") { Permission::List } else { access };
                Ok(CheckedUri { store: self.store.of_user(user)?, ..own(access) })
            }
            _ => Err(refuse("is outside this memory").into()),
        }
    }

    /// The permission for a URI within the root. The error completes a sentence that starts with the URI.
    pub(super) fn access(&self, uri: &str) -> Result<Permission, &'static str> {
        // Some file systems ignore case.
        let path = uri[self.root.len()..].to_lowercase();
        let peer = self.env.peer(&self.env.places.project).map(|peer| peer.to_lowercase());
        match path.split('/').skip(1).collect::<Vec<_>>()[..] {
            _ if path.contains("/.") => Err("is part of the raw record or of the server's own files"),
            [] | ["memories" | "resources"] | ["memories" | "resources", "projects"] => Ok(Permission::List),
            ["memories" | "resources", "projects", key, ..]
                if !self.repository.keys().any(|ours| ours == key) =>
            {
                Err("belongs to another project")
            }
            ["resources", "projects", _, _, ..] | ["memories", ..] => Ok(Permission::Forget),
            ["peers", name, ..] if Some(name) == peer.as_deref() => Ok(Permission::Forget),
            ["resources" | "skills" | "peers", ..] => Ok(Permission::Read),
            _ => Err("is outside this memory"),
        }
    }

    /// The original gave each session a user of its own, and put what it remembered there.
    fn access_to_session_user(&self, user: &str) -> Result<Permission, &'static str> {
        let prefix = self.env.storage_user("").filter(|_| self.env.events_are_scoped());
        let prefix = prefix.unwrap_or_else(|| format!("{}--pi-", &self.root["viking://user/".len()..]));
        let session_id = user.strip_prefix(&prefix).ok_or("belongs to another user")?;
        if self.session_id.as_deref() == Some(session_id) {
            return Ok(Permission::Forget);
        }
        let files = discovery::all(&self.env.places, &Silent).into_iter();
        let mut named = files.filter(|file| file.to_string_lossy().contains(session_id));
        match named.find_map(|file| SessionHeader::read(&file).ok().filter(|it| it.id == session_id)?.cwd) {
            Some(folder) if self.repository.includes(&Repository::of_session(&self.env.home, &folder)) => {
                Ok(Permission::Forget)
            }
            Some(_) => Err("belongs to another project"),
            None => Ok(Permission::Read),
        }
    }
}
