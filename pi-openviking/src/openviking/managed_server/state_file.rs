//! `server-state.json`: what the running server was started with, so that a later change shows.

use anyhow::Result;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use shared::files::{self, WriteMode};

use super::ServerConf;
use crate::config::{Home, Proxy, read_state};
use crate::recording::identity::hash_of;

pub(super) const PID_FILE: &str = "server.pid";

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
pub(super) struct ServerState {
    version: u8,
    pid: u32,
    pub started_at: String,
    pub config_fingerprint: String,
    pub proxy_fingerprint: String,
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

    /// Writes the state and then the pid file, since a server without a pid file is restarted. Both are
    /// synced to disk, so that the server comes back after a power cut.
    pub fn save(&self, home: &Home) -> Result<()> {
        let write =
            |name, text: String| files::write_atomic(&home.join(name), text.as_bytes(), WriteMode::Secret);
        write(Self::FILE, format!("{:#}\n", json!(self)))?;
        write(PID_FILE, self.pid.to_string())
    }
}
