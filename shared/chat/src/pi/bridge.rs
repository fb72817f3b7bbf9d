//! Requests to a running Pi, which holds the user's logins and every provider that they added.
//!
//! Starting Pi takes about a second, so one process serves all seats and rounds: the Pi that we
//! run inside, or else one that we start. Calls go straight to its providers and never through
//! its agent, so no extension can add memories, skills or instructions to them.
//! `extension/seat.ts` is the other end.

use std::collections::HashMap;
use std::io::{BufRead, BufReader, Read, Write};
use std::path::PathBuf;
use std::process::Command;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

use anyhow::{Result, anyhow};
use serde::Deserialize;
use serde_json::{Value, json};
use shared::process::{self, ProcessGroup, ProcessLimits};
use shared::{Places, pi_version, text};

use super::{ChatFailure, Remedy};

/// Tells the toolkit's extensions to stay out of a Pi that serves seats.
pub const SEAT_VARIABLE: &str = "PI_BRAINSTORM_SEAT";
/// Tells `seat.ts` to confine an agent's tools instead of serving requests.
pub const TOOLS_VARIABLE: &str = "PI_BRAINSTORM_SEAT_TOOLS";
pub const SEAT_EXTENSION: &str = include_str!("../../extension/chat.ts");
/// Marks our messages among Pi's own, and names the command that carries requests.
const TAG: &str = "pi-brainstorm-seat ";
const START_DEADLINE: Duration = Duration::from_mins(1);

/// A model that Pi has credentials for. An extension can give one any JavaScript number, and NaN comes as null.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct PiModel {
    pub provider: String,
    pub id: String,
    pub context_window: Option<f64>,
    /// The most that it may write in one answer.
    pub max_tokens: Option<f64>,
    /// Dollars per million output tokens.
    pub price: Option<f64>,
    /// Whether this is the model that the user works with in Pi.
    pub current: bool,
    /// Whether the user chose its provider: as Pi's default, or by working with it in this session.
    pub chosen: bool,
    /// The environment variable that its key comes from, if it comes from one.
    pub key_variable: Option<String>,
    /// Whether Pi lists no such id, and would send it to the provider all the same.
    pub unlisted: bool,
    /// The level that followed its name, if one did.
    pub thinking: Option<String>,
}

impl PiModel {
    /// The context window in tokens, if Pi knows it.
    pub fn window(&self) -> Option<usize> {
        self.context_window.map(|window| window as usize).filter(|&window| window > 0)
    }

    /// The output limit that Pi sends unless it is given a lower one.
    pub fn output_limit(&self) -> Option<usize> {
        self.max_tokens.map(|limit| limit as usize).filter(|&limit| limit > 0)
    }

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

/// Who waits for which reply; `None` once Pi is gone.
type PendingReplies = Option<HashMap<u64, Sender<Value>>>;

pub struct PiBridge {
    outbox: Sender<Value>,
    waiting: Arc<Mutex<PendingReplies>>,
    next_id: AtomicU64,
    /// The Pi that we started, if we did.
    child: Option<ProcessGroup>,
}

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

fn lines(source: impl Read) -> impl Iterator<Item = Vec<u8>> {
    BufReader::new(source).split(b'\n').map_while(Result::ok)
}

fn records(source: impl Read) -> impl Iterator<Item = Value> {
    lines(source).filter_map(|line| serde_json::from_slice(&line).ok())
}

/// Our replies among the output of a Pi in RPC mode. Nobody is there to answer another extension's
/// dialog, so `outbox` is sent its cancellation.
pub fn rpc_replies(output: impl Read, outbox: Sender<Value>) -> impl Iterator<Item = Value> {
    records(output).filter_map(move |record| match record["method"].as_str()? {
        "notify" => serde_json::from_str(record["message"].as_str()?.strip_prefix(TAG)?).ok(),
        "select" | "confirm" | "input" | "editor" => {
            let _ = outbox
                .send(json!({ "type": "extension_ui_response", "id": record["id"], "cancelled": true }));
            None
        }
        _ => None,
    })
}

impl PiBridge {
    /// A bridge that hands out `replies` by their ids, and the way to reply 0, which is the extension's greeting.
    fn new(
        outbox: Sender<Value>,
        replies: impl Iterator<Item = Value> + Send + 'static,
        child: Option<ProcessGroup>,
    ) -> (Arc<Self>, Receiver<Value>) {
        let (greeted, greeting) = mpsc::channel();
        let waiting = Arc::new(Mutex::new(Some(HashMap::from([(0, greeted)]))));
        let bridge = Self { outbox, waiting: waiting.clone(), next_id: 1.into(), child };
        thread::spawn(move || {
            for reply in replies {
                let asker = reply["id"].as_u64().and_then(|id| waiting.lock().unwrap().as_mut()?.remove(&id));
                let _ = asker.map(|asker| asker.send(reply));
            }
            waiting.lock().unwrap().take();
        });
        (Arc::new(bridge), greeting)
    }

