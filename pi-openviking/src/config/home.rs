//! The paths below `~/.pi/openviking`, which holds the memories, the managed server, the credentials and the state files.

use std::path::{Path, PathBuf};

use shared::Places;

#[derive(Debug, Clone)]
pub struct Home {
    pub dir: PathBuf,
    /// `~/.pi/pi-openviking.jsonc`.
    pub config_file: PathBuf,
    /// `~` itself.
    pub user_home: PathBuf,
}

impl Home {
    pub fn new(places: &Places) -> Self {
        let (pi, user_home) = (places.home.join(".pi"), places.home.clone());
        Self { dir: pi.join("openviking"), config_file: pi.join("pi-openviking.jsonc"), user_home }
    }

    pub fn join(&self, name: impl AsRef<Path>) -> PathBuf {
        self.dir.join(name)
    }

    /// The server's own configuration.
    pub fn server_conf(&self) -> PathBuf {
        self.join("ov.conf")
    }

    /// The address and key that `credentials` writes.
    pub fn client_conf(&self) -> PathBuf {
        self.join("ovcli.conf")
    }

    /// The progress and the cost of learning, and the user's consent to it.
    pub fn learning(&self) -> PathBuf {
        self.join("learning")
    }

    /// The connections to other agents, and what their hooks keep between prompts.
    pub fn agents(&self) -> PathBuf {
        self.join("agents")
    }

    /// The checkpoints of each session, and their cost.
    pub fn checkpoints(&self) -> PathBuf {
        self.join("checkpoints")
    }

    /// The lists of what the user had each project forget.
    pub fn forgotten(&self) -> PathBuf {
        self.join("forgotten")
    }
}
