//! What a server holds of a session, and removing it.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use anyhow::Result;
use serde::Serialize;
use shared::Problem;
use shared::observer::Silent;

use super::text_matcher::TextMatcher;
use crate::config::env::Env;
use crate::config::state::session_tag;
use crate::openviking::client::{Client, Server, TaskStatus};
use crate::recording::server_storage::{RecordLayout, SessionList};

/// Deleting the folder of a long session takes the server a while.
const DELETE_DEADLINE: Duration = Duration::from_mins(10);
/// How long a model that is summarising the session is waited for. It would write its result back.
const TASK_PATIENCE: Duration = Duration::from_mins(3);

/// Whether a file is one that the server keeps of its own accord in every folder.
fn is_sidecar(uri: &str) -> bool {
    ["/.abstract.md", "/.overview.md"].iter().any(|name| uri.ends_with(name))
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize)]
pub struct PurgeCounts {
    /// With checkpoints, which are events.
    pub events: usize,
    pub archives: usize,
    pub memories: usize,
    /// Notes for restoring, and what a summary in progress has uploaded.
    pub other: usize,
}

/// Something to delete, and a client that may.
struct Deletion {
    client: Client,
    uri: String,
}

#[derive(Default)]
pub struct ServerData {
    pub counts: PurgeCounts,
    folders: Vec<Deletion>,
    /// 0.4 refuses to delete a file as it would a folder.
    files: Vec<Deletion>,
    /// Sessions of the server, which it has a route of their own for.
    conversations: Vec<Deletion>,
    roster: Option<Deletion>,
}

/// The user that all sessions share, and its memories, listed once.
pub struct SharedUser {
    pub client: Client,
    pub user: String,
    memories: Vec<String>,
    /// The files of its sessions on the server.
    conversations: Vec<String>,
    roster: SessionList,
    /// The sessions in the roster.
    pub recorded: BTreeSet<String>,
}

impl SharedUser {
    pub fn survey(env: &Env, server: &Server) -> Result<Self> {
        let user = server.own_user()?;
        let client = server.as_user(&user)?.with_peer(None)?;
        let mut memories = Vec::new();
        for folder in ["memories", "peers"] {
            memories.extend(client.list_all(&format!("viking://user/{user}/{folder}"))?);
        }
        let conversations = client.list_all(&format!("viking://user/{user}/sessions"))?;
        let roster = SessionList::open(env, server)?;
        Ok(Self { client, user, memories, conversations, recorded: roster.ids()?, roster })
    }

    /// The memories and resources that hold a text, whichever session they came from.
    pub fn holding(&self, needle: &TextMatcher) -> Result<Vec<String>> {
        let (mut found, root) = (BTreeSet::new(), format!("viking://user/{}", self.user));
        for folder in [format!("{root}/memories"), format!("{root}/peers"), self.resources()] {
            self.client.read_each(
                &self.client.list(&folder)?,
                |_| true,
                &Silent,
                |uri, bytes| {
                    found.extend(
                        needle.is_in(&bytes).then(|| self.resource_of(&uri).unwrap_or(&uri).to_owned()),
                    );
                },
            )?;
        }
        Ok(found.into_iter().collect())
    }

    fn resources(&self) -> String {
        format!("viking://user/{}/resources/projects", self.user)
    }

    /// The folder of the resource that a file is part of. It goes whole, with the server's summaries of it.
    fn resource_of<'u>(&self, uri: &'u str) -> Option<&'u str> {
        let folder = self.resources();
        let (end, _) = uri.strip_prefix(&folder)?.match_indices('/').nth(2)?;
        Some(&uri[..folder.len() + end])
    }

    pub fn remove(&self, uri: &str) -> Result<()> {
        self.client
            .stat(uri)?
            .map_or(Ok(()), |node| self.client.within(DELETE_DEADLINE).remove(uri, node.is_dir))
    }
}

impl ServerData {
    /// It looks where `sessionScopedMemory` puts a session either way, since that may have been changed.
    pub fn survey(env: &Env, server: &Server, shared: &SharedUser, session_id: &str) -> Result<Self> {
        let mut holdings = Self::default();
        holdings.add_shared(shared, session_id)?;
        where_allowed(env, holdings.add_own_user(server, &env.session_user(session_id)))?;
        // Last, so that a purge that is cut short leaves nothing that could not be found again.
        if shared.recorded.contains(session_id) {
            holdings.roster =
                Some(Deletion { client: shared.roster.client.clone(), uri: shared.roster.uri(session_id) });
        }
        Ok(holdings)
    }

    pub fn is_empty(&self) -> bool {
        self.counts == PurgeCounts::default() && self.roster.is_none()
    }

