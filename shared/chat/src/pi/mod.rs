//! A seat reached through Pi. Pi makes each model call; the tools, and the loop around them, are ours.

use std::sync::Arc;
use std::time::Duration;

use serde_json::{Value, json};
use shared::Places;

use super::bridge::{PiBridge, PiModel, find_pi};
use super::message::{bill, outcome, parts, remedy};
use super::pi_agent::{PI_RESERVE, PiAgent, counted_by_pi};
use super::project::{self, ProjectView};
use super::{ChatFailure, ChatReply, ChatRequest, ChatUsage, Remedy, Route, fit, truncation};
use crate::config::{Participant, READING_TOOLS};

/// How often a seat may call tools before it is told to answer.
const TOOL_TURNS: usize = 12;
/// Pi ends a call at its deadline and hands over what it has; this is its time to do so.
const GRACE: Duration = Duration::from_secs(5);
/// What Pi's agent needs beside Pi's reserve, for its tools, a short prompt and an answer.
const SMALLEST_AGENT_WINDOW: usize = 3072;

struct PiRoute {
    bridge: Arc<PiBridge>,
    model: PiModel,
    /// The larger of the windows that Pi and the config give the model.
    largest_window: Option<usize>,
    max_output_tokens: Option<usize>,
    /// The declarations of its reading tools.
    tools: Vec<Value>,
    project: ProjectView,
    /// For a seat that was granted tools which only Pi's own agent can run.
    agent: Option<PiAgent>,
}

/// The way to the model that was found for a participant.
pub fn route(
    who: &Participant,
    bridge: &Arc<PiBridge>,
    model: PiModel,
    places: &Places,
) -> Result<Box<dyn Route>, String> {
    let mut tools = who.access.tools();
    // The meeting writes the record itself, and decides what a seat may read of it.
    tools.retain(|tool| !tool.starts_with("meeting_"));
    let (mut agent, largest_window) = (None, model.window().max(who.access.context_window));
    if !tools.iter().all(|tool| READING_TOOLS.contains(tool)) {
        find_pi(places)?;
        let needed = PI_RESERVE + SMALLEST_AGENT_WINDOW;
        if [model.window(), who.access.context_window].into_iter().flatten().any(|window| window < needed) {
            return Err(format!(
                "Pi's agent needs a context window of {needed} tokens to answer; give this seat only the reading tools"
            ));
        }
        agent = Some(PiAgent {
            model: model.with_thinking(),
            tools: tools.join(","),
            window: largest_window,
            output_limit: who.access.max_output_tokens.into_iter().chain(model.output_limit()).min(),
            places: places.clone(),
        });
    }
    Ok(Box::new(PiRoute {
        bridge: bridge.clone(),
        largest_window,
        max_output_tokens: who.access.max_output_tokens,
        tools: READING_TOOLS
            .into_iter()
            .filter(|tool| tools.contains(tool))
            .map(project::declaration)
            .collect(),
        project: ProjectView::new(places),
        model,
        agent,
    }))
}

impl Route for PiRoute {
    fn window(&self) -> Option<usize> {
        self.model.window()
    }

    /// An agent makes its own calls, so [`PiRoute::limits`] cannot lift Pi's reserve for it.
    fn reserved(&self) -> usize {
        if self.agent.is_some() { PI_RESERVE } else { 0 }
    }

    fn is_unlisted(&self) -> bool {
        self.model.unlisted
    }

    fn call(&self, request: &ChatRequest, usage: &mut ChatUsage) -> Result<ChatReply, ChatFailure> {
        match &self.agent {
            Some(agent) if request.tools => agent.call(request, usage),
            _ => self.converse(request, usage),
        }
    }
}

