//! Checkpoints: a model's summaries of a session, one for each archive, each building on the previous one.
//!
//! The copy on this machine is the one that counts. A server gets each as events, and a checkpoint that only the
//! server has is copied here.

mod copies;
mod events;
mod generate;
mod images;
mod paid_attempts;
mod writer;

use std::path::Path;

use anyhow::{Result, ensure};
use chat::ChatUsage;
use serde::{Deserialize, Serialize};
use shared::Problem;

pub use self::copies::{folder, summarised_edits, upload};
pub use self::events::{Checkpoint, CheckpointAttempt, Sections};
pub use self::generate::{PendingCheckpoint, StepOutcome, retry};
use self::paid_attempts::PaidAttempts;
pub use self::writer::CheckpointWriter;
use crate::canonical::Value;
use crate::chat_model::{Purpose, Spending};
use crate::config::Env;
use crate::config::retry_state::{RetryFile, RetryState};
use crate::openviking::client::Server;
use crate::recording::archive::{self, Archive, ArchiveManifest};
use crate::recording::event::Event;
use crate::recording::server_storage::SessionRecord;
use crate::session::pi::outline::Outline;
use crate::session::{Leaf, Session};

/// After this many failures in a row an archive waits for the user.
pub const ATTEMPTS: u32 = 3;

const OUTDATED: &str = "a summarised entry was removed or edited, so no later checkpoint could be used";

/// A checkpoint, and the stored event that holds it.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct StoredCheckpoint {
    #[serde(flatten)]
    pub checkpoint: Checkpoint,
    pub event_id: String,
    /// The event's `contentHash`.
    pub checkpoint_hash: String,
    pub completed_at: String,
}

impl StoredCheckpoint {
    fn read(event: &Event, attempt: &CheckpointAttempt) -> Option<Self> {
        let value = event.value();
        let checkpoint: Checkpoint =
            serde_json::from_str(&value.get("payload")?.get("checkpoint")?.to_text()).ok()?;
        let fits = value.text("parentId")? == attempt.request_event_id()
            && checkpoint.checkpoint_id == attempt.checkpoint_id()
            && checkpoint.source_archive_id == attempt.manifest.archive_id
            && checkpoint.source_archive_hash == attempt.manifest.content_hash;
        let (checkpoint_hash, completed_at) =
            (value.text("contentHash")?.into(), value.text("occurredAt")?.into());
        fits.then(|| Self { checkpoint, event_id: event.id.clone(), checkpoint_hash, completed_at })
    }
}

/// The state of the first archive that has no checkpoint.
#[derive(Debug, Clone)]
pub enum NextCheckpoint {
    /// No archive lacks a checkpoint, or that archive is not on the server yet, or the server is down.
    Nothing,
    /// The attempt can run. `is_requested` says that its request event is already stored.
    Open { attempt: CheckpointAttempt, is_requested: bool },
    /// The attempts are used up. `attempt` is the one that a retry would make, and `failure` the last error.
    Stuck { attempt: CheckpointAttempt, failure: String },
}

/// The archives of a branch, and the checkpoints that its leading archives have.
#[derive(Debug)]
pub struct CheckpointChain {
    pub archives: Vec<Archive>,
    pub checkpoints: Vec<StoredCheckpoint>,
    pub next: NextCheckpoint,
}

impl CheckpointChain {
    /// Without a `record`, only the copies on this machine are read.
    pub fn load(
        env: &Env,
        session: &Session,
        branch: &[usize],
        record: Option<&SessionRecord>,
    ) -> Result<Self> {
        let archives = archive::plan(session, branch, env.config.archive);
        let checkpoints =
            archives.iter().map_while(|archive| copies::load(env, session.id(), &archive.id)).collect();
        let mut chain = Self { archives, checkpoints, next: NextCheckpoint::Nothing };
        let Some(record) = record else { return Ok(chain) };
        while let Some(stored) = chain.read_next(record)? {
            copies::save(env, session.id(), &stored)?;
            chain.checkpoints.push(stored);
        }
        Ok(chain)
    }

    /// As [`Self::load`] for a session's file, with its status.
    pub fn of_file(
        env: &Env,
        server: Option<&Server>,
        file: &Path,
        leaf: &Leaf,
    ) -> Result<(Self, CheckpointStatus)> {
        let session = env.open_session(file)?;
        let record = server.map(|server| SessionRecord::open(env, server, session.id())).transpose()?;
        let branch = session.branch(leaf)?;
        let chain = Self::load(env, &session, &branch, record.as_ref())?;
        let status = chain.status(env, &session, &branch);
        Ok((chain, status))
    }

