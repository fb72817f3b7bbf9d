//! Reading and validating one entry of the config's `participants`.

use std::path::Path;

use anyhow::{Result, ensure};
use chat::{InvalidSetting, ModelSettings, Transport};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use shared::Observer;
use shared::config::{ConfigScope, untrusted};
use shared::config_value::{any_as_text, text};

use super::yaml::YamlNode;
use crate::record::{is_reserved_speaker, names};

pub const MOST_SEATS: usize = 16;
/// The tools that every Pi seat has unless the config says otherwise.
pub const READING_TOOLS: [&str; 4] = ["read", "grep", "find", "ls"];
/// A participant's keys are these, those of its role, and those of [`ModelSettings`].
const KEYS: [&str; 4] = ["displayName", "agentName", "description", "tools"];
const ROLE_KEYS: [&str; 5] = ["roleTitle", "rolePrompt", "brainstormRole", "whatYouDo", "debatePersona"];

/// A member of the panel. A meeting stores this and may come from a stranger, so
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
    /// The name of the config entry that says how this one is reached. `--model` can seat it under another.
    pub configured_as: Option<String>,
    #[serde(skip)]
    pub access: ModelAccess,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Via {
    #[default]
    Pi,
    Endpoint,
    Command,
    Agent,
}

/// How a participant is reached, and what it may do.
#[derive(Clone, Debug, Default)]
pub struct ModelAccess {
    pub settings: ModelSettings,
    /// Empty means the four reading tools.
    pub tools: Vec<String>,
    /// `file:line` and key of the setting that says where the model is.
    pub origin: Option<String>,
}

