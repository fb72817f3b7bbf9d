//! Finds skills in large libraries and installs them for coding agents.
//!
//! A [`Hub`] holds the settings of one run. Each operation gives a report, which is data that
//! serialises as JSON and has a `render` for people and models.

pub mod add;
pub mod agents;
pub mod check;
pub mod command_line;
mod hub;
pub mod index;
pub mod info;
pub mod inspection;
pub mod library;
pub mod onboarding;
pub mod project;
pub mod registry;
pub mod search;
pub mod settings;
pub mod shelf;
pub mod skill;
pub mod status;
pub mod tool;
pub mod usage;
mod vectors;

pub use hub::{Hub, Target};
