//! Requests to a running Pi, which holds the user's logins and every provider that they added.
//!
//! Starting Pi takes about a second, so one process serves all calls: the Pi that we
//! run inside, or else one that we start. Calls go straight to its providers and never through
//! its agent, so no extension can add memories, skills or instructions to them.
//! `extension/chat.ts` is the other end.

use std::collections::HashMap;
use std::io::{BufRead, BufReader, Read, Write};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

use anyhow::{Result, anyhow};
use serde_json::{Value, json};
use shared::process::{self, ProcessGroup, ProcessLimits};
use shared::{Places, pi_version, text};

use super::PiModel;
use crate::{ChatFailure, ChatUsage, Remedy};

/// Keeps the toolkit's extensions inert in a Pi that only calls models for us. The tools are installed
/// separately, so this keeps the name that the extensions of earlier releases look for.
pub(crate) const INERT_VARIABLE: &str = "PI_BRAINSTORM_SEAT";
/// A tool whose extension imports `chat.ts` installs this text under that name.
pub const CHAT_EXTENSION: &str = include_str!("../../extension/chat.ts");
/// Marks our messages among Pi's own, and names the command that carries requests.
const TAG: &str = "pi-toolkit-chat ";
const START_DEADLINE: Duration = Duration::from_mins(1);

/// The channel for each awaited reply, by request id; `None` once Pi is gone.
type PendingReplies = Option<HashMap<u64, Sender<Value>>>;

pub struct PiBridge {
    outbox: Sender<Value>,
    pending: Arc<Mutex<PendingReplies>>,
    next_id: AtomicU64,
    /// The Pi that we started, if we did.
    child: Option<ProcessGroup>,
}

/// The `pi` program, which a variable such as `PI_OPENVIKING_PI` may name for one `tool`.
pub fn find_pi(tool: &str, places: &Places) -> Result<PathBuf, String> {
    let variable = format!("{}_PI", tool.to_uppercase().replace('-', "_"));
    which::which_in(places.var(&variable).unwrap_or("pi"), places.var("PATH"), &places.project)
        .map_err(|_| format!("Pi is not on PATH; install it, or set {variable} to its program"))
}

/// Pi with the user's logins and extensions and nothing of the project's. The source text `extension` is
/// written into `scratch` and loaded too.
pub fn headless_pi(tool: &str, places: &Places, extension: &str, scratch: &Path) -> Result<Command> {
    let file = scratch.join(format!("{tool}.ts"));
    std::fs::write(&file, extension)?;
    let mut command = Command::new(find_pi(tool, places).map_err(|why| anyhow!(why))?);
    command.args(["--no-session", "-ns", "-np", "--no-themes", "-nc", "-na", "-e"]).arg(file);
    command.env(INERT_VARIABLE, "1").env("PI_CODING_AGENT_DIR", &places.agent_dir);
    command.current_dir(&places.project);
    Ok(command)
}

fn lines(source: impl Read) -> impl Iterator<Item = Vec<u8>> {
    BufReader::new(source).split(b'\n').map_while(Result::ok)
}

