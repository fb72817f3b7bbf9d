//! The sessions that wait to be read, and reading those that have ended. Each has a marker in `learning/due/`.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Result;
use shared::lock::Lock;
use shared::{Problem, files};

use super::{UnreadSession, why_excluded};
use crate::chat_model::{ModelChoice, Models};
use crate::config::{
    DUE_FOR, Env, Repository, is_older, lock_path, read_state, session_tag, write_due_marker,
};
use crate::session::{Agent, Leaf, SessionHeader};

/// Another agent holds no lock on its session, and may be killed without a word. So its session counts as ended once
/// its log has not changed for this long.
const IDLE: Duration = Duration::from_mins(30);

fn due_marker(env: &Env, session_id: &str) -> PathBuf {
    env.home.learning().join("due").join(session_tag(session_id))
}

/// Notes that a session has text to read, so that another process reads it if this one does not.
pub(super) fn mark_due(env: &Env, session_id: &str, file: &Path) -> Result<()> {
    write_due_marker(&due_marker(env, session_id), file)
}

pub(super) fn clear_due(env: &Env, session_id: &str) -> Result<()> {
    files::remove(&due_marker(env, session_id))
}

/// The files and headers of the sessions that are due and may be learned from, oldest first.
pub fn due_sessions(env: &Env) -> Vec<(PathBuf, SessionHeader)> {
    let mut due = Vec::new();
    for marker in
        env.home.learning().join("due").read_dir().into_iter().flatten().flatten().map(|it| it.path())
    {
        let file = read_state::<PathBuf>(&marker).filter(|_| !is_older(&marker, DUE_FOR));
        match file.and_then(|file| Some((SessionHeader::read_lasting(&file).ok()?, file))) {
            Some((header, file)) => {
                due.extend(matches!(why_excluded(env, &header), Ok(None)).then_some((file, header)));
            }
            // A marker that is only a minute old may be a temporary file that is still being written.
            None if is_older(&marker, Duration::from_mins(1)) => drop(std::fs::remove_file(marker)),
            None => {}
        }
    }
    due.sort_by(|a, b| a.1.timestamp.cmp(&b.1.timestamp));
    due
}

pub(super) fn is_due(env: &Env, session_id: &str) -> bool {
    due_marker(env, session_id).exists()
}

/// Whether a session has text that a model may yet read.
pub fn is_unread(env: &Env, file: &Path) -> Result<bool> {
    let is_allowed = file.exists() && why_excluded(env, &SessionHeader::read_lasting(file)?)?.is_none();
    Ok(is_allowed && !UnreadSession::open(env, file, &Leaf::Last, true)?.is_empty())
}

/// As [`is_unread`], and such a session is marked as due.
pub fn mark_if_unread(env: &Env, file: &Path) -> Result<bool> {
    let is_unread = is_unread(env, file)?;
    if is_unread {
        mark_due(env, &SessionHeader::read_lasting(file)?.id, file)?;
    }
    Ok(is_unread)
}

/// The lock that a Pi holds on its session, so that other processes do not take the session for ended.
pub fn lock_as_open(env: &Env, session_id: &str) -> Result<Option<Lock>> {
    Lock::try_acquire(&lock_path(env, session_id, "open")?)
}

fn is_of(env: &Env, repository: &Repository, header: &SessionHeader) -> bool {
    header.cwd.as_ref().is_some_and(|cwd| repository.includes(&Repository::of_session(&env.home, cwd)))
}

/// Reads the due sessions that no agent has open, this project's first. A process that was left running, as for the
/// session that has `just_ended`, cannot tell when a model is answering, so it leaves other projects to an idle Pi.
pub fn read_ended_sessions(
    env: &Env,
    models: &Models,
    just_ended: Option<&Path>,
    may_call: &dyn Fn() -> bool,
) {
    let repository = Repository::at(&env.home, &env.places.project);
    let is_own = |(file, header): &(PathBuf, _)| just_ended == Some(file) || is_of(env, &repository, header);
    let (own, others): (Vec<_>, Vec<_>) = due_sessions(env).into_iter().partition(is_own);
    for (file, header) in own.into_iter().chain(others.into_iter().filter(|_| models.is_beside_pi())) {
        let read =
            || UnreadSession::open(env, &file, &Leaf::Last, true)?.read_in_background(models, may_call);
        let has_ended = || match header.agent {
            Agent::Pi => matches!(lock_as_open(env, &header.id), Ok(Some(_))),
            _ => is_older(&file, IDLE),
        };
        if ModelChoice::for_agent(env, header.agent).is_on()
            && (just_ended == Some(&file) || has_ended())
            && let Err(error) = read()
        {
            env.log.failure("learning_failure", &Problem::describe(&error), "retry");
        }
    }
}

/// What the user typed in the project's last due session that no model has read yet, each line with its time.
pub fn unread_statements(
    env: &Env,
    repository: &Repository,
    own_session: Option<&str>,
) -> Vec<(String, String)> {
    let is_other =
        |header: &SessionHeader| Some(&*header.id) != own_session && is_of(env, repository, header);
    let last = due_sessions(env).into_iter().rfind(|(_, header)| is_other(header));
    let read =
        |(file, _): (PathBuf, _)| UnreadSession::open(env, &file, &Leaf::Last, true)?.last_statements();
    last.and_then(|last| read(last).ok()).unwrap_or_default()
}
