//! The hidden `guard` command checks a tool call for a `viking://` URI used as a file.

use anyhow::Result;
use pi_openviking::tools::guard;
use serde_json::json;
use shared::cli::{Answer, read_stdin};

use super::Context;

/// For the extension: say whether a tool call, whose input is on stdin, takes a viking:// URI for a file
#[derive(clap::Args)]
pub struct Args {
    tool: String,
}

impl Args {
    pub fn run(self, cx: &Context) -> Result<Answer> {
        let input = serde_json::from_str(&read_stdin()?).unwrap_or_default();
        cx.ui.report(&json!({ "objection": guard::objection(&self.tool, &input) }), |_| String::new())?;
        Ok(Answer::Yes)
    }
}
