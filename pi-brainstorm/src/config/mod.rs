//! The original's layered YAML: the user's file, then the project's two. A later key replaces an
//! earlier one, so a layer that lists participants lists all of them.

mod participant;
mod yaml;

use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use shared::config::{Scope, Settings};
use shared::{Observer, Places, Problem, text};

pub use self::participant::{Access, CommandLine, Participant, Via, agent_name, free_name};
use self::yaml::{Document, Node, same_key};

pub const MOST_SEATS: usize = 16;
/// The tools that every Pi seat has unless the config says otherwise.
pub const READING_TOOLS: [&str; 4] = ["read", "grep", "find", "ls"];
pub const MOST_CYCLES: u32 = 100;
const KEYS: [&str; 6] =
    ["participants", "facilitator", "timeoutSeconds", "maxCycles", "maxTokens", "maxCost"];
/// What set a participant's deadline in the original.
const TIMEOUT_VARIABLE: &str = "PI_SUBAGENT_TIMEOUT_MS";

/// What one run of a debate may spend.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Budget {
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
pub struct Config {
    /// Empty when no file lists any.
    pub participants: Vec<Participant>,
    /// The display name of the participant that also writes the summaries.
    pub facilitator: Option<String>,
    pub timeout: Duration,
    pub budget: Budget,
    pub user_file: PathBuf,
    pub settings: Settings,
}

impl Config {
    pub fn load(places: &Places, observer: &dyn Observer) -> Result<Self> {
        Self::read(places, &[".pi-brainstorm.yaml", ".pi/pi-brainstorm.yaml"], observer)
    }

    /// The user's own file alone, for what reaches beyond the project.
    pub fn of_user(places: &Places, observer: &dyn Observer) -> Result<Self> {
        Self::read(places, &[], observer)
    }

    fn read(places: &Places, project_files: &[&str], observer: &dyn Observer) -> Result<Self> {
        let user_file = places.agent_dir.join("pi-brainstorm.yaml");
        let project_files: Vec<_> = project_files
            .iter()
            .map(|name| places.project.join(name))
            .filter(|path| *path != user_file)
            .collect();
        for misnamed in project_files.iter().chain([&user_file]).map(|path| path.with_extension("yml")) {
            if misnamed.is_file() {
                observer.warn(&format!("{}: ignored, since its name must end in .yaml", misnamed.display()));
            }
        }
        let mut documents = vec![Document::read(user_file.clone(), Scope::User)?];
        for path in project_files.into_iter().filter(|path| path.is_file()) {
            documents.push(Document::read(path, Scope::Project)?);
        }
        for root in documents.iter().map(Document::root) {
            if !root.value.is_object() && !root.value.is_null() {
                observer.warn(&format!("{}: ignored, since it holds no `key: value` settings", root.place()));
            }
            warn_of_unknown_keys(&root, &KEYS, observer);
        }
        let mut settings = Settings::default();
        let mut get = |key: &'static str, default: Value| {
            let mut node = documents.iter().rev().find_map(|document| document.root().get(key));
            // A project may lower what the user allows a debate to spend, but not raise it.
            let size = |node: &Node| number(node, 0.0, f64::MAX).ok();
            if let (Some(theirs), Some(own)) = (&node, documents[0].root().get(key))
                && key.starts_with("max")
                && size(theirs) > size(&own)
            {
                observer.warn(&theirs.invalid("is above your own limit, which holds").message);
                node = Some(own);
            }
            match &node {
                Some(node) => {
                    settings.push(key, node.value.clone(), node.document.path.display().to_string());
                }
                None => settings.push(key, default, "default"),
            }
            node
        };
        let participants = match get("participants", json!("up to four of Pi's models; see `doctor`")) {
            Some(list) => roster(&list, &user_file, observer)?,
            None => Vec::new(),
        };
        let facilitator = get("facilitator", json!("the first participant"));
        let named = |name: &Node| {
            let name = name.value.as_str().unwrap_or_default().trim();
            participants.iter().find(|participant| participant.display_name.eq_ignore_ascii_case(name))
        };
        if let Some(name) =
            facilitator.as_ref().filter(|name| !participants.is_empty() && named(name).is_none())
        {
            observer.warn(&name.invalid("names no participant, so the first one facilitates").message);
        }
        let mut limit =
            |key, default, least, most| get(key, default).map(|node| number(&node, least, most)).transpose();
        let default = Budget::default();
        let budget = Budget {
            cycles: limit("maxCycles", json!(default.cycles), 1.0, MOST_CYCLES.into())?
                .map_or(default.cycles, |n| n as u32),
            tokens: limit("maxTokens", Value::Null, 1.0, 1e12)?.map(|n| n as u64),
            cost: limit("maxCost", Value::Null, 1e-6, 1e6)?,
        };
        let from_file = get("timeoutSeconds", json!(600)).map(|node| seconds(&node)).transpose()?;
        let from_variable = places
            .var(TIMEOUT_VARIABLE)
            .and_then(|ms| ms.parse().ok())
            .filter(|ms| (1..=86_400_000).contains(ms));
        let from_variable = from_variable.filter(|_| from_file.is_none()).map(Duration::from_millis);
        if let Some(timeout) = from_variable {
            settings.push("timeoutSeconds", timeout.as_secs_f64().into(), TIMEOUT_VARIABLE);
        }
        Ok(Self {
            facilitator: facilitator.and_then(|name| Some(name.value.as_str()?.trim().to_owned())),
            timeout: from_file.or(from_variable).unwrap_or(Duration::from_mins(10)),
            participants,
            budget,
            user_file,
            settings,
        })
    }
}

fn roster(
    list: &Node,
    user_file: &std::path::Path,
    observer: &dyn Observer,
) -> Result<Vec<Participant>, Problem> {
    let items = list.items().filter(|items| (1..=MOST_SEATS).contains(&items.len()));
    let items =
        items.ok_or_else(|| list.invalid(format!("must be a list of 1 to {MOST_SEATS} participants")))?;
    let mut participants: Vec<Participant> = Vec::new();
    for item in &items {
        participants.push(Participant::read(item, &participants, user_file, observer)?);
    }
    Ok(participants)
}

fn number(node: &Node, least: f64, most: f64) -> Result<f64, Problem> {
    let number = node.value.as_f64().or_else(|| node.value.as_str()?.trim().parse().ok());
    number
        .filter(|n| (least..=most).contains(n))
        .ok_or_else(|| node.invalid(format!("must be a number from {least} to {most}")))
}

fn seconds(node: &Node) -> Result<Duration, Problem> {
    number(node, 0.1, 86_400.0).map(Duration::from_secs_f64)
}

/// The original ignores unknown keys, and they may hold anchors; so only likely typos are told.
fn warn_of_unknown_keys(node: &Node, known: &[&str], observer: &dyn Observer) {
    let unknown = node.keys().filter(|key| !known.iter().any(|known| same_key(key, known)));
    let typos = unknown.filter_map(|key| Some((key, *text::nearest(key, known.iter().copied(), 1).first()?)));
    // Finding a key's line takes a pass over the file.
    for (key, near) in typos.take(3) {
        observer.warn(&node.at(key).invalid(format!("is not a setting; did you mean `{near}`?")).message);
    }
}
