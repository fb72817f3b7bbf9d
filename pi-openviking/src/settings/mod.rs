//! What the user has configured, and where this program keeps its own files.

mod bypass;
mod config;
mod credentials;
mod home;

pub use self::bypass::matching_pattern;
pub use self::config::{Budgets, Config, Proxy, Recall, Takeover};
pub use self::credentials::{Credentials, local_url, same_server};
pub use self::home::Home;
