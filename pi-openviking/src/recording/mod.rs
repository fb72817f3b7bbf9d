//! The lossless record of Pi sessions on a server: storing, verifying and restoring it.

pub mod archive;
pub mod event;
pub mod note;
pub mod restore;
pub mod server_storage;
pub mod sync;
pub mod verify;
