//! Work that outlasts the command, the hook or the Pi that caused it: a session's last learning call, and copying memories.
//!
//! It runs in a process of its own, so that nobody waits for a model or a server. What it cannot finish stays due.

use std::path::Path;
use std::time::Duration;

use anyhow::Result;

use crate::chat_model::{ModelChoice, Models, Purpose};
use crate::config::observation_log::without_observation;
use crate::config::{Env, sent_blocks};
use crate::history;
use crate::memory::learn::{self, UnreadSession, read_ended_sessions};
use crate::memory::replica::{Replica, ReplicaPart};
use crate::openviking::client::{PROBE_DEADLINE, Server};
use crate::session::{Leaf, SessionHeader};

/// How often commands that change nothing have the server asked for news.
const FETCH_PAUSE: Duration = Duration::from_secs(5);
const LOG_DELAY: Duration = Duration::from_millis(300);

fn has_replica(env: &Env) -> bool {
    env.has_server() && env.inactive_in(&env.places.project).is_none()
}

/// Starts [`run`] in a new process, and does not wait for it. If that fails, the next Pi does the work.
pub fn start(env: &Env, session_id: Option<&str>, ended: Option<&Path>) {
    spawn(env, session_id, ended.into_iter().flat_map(|file| [Path::new("--ended"), file]));
}

/// As [`start`], for [`after_hook`].
pub fn start_after_hook(env: &Env, session_id: &str, log: Option<&Path>, has_ended: bool) {
    let flag = Path::new(if has_ended { "--ended" } else { "--open" });
    let files = log.into_iter().flat_map(|file| [flag, file]);
    spawn(env, Some(session_id), files.chain([Path::new("--after-hook")]));
}

fn spawn<'a>(env: &Env, session_id: Option<&str>, arguments: impl Iterator<Item = &'a Path>) {
    let _ = shared::process::start_self(&env.places.project, |command| {
        command.arg("catch-up").args(session_id.map(|id| format!("--session-id={id}"))).args(arguments);
        without_observation(command)
    });
}

/// Learns from the session that has `ended` and from the project's others that are due, and copies memories both ways.
pub fn run(env: &Env, session_id: Option<&str>, ended: Option<&Path>) -> Result<()> {
    let copy = || {
        if has_replica(env) {
            ReplicaPart::of(env, session_id).connect()?.sync(false).map(drop)
        } else {
            Ok(())
        }
    };
    let choice = ModelChoice::of(env).or_session();
    if ended.is_none() || !choice.is_on() {
        return copy();
    }
    std::thread::scope(|scope| {
        // What is stored already need not wait for the model.
        scope.spawn(copy);
        read_ended_sessions(env, &Models::new(env, Purpose::Learning, choice, None), ended, &|| true);
    });
    copy()
}

/// Does for another agent's session what the recorder does beside a Pi: it indexes, learns from the `log` if enough
/// of that is new or the session has ended, and copies memories.
pub fn after_hook(env: &Env, session_id: Option<&str>, log: Option<&Path>, has_ended: bool) -> Result<()> {
    // An agent runs its hook first, and writes the end of the turn just after.
    if log.is_some() {
        std::thread::sleep(LOG_DELAY);
    }
    history::prepare(env, None);
    // A hook has no log when its session starts, by when the earlier ones have usually ended.
    if log.is_none() {
        crate::meaning::start_embedding(env, history::SearchScope::default());
    }
    let may_learn = |file: &&Path| {
        SessionHeader::read_any(file).is_ok_and(|header| ModelChoice::for_agent(env, header.agent).is_on())
    };
    let unread = log.filter(may_learn).filter(|file| learn::mark_if_unread(env, file).unwrap_or(false));
    if let Some(file) = unread.filter(|_| !has_ended) {
        let models = Models::new(env, Purpose::Learning, ModelChoice::of(env).or_session(), None);
        UnreadSession::open(env, file, &Leaf::Last, false)?.read_in_background(&models, &|| true)?;
        read_ended_sessions(env, &models, None, &|| true);
    }
    sent_blocks::remove_expired(&env.home);
    run(env, session_id, unread.filter(|_| has_ended))
}

/// Call this before a shell command reads memories. The first time that a server answers, its memories are
/// fetched at once, since release 0.1.0 kept them nowhere else.
pub fn fetch_first(env: &Env, session_id: Option<&str>) {
    let part = ReplicaPart::of(env, session_id);
    if has_replica(env) && part.is_first_contact() && part.take_turn(FETCH_PAUSE) {
        // A failure is no reason to withhold the memories that are here, and `status` shows it.
        let _ =
            Server::connect(env, PROBE_DEADLINE).and_then(|server| Replica::open(part, &server)?.exchange());
    }
}

/// Call this after a shell command, which has no Pi beside it to do the copying.
pub fn copy_later(env: &Env, session_id: Option<&str>, has_changed: bool) {
    if has_replica(env) && (has_changed || ReplicaPart::of(env, session_id).take_turn(FETCH_PAUSE)) {
        start(env, session_id, None);
    }
}
