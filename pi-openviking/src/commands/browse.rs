use anyhow::Result;
use pi_openviking::openviking::client::RemoteFile;
use serde_json::json;
use shared::cli::Answer;

use super::Context;
use super::memory::{PageArgs, SessionArg};

/// List a folder of the memory, or describe one file
#[derive(clap::Args)]
pub struct Args {
    /// A viking:// URI [default: the folders that this project uses]
    uri: Option<String>,
    /// Describe it instead of listing it
    #[arg(long)]
    stat: bool,
    #[command(flatten)]
    whose: SessionArg,
    #[command(flatten)]
    paging: PageArgs,
}

impl Args {
    pub fn run(self, cx: &Context) -> Result<Answer> {
        let env = cx.env()?;
        let (memory, uri) = (self.whose.memory(&env)?, self.uri.as_deref());
        let nodes =
            if self.stat { vec![memory.stat(uri.unwrap_or("viking://"))?] } else { memory.list(uri)? };
        let line = |node: &RemoteFile| {
            let size = format!("  {} bytes  {}", node.size, node.mod_time);
            format!("{}{}", node.uri.trim_end_matches('/'), if node.is_dir { "/" } else { &size })
        };
        let lines: Vec<_> = nodes.iter().map(line).collect();
        let text = if lines.is_empty() { "It is empty.".into() } else { lines.join("\n") };
        self.paging.report(cx, &json!({ "entries": nodes }), text)?;
        Ok(Answer::Yes)
    }
}
