//! What the beginning of a session's file says about the session.

use std::path::{Path, PathBuf};

use anyhow::Result;

use super::{Agent, others, pi};

/// How many forks of forks are followed.
const LONGEST_CHAIN: usize = 64;

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct SessionHeader {
    pub agent: Agent,
    pub id: String,
    /// The folder that the agent worked in.
    pub cwd: Option<PathBuf>,
    pub timestamp: Option<String>,
    /// The file of the session that this one was forked from.
    pub parent: Option<PathBuf>,
    /// A model wrote its prompts, and another session has its answer.
    pub is_subagent: bool,
    /// The version of Pi's format.
    pub(super) version: u64,
    /// Pi's first line, without its ending.
    pub line: String,
    /// The offset from which entries are read.
    pub(crate) end: u64,
    /// The header's line number.
    pub(super) lines: u64,
}

impl SessionHeader {
    /// Reads the header of a file that is to be recorded, and so refuses other agents' and old versions.
    pub fn read(path: &Path) -> Result<Self> {
        pi::check_version(pi::read_header(path)?, path)
    }

    /// Reads the header of any agent's file that is only looked at, and so may be of an old version.
    pub fn read_any(path: &Path) -> Result<Self> {
        pi::read_header(path)
            .or_else(|error| others::agent_of(path).and_then(|it| Self::read_as(it, path)).map_err(|_| error))
    }

    /// As [`Self::read_any`], but refuses a file whose entries will get other ids when Pi opens it.
    pub fn read_lasting(path: &Path) -> Result<Self> {
        let header = Self::read_any(path)?;
        if header.agent == Agent::Pi { pi::check_version(header, path) } else { Ok(header) }
    }

    /// As [`Self::read_any`], for a file whose agent is known.
    pub fn read_as(agent: Agent, path: &Path) -> Result<Self> {
        if agent == Agent::Pi { pi::read_header(path) } else { others::read_header(agent, path) }
    }

    /// The file `parent`, the file that its session was forked from, and so on.
    pub fn ancestors(parent: Option<&Path>) -> impl Iterator<Item = PathBuf> + use<> {
        let parent_of = |file: &PathBuf| Self::read_any(file).ok()?.parent;
        std::iter::successors(parent.map(PathBuf::from), parent_of).take(LONGEST_CHAIN)
    }

    /// Whether its entries have neither ids nor parents, as in Pi's version 1.
    pub fn lacks_ids(&self) -> bool {
        self.version == 1
    }
}
