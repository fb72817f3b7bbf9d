//! Lists a folder of the memory, or describes one file.

use anyhow::Result;
use serde_json::json;

use super::{Caller, ToolReport};
use crate::openviking::client::RemoteFile;

pub fn browse(caller: &Caller, uri: Option<&str>, stat: bool) -> Result<ToolReport> {
    let memory = caller.memory()?;
    let files = if stat { vec![memory.stat(uri.unwrap_or("viking://"))?] } else { memory.list(uri)? };
    let line = |file: &RemoteFile| {
        let size = format!("  {} bytes  {}", file.size, file.mod_time);
        format!("{}{}", file.uri.trim_end_matches('/'), if file.is_dir { "/" } else { &size })
    };
    let lines: Vec<_> = files.iter().map(line).collect();
    let text = if lines.is_empty() { "It is empty.".into() } else { lines.join("\n") };
    Ok(ToolReport { fields: json!({ "entries": files }), text })
}
