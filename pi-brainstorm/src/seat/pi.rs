//! A seat reached through Pi. Pi makes each model call; the tools, and the loop around them, are ours.

use std::sync::Arc;
use std::time::Duration;

use serde_json::{Value, json};
use shared::Places;

use super::bridge::{Bridge, Trouble};
use super::pi_agent::Agent;
use super::project::{self, Project};
use super::{Failure, Remedy, Reply, Request, Route, Usage};
use crate::config::Participant;
use crate::meeting::fit;
use crate::roster::catalog::{Found, Model};

/// How often a seat may call tools before it is told to answer.
const TOOL_TURNS: usize = 12;
/// Pi ends a call at its deadline and hands over what it has; this is its time to do so.
const GRACE: Duration = Duration::from_secs(5);

struct Direct {
    bridge: Arc<Bridge>,
    model: Model,
    thinking: Option<String>,
    max_output_tokens: Option<usize>,
    tools: Vec<String>,
    project: Project,
}

/// The way to the model that was found for a participant.
pub fn route(
    participant: &Participant,
    bridge: &Arc<Bridge>,
    Found { model, thinking, .. }: Found,
    places: &Places,
) -> Result<Box<dyn Route>, String> {
    let listed = &participant.access.tools;
    let mut tools = if listed.is_empty() { project::TOOLS.map(str::to_owned).into() } else { listed.clone() };
    // The meeting writes the record itself, and decides what a seat may read of it.
    tools.retain(|tool| tool != "none" && !tool.starts_with("meeting_"));
    let (ours, granted): (Vec<_>, Vec<_>) =
        tools.into_iter().partition(|tool| project::TOOLS.contains(&tool.as_str()));
    let agent = (!granted.is_empty())
        .then(|| Agent::new(model, thinking.as_deref(), &ours, granted, places))
        .transpose()?;
    let direct = Direct {
        bridge: bridge.clone(),
        model: model.clone(),
        max_output_tokens: participant.access.max_output_tokens,
        project: Project::new(places),
        tools: ours,
        thinking,
    };
    Ok(Box::new(PiSeat { direct, agent }))
}

struct PiSeat {
    direct: Direct,
    /// For a seat that was granted tools which only Pi's own agent can run.
    agent: Option<Agent>,
}

impl Route for PiSeat {
    fn window(&self) -> Option<usize> {
        self.direct.model.context_window.filter(|&window| window > 0)
    }

    fn call(&self, request: &Request, usage: &mut Usage) -> Result<Reply, Failure> {
        match &self.agent {
            Some(agent) if request.tools => agent.call(request, usage),
            _ => self.direct.call(request, usage),
        }
    }
}

impl Direct {
    fn call(&self, request: &Request, usage: &mut Usage) -> Result<Reply, Failure> {
        let now = || jiff::Timestamp::now().as_millisecond();
        let mut tools: Vec<Value> =
            self.tools.iter().filter(|_| request.tools).map(|tool| project::declaration(tool)).collect();
        let mut messages = vec![json!({ "role": "user", "content": request.prompt, "timestamp": now() })];
        let room = request.room.saturating_sub(fit::tokens(&json!(tools).to_string()));
        let mut read = 0;
        // Providers route by it, which keeps their cache warm between tool calls.
        let session = format!("{:032x}", fastrand::u128(..));
        for turn in 0..TOOL_TURNS + 2 {
            let context = json!({ "systemPrompt": request.system, "messages": messages, "tools": Some(&tools).filter(|tools| !tools.is_empty()) });
            let mut result = self.complete(context, &session, request)?;
            let message = result["message"].take();
            *usage += bill(&message);
            let calls: Vec<&Value> = parts(&message, "toolCall").collect();
            if message["stopReason"] != "toolUse" || calls.is_empty() {
                let remedy = match (result["overflow"].as_bool(), result["retryable"].as_bool()) {
                    (Some(true), _) => Remedy::Shorten { read },
                    (_, Some(true)) => Remedy::Wait(None),
                    _ => Remedy::None,
                };
                match outcome(&message, remedy) {
                    // Many local models take no tools, and can still give an opinion.
                    Err(failure)
                        if turn == 0
                            && !tools.is_empty()
                            && remedy == Remedy::None
                            && failure.reason.to_lowercase().contains("tool") =>
                    {
                        tools.clear();
                    }
                    other => return other,
                }
                continue;
            }
            read += fit::tokens(&message["content"].to_string());
            messages.push(message.clone());
            for (done, call) in calls.iter().enumerate() {
                let name = call["name"].as_str().unwrap_or_default();
                let room = room.saturating_sub(read);
                let found = if turn >= TOOL_TURNS || room < 100 {
                    Err("There is no room for more reading. Give your answer now.".into())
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
        Err(Failure::new("it kept calling tools and gave no answer", Remedy::None))
    }

    fn complete(&self, mut context: Value, session: &str, request: &Request) -> Result<Value, Failure> {
        if let Some(context) = context.as_object_mut() {
            context.retain(|_, value| !value.is_null());
        }
        let mut call = json!({
            "op": "complete", "provider": self.model.provider, "model": self.model.id, "sessionId": session,
            "thinking": self.thinking.as_deref().unwrap_or("medium"), "maxTokens": self.max_output_tokens,
            "timeoutMs": request.time_left().as_millis() as u64 + 2,
        });
        call["context"] = context;
        self.bridge.request(call, request.time_left() + GRACE).map_err(|trouble| {
            let gone = matches!(trouble, Trouble::Gone) && self.bridge.is_hosted();
            Failure::new(trouble.to_string(), if gone { Remedy::Abort } else { Remedy::None })
        })
    }
}

fn parts<'a>(message: &'a Value, kind: &'a str) -> impl Iterator<Item = &'a Value> {
    message["content"].as_array().into_iter().flatten().filter(move |part| part["type"] == kind)
}

/// The words of one of Pi's messages, without thinking, images and tool calls.
pub fn text_of(message: &Value) -> String {
    let pieces =
        || parts(message, "text").filter_map(|part| part["text"].as_str()).collect::<Vec<_>>().join("\n");
    message["content"].as_str().map_or_else(pieces, str::to_owned)
}

/// What one of Pi's assistant messages cost.
pub(super) fn bill(message: &Value) -> Usage {
    let tokens = |key: &str| message["usage"][key].as_u64().unwrap_or(0);
    Usage {
        calls: 1,
        input: tokens("input") + tokens("cacheRead") + tokens("cacheWrite"),
        output: tokens("output"),
        // Pi says 0 for a model whose price it does not know.
        cost: message["usage"]["cost"]["total"].as_f64().filter(|&cost| cost > 0.0),
        ..Usage::default()
    }
}

/// A seat's last assistant message, as a reply or a failure.
pub(super) fn outcome(message: &Value, remedy: Remedy) -> Result<Reply, Failure> {
    let (text, field) = (text_of(message), |key: &str| message[key].as_str());
    if matches!(field("stopReason"), Some("error" | "aborted")) {
        return Err(Failure {
            reason: field("errorMessage").unwrap_or("the provider gave no reason").into(),
            remedy,
            partial: text,
        });
    }
    let model = field("provider")
        .zip(field("responseModel").or(field("model")))
        .map(|(provider, id)| format!("{provider}/{id}"));
    Ok(Reply {
        text,
        model,
        cut_off: (field("stopReason") == Some("length")).then(|| "the model's output limit".into()),
    })
}
