//! The server's index: writing what it should know, and finding it by meaning.

use std::collections::BTreeSet;
use std::iter::Sum;
use std::time::Duration;

use anyhow::Result;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use shared::provider_error::{ErrorCause, ProviderError};
use shared::{Problem, text};

use super::{Client, HttpReply, Object};

/// The kind of the error for an embedding model that is missing or fails.
pub const NO_EMBEDDING: &str = "noEmbedding";
/// The kind of the error for an embedding model whose provider takes no more for now.
pub const RATE_LIMITED: &str = "rateLimited";
const REINDEX_DEADLINE: Duration = Duration::from_hours(1);

/// A file that a search found.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct ServerHit {
    pub uri: String,
    /// The cosine between it and the query, on every version.
    pub score: f64,
    /// A memory's own text, or the summary of a resource.
    #[serde(default, alias = "abstract")]
    pub text: String,
}

/// A file or folder in a listing.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct RemoteFile {
    pub uri: String,
    pub is_dir: bool,
    pub size: u64,
    pub mod_time: String,
}

/// What the embedding model did not take.
#[derive(Debug, Default)]
pub struct EmbeddingFailures {
    /// The URIs that met the provider's rate limit or quota. 0.4 queues those again by itself, and 0.5 drops them.
    pub limited: BTreeSet<String>,
    /// The longest pause that the provider asked for.
    pub wait: Option<Duration>,
    /// The provider's words, if it has run out of something that no pause of minutes brings back.
    pub exhausted: Option<String>,
    /// How many failed for another reason.
    pub failed: u64,
}

