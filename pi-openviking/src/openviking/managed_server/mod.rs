//! The local server that `setup` installs under `~/.pi/openviking`: starting it, and what its files tell us.

pub mod auto_restart;
pub mod codex_login;
pub mod doctor;
mod models;
mod network;
mod ov_conf;
mod process;
mod python_env;
pub mod setup;
mod setup_chat_model;
mod status;
pub mod uninstall;
pub mod upgrade;
mod uv;

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, bail};
use shared::lock::Lock;
use shared::{Observer, Places, Problem, files};

pub use self::models::{ModelEndpoint, ServerChatModel, ServerEmbeddingModel};
pub use self::ov_conf::ServerConf;
pub use self::setup_chat_model::SetupChatModel;
use self::status::ServerState;
pub use self::status::{ConfSummary, ServerStatus};
use crate::config::{Env, Home, Proxy, same_server};
use crate::openviking::client::CONNECT_DEADLINE;

/// The version that a new install gets.
pub const VERSION: &str = "0.5.2";
/// The server's search index and its queue of work, below its workspace.
const INDEX: &str = "vectordb";
const QUEUE: &str = "_system/queue";
/// This marker file exists from when the index is set aside until the memories are in the new one.
const REINDEX_DUE: &str = "reindex-due";
/// The file that saves how far an unfinished reindexing has come.
pub(crate) const REINDEX_PROGRESS: &str = "reindex-progress.json";
const LOCK_FILE: &str = "server.lock";
/// The wait is long because another command may be starting the server.
const LOCK_TIMEOUT: Duration = Duration::from_mins(5);

/// Changes the managed server. It holds a lock, so only one process does that at a time.
pub struct ManagedServer<'a> {
    home: Home,
    places: &'a Places,
    observer: &'a dyn Observer,
    _lock: Lock,
}

/// The result of starting the server.
#[derive(Debug, serde::Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Started {
    pub pid: u32,
    pub endpoint: String,
    pub version: String,
    pub was_running: bool,
    /// The server was open to anyone on this machine, and now needs a key.
    pub secured: bool,
}

impl<'a> ManagedServer<'a> {
    pub fn lock(places: &'a Places, observer: &'a dyn Observer) -> Result<Self> {
        let home = Home::new(places);
        shared::files::create_private_dir(&home.dir)?;
        let lock = Lock::acquire(&home.join(LOCK_FILE), LOCK_TIMEOUT)?;
        Ok(Self { home, places, observer, _lock: lock })
    }

    /// Starts the server unless it runs, and waits until it is healthy. One that needs no key is given one.
    pub fn start(&self, proxy: &Proxy) -> Result<Started> {
        let mut conf = self.installed_conf()?;
        self.fetch_local_model(&conf, proxy)?;
        let secured = conf.secure(&self.home)?;
        let mut running = process::running(&self.home);
        // A killed command may have left a server without a pid file, or one that still needs no key.
        let is_known = running.is_none_or(|pid| process::saved_pid(&self.home) == Some(pid));
        let is_open = || process::probe(&conf.url(), CONNECT_DEADLINE).is_ok_and(|it| it.needs_no_key());
        if running.is_some() && (secured || !is_known || is_open()) {
            self.halt()?;
            running = None;
        }
        let pid = running.map_or_else(|| self.launch(&conf, proxy), Ok)?;
        let endpoint = ServerState::read(&self.home, pid).map_or(conf.url(), |it| it.summary.endpoint);
        let health = self.await_health(&endpoint)?;
        Ok(Started { pid, endpoint, version: health.version, was_running: running.is_some(), secured })
    }

    /// The server is stopped only once all that it needs to start is known to be there.
    pub fn restart(&self, proxy: &Proxy) -> Result<Started> {
        self.fetch_local_model(&self.installed_conf()?, proxy)?;
        self.halt()?;
        self.start(proxy)
    }

    /// Records that every memory has to be indexed, whatever an earlier reindexing has done.
    fn mark_index_empty(&self) -> Result<()> {
        files::remove(&self.home.join(REINDEX_PROGRESS))?;
        shared::files::write_atomic(&self.home.join(REINDEX_DUE), b"", shared::files::WriteMode::Durable)
    }

