//! Launching, finding and stopping the server's process, which outlives ours.

use std::net::TcpListener;
use std::path::Path;
use std::process::{Command, Stdio};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use itertools::Itertools;
use shared::http::Url;
use shared::links::real;
use shared::{Problem, files, text};
use sysinfo::{Pid, Process, ProcessRefreshKind, ProcessesToUpdate, Signal, System, UpdateKind};

use super::python_env::{self, SERVER};
use super::{ManagedServer, ServerConf, ServerState, codex_login, network};
use crate::config::observation_log::ObservationLog;
use crate::config::{Home, Proxy};
use crate::openviking::client::{CONNECT_DEADLINE, Client, Health};

/// A start takes 10 to 20 seconds, and the first much longer.
const START_DEADLINE: Duration = Duration::from_mins(4);
const STOP_TIMEOUT: Duration = Duration::from_secs(15);
/// A longer log is set aside at the next start.
const LOG_LIMIT: u64 = 16 << 20;
pub(super) const LOG_FILE: &str = "server.log";
pub(super) const PID_FILE: &str = "server.pid";

pub(super) fn saved_pid(home: &Home) -> Option<u32> {
    std::fs::read_to_string(home.join(PID_FILE)).ok()?.trim().parse().ok().filter(|&pid| pid > 0)
}

/// Applies `act` to the OpenViking server that was started with our `ov.conf`. The saved pid is not
/// enough: after a reboot it may be another program's, and a start that was killed has saved none.
fn with_server<T>(home: &Home, act: impl FnOnce(&Process) -> T) -> Option<T> {
    let is_ours = |process: &&Process| {
        process.cmd().windows(3).any(|words| {
            Path::new(&words[0]).file_stem().is_some_and(|name| name == SERVER)
                && words[1] == "--config"
                && Path::new(&words[2]).is_absolute()
                && real(Path::new(&words[2])) == real(&home.server_conf())
        })
    };
    let saved = saved_pid(home).map(Pid::from_u32);
    let everywhere = python_env::program(home, SERVER).exists().then_some(ProcessesToUpdate::All);
    let mut system = System::new().ok()?;
    for which in [ProcessesToUpdate::Some(saved.as_slice())].into_iter().chain(everywhere) {
        let wanted = ProcessRefreshKind::nothing().without_tasks().with_cmd(UpdateKind::Always);
        system.refresh_processes_specifics(which, true, wanted);
        if let Some(process) = system.processes().values().filter(is_ours).min_by_key(|it| it.pid()) {
            return Some(act(process));
        }
    }
    None
}

pub(super) fn running(home: &Home) -> Option<u32> {
    with_server(home, |process| process.pid().as_u32())
}

fn wait_until(timeout: Duration, check: impl Fn() -> bool) -> bool {
    let began = Instant::now();
    while !check() {
        if began.elapsed() >= timeout {
            return false;
        }
        thread::sleep(Duration::from_millis(20));
    }
    true
}

pub(super) fn probe(url: &str, deadline: Duration) -> Result<Health> {
    Client::anonymous(url, ObservationLog::default())?.within(deadline).health()
}

