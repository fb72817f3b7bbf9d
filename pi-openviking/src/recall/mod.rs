//! Finding the memories that bear on a prompt, while the prompt waits.
//!
//! It is one search under one deadline. Whatever goes wrong is a miss: the prompt goes on with what
//! Pi's own files give, and `status` says why.

mod block;
mod fallback;
mod profile;

use std::path::PathBuf;
use std::sync::mpsc;
use std::time::Duration;

use anyhow::Result;
use serde::{Deserialize, Serialize};
use shared::Problem;

pub use self::block::{Block, defused};
use crate::env::Env;
use crate::mask;
use crate::memory::{Gist, Memory, is_learned};
use crate::remote::{Health, Server, UNREACHABLE};
use crate::setback::{read_state, state_dir};
use crate::settings::Home;
use crate::sync::Failure;

/// The kind of a miss for a server that was too slow.
pub const LATE: &str = "recallLate";

/// What the caller knows of the server already.
#[derive(Debug, Clone, Default, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Link {
    #[default]
    Unknown,
    Down,
    Up(Health),
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Request {
    pub prompt: String,
    pub session_id: Option<String>,
    /// The blocks that the model has in its context. Their memories are not sent again.
    pub sent: String,
    pub link: Link,
    /// No prompt waits, so there is time to index every past session.
    #[serde(skip)]
    pub is_patient: bool,
}

#[derive(Debug, Default, Serialize)]
pub struct Recalled {
    /// The text to inject.
    pub block: Option<String>,
    /// Why the server gave no answer.
    pub miss: Option<Problem>,
}

/// The recalls that the server did not answer, for `status`.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Misses {
    /// Since the last one that it answered.
    pub in_a_row: u64,
    pub total: u64,
    pub last: Failure,
}

impl Misses {
    fn path(env: &Env) -> PathBuf {
        state_dir(env).join("misses.json")
    }

    pub fn load(env: &Env) -> Option<Self> {
        read_state(&Self::path(env))
    }

    fn note(env: &Env, miss: Option<&Problem>) {
        let before = Self::load(env);
        let (in_a_row, total) = before.as_ref().map_or((0, 0), |misses| (misses.in_a_row, misses.total));
        let misses = match (miss, before) {
            (Some(miss), _) => Self { in_a_row: in_a_row + 1, total: total + 1, last: miss.clone().into() },
            (None, Some(before)) if in_a_row > 0 => Self { in_a_row: 0, ..before },
            _ => return,
        };
        // A home that cannot be written to must not hold up a prompt.
        let _ = Home::write_state(&Self::path(env), &serde_json::to_vec(&misses).unwrap_or_default());
    }
}

/// The block for a prompt.
pub fn for_prompt(env: &Env, request: &Request) -> Recalled {
    if (request.prompt.trim().chars().count() as u64) < env.config.recall.min_query_length {
        return Recalled::default();
    }
    let mut recalled = in_time(env, request, "recall", search);
    Misses::note(env, recalled.miss.as_ref());
    if recalled.miss.is_some() {
        recalled.block = fallback::search(env, request).unwrap_or_default();
    }
    recalled
}

/// The block for the start of a session.
pub fn profile(env: &Env, request: &Request) -> Recalled {
    in_time(env, request, "profile", |memory, _| profile::load(memory))
}

type Work = fn(&Memory, &Request) -> Result<Option<String>>;

/// Runs `work` on a thread that is left behind at the deadline, however many requests it makes.
fn in_time(env: &Env, request: &Request, stage: &'static str, work: Work) -> Recalled {
    if env.inactive_in(&env.places.project).is_some() {
        return Recalled::default();
    }
    let deadline = Duration::from_millis(env.config.recall.timeout_ms);
    let (sender, answer) = mpsc::channel();
    let (own_env, own_request) = (env.clone(), request.clone());
    std::thread::spawn(move || {
        let (env, request) = (own_env, own_request);
        let done = connect(&env, &request.link, deadline).and_then(|server| {
            let mut memory = Memory::open(&env, &server, &env.places.project, request.session_id.as_deref())?;
            memory.client = memory.client.within(deadline * 2);
            work(&memory, &request)
        });
        sender.send(done.map_err(|error| Problem::describe(&error)))
    });
    let answer = answer.recv_timeout(deadline).unwrap_or_else(|_| {
        let problem = Problem::new(LATE, format!("the server did not answer in {} ms", deadline.as_millis()));
        Err(problem.hint("raise `recallTimeoutMs` if its embedding model needs longer"))
    });
    let log = request.session_id.as_deref().map_or(env.log.clone(), |id| env.log.for_session(id));
    match &answer {
        Ok(block) => log.decision(stage, if block.is_some() { "injected" } else { "empty" }, &[]),
        Err(miss) => log.failure(stage, miss, "ignore"),
    }
    Recalled { miss: answer.as_ref().err().cloned(), block: answer.unwrap_or_default() }
}

fn connect(env: &Env, link: &Link, deadline: Duration) -> Result<Server> {
    match link {
        Link::Up(health) => Server::assume(env, health.clone()),
        // A server that takes half of the time to say that it is there will not search in the rest.
        Link::Unknown => Server::connect(env, deadline / 2),
        Link::Down => {
            Err(Problem::new(UNREACHABLE, format!("{} was not answering", env.credentials.shown_url()))
                .hint("`pi-openviking status` shows whether it is back")
                .into())
        }
    }
}

fn search(memory: &Memory, request: &Request) -> Result<Option<String>> {
    let settings = memory.env.config.recall;
    let limit = settings.limit as usize;
    // Some hits are dropped below, and there is no second request.
    let asked = limit * 2 + request.sent.matches("viking://").count().min(50);
    let hits =
        memory.find(&memory.client, &request.prompt, &memory.targets(memory.recalls_extracted()), asked)?;
    let own = format!("/{}/", memory.tag());
    let mut block = Block::new(settings.token_budget);
    let mut said: Vec<Gist> = Vec::new();
    for mut hit in hits {
        let gist = Gist::of(&hit.text);
        let is_repeat = !gist.is_empty() && said.iter().any(|known| gist.adds_nothing_to(known));
        said.push(gist);
        // What was learned from this very session is in its context, or in its checkpoint.
        if is_repeat || request.sent.contains(&hit.uri) || (is_learned(&hit.uri) && hit.uri.contains(&own)) {
            continue;
        }
        if !settings.prefer_abstract && !hit.uri.contains("/memories/") {
            let content: Option<String> = memory.client.find("/api/v1/content/read", &[("uri", &hit.uri)])?;
            hit.text = content.map_or(hit.text, |content| mask::secrets(&content).into());
        }
        block.add(&hit.text, &hit.uri, settings.max_content_chars as usize);
        if block.len() == limit {
            break;
        }
    }
    Ok(block.recalled())
}
