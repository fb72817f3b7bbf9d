//! One entry of `participants`.

use std::path::Path;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use shared::config::{ConfigScope, untrusted};
use shared::http::Url;
use shared::{Observer, Problem};

use super::yaml::YamlNode;
use crate::record::{is_reserved_speaker, names};

pub const MOST_SEATS: usize = 16;
/// The tools that every Pi seat has unless the config says otherwise.
pub const READING_TOOLS: [&str; 4] = ["read", "grep", "find", "ls"];
const KEYS: [&str; 17] = [
    "displayName",
    "agentName",
    "description",
    "model",
    "roleTitle",
    "rolePrompt",
    "brainstormRole",
    "whatYouDo",
    "debatePersona",
    "tools",
    "baseUrl",
    "apiKey",
    "command",
    "contextWindow",
    "maxOutputTokens",
    "timeoutSeconds",
    "cost",
];

/// Who is wanted at a meeting. A meeting stores this, and may come from a stranger, so
/// [`ModelAccess`] is neither written nor read with it.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Participant {
    pub display_name: String,
    pub agent_name: String,
    pub description: Option<String>,
    pub model: String,
    pub role_title: Option<String>,
    pub brainstorm_role: Option<String>,
    pub role_prompt: String,
    pub what_you_do: Vec<String>,
    pub persona_label: Option<String>,
    pub persona_prompt: Option<String>,
    pub via: Via,
    /// The participant of the config that says how this one is reached. `--model` can give it other names.
    pub configured_as: Option<String>,
    #[serde(skip)]
    pub access: ModelAccess,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Via {
    #[default]
    Pi,
    Endpoint,
    Command,
}

/// How a participant is reached, and what it may do.
#[derive(Clone, Debug, Default)]
pub struct ModelAccess {
    pub base_url: Option<Url>,
    /// As written: a literal, `$NAME` or `${NAME}`.
    pub api_key: Option<String>,
    pub command: Option<CommandLine>,
    /// Empty means the four reading tools.
    pub tools: Vec<String>,
    pub context_window: Option<usize>,
    pub max_output_tokens: Option<usize>,
    pub timeout: Option<Duration>,
    /// Dollars per million input and output tokens.
    pub cost: Option<(f64, f64)>,
    /// `file:line` and key of the setting that says where the model is.
    pub origin: Option<String>,
}

#[derive(Clone, Debug)]
pub enum CommandLine {
    Shell(String),
    Words(Vec<String>),
}

/// Any value as text. The original does not check the types of descriptive fields, and an
/// unquoted `Focus: cost` in a list is a map to YAML but a sentence to its writer.
fn loose(value: &Value) -> String {
    match value {
        Value::String(text) => text.clone(),
        Value::Array(items) => items.iter().map(loose).collect::<Vec<_>>().join("\n"),
        Value::Object(map) => {
            map.iter().map(|(key, value)| format!("{key}: {}", loose(value))).collect::<Vec<_>>().join(", ")
        }
        Value::Null => String::new(),
        other => other.to_string(),
    }
}

fn loose_list(value: &Value) -> Vec<String> {
    value.as_array().map_or_else(|| vec![loose(value)], |items| items.iter().map(loose).collect())
}

fn is_agent_name(name: &str) -> bool {
    name.len() <= 81
        && name.starts_with(|c: char| c.is_ascii_alphanumeric())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || "_.-".contains(c))
}

/// The agent name of a participant that sets none.
pub fn agent_name(display_name: &str, position: usize) -> String {
    let name = format!("{}-brainstormer", names::slug(display_name));
    if is_agent_name(&name) && display_name.is_ascii() {
        name
    } else {
        format!("seat-{}-brainstormer", position + 1)
    }
}

/// `name`, or if that is taken, `name` with the first number that is not.
fn numbered(name: &str, joint: char, taken: impl Fn(&str) -> bool) -> String {
    let mut names =
        std::iter::once(name.to_owned()).chain((2..=MOST_SEATS + 1).map(|n| format!("{name}{joint}{n}")));
    names.find(|name| !taken(name)).expect("there are more names than seats")
}

/// A display name that tells a seat from the `others`, the user and the facilitator.
pub fn free_name(name: &str, others: &[Participant]) -> String {
    numbered(name, ' ', |name| {
        is_reserved_speaker(name) || others.iter().any(|other| other.display_name.eq_ignore_ascii_case(name))
    })
}

