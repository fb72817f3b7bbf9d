//! The part of `status` about memory and recall. It needs no request to the server.

use std::collections::BTreeSet;

use serde::Serialize;

use crate::background::retry::{RetryFile, RetryState};
use crate::config::{Env, Repository};
use crate::memory::learn;
use crate::memory::recall::RecallMisses;
use crate::openviking::{managed_server, reindex};

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct MemoryStatus {
    /// The repository whose sessions share memory. `None` if each session has its own.
    pub repository: Option<String>,
    /// The repository's earlier names, whose memories are still recalled.
    pub earlier_names: BTreeSet<String>,
    pub recall_timeout_ms: u64,
    pub recall_misses: Option<RecallMisses>,
    /// How many learned memories have not been seen in the server's index yet.
    pub unconfirmed: usize,
    /// A setup or a purge was cut short before it had filled the new search index.
    pub reindex_due: bool,
    /// The last failure to have a model read the session. The name is that of the JSON field.
    pub learning_setback: Option<RetryState>,
}

impl MemoryStatus {
    pub fn of(env: &Env, session_id: Option<&str>) -> Self {
        let is_shared = env.config.session_scoped_memory != Some(true);
        let repository = is_shared.then(|| Repository::at(&env.home, &env.places.project));
        let (repository, earlier) = repository.map(|it| (it.name, it.earlier)).unzip();
        let session_failure = || learn::backoff(env, session_id?).last();
        Self {
            repository,
            earlier_names: earlier.into_iter().flatten().map(|it| it.name).collect(),
            recall_timeout_ms: env.config.recall.timeout_ms,
            recall_misses: RecallMisses::load(env),
            unconfirmed: reindex::unconfirmed(env),
            reindex_due: managed_server::is_index_unfilled(env),
            learning_setback: RetryFile::of_model(env).last().or_else(session_failure),
        }
    }
}
