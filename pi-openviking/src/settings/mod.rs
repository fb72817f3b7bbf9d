//! What the user has configured, and where this program keeps its own files.

mod bypass;
mod client_conf;
mod config;
mod credentials;
mod home;

pub use self::bypass::matching_pattern;
pub use self::client_conf::{ClientConf, read_object, write_object};
pub use self::config::{Budgets, Config, Proxy, Recall, Takeover};
pub use self::credentials::{Credentials, local_url, same_server};
pub use self::home::Home;
