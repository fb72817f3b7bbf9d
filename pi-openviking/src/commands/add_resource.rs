use anyhow::Result;
use pi_openviking::openviking::managed_server;
use pi_openviking::tools::pagination::Page;
use shared::cli::Answer;
use shared::{Observer, Problem};

use super::Context;
use super::memory::{SessionArg, report, words_or_stdin};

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
    whose: SessionArg,
}

impl Args {
    pub fn run(self, cx: &Context) -> Result<Answer> {
        let (env, reason) = (cx.env()?, words_or_stdin(self.reason.as_slice())?);
        // The server's chat model summarises the resource. It is stored without that too.
        if let Err(error) = managed_server::renew_login(&env) {
            cx.ui.warn(&Problem::describe(&error).with_hint());
        }
        let added = self.whose.memory(&env)?.add_resource(&self.url, &reason, self.wait)?;
        let later = if self.wait { "" } else { "\nThe server indexes it in the background." };
        report(cx, &added, &Page::whole(format!("Added: {}{later}", added.uri)))?;
        Ok(Answer::Yes)
    }
}