impl Participant {
    pub(super) fn read(
        node: &YamlNode,
        earlier: &[Self],
        user_file: &Path,
        observer: &dyn Observer,
    ) -> Result<Self, Problem> {
        if !node.value.is_object() {
            return Err(node.invalid("must be a map with `displayName` and `model`"));
        }
        node.warn_of_typos(&KEYS, observer);
        let display_name = names::line(&node.at("displayName").text()?);
        if !(1..=100).contains(&display_name.chars().count()) {
            return Err(node.at("displayName").invalid("must have 1 to 100 characters"));
        }
        // The original takes any name, however often.
        let renamed = |key, wanted: &str, name: String| {
            if name != wanted {
                observer.warn(&node.at(key).invalid(format!("is taken, so this seat has {name}")).message);
            }
            name
        };
        let display_name = renamed("displayName", &display_name, free_name(&display_name, earlier));
        let agent_name = node
            .get("agentName")
            .map_or_else(|| Ok(agent_name(&display_name, earlier.len())), |name| name.text())?;
        if !is_agent_name(&agent_name) {
            return Err(node
                .at("agentName")
                .invalid("must start with a letter or digit, and hold up to 81 of those, `_`, `.` and `-`"));
        }
        let taken = |name: &str| earlier.iter().any(|other| other.agent_name.eq_ignore_ascii_case(name));
        let agent_name = renamed("agentName", &agent_name, numbered(&agent_name, '-', taken));
        let access = ModelAccess::read(node, user_file, observer)?;
        let via = match (&access.base_url, &access.command) {
            (Some(_), Some(_)) => return Err(node.at("command").invalid("cannot stand beside `baseUrl`")),
            (Some(_), None) => Via::Endpoint,
            (None, Some(_)) => Via::Command,
            (None, None) => Via::Pi,
        };
        let model = match node.get("model") {
            None if via == Via::Command => "command".into(),
            _ => names::line(&node.at("model").text()?),
        };
        let optional = |node: &YamlNode, key| {
            node.get(key).map(|node| loose(node.value)).filter(|text| !text.trim().is_empty())
        };
        let persona = node.at("debatePersona");
        Ok(Self {
            description: optional(node, "description"),
            role_title: optional(node, "roleTitle"),
            brainstorm_role: optional(node, "brainstormRole"),
            role_prompt: node.get("rolePrompt").map(|prompt| prompt.text()).transpose()?.unwrap_or_default(),
            what_you_do: node.get("whatYouDo").map(|list| loose_list(list.value)).unwrap_or_default(),
            persona_label: optional(&persona, "label"),
            persona_prompt: optional(&persona, "prompt")
                .or_else(|| persona.value.as_str().map(str::to_owned)),
            configured_as: Some(display_name.clone()),
            display_name,
            agent_name,
            model,
            via,
            access,
        })
    }

    /// The role in a few words.
    pub fn role(&self) -> &str {
        self.brainstorm_role.as_deref().or(self.role_title.as_deref()).unwrap_or("Consultant")
    }
}

impl ModelAccess {
    /// The tools that the participant has.
    pub fn tools(&self) -> Vec<&str> {
        let listed = self.tools.iter().map(String::as_str).filter(|&tool| tool != "none");
        if self.tools.is_empty() { READING_TOOLS.into() } else { listed.collect() }
    }

    fn read<'a>(node: &YamlNode<'a>, user_file: &Path, observer: &dyn Observer) -> Result<Self, Problem> {
        let from_project = node.document.scope == ConfigScope::Project;
        let refuse =
            |value: &YamlNode| observer.warn(&untrusted(Path::new(&value.place()), &value.key(), user_file));
        let user_only = |key: &'a str| {
            let value = node.get(key)?;
            if from_project {
                refuse(&value);
            }
            (!from_project).then_some(value)
        };

        let listed = node.get("tools").map(|tools| loose_list(tools.value).join(",")).unwrap_or_default();
        let built_in = READING_TOOLS.into_iter().chain(["none", "bash", "edit", "write"]);
        let spelt =
            |tool| built_in.clone().find(|known| known.eq_ignore_ascii_case(tool)).unwrap_or(tool).to_owned();
        let mut tools: Vec<String> =
            listed.split([',', ' ']).filter(|tool| !tool.is_empty()).map(spelt).collect();
        if tools.iter().any(|tool| {
            !tool.chars().all(|c| c.is_ascii_alphanumeric() || "_-*.".contains(c)) || tool.starts_with('-')
        }) {
            return Err(node.at("tools").invalid("must be a list of tool names"));
        }
        let harmless = |tool: &String| {
            READING_TOOLS.contains(&tool.as_str()) || tool == "none" || tool.starts_with("meeting_")
        };
        if from_project && !tools.iter().all(harmless) {
            refuse(&node.at("tools"));
            tools.clear();
        }
        let base_url = user_only("baseUrl").map(|url| {
            let parsed =
                Url::parse(url.text()?.trim()).ok().filter(|url| ["http", "https"].contains(&url.scheme()));
            parsed.ok_or_else(|| url.invalid("must be a URL such as http://localhost:8080/v1"))
        });
        let command = user_only("command").map(|command| match command.value.as_array() {
            Some(words) if !words.is_empty() => Ok(CommandLine::Words(words.iter().map(loose).collect())),
            _ => command.text().map(CommandLine::Shell),
        });
        let api_key =
            user_only("apiKey").map(|key| loose(key.value).trim().to_owned()).filter(|key| !key.is_empty());
        if api_key.is_some() && base_url.is_none() {
            return Err(node.at("apiKey").invalid("needs a `baseUrl` to be sent to"));
        }
        let source = match (&base_url, &command) {
            // Its address, key or model may be at fault.
            (Some(_), _) => node.clone(),
            (_, Some(_)) => node.at("command"),
            _ => node.at("model"),
        };
        let tokens = |key, least| {
            node.get(key).map(|node| node.number(least, 1e8)).transpose().map(|n| n.map(|n| n as usize))
        };
        let price = |cost: &YamlNode<'a>, key| cost.at(key).number(0.0, 1e6);
        Ok(Self {
            base_url: base_url.transpose()?,
            command: command.transpose()?,
            context_window: tokens("contextWindow", 1024.0)?,
            max_output_tokens: tokens("maxOutputTokens", 1.0)?,
            timeout: node.get("timeoutSeconds").map(|node| node.seconds()).transpose()?,
            cost: user_only("cost")
                .map(|cost| Ok((price(&cost, "input")?, price(&cost, "output")?)))
                .transpose()?,
            origin: Some(format!("{}: `{}`", source.place(), source.key())),
            api_key,
            tools,
        })
    }
}