    /// The Pi that started us: `send` carries a request to it, and `replies` brings its answers.
    pub fn hosted(
        send: impl FnMut(Value) + Send + 'static,
        replies: impl Read + Send + 'static,
    ) -> Arc<Self> {
        let (outbox, requests) = mpsc::channel();
        thread::spawn(move || requests.iter().for_each(send));
        Self::new(outbox, records(replies), None).0
    }

    /// Starts a Pi in RPC mode. It ends with its stdin, so even a SIGKILL of ours leaves none behind.
    pub fn start(places: &Places) -> Result<Arc<Self>> {
        let scratch = tempfile::tempdir()?;
        let mut command = headless_pi(places, scratch.path())?;
        let (child, (mut stdin, stdout, stderr)) =
            process::spawn(command.args(["--mode", "rpc", "--no-mcp", "-nt"]))?;
        let (outbox, requests) = mpsc::channel::<Value>();
        thread::spawn(move || {
            requests.iter().try_for_each(|mut record| {
                if record.get("op").is_some() {
                    record = json!({ "type": "prompt", "message": format!("/{TAG}{record}") });
                }
                stdin.write_all(format!("{record}\n").as_bytes())
            })
        });
        let (told, last_words) = mpsc::channel();
        thread::spawn(move || {
            told.send(lines(stderr).fold(String::new(), |said, line| {
                text::one_line(&format!("{said} {}", String::from_utf8_lossy(&line)), 600)
            }))
        });
        let (bridge, greeting) = Self::new(outbox.clone(), rpc_replies(stdout, outbox), Some(child));
        // Sent before the greeting, a request would be a prompt to a model.
        if greeting.recv_timeout(START_DEADLINE).is_ok() {
            return Ok(bridge);
        }
        drop(bridge);
        // A very old Pi stops at a flag that it does not know, which would not tell the user what to do.
        let limits = ProcessLimits { deadline: Duration::from_secs(10), output: 1 << 10 };
        if let Ok(run) = process::run(Command::new(command.get_program()).arg("--version"), b"", limits) {
            let version = format!("{}{}", String::from_utf8_lossy(&run.stdout), run.stderr);
            pi_version::check(version.trim()).map_err(|why| anyhow!(why))?;
        }
        let said = last_words.recv_timeout(Duration::from_secs(2)).ok().filter(|said| !said.is_empty());
        Err(anyhow!("Pi did not start: {}", said.as_deref().unwrap_or("it said nothing")))
    }

    /// Sends an object with an `op` key, and waits for its result.
    pub fn request(&self, mut request: Value, patience: Duration) -> Result<Value, ChatFailure> {
        let gone = || {
            ChatFailure::new(
                "Pi has stopped",
                if self.child.is_none() { Remedy::Abort } else { Remedy::None },
            )
        };
        let (id, (sender, reply)) = (self.next_id.fetch_add(1, Ordering::Relaxed), mpsc::channel());
        self.waiting.lock().unwrap().as_mut().ok_or_else(gone)?.insert(id, sender);
        request["id"] = id.into();
        self.outbox.send(request).map_err(|_| gone())?;
        let mut reply = reply.recv_timeout(patience).map_err(|error| match error {
            RecvTimeoutError::Timeout => ChatFailure::new("Pi did not answer in time", Remedy::None),
            RecvTimeoutError::Disconnected => gone(),
        })?;
        match reply["error"].as_str() {
            Some(why) => Err(ChatFailure::new(why, Remedy::None)),
            None => Ok(reply["result"].take()),
        }
    }

    /// The result of a request that Pi answers at once.
    pub fn ask<T: serde::de::DeserializeOwned>(&self, request: Value) -> Result<T> {
        let result = self.request(request, START_DEADLINE).map_err(|failure| anyhow!(failure.reason))?;
        Ok(serde_json::from_value(result)?)
    }

    /// Fails if Pi, or our extension in it, is too old to serve seats.
    pub fn check_version(&self) -> Result<()> {
        let version: String = self.ask(json!({ "op": "version" })).map_err(|error| match self.child {
            Some(_) => error,
            // The extension of version 0.1.0 cannot answer this, and loses paid answers in a Pi before 1.8.
            None => anyhow!(
                "the Pi extension is older than its binary; run `pi-brainstorm install-extension`, then /reload"
            ),
        })?;
        pi_version::check(&version).map_err(|why| anyhow!(why))
    }

    /// The model that `pi --model` would take `name` for.
    pub fn resolve(&self, name: &str) -> Result<PiModel> {
        self.ask(json!({ "op": "resolve", "model": name }))
    }

    /// The models that Pi has credentials for.
    pub fn models(&self) -> Result<Vec<PiModel>> {
        self.ask(json!({ "op": "models" }))
    }
}
