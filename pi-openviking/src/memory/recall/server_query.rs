//! Queries the server under one deadline, and skips a server that has just timed out.

use std::path::PathBuf;
use std::sync::mpsc::{self, Receiver};
use std::time::{Duration, Instant};

use anyhow::Result;
use serde::{Deserialize, Serialize};
use shared::Problem;

use super::{Reachability, RecallRequest};
use crate::config::retry_state::{RetryFile, StoredFailure};
use crate::config::{Env, read_state, state_dir, write_state};
use crate::memory::server::{ServerContact, ServerMemory, TextHit};
use crate::openviking::client::{PROBE_DEADLINE, Server, UNREACHABLE};

/// The error kind for a server that timed out.
const LATE: &str = "recallLate";

type Work<T> = fn(&ServerMemory, &RecallRequest) -> Result<T>;

/// A query on its own thread, which is abandoned at the deadline however many requests it makes.
pub(super) struct PendingQuery<'a, T> {
    env: &'a Env,
    request: &'a RecallRequest,
    stage: &'static str,
    started: Instant,
    /// The error says why the server is not asked.
    answer: Result<Receiver<Result<T, Problem>>, Problem>,
}

fn deadline(env: &Env) -> Duration {
    Duration::from_millis(env.config.recall.timeout_ms)
}

fn late(message: &str) -> Problem {
    Problem::new(LATE, message).hint("raise `recallTimeoutMs` if its embedding model needs longer")
}

impl<'a, T: Send + 'static> PendingQuery<'a, T> {
    pub fn start(env: &'a Env, request: &'a RecallRequest, stage: &'static str, work: Work<T>) -> Self {
        let backoff = RetryFile::of_recall(env);
        // The recorder's probe has a short deadline. If the user allows recall a much longer one, a server
        // that the probe found down may only be slow, so it is still asked.
        let trusts_recorder = deadline(env) / 2 <= PROBE_DEADLINE || backoff.last().is_some();
        let answer = if matches!(request.reachability, Reachability::Down) && trusts_recorder {
            let problem =
                Problem::new(UNREACHABLE, format!("{} was not answering", env.credentials.shown_url()));
            Err(problem.hint("`pi-openviking status` shows whether it is back"))
        } else if request.urgency != super::Urgency::Patient && backoff.is_pausing() {
            Err(late("the server was late a moment ago, and prompts do not wait for it until it answers"))
        } else {
            let (sender, answer) = mpsc::channel();
            let (env, request) = (env.clone(), request.clone());
            std::thread::spawn(move || {
                sender.send(ask(&env, &request, work).map_err(|it| Problem::describe(&it)))
            });
            Ok(answer)
        };
        Self { env, request, stage, started: Instant::now(), answer }
    }

    /// Waits until `recallTimeoutMs` have passed since the start, or `at_least` if that is longer.
    pub fn answer(self, at_least: Duration) -> Result<T, Problem> {
        let (env, deadline) = (self.env, deadline(self.env).max(at_least));
        let answer = self.answer.and_then(|answer| {
            let answer = answer.recv_timeout(deadline.saturating_sub(self.started.elapsed()));
            let too_late = || late(&format!("the server did not answer in {} ms", deadline.as_millis()));
            let answer = answer.unwrap_or_else(|_| Err(too_late()));
            match &answer {
                // A home that cannot be written to must not hold up a prompt.
                Err(miss) if miss.kind == LATE => drop(RetryFile::of_recall(env).record(miss.clone())),
                _ => RetryFile::of_recall(env).clear(),
            }
            answer
        });
        let log = self.request.session_id.as_deref().map_or(env.log.clone(), |id| env.log.for_session(id));
        match &answer {
            Ok(_) => log.decision(self.stage, "answered", &[]),
            Err(miss) => log.failure(self.stage, miss, "ignore"),
        }
        answer
    }
}

fn ask<T>(env: &Env, request: &RecallRequest, work: Work<T>) -> Result<T> {
    let contact = match &request.reachability {
        Reachability::Up(health) => ServerContact::Reported(health.clone()),
        // A server that needs half of the time for a health check will not finish a search in the rest.
        _ => ServerContact::Within(deadline(env) / 2, Some(late)),
    };
    let mut memory = ServerMemory::open(env, contact, &env.places.project, &request.session())?;
    memory.store.set_deadline(deadline(env) * 2);
    work(&memory, request)
}

/// Searches the server for the request's prompt.
pub(super) fn search(memory: &ServerMemory, request: &RecallRequest) -> Result<Vec<TextHit>> {
    let settings = memory.env.config.recall;
    // More hits are requested than needed, because some are dropped later and there is no second request.
    let asked = settings.limit as usize * 2 + request.sent.matches("viking://").count().min(50);
    let mut hits =
        memory.find(&memory.store, &request.prompt, &memory.targets(memory.recalls_extracted()), asked)?;
    let is_summary = |hit: &&mut TextHit| !hit.uri.contains("/memories/") && !request.sent.contains(&hit.uri);
    for hit in hits.iter_mut().filter(is_summary).take(if settings.prefer_abstract {
        0
    } else {
        settings.limit as usize
    }) {
        hit.text = memory.text(&memory.store, &hit.uri)?.unwrap_or(std::mem::take(&mut hit.text));
    }
    Ok(hits)
}

/// Makes a trial search, which ends or extends the pause that follows a timeout.
pub fn try_again(env: &Env, server: &Server) {
    let mut request = RecallRequest {
        prompt: "memory".into(),
        urgency: super::Urgency::Patient,
        ..RecallRequest::default()
    };
    request.reachability = Reachability::Up(server.health.clone());
    request.session_id = Some("probe".into());
    let _ = PendingQuery::start(env, &request, "recall_probe", search).answer(Duration::ZERO);
}

/// The recalls that the server did not answer, for `status`.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct RecallMisses {
    /// The misses since the server last answered.
    pub in_a_row: u64,
    pub total: u64,
    pub last: StoredFailure,
}

impl RecallMisses {
    fn path(env: &Env) -> PathBuf {
        state_dir(env).join("misses.json")
    }

    pub fn load(env: &Env) -> Option<Self> {
        read_state(&Self::path(env))
    }

    pub(super) fn record(env: &Env, miss: Option<&Problem>) {
        let before = Self::load(env);
        let (in_a_row, total) = before.as_ref().map_or((0, 0), |misses| (misses.in_a_row, misses.total));
        let misses = match (miss, before) {
            (Some(miss), _) => Self { in_a_row: in_a_row + 1, total: total + 1, last: miss.clone().into() },
            (None, Some(before)) if in_a_row > 0 => Self { in_a_row: 0, ..before },
            _ => return,
        };
        // A home that cannot be written to must not hold up a prompt.
        let _ = write_state(&Self::path(env), &serde_json::to_vec(&misses).unwrap_or_default());
    }
}
