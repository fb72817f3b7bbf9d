//! The route of a seat that was granted tools beyond reading: a whole Pi agent, started for each answer.

use chat::pi::{PI_RESERVE, PiRoute, bridge, counted_by_pi, message};
use chat::{ChatFailure, ChatRequest, ChatResult, ChatUsage, Remedy, Route, RouteInfo, fit};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use shared::Places;
use shared::process::{self, ProcessLimits};

use super::{TOOL_NAME, project_view};
use crate::config::{Participant, READING_TOOLS};

const AGENT_EXTENSION: &str = include_str!("../../extension/agent.ts");
/// Pi's event stream repeats the prompt and every tool result several times.
const LARGEST_STREAM: usize = 256 << 20;
/// Beside Pi's reserve, the agent needs room for its tools, a short prompt and an answer.
const SMALLEST_WINDOW: usize = PI_RESERVE + 3072;
/// `agent.ts` ends the agent with this reason, rather than pay for a call that has no room to answer.
const WINDOW_FULL: &str =
    "the prompt and the seat's tool calls left no room in its context window for an answer";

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
        if self.room >= fit::SMALLEST_TOOL_OUTPUT {
            let share = self.room / 2;
            let limits = std::iter::successors(Some(share), |limit| Some(limit * 3 / 4));
            let mut candidates = limits.map(|limit| fit::shorten(&self.text, limit));
            text = candidates.find(|text| cost(text) <= share).unwrap_or_default();
        }
        Self { room: self.room.saturating_sub(cost(&text)), text }
    }
}

pub(super) struct PiAgent {
    /// The route for a prompt that allows no tools.
    direct: PiRoute,
    /// The names of the granted tools, separated by commas.
    tools: String,
    places: Places,
}

fn lines(events: &[u8]) -> impl Iterator<Item = &[u8]> {
    events.split(|&byte| byte == b'\n')
}

/// The last assistant message among Pi's `events`, as a reply or a failure. All of them count in `usage`.
pub fn last_answer(events: &[u8], price: Option<f64>, usage: &mut ChatUsage) -> Option<ChatResult> {
    let lines = lines(events).filter(|line| line.starts_with(br#"{"type":"message_end""#));
    let answers = lines.filter_map(|line| match serde_json::from_slice::<Value>(line) {
        Ok(event) => (event["message"]["role"] == "assistant").then(|| {
            let thinking = message::uncounted_thinking(&event["message"], price).unwrap_or_default();
            *usage = usage.plus(message::usage_of(&event["message"])).plus(thinking);
            let too_long = event["message"]["errorMessage"] == WINDOW_FULL
                || matches!(message::remedy(&event, 0), Remedy::Shorten { .. });
            // Pi's agent has already retried all else that can be retried.
            let remedy = if too_long { Remedy::Shorten { tool_tokens: 0 } } else { Remedy::None };
            message::outcome(&event["message"], remedy)
        }),
        // Skipping an unreadable message would make an earlier remark the answer.
        Err(error) => Some(Err(ChatFailure::permanent(format!("Pi's answer could not be read: {error}")))),
    });
    answers.last()
}

impl Route for PiAgent {
    fn info(&self) -> RouteInfo {
        // The agent makes its own calls, so we cannot lift Pi's reserve as a direct call does.
        RouteInfo { reserved_tokens: PI_RESERVE, takes_threads: false, ..self.direct.info() }
    }

    fn call(&self, request: &ChatRequest, usage: &mut ChatUsage) -> ChatResult {
        if !request.tools {
            return self.direct.call(request, usage);
        }
        let output_limit = self.direct.output_limit().map(|limit| request.output_limit(limit));
        let finished =
            self.run(request, output_limit).map_err(|error| ChatFailure::permanent(format!("{error:#}")))?;
        let answer =
            last_answer(&finished.stdout, self.direct.model.price, usage).filter(|_| finished.success());
        let answer = answer.unwrap_or_else(|| Err(ChatFailure::permanent(finished.describe())));
        // A retry would repeat the side effects of the agent's tools.
        let has_acted =
            lines(&finished.stdout).any(|line| line.starts_with(br#"{"type":"tool_execution_start""#));
        answer.map_err(|failure| ChatFailure {
            remedy: if has_acted { Remedy::None } else { failure.remedy },
            output_limit: output_limit.unwrap_or(0),
            ..failure
        })
    }
}

impl PiAgent {
    pub fn new(direct: PiRoute, tools: &[&str], who: &Participant, places: &Places) -> Result<Self, String> {
        bridge::find_pi(TOOL_NAME, places)?;
        let windows = [direct.model.window(), who.access.settings.context_window];
        if windows.into_iter().flatten().any(|window| window < SMALLEST_WINDOW) {
            return Err(format!(
                "Pi's agent needs a context window of {SMALLEST_WINDOW} tokens to answer; give this seat only the reading tools"
            ));
        }
        Ok(Self { direct, tools: tools.join(","), places: places.clone() })
    }

    fn run(&self, request: &ChatRequest, output_limit: Option<usize>) -> anyhow::Result<process::Finished> {
        let scratch = tempfile::tempdir()?;
        let role = scratch.path().join("role.md");
        std::fs::write(&role, request.system)?;
        let (model, window) = (self.direct.model.with_thinking(), self.direct.largest_window);
        let mut command = bridge::headless_pi(TOOL_NAME, &self.places, AGENT_EXTENSION, scratch.path())?;
        command.args(["-p", "--mode", "json", "--model", &model, "-t", &self.tools]);
        command.args(["--append-system-prompt", "", "--system-prompt"]).arg(role);
        if !self.tools.contains("mcp__") {
            command.arg("--no-mcp");
        }
        // `agent.ts` puts our confined tools in the place of Pi's, and keeps the agent within these limits.
        let confined = json!({
            "binary": std::env::current_exe()?, "tools": READING_TOOLS.map(project_view::declaration),
            "contextWindow": window, "maxTokens": output_limit,
            "readUntil": request.input_tokens() + request.tool_tokens,
            "stopAt": window.map(|window| window.saturating_sub(PI_RESERVE + request.answer_tokens / 2)),
            "stopReason": WINDOW_FULL,
        });
        command.env("PI_BRAINSTORM_SEAT_TOOLS", confined.to_string());
        let limits = ProcessLimits { deadline: request.time_left(), output: LARGEST_STREAM };
        process::run(&mut command, request.prompt.as_bytes(), limits)
    }
}
