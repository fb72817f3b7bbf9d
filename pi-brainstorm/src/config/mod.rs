//! The original's layered YAML: the user's file, then the project's two. A later key replaces an
//! earlier one, so a layer that lists participants lists all of them.

mod participant;
mod yaml;

use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use shared::config::{ConfigScope, ShownSettings};
use shared::config_value::{number, seconds};
use shared::{Observer, Places};

pub use self::participant::{
    MOST_SEATS, ModelAccess, Participant, READING_TOOLS, Via, agent_name, free_name,
};
use self::yaml::{YamlDocument, YamlNode};

pub const MOST_CYCLES: u32 = 100;
const KEYS: [&str; 6] =
    ["participants", "facilitator", "timeoutSeconds", "maxCycles", "maxTokens", "maxCost"];
/// The original's variable for a participant's timeout, which counts if no file sets one.
const TIMEOUT_VARIABLE: &str = "PI_SUBAGENT_TIMEOUT_MS";

/// The limits on what one run of a meeting may spend.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Budget {
    /// Only a debate has cycles.
    pub cycles: u32,
    pub tokens: Option<u64>,
    /// In dollars.
    pub cost: Option<f64>,
}

impl Default for Budget {
    fn default() -> Self {
        Self { cycles: 6, tokens: None, cost: None }
    }
}

#[derive(Debug)]
pub struct BrainstormConfig {
    /// Empty when no file lists any.
    pub participants: Vec<Participant>,
    /// The participant's display name, or the Pi model, that writes the summaries.
    pub facilitator: Option<String>,
    /// A facilitator that the config describes in full. It never takes a seat.
    separate_facilitator: Option<Participant>,
    pub timeout: Duration,
    pub budget: Budget,
    pub user_file: PathBuf,
    pub settings: ShownSettings,
}

impl BrainstormConfig {
    pub fn load(places: &Places, observer: &dyn Observer) -> Result<Self> {
        Self::read(places, &[".pi-brainstorm.yaml", ".pi/pi-brainstorm.yaml"], observer)
    }

    /// The user's own file alone, for a review and for effects outside the project, which a project's file must not control.
    pub fn of_user(places: &Places, observer: &dyn Observer) -> Result<Self> {
        Self::read(places, &[], observer)
    }

    /// Everyone whom the config describes.
    pub fn members(&self) -> impl Iterator<Item = &Participant> {
        self.participants.iter().chain(&self.separate_facilitator)
    }

    fn read(places: &Places, project_files: &[&str], observer: &dyn Observer) -> Result<Self> {
        let user_file = places.agent_dir.join("pi-brainstorm.yaml");
        let paths = project_files.iter().map(|name| places.project.join(name));
        let project_files: Vec<_> = paths.filter(|path| *path != user_file).collect();
        for misnamed in project_files.iter().chain([&user_file]).map(|path| path.with_extension("yml")) {
            if misnamed.is_file() {
                observer.warn(&format!("{}: ignored, since its name must end in .yaml", misnamed.display()));
            }
        }
        let mut documents = vec![YamlDocument::read(user_file.clone(), ConfigScope::User)?];
        for path in project_files {
            if shared::links::exists(&path)? && path.is_file() {
                documents.push(YamlDocument::read(path, ConfigScope::Project)?);
            }
        }
        for root in documents.iter().map(YamlDocument::root) {
            if !root.value.is_object() && !root.value.is_null() {
                observer.warn(&format!("{}: ignored, since it holds no `key: value` settings", root.place()));
            }
            root.warn_of_typos(&KEYS, observer);
        }
        let mut settings = ShownSettings::default();
        let mut get = |key: &'static str, default: Value| {
            let mut node = documents.iter().rev().find_map(|document| document.root().get(key));
            // A project may lower what the user allows a meeting to spend, but not raise it.
            let size = |node: &YamlNode| number(node.value, 0.0, f64::MAX).ok();
            if let (Some(in_effect), Some(own)) = (&node, documents[0].root().get(key))
                && key.starts_with("max")
                && size(in_effect) > size(&own)
            {
                observer.warn(&in_effect.invalid("is above your own limit, which holds").message);
                node = Some(own);
            }
            match &node {
                Some(node) => settings.push(key, node.value.clone(), node.document.path.to_string_lossy()),
                None => settings.push(key, default, "default"),
            }
            node
        };
        let participants = match get("participants", json!("up to four of Pi's models; see `doctor`")) {
            Some(list) => Participant::read_all(&list, &user_file, observer)?,
            None => Vec::new(),
        };
        let (mut facilitator, mut separate_facilitator) = (None, None);
        if let Some(node) = get("facilitator", json!("the first participant")) {
            let name = node.value.as_str().unwrap_or_default().trim();
            if node.value.is_object() {
                let who = Participant::read(&node, &participants, &user_file, observer)?;
                (facilitator, separate_facilitator) = (Some(who.display_name.clone()), Some(who));
            } else if name.contains('/')
                || participants.iter().any(|who| who.display_name.eq_ignore_ascii_case(name))
            {
                facilitator = Some(name.to_owned());
            } else {
                let why = "names no participant and no provider/model, so the first seat facilitates";
                observer.warn(&node.invalid(why).message);
            }
        }
        let mut limit = |key, default, least, most| {
            get(key, default).map(|node| node.parse(|n| number(n, least, most))).transpose()
        };
        let default = Budget::default();
        let budget = Budget {
            cycles: limit("maxCycles", json!(default.cycles), 1.0, MOST_CYCLES.into())?
                .map_or(default.cycles, |n| n as u32),
            tokens: limit("maxTokens", Value::Null, 1.0, 1e12)?.map(|n| n as u64),
            cost: limit("maxCost", Value::Null, 1e-6, 1e6)?,
        };
        let timeout = get("timeoutSeconds", json!(chat::DEFAULT_TIMEOUT.as_secs()));
        let from_file = timeout.map(|node| node.parse(seconds)).transpose()?;
        let ms = places.var(TIMEOUT_VARIABLE).and_then(|ms| ms.parse().ok()).filter(|_| from_file.is_none());
        let from_variable = ms.filter(|ms| (1..=86_400_000).contains(ms)).map(Duration::from_millis);
        if let Some(timeout) = from_variable {
            settings.push("timeoutSeconds", timeout.as_secs_f64().into(), TIMEOUT_VARIABLE);
        }
        let timeout = from_file.or(from_variable).unwrap_or(chat::DEFAULT_TIMEOUT);
        Ok(Self { participants, facilitator, separate_facilitator, timeout, budget, user_file, settings })
    }
}
