//! The `browse` command lists a folder of the memory.

use anyhow::Result;
use pi_openviking::tools::browse::browse;
use shared::cli::Answer;

use super::{Context, PageArgs, SessionArg};

/// List a folder of the memory, or describe one file
#[derive(clap::Args)]
pub struct Args {
    /// A viking:// URI [default: the folders that this project uses]
    uri: Option<String>,
    /// Describe it instead of listing it
    #[arg(long)]
    stat: bool,
    #[command(flatten)]
    session: SessionArg,
    #[command(flatten)]
    paging: PageArgs,
}

impl Args {
    pub fn run(self, cx: &Context) -> Result<Answer> {
        cx.print_page(browse(&self.session.caller(cx)?, self.uri.as_deref(), self.stat)?, self.paging.page())
    }
}
