//! Search by meaning, for skill-hub and pi-openviking.
//!
//! A [`Model`] that the user has installed turns texts into [`Vector`]s, with no server. A [`VectorFile`] keeps them
//! by the hash of their text, and a [`VectorCache`] has them made in the background.

mod catalog;
pub mod command;
mod download;
mod install;
mod model;
mod vector;
mod vector_cache;
mod vector_file;

pub use install::ModelStatus;
pub use model::Model;
pub use vector::Vector;
pub use vector_cache::VectorCache;
pub use vector_file::{Pace, VectorFile};
