//! Remembers across Pi sessions, searches past work, and records sessions in OpenViking.
//!
//! Pi's file is the only source of truth for a record, so all that this machine keeps of one can be derived
//! again from the file and the server. `docs/architecture.md` maps the modules.

pub mod agents;
pub mod background;
pub mod canonical;
pub mod chat_model;
pub mod config;
pub mod context;
pub mod history;
pub mod mask;
pub mod meaning;
pub mod memory;
pub mod openviking;
pub mod purge;
pub mod recording;
pub mod session;
pub mod status;
pub mod tools;
pub mod view;
