//! Where memories are kept. Everything else in `memory` reaches storage through [`MemoryStore`] alone.

use std::time::Duration;

use anyhow::Result;

use crate::config::Env;
use crate::openviking::client::{Client, DetailLevel, RemoteFile, Server, ServerHit};
use crate::openviking::reindex;
use crate::openviking::summary::SummaryJob;

/// Texts by URI, as one user sees them. It neither masks texts nor checks which project may reach them.
#[derive(Clone)]
pub struct MemoryStore<'e> {
    env: &'e Env,
    server: Server,
    client: Client,
}

impl<'e> MemoryStore<'e> {
    /// With a `peer`, the server shows only that peer's memories. `session_id` labels the observation log.
    pub fn open(
        env: &'e Env,
        server: &Server,
        user: &str,
        peer: Option<&str>,
        session_id: Option<&str>,
    ) -> Result<Self> {
        let mut client = server.as_user(user)?.with_peer(peer)?;
        client.log = session_id.map_or(client.log.clone(), |id| client.log.for_session(id));
        Ok(Self { env, server: server.clone(), client })
    }

    /// The store of another user, such as the one that the original made for a session.
    pub fn of_user(&self, user: &str) -> Result<Self> {
        Ok(Self { client: self.server.as_user(user)?, ..self.clone() })
    }

    /// Sets how long each later operation may take.
    pub fn set_deadline(&mut self, deadline: Duration) {
        self.client = self.client.within(deadline);
    }

    /// Creates or replaces a text. With `wait`, a search finds it on return, and without it does so later.
    pub fn write(&self, uri: &str, text: &str, wait: bool) -> Result<()> {
        if !wait {
            reindex::mark_unconfirmed(self.env, uri)?;
        }
        self.client.write_indexed(uri, text, wait)
    }

    /// The full text of a file, or a summary of a folder. `None` if there is none.
    pub fn read(&self, uri: &str, level: DetailLevel) -> Result<Option<String>> {
        self.client.read(uri, level)
    }

    pub fn stat(&self, uri: &str) -> Result<Option<RemoteFile>> {
        self.client.stat(uri)
    }

    /// What is in a folder, or `None` if there is no such folder. `recursive` goes three levels deep.
    pub fn list(&self, folder: &str, recursive: bool) -> Result<Option<Vec<RemoteFile>>> {
        self.client.children(folder, recursive)
    }

    /// Whether a folder holds any text, however deep.
    pub fn has_files(&self, folder: &str) -> Result<bool> {
        Ok(!self.client.visible_files(folder)?.is_empty())
    }

    /// The texts below `roots` that score at least `least` for `query`, best first.
    pub fn search(&self, query: &str, roots: &[String], limit: usize, least: f64) -> Result<Vec<ServerHit>> {
        self.client.search(query, roots, limit, least)
    }

    pub fn delete(&self, uri: &str, recursive: bool) -> Result<()> {
        self.client.remove(uri, recursive)
    }

    /// Fetches `url` into the folder `uri`. `typed` is the URL as errors show it.
    pub fn add_resource(&self, url: &str, typed: &str, uri: &str, reason: &str, wait: bool) -> Result<()> {
        self.client.add_resource(url, typed, uri, reason, wait)
    }

    /// The job in which the server's chat model reads a Pi session to learn from it.
    pub fn digest_job<'a>(&'a self, id: &'a str, session_id: &'a str) -> SummaryJob<'a> {
        SummaryJob { env: self.env, client: &self.client, purpose: "digest", id, subject: session_id }
    }
}