    /// The checkpoint of the next archive, if the server has a valid one. If not, it sets `next`.
    fn read_next(&mut self, record: &SessionRecord) -> Result<Option<StoredCheckpoint>> {
        let Some(archive) = self.archives.get(self.checkpoints.len()) else { return Ok(None) };
        let manifest = match ArchiveManifest::read(record, &archive.id) {
            Err(error) if Problem::describe(&error).kind == "notFound" => return Ok(None),
            other => other?,
        };
        let previous = self.checkpoints.last().map(|stored| stored.checkpoint.checkpoint_id.clone());
        let mut attempt = CheckpointAttempt { manifest, previous, number: 1 };
        let damaged = |why: &str| {
            let message = format!("the checkpoint events of archive {} are damaged: {why}", archive.id);
            Problem::new("integrity", message)
                .hint("another `archive.chunkTokenBudget` makes new archives, with checkpoints of their own")
        };
        // The checkpoint is read before its request and failures. Another process writes them in the opposite
        // order, so its progress cannot look like a missing event.
        let (checkpoint, mut last_failure) = (record.events().get(&attempt.checkpoint_event_id())?, None);
        let message = |event: &Value| Some(event.get("payload")?.get("error")?.text("message")?.into_owned());
        let is_requested = loop {
            let failure = record.events().get(&attempt.failure_event_id())?;
            let is_requested = record.events().get(&attempt.request_event_id())?.is_some();
            let Some(failure) = failure else { break is_requested };
            ensure!(is_requested, damaged("a failure has no request"));
            last_failure = message(&failure.value());
            attempt.number += 1;
        };
        if let Some(event) = checkpoint {
            let stored = StoredCheckpoint::read(&event, &attempt).filter(|_| is_requested);
            let stored = stored.ok_or_else(|| damaged("the checkpoint does not follow from its request"))?;
            return Ok(Some(stored));
        }
        self.next = match last_failure {
            Some(failure) if !is_requested && attempt.number % ATTEMPTS == 1 => {
                NextCheckpoint::Stuck { attempt, failure }
            }
            _ => NextCheckpoint::Open { attempt, is_requested },
        };
        Ok(None)
    }

    /// Whether the user has since edited what some checkpoint tells of. Each later one would build on it.
    fn is_outdated(&self, env: &Env, session: &Session, branch: &[usize]) -> bool {
        let mut summarised = self.archives[..self.checkpoints.len()].iter();
        !self.checkpoints.is_empty()
            && Outline::of(session, branch).is_ok_and(|outline| {
                summarised.any(|it| {
                    summarised_edits(env, session.id(), &it.id) != outline.edits_of(it.entries.clone())
                })
            })
    }

    pub fn status(&self, env: &Env, session: &Session, branch: &[usize]) -> CheckpointStatus {
        let (backlog, writer) = (&self.archives[self.checkpoints.len()..], CheckpointWriter::of(env));
        let is_by_server = writer == CheckpointWriter::Server;
        let retry = RetryFile::of_model(env).last().filter(|_| is_by_server);
        let retry = retry
            .or_else(|| RetryFile::of_checkpoint(env, session.id()).last())
            .filter(|_| !backlog.is_empty());
        let attempts = PaidAttempts::of(env, session.id());
        let is_outdated = writer == CheckpointWriter::Model && self.is_outdated(env, session, branch);
        let (attempt, stored_failure) = match &self.next {
            _ if !is_by_server => (
                None,
                attempts
                    .are_used_up()
                    .then(|| format!("{ATTEMPTS} calls in a row failed, or were cut short")),
            ),
            NextCheckpoint::Nothing => (None, None),
            NextCheckpoint::Open { attempt, .. } => (Some(attempt.number), None),
            NextCheckpoint::Stuck { attempt, failure } => (Some(attempt.number - 1), Some(failure.clone())),
        };
        CheckpointStatus {
            state: match backlog.len() {
                0 => "caught_up",
                _ if writer == CheckpointWriter::Nobody || is_outdated => "off",
                _ if stored_failure.is_some() => "failed",
                _ if retry.is_none() && !writer.is_due(env, session, branch) => "not_needed",
                1 => "processing",
                _ => "lagging",
            },
            today: Spending::load(env, Purpose::Checkpoints).today,
            consumed: self.checkpoints.len(),
            pending: backlog.len(),
            backlog_tokens: backlog.iter().map(|archive| archive.tokens).sum(),
            last_id: self.checkpoints.last().map(|stored| stored.checkpoint.checkpoint_id.clone()),
            attempt,
            cause: retry
                .as_ref()
                .map(|retry| retry.failure.message.clone())
                .or(stored_failure)
                .or(is_outdated.then(|| OUTDATED.into())),
            retry,
        }
    }
}

/// The progress of a branch's checkpoints, for `status`.
#[derive(Debug, Clone, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct CheckpointStatus {
    /// `caught_up`, `off`, `not_needed`, `processing`, `lagging` or `failed`.
    pub state: &'static str,
    pub consumed: usize,
    pub pending: usize,
    pub backlog_tokens: u64,
    pub last_id: Option<String>,
    /// The number of the attempt at the first pending archive.
    pub attempt: Option<u32>,
    /// Why the last attempt gave no checkpoint.
    pub cause: Option<String>,
    #[serde(rename = "setback")]
    pub retry: Option<RetryState>,
    /// What the calls of `chatModel` have cost today, for all sessions.
    pub today: ChatUsage,
}

impl CheckpointStatus {
    /// Asks the server, and falls back to the copies on this machine.
    pub fn of(env: &Env, server: Option<&Server>, file: &Path, leaf: &Leaf) -> Result<Self> {
        let ((_, status), problem) = match CheckpointChain::of_file(env, server, file, leaf) {
            Ok(loaded) => (loaded, None),
            Err(error) => (CheckpointChain::of_file(env, None, file, leaf)?, Some(format!("{error:#}"))),
        };

        Ok(Self { cause: problem.or(status.cause), ..status })
    }
}
