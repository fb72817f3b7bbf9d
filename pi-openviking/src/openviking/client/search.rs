//! Searching the server's index by meaning.

use anyhow::Result;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::embedding::embedding_result;
use super::{Client, Dialect, is_within};

/// A file that a search found.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct TextHit {
    pub uri: String,
    /// The cosine between the file and the query, on every version.
    pub score: f64,
    /// A memory's own text, or the summary of a resource.
    #[serde(default, alias = "abstract")]
    pub text: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct FindReply {
    memories: Vec<TextHit>,
    resources: Vec<TextHit>,
    skills: Vec<TextHit>,
}

impl Client {
    /// The files below `folders` whose cosine to `text` is at least `least`, best first, in one request.
    pub fn search(&self, text: &str, folders: &[String], limit: usize, least: f64) -> Result<Vec<TextHit>> {
        let scores_are_cosines = self.dialect == Dialect::V0_4;
        // Level 2 is files. The other levels are the server's summaries of its folders.
        let body = json!({
            "query": text, "target_uri": folders, "limit": limit, "level": 2,
            "score_threshold": if scores_are_cosines { least } else { f64::midpoint(1.0, least) },
        });
        let found: FindReply = embedding_result(&self.post("/api/v1/search/find", &[], &body)?)?;
        let mut hits = [found.memories, found.resources, found.skills].concat();
        for hit in hits.iter_mut().filter(|_| !scores_are_cosines) {
            hit.score = 2.0 * hit.score - 1.0;
        }
        hits.retain(|hit| hit.score >= least && folders.iter().any(|folder| is_within(&hit.uri, folder)));
        hits.sort_by(|a, b| b.score.total_cmp(&a.score).then_with(|| b.uri.cmp(&a.uri)));
        Ok(hits)
    }
}
