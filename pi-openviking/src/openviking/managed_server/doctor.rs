//! `server doctor`: our checks of the install as Pi will use it, and the server's own checks.

use std::time::Duration;

use anyhow::Result;
use serde::Serialize;
use shared::process::{self, ProcessLimits};

use super::{ManagedServer, ServerStatus, codex_login};
use crate::config::Env;
use crate::openviking::client::{CONNECT_DEADLINE, Server};
use crate::recording::server_storage::SessionRecord;

#[derive(Debug, Serialize)]
pub struct DoctorCheck {
    pub name: &'static str,
    pub ok: bool,
    /// What was found, or what to do.
    pub detail: String,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Diagnosis {
    pub ok: bool,
    pub checks: Vec<DoctorCheck>,
    /// What `openviking-server doctor` printed.
    pub server_report: String,
}

/// A check that has passed, with the detail `passed`, unless there is a `fault`.
fn check(name: &'static str, fault: Option<&str>, passed: &str) -> DoctorCheck {
    DoctorCheck { name, ok: fault.is_none(), detail: fault.unwrap_or(passed).into() }
}

/// A warning if Pi's settings still name the original's package, which would load beside our extension.
pub fn original_package_warning(places: &shared::Places) -> Option<String> {
    shared::original_extension::installed("pi-openviking", places).map(|problem| problem.with_hint())
}

impl ManagedServer<'_> {
    pub fn doctor(&self, env: &Env) -> Result<Diagnosis> {
        let conf = self.installed_conf()?;
        let status = ServerStatus::gather(&self.home, &env.config.proxy, CONNECT_DEADLINE)?;
        let (is_down, is_stale, is_open) = (!status.healthy, status.needs_restart(), status.open);
        let down = is_down.then_some("not running or not healthy; run `pi-openviking server start`");
        let stale = is_stale.then_some("its settings changed; run `pi-openviking server restart`");
        let access = is_open.then_some("open to any local program or web page; run `pi-openviking setup`");

        // The login is renewed first, because the server's own check would only say to run Codex.
        if let Err(error) = codex_login::keep_valid(&conf, &self.home, self.places) {
            self.observer.warn(&shared::Problem::describe(&error).with_hint());
        }
        self.observer.info("Running the server's own checks");
        let mut command = self.server_command(&env.config.proxy);
        command.arg("doctor").arg("--config").arg(self.home.server_conf()).env("NO_COLOR", "1");
        let limits = ProcessLimits { deadline: Duration::from_mins(5), output: 1 << 20 };
        let own = process::run(&mut command, b"", limits)?;
        let server_report = String::from_utf8_lossy(&own.stdout).trim().to_owned();
        // The server's report also fails a model that the user chose to go without, which is no fault.
        let rows = server_report.lines().filter_map(|line| line.trim().split_once(':'));
        let failed: Vec<_> = rows.filter(|row| row.1.trim().starts_with("FAIL")).map(|row| row.0).collect();
        let models = [("Embedding", conf.has_embedding()), ("VLM", conf.has_chat())];
        let is_left_out = |name: &&str| models.contains(&(name, false));
        let own_fault = match &failed[..] {
            _ if own.success() => None,
            [] => Some(own.describe()),
            failed => (!failed.iter().all(is_left_out)).then(|| format!("failed: {}", failed.join(", "))),
        };
        let passed =
            if own.success() { "passed" } else { "passed, but for models that recording does not need" };
        let refusal = try_credentials(env).err().map(|error| format!("{error:#}"));
        let original = original_package_warning(self.places);
        let checks = vec![
            check("Server", down.or(stale), "running and healthy"),
            check("Access", access, "needs a key, and no web page is let in unless named"),
            check("Credentials", refusal.as_deref(), "accepted"),
            check("Extension", original.as_deref(), "the original's package is not installed"),
            check("Own checks", own_fault.as_deref(), passed),
        ];
        Ok(Diagnosis { ok: checks.iter().all(|check| check.ok), checks, server_report })
    }
}

/// Checks the credentials as a sync would use them, by asking for a session that does not exist.
fn try_credentials(env: &Env) -> Result<()> {
    let record = SessionRecord::open(env, &Server::connect(env, CONNECT_DEADLINE)?, "doctor")?;
    record.client.exists(&record.layout.events).map(drop)
}
