//! How remembering stands, as far as this machine knows.

use std::collections::BTreeSet;

use serde::Serialize;

use crate::background::retry::{RetryFile, RetryState};
use crate::config::env::Env;
use crate::config::repository::Repository;
use crate::memory::learn;
use crate::memory::recall::RecallMisses;
use crate::openviking::{managed_server, reindex};

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct MemoryStatus {
    /// The repository whose sessions share memory. `None` if each session has its own.
    pub repository: Option<String>,
    /// Its earlier names, whose memories it still has.
    pub earlier_names: BTreeSet<String>,
    pub recall_timeout_ms: u64,
    pub recall_misses: Option<RecallMisses>,
    /// The learned memories that have not been seen in the server's index yet.
    pub unconfirmed: usize,
    /// A setup or a purge was cut short before it had filled the new search index.
    pub reindex_due: bool,
    /// Why a model has not read the session.
    pub learning_setback: Option<RetryState>,
}

impl MemoryStatus {
    pub fn of(env: &Env, session_id: Option<&str>) -> Self {
        let is_shared = env.config.session_scoped_memory != Some(true);
        let repository = is_shared.then(|| Repository::at(&env.home, &env.places.project));
        let (repository, earlier) = repository.map(|it| (it.name, it.earlier)).unzip();
        Self {
            repository,
            earlier_names: earlier.into_iter().flatten().map(|it| it.name).collect(),
            recall_timeout_ms: env.config.recall.timeout_ms,
            recall_misses: RecallMisses::load(env),
            unconfirmed: reindex::unconfirmed(env),
            reindex_due: managed_server::is_index_unfilled(env),
            learning_setback: RetryFile::of_model(env)
                .last()
                .or_else(|| learn::backoff(env, session_id?).last()),
        }
    }
}
