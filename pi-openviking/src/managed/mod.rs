//! The local server that `setup` installs under `~/.pi/openviking`, and its life.

mod conf;
pub mod doctor;
mod models;
pub mod original;
mod process;
mod python;
pub mod setup;
mod state;
pub mod uninstall;
pub mod upgrade;
mod uv;

use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use shared::lock::Lock;
use shared::{Observer, Places, Problem};

pub use self::conf::Conf;
pub use self::models::{Chat, Embedding, Endpoint};
pub use self::state::{ServerStatus, Summary};
use crate::env::Env;
use crate::settings::{Home, Proxy, same_server};

/// The version that a new install gets.
pub const VERSION: &str = "0.5.2";
/// Another command may be in the middle of a start.
const LOCK_PATIENCE: Duration = Duration::from_mins(5);

/// The right to change the managed server. One process has it at a time.
pub struct Managed<'a> {
    home: Home,
    places: &'a Places,
    observer: &'a dyn Observer,
    _lock: Lock,
}

/// What a start came to.
#[derive(Debug, serde::Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Started {
    pub pid: u32,
    pub endpoint: String,
    pub version: String,
    pub was_running: bool,
    /// It was open to anyone on this machine, and now needs a key.
    pub secured: bool,
}

impl<'a> Managed<'a> {
    pub fn lock(places: &'a Places, observer: &'a dyn Observer) -> Result<Self> {
        let home = Home::new(places);
        Home::make_private(&home.dir)?;
        let lock = Lock::acquire(&home.join("server.lock"), LOCK_PATIENCE)?;
        Ok(Self { home, places, observer, _lock: lock })
    }

    /// Starts the server unless it runs, and waits until it is healthy. An open one is closed first.
    pub fn start(&self, proxy: &Proxy) -> Result<Started> {
        let mut conf = self.installed_conf()?;
        let secured = conf.secure(&self.home)?;
        if secured {
            self.stop()?;
        }
        let running = process::running(&self.home);
        let pid = running.map_or_else(|| self.launch(&conf, proxy), Ok)?;
        let endpoint =
            state::State::read(&self.home, pid).map_or_else(|| conf.url(), |it| it.summary.endpoint);
        let health = self.await_health(&endpoint)?;
        Ok(Started { pid, endpoint, version: health.version, was_running: running.is_some(), secured })
    }

    /// Nothing is stopped unless it can be started again.
    pub fn restart(&self, proxy: &Proxy) -> Result<Started> {
        self.installed_conf()?;
        self.stop()?;
        self.start(proxy)
    }

    fn installed_conf(&self) -> Result<Conf> {
        let conf = Conf::read(&self.home)?.filter(|_| python::installed_version(&self.home).is_some());
        Ok(conf.ok_or_else(|| {
            Problem::new("notSetUp", "no server is installed").hint("run `pi-openviking setup`")
        })?)
    }

    /// A new folder for things that are set aside.
    fn backup_dir(&self, name: &str) -> Result<PathBuf> {
        let dir = self.home.join("backups").join(format!("{name}-{}", shared::clock::now().replace(':', "")));
        Home::make_private(&dir)?;
        Ok(dir)
    }
}

/// Whether the configured server is the managed one.
pub fn is_in_use(env: &Env) -> bool {
    Conf::read(&env.home)
        .is_ok_and(|conf| conf.is_some_and(|conf| same_server(&conf.url(), &env.credentials.url)))
}

/// Starts the managed server, without waiting for it, if it is the configured one and was running when
/// it last went away. `stop` removes the pid file, and a crash or a reboot does not. Says whether it did.
pub fn revive(env: &Env, observer: &dyn Observer) -> Result<bool> {
    let home = env.home.clone();
    if process::saved_pid(&home).is_none() || !is_in_use(env) {
        return Ok(false);
    }
    let Some(lock) = Lock::try_acquire(&home.join("server.lock"))? else { return Ok(false) };
    if process::saved_pid(&home).is_none() || process::running(&home).is_some() {
        return Ok(false);
    }
    let managed = Managed { home, places: &env.places, observer, _lock: lock };
    let mut conf = managed.installed_conf()?;
    conf.secure(&managed.home)?;
    managed.launch(&conf, &env.config.proxy)?;
    Ok(true)
}

/// Removes a file or a folder that may not be there.
fn remove(path: &std::path::Path) -> Result<bool> {
    let Ok(metadata) = path.symlink_metadata() else { return Ok(false) };
    if metadata.is_dir() { fs_err::remove_dir_all(path) } else { fs_err::remove_file(path) }?;
    Ok(true)
}
