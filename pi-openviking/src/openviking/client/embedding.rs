//! Getting texts into the server's search index, and what it means when the embedding model fails.

use std::collections::BTreeSet;
use std::iter::Sum;
use std::time::Duration;

use anyhow::Result;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::{Value, json};
use shared::provider_error::{ErrorCause, ProviderError};
use shared::{Problem, text};

use super::files::WRITE;
use super::{Client, Dialect, HttpReply};

/// The kind of the error for an embedding model that is missing or fails.
const NO_EMBEDDING: &str = "noEmbedding";
/// The kind of the error for an embedding model that is at its rate limit or out of quota.
pub const RATE_LIMITED: &str = "rateLimited";
/// The server appends its own metadata to a memory, in an HTML comment that starts with this word.
pub const MEMORY_FIELDS: &str = "MEMORY_FIELDS";
const REINDEX_DEADLINE: Duration = Duration::from_hours(1);

/// A memory's file as it was downloaded.
#[derive(Clone, Copy)]
pub struct StoredMemory<'m> {
    pub uri: &'m str,
    pub content: &'m str,
}

impl StoredMemory<'_> {
    /// The content without the metadata that 0.5 appends.
    pub fn text(&self) -> &str {
        self.content.split(&format!("\n\n<!-- {MEMORY_FIELDS}")).next().unwrap_or_default()
    }
}

/// The texts of one request that were not embedded.
#[derive(Debug, Default)]
pub struct EmbeddingFailures {
    /// The URIs that met the provider's rate limit or quota. 0.4 queues those again by itself, and 0.5 drops them.
    pub limited: BTreeSet<String>,
    /// The longest pause that the provider asked for.
    pub wait: Option<Duration>,
    /// The provider's message, if the quota or balance is used up, so that a short wait will not help.
    pub exhausted: Option<String>,
    /// How many failed for another reason.
    pub failed: u64,
}

impl EmbeddingFailures {
    /// Parses the server's count of failures and its messages, each of which ends in `(uri=URI)`.
    fn of<'m>(count: &Value, messages: impl Iterator<Item = &'m Value>) -> Self {
        let mut failures = Self { failed: count.as_u64().unwrap_or(0), ..Self::default() };
        let named = messages.filter_map(|message| message.as_str()?.strip_suffix(')')?.rsplit_once("(uri="));
        for (message, uri) in named {
            let error = ProviderError::relayed(message);
            match error.cause {
                ErrorCause::RateLimit => failures.wait = failures.wait.max(error.wait),
                ErrorCause::Exhausted => failures.exhausted = Some(error.message),
                _ => continue,
            }
            failures.limited.insert(uri.into());
            failures.failed = failures.failed.saturating_sub(1);
        }
        failures
    }
}

impl Sum for EmbeddingFailures {
    fn sum<I: Iterator<Item = Self>>(parts: I) -> Self {
        parts.fold(Self::default(), |mut all, part| {
            all.limited.extend(part.limited);
            all.wait = all.wait.max(part.wait);
            all.exhausted = all.exhausted.or(part.exhausted);
            all.failed += part.failed;
            all
        })
    }
}

impl Client {
    /// Stores a text, unless its URI is taken, and has it indexed later with no chat call.
    pub fn write_indexed(&self, uri: &str, content: &str) -> Result<()> {
        let reply = self.post(
            WRITE,
            &[],
            &json!({ "uri": uri, "content": content, "mode": "create", "wait": false }),
        )?;
        if reply.api_error().code == "ALREADY_EXISTS" {
            Ok(())
        } else {
            Ok(embedding_result::<IgnoredAny>(&reply).map(drop)?)
        }
    }

    /// Fails if the embedding model is missing or broken. One that is only at its rate limit passes.
    pub fn check_embedding(&self, folder: &str) -> Result<()> {
        let Err(error) = self.search("memory", &[folder.into()], 1, 1.0) else { return Ok(()) };
        let problem = Problem::describe(&error);
        let relayed = ProviderError::relayed(&problem.message);
        match relayed.cause {
            ErrorCause::RateLimit => Ok(()),
            ErrorCause::Exhausted => Err(rate_limited(Some(&relayed.message)).into()),
            // After the model fails five times, 0.5 stops calling it for a minute and answers 500.
            _ if problem.kind == "server" => Ok(()),
            _ => Err(error),
        }
    }

