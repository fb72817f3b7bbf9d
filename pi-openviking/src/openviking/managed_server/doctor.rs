//! Checks of the install as Pi will use it, followed by the server's own.

use std::time::Duration;

use anyhow::Result;
use serde::Serialize;
use shared::process::{self, ProcessLimits};

use super::{ManagedServer, ServerStatus, codex_login};
use crate::config::env::Env;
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

fn check(name: &'static str, found: Result<&str, String>) -> DoctorCheck {
    DoctorCheck { name, ok: found.is_ok(), detail: found.map_or_else(|fault| fault, Into::into) }
}

/// A warning if Pi's settings still name the original's package, which would load beside our extension.
pub fn original_package_warning(places: &shared::Places) -> Option<String> {
    shared::original::installed("pi-openviking", places).map(|problem| problem.with_hint())
}

impl ManagedServer<'_> {
    pub fn doctor(&self, env: &Env) -> Result<Diagnosis> {
        let conf = self.installed_conf()?;
        let status = ServerStatus::gather(&self.home, &env.config.proxy, CONNECT_DEADLINE)?;
        let fault = |is_so: bool, fault: &str| if is_so { Err(fault.to_owned()) } else { Ok(()) };
        let running = fault(!status.healthy, "not running or not healthy; run `pi-openviking server start`")
            .and(fault(status.needs_restart(), "its settings changed; run `pi-openviking server restart`"));
        let access = fault(status.open, "open to any local program or web page; run `pi-openviking setup`");
        let extension = original_package_warning(self.places).map_or(Ok(()), Err);

        // The server's own check of an expired login only says to run Codex.
        if let Err(error) = codex_login::keep_valid(&conf, &self.home, self.places) {
            self.observer.warn(&shared::Problem::describe(&error).with_hint());
        }
        self.observer.note("Running the server's own checks");
        let mut command = self.server_command(&env.config.proxy);
        command.arg("doctor").arg("--config").arg(self.home.server_conf()).env("NO_COLOR", "1");
        let own = process::run(
            &mut command,
            b"",
            ProcessLimits { deadline: Duration::from_mins(5), output: 1 << 20 },
        )?;
        let server_report = String::from_utf8_lossy(&own.stdout).trim().to_owned();
        // It fails a model that the user chose to go without.
        let failed = server_report.lines().filter_map(|line| line.trim().split_once(':'));
        let failed: Vec<_> =
            failed.filter(|(_, rest)| rest.trim().starts_with("FAIL")).map(|(name, _)| name).collect();
        let is_chosen = |name: &&str| {
            (*name == "Embedding" && !conf.has_embedding()) || (*name == "VLM" && !conf.has_chat())
        };
        let verdict = match &failed[..] {
            _ if own.success() => Ok("passed"),
            [] => Err(own.describe()),
            failed if failed.iter().all(is_chosen) => {
                Ok("passed, but for models that recording does not need")
            }
            failed => Err(format!("failed: {}", failed.join(", "))),
        };

        let checks = vec![
            check("Server", running.map(|()| "running and healthy")),
            check("Access", access.map(|()| "needs a key, and no web page is let in unless named")),
            check(
                "Credentials",
                try_credentials(env).map(|()| "accepted").map_err(|error| format!("{error:#}")),
            ),
            check("Extension", extension.map(|()| "the original's package is not installed")),
            check("Own checks", verdict),
        ];
        Ok(Diagnosis { ok: checks.iter().all(|check| check.ok), checks, server_report })
    }
}

/// Looks into the folder of a session that does not exist, as a sync would.
fn try_credentials(env: &Env) -> Result<()> {
    let record = SessionRecord::open(env, &Server::connect(env, CONNECT_DEADLINE)?, "doctor")?;
    record.client.exists(&record.layout.events).map(drop)
}
