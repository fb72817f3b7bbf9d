//! What the user has configured, and where this program keeps its own files.

mod bypass;
mod client_conf;
mod credentials;
pub mod env;
mod home;
pub mod observation_log;
pub(crate) mod purged;
pub mod repository;
mod settings;
pub mod state;

pub use self::bypass::matching_pattern;
pub use self::client_conf::{ClientConf, read_object, write_object};
pub use self::credentials::{Credentials, local_url, same_server};
pub use self::home::Home;
pub use self::settings::{ArchiveBudgets, Proxy, RecallSettings, TakeoverSettings, VikingConfig};
