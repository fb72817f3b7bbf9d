//! The `remember` command stores a fact.

use anyhow::Result;
use pi_openviking::tools::remember::{DEFAULT_CATEGORY, remember};
use shared::cli::Answer;

use super::{Context, SessionArg, words_or_stdin};

/// Store a fact for later sessions of this repository
#[derive(clap::Args)]
pub struct Args {
    /// The fact; `-` reads it from stdin
    #[arg(required = true)]
    content: Vec<String>,
    /// A word for its kind. A `preference` is remembered for all your projects
    #[arg(long, default_value = DEFAULT_CATEGORY)]
    category: String,
    #[command(flatten)]
    session: SessionArg,
}

impl Args {
    pub fn run(self, cx: &Context) -> Result<Answer> {
        cx.print_page(
            remember(&self.session.caller(cx)?, &words_or_stdin(&self.content)?, &self.category)?,
            None,
        )
    }
}