    /// Embeds a stored file or folder again, and if `recursive` all that is below it.
    pub fn reindex(&self, uri: &str, recursive: bool) -> Result<EmbeddingFailures> {
        let mut body = json!({ "uri": uri, "mode": "vectors_only", "wait": true });
        if !recursive {
            body["recursive"] = false.into();
        }
        let reply = self.within(REINDEX_DEADLINE).post("/api/v1/content/reindex", &[], &body)?;
        if reply.status == 400 && !recursive {
            // The server reindexes a top folder such as `skills` only recursively.
            return self.reindex(uri, true);
        }
        let done: Value = embedding_result(&reply)?;
        Ok(EmbeddingFailures::of(&done["failed_records"], done["warnings"].as_array().into_iter().flatten()))
    }

    /// Embeds memories below `folder` again by their text alone, by writing each back unchanged.
    pub fn rewrite_memories(&self, folder: &str, memories: &[StoredMemory]) -> Result<EmbeddingFailures> {
        let operations = memories.iter().map(|memory| {
            let (name, condition) = self.replace_condition(memory.content.as_bytes());
            let content = if self.dialect == Dialect::V0_4 { memory.content } else { memory.text() };
            json!({ "uri": memory.uri, "content": content, name: condition })
        });
        let reply = self.within(REINDEX_DEADLINE).batch_and_wait(folder, &operations.collect::<Vec<_>>())?;
        match embedding_result::<IgnoredAny>(&reply) {
            Err(problem) if problem.kind == NO_EMBEDDING => {}
            written => return Ok(written.map(|_| EmbeddingFailures::default())?),
        }
        let queue = &reply.api_error().details["queue_status"]["Embedding"];
        let errors = queue["errors"].as_array().into_iter().flatten().map(|error| &error["message"]);
        let failures = EmbeddingFailures::of(&queue["error_count"], errors);
        if !failures.limited.is_empty() {
            Ok(failures)
        } else if memories.len() == 1 {
            Ok(EmbeddingFailures { failed: 1, ..failures })
        } else {
            // The answer does not always say how many failed, so each is sent alone.
            memories.chunks(1).map(|one| self.rewrite_memories(folder, one)).sum()
        }
    }
}

/// The result of a request for which the server needs its embedding model.
pub(super) fn embedding_result<T: DeserializeOwned>(reply: &HttpReply) -> Result<T, Problem> {
    reply.result().map_err(|problem| {
        let cause = reply.api_error().message;
        let is_model = cause.starts_with("Upstream model") || cause.to_lowercase().contains("embedding");
        if is_model { no_embedding(&cause) } else { problem }
    })
}

fn no_embedding(cause: &str) -> Problem {
    let cause = text::one_line(cause, 200);
    let hint = "`pi-openviking server status` names the model: check that it is up and its key is right, \
                or set one with `pi-openviking setup`";
    Problem::new(NO_EMBEDDING, format!("the server's embedding model is not set or not working: {cause}"))
        .hint(hint)
}

/// The error for giving up on a provider's rate limit, or on the quota that it says is `exhausted`.
pub fn rate_limited(exhausted: Option<&str>) -> Problem {
    let why = text::one_line(&crate::mask::secrets(exhausted.unwrap_or("its rate limit is reached")), 300);
    Problem::new(RATE_LIMITED, format!("the provider of the embedding model takes no more: {why}"))
        .hint("when your quota or balance there allows, `pi-openviking reindex` goes on with the rest")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_refusal_is_waited_for_kept_for_later_or_a_failure_by_its_cause() {
        let refused = |fields: &str| {
            let said =
                format!("Failed to generate embedding: Error code: 429 - {{'error': {{{fields}}}}} (uri=a)");
            let EmbeddingFailures { limited, wait, exhausted, failed } =
                EmbeddingFailures::of(&json!(1), [json!(said)].iter());
            (limited.len(), wait.map(|wait| wait.as_secs()), exhausted.is_some(), failed)
        };
        assert_eq!(refused("'retryDelay': '41s'"), (1, Some(41), false, 0));
        assert_eq!(refused("'code': 'insufficient_quota'"), (1, None, true, 0));
        assert_eq!(refused("'message': '余额不足或无可用资源包'"), (1, None, true, 0));
        assert_eq!(refused("'message': 'Request too large'"), (0, None, false, 1));
    }
}
