//! Adds up what a session's log says about its model calls, without building its tree.

use std::collections::HashMap;
use std::path::Path;

use anyhow::Result;
use memchr::memmem::Finder;
use serde::Deserialize;
use serde_json::Value;

use super::Agent;

#[derive(Debug, Clone, Default)]
pub struct SessionTotals {
    /// The name that the user or the agent gave the session, not masked yet.
    pub name: Option<String>,
    /// The model of the last reply.
    pub model: Option<String>,
    pub tokens: u64,
    /// In dollars. Only Pi logs it.
    pub cost: f64,
}

/// The fields of any agent's record that count. Their types are left open, since the formats differ and change.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Record {
    r#type: Value,
    id: Value,
    name: Value,
    custom_title: Value,
    model: Value,
    usage: Value,
    tokens: Value,
    #[serde(alias = "payload")]
    message: Option<Box<Body>>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Body {
    id: Value,
    model: Value,
    usage: Value,
    info: Value,
}

impl SessionTotals {
    /// As in Pi's `/session`, every branch counts.
    pub fn read(agent: Agent, log: &Path) -> Result<Self> {
        let telling: &[&str] = match agent {
            Agent::Pi => &["\"usage\"", "\"session_info\""],
            Agent::ClaudeCode => &["\"usage\"", "\"customTitle\""],
            Agent::Codex => &["\"turn_context\"", "\"total_token_usage\""],
            Agent::GeminiCli => &["\"tokens\""],
        };
        let finders: Vec<_> = telling.iter().map(Finder::new).collect();
        // Claude Code and Gemini CLI write a message several times, and the last copy has its full count.
        let (mut totals, mut by_message) = (Self::default(), HashMap::new());
        agent.each_record(log, 0..u64::MAX, |line| {
            let is_telling = finders.iter().any(|finder| finder.find(line.bytes).is_some());
            if is_telling && let Ok(record) = serde_json::from_str(&line.text()) {
                totals.add(agent, record, &mut by_message);
            }
            Ok(())
        })?;
        totals.tokens = by_message.into_values().fold(totals.tokens, u64::saturating_add);
        Ok(totals)
    }

    fn add(&mut self, agent: Agent, record: Record, by_message: &mut HashMap<String, u64>) {
        let body = record.message.unwrap_or_default();
        let text = |value: &Value| value.as_str().map(String::from);
        let sum = |counts: &Value, keys: &[&str]| {
            keys.iter().filter_map(|&key| counts[key].as_u64()).fold(0, u64::saturating_add)
        };
        let model = if agent == Agent::GeminiCli { &record.model } else { &body.model };
        // Claude Code gives its own notices the model `<synthetic>`.
        self.model = text(model).filter(|name| !name.starts_with('<')).or(self.model.take());
        match agent {
            Agent::Pi if record.r#type == "session_info" => self.name = text(&record.name),
            Agent::Pi => {
                let usage = if body.usage.is_null() { &record.usage } else { &body.usage };
                let tokens = sum(usage, &["input", "output", "cacheRead", "cacheWrite"]);
                self.tokens = self.tokens.saturating_add(tokens);
                self.cost += usage["cost"]["total"].as_f64().unwrap_or_default();
            }
            Agent::ClaudeCode => {
                let keys = [
                    "input_tokens",
                    "output_tokens",
                    "cache_read_input_tokens",
                    "cache_creation_input_tokens",
                ];
                by_message.insert(body.id.to_string(), sum(&body.usage, &keys));
                self.name = text(&record.custom_title).or(self.name.take());
            }
            Agent::Codex => {
                self.tokens = self.tokens.max(sum(&body.info["total_token_usage"], &["total_tokens"]));
            }
            Agent::GeminiCli => {
                by_message.insert(record.id.to_string(), sum(&record.tokens, &["total"]));
            }
        }
    }
}
