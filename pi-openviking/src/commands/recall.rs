//! The `recall` command prints the text that is injected for a prompt.

use anyhow::Result;
use pi_openviking::background::detached;
use pi_openviking::memory::recall::{self, RecallRequest, Urgency};
use pi_openviking::tools::Caller;
use serde_json::json;
use shared::Observer;
use shared::cli::{Answer, read_stdin};

use super::{Context, SessionArg, words_or_stdin};

/// Print exactly what would be injected for a prompt
#[derive(clap::Args)]
pub struct Args {
    /// The prompt; `-` reads it from stdin
    #[arg(required_unless_present_any = ["profile", "request"])]
    prompt: Vec<String>,
    /// Print the brief that a session starts with
    #[arg(long, conflicts_with = "prompt")]
    profile: bool,
    #[command(flatten)]
    session: SessionArg,
    /// For the extension: read the request as JSON from stdin
    #[arg(long, hide = true)]
    request: bool,
}

impl Args {
    pub fn run(self, cx: &Context) -> Result<Answer> {
        let (env, request) = if self.request {
            (cx.env()?, serde_json::from_str(&read_stdin()?)?)
        } else {
            let Caller { env, session, .. } = self.session.caller(cx)?;
            let prompt = words_or_stdin(&self.prompt)?;
            let (session_id, session_file) = (session.id, session.file);
            (
                env,
                RecallRequest {
                    prompt,
                    session_id,
                    session_file,
                    urgency: Urgency::Patient,
                    ..Default::default()
                },
            )
        };
        let build = if self.profile { recall::brief } else { recall::for_prompt };
        let recalled = build(&env, &request, cx.ui)?;
        if !self.request && !self.profile {
            detached::copy_later(&env, request.session_id.as_deref(), false);
        }
        if let Some(miss) = recalled.miss.as_ref().filter(|_| !self.request) {
            cx.ui.warn(&miss.with_hint());
        }
        let mut fields = json!(recalled);
        // This tells the extension that the user has turned it off, altogether or for this folder.
        fields["inactive"] = env.inactive_in(&cx.places.project).is_some().into();
        fields["hasServer"] = request.has_server(&env).into();
        cx.ui.report(&fields, |_| recalled.block.clone().unwrap_or_default())?;
        Ok(recalled.block.is_some().into())
    }
}