impl ManagedServer<'_> {
    /// The `openviking-server` command with its environment. It gets `proxy` in place of the shell's proxies.
    pub(super) fn server_command(&self, proxy: &Proxy) -> Command {
        let mut command = Command::new(python_env::program(&self.home, SERVER));
        command.current_dir(&self.home.dir);
        for name in ["HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "NO_PROXY"] {
            command.env_remove(name).env_remove(name.to_lowercase());
        }
        // The first three name Pi's observation log, and the last two would mix a project's Python into the server's.
        for name in ["OV_OBSERVE", "OV_OBSERVE_FD", "PI_OPENVIKING_OBSERVE_RUN", "PYTHONPATH", "PYTHONHOME"] {
            command.env_remove(name);
        }
        // An empty list is the one way to ask that loopback go through the proxy too.
        let no_proxy =
            if proxy.no_proxy.is_empty() { String::new() } else { network::with_loopback(&proxy.no_proxy) };
        let proxies = [("HTTP_PROXY", &proxy.http), ("HTTPS_PROXY", &proxy.https), ("NO_PROXY", &no_proxy)];
        command.envs(proxies.into_iter().filter(|(_, value)| !value.is_empty()));
        command.env("OPENVIKING_CODEX_AUTH_PATH", codex_login::server_copy(&self.home, self.places));
        // Otherwise a library of the server's fetches a price list at every start.
        command.env("LITELLM_LOCAL_MODEL_COST_MAP", "True");
        command
    }

    /// Starts the server so that it outlives us, and does not wait for it.
    pub(super) fn launch(&self, conf: &ServerConf, proxy: &Proxy) -> Result<u32> {
        require_free(&conf.url())?;
        let path = self.home.join(LOG_FILE);
        if path.metadata().is_ok_and(|metadata| metadata.len() > LOG_LIMIT) {
            fs_err::rename(&path, path.with_added_extension("old"))?;
        }
        let log = fs_err::OpenOptions::new().create(true).append(true).open(path)?.into_parts().0;
        let mut command = self.server_command(proxy);
        command.arg("--config").arg(self.home.server_conf());
        command.stdin(Stdio::null()).stdout(log.try_clone()?).stderr(log);
        let mut child = shared::process::detach(&mut command).spawn().context("cannot start the server")?;
        let pid = child.id();
        if let Err(error) = ServerState::new(pid, conf, proxy).save(&self.home) {
            // A server whose state could not be saved must not be left running.
            let _ = (child.kill(), child.wait());
            return Err(error);
        }
        // The process is recognised only once its launcher has handed over to Python.
        wait_until(Duration::from_secs(2), || running(&self.home).is_some());
        thread::spawn(move || child.wait());
        Ok(pid)
    }

    pub(super) fn await_health(&self, url: &str) -> Result<Health> {
        let (began, log) = (Instant::now(), self.home.join(LOG_FILE));
        let mut misses = 0;
        while began.elapsed() < START_DEADLINE {
            if let Ok(health) = probe(url, CONNECT_DEADLINE) {
                return Ok(health);
            }
            misses = if running(&self.home).is_some() { 0 } else { misses + 1 };
            if misses > 1 {
                self.stop()?;
                let message = format!("the server ended at once: {}", log_tail(&log));
                bail!(Problem::new("serverFailed", message).hint(format!("see {}", self.places.show(&log))));
            }
            thread::sleep(Duration::from_millis(100));
        }
        let message = format!("the server is not healthy after {START_DEADLINE:.0?}");
        let hint = format!("it is still running; see {}", self.places.show(&log));
        bail!(Problem::new("timeout", message).hint(hint))
    }

    /// Ends the server, and keeps it from coming back by itself. Gives its pid if it was running.
    pub fn stop(&self) -> Result<Option<u32>> {
        let pid = self.halt()?;
        [PID_FILE, ServerState::FILE]
            .into_iter()
            .try_for_each(|name| files::remove(&self.home.join(name)))?;
        Ok(pid)
    }

    /// Ends the server but keeps its pid file, so that the next Pi starts it if this process dies first.
    pub(super) fn halt(&self) -> Result<Option<u32>> {
        let (home, pid) = (&self.home, running(&self.home));
        // Windows has no SIGTERM, so there the server is killed.
        with_server(home, |process| process.kill_with(Signal::Term).unwrap_or_else(|| process.kill()));
        if !wait_until(STOP_TIMEOUT, || running(home).is_none()) {
            with_server(home, Process::kill);
            let has_ended = wait_until(Duration::from_secs(5), || running(home).is_none());
            let problem = Problem::new("serverFailed", format!("process {} does not end", pid.unwrap_or(0)));
            ensure!(has_ended, problem.hint("end it by hand, then run the command again"));
        }
        let saved = |pid| ServerState::read(home, pid).map(|state| state.summary.endpoint);
        let configured = || Some(ServerConf::read(home).ok()??.url());
        if let Some(url) = pid.and_then(|pid| saved(pid).or_else(configured)) {
            // An exiting process leaves the process list a moment before it releases its port and files.
            wait_until(Duration::from_secs(5), || require_free(&url).is_ok());
        }
        Ok(pid)
    }
}

/// Fails if the port is taken. The program there would be mistaken for our server, and be sent its key.
pub(super) fn require_free(url: &str) -> Result<()> {
    let addresses = Url::parse(url).ok().and_then(|url| url.socket_addrs(|| None).ok()).unwrap_or_default();
    let mut refusals = addresses.iter().filter_map(|address| TcpListener::bind(address).err());
    let is_free = refusals.all(|error| error.kind() != std::io::ErrorKind::AddrInUse);
    let problem = Problem::new("portInUse", format!("another program listens at {url}"));
    ensure!(is_free, problem.hint("stop it, or move the server with `pi-openviking setup --port N`"));
    Ok(())
}

fn log_tail(log: &Path) -> String {
    let bytes = std::fs::read(log).unwrap_or_default();
    let tail = String::from_utf8_lossy(&bytes[bytes.len().saturating_sub(4096)..]);
    text::one_line(&tail.lines().filter(|line| !line.trim().is_empty()).tail(8).join(" "), 900)
}
