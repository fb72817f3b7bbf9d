//! The config keys that say where a model is and what its limits are, and their validation.

use std::time::Duration;

use serde_json::Value;
use shared::config_value::{any_as_text, number, seconds, text};
use shared::http::Url;

use crate::ChatUsage;
use crate::agent::{AgentProgram, AgentSettings};
use crate::command::CommandLine;

#[derive(Clone, Debug, Default)]
pub struct ModelSettings {
    pub model: String,
    pub transport: Transport,
    pub context_window: Option<usize>,
    pub max_output_tokens: Option<usize>,
    /// The time for one answer, with its retries.
    pub timeout: Option<Duration>,
    /// Dollars per million input and output tokens.
    pub cost: Option<(f64, f64)>,
}

#[derive(Clone, Debug, Default)]
pub enum Transport {
    #[default]
    Pi,
    /// The key is as the user wrote it: a literal, `$NAME` or `${NAME}`.
    Endpoint { base_url: Url, api_key: Option<String> },
    /// A program that reads the prompt on stdin and prints the answer.
    Command(CommandLine),
    /// Claude Code, Codex or Gemini CLI.
    Agent(Box<AgentSettings>),
}

/// A dotted key, and the rest of a sentence that says what is wrong with it.
#[derive(Debug)]
pub struct InvalidSetting(pub &'static str, pub String);

impl ModelSettings {
    /// The keys that any config file may set.
    pub const OPEN_KEYS: &[&str] = &["model", "contextWindow", "maxOutputTokens", "timeoutSeconds"];
    /// The keys that a caller must drop from a project's file, which may come from a stranger.
    pub const USER_ONLY_KEYS: &[&str] = &["baseUrl", "command", "agent", "apiKey", "cost"];

    /// Reads those keys of an object. A null counts as absent.
    pub fn parse(object: &Value) -> Result<Self, InvalidSetting> {
        let tokens = |key, least| optional(object, key, |value| Ok(number(value, least, 1e8)? as usize));
        let price = |key, name| {
            let mut prices = object["cost"].as_object().into_iter().flatten();
            let price = prices.find_map(|(typed, price)| typed.eq_ignore_ascii_case(name).then_some(price));
            number(price.unwrap_or_default(), 0.0, 1e6).map_err(|why| InvalidSetting(key, why))
        };
        let prices = || Ok((price("cost.input", "input")?, price("cost.output", "output")?));
        let transport = Transport::parse(object)?;
        Ok(Self {
            context_window: tokens("contextWindow", 1024.0)?,
            max_output_tokens: tokens("maxOutputTokens", 1.0)?,
            timeout: optional(object, "timeoutSeconds", seconds)?,
            cost: (!object["cost"].is_null()).then(prices).transpose()?,
            model: match (&object["model"], &transport) {
                (Value::Null, Transport::Command(_)) => "command".into(),
                (_, Transport::Agent(agent)) => agent.reference(),
                (model, _) => text(model).map_err(|why| InvalidSetting("model", why))?,
            },
            transport,
        })
    }

    /// `usage` at the configured prices, which take precedence over the provider's own figure.
    pub fn priced(&self, usage: ChatUsage) -> ChatUsage {
        let cost = self.cost.map(|(input, output)| usage.input as f64 * input + usage.output as f64 * output);
        ChatUsage { cost: cost.map(|millionths| millionths / 1e6).or(usage.cost), ..usage }
    }
}

impl Transport {
    fn parse(object: &Value) -> Result<Self, InvalidSetting> {
        let api_key = Some(any_as_text(&object["apiKey"]).trim().to_owned()).filter(|key| !key.is_empty());
        let base_url = optional(object, "baseUrl", |url| {
            let url =
                Url::parse(text(url)?.trim()).ok().filter(|url| ["http", "https"].contains(&url.scheme()));
            url.ok_or("must be a URL such as http://localhost:8080/v1".into())
        })?;
        let command = optional(object, "command", |command| match command.as_array() {
            Some(words) if !words.is_empty() => {
                Ok(CommandLine::Words(words.iter().map(any_as_text).collect()))
            }
            _ => text(command).map(CommandLine::Shell),
        })?;
        let agent = Self::parse_agent(object)?;
        match (base_url, command) {
            (Some(_), _) | (_, Some(_)) if agent.is_some() => {
                Err(InvalidSetting("agent", "cannot stand beside `baseUrl` or `command`".into()))
            }
            (Some(_), Some(_)) => Err(InvalidSetting("command", "cannot stand beside `baseUrl`".into())),
            (Some(base_url), None) => Ok(Self::Endpoint { base_url, api_key }),
            _ if api_key.is_some() => Err(InvalidSetting("apiKey", "needs a `baseUrl` to be sent to".into())),
            (None, command) => Ok(command.map(Self::Command).or(agent).unwrap_or(Self::Pi)),
        }
    }

    fn parse_agent(object: &Value) -> Result<Option<Self>, InvalidSetting> {
        let program = optional(object, "agent", |name| {
            let names = AgentProgram::ALL.map(AgentProgram::name).join(", ");
            AgentProgram::named(any_as_text(name).trim()).ok_or_else(|| format!("must be one of {names}"))
        })?;
        let Some(program) = program else { return Ok(None) };
        let agent = AgentSettings::new(program, optional(object, "model", text)?.as_deref());
        agent.map(|agent| Some(Self::Agent(agent.into()))).map_err(|why| InvalidSetting("model", why))
    }
}

fn optional<T>(
    object: &Value,
    key: &'static str,
    parse: impl Fn(&Value) -> Result<T, String>,
) -> Result<Option<T>, InvalidSetting> {
    let value = object.get(key).filter(|value| !value.is_null());
    value.map(parse).transpose().map_err(|why| InvalidSetting(key, why))
}