    fn count(&mut self, uri: &str) {
        let counts = &mut self.counts;
        let is_event =
            uri.contains("/recorded-events/") && !uri.contains(".chunk-") && !uri.ends_with(".commit.json");
        match () {
            () if is_sidecar(uri) => {}
            () if is_event => counts.events += 1,
            () if uri.contains("/.arc_") => counts.archives += 1,
            () if uri.contains("/memories/") => counts.memories += 1,
            () => counts.other += 1,
        }
    }

    /// A session's own user has nothing but what came from it.
    fn add_own_user(&mut self, server: &Server, user: &str) -> Result<()> {
        let (client, root) = (server.as_user(user)?.with_peer(None)?, format!("viking://user/{user}"));
        let item = |uri: String| Deletion { client: client.clone(), uri };
        for top in client.children(&root, false)?.into_iter().flatten().filter(|node| node.is_dir) {
            let top = top.uri.trim_end_matches('/');
            let mut children = BTreeSet::new();
            for uri in client.list_all(top)?.iter().filter(|uri| !is_sidecar(uri)) {
                self.count(uri);
                children.extend(uri[top.len() + 1..].split('/').next().map(|name| format!("{top}/{name}")));
            }
            if top.ends_with("/sessions") {
                self.conversations.extend(children.into_iter().map(item));
            } else if !children.is_empty() {
                // The whole folder, with the server's summaries of it.
                self.folders.push(item(top.into()));
            }
        }
        Ok(())
    }

    fn add_shared(&mut self, shared: &SharedUser, session_id: &str) -> Result<()> {
        let (client, layout, tag) =
            (&shared.client, RecordLayout::new(&shared.user, session_id), session_tag(session_id));
        let item = |uri: String| Deletion { client: client.clone(), uri };
        let mut folders = vec![layout.events, layout.notes, layout.archives];

        let sessions = format!("viking://user/{}/sessions/", shared.user);
        let mut names = BTreeSet::new();
        for uri in &shared.conversations {
            let name = uri[sessions.len()..].split('/').next().unwrap_or_default();
            let is_about_it = || {
                let bytes = client.download(uri)?.unwrap_or_default();
                anyhow::Ok(memchr::memmem::find(&bytes, session_id.as_bytes()).is_some())
            };
            let is_ours = name == format!("pi-{session_id}") || name.starts_with(&format!("learn_{tag}_"));
            if is_ours || (name.starts_with("cptask_") && uri.ends_with("/messages.jsonl") && is_about_it()?)
            {
                names.insert(name.to_owned());
            }
        }
        for name in names {
            self.counts.other += 1;
            self.conversations.push(item(format!("{sessions}{name}")));
            folders.push(format!(
                "{}/checkpoint-inputs/v1/{}",
                layout.root,
                crate::openviking::summary::id_of(&name)
            ));
        }
        for folder in folders {
            let uris = client.list_all(&folder)?;
            self.folders.extend((!uris.is_empty()).then(|| item(folder)));
            for uri in &uris {
                self.count(uri);
            }
        }

        let mut memories = BTreeSet::new();
        for uri in &shared.memories {
            if let Some(at) = uri.find(&format!("/{tag}/")) {
                memories.insert(uri[..=at + tag.len()].to_owned());
            } else if uri.contains(&format!("/preferences/{tag}-")) {
                self.files.push(item(uri.clone()));
            } else {
                continue;
            }
            self.count(uri);
        }
        self.folders.extend(memories.into_iter().map(item));
        Ok(())
    }

    pub fn remove(&self) -> Result<()> {
        for Deletion { client, uri } in &self.conversations {
            let name = uri.rsplit('/').next().unwrap_or_default();
            await_tasks(client, name)?;
            client.delete_session(name)?;
        }
        for Deletion { client, uri } in &self.folders {
            client.within(DELETE_DEADLINE).remove(uri, true)?;
        }
        self.files.iter().try_for_each(|Deletion { client, uri }| client.remove(uri, false))?;
        self.roster.iter().try_for_each(|Deletion { client, uri }| client.remove(uri, true))
    }
}

fn await_tasks(client: &Client, conversation: &str) -> Result<()> {
    let began = Instant::now();
    let is_active = |status| matches!(status, TaskStatus::Pending | TaskStatus::Running);
    while client.commit_tasks(conversation)?.iter().any(|task| is_active(task.status)) {
        if began.elapsed() > TASK_PATIENCE {
            let problem = Problem::new("busy", "the server's model is still summarising the session");
            return Err(problem.hint("run the purge again when it has finished").into());
        }
        std::thread::sleep(Duration::from_millis(250));
    }
    Ok(())
}

/// The result of looking at a session's own user. A key that belongs to one user has never reached another.
pub fn where_allowed<T: Default>(env: &Env, looked: Result<T>) -> Result<T> {
    looked.or_else(|error| {
        let is_barred = !env.events_are_scoped() && Problem::describe(&error).kind == "forbidden";
        if is_barred { Ok(T::default()) } else { Err(error) }
    })
}
