//! The server's files as one user sees them. The rest of this folder reaches the client through this file alone.

use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use shared::Problem;

use crate::config::Env;
use crate::openviking::client::{Client, Health, Server};
pub use crate::openviking::client::{DetailLevel, FileStat, TextHit};

/// What the caller has of the server already, which saves the store a request.
pub enum ServerContact {
    Reported(Health),
    /// The server must report its health in this time. The function, if any, makes the error for being late.
    Within(Duration, Option<fn(&str) -> Problem>),
}

/// The server user whose memories the session `id` has.
fn memory_user(env: &Env, server: &Server, id: Option<&str>) -> Result<String> {
    if env.isolates_sessions() {
        Ok(id.and_then(|id| env.storage_user(id)).ok_or_else(Env::no_session)?)
    } else {
        server.own_user()
    }
}

/// A client that acts for the memories of `user`, as the session `id` in `folder` does.
fn client_of(env: &Env, server: &Server, user: &str, folder: &Path, id: Option<&str>) -> Result<Client> {
    // With a peer, the server shows only that peer's memories.
    let peer = env.peer(folder).filter(|_| env.config.recall.peer_scope == "actor");
    let mut client = server.as_user(user)?.with_peer(peer.as_deref())?;
    client.log = id.map_or(client.log.clone(), |id| client.log.for_session(id));
    Ok(client)
}

/// Texts by URI, as one user sees them. It neither masks texts nor checks which project may reach them.
#[derive(Clone)]
pub struct ServerStorage {
    pub user: String,
    pub server: Server,
    client: Client,
}

impl ServerStorage {
    /// Connects, and decides whose memories the session `id`, which runs in `folder`, has.
    pub fn open(env: &Env, contact: ServerContact, folder: &Path, id: Option<&str>) -> Result<Self> {
        let started = Instant::now();
        let server = match contact {
            ServerContact::Reported(health) => Server::assume(env, health)?,
            ServerContact::Within(deadline, late) => match (Server::connect(env, deadline), late) {
                (Err(error), Some(late)) if started.elapsed() >= deadline => bail!(late(&error.to_string())),
                (server, _) => server?,
            },
        };
        let user = memory_user(env, &server, id)?;
        Ok(Self { client: client_of(env, &server, &user, folder, id)?, user, server })
    }

    /// The user's top folder.
    pub fn root(&self) -> String {
        format!("viking://user/{}", self.user)
    }

    /// The store of another user, such as the one that the original made for a session.
    pub fn of_user(&self, user: &str) -> Result<Self> {
        Ok(Self { user: user.into(), client: self.server.as_user(user)?, ..self.clone() })
    }

    /// Sets how long each later operation may take.
    pub fn set_deadline(&mut self, deadline: Duration) {
        self.client = self.client.within(deadline);
    }

    /// The full text of a file, or a summary of a folder. `None` if there is none.
    pub fn read(&self, uri: &str, level: DetailLevel) -> Result<Option<String>> {
        self.client.read(uri, level)
    }

    pub fn stat(&self, uri: &str) -> Result<Option<FileStat>> {
        self.client.stat(uri)
    }

    /// What is in a folder, or `None` if there is no such folder. `recursive` goes three levels deep.
    pub fn list(&self, folder: &str, recursive: bool) -> Result<Option<Vec<FileStat>>> {
        self.client.children(folder, recursive)
    }

    /// Whether a folder holds any text, however deep.
    pub fn has_files(&self, folder: &str) -> Result<bool> {
        Ok(!self.client.visible_files(folder)?.is_empty())
    }

    /// The texts below `roots` that score at least `least` for `query`, best first.
    pub fn search(&self, query: &str, roots: &[String], limit: usize, least: f64) -> Result<Vec<TextHit>> {
        self.client.search(query, roots, limit, least)
    }

    pub fn delete(&self, uri: &str, recursive: bool) -> Result<()> {
        self.client.remove(uri, recursive)
    }

    /// Fetches `url` into the folder `uri`. `typed` is the URL as errors show it.
    pub fn add_resource(&self, url: &str, typed: &str, uri: &str, reason: &str, wait: bool) -> Result<()> {
        self.client.add_resource(url, typed, uri, reason, wait)
    }
}
