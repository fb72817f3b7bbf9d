//! Second opinions, code reviews, brainstorms and debates from several models, run by code and kept on disk.
//!
//! [`config`] says who is wanted, [`roster`] checks that each can be reached, and [`seat`] reaches
//! them. [`meeting`] is the state machine; it writes every answer to a [`record`], which is the
//! original pi-brainstorm's folder format. [`review`] has what is particular to a meeting about a change.

pub mod agent_files;
pub mod config;
pub mod html;
pub mod mcp_tools;
pub mod meeting;
pub mod record;
pub mod review;
pub mod roster;
pub mod seat;
pub mod slash_command;
pub mod tools;
