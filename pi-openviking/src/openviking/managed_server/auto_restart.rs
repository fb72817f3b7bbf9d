//! Restarts the managed server by itself after a crash or a reboot.

use anyhow::Result;
use shared::Observer;
use shared::lock::Lock;

use super::{LOCK_FILE, ManagedServer, is_in_use, process};
use crate::config::Env;

/// Gives whether it started the server, and does not wait for it. A crash leaves the pid file; `stop` does not.
pub fn revive(env: &Env, observer: &dyn Observer) -> Result<bool> {
    let home = env.home.clone();
    if process::saved_pid(&home).is_none() || !is_in_use(env) {
        return Ok(false);
    }
    let Some(lock) = Lock::try_acquire(&home.join(LOCK_FILE))? else { return Ok(false) };
    if process::saved_pid(&home).is_none() || process::running(&home).is_some() {
        return Ok(false);
    }
    let managed = ManagedServer { home, places: &env.places, observer, _lock: lock };
    let mut conf = managed.installed_conf()?;
    conf.secure(&managed.home)?;
    managed.launch(&conf, &env.config.proxy)?;
    Ok(true)
}
