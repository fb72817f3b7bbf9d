//! Finding and deleting what the server holds of a session.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use serde::Serialize;
use shared::Problem;
use shared::observer::Silent;

use super::text_matcher::TextMatcher;
use crate::config::{Env, session_tag};
use crate::context::summary;
use crate::openviking::client::{Client, Server, TaskStatus};
use crate::recording::server_storage::{RecordLayout, SessionList};

/// Deleting the folder of a long session takes the server a while.
const DELETE_DEADLINE: Duration = Duration::from_mins(10);
/// How long a model that is summarising the session is waited for, since it would write after the purge.
const TASK_TIMEOUT: Duration = Duration::from_mins(3);

/// Whether a file is one of the two summaries that the server keeps in every folder.
fn is_folder_summary(uri: &str) -> bool {
    ["/.abstract.md", "/.overview.md"].iter().any(|name| uri.ends_with(name))
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize)]
pub struct PurgeCounts {
    /// This includes checkpoints, which are stored as events.
    pub events: usize,
    pub archives: usize,
    pub memories: usize,
    /// Notes for restoring, and what a summary in progress has uploaded.
    pub other: usize,
}

impl PurgeCounts {
    fn add(&mut self, uri: &str) {
        let is_event =
            uri.contains("/recorded-events/") && !uri.contains(".chunk-") && !uri.ends_with(".commit.json");
        match () {
            () if is_folder_summary(uri) => {}
            () if is_event => self.events += 1,
            () if uri.contains("/.arc_") => self.archives += 1,
            () if uri.contains("/memories/") => self.memories += 1,
            () => self.other += 1,
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        *self == Self::default()
    }
}

/// What the server holds of one session. Each item comes with a client that may delete it.
#[derive(Default)]
pub struct ServerData {
    pub counts: PurgeCounts,
    folders: Vec<(Client, String)>,
    /// Files are kept apart, because 0.4 refuses to delete one recursively.
    files: Vec<(Client, String)>,
    /// The ids of the server's own sessions, which have their own route for deleting.
    server_sessions: Vec<(Client, String)>,
    /// The session's folder in the [`SessionList`].
    list_entry: Option<(Client, String)>,
}

/// The server user that all sessions share, with its files listed once.
pub struct SharedUser<'a> {
    pub env: &'a Env,
    pub server: &'a Server,
    pub client: Client,
    pub user: String,
    memories: Vec<String>,
    server_session_files: Vec<String>,
    list: SessionList,
    /// The ids of the sessions in `list`.
    pub recorded: BTreeSet<String>,
}

impl<'a> SharedUser<'a> {
    pub fn load(env: &'a Env, server: &'a Server) -> Result<Self> {
        let user = server.own_user()?;
        let client = server.as_user(&user)?.with_peer(None)?;
        let files_in = |folder| client.list_all(&format!("viking://user/{user}/{folder}"));
        let memories = [files_in("memories")?, files_in("peers")?].concat();
        let (server_session_files, list) = (files_in("sessions")?, SessionList::open(env, server)?);
        Ok(Self { env, server, client, user, memories, server_session_files, recorded: list.ids()?, list })
    }

    /// The memories and resources that hold a text, whichever session they came from.
    pub fn memories_holding(&self, text: Option<&TextMatcher>) -> Result<Vec<String>> {
        let Some(text) = text else { return Ok(Vec::new()) };
        let folders =
            ["memories", "peers", "resources/projects"].map(|it| format!("viking://user/{}/{it}", self.user));
        let mut found = BTreeSet::new();
        for folder in &folders {
            let check = |uri: String, bytes: Vec<u8>| {
                // A resource is deleted whole, with the server's summaries of it.
                let resource = uri.strip_prefix(&folders[2]).and_then(|path| path.match_indices('/').nth(2));
                let end = resource.map_or(uri.len(), |(at, _)| folders[2].len() + at);
                found.extend(text.is_in(&bytes).then(|| uri[..end].to_owned()));
            };
            self.client.read_each(&self.client.list(folder)?, |_| true, &Silent, check)?;
        }
        Ok(found.into_iter().collect())
    }

    pub fn remove(&self, uri: &str) -> Result<()> {
        let Some(file) = self.client.stat(uri)? else { return Ok(()) };
        self.client.within(DELETE_DEADLINE).remove(uri, file.is_dir)
    }
}

impl ServerData {
    /// Looks under both the shared user and the session's own, since `sessionScopedMemory` may have changed.
    pub fn find(shared: &SharedUser, session_id: &str) -> Result<Self> {
        let is_listed = shared.recorded.contains(session_id);
        let list_entry = is_listed.then(|| (shared.list.client.clone(), shared.list.uri(session_id)));
        let mut data = Self { list_entry, ..Self::default() };
        data.add_shared(shared, session_id)?;
        unless_forbidden(shared.env, data.add_own_user(shared.server, &shared.env.session_user(session_id)))?;
        Ok(data)
    }

