//! The hidden `hook` command, which `connect` registers with another agent. `main` makes it always exit with 0.

use anyhow::Result;
use pi_openviking::agents::answer_hook;
use pi_openviking::session::Agent;
use shared::cli::{Answer, read_stdin};

use super::Context;

/// For another agent: answer the hook whose input is JSON on stdin
#[derive(clap::Args)]
#[command(hide = true)]
pub struct Args {
    #[arg(value_parser = super::connect::other_agent())]
    agent: Agent,
}

impl Args {
    pub fn run(self, cx: &Context) -> Result<Answer> {
        let answer =
            read_stdin().and_then(|input| answer_hook(cx.places, cx.log.clone(), self.agent, &input));
        match &answer {
            Ok(None) => {}
            Ok(Some(json)) => cx.ui.raw(format!("{json}\n").as_bytes())?,
            // Gemini CLI would take the error on stderr for the answer if stdout were empty.
            Err(_) => cx.ui.raw(b"{}\n")?,
        }
        answer.map(|_| Answer::Yes)
    }
}
