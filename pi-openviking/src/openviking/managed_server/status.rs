//! `server status`: the state of the local server, compared with its configuration files.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use serde::Serialize;

use super::process::{self, LOG_FILE};
use super::state_file::{ConfSummary, ServerState};
use super::{ServerConf, python_env};
use crate::config::{Home, Proxy};
use crate::openviking::client::Health;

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
            open: conf.is_some_and(|conf| conf.is_open())
                || health.as_ref().is_some_and(Health::needs_no_key),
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
