//! Calling a chat model through Pi, an OpenAI-compatible endpoint or a command.
//!
//! [`ModelSettings`] say where the model is, and [`ChatModel`] asks it: it fits the prompt to the context
//! window, retries and counts the usage. Each attempt goes through a [`Route`].

pub mod agent;
mod command;
pub mod endpoint;
pub mod fit;
mod model;
pub mod pi;
mod reply;
mod route;
mod settings;
mod usage;

pub use model::{ASSUMED_WINDOW, ChatModel, DEFAULT_TIMEOUT, Prompt};
pub use reply::{ChatFailure, ChatReply, ChatResult, Remedy};
pub use route::{ChatRequest, Route, RouteInfo};
pub use settings::{InvalidSetting, ModelSettings, Transport};
pub use usage::ChatUsage;