/// The lines of `source` that are JSON.
pub fn records(source: impl Read) -> impl Iterator<Item = Value> {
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
    /// A bridge that hands out `replies` by their ids, and a receiver for reply 0, the extension's greeting.
    fn new(
        outbox: Sender<Value>,
        replies: impl Iterator<Item = Value> + Send + 'static,
        child: Option<ProcessGroup>,
    ) -> (Arc<Self>, Receiver<Value>) {
        let (greeted, greeting) = mpsc::channel();
        let pending = Arc::new(Mutex::new(Some(HashMap::from([(0, greeted)]))));
        let bridge = Self { outbox, pending: pending.clone(), next_id: 1.into(), child };
        thread::spawn(move || {
            for reply in replies {
                let caller =
                    reply["id"].as_u64().and_then(|id| pending.lock().unwrap().as_mut()?.remove(&id));
                let _ = caller.map(|caller| caller.send(reply));
            }
            pending.lock().unwrap().take();
        });
        (Arc::new(bridge), greeting)
    }

    /// The Pi that started us: `send` carries a request to it, and `replies` brings its answers.
    pub fn hosted(
        send: impl FnMut(Value) + Send + 'static,
        replies: impl Iterator<Item = Value> + Send + 'static,
    ) -> Arc<Self> {
        let (outbox, requests) = mpsc::channel();
        thread::spawn(move || requests.iter().for_each(send));
        Self::new(outbox, replies, None).0
    }

    /// Starts a Pi in RPC mode. It ends with its stdin, so even a SIGKILL of ours leaves none behind.
    pub fn start(tool: &str, places: &Places) -> Result<Arc<Self>> {
        let scratch = tempfile::tempdir()?;
        let mut command = headless_pi(tool, places, CHAT_EXTENSION, scratch.path())?;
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
        let (stderr_sender, stderr_text) = mpsc::channel();
        thread::spawn(move || {
            stderr_sender.send(lines(stderr).fold(String::new(), |said, line| {
                text::one_line(&format!("{said} {}", String::from_utf8_lossy(&line)), 600)
            }))
        });
        let (bridge, greeting) = Self::new(outbox.clone(), rpc_replies(stdout, outbox), Some(child));
        // Before the greeting our command is not registered, and Pi would send a request to a model as a prompt.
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
        let said = stderr_text.recv_timeout(Duration::from_secs(2)).ok().filter(|said| !said.is_empty());
        Err(anyhow!("Pi did not start: {}", said.as_deref().unwrap_or("it said nothing")))
    }

    /// Sends an object with an `op` key, and waits for its result.
    pub fn request(&self, mut request: Value, timeout: Duration) -> Result<Value, ChatFailure> {
        let remedy = if self.child.is_none() { Remedy::Abort } else { Remedy::None };
        let gone = || ChatFailure::new("Pi has stopped", remedy);
        let (id, (sender, reply)) = (self.next_id.fetch_add(1, Ordering::Relaxed), mpsc::channel());
        self.pending.lock().unwrap().as_mut().ok_or_else(gone)?.insert(id, sender);
        request["id"] = id.into();
        self.outbox.send(request).map_err(|_| gone())?;
        let mut reply = reply.recv_timeout(timeout).map_err(|error| match error {
            RecvTimeoutError::Timeout => ChatFailure::permanent("Pi did not answer in time"),
            RecvTimeoutError::Disconnected => gone(),
        })?;
        match reply["error"].as_str() {
            Some(why) => Err(ChatFailure::permanent(why)),
            None => Ok(reply["result"].take()),
        }
    }

    /// The result of a request that Pi answers at once.
    pub fn ask<T: serde::de::DeserializeOwned>(&self, request: Value) -> Result<T> {
        let result = self.request(request, START_DEADLINE).map_err(|failure| anyhow!(failure.reason))?;
        Ok(serde_json::from_value(result)?)
    }

    /// Fails if Pi, or our extension in it, is too old to call models for `tool`.
    pub fn check_version(&self, tool: &str) -> Result<()> {
        let version: String = self.ask(json!({ "op": "version" })).map_err(|error| match self.child {
            Some(_) => error,
            // The extension of version 0.1.0 cannot answer this, and loses paid answers in a Pi before 1.8.
            None => anyhow!(
                "the Pi extension is older than its binary; run `{tool} install-extension`, then /reload"
            ),
        })?;
        pi_version::check(&version).map_err(|why| anyhow!(why))
    }

    /// The model that `pi --model` would take `name` for.
    pub fn resolve(&self, name: &str) -> Result<PiModel> {
        self.ask(json!({ "op": "resolve", "model": name }))
    }

    /// Adds to the totals of Pi's session what Pi itself did not count. An answer must not be lost over
    /// that, so a failure is ignored.
    pub fn add_usage(&self, provider: &str, model: &str, spent: ChatUsage) {
        let cost = spent.cost.unwrap_or_default();
        let usage = json!({
            "input": spent.input, "output": spent.output, "cacheRead": 0, "cacheWrite": 0, "totalTokens": spent.tokens(),
            "cost": { "input": 0, "output": cost, "cacheRead": 0, "cacheWrite": 0, "total": cost },
        });
        let entry = json!({ "provider": provider, "model": model, "usage": usage });
        let _ = self.request(json!({ "op": "addUsage", "entry": entry }), super::GRACE);
    }

    /// The models that Pi has credentials for.
    pub fn models(&self) -> Result<Vec<PiModel>> {
        self.ask(json!({ "op": "models" }))
    }
}
