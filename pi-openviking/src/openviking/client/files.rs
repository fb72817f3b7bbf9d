//! Reading, describing and deleting one file or folder on the server.

use anyhow::Result;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{Client, Dialect, HttpReply};

pub(super) const LIST: &str = "/api/v1/fs/ls";
pub(super) const WRITE: &str = "/api/v1/content/write";

/// What a listing says of a file or folder.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct FileStat {
    pub uri: String,
    pub is_dir: bool,
    pub size: u64,
    pub mod_time: String,
}

/// The server keeps a short and a long summary of each folder.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, clap::ValueEnum, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum DetailLevel {
    Abstract,
    Overview,
    #[default]
    Full,
}

impl Client {
    /// The bytes of a file, if it exists.
    pub fn download(&self, uri: &str) -> Result<Option<Vec<u8>>> {
        let reply = self.get("/api/v1/content/download", &[("uri", uri)])?;
        Ok(reply.found().map(HttpReply::into_bytes).transpose()?)
    }

    /// The text of a file or a summary, if it exists. Asking for the full text of a folder is an error.
    pub fn read(&self, uri: &str, level: DetailLevel) -> Result<Option<String>> {
        let route = match level {
            DetailLevel::Abstract => "/api/v1/content/abstract",
            DetailLevel::Overview => "/api/v1/content/overview",
            DetailLevel::Full => return self.find("/api/v1/content/read", &[("uri", uri)]),
        };
        // In place of a summary that it has not written, the server gives a notice.
        let notices = [" is not ready]", " is not generated]"];
        let summary: Option<String> = self.find(route, &[("uri", uri)])?;
        Ok(summary.filter(|text| !notices.iter().any(|end| text.trim_end().ends_with(end))))
    }

    pub fn stat(&self, uri: &str) -> Result<Option<FileStat>> {
        self.find("/api/v1/fs/stat", &[("uri", uri)])
    }

    pub fn exists(&self, uri: &str) -> Result<bool> {
        Ok(self.stat(uri)?.is_some())
    }

    /// What is in a folder, or `None` if there is no such folder. `recursive` goes three levels deep.
    pub fn children(&self, folder: &str, recursive: bool) -> Result<Option<Vec<FileStat>>> {
        let deep = &*recursive.to_string();
        let params = [("uri", folder), ("recursive", deep), ("output", "original"), ("node_limit", "100000")];
        self.find(LIST, &params)
    }

    /// Deletes a file or folder, and its entries in the search index. A missing one is no error.
    pub fn remove(&self, uri: &str, recursive: bool) -> Result<()> {
        let reply = self.delete("/api/v1/fs", &[("uri", uri), ("recursive", &recursive.to_string())])?;
        reply.found().map_or(Ok(()), |reply| reply.check())
    }

    /// Makes a folder and those above it, unless it exists, without a model call.
    pub fn make_folder(&self, folder: &str) -> Result<()> {
        let uri = format!("{folder}/.keep.json");
        let body = json!({ "uri": uri, "content": "", "mode": "create", "processing_mode": "vectors_only" });
        let reply =
            if self.dialect == Dialect::V0_4 { self.mkdir(folder) } else { self.post(WRITE, &[], &body) }?;
        if reply.is_conflict() { Ok(()) } else { reply.check() }
    }

    pub(super) fn mkdir(&self, folder: &str) -> Result<HttpReply> {
        self.post("/api/v1/fs/mkdir", &[], &json!({ "uri": folder }))
    }
}

pub fn file_name(uri: &str) -> &str {
    uri.rsplit('/').next().unwrap_or(uri)
}

/// Whether `uri` is `folder` or lies below it.
pub fn is_within(uri: &str, folder: &str) -> bool {
    uri.strip_prefix(folder)
        .is_some_and(|rest| rest.is_empty() || rest.starts_with('/') || folder.ends_with('/'))
}
