//! The `view` command serves the page for reading sessions and tending memory.

use std::io::{self, BufRead};

use anyhow::Result;
use pi_openviking::config::observation_log::without_observation;
use pi_openviking::history::session_list;
use pi_openviking::meaning;
use pi_openviking::view::{PageServer, Site};
use serde_json::json;
use shared::cli::Answer;
use shared::{Observer, Problem};

use super::Context;

/// Open a page in your browser to read and search past sessions, and to tend memory
#[derive(clap::Args)]
pub struct Args {
    /// A viking:// URI to open
    uri: Option<String>,
    /// Print the page's address, and open no browser
    #[arg(long)]
    no_open: bool,
    /// The port on 127.0.0.1 to listen on [default: any free one]
    #[arg(long, value_name = "N")]
    port: Option<u16>,
    /// For the extension: open the browser again for each line on stdin, and stop when that ends
    #[arg(long, hide = true)]
    attached: bool,
    /// Index every session for the page, as a background process
    #[arg(long, hide = true)]
    prepare: bool,
}

impl Args {
    pub fn run(self, cx: &Context) -> Result<Answer> {
        let env = cx.env()?;
        // Whoever has the address reads every project and changes pinned memories.
        let refusal =
            |it: Problem| it.hint("run it in a shell outside the agent, or type /viking view in Pi");
        cx.actor().check_is_user("open the page").map_err(refusal)?;
        if !env.config.enabled {
            env.check_active(&cx.places.project)?;
        }
        if self.prepare {
            shared::process::lower_priority();
            session_list::prepare_all(&env);
            meaning::start_embedding(&env, session_list::EVERYWHERE);
            return Ok(Answer::Yes);
        }
        let server = PageServer::listen(self.port.unwrap_or(0))?;
        let (gate, uri) = (server.gate.clone(), self.uri.as_deref());
        let url = gate.address(uri);
        cx.ui.report(&json!({ "url": url }), |_| url.clone())?;
        if !cx.ui.event(&json!({ "event": "listening", "url": url })) {
            cx.ui.info("The page is served until you press Ctrl-C. Its address is its password.");
        }
        let show = || {
            if !self.no_open && !gate.ticket_address(uri).is_ok_and(|once| open::that_detached(once).is_ok())
            {
                cx.ui.warn("no browser could be started, so open the address yourself");
            }
        };
        // Another process does the indexing, so that this one does not keep the memory that it takes.
        let indexing = shared::process::start_self(&cx.places.project, |command| {
            without_observation(command.args(["view", "--prepare"]))
        });
        show();
        let site = Site::new(env, indexing.ok());
        if self.attached {
            std::thread::spawn(move || server.serve(site));
            io::stdin().lock().lines().map_while(Result::ok).for_each(|_| show());
        } else {
            server.serve(site)?;
        }
        Ok(Answer::Yes)
    }
}
