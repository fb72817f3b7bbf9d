//! The `read` command prints a memory, a resource, an archive or a past turn.

use std::path::PathBuf;

use anyhow::Result;
use pi_openviking::memory::DetailLevel;
use pi_openviking::tools::read::read;
use shared::cli::Answer;

use super::{Context, PageArgs, SessionArg};

/// Read a memory, a resource, an archive or the turns around a hit in a past session, with credentials masked
#[derive(clap::Args)]
pub struct Args {
    /// A viking:// URI, or the id of an archive (arc_…); `arc_list` names the archives
    uri: String,
    /// How much of a resource to give
    #[arg(long, value_enum, default_value = "full")]
    level: DetailLevel,
    /// The Pi session file that an archive is of [default: this project's latest]
    #[arg(long)]
    file: Option<PathBuf>,
    /// The entry that ends the current branch [default: the last]
    #[arg(long, value_name = "ID")]
    leaf: Option<String>,
    #[command(flatten)]
    session: SessionArg,
    #[command(flatten)]
    paging: PageArgs,
}

impl Args {
    pub fn run(self, cx: &Context) -> Result<Answer> {
        let caller = self.session.caller(cx)?;
        cx.print_page(
            read(&caller, &self.uri, self.level, self.file.as_deref(), self.leaf)?,
            self.paging.page(),
        )
    }
}
