//! What the tools that a model calls may take and give.

pub mod guard;
pub mod pagination;
