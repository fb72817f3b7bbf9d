//! The coding agents that read skills, and the folders in which each looks for them.

mod folders;
pub mod found;

use std::path::PathBuf;

use serde::Serialize;
use shared::Places;

pub use self::folders::SkillFolder;

/// Whether skills serve one project, or all of the user's.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Scope {
    #[default]
    Project,
    User,
}

impl Scope {
    /// What `install` needs after it to act on this scope.
    pub(crate) fn flag(self) -> &'static str {
        if self == Self::User { " --global" } else { "" }
    }
}

/// The folder that most agents read besides their own.
const COMMON: &str = ".agents";

#[derive(Debug, PartialEq, Eq)]
pub struct Agent {
    pub name: &'static str,
    /// Its own folder in a project. Like the other folders here, it holds the skills in `skills`.
    in_project: &'static str,
    /// Its own folder in the user's home.
    in_home: &'static str,
    /// A variable, and the start of `in_home` that it replaces together with the home folder.
    variable: Option<(&'static str, &'static str)>,
    /// The folders that it shares with other agents, both in a project and in the home folder.
    shares: &'static [&'static str],
}

const fn agent(
    name: &'static str,
    [in_project, in_home]: [&'static str; 2],
    variable: Option<(&'static str, &'static str)>,
    shares: &'static [&'static str],
) -> Agent {
    Agent { name, in_project, in_home, variable, shares }
}

pub static AGENTS: [Agent; 10] = [
    agent("pi", [".pi", ".pi/agent"], Some(("PI_CODING_AGENT_DIR", ".pi/agent")), &[COMMON]),
    agent("claude-code", [".claude"; 2], Some(("CLAUDE_CONFIG_DIR", ".claude")), &[]),
    agent("codex", [".codex"; 2], Some(("CODEX_HOME", ".codex")), &[COMMON]),
    agent("cursor", [".cursor"; 2], None, &[COMMON]),
    agent("gemini-cli", [".gemini"; 2], Some(("GEMINI_CLI_HOME", "")), &[COMMON]),
    agent("github-copilot", [".github", ".copilot"], Some(("COPILOT_HOME", ".copilot")), &[COMMON]),
    agent(
        "opencode",
        [".opencode", ".config/opencode"],
        Some(("XDG_CONFIG_HOME", ".config")),
        &[COMMON, ".claude"],
    ),
    agent("cline", [".cline"; 2], None, &[COMMON]),
    agent("windsurf", [".windsurf", ".codeium/windsurf"], None, &[]),
    agent("qwen-code", [".qwen"; 2], Some(("QWEN_HOME", ".qwen")), &[]),
];

pub static PI: &Agent = &AGENTS[0];

/// The folder that most agents read.
pub fn common_folder(places: &Places, scope: Scope) -> PathBuf {
    let top = if scope == Scope::Project { &places.project } else { &places.home };
    top.join(COMMON).join("skills")
}

impl Agent {
    pub fn named(name: &str) -> Option<&'static Self> {
        AGENTS.iter().find(|agent| agent.name.eq_ignore_ascii_case(name))
    }

    /// `path` in the home folder, or wherever the agent's variable has moved it.
    fn below_home(&self, places: &Places, path: &str) -> PathBuf {
        let moved =
            self.variable.and_then(|(name, start)| Some((places.var(name)?, path.strip_prefix(start)?)));
        let (top, rest) =
            moved.map_or((places.home.clone(), path), |(top, rest)| (places.resolve_typed(top), rest));
        rest.split('/').filter(|part| !part.is_empty()).fold(top, |path, part| path.join(part))
    }

    /// Every folder of skills that it reads, its own first.
    pub fn folders(&self, places: &Places, scope: Scope) -> impl Iterator<Item = PathBuf> {
        let own = if scope == Scope::Project { self.in_project } else { self.in_home };
        std::iter::once(own).chain(self.shares.iter().copied()).map(move |folder| match scope {
            Scope::Project => places.project.join(folder).join("skills"),
            Scope::User => self.below_home(places, folder).join("skills"),
        })
    }

    /// Where its skills are put. That is the common folder if it reads that, except for Pi, whose skills have
    /// always gone to its own, and for a user folder that was moved, which is often one of several profiles.
    pub fn install_folder(&self, places: &Places, scope: Scope) -> PathBuf {
        let is_moved =
            scope == Scope::User && self.below_home(places, self.in_home) != places.home.join(self.in_home);
        let is_common = self.shares.contains(&COMMON) && self != PI && !is_moved;
        self.folders(places, scope).nth(is_common.into()).expect("an own and a common folder")
    }

    /// Whether it has been used on this machine.
    pub fn is_installed(&self, places: &Places) -> bool {
        self == PI || self.below_home(places, self.in_home).is_dir()
    }
}

impl Serialize for Agent {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.name.serialize(serializer)
    }
}

/// The agents that have been used on this machine, Pi first.
pub fn installed(places: &Places) -> Vec<&'static Agent> {
    AGENTS.iter().filter(|agent| agent.is_installed(places)).collect()
}

pub fn names(agents: &[&Agent]) -> String {
    agents.iter().map(|agent| agent.name).collect::<Vec<_>>().join(", ")
}

/// The end of a message that concerns only `agents`, such as " for codex". It is empty if none is named.
pub fn for_names(agents: &[&Agent]) -> String {
    if agents.is_empty() { String::new() } else { format!(" for {}", names(agents)) }
}
