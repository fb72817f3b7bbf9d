//! Where a session's record is stored on a server: the folders of its events, notes and archive manifests.

mod download;
mod event_store;
mod session_list;
mod temp_file;

use anyhow::Result;

pub use self::download::Download;
pub use self::event_store::{EventStore, objects};
pub use self::session_list::SessionList;
pub use self::temp_file::{Span, Spool};
use crate::canonical::identity::hash_of;
use crate::config::Env;
use crate::openviking::client::{CONNECT_DEADLINE, Client, OUR_FOLDER, Server};
use crate::session::lookup;

#[derive(Debug, Clone)]
pub struct RecordLayout {
    /// The folder of everything that this program stores for the user.
    pub root: String,
    pub events: String,
    pub notes: String,
    pub archives: String,
}

impl RecordLayout {
    pub fn new(user: &str, session_id: &str) -> Self {
        let root = root(user);
        let folder = |name: &str, domain: &str| {
            format!("{root}/{name}/v1/{}", hash_of(&(domain, 1, "session", session_id)))
        };
        Self {
            events: folder("recorded-events", "pi-openviking/recorded-event-storage"),
            notes: folder("session-notes", "pi-openviking/session-note-storage"),
            archives: folder("archives", "pi-openviking/archive-storage"),
            root,
        }
    }
}

fn root(user: &str) -> String {
    format!("viking://user/{user}/resources{OUR_FOLDER}")
}

/// The URI of `id`, such as `evt_…` or `arc_…`, in `folder`, without an extension. The name begins with a
/// dot, because the server does not index hidden files.
pub fn stem(folder: &str, id: &str) -> String {
    format!("{folder}/{}/.{id}", id.get(4..6).unwrap_or_default())
}

#[derive(Clone)]
pub struct SessionRecord {
    pub session_id: String,
    /// The server user that holds it.
    pub user: String,
    pub layout: RecordLayout,
    pub client: Client,
}

impl SessionRecord {
    pub fn open(env: &Env, server: &Server, session_id: &str) -> Result<Self> {
        let user = env.storage_user(session_id).map_or_else(|| server.own_user(), Ok)?;
        Self::of(server, user, session_id)
    }

    /// The record of the session that a user names, whose file may be gone.
    pub fn named(env: &Env, name: &str) -> Result<Self> {
        let server = Server::connect(env, CONNECT_DEADLINE)?;
        Self::open(env, &server, &lookup::id(&env.places, name, || SessionList::open(env, &server)?.ids())?)
    }

    /// The record of a session under the server user `user`.
    pub fn of(server: &Server, user: String, session_id: &str) -> Result<Self> {
        let mut client = server.as_user(&user)?;
        client.log = client.log.for_session(session_id);
        let layout = RecordLayout::new(&user, session_id);
        client.marker_uri = format!("{}/.writer.bin", layout.notes);
        Ok(Self { session_id: session_id.into(), user, layout, client })
    }

    pub fn events(&self) -> EventStore<'_> {
        EventStore { client: &self.client, folder: &self.layout.events, held: 0 }
    }

    pub fn notes(&self) -> EventStore<'_> {
        EventStore { client: &self.client, folder: &self.layout.notes, held: 0 }
    }
}
