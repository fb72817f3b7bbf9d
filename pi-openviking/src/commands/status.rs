//! The `status` command shows the state of the connection, the recording and the memory.

use std::path::PathBuf;

use anyhow::Result;
use pi_openviking::session::{Leaf, discovery, lookup};
use pi_openviking::status::{StatusSubject, VikingStatus, rows};
use shared::cli::Answer;

use super::{Context, table};

/// Show how memory and learning stand, and how much of a session the server holds
#[derive(clap::Args)]
pub struct Args {
    /// A session's file or id [default: this project's latest]
    #[arg(value_name = "SESSION")]
    file: Option<PathBuf>,
    /// The entry that ends the current branch [default: the last]
    #[arg(long, value_name = "ID")]
    leaf: Option<String>,
    /// The session is that of a running Pi, which may have no file yet, or keep none
    #[arg(long, hide = true)]
    live: bool,
}

impl Args {
    pub fn run(self, cx: &Context) -> Result<Answer> {
        let locate = |file: PathBuf| {
            if self.live { Ok(cx.places.resolve(file)) } else { lookup::file(cx.places, &file) }
        };
        let subject = match (self.file.map(locate).transpose()?, self.live) {
            (None, true) => StatusSubject::InMemory,
            (Some(file), true) if !file.exists() => StatusSubject::Unwritten,
            (Some(file), true) => StatusSubject::File(file, Leaf::Reported(self.leaf)),
            (file, false) => match file.or_else(|| discovery::latest(cx.places)) {
                Some(file) => StatusSubject::File(file, self.leaf.map_or(Leaf::Last, Leaf::Named)),
                None => StatusSubject::None,
            },
        };
        let status = VikingStatus::gather(&cx.env()?, &subject)?;
        cx.print(&status, &table(&rows::status_rows(&status, cx.places)))?;
        Ok(status.is_well().into())
    }
}