    /// Restarts with an empty search index. If the queue `is_idle` it is deleted too, as its files keep old texts.
    pub fn restart_without_index(&self, proxy: &Proxy, is_idle: bool) -> Result<()> {
        let workspace = self.installed_conf()?.workspace(&self.home, self.places);
        self.mark_index_empty()?;
        self.halt()?;
        // The server does not start with a half-deleted index or queue, so each is first renamed.
        let discard = |name: &str| {
            let (path, bin) = (workspace.join(name), workspace.join("discarded"));
            files::remove(&bin)?;
            path.exists().then(|| fs_err::rename(&path, &bin)).transpose()?;
            files::remove(&bin)
        };
        let discarded = [INDEX].into_iter().chain(is_idle.then_some(QUEUE)).try_for_each(discard);
        self.start(proxy).and(discarded)
    }

    fn installed_conf(&self) -> Result<ServerConf> {
        match ServerConf::read(&self.home)? {
            Some(conf) if python_env::installed_version(&self.home).is_some() => Ok(conf),
            _ => bail!(Problem::new("notSetUp", "no server is installed").hint("run `pi-openviking setup`")),
        }
    }
}

fn conf_in_use(env: &Env) -> Option<ServerConf> {
    ServerConf::read(&env.home).ok()?.filter(|conf| same_server(&conf.url(), &env.credentials.url))
}

/// Whether the configured server is the managed one.
pub fn is_in_use(env: &Env) -> bool {
    conf_in_use(env).is_some()
}

/// Renews the Codex login if the configured server is ours and uses it. Call this before a chat call.
pub fn renew_login(env: &Env) -> Result<()> {
    conf_in_use(env).map_or(Ok(()), |conf| codex_login::keep_valid(&conf, &env.home, &env.places))
}

/// The tokens that the chat model can hold, if we run the server and that model is in an Ollama.
pub fn chat_window(env: &Env) -> Option<u64> {
    let conf = conf_in_use(env)?;
    // Other providers may ask Ollama for another window than it gives by default.
    let vlm = Some(&conf.0["vlm"]).filter(|vlm| vlm["provider"] == "openai")?;
    shared::ollama::window(&vlm["api_base"].as_str()?.parse().ok()?, vlm["model"].as_str()?)
}

/// The folder of the configured server's search index, if we run that server and it indexes anything.
pub fn index(env: &Env) -> Option<PathBuf> {
    let conf = conf_in_use(env).filter(ServerConf::has_embedding)?;
    process::running(&env.home).map(|_| conf.workspace(&env.home, &env.places).join(INDEX))
}

/// The settings of the configured server's embedding model, if we run that server.
pub(crate) fn embedding_settings(env: &Env) -> Option<serde_json::Value> {
    Some(conf_in_use(env)?.0["embedding"].clone())
}

/// Whether a setup or a purge began a new index, and ended before the memories were in it.
pub fn is_index_unfilled(env: &Env) -> bool {
    env.home.join(REINDEX_DUE).exists()
        && index(env).is_some()
        && Lock::try_acquire(&env.home.join(LOCK_FILE)).is_ok_and(|lock| lock.is_some())
}

/// Records that the configured server's index has been given every memory.
pub(crate) fn mark_index_filled(env: &Env) -> Result<()> {
    if is_in_use(env) { files::remove(&env.home.join(REINDEX_DUE)) } else { Ok(()) }
}

/// The configured server's users that each belong to one session, if its data is here. No route lists them.
pub fn session_users(env: &Env) -> Vec<String> {
    let account = env.credentials.account.as_deref().unwrap_or("default");
    let Some(conf) = conf_in_use(env) else { return Vec::new() };
    let folder = conf.workspace(&env.home, &env.places).join("viking").join(account).join("user");
    let entries = folder.read_dir().into_iter().flatten().flatten();
    let users = entries.filter_map(|entry| entry.file_name().into_string().ok());
    users.filter(|user| user.starts_with(&env.session_user(""))).collect()
}
