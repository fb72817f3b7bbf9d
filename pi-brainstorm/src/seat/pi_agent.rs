//! A seat whose user granted it tools beyond reading: a whole Pi agent, started for each turn.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use shared::Places;
use shared::process::{self, ProcessLimits};

use super::{ChatFailure, ChatReply, ChatRequest, ChatUsage, Remedy, bridge, fit, message, project};
use crate::config::READING_TOOLS;

/// Pi's event stream repeats the prompt and every tool result several times.
const LARGEST_STREAM: usize = 256 << 20;
/// Pi lets a model write only what is left of its window after the prompt and this many tokens.
pub(super) const PI_RESERVE: usize = 4096;
/// `seat.ts` ends the agent with this reason, rather than pay for a call that has no room to answer.
const WINDOW_FULL: &str =
    "the prompt and the seat's tool calls left no room in its context window for an answer";

/// Pi counts a token for every 3.5 characters, which is more than we do where there is much white space.
pub(super) fn counted_by_pi(text: &str) -> usize {
    text.len() * 2 / 7
}

/// The output of one of the agent's tools, and the tokens that are left for it and all later ones.
#[derive(Serialize, Deserialize)]
pub struct ToolOutput {
    pub text: String,
    pub room: usize,
}

impl ToolOutput {
    /// The text within half of the room, and the room that is left after it.
    pub fn fitted(&self) -> Self {
        let cost = |text: &str| fit::tokens(text).max(counted_by_pi(text));
        let mut text = fit::NO_ROOM.to_owned();
        if self.room >= fit::SMALLEST_READING {
            let share = self.room / 2;
            let limits = std::iter::successors(Some(share), |limit| Some(limit * 3 / 4));
            let mut ever_shorter = limits.map(|limit| fit::shorten(&self.text, limit));
            text = ever_shorter.find(|text| cost(text) <= share).unwrap_or_default();
        }
        Self { room: self.room.saturating_sub(cost(&text)), text }
    }
}

pub(super) struct PiAgent {
    pub model: String,
    /// With commas between.
    pub tools: String,
    pub window: Option<usize>,
    pub output_limit: Option<usize>,
    pub places: Places,
}

fn lines(events: &[u8]) -> impl Iterator<Item = &[u8]> {
    events.split(|&byte| byte == b'\n')
}

/// What the last assistant message among Pi's `events` comes to. All of them are billed.
pub fn last_answer(events: &[u8], usage: &mut ChatUsage) -> Option<Result<ChatReply, ChatFailure>> {
    let lines = lines(events).filter(|line| line.starts_with(br#"{"type":"message_end""#));
    let answers = lines.filter_map(|line| match serde_json::from_slice::<Value>(line) {
        Ok(event) => (event["message"]["role"] == "assistant").then(|| {
            *usage = usage.plus(message::bill(&event["message"]));
            let too_long = event["message"]["errorMessage"] == WINDOW_FULL
                || matches!(message::remedy(&event, 0), Remedy::Shorten { .. });
            // Pi's agent has already retried all else that can be retried.
            message::outcome(
                &event["message"],
                if too_long { Remedy::Shorten { read: 0 } } else { Remedy::None },
            )
        }),
        // To pass over it would make an earlier remark the answer.
        Err(error) => {
            Some(Err(ChatFailure::new(format!("Pi's answer could not be read: {error}"), Remedy::None)))
        }
    });
    answers.last()
}

impl PiAgent {
    pub(super) fn call(
        &self,
        request: &ChatRequest,
        usage: &mut ChatUsage,
    ) -> Result<ChatReply, ChatFailure> {
        let output_limit = self.output_limit.map(|limit| request.output_limit(limit));
        let finished = self
            .run(request, output_limit)
            .map_err(|error| ChatFailure::new(format!("{error:#}"), Remedy::None))?;
        let answer = last_answer(&finished.stdout, usage).filter(|_| finished.success());
        let answer = answer.unwrap_or_else(|| Err(ChatFailure::new(finished.describe(), Remedy::None)));
        // To start again would repeat what its tools have done.
        let has_acted =
            lines(&finished.stdout).any(|line| line.starts_with(br#"{"type":"tool_execution_start""#));
        answer.map_err(|failure| ChatFailure {
            remedy: if has_acted { Remedy::None } else { failure.remedy },
            output_limit: output_limit.unwrap_or(0),
            ..failure
        })
    }

    fn run(&self, request: &ChatRequest, output_limit: Option<usize>) -> anyhow::Result<process::Finished> {
        let scratch = tempfile::tempdir()?;
        let role = scratch.path().join("role.md");
        std::fs::write(&role, request.system)?;
        let mut command = bridge::headless_pi(&self.places, scratch.path())?;
        command.args(["-p", "--mode", "json", "--model", &self.model, "-t", &self.tools]);
        command.args(["--append-system-prompt", "", "--system-prompt"]).arg(role);
        if !self.tools.contains("mcp__") {
            command.arg("--no-mcp");
        }
        // `seat.ts` puts our confined tools in the place of Pi's, and keeps the agent within these limits.
        let confined = json!({
            "binary": std::env::current_exe()?, "tools": READING_TOOLS.map(project::declaration),
            "contextWindow": self.window, "maxTokens": output_limit,
            "readUntil": request.estimate("").input as usize + request.room,
            "stopAt": self.window.map(|window| window.saturating_sub(PI_RESERVE + request.for_answer / 2)),
            "stopReason": WINDOW_FULL,
        });
        command.env(bridge::TOOLS_VARIABLE, confined.to_string());
        process::run(
            &mut command,
            request.prompt.as_bytes(),
            ProcessLimits { deadline: request.time_left(), output: LARGEST_STREAM },
        )
    }
}
