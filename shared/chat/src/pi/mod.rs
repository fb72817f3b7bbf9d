//! A model reached through Pi. Pi makes each call, while the caller's tools and the loop around them run here.

pub mod bridge;
pub mod connection;
pub mod message;
mod model;

use std::sync::Arc;
use std::time::Duration;

use serde_json::{Value, json};

pub use self::bridge::PiBridge;
pub use self::model::PiModel;
use crate::{ChatFailure, ChatRequest, ChatResult, ChatUsage, ModelSettings, Remedy, Route, RouteInfo, fit};

/// Pi lets a model write only what is left of its window after the prompt and this many tokens.
pub const PI_RESERVE: usize = 4096;
/// How many times a model may call tools before it is told to answer.
const TOOL_TURNS: usize = 12;
/// At the deadline Pi ends a call and returns the partial answer. We wait this much longer for that.
const GRACE: Duration = Duration::from_secs(5);

/// Pi's own token estimate: one for every 3.5 bytes. It exceeds ours for text with much white space.
pub fn counted_by_pi(text: &str) -> usize {
    text.len() * 2 / 7
}

/// Runs a tool, given its name and arguments. Both the answer and the error are text for the model.
pub type RunChatTool = Box<dyn Fn(&str, &Value) -> Result<String, String> + Send + Sync>;

pub struct PiRoute {
    bridge: Arc<PiBridge>,
    pub model: PiModel,
    /// The larger of the windows that Pi and the settings give the model.
    pub largest_window: Option<usize>,
    max_output_tokens: Option<usize>,
    tools: Option<(Vec<Value>, RunChatTool)>,
}

impl Route for PiRoute {
    fn info(&self) -> RouteInfo {
        RouteInfo {
            window: self.model.window(),
            is_unlisted: self.model.unlisted,
            takes_threads: true,
            input_price: self.model.input_price.filter(|&price| price > 0.0),
            ..RouteInfo::default()
        }
    }

    /// Calls the model, and again with the results of its tool calls, until it answers.
    fn call(&self, request: &ChatRequest, usage: &mut ChatUsage) -> ChatResult {
        let now = || jiff::Timestamp::now().as_millisecond();
        let mut tools = self.tools.as_ref().filter(|(declared, _)| request.tools && !declared.is_empty());
        let asked = |prompt: &str| json!({ "role": "user", "content": prompt, "timestamp": now() });
        let earlier =
            request.earlier.iter().flat_map(|(prompt, answer)| [asked(prompt), self.answered(answer, now())]);
        let mut messages: Vec<Value> = earlier.chain([asked(request.prompt)]).collect();
        let declaration_tokens = fit::tokens(&json!(tools.map_or(&[][..], |tools| &tools.0)).to_string());
        let prompt_tokens = request.input_tokens() + declaration_tokens;
        let mut tool_tokens = 0;
        // Providers route by the session id, which keeps their cache warm between calls.
        let session = request.thread_id.map_or_else(|| format!("{:032x}", fastrand::u128(..)), str::to_owned);
        for turn in 0..TOOL_TURNS + 2 {
            let mut context = json!({ "systemPrompt": request.system, "messages": messages });
            if let Some((declared, _)) = tools {
                context["tools"] = json!(declared);
            }
            let limits = self.limits(&context, prompt_tokens + tool_tokens, request);
            let result = self.complete(&context, limits, &session, request, usage)?;
            let message = &result["message"];
            let calls: Vec<&Value> = message::parts(message, "toolCall").collect();
            if message["stopReason"] != "toolUse" || calls.is_empty() {
                let failure = match message::outcome(message, message::remedy(&result, tool_tokens)) {
                    Ok(reply) => return Ok(reply),
                    Err(failure) => failure,
                };
                let error = message["errorMessage"].as_str().unwrap_or_default().to_lowercase();
                let blames_tools = error.contains("tool") || error.contains("function calling");
                // Many local models take no tools, and can still answer without them.
                if turn == 0 && failure.remedy == Remedy::None && blames_tools && tools.take().is_some() {
                    continue;
                }
                let output_limit =
                    limits.map(|(output, _)| output).into_iter().chain(self.output_limit()).min();
                return Err(ChatFailure { output_limit: output_limit.unwrap_or(0), ..failure });
            }
            tool_tokens += fit::tokens(&message["content"].to_string());
            messages.push(message.clone());
            for (done, call) in calls.iter().enumerate() {
                let name = call["name"].as_str().unwrap_or_default();
                let room = request.tool_tokens.saturating_sub(declaration_tokens + tool_tokens);
                let output = match tools.filter(|tools| tools.0.iter().any(|tool| tool["name"] == name)) {
                    _ if turn >= TOOL_TURNS || room < fit::SMALLEST_TOOL_OUTPUT => Err(fit::NO_ROOM.into()),
                    Some((_, run)) => run(name, &call["arguments"]),
                    None => Err(format!("There is no tool named {name}.")),
                };
                let (failed, share) = (output.is_err(), room / (calls.len() - done + 1));
                let text = output.map_or_else(|why| why, |text| fit::shorten(&text, share));
                tool_tokens += fit::tokens(&text);
                messages.push(json!({
                    "role": "toolResult", "toolCallId": call["id"], "toolName": name,
                    "content": [{ "type": "text", "text": text }], "isError": failed, "timestamp": now(),
                }));
            }
        }
        Err(ChatFailure::permanent("it kept calling tools and gave no answer"))
    }
}

