//! The server's index: writing what it should know, and finding it by meaning.

use anyhow::Result;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use shared::{Problem, text};

use super::{Client, Object, Reply};

/// A file that a search found.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Hit {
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
pub struct Node {
    pub uri: String,
    pub is_dir: bool,
    pub size: u64,
    pub mod_time: String,
}

impl Client {
    /// The files below `targets` that are nearest to `query`, best first, in one request.
    pub fn nearest(&self, query: &str, targets: &[String], limit: usize, least: f64) -> Result<Vec<Hit>> {
        #[derive(Default, Deserialize)]
        #[serde(default)]
        struct Found {
            memories: Vec<Hit>,
            resources: Vec<Hit>,
            skills: Vec<Hit>,
        }
        // Level 2 is files. The others are the server's descriptions of its folders.
        let body = json!({
            "query": query, "target_uri": targets, "limit": limit, "level": 2,
            "score_threshold": self.dialect.score_of(least),
        });
        let found: Found = embedded(&self.post("/api/v1/search/find", &[], &body)?)?;
        let mut hits = [found.memories, found.resources, found.skills].concat();
        for hit in &mut hits {
            hit.score = self.dialect.cosine_of(hit.score);
        }
        hits.retain(|hit| hit.score >= least && targets.iter().any(|target| is_within(&hit.uri, target)));
        hits.sort_by(|a, b| b.score.total_cmp(&a.score).then_with(|| b.uri.cmp(&a.uri)));
        Ok(hits)
    }

    /// Stores a text and has it indexed, with no chat call. With `wait`, it is findable on return.
    pub fn write_indexed(&self, uri: &str, content: &str, wait: bool) -> Result<()> {
        let write = |mode: &str| {
            let body = json!({ "uri": uri, "content": content, "mode": mode, "wait": wait });
            self.post("/api/v1/content/write", &[], &body)
        };
        let mut reply = write("create")?;
        if reply.refusal().code == "ALREADY_EXISTS" {
            reply = write("replace")?;
        }
        let written: Value = embedded(&reply)?;
        let errors = &written["queue_status"]["Embedding"]["errors"];
        if written["vector_status"] == "failed" || errors.as_array().is_some_and(|errors| !errors.is_empty())
        {
            let why =
                text::one_line(errors[0]["message"].as_str().unwrap_or("its embedding model failed"), 200);
            let problem =
                Problem::new("notIndexed", format!("the server stored {uri} but cannot index it: {why}"));
            return Err(problem.hint("give it a working embedding model with `pi-openviking setup`").into());
        }
        Ok(())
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
        // That only summarises the description, which the index has, though on 0.4 a moment later.
        for _ in 0..if summary.is_some() { 20 } else { 1 } {
            let Ok(mut hits) = self.nearest("image", &[folder.into()], 1, -1.0) else { break };
            if let Some(hit) = hits.pop().filter(|hit| !hit.text.trim().is_empty()) {
                return Ok(Some(hit.text));
            }
            std::thread::sleep(std::time::Duration::from_millis(250));
        }
        Ok(summary)
    }

    /// What is in a folder, or `None` if there is no such folder.
    pub fn nodes(&self, folder: &str, recursive: bool) -> Result<Option<Vec<Node>>> {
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
fn embedded<T: DeserializeOwned>(reply: &Reply) -> Result<T, Problem> {
    reply.result().map_err(|problem| {
        let said = reply.refusal().message;
        if !said.starts_with("Upstream model") && !said.to_lowercase().contains("embedding") {
            return problem;
        }
        let message = format!("the server has no working embedding model: {}", text::one_line(&said, 200));
        Problem::new("noEmbedding", message).hint("give it one with `pi-openviking setup`")
    })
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
