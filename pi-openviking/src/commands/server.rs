//! The `server` command controls the local server.

use anyhow::Result;
use itertools::Itertools;
use pi_openviking::openviking::managed_server::doctor::Diagnosis;
use pi_openviking::openviking::managed_server::{self, ManagedServer, ServerStatus, Started};
use serde_json::{Value, json};
use shared::cli::Answer;

use super::{Context, confirm, table};

/// Control the local server that `setup` installed
#[derive(clap::Subcommand)]
pub enum Command {
    /// Start it and wait until it is healthy
    Start,
    /// Stop it. Pi does not start it again until you do
    Stop,
    /// Stop and start it, to apply changed settings
    Restart,
    /// Show its process, health, models and files
    Status,
    /// Check the install, the credentials and the models
    Doctor,
    /// Move an older server to the current version, after backing up its data
    Upgrade {
        /// Do not ask first
        #[arg(long, short)]
        yes: bool,
    },
    /// Renew the Codex login that it uses, if that is about to end
    #[command(hide = true)]
    RenewLogin,
}

impl Command {
    pub fn run(self, cx: &Context) -> Result<Answer> {
        let managed = || ManagedServer::lock(cx.places, cx.ui);
        match self {
            Self::Start => cx.ui.report(&managed()?.start(&cx.env()?.config.proxy)?, started)?,
            Self::Restart => cx.ui.report(&managed()?.restart(&cx.env()?.config.proxy)?, started)?,
            Self::Stop => {
                let pid = managed()?.stop()?;
                let text = if pid.is_some() { "Stopped the server." } else { "The server was not running." };
                cx.ui.report(&json!({ "stopped": pid.is_some(), "pid": pid }), |_| text.into())?;
            }
            Self::Status => {
                let env = cx.env()?;
                let status = ServerStatus::gather(&env.home, &env.config.proxy, env.config.status_timeout())?;
                cx.ui.report(&status, |status| render_status(cx, status))?;
                return Ok(status.is_well().into());
            }
            Self::Doctor => {
                let diagnosis = managed()?.doctor(&cx.env()?)?;
                cx.ui.report(&diagnosis, render_diagnosis)?;
                return Ok(diagnosis.ok.into());
            }
            Self::Upgrade { yes } => upgrade(cx, &managed()?, yes)?,
            Self::RenewLogin => {
                let env = cx.env()?;
                managed_server::codex_login::renew(&env.home, cx.places, &env.config.proxy)?;
                cx.ui.report(&json!({}), |_| String::new())?;
            }
        }
        Ok(Answer::Yes)
    }
}

fn upgrade(cx: &Context, managed: &ManagedServer, yes: bool) -> Result<()> {
    let (proxy, to) = (cx.env()?.config.proxy, managed_server::VERSION);
    let Some(from) = managed.outdated_version()? else {
        return cx.ui.report(&json!({ "backup": null }), |_| format!("The server is {to} or newer already."));
    };
    if !yes {
        let consequence = format!(
            "this stops OpenViking {from}, copies its data, and starts {to} on it, which the original extension cannot use"
        );
        confirm(cx.ui, &consequence, "Upgrade?")?;
    }
    let done = managed.upgrade(from, &proxy)?;
    let (from, backup) = (&done.from, cx.places.show(&done.backup));
    cx.ui.report(&done, |_| format!("Moved from OpenViking {from} to {to}. The backup is in {backup}."))
}

pub fn started(started: &Started) -> String {
    let Started { pid, endpoint, version, .. } = started;
    let verb = if started.was_running { "was already running" } else { "is running" };
    let text = format!("OpenViking {version} {verb} at {endpoint} (pid {pid}).");
    let secured = "It was open to any local program or web page. It now needs a key; its data is unchanged.";
    if started.secured { format!("{text}\n{secured}") } else { text }
}

/// `provider/model`, or `none`.
pub fn model(summary: &Value) -> String {
    match (summary["provider"].as_str(), summary["model"].as_str()) {
        (Some("local"), Some(model)) => format!("local/{model} (for Chinese text only)"),
        (Some(provider), Some(model)) if !model.is_empty() => format!("{provider}/{model}"),
        _ => "none".into(),
    }
}

fn render_status(cx: &Context, status: &ServerStatus) -> String {
    if status.installed_version.is_none() && !status.running {
        return "No server is installed. Run `pi-openviking setup`.".into();
    }
    let summary = &status.summary;
    let since = status.started_at.as_deref().unwrap_or("unknown");
    let process = match status.pid {
        Some(pid) => format!("running (pid {pid}, since {since})"),
        None if status.comes_back => "not running; it starts when Pi needs it".into(),
        None => "stopped; `pi-openviking server start` starts it".into(),
    };
    let installed = status.installed_version.as_deref().unwrap_or("?");
    let health = match (&status.version, &status.auth_mode) {
        (Some(version), Some(mode)) => format!("healthy (OpenViking {version}, {mode} mode)"),
        _ => format!("no answer (OpenViking {installed} is installed)"),
    };
    let changed =
        |is_so| if is_so { "; changed since the start, so run `pi-openviking server restart`" } else { "" };
    let proxies = ["http", "https"].into_iter().filter(|scheme| summary.proxy[scheme] == true).join(" and ");
    let proxies = if proxies.is_empty() { "none".into() } else { format!("for {proxies}") };
    let access = "open to any local program or web page; run `pi-openviking setup`";
    table(&[
        ("Process", process),
        ("Health", health),
        ("Endpoint", summary.endpoint.clone()),
        ("Access", if status.open { access } else { "needs a key" }.into()),
        ("Config", cx.places.show(&status.log.with_file_name("ov.conf")) + changed(status.config_changed)),
        ("Embedding", model(&summary.embedding)),
        ("Chat", model(&summary.vlm)),
        ("Proxy", proxies + changed(status.proxy_changed)),
        ("Storage", cx.places.show(summary.storage.as_ref())),
        ("Log", cx.places.show(&status.log)),
    ])
}

fn render_diagnosis(diagnosis: &Diagnosis) -> String {
    let verdict = |ok| if ok { "ok  " } else { "FAIL" };
    let rows = diagnosis.checks.iter().map(|it| (it.name, format!("{}  {}", verdict(it.ok), it.detail)));
    format!("{}\n\n{}", diagnosis.server_report, table(&rows.collect_vec()))
}
