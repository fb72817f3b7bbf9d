//! The work that goes on beside a running Pi, and what is left of it when Pi ends.

pub mod checkpoint_worker;
pub mod detached;
mod learning_worker;
pub mod recorder;
mod replica_worker;
