//! Requests to a running Pi, which holds the user's logins and every provider that they added.
//!
//! Starting Pi takes about a second, so one process serves all seats and rounds: the Pi that we
//! run inside, or else one that we start. Calls go straight to its providers and never through
//! its agent, so no extension can add memories, skills or instructions to them.
//! `extension/seat.ts` is the other end.

use std::collections::HashMap;
use std::io::{BufRead, BufReader, Write};
use std::path::PathBuf;
use std::process::Command;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

use anyhow::{Result, anyhow};
use serde::Deserialize;
use serde_json::{Value, json};
use shared::process::{self, Group};
use shared::{Places, text};

/// Tells the toolkit's extensions to stay out of a Pi that serves seats.
pub const SEAT_VARIABLE: &str = "PI_BRAINSTORM_SEAT";
/// Tells `seat.ts` to confine an agent's tools instead of serving requests.
pub const TOOLS_VARIABLE: &str = "PI_BRAINSTORM_SEAT_TOOLS";
pub const SEAT_EXTENSION: &str = include_str!("../../extension/seat.ts");
/// Marks our messages among Pi's own, and names the command that carries requests.
const TAG: &str = "pi-brainstorm-seat ";
const START_DEADLINE: Duration = Duration::from_mins(1);

/// Who waits for which reply; `None` once Pi is gone.
type Waiting = Arc<Mutex<Option<HashMap<u64, Sender<Value>>>>>;

/// A model that Pi has credentials for.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Model {
    pub provider: String,
    pub id: String,
    pub context_window: Option<usize>,
    /// Dollars per million output tokens.
    pub price: f64,
    /// Whether this is the model that the user works with in Pi.
    pub current: bool,
    /// Whether Pi lists no such id, and would send it to the provider all the same.
    pub unlisted: bool,
    /// The level that followed its name, if one did.
    pub thinking: Option<String>,
}

impl Model {
    /// `provider/id`.
    pub fn reference(&self) -> String {
        format!("{}/{}", self.provider, self.id)
    }

    /// `provider/id`, and then `:thinking` if a level was given.
    pub fn with_thinking(&self) -> String {
        self.thinking
            .as_ref()
            .map_or_else(|| self.reference(), |level| format!("{}:{level}", self.reference()))
    }
}

pub struct Bridge {
    outbox: Sender<Value>,
    waiting: Waiting,
    next_id: AtomicU64,
    /// The Pi that we started, if we did.
    child: Option<Group>,
}

#[derive(Debug)]
pub enum Trouble {
    TimedOut,
    Gone,
    Refused(String),
}

impl std::fmt::Display for Trouble {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(match self {
            Self::TimedOut => "Pi did not answer in time",
            Self::Gone => "Pi has stopped",
            Self::Refused(why) => why,
        })
    }
}

impl std::error::Error for Trouble {}

/// The `pi` program.
pub fn find_pi(places: &Places) -> Result<PathBuf, String> {
    which::which_in(places.var("PI_BRAINSTORM_PI").unwrap_or("pi"), places.var("PATH"), &places.project)
        .map_err(|_| "Pi is not on PATH; install it, or set PI_BRAINSTORM_PI to its program".into())
}

/// Pi with the user's logins and extensions, `seat.ts` written into `scratch`, and nothing of the project's.
pub fn headless_pi(places: &Places, scratch: &std::path::Path) -> Result<Command> {
    let extension = scratch.join("pi-brainstorm-seat.ts");
    std::fs::write(&extension, SEAT_EXTENSION)?;
    let mut command = Command::new(find_pi(places).map_err(|why| anyhow!(why))?);
    command.args(["--no-session", "-ns", "-np", "--no-themes", "-nc", "-na", "-e"]).arg(extension);
    command
        .current_dir(&places.project)
        .env(SEAT_VARIABLE, "1")
        .env("PI_CODING_AGENT_DIR", &places.agent_dir);
    // We may ourselves have been started by a seat.
    command.env_remove(TOOLS_VARIABLE);
    Ok(command)
}

/// Calls `each` with every line of `source` that is JSON.
fn each_record(source: impl BufRead, each: impl FnMut(Value)) {
    source
        .split(b'\n')
        .map_while(Result::ok)
        .filter_map(|line| serde_json::from_slice(&line).ok())
        .for_each(each);
}

fn deliver(waiting: &Waiting, reply: Value) {
    let sender = reply["id"].as_u64().and_then(|id| waiting.lock().unwrap().as_mut()?.remove(&id));
    if let Some(sender) = sender {
        let _ = sender.send(reply);
    }
}

