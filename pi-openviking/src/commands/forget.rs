//! The `forget` command deletes a memory or a resource.

use anyhow::Result;
use pi_openviking::tools::forget::forget;
use shared::cli::Answer;

use super::{Context, SessionArg, words_or_stdin};

/// Delete a memory or a resource of this project, or a preference. The raw record stays
#[derive(clap::Args)]
pub struct Args {
    /// Its viking:// URI
    uri: Option<String>,
    /// Without a URI: delete the memory that has this text; `-` reads it from stdin
    #[arg(long, value_name = "TEXT")]
    query: Option<String>,
    #[command(flatten)]
    session: SessionArg,
}

impl Args {
    pub fn run(self, cx: &Context) -> Result<Answer> {
        let (caller, query) = (self.session.caller(cx)?, words_or_stdin(self.query.as_slice())?);
        let report = forget(&caller, self.uri.as_deref(), &query)?;
        let forgot_any = report.fields["forgotten"].get(0).is_some();
        cx.print_page(report, None)?;
        Ok(forgot_any.into())
    }
}
