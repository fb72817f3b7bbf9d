//! The `mcp` command serves the `viking_*` tools to any MCP client.

use anyhow::Result;
use pi_openviking::agents::LastTurn;
use pi_openviking::background::detached;
use pi_openviking::config::Env;
use pi_openviking::session::Agent;
use shared::cli::Answer;
use shared::observer::Silent;
use shared::tool_table::{CallerSession, ToolContext, ToolDefinition, ToolTable};

use super::Context;

/// Serve the tools that Pi's model has to an MCP client, on stdin and stdout
#[derive(clap::Args)]
pub struct Args {
    /// The connected agent that calls, whose hooks say which session a call is from
    #[arg(long, value_parser = super::connect::other_agent())]
    agent: Option<Agent>,
}

impl Args {
    pub fn run(self, cx: &Context) -> Result<Answer> {
        // Broken settings are reported by each call, where a model can read it.
        let conditions: &[&str] = if cx.env().is_ok_and(|env| env.has_server()) { &["server"] } else { &[] };
        let without_pi = |tool: ToolDefinition| {
            let (log, changes, handler) = (cx.log.clone(), !tool.read_only, tool.handler);
            let run = move |context: &ToolContext, arguments| {
                let env = Env::load(context.places, log.clone(), &Silent)?;
                // Two sessions in one folder cannot be told apart, so a guess must not decide whose memory is used.
                let agent = self.agent.filter(|_| !env.isolates_sessions());
                let session: CallerSession =
                    agent.map(|agent| LastTurn::session(context.places, agent)).unwrap_or_default();
                detached::fetch_first(&env, None);
                let reply = handler(&ToolContext { session: &session, ..*context }, arguments)?;
                detached::copy_later(&env, None, changes);
                Ok(reply)
            };
            ToolDefinition { handler: Box::new(run), ..tool }
        };
        let tools = pi_openviking::tools::table(&cx.log).0.into_iter().map(without_pi).collect();
        shared_mcp::serve("pi-openviking", ToolTable(tools), conditions, cx.places).map(|()| Answer::Yes)
    }
}
