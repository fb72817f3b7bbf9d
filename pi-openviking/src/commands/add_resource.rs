//! The `add-resource` command has the server index a web page or a repository.

use anyhow::Result;
use pi_openviking::tools::add_resource::add_resource;
use shared::cli::Answer;

use super::{Context, SessionArg, words_or_stdin};

/// Have the server fetch a page or repository and index it for this project
#[derive(clap::Args)]
pub struct Args {
    /// An http:// or https:// address
    url: String,
    /// Why it matters, which guides its summary; `-` reads it from stdin
    #[arg(long, value_name = "TEXT")]
    reason: Option<String>,
    /// Return only once a search can find it
    #[arg(long)]
    wait: bool,
    #[command(flatten)]
    session: SessionArg,
}

impl Args {
    pub fn run(self, cx: &Context) -> Result<Answer> {
        let (caller, reason) = (self.session.caller(cx)?, words_or_stdin(self.reason.as_slice())?);
        cx.print_page(add_resource(&caller, &self.url, &reason, self.wait)?, None)
    }
}
