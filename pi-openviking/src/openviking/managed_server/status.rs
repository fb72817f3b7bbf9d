//! What the running server was started with, and `server status`, which compares that with its configuration.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use shared::files::{WriteMode, write_atomic};

use super::process::{self, LOG_FILE, PID_FILE};
use super::{ServerConf, python_env};
use crate::canonical::identity::hash_of;
use crate::config::{Home, Proxy, read_state};
use crate::openviking::client::Health;

/// A configuration without its secrets.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct ConfSummary {
    pub endpoint: String,
    /// The embedding model's `provider`, `model` and `dimension`.
    pub embedding: Value,
    /// The chat model's `provider`, `model` and `credential`.
    pub vlm: Value,
    /// Whether there is a proxy for `http` and for `https`.
    pub proxy: Value,
    pub storage: String,
}

impl ConfSummary {
    pub(super) fn of(conf: &ServerConf, proxy: &Proxy) -> Self {
        let text = |value: &Value| match value {
            Value::Null => String::new(),
            Value::String(text) => text.clone(),
            other => other.to_string(),
        };
        let dense = if conf.has_embedding() { &conf.0["embedding"]["dense"] } else { &Value::Null };
        let [provider, model, dimension] = ["provider", "model", "dimension"].map(|key| text(&dense[key]));
        let vlm = &conf.0["vlm"];
        let credential = match (vlm["provider"] == "openai-codex", text(&vlm["api_key"]).trim()) {
            (true, _) => "Codex OAuth",
            (_, "" | "none") => "not configured",
            _ => "API key configured",
        };
        Self {
            endpoint: conf.url(),
            embedding: json!({ "provider": provider, "model": model, "dimension": dimension }),
            vlm: json!({ "provider": text(&vlm["provider"]), "model": text(&vlm["model"]), "credential": credential }),
            proxy: json!({ "http": !proxy.http.is_empty(), "https": !proxy.https.is_empty() }),
            storage: text(&conf.0["storage"]["workspace"]),
        }
    }
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct ServerState {
    version: u8,
    pid: u32,
    started_at: String,
    config_fingerprint: String,
    proxy_fingerprint: String,
    #[serde(flatten)]
    pub summary: ConfSummary,
}

impl ServerState {
    pub const FILE: &str = "server-state.json";

    pub fn new(pid: u32, conf: &ServerConf, proxy: &Proxy) -> Self {
        Self {
            version: 1,
            pid,
            started_at: shared::clock::now(),
            config_fingerprint: hash_of(&conf.0),
            proxy_fingerprint: hash_of(proxy),
            summary: ConfSummary::of(conf, proxy),
        }
    }

    /// The state, if it is that of the process `pid`.
    pub fn read(home: &Home, pid: u32) -> Option<Self> {
        read_state::<Self>(&home.join(Self::FILE)).filter(|state| state.version == 1 && state.pid == pid)
    }

    /// Writes the state, then the pid file. If we are killed in between, `start` finds a server with no pid
    /// file and restarts it. Both are synced to disk, so that the server comes back after a power cut.
    pub fn save(&self, home: &Home) -> Result<()> {
        let write = |name, text: String| write_atomic(&home.join(name), text.as_bytes(), WriteMode::Secret);
        write(Self::FILE, format!("{:#}\n", json!(self)))?;
        write(PID_FILE, self.pid.to_string())
    }
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ServerStatus {
    pub installed_version: Option<String>,
    pub running: bool,
    pub pid: Option<u32>,
    pub started_at: Option<String>,
    /// It ended by a crash or a reboot, so Pi will start it again.
    pub comes_back: bool,
    pub healthy: bool,
    pub version: Option<String>,
    pub auth_mode: Option<String>,
    /// Any local program or web page is let in.
    pub open: bool,
    /// `ov.conf` has changed since the server was started.
    pub config_changed: bool,
    pub proxy_changed: bool,
    /// The settings that it runs with, or would start with.
    #[serde(flatten)]
    pub summary: ConfSummary,
    pub log: PathBuf,
}

impl ServerStatus {
    pub fn gather(home: &Home, proxy: &Proxy, deadline: Duration) -> Result<Self> {
        let (conf, pid) = (ServerConf::read(home)?, process::running(home));
        let state = pid.and_then(|pid| ServerState::read(home, pid));
        let now = conf.as_ref().map(|conf| ServerState::new(0, conf, proxy));
        let changed = |field: fn(&ServerState) -> &String| {
            pid.is_some() && state.as_ref().map(field) != now.as_ref().map(field)
        };
        let summary = state.as_ref().or(now.as_ref()).map(|state| state.summary.clone()).unwrap_or_default();
        let health = pid.and_then(|_| process::probe(&summary.endpoint, deadline).ok());
        Ok(Self {
            installed_version: python_env::installed_version(home),
            running: pid.is_some(),
            pid,
            started_at: state.as_ref().map(|state| state.started_at.clone()),
            comes_back: pid.is_none() && process::saved_pid(home).is_some(),
            healthy: health.is_some(),
            open: conf.is_some_and(|it| it.is_open()) || health.as_ref().is_some_and(Health::needs_no_key),
            version: health.as_ref().map(|health| health.version.clone()),
            auth_mode: health.map(|health| health.auth_mode),
            config_changed: changed(|state| &state.config_fingerprint),
            proxy_changed: changed(|state| &state.proxy_fingerprint),
            summary,
            log: home.join(LOG_FILE),
        })
    }

    pub fn needs_restart(&self) -> bool {
        self.config_changed || self.proxy_changed
    }

    pub fn is_well(&self) -> bool {
        self.healthy && !self.open && !self.needs_restart()
    }
}