impl PiRoute {
    pub fn new(bridge: Arc<PiBridge>, model: PiModel, settings: &ModelSettings) -> Self {
        let largest_window = model.window().max(settings.context_window);
        Self { bridge, model, largest_window, max_output_tokens: settings.max_output_tokens, tools: None }
    }

    /// Offers the model tools, each declared as `{name, description, parameters}`.
    pub fn with_tools(self, declarations: Vec<Value>, run: RunChatTool) -> Self {
        Self { tools: Some((declarations, run)), ..self }
    }

    /// An earlier answer, as one of Pi's messages. Its usage is zero, so that Pi measures the text itself.
    fn answered(&self, text: &str, timestamp: i64) -> Value {
        let cost = json!({ "input": 0, "output": 0, "cacheRead": 0, "cacheWrite": 0, "total": 0 });
        json!({
            "role": "assistant", "content": [{ "type": "text", "text": text }], "stopReason": "stop",
            "api": self.model.api, "provider": self.model.provider, "model": self.model.id, "timestamp": timestamp,
            "usage": { "input": 0, "output": 0, "cacheRead": 0, "cacheWrite": 0, "totalTokens": 0, "cost": cost },
        })
    }

    /// The lower of the output limits that Pi and the settings give the model.
    pub fn output_limit(&self) -> Option<usize> {
        self.max_output_tokens.into_iter().chain(self.model.output_limit()).min()
    }

    /// The output limit and the window to tell Pi, for a context of `tokens` by our estimate.
    ///
    /// The context has been fitted to leave room for the answer. Pi would take its reserve out of that room, and
    /// allow a small model one token. So we tell Pi a window that holds the reserve too, and set the limit.
    fn limits(&self, context: &Value, tokens: usize, request: &ChatRequest) -> Option<(usize, usize)> {
        let window = request.narrowed_window.or(self.largest_window)?;
        // An eighth of the room is kept back, in case the provider counts more tokens than we do.
        let output = (window.saturating_sub(tokens) / 8 * 7).max(window / 8);
        let counted = tokens.max(counted_by_pi(&context.to_string()));
        Some((output, window.max(output.saturating_add(counted + PI_RESERVE))))
    }

    /// Has Pi make one call, and adds what it cost to `usage`.
    fn complete(
        &self,
        context: &Value,
        limits: Option<(usize, usize)>,
        session: &str,
        request: &ChatRequest,
        usage: &mut ChatUsage,
    ) -> Result<Value, ChatFailure> {
        let max_tokens =
            self.max_output_tokens.map(|most| limits.map_or(most, |(output, _)| most.min(output)));
        let most = self.model.output_limit().unwrap_or(usize::MAX);
        let call = json!({
            "op": "complete", "model": self.model.with_thinking(), "context": context, "sessionId": session,
            "thinking": self.model.thinking.as_deref().unwrap_or("medium"), "maxTokens": max_tokens,
            "limits": limits.map(|(output, window)| json!({ "maxTokens": output.min(most), "contextWindow": window })),
            "timeoutMs": request.time_left().as_millis() as u64 + 2,
        });
        let result = self.bridge.request(call, request.time_left() + GRACE)?;
        let counted = message::usage_of(&result["message"]);
        *usage = usage.plus(counted);
        if let Some(thinking) = message::uncounted_thinking(&result["message"], self.model.price) {
            *usage = usage.plus(thinking);
            self.bridge.add_usage(&self.model.provider, &self.model.id, thinking);
        }
        // The name that the user gave to the provider is the only sign of Ollama that Pi passes on.
        let is_ollama = self.model.provider.to_lowercase().contains("ollama");
        if is_ollama && shared::ollama::looks_cut(request.input_tokens() as u64, counted.input) {
            return Err(ChatFailure::cut_by_ollama());
        }
        Ok(result)
    }
}
