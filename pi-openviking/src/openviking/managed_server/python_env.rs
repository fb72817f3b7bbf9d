//! The Python environment that holds the server.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use anyhow::Result;
use shared::files::{self, WriteMode};
use shared::process::{self, ProcessLimits};

use super::{ManagedServer, ServerConf, network};
use crate::config::Home;

pub(super) const VENV: &str = "venv";
pub(super) const SERVER: &str = "openviking-server";
/// This marker file is in an environment until its install has finished.
const UNFINISHED: &str = "unfinished";
/// The file that names the version that last used the data, in case its environment is deleted.
const LAST_VERSION: &str = "server-version";
const PYTHONS: &str = ">=3.10,<3.15";
/// The deadline is long because the local embedding model's library is compiled during the install.
const LIMITS: ProcessLimits = ProcessLimits { deadline: Duration::from_hours(1), output: 16 << 20 };

pub(super) fn program(home: &Home, name: &str) -> PathBuf {
    let folder = if cfg!(windows) { "Scripts" } else { "bin" };
    home.join(VENV).join(folder).join(format!("{name}{}", std::env::consts::EXE_SUFFIX))
}

/// The version is read from the name of the package's metadata folder, since asking Python takes seconds.
fn package_version(home: &Home, package: &str) -> Option<String> {
    let children = |dir: PathBuf| dir.read_dir().into_iter().flatten().flatten().map(|entry| entry.path());
    let venv = home.join(VENV);
    let roots = children(venv.join("lib")).chain([venv.join("Lib")]);
    roots.flat_map(|root| children(root.join("site-packages"))).find_map(|path| {
        let name = path.file_name()?.to_str()?;
        Some(name.strip_prefix(package)?.strip_prefix('-')?.strip_suffix(".dist-info")?.into())
    })
}

/// The server's version, if its install finished and its Python is still there.
pub(super) fn installed_version(home: &Home) -> Option<String> {
    let is_complete = ["python", SERVER].iter().all(|name| program(home, name).exists());
    package_version(home, "openviking").filter(|_| is_complete && !home.join(VENV).join(UNFINISHED).exists())
}

impl ManagedServer<'_> {
    /// The version that the data belongs to. It changes only by `server upgrade`.
    pub(super) fn data_version(&self) -> Option<String> {
        let saved = || Some(std::fs::read_to_string(self.home.join(LAST_VERSION)).ok()?.trim().into());
        installed_version(&self.home).or_else(saved).or_else(|| package_version(&self.home, "openviking"))
    }

    pub(super) fn save_version(&self, version: &str) -> Result<()> {
        let path = self.home.join(LAST_VERSION);
        // An unchanged file is not written again, because an uninstall must work on a full disk.
        if std::fs::read(&path).is_ok_and(|saved| saved == version.as_bytes()) {
            return Ok(());
        }
        files::write_atomic(&path, version.as_bytes(), WriteMode::Durable)
    }

    /// Installs the server at `version` with all that `conf` needs, unless that is installed already.
    pub(super) fn install(&self, version: &str, conf: &ServerConf) -> Result<()> {
        let (home, venv) = (&self.home, self.home.join(VENV));
        let is_installed = installed_version(home).as_deref() == Some(version);
        let lacks_embedder =
            conf.embeds_locally() && (!is_installed || package_version(home, "llama_cpp_python").is_none());
        if is_installed && !lacks_embedder {
            return Ok(());
        }
        let uv = self.uv()?;
        if !is_installed {
            self.observer.info(&format!("Installing OpenViking {version}"));
            files::remove(&venv)?;
            self.run_uv(&uv, &["venv", "--no-project", "--python", PYTHONS, VENV])?;
            fs_err::write(venv.join(UNFINISHED), "")?;
        }
        if lacks_embedder {
            self.observer
                .info("Compiling the local embedding library, which takes some minutes and a C++ compiler");
        }
        let extra = if lacks_embedder { "[local-embed]" } else { "" };
        let (python, package) = (program(home, "python"), format!("openviking{extra}=={version}"));
        self.run_uv(&uv, &["pip", "install", "--python", &python.to_string_lossy(), &package])?;
        files::remove(&venv.join(UNFINISHED))
    }

    /// Runs uv in our folder, so that no project's uv settings choose the packages.
    fn run_uv(&self, uv: &Path, arguments: &[&str]) -> Result<()> {
        let mut command = Command::new(uv);
        command.args(arguments).current_dir(&self.home.dir);
        command.env("UV_PYTHON_INSTALL_DIR", self.home.join("python"));
        if self.places.var("UV_CACHE_DIR").is_none() {
            command.env("UV_CACHE_DIR", self.home.join("cache").join("uv"));
        }
        network::bypass_proxy_for_loopback(&mut command, self.places);
        let hint = "check the network (HTTPS_PROXY names a proxy, and UV_DEFAULT_INDEX and UV_PYTHON_INSTALL_MIRROR name mirrors), then run this again";
        process::run(&mut command, b"", LIMITS)?.into_stdout("uv").map_err(|problem| problem.hint(hint))?;
        Ok(())
    }
}
