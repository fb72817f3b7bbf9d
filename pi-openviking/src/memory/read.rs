//! Searching, reading and listing. All that comes back is masked.

use anyhow::Result;
use shared::Problem;

use super::access::{CheckedUri, Permission, refused};
use super::{Memory, READ};
use crate::config::Home;
use crate::config::state::session_dir;
use crate::openviking::client::{Client, RemoteFile, ServerHit, is_unready, is_within};

#[derive(Debug, Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum DetailLevel {
    Abstract,
    Overview,
    Full,
}

fn not_found(uri: &str) -> Problem {
    Problem::new("notFound", format!("there is nothing at {uri}")).hint("search or browse for the right URI")
}

pub(super) fn stat(client: &Client, uri: &str) -> Result<RemoteFile> {
    Ok(client.find("/api/v1/fs/stat", &[("uri", uri)])?.ok_or_else(|| not_found(uri))?)
}

impl Memory<'_> {
    /// The best matches within `scope`, or else in all that this project can reach.
    pub fn search(&self, query: &str, scope: Option<&str>, limit: usize) -> Result<Vec<ServerHit>> {
        let CheckedUri { uri, access, client } = self.locate(scope.unwrap_or("viking://"))?;
        let mut targets = if uri == self.root || access == Permission::List {
            self.targets(true)
        } else {
            vec![uri.clone()]
        };
        targets.retain(|target| uri == self.root || is_within(target, &uri));
        if targets.is_empty() {
            return Err(refused(&uri, "holds nothing of this project").into());
        }
        let mut hits = self.find(&client, query, &targets, limit + 10)?;
        if let Some((client, folder)) = scope.is_none().then(|| self.left_by_original()).flatten() {
            hits.extend(self.find(&client, query, &[folder], limit)?);
            hits.sort_by(|a, b| b.score.total_cmp(&a.score));
        }
        hits.truncate(limit);
        Ok(hits)
    }

    /// The folder of the session's own user, if the original began the session and put memories there.
    /// We put none there, so one that is empty is looked at only once.
    fn left_by_original(&self) -> Option<(Client, String)> {
        let id = self.session_id.as_deref().filter(|_| self.env.config.session_scoped_memory.is_none())?;
        let note = Some(session_dir(self.env, id).join("no-own-memories")).filter(|note| !note.exists())?;
        let user = self.env.storage_user(id)?;
        let (client, folder) = (self.server.as_user(&user).ok()?, format!("viking://user/{user}/memories"));
        if client.visible_files(&folder).ok()?.is_empty() {
            let _ = Home::write_state(&note, b"");
            return None;
        }
        Some((client, folder))
    }

    /// The URI in full, and its text. A file has one level, since the server only summarises folders.
    pub fn read(&self, uri: &str, level: DetailLevel) -> Result<(String, String)> {
        let CheckedUri { uri, access, client } = self.locate(uri)?;
        if access == Permission::List {
            return Err(refused(&uri, "is a folder above several projects").into());
        }
        let query = [("uri", &*uri)];
        let wants_summary = level != DetailLevel::Full && !uri.contains("/memories/");
        // Most are files that are wanted whole, and take this one request. A folder is refused.
        let whole = client.get(READ, &query)?;
        let is_dir = !whole.is_success() && stat(&client, &uri)?.is_dir;
        let mut summary = None;
        if is_dir || wants_summary {
            let route = if level == DetailLevel::Abstract {
                "/api/v1/content/abstract"
            } else {
                "/api/v1/content/overview"
            };
            summary = client.find::<String>(route, &query)?.filter(|text| !is_unready(text));
        }
        let text = match summary {
            Some(text) => text,
            None if is_dir => self.list(Some(&uri))?.iter().map(|node| node.uri.clone() + "\n").collect(),
            None => whole.result()?,
        };
        Ok((uri, self.masked(&text)))
    }

    /// What a folder holds. With none, it is the folders that this project uses.
    pub fn list(&self, folder: Option<&str>) -> Result<Vec<RemoteFile>> {
        let Some(folder) = folder else {
            let folders = [self.project(), self.resources(), self.preferences(), self.root.clone()];
            return Ok(folders.map(|uri| RemoteFile { uri, is_dir: true, ..RemoteFile::default() }).into());
        };
        let CheckedUri { uri, client, .. } = self.locate(folder)?;
        // These are made with their first file.
        let is_ours = self.targets(false).iter().any(|target| is_within(target, &uri));
        let nodes = client.nodes(&uri, false)?.or_else(|| is_ours.then(Vec::new));
        let mut nodes = nodes.ok_or_else(|| not_found(&uri))?;
        nodes.retain(|node| {
            !is_within(&node.uri, &self.root) || self.access(node.uri.trim_end_matches('/')).is_ok()
        });
        nodes.sort_by(|a, b| a.uri.cmp(&b.uri));
        Ok(nodes)
    }

    pub fn stat(&self, uri: &str) -> Result<RemoteFile> {
        let CheckedUri { uri, client, .. } = self.locate(uri)?;
        let node = stat(&client, &uri)?;
        Ok(RemoteFile { uri, ..node })
    }
}