impl EmbeddingFailures {
    /// From the server's count of failures and its messages, each of which ends in `(uri=URI)`.
    fn of<'m>(count: &Value, messages: impl Iterator<Item = &'m Value>) -> Self {
        let mut refused = Self { failed: count.as_u64().unwrap_or(0), ..Self::default() };
        let named = messages.filter_map(|message| message.as_str()?.strip_suffix(')')?.rsplit_once("(uri="));
        for (said, uri) in named {
            let error = ProviderError::relayed(said);
            match error.cause {
                ErrorCause::RateLimit => refused.wait = refused.wait.max(error.wait),
                ErrorCause::Exhausted => refused.exhausted = Some(error.message),
                _ => continue,
            }
            refused.limited.insert(uri.into());
            refused.failed = refused.failed.saturating_sub(1);
        }
        refused
    }

    /// The error with which to stop while some are still limited.
    pub fn problem(&self) -> Problem {
        let why = self.exhausted.as_deref().unwrap_or("its rate limit is reached");
        let why = text::one_line(&crate::mask::secrets(why), 300);
        Problem::new(RATE_LIMITED, format!("the provider of the embedding model takes no more: {why}"))
            .hint("when your quota or balance there allows, `pi-openviking reindex` goes on with the rest")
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
    /// The files below `targets` that are nearest to `query`, best first, in one request.
    pub fn nearest(
        &self,
        query: &str,
        targets: &[String],
        limit: usize,
        least: f64,
    ) -> Result<Vec<ServerHit>> {
        #[derive(Default, Deserialize)]
        #[serde(default)]
        struct FindReply {
            memories: Vec<ServerHit>,
            resources: Vec<ServerHit>,
            skills: Vec<ServerHit>,
        }
        // Level 2 is files. The others are the server's descriptions of its folders.
        let body = json!({
            "query": query, "target_uri": targets, "limit": limit, "level": 2,
            "score_threshold": self.dialect.score_of(least),
        });
        let found: FindReply = embedded(&self.post("/api/v1/search/find", &[], &body)?)?;
        let mut hits = [found.memories, found.resources, found.skills].concat();
        for hit in &mut hits {
            hit.score = self.dialect.cosine_of(hit.score);
        }
        hits.retain(|hit| hit.score >= least && targets.iter().any(|target| is_within(&hit.uri, target)));
        hits.sort_by(|a, b| b.score.total_cmp(&a.score).then_with(|| b.uri.cmp(&a.uri)));
        Ok(hits)
    }

    /// Stores a text and has it indexed, with no chat call. With `wait`, it is findable on return.
    /// A new file that cannot be indexed is not kept.
    pub fn write_indexed(&self, uri: &str, content: &str, wait: bool) -> Result<()> {
        let write = |mode: &str| {
            let body = json!({ "uri": uri, "content": content, "mode": mode, "wait": wait });
            self.post("/api/v1/content/write", &[], &body)
        };
        let mut reply = write("create")?;
        let is_new = reply.refusal().code != "ALREADY_EXISTS";
        if !is_new {
            reply = write("replace")?;
        }
        let indexed = embedded(&reply).and_then(|written: Value| {
            let errors = &written["queue_status"]["Embedding"]["errors"];
            if written["vector_status"] == "failed" || errors.get(0).is_some() {
                return Err(no_embedding(errors[0]["message"].as_str().unwrap_or("it gave no cause")));
            }
            Ok(())
        });
        if is_new && indexed.as_ref().is_err_and(|problem| problem.kind == NO_EMBEDDING) {
            self.remove(uri, false)?;
        }
        Ok(indexed?)
    }

    /// Fails if the embedding model is missing or broken. One that is only at its rate limit passes.
    pub fn check_embedding(&self, folder: &str) -> Result<()> {
        let Err(error) = self.nearest("memory", &[folder.into()], 1, 1.0) else { return Ok(()) };
        let problem = Problem::describe(&error);
        let said = ProviderError::relayed(&problem.message);
        match said.cause {
            ErrorCause::RateLimit => Ok(()),
            ErrorCause::Exhausted => {
                Err(EmbeddingFailures { exhausted: Some(said.message), ..EmbeddingFailures::default() }
                    .problem()
                    .into())
            }
            // After five refusals 0.5 leaves the model alone for a minute, and answers each search with a bare 500.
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
        let reply = self.clone().within(REINDEX_DEADLINE).post("/api/v1/content/reindex", &[], &body)?;
        if reply.status == 400 && !recursive {
            // The server takes a root such as `skills` only whole.
            return self.reindex(uri, true);
        }
        let done: Value = embedded(&reply)?;
        let warnings = done["warnings"].as_array().into_iter().flatten();
        Ok(EmbeddingFailures::of(&done["failed_records"], warnings))
    }

    /// As [`Self::reindex`], by the text alone, for one batch of memories as [`Self::rewrite`] takes them.
    pub fn embed_again(&self, folder: &str, memories: &[(&str, &str, &str)]) -> Result<EmbeddingFailures> {
        let reply = self.clone().within(REINDEX_DEADLINE).rewrite(folder, memories)?;
        match embedded::<IgnoredAny>(&reply) {
            Err(problem) if problem.kind == NO_EMBEDDING => {}
            written => return Ok(written.map(|_| EmbeddingFailures::default())?),
        }
        let queue = &reply.refusal().details["queue_status"]["Embedding"];
        let errors = queue["errors"].as_array().into_iter().flatten().map(|error| &error["message"]);
        let refused = EmbeddingFailures::of(&queue["error_count"], errors);
        if !refused.limited.is_empty() {
            Ok(refused)
        } else if memories.len() == 1 {
            Ok(EmbeddingFailures { failed: 1, ..refused })
        } else {
            // The answer does not always say how many were refused.
            memories.chunks(1).map(|one| self.embed_again(folder, one)).sum()
        }
    }

    /// The files below a folder, however deep, less the server's own.
    pub fn visible_files(&self, folder: &str) -> Result<Vec<String>> {
        Ok(self.list_all(folder)?.into_iter().filter(|uri| !uri[folder.len()..].contains("/.")).collect())
    }

    /// Stores an image as the only file of `folder`, and gives the model's description of it.
    pub fn describe(&self, folder: &str, image: &Object) -> Result<Option<String>> {
        let made = self.post("/api/v1/fs/mkdir", &[], &json!({ "uri": folder }))?;
        if !made.is_success() && made.status != 409 {
            return Err(made.problem().into());
        }
        self.write_processed(folder, image)?;
        let summary = self.find::<String>("/api/v1/content/abstract", &[("uri", folder)])?;
        let summary = summary.filter(|said| !said.trim().is_empty() && !is_unready(said));
        // The folder's abstract only summarises the description, which is in the index. 0.4 answers the
        // write while the image may still be in its queue, behind the work of other sessions.
        let (mut pause, mut is_queued) = (Duration::from_millis(250), summary.is_some());
        while let Ok(mut hits) = self.nearest("image", &[folder.into()], 1, -1.0) {
            if let Some(hit) = hits.pop().filter(|hit| !hit.text.trim().is_empty()) {
                return Ok(Some(hit.text));
            }
            if !is_queued || pause > self.deadline / 2 {
                break;
            }
            is_queued = !self.settles_within(pause);
            pause *= 2;
        }
        Ok(summary)
    }

    /// What is in a folder, or `None` if there is no such folder. `recursive` goes three levels deep.
    pub fn nodes(&self, folder: &str, recursive: bool) -> Result<Option<Vec<RemoteFile>>> {
        let recursive = if recursive { "true" } else { "false" };
        let query =
            [("uri", folder), ("recursive", recursive), ("output", "original"), ("node_limit", "100000")];
        self.find("/api/v1/fs/ls", &query)
    }

    /// Deletes a file or folder, and its place in the index.
    pub fn remove(&self, uri: &str, recursive: bool) -> Result<()> {
        let query = [("uri", uri), ("recursive", if recursive { "true" } else { "false" })];
        let reply = self.delete("/api/v1/fs", &query)?;
        if !reply.is_not_found() {
            reply.result::<IgnoredAny>()?;
        }
        Ok(())
    }
}

/// The result of a request for which the server needs its embedding model.
fn embedded<T: DeserializeOwned>(reply: &HttpReply) -> Result<T, Problem> {
    reply.result().map_err(|problem| {
        let said = reply.refusal().message;
        if !said.starts_with("Upstream model") && !said.to_lowercase().contains("embedding") {
            return problem;
        }
        no_embedding(&said)
    })
}

fn no_embedding(said: &str) -> Problem {
    let message =
        format!("the server's embedding model is not set or not working: {}", text::one_line(said, 200));
    Problem::new(NO_EMBEDDING, message).hint(
        "`pi-openviking server status` names the model: check that it is up and its key is right, \
         or set one with `pi-openviking setup`",
    )
}

/// Whether an abstract or overview is the server's notice that it has none.
pub fn is_unready(summary: &str) -> bool {
    summary.trim_end().ends_with(" is not ready]") || summary.trim_end().ends_with(" is not generated]")
}

/// Whether `uri` is `folder` or lies below it.
pub fn is_within(uri: &str, folder: &str) -> bool {
    uri.strip_prefix(folder)
        .is_some_and(|rest| rest.is_empty() || rest.starts_with('/') || folder.ends_with('/'))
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