/// A list, or a single value, as texts. The original does not check the types of descriptive fields.
fn as_texts(value: &Value) -> Vec<String> {
    value.as_array().map_or_else(|| vec![any_as_text(value)], |items| items.iter().map(any_as_text).collect())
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
fn numbered(name: &str, separator: char, taken: impl Fn(&str) -> bool) -> String {
    let mut names =
        std::iter::once(name.to_owned()).chain((2..=MOST_SEATS + 1).map(|n| format!("{name}{separator}{n}")));
    names.find(|name| !taken(name)).expect("there are more names than seats")
}

/// A display name that differs from those of the `others`, the user and the facilitator.
pub fn free_name(name: &str, others: &[Participant]) -> String {
    numbered(name, ' ', |name| {
        is_reserved_speaker(name) || others.iter().any(|other| other.display_name.eq_ignore_ascii_case(name))
    })
}

impl Participant {
    pub(super) fn read_all(list: &YamlNode, user_file: &Path, observer: &dyn Observer) -> Result<Vec<Self>> {
        let (items, mut participants) = (list.items(), Vec::new());
        let why = format!("must be a list of 1 to {MOST_SEATS} participants");
        ensure!((1..=MOST_SEATS).contains(&items.len()), list.invalid(why));
        for item in &items {
            participants.push(Self::read(item, &participants, user_file, observer)?);
        }
        Ok(participants)
    }

    pub(super) fn read(
        node: &YamlNode,
        earlier: &[Self],
        user_file: &Path,
        observer: &dyn Observer,
    ) -> Result<Self> {
        ensure!(node.value.is_object(), node.invalid("must be a map with `displayName` and `model`"));
        let known = [&KEYS[..], &ROLE_KEYS, ModelSettings::OPEN_KEYS, ModelSettings::USER_ONLY_KEYS];
        node.warn_of_typos(&known.concat(), observer);
        let display_name = names::line(&node.at("displayName").parse(text)?);
        let length = display_name.chars().count();
        ensure!((1..=100).contains(&length), node.at("displayName").invalid("must have 1 to 100 characters"));
        // The original allows a name twice, so a duplicate is renamed rather than refused.
        let renamed = |key, wanted: &str, name: String| {
            if name != wanted {
                observer.warn(&node.at(key).invalid(format!("is taken, so this seat has {name}")).message);
            }
            name
        };
        let display_name = renamed("displayName", &display_name, free_name(&display_name, earlier));
        let text_at = |key| node.get(key).map(|node| node.parse(text)).transpose();
        let agent_name = text_at("agentName")?.unwrap_or_else(|| agent_name(&display_name, earlier.len()));
        let why = "must start with a letter or digit, and hold up to 81 of those, `_`, `.` and `-`";
        ensure!(is_agent_name(&agent_name), node.at("agentName").invalid(why));
        let taken = |name: &str| earlier.iter().any(|other| other.agent_name.eq_ignore_ascii_case(name));
        let agent_name = renamed("agentName", &agent_name, numbered(&agent_name, '-', taken));
        let access = ModelAccess::read(node, user_file, observer)?;
        let via = match access.settings.transport {
            Transport::Pi => Via::Pi,
            Transport::Endpoint { .. } => Via::Endpoint,
            Transport::Command(_) => Via::Command,
            Transport::Agent(_) => Via::Agent,
        };
        let optional = |node: &YamlNode, key| {
            node.get(key).map(|node| any_as_text(node.value)).filter(|text| !text.trim().is_empty())
        };
        let persona = node.at("debatePersona");
        Ok(Self {
            description: optional(node, "description"),
            role_title: optional(node, "roleTitle"),
            brainstorm_role: optional(node, "brainstormRole"),
            role_prompt: text_at("rolePrompt")?.unwrap_or_default(),
            what_you_do: node.get("whatYouDo").map(|list| as_texts(list.value)).unwrap_or_default(),
            persona_label: optional(&persona, "label"),
            persona_prompt: optional(&persona, "prompt")
                .or_else(|| persona.value.as_str().map(str::to_owned)),
            configured_as: Some(display_name.clone()),
            display_name,
            agent_name,
            model: names::line(&access.settings.model),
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
    pub fn tools(&self) -> Vec<&str> {
        let listed = self.tools.iter().map(String::as_str).filter(|&tool| tool != "none");
        if self.tools.is_empty() { READING_TOOLS.into() } else { listed.collect() }
    }

    fn read(node: &YamlNode, user_file: &Path, observer: &dyn Observer) -> Result<Self> {
        let from_project = node.document.scope == ConfigScope::Project;
        let refuse =
            |value: &YamlNode| observer.warn(&untrusted(Path::new(&value.place()), &value.key(), user_file));
        let listed = node.get("tools").map(|tools| as_texts(tools.value).join(",")).unwrap_or_default();
        let built_in = READING_TOOLS.into_iter().chain(["none", "bash", "edit", "write"]);
        let normalize =
            |tool| built_in.clone().find(|known| known.eq_ignore_ascii_case(tool)).unwrap_or(tool).to_owned();
        let mut tools: Vec<String> =
            listed.split([',', ' ']).filter(|tool| !tool.is_empty()).map(normalize).collect();
        let is_allowed = |c: char| c.is_ascii_alphanumeric() || "_-*.".contains(c);
        let are_names = tools.iter().all(|tool| tool.chars().all(is_allowed) && !tool.starts_with('-'));
        ensure!(are_names, node.at("tools").invalid("must be a list of tool names"));
        let harmless = |tool: &String| {
            READING_TOOLS.contains(&tool.as_str()) || tool == "none" || tool.starts_with("meeting_")
        };
        if from_project && !tools.iter().all(harmless) {
            refuse(&node.at("tools"));
            tools.clear();
        }
        let mut given = json!({});
        for key in [ModelSettings::OPEN_KEYS, ModelSettings::USER_ONLY_KEYS].concat() {
            let Some(value) = node.get(key) else { continue };
            if from_project && ModelSettings::USER_ONLY_KEYS.contains(&key) {
                refuse(&value);
            } else {
                given[key] = value.value.clone();
            }
        }
        let settings = ModelSettings::parse(&given).map_err(|InvalidSetting(key, why)| {
            key.split('.').fold(node.clone(), |node, key| node.at(key)).invalid(why)
        })?;
        let source = match settings.transport {
            // An endpoint's address, key or model may be at fault, so the whole participant is named.
            Transport::Endpoint { .. } => node.clone(),
            Transport::Command(_) => node.at("command"),
            Transport::Agent(_) => node.at("agent"),
            Transport::Pi => node.at("model"),
        };
        Ok(Self { settings, tools, origin: Some(format!("{}: `{}`", source.place(), source.key())) })
    }
}
