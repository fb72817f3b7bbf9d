//! `server-state.json`: what the running server was started with, so that a later change shows.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use shared::files::{self, Care};

use super::process::{self, LOG_FILE, PID_FILE};
use super::{Conf, python};
use crate::identity::hash_of;
use crate::settings::{Home, Proxy};

/// A configuration without its secrets.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Summary {
    pub endpoint: String,
    /// `provider`, `model` and `dimension`.
    pub embedding: Value,
    /// `provider`, `model` and `credential`.
    pub vlm: Value,
    /// Whether there is one for `http` and for `https`.
    pub proxy: Value,
    pub storage: String,
}

impl Summary {
    pub(super) fn of(conf: &Conf, proxy: &Proxy) -> Self {
        let text = |value: &Value| match value {
            Value::Null => String::new(),
            Value::String(text) => text.clone(),
            other => other.to_string(),
        };
        let dense = if conf.has_embedding() { &conf.0["embedding"]["dense"] } else { &Value::Null };
        let vlm = &conf.0["vlm"];
        let credential = match (vlm["provider"] == "openai-codex", text(&vlm["api_key"]).trim()) {
            (true, _) => "Codex OAuth",
            (_, "" | "none") => "not configured",
            _ => "API key configured",
        };
        Self {
            endpoint: conf.url(),
            embedding: json!({
                "provider": text(&dense["provider"]), "model": text(&dense["model"]),
                "dimension": text(&dense["dimension"]),
            }),
            vlm: json!({ "provider": text(&vlm["provider"]), "model": text(&vlm["model"]), "credential": credential }),
            proxy: json!({ "http": !proxy.http.is_empty(), "https": !proxy.https.is_empty() }),
            storage: text(&conf.0["storage"]["workspace"]),
        }
    }
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct State {
    version: u8,
    pid: u32,
    started_at: String,
    config_fingerprint: String,
    proxy_fingerprint: String,
    #[serde(flatten)]
    pub summary: Summary,
}

impl State {
    pub const FILE: &str = "server-state.json";

    pub fn new(pid: u32, conf: &Conf, proxy: &Proxy) -> Self {
        Self {
            version: 1,
            pid,
            started_at: shared::clock::now(),
            config_fingerprint: hash_of(&conf.0),
            proxy_fingerprint: hash_of(proxy),
            summary: Summary::of(conf, proxy),
        }
    }

    /// The state, if it is that of the process `pid`.
    pub fn read(home: &Home, pid: u32) -> Option<Self> {
        let state: Self = serde_json::from_slice(&std::fs::read(home.join(Self::FILE)).ok()?).ok()?;
        (state.version == 1 && state.pid == pid).then_some(state)
    }

    /// Writes the pid file too, last: a server without one is started anew. Both must survive a power
    /// cut, for the server to come back after it.
    pub fn save(&self, home: &Home) -> Result<()> {
        files::write_atomic(&home.join(Self::FILE), format!("{:#}\n", json!(self)).as_bytes(), Care::Secret)?;
        files::write_atomic(&home.join(PID_FILE), self.pid.to_string().as_bytes(), Care::Secret)
    }
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ServerStatus {
    pub installed_version: Option<String>,
    pub running: bool,
    pub pid: Option<u32>,
    pub started_at: Option<String>,
    /// It went away unasked, so Pi starts it again.
    pub comes_back: bool,
    pub healthy: bool,
    pub version: Option<String>,
    pub auth_mode: Option<String>,
    /// Any local program or web page is let in.
    pub open: bool,
    /// The files no longer say what it was started with.
    pub config_changed: bool,
    pub proxy_changed: bool,
    /// What it runs with, or else what it would.
    #[serde(flatten)]
    pub summary: Summary,
    pub log: PathBuf,
}

impl ServerStatus {
    pub fn gather(home: &Home, proxy: &Proxy, deadline: Duration) -> Result<Self> {
        let (conf, pid) = (Conf::read(home)?, process::running(home));
        let state = pid.and_then(|pid| State::read(home, pid));
        let now = conf.as_ref().map(|conf| State::new(0, conf, proxy));
        let changed = |field: fn(&State) -> &String| {
            pid.is_some() && state.as_ref().map(field) != now.as_ref().map(field)
        };
        let summary = state.as_ref().or(now.as_ref()).map(|state| state.summary.clone()).unwrap_or_default();
        let health = pid.and_then(|_| process::probe(&summary.endpoint, deadline).ok());
        Ok(Self {
            installed_version: python::installed_version(home),
            running: pid.is_some(),
            pid,
            started_at: state.as_ref().map(|state| state.started_at.clone()),
            comes_back: pid.is_none() && process::saved_pid(home).is_some(),
            healthy: health.is_some(),
            open: conf.is_some_and(|conf| conf.is_open())
                || health.as_ref().is_some_and(|it| it.auth_mode == "dev"),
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
