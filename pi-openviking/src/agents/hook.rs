//! Answers another agent's hooks with the brief and each prompt's recall, and leaves slow work to another process.

use std::path::PathBuf;

use anyhow::Result;
use itertools::Itertools;
use serde::Deserialize;
use serde_json::{Value, json};
use shared::observer::Silent;
use shared::{Places, Problem, links};

use super::LastTurn;
use super::registration::HookEvent;
use crate::background::detached;
use crate::canonical;
use crate::config::observation_log::ObservationLog;
use crate::config::{Connections, Env, Home, sent_blocks};
use crate::memory::recall::{self, RecallRequest, Urgency};
use crate::session::Agent;

#[derive(Deserialize)]
struct HookInput {
    hook_event_name: String,
    session_id: String,
    transcript_path: Option<PathBuf>,
    cwd: Option<String>,
    prompt: Option<String>,
    /// Why a session starts: `compact` if it goes on from a summary.
    source: Option<String>,
    /// Only a subagent has one. Its `session_id` is that of the session that started it.
    agent_id: Option<String>,
}

/// Claude Code and Codex shorten a longer answer. Gemini CLI passes on this much with its `<` and `>` escaped.
fn max_bytes(agent: Agent) -> usize {
    if agent == Agent::GeminiCli { 40_000 } else { 9_900 }
}

/// The JSON to print for the `input` of a hook, if the model is to be given anything.
pub fn answer_hook(places: &Places, log: ObservationLog, agent: Agent, input: &str) -> Result<Option<Value>> {
    // A pasted prompt may hold half of a surrogate pair, which only this parser accepts.
    let parsed = canonical::parse(input)
        .map_err(|_| Problem::new("invalidInput", "a hook takes a JSON object on stdin"))?;
    let input: HookInput = serde_json::from_str(&parsed.value.to_text())?;
    let event = HookEvent::ALL.into_iter().find(|event| event.name(agent) == input.hook_event_name);
    let is_wanted = input.agent_id.is_none() && Connections::load(&Home::new(places)).includes(agent);
    let Some(event) = event.filter(|_| is_wanted) else { return Ok(None) };
    // Claude Code's `cwd` follows each `cd` of its model, while its servers stay in the project.
    let project =
        places.var("CLAUDE_PROJECT_DIR").filter(|_| agent == Agent::ClaudeCode).or(input.cwd.as_deref());
    let places = places.in_project(&links::real(&places.resolve(project.unwrap_or("."))));

    let env = Env::load(&places, log, &Silent);
    if env.as_ref().is_ok_and(|env| env.inactive_in(&places.project).is_some()) {
        return Ok(None);
    }
    let context = env.and_then(|env| run(&env, agent, event, &input));
    let failure = context.as_ref().err().map(|error| Problem::describe(error).with_hint());
    if matches!(event, HookEvent::SessionStart | HookEvent::Prompt) {
        let (session_id, file) = (input.session_id.clone(), input.transcript_path.clone());
        // A full disk is no reason to withhold the memories.
        let _ = LastTurn { session_id, file, at: shared::clock::now(), failure }.save(&places, agent);
    }
    let answer = |text| json!({ "hookSpecificOutput": { "hookEventName": input.hook_event_name, "additionalContext": text } });
    Ok(Some(context?).filter(|text| !text.is_empty()).map(answer))
}

fn run(env: &Env, agent: Agent, event: HookEvent, input: &HookInput) -> Result<String> {
    let (id, log) = (&input.session_id, input.transcript_path.as_deref());
    match event {
        HookEvent::Prompt => context(env, agent, input),
        HookEvent::SessionStart => {
            // Gemini CLI would put the brief into the user's first prompt, so it gets that with the prompt's own hook.
            let brief =
                if agent == Agent::GeminiCli { Ok(String::new()) } else { context(env, agent, input) };
            detached::start_after_hook(env, id, None, false);
            brief
        }
        HookEvent::TurnEnd | HookEvent::SessionEnd => {
            detached::start_after_hook(env, id, log, event == HookEvent::SessionEnd);
            Ok(String::new())
        }
    }
}

/// The brief if the model does not have one, and the block for the prompt if there is one.
fn context(env: &Env, agent: Agent, input: &HookInput) -> Result<String> {
    // After a compaction the model has lost what it was given.
    let before = sent_blocks::load(&env.home, &input.session_id)
        .filter(|_| !matches!(input.source.as_deref(), Some("compact" | "clear")));
    let mut request = RecallRequest {
        session_id: Some(input.session_id.clone()),
        session_file: input.transcript_path.clone(),
        urgency: Urgency::Hook,
        max_bytes: Some(max_bytes(agent)),
        ..RecallRequest::default()
    };
    let brief = if before.is_none() { recall::brief(env, &request, &Silent)?.block } else { None };
    request.sent = before.iter().chain(&brief).join("\n");
    let mut block = None;
    if let Some(prompt) = &input.prompt {
        request.prompt.clone_from(prompt);
        request.max_bytes =
            Some(max_bytes(agent).saturating_sub(brief.as_ref().map_or(0, |brief| brief.len() + 1)));
        block = recall::for_prompt(env, &request, &Silent)?.block;
    }
    if before.is_none() || block.is_some() {
        let _ = sent_blocks::save(
            &env.home,
            &input.session_id,
            &std::iter::once(&request.sent).chain(&block).join("\n"),
        );
    }
    Ok(brief.iter().chain(&block).join("\n"))
}
