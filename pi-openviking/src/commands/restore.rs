use std::path::PathBuf;

use anyhow::Result;
use pi_openviking::record::Record;
use pi_openviking::remote::{CONNECT_DEADLINE, Server};
use pi_openviking::restore::restore;
use serde_json::json;
use shared::cli::Answer;
use shared::files::{self, Care};
use shared::{Observer, Problem};

use super::Context;
use super::sync::entries;

/// Rebuild a session file from the server, for Pi to resume
#[derive(clap::Args)]
pub struct Args {
    /// The session's id, which is also the end of its file's name
    session_id: String,
    /// The file to write
    #[arg(long, short, value_name = "FILE")]
    output: PathBuf,
    /// Replace that file if it exists
    #[arg(long)]
    force: bool,
}

impl Args {
    pub fn run(self, cx: &Context) -> Result<Answer> {
        let (env, output) = (cx.env()?, cx.places.resolve(&self.output));
        let shown = cx.places.show(&output);
        let require_free =
            || match output.symlink_metadata() {
                Ok(_) if !self.force => Err(Problem::new("exists", format!("{shown} exists"))
                    .hint("name another file, or add --force")),
                _ => Ok(()),
            };
        require_free()?;
        let record = Record::open(&env, &Server::connect(&env, CONNECT_DEADLINE)?, &self.session_id)?;
        let restored = restore(&record, &cx.places.project, cx.ui)?;
        require_free()?;
        files::write_atomic(&output, restored.text.as_bytes(), Care::Secret)?;

        restored.gaps.iter().take(20).for_each(|gap| cx.ui.warn(gap));
        if !restored.has_own_header {
            cx.ui.warn("the server has no header for this session, so its folder is now this project");
        }
        let is_complete = restored.gaps.is_empty();
        let report = json!({
            "sessionId": self.session_id, "output": output, "entries": restored.entries,
            "complete": is_complete, "ownHeader": restored.has_own_header, "gaps": restored.gaps,
        });
        let how = if is_complete { "" } else { ", but not the whole session" };
        let text = format!(
            "Restored {} to {shown}{how}.\nResume it with `pi --session {shown}`.",
            entries(restored.entries)
        );
        cx.ui.report(&report, |_| text)?;
        Ok(is_complete.into())
    }
}
