//! The ids of all the sessions that one person recorded, from whichever machine.
//!
//! Each session has its own server user, and a server does not list its users. So one more user has an empty
//! folder for each session, which costs one request and no model call.

use std::collections::BTreeSet;

use anyhow::Result;

use super::SessionRecord;
use crate::config::Env;
use crate::openviking::client::{Client, Server, file_name};

/// The server user that holds the list, if each session has a user of its own. It is the sessions' common
/// prefix without its final dash, so it clashes with none of them.
fn own_user(env: &Env) -> Option<String> {
    env.events_are_scoped().then(|| env.session_user("").trim_end_matches('-').into())
}

pub struct SessionList {
    pub client: Client,
    folder: String,
}

impl SessionList {
    pub fn open(env: &Env, server: &Server) -> Result<Self> {
        let user = own_user(env).map_or_else(|| server.own_user(), Ok)?;
        Self::of(server, &user)
    }

    /// As [`Self::open`], without asking the server what the record already knows.
    pub fn beside(env: &Env, server: &Server, record: &SessionRecord) -> Result<Self> {
        Self::of(server, own_user(env).as_ref().unwrap_or(&record.user))
    }

    fn of(server: &Server, user: &str) -> Result<Self> {
        Ok(Self { client: server.as_user(user)?, folder: format!("{}/roster/v1", super::root(user)) })
    }

    /// The folder's name is the id in hex, since an id may hold any character.
    pub fn uri(&self, session_id: &str) -> String {
        format!("{}/{}", self.folder, hex::encode(session_id))
    }

    /// An id too long for a folder's name is left out. Pi makes none.
    pub fn add(&self, session_id: &str) -> Result<()> {
        if session_id.len() > 120 { Ok(()) } else { self.client.make_folder(&self.uri(session_id)) }
    }

    pub fn ids(&self) -> Result<BTreeSet<String>> {
        let nodes = self.client.children(&self.folder, false)?.unwrap_or_default();
        let id = |uri: &str| String::from_utf8(hex::decode(file_name(uri.trim_end_matches('/'))).ok()?).ok();
        Ok(nodes.iter().filter_map(|node| id(&node.uri)).collect())
    }
}