impl Bridge {
    /// The Pi that started us: `send` carries a request to it, and `replies` brings its answers.
    pub fn hosted(
        send: impl Fn(&Value) + Send + 'static,
        replies: impl std::io::Read + Send + 'static,
    ) -> Arc<Self> {
        let (outbox, requests) = mpsc::channel();
        let waiting: Waiting = Arc::new(Mutex::new(Some(HashMap::new())));
        thread::spawn(move || requests.iter().for_each(|request| send(&request)));
        let theirs = waiting.clone();
        thread::spawn(move || {
            each_record(BufReader::new(replies), |reply| deliver(&theirs, reply));
            theirs.lock().unwrap().take();
        });
        Arc::new(Self { outbox, waiting, next_id: 1.into(), child: None })
    }

    /// Starts a Pi in RPC mode. It ends with its stdin, so even a SIGKILL of ours leaves none behind.
    pub fn start(places: &Places) -> Result<Arc<Self>> {
        let scratch = tempfile::tempdir()?;
        let mut command = headless_pi(places, scratch.path())?;
        let (child, (mut stdin, stdout, stderr)) =
            process::spawn(command.args(["--mode", "rpc", "--no-mcp", "-nt"]))?;
        let (outbox, requests) = mpsc::channel::<Value>();
        thread::spawn(move || {
            requests.iter().try_for_each(|request| {
                let is_ours = request.get("op").is_some();
                let record = if is_ours {
                    json!({ "type": "prompt", "message": format!("/{TAG}{request}") })
                } else {
                    request
                };
                stdin.write_all(format!("{record}\n").as_bytes())
            })
        });
        let (told, last_words) = mpsc::channel();
        thread::spawn(move || {
            let lines = BufReader::new(stderr).split(b'\n').map_while(Result::ok);
            told.send(lines.fold(String::new(), |said, line| {
                text::one_line(&format!("{said} {}", String::from_utf8_lossy(&line)), 600)
            }))
        });
        // Reply 0 is the extension's greeting. Sent any earlier, a request would be a prompt to a model.
        let (greeted, greeting) = mpsc::channel();
        let waiting: Waiting = Arc::new(Mutex::new(Some([(0, greeted)].into())));
        let (theirs, answer) = (waiting.clone(), outbox.clone());
        thread::spawn(move || {
            each_record(BufReader::new(stdout), |record| match record["method"].as_str() {
                Some("notify") => {
                    let ours = record["message"].as_str().and_then(|message| message.strip_prefix(TAG));
                    deliver(
                        &theirs,
                        ours.and_then(|reply| serde_json::from_str(reply).ok()).unwrap_or_default(),
                    );
                }
                // Nobody is there to answer another extension's dialog.
                Some("select" | "confirm" | "input" | "editor") => {
                    let _ = answer.send(
                        json!({ "type": "extension_ui_response", "id": record["id"], "cancelled": true }),
                    );
                }
                _ => {}
            });
            theirs.lock().unwrap().take();
        });
        if greeting.recv_timeout(START_DEADLINE).is_err() {
            drop(child);
            let said = last_words.recv_timeout(Duration::from_secs(2)).unwrap_or_default();
            return Err(anyhow!(
                "Pi did not start: {}",
                if said.is_empty() { "it said nothing" } else { &said }
            ));
        }
        Ok(Arc::new(Self { outbox, waiting, next_id: 1.into(), child: Some(child) }))
    }

    /// Whether the other end is the Pi that the user works in.
    pub fn is_hosted(&self) -> bool {
        self.child.is_none()
    }

    /// Sends an object with an `op` key, and waits for its result.
    pub fn request(&self, mut request: Value, patience: Duration) -> Result<Value, Trouble> {
        let (id, (sender, reply)) = (self.next_id.fetch_add(1, Ordering::Relaxed), mpsc::channel());
        self.waiting.lock().unwrap().as_mut().ok_or(Trouble::Gone)?.insert(id, sender);
        request["id"] = id.into();
        self.outbox.send(request).map_err(|_| Trouble::Gone)?;
        let mut reply = reply.recv_timeout(patience).map_err(|error| match error {
            RecvTimeoutError::Timeout => Trouble::TimedOut,
            RecvTimeoutError::Disconnected => Trouble::Gone,
        })?;
        match reply["error"].as_str() {
            Some(why) => Err(Trouble::Refused(why.into())),
            None => Ok(reply["result"].take()),
        }
    }

    /// The model that `pi --model` would take `name` for.
    pub fn resolve(&self, name: &str) -> Result<Model> {
        Ok(serde_json::from_value(self.request(json!({ "op": "resolve", "model": name }), START_DEADLINE)?)?)
    }

    /// The models that Pi has credentials for.
    pub fn models(&self) -> Result<Vec<Model>> {
        Ok(serde_json::from_value(self.request(json!({ "op": "models" }), START_DEADLINE)?)?)
    }
}
