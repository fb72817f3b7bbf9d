//! Keeping a long session inside the model's window: checkpoints, and the takeover that uses them.

pub mod checkpoint;
pub(crate) mod summary;
pub mod takeover;