impl PiRoute {
    /// Calls the model, and again with what its tools found, until it answers.
    fn converse(&self, request: &ChatRequest, usage: &mut ChatUsage) -> Result<ChatReply, ChatFailure> {
        let now = || jiff::Timestamp::now().as_millisecond();
        let mut tools = if request.tools { &self.tools[..] } else { &[] };
        let mut messages = vec![json!({ "role": "user", "content": request.prompt, "timestamp": now() })];
        let declared = fit::tokens(&json!(tools).to_string());
        let room = request.room.saturating_sub(declared);
        let asked = fit::tokens(request.system) + fit::tokens(request.prompt) + declared;
        let mut read = 0;
        // Providers route by it, which keeps their cache warm between tool calls.
        let session = format!("{:032x}", fastrand::u128(..));
        for turn in 0..TOOL_TURNS + 2 {
            let mut context = json!({ "systemPrompt": request.system, "messages": messages });
            if !tools.is_empty() {
                context["tools"] = tools.into();
            }
            let limits = self.limits(&context, asked + read, request);
            let result = self.complete(&context, limits, &session, request)?;
            let message = &result["message"];
            let billed = bill(message);
            *usage = usage.plus(billed);
            // Pi passes on no sign of the server but the name that the user gave to its provider.
            let is_ollama = self.model.provider.to_lowercase().contains("ollama");
            if is_ollama && truncation::looks_cut(request.estimate("").input, billed.input) {
                return Err(truncation::failure());
            }
            let calls: Vec<&Value> = parts(message, "toolCall").collect();
            if message["stopReason"] != "toolUse" || calls.is_empty() {
                let remedy = remedy(&result, read);
                let error = message["errorMessage"].as_str().unwrap_or_default().to_lowercase();
                match outcome(message, remedy) {
                    // Many local models take no tools, and can still give an opinion.
                    Err(_)
                        if turn == 0
                            && !tools.is_empty()
                            && remedy == Remedy::None
                            && ["tool", "function calling"].iter().any(|word| error.contains(word)) =>
                    {
                        tools = &[];
                    }
                    Err(failure) => {
                        let all = [
                            limits.map(|(output, _)| output),
                            self.max_output_tokens,
                            self.model.output_limit(),
                        ];
                        return Err(ChatFailure {
                            output_limit: all.into_iter().flatten().min().unwrap_or(0),
                            ..failure
                        });
                    }
                    reply => return reply,
                }
                continue;
            }
            read += fit::tokens(&message["content"].to_string());
            messages.push(message.clone());
            for (done, call) in calls.iter().enumerate() {
                let name = call["name"].as_str().unwrap_or_default();
                let room = room.saturating_sub(read);
                let found = if turn >= TOOL_TURNS || room < fit::SMALLEST_READING {
                    Err(fit::NO_ROOM.into())
                } else if tools.iter().any(|tool| tool["name"] == name) {
                    self.project.look(name, &call["arguments"])
                } else {
                    Err(format!("There is no tool named {name}."))
                };
                let failed = found.is_err();
                let text =
                    found.map_or_else(|why| why, |text| fit::shorten(&text, room / (calls.len() - done + 1)));
                read += fit::tokens(&text);
                messages.push(json!({
                    "role": "toolResult", "toolCallId": call["id"], "toolName": name,
                    "content": [{ "type": "text", "text": text }], "isError": failed, "timestamp": now(),
                }));
            }
        }
        Err(ChatFailure::new("it kept calling tools and gave no answer", Remedy::None))
    }

    /// The output limit and the window to tell Pi, for a context of `tokens` by our estimate.
    ///
    /// The context has been fitted to leave room for the answer. Pi would take its reserve out of that room, and
    /// allow a small model one token. So it is told a window that holds the reserve too, and we set the limit.
    fn limits(&self, context: &Value, tokens: usize, request: &ChatRequest) -> Option<(usize, usize)> {
        let window = request.narrowed_window.or(self.largest_window)?;
        // An eighth of the room is kept back, in case the provider counts more tokens than we do.
        let output = (window.saturating_sub(tokens) / 8 * 7).max(window / 8);
        let counted = tokens.max(counted_by_pi(&context.to_string()));
        Some((output, window.max(output.saturating_add(counted + PI_RESERVE))))
    }

    fn complete(
        &self,
        context: &Value,
        limits: Option<(usize, usize)>,
        session: &str,
        request: &ChatRequest,
    ) -> Result<Value, ChatFailure> {
        let max_tokens =
            self.max_output_tokens.map(|most| limits.map_or(most, |(output, _)| most.min(output)));
        let call = json!({
            "op": "complete", "model": self.model.with_thinking(), "context": context, "sessionId": session,
            "thinking": self.model.thinking.as_deref().unwrap_or("medium"), "maxTokens": max_tokens,
            "limits": limits.map(|(output, window)| json!({ "maxTokens": output, "contextWindow": window })),
            "timeoutMs": request.time_left().as_millis() as u64 + 2,
        });
        self.bridge.request(call, request.time_left() + GRACE)
    }
}
