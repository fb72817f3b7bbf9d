//! The work that goes on beside a Pi session, and when it retries after a failure.

pub mod memory_worker;
pub mod recorder;
pub mod retry;
