//! Lists past sessions and their projects, and sums a session up for such a list.

use std::collections::HashMap;
use std::ops::ControlFlow;
use std::path::{Path, PathBuf};

use anyhow::Result;
use itertools::Itertools;
use shared::observer::Silent;
use shared::text::{head, one_line};
use shared::{Observer, Problem};

use super::dates::{self, Period};
use super::index::{self, IndexingBudget, OpenedIndex};
use super::{SearchScope, SearchableText, TextRole};
use crate::config::{Env, Repository};
use crate::mask::EnvWords;
use crate::session::entry::OutputSource;
use crate::session::{Agent, FileStamp, Session, SessionHeader, SessionTotals, masking};

/// The tree of a smaller file is built in a few milliseconds, so it is not cached ahead.
const LARGE_BYTES: u64 = 4 << 20;
const TITLE_CHARS: usize = 120;

/// Every session that the user may see.
pub const EVERYWHERE: SearchScope =
    SearchScope { all_projects: true, all_agents: true, agent: None, except: None, only: None };

#[derive(Debug, Clone)]
pub struct ListedSession {
    pub agent: Agent,
    pub id: String,
    pub path: PathBuf,
    pub stamp: FileStamp,
    pub cwd: Option<PathBuf>,
    pub started: Option<String>,
    /// The time of its last entry in seconds, or of its file until it is indexed.
    ended: u64,
}

#[derive(Debug, Clone)]
pub struct SessionSummary {
    /// The session's name or else its first prompt, masked. Empty if it has neither.
    pub title: String,
    pub totals: SessionTotals,
}

/// A repository, or a folder outside any.
#[derive(Debug, Clone)]
pub struct Project {
    pub repository: Repository,
    /// The folder of its latest session.
    pub folder: PathBuf,
    pub sessions: usize,
}

/// The sessions in `scope`, the one that began last first.
pub fn list(env: &Env, scope: SearchScope, observer: &dyn Observer) -> Vec<ListedSession> {
    let listed = index::sessions(env, scope, observer).into_iter().rev().filter_map(|file| {
        let indexed =
            file.chunks.iter().map(|chunk| chunk.latest).max().filter(|_| file.gaps().next().is_none());
        let ended = indexed.filter(|&it| it > 0).map_or(file.stamp.modified / 1_000_000, u64::from);
        let (agent, path, stamp, info) = (file.agent, file.path, file.stamp, file.info?);
        Some(ListedSession { agent, id: info.id, path, stamp, cwd: info.cwd, started: info.started, ended })
    });
    listed.collect()
}

/// The projects of `sessions`, in the order of their first.
pub fn projects(env: &Env, sessions: &[ListedSession]) -> Vec<Project> {
    let folders = || sessions.iter().filter_map(|session| session.cwd.as_deref());
    let (counts, mut projects, mut by_key) = (folders().counts(), Vec::new(), HashMap::new());
    for folder in folders().unique() {
        let repository = Repository::of_session(&env.home, folder);
        let at = *by_key.entry(repository.key.clone()).or_insert_with(|| {
            projects.push(Project { repository, folder: folder.into(), sessions: 0 });
            projects.len() - 1
        });
        projects[at].sessions += counts[folder];
    }
    projects
}

/// Opens the session `id` among `sessions`. If several files have that id, it is the one that has the entry.
pub fn open(env: &Env, sessions: &[ListedSession], id: &str, entry_id: Option<&str>) -> Result<Session> {
    let mut opened = None;
    for listed in sessions.iter().filter(|session| session.id == id) {
        let session = opened.insert(listed.open(env)?);
        if entry_id.is_none_or(|id| session.tree.find(id).is_some()) {
            break;
        }
    }
    let hint = "it may be on another machine, or have been deleted, purged or bypassed";
    let missing =
        || Problem::new("notFound", format!("there is no session {}", one_line(id, 100))).hint(hint);
    Ok(opened.ok_or_else(missing)?)
}

/// Indexes every session and caches the trees of the large ones, so that no later search or visit has to.
pub fn prepare_all(env: &Env) {
    let _ = OpenedIndex::default().with((env, EVERYWHERE, IndexingBudget::Complete), &Silent, |_| Ok(()));
    for session in list(env, EVERYWHERE, &Silent).iter().filter(|it| it.stamp.length > LARGE_BYTES) {
        // A damaged file is reported when it is visited.
        let _ = session.open(env);
    }
}

impl ListedSession {
    /// Whether it went on at any time in `period`.
    pub fn overlaps(&self, period: &Period) -> bool {
        let started = self.started.as_deref().and_then(dates::seconds_of);
        started.unwrap_or(0) < period.end && self.ended >= period.start.into()
    }

    pub fn open(&self, env: &Env) -> Result<Session> {
        env.open_session_with(&self.path, SessionHeader::read_as(self.agent, &self.path)?)
    }

    /// Reads the whole file.
    pub fn summary(&self, env: &Env) -> Result<SessionSummary> {
        let header = SessionHeader::read_as(self.agent, &self.path)?;
        let words = masking::env_words_of_log(&self.path, &header, || self.open(env))?;
        let mut totals = SessionTotals::read(self.agent, &self.path)?;
        let name = totals.name.take().map(|name| one_line(&words.hide(&name), TITLE_CHARS));
        let prompt = || first_prompt(self.agent, &self.path, header.end, &words, TITLE_CHARS);
        let title = name.filter(|name| !name.is_empty()).or_else(prompt).unwrap_or_default();
        Ok(SessionSummary { title, totals })
    }
}

/// Up to `chars` of a session's first prompt, if it comes early in the file.
pub(super) fn first_prompt(
    agent: Agent,
    path: &Path,
    body_offset: u64,
    env_words: &EnvWords,
    chars: usize,
) -> Option<String> {
    let mut prompt = None;
    let _ = agent.each_record_until(path, body_offset..body_offset + (1 << 20), |line| {
        let text = line.text();
        // This test saves parsing most lines.
        let entries = if text.contains("\"user\"") { agent.entries(&text) } else { Vec::new() };
        let mut texts = entries.iter().filter_map(|entry| SearchableText::of(entry, OutputSource::default()));
        prompt = texts.find(|it| it.role == TextRole::User && !is_bare_command(&it.text)).map(|it| it.text);
        Ok(if prompt.is_some() { ControlFlow::Break(()) } else { ControlFlow::Continue(()) })
    });
    Some(one_line(head(&env_words.mask(&prompt?), 200), chars))
}

/// A prompt such as `/model` says nothing about its session.
fn is_bare_command(prompt: &str) -> bool {
    prompt.starts_with('/') && !prompt.contains(char::is_whitespace)
}
