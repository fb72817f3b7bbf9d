//! The work that goes on beside a Pi session.

pub mod memory_worker;
pub mod recorder;
