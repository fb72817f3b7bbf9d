//! What the user has configured, and where this program keeps its own files.

mod bypass;
mod client_conf;
mod connections;
mod credentials;
mod env;
mod home;
pub mod observation_log;
mod purged;
mod repository;
pub mod retry_state;
pub mod sent_blocks;
mod settings;
mod state_files;

pub use self::bypass::matching_pattern;
pub use self::client_conf::{ClientConf, read_object, write_object};
pub use self::connections::{Connection, Connections};
pub use self::credentials::{Credentials, local_url, same_server};
pub use self::env::{Env, Exclusion};
pub use self::home::Home;
pub use self::purged::PurgedSessions;
pub use self::repository::Repository;
pub use self::settings::{
    ArchiveBudgets, ChatModelSetting, Proxy, RecallSettings, TakeoverSettings, VikingConfig,
};
pub use self::state_files::{
    DUE_FOR, due_dir, is_older, lock_path, read_state, session_dir, session_tag, state_dir, write_due_marker,
    write_state,
};
