//! What the three tools have in common.
//!
//! Only [`cli`] touches the terminal or the environment. Everything else is handed what it needs.

pub mod cli;
pub mod clock;
pub mod config;
pub mod config_value;
pub mod error;
pub mod files;
pub mod folder;
pub mod git;
pub mod http;
pub mod invisible;
pub mod links;
pub mod lock;
pub mod observer;
pub mod ollama;
pub mod original_extension;
pub mod pi_version;
pub mod places;
pub mod process;
pub mod provider_error;
pub mod search;
pub mod text;
pub mod threads;
pub mod tool_table;
pub mod yaml;

pub use error::Problem;
pub use observer::Observer;
pub use places::Places;
