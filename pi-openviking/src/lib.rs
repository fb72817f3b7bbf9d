//! Records Pi sessions in OpenViking.
//!
//! Pi's file is the only source of truth. A [`session`] is projected into [`event`]s, which [`sync`]
//! stores as a [`record`] on a [`remote`] server and acknowledges. An [`archive`] seals a stretch of
//! them. Everything kept on this machine can be derived again from the file and the server.

pub mod archive;
pub mod canonical;
pub mod checkpoint;
pub mod entry;
pub mod env;
pub mod event;
pub mod guard;
pub mod identity;
pub mod learn;
pub mod managed;
pub mod mask;
pub mod memory;
pub mod note;
pub mod observe;
mod outline;
pub mod page;
pub mod past;
pub mod purge;
mod purged;
pub mod recall;
pub mod record;
pub mod recorder;
pub mod remote;
pub mod repository;
pub mod restore;
pub mod scribe;
pub mod search;
pub mod session;
pub mod setback;
pub mod settings;
pub mod state;
pub mod status;
pub mod summary;
pub mod sync;
pub mod takeover;
pub mod transcript;
pub mod verify;
