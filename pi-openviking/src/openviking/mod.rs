//! Everything that talks to an OpenViking server or runs one.

pub mod client;
pub mod managed_server;
pub mod reindex;
