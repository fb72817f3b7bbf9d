//! The lossless record of Pi sessions on a server: storing it, proving it and getting it back.

pub mod archive;
pub mod canonical;
pub mod event;
pub mod identity;
pub mod note;
pub mod restore;
pub mod server_storage;
pub mod sync;
pub mod verify;
