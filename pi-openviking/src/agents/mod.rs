//! Giving Claude Code, Codex and Gemini CLI the memory: registering hooks and the MCP server, answering the hooks,
//! and checking that all of it works. Their logs are read in [`crate::session::others`].

mod codex_config;
mod hook;
mod json_settings;
mod last_turn;
mod plan;
mod registration;
mod status;

pub use self::hook::answer_hook;
pub use self::last_turn::LastTurn;
pub use self::plan::{ConnectionPlan, FileChange};
pub use self::status::AgentStatus;
