//! Queries the server under one deadline, and skips a server that has just timed out.

use std::sync::mpsc::{self, Receiver};
use std::time::{Duration, Instant};

use anyhow::Result;
use shared::Problem;
use shared::tool_table::CallerSession;

use super::{Reachability, RecallBlock, RecallRequest};
use crate::config::Env;
use crate::config::retry_state::RetryFile;
use crate::memory::{Memory, ServerContact};
use crate::openviking::client::{PROBE_DEADLINE, UNREACHABLE};

/// The error kind for a server that timed out.
const LATE: &str = "recallLate";

type RecallFn = fn(&Memory, &RecallRequest) -> Result<RecallBlock>;

/// A query on its own thread, which is abandoned at the deadline however many requests it makes.
pub(super) struct PendingQuery<'a> {
    env: &'a Env,
    request: &'a RecallRequest,
    stage: &'static str,
    started: Instant,
    /// The error says why the server is not asked.
    answer: Result<Receiver<Result<RecallBlock, Problem>>, Problem>,
}

fn deadline(env: &Env) -> Duration {
    Duration::from_millis(env.config.recall.timeout_ms)
}

fn late(message: &str) -> Problem {
    Problem::new(LATE, message).hint("raise `recallTimeoutMs` if its embedding model needs longer")
}

impl<'a> PendingQuery<'a> {
    pub fn start(env: &'a Env, request: &'a RecallRequest, stage: &'static str, work: RecallFn) -> Self {
        let backoff = RetryFile::of_recall(env);
        // The recorder's probe has a short deadline. If the user allows recall a much longer one, a server
        // that the probe found down may only be slow, so it is still asked.
        let trusts_recorder = deadline(env) / 2 <= PROBE_DEADLINE || backoff.last().is_some();
        let answer = if matches!(request.reachability, Reachability::Down) && trusts_recorder {
            let problem =
                Problem::new(UNREACHABLE, format!("{} was not answering", env.credentials.shown_url()));
            Err(problem.hint("`pi-openviking status` shows whether it is back"))
        } else if !request.is_patient && backoff.is_pausing() {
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

    pub fn is_asked(&self) -> bool {
        self.answer.is_ok()
    }

    pub fn answer(self) -> Result<RecallBlock, Problem> {
        let (env, deadline) = (self.env, deadline(self.env));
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
            Ok(block) => log.decision(self.stage, if block.is_empty() { "empty" } else { "injected" }, &[]),
            Err(miss) => log.failure(self.stage, miss, "ignore"),
        }
        answer
    }
}

fn ask(env: &Env, request: &RecallRequest, work: RecallFn) -> Result<RecallBlock> {
    let contact = match &request.reachability {
        Reachability::Up(health) => ServerContact::Reported(health.clone()),
        // A server that needs half of the time for a health check will not finish a search in the rest.
        _ => ServerContact::Within(deadline(env) / 2, Some(late)),
    };
    let (id, file) = (request.session_id.clone(), request.session_file.clone());
    let mut memory =
        Memory::open(env, contact, &env.places.project, &CallerSession { id, file, leaf: None })?;
    memory.store.set_deadline(deadline(env) * 2);
    work(&memory, request)
}