    pub fn is_empty(&self) -> bool {
        self.counts.is_empty() && self.list_entry.is_none()
    }

    /// Adds all that a session's own user has, since all of it came from that session.
    fn add_own_user(&mut self, server: &Server, user: &str) -> Result<()> {
        let (client, root) = (server.as_user(user)?.with_peer(None)?, format!("viking://user/{user}"));
        for top in client.children(&root, false)?.into_iter().flatten().filter(|child| child.is_dir) {
            let top = top.uri.trim_end_matches('/');
            let mut names = BTreeSet::new();
            for uri in client.list_all(top)?.iter().filter(|uri| !is_folder_summary(uri)) {
                self.counts.add(uri);
                names.extend(uri[top.len() + 1..].split('/').next().map(String::from));
            }
            if top.ends_with("/sessions") {
                self.server_sessions.extend(names.into_iter().map(|name| (client.clone(), name)));
            } else if !names.is_empty() {
                // The whole folder is deleted, with the server's summaries of it.
                self.folders.push((client.clone(), top.into()));
            }
        }
        Ok(())
    }

    fn add_shared(&mut self, shared: &SharedUser, session_id: &str) -> Result<()> {
        let (client, tag) = (&shared.client, session_tag(session_id));
        let layout = RecordLayout::new(&shared.user, session_id);
        let mut folders = vec![layout.events, layout.notes, layout.archives];

        let mut names = BTreeSet::new();
        for uri in &shared.server_session_files {
            // The URI is `viking://user/USER/sessions/NAME/...`.
            let name = uri.split('/').nth(5).unwrap_or_default();
            let is_checkpoint_input = name.starts_with("cptask_") && uri.ends_with("/messages.jsonl");
            let is_about_it = |bytes: Vec<u8>| memchr::memmem::find(&bytes, session_id.as_bytes()).is_some();
            let is_ours = name == format!("pi-{session_id}") || name.starts_with(&format!("learn_{tag}_"));
            if is_ours || (is_checkpoint_input && client.download(uri)?.is_some_and(is_about_it)) {
                names.insert(name);
            }
        }
        for name in names {
            self.counts.other += 1;
            self.server_sessions.push((client.clone(), name.into()));
            folders.push(format!("{}/checkpoint-inputs/v1/{}", layout.root, summary::id_of(name)));
        }
        for folder in folders {
            let uris = client.list_all(&folder)?;
            self.folders.extend((!uris.is_empty()).then(|| (client.clone(), folder)));
            for uri in &uris {
                self.counts.add(uri);
            }
        }

        let mut memories = BTreeSet::new();
        for uri in &shared.memories {
            if let Some(at) = uri.find(&format!("/{tag}/")) {
                memories.insert(&uri[..=at + tag.len()]);
            } else if uri.contains(&format!("/preferences/{tag}-")) {
                self.files.push((client.clone(), uri.clone()));
            } else {
                continue;
            }
            self.counts.add(uri);
        }
        self.folders.extend(memories.into_iter().map(|folder| (client.clone(), folder.into())));
        Ok(())
    }

    pub fn remove(&self) -> Result<()> {
        for (client, id) in &self.server_sessions {
            wait_for_tasks(client, id)?;
            client.delete_session(id)?;
        }
        self.folders.iter().try_for_each(|(client, uri)| client.within(DELETE_DEADLINE).remove(uri, true))?;
        self.files.iter().try_for_each(|(client, uri)| client.remove(uri, false))?;
        // This goes last, so that a session whose purge was interrupted can still be found.
        self.list_entry.iter().try_for_each(|(client, uri)| client.remove(uri, true))
    }
}

fn wait_for_tasks(client: &Client, server_session: &str) -> Result<()> {
    let began = Instant::now();
    let is_active = |status| matches!(status, TaskStatus::Pending | TaskStatus::Running);
    while client.commit_tasks(server_session)?.iter().any(|task| is_active(task.status)) {
        let problem = Problem::new("busy", "the server's model is still summarising the session");
        ensure!(began.elapsed() <= TASK_TIMEOUT, problem.hint("run the purge again when it has finished"));
        std::thread::sleep(Duration::from_millis(250));
    }
    Ok(())
}

/// Takes a 403 for a session's own user as finding nothing. A key that belongs to one user cannot have
/// written to another.
pub fn unless_forbidden<T: Default>(env: &Env, result: Result<T>) -> Result<T> {
    let is_forbidden = |error: &_| !env.events_are_scoped() && Problem::describe(error).kind == "forbidden";
    result.or_else(|error| if is_forbidden(&error) { Ok(T::default()) } else { Err(error) })
}
