//! A seat whose user granted it tools beyond reading: a whole Pi agent, started for each turn.

use serde_json::{Value, json};
use shared::Places;
use shared::process::{self, Limits};

use super::{Failure, Remedy, Reply, Request, Usage, bridge, message, project};
use crate::config::READING_TOOLS;

/// Pi's event stream repeats the prompt and every tool result several times.
const LARGEST_STREAM: usize = 256 << 20;

pub(super) struct Agent {
    pub model: String,
    /// With commas between.
    pub tools: String,
    pub places: Places,
}

/// What the last assistant message among Pi's `events` comes to. All of them are billed.
pub fn last_answer(events: &[u8], usage: &mut Usage) -> Option<Result<Reply, Failure>> {
    let lines =
        events.split(|&byte| byte == b'\n').filter(|line| line.starts_with(br#"{"type":"message_end""#));
    let answers = lines.filter_map(|line| match serde_json::from_slice::<Value>(line) {
        Ok(event) => (event["message"]["role"] == "assistant").then(|| {
            *usage = usage.plus(message::bill(&event["message"]));
            // Pi's agent has already retried what can be retried.
            message::outcome(&event["message"], Remedy::None)
        }),
        // To pass over it would make an earlier remark the answer.
        Err(error) => {
            Some(Err(Failure::new(format!("Pi's answer could not be read: {error}"), Remedy::None)))
        }
    });
    answers.last()
}

impl Agent {
    pub(super) fn call(&self, request: &Request, usage: &mut Usage) -> Result<Reply, Failure> {
        let finished = self.run(request).map_err(|error| Failure::new(format!("{error:#}"), Remedy::None))?;
        let answer = last_answer(&finished.stdout, usage).filter(|_| finished.success());
        answer.unwrap_or_else(|| Err(Failure::new(finished.describe(), Remedy::None)))
    }

    fn run(&self, request: &Request) -> anyhow::Result<process::Finished> {
        let scratch = tempfile::tempdir()?;
        let role = scratch.path().join("role.md");
        std::fs::write(&role, request.system)?;
        let mut command = bridge::headless_pi(&self.places, scratch.path())?;
        command.args(["-p", "--mode", "json", "--model", &self.model, "-t", &self.tools]);
        command.args(["--append-system-prompt", "", "--system-prompt"]).arg(role);
        if !self.tools.contains("mcp__") {
            command.arg("--no-mcp");
        }
        // `seat.ts` puts our confined tools in the place of Pi's.
        let confined =
            json!({ "binary": std::env::current_exe()?, "tools": READING_TOOLS.map(project::declaration) });
        command.env(bridge::TOOLS_VARIABLE, confined.to_string());
        process::run(
            &mut command,
            request.prompt.as_bytes(),
            Limits { deadline: request.time_left(), output: LARGEST_STREAM },
        )
    }
}
