//! Adds our entries to an agent's JSON settings and takes them out, leaving all other text as it is.

use std::path::Path;

use anyhow::Result;
use jsonc_parser::ParseOptions;
use jsonc_parser::cst::{CstArray, CstInputValue, CstNode, CstObject, CstRootNode};
use serde_json::{Value, json};
use shared::Problem;

use super::registration::{self, HookEvent, SERVER};
use crate::session::Agent;

const SERVERS: &str = "mcpServers";

pub struct JsonSettings<'p> {
    path: &'p Path,
    root: CstRootNode,
    /// The keys, joined by dots, of the objects and lists that were there and empty before we added to them.
    pub found_empty: Vec<String>,
}

fn input(value: Value) -> CstInputValue {
    match value {
        Value::Null => CstInputValue::Null,
        Value::Bool(it) => it.into(),
        Value::Number(it) => CstInputValue::Number(it.to_string()),
        Value::String(it) => it.into(),
        Value::Array(items) => CstInputValue::Array(items.into_iter().map(input).collect()),
        Value::Object(members) => {
            CstInputValue::Object(members.into_iter().map(|(key, it)| (key, input(it))).collect())
        }
    }
}

/// Whether an object or a list holds nothing, not even a comment.
fn is_bare(container: &impl ToString) -> bool {
    container.to_string().chars().filter(|c| !c.is_whitespace()).count() == 2
}

impl<'p> JsonSettings<'p> {
    pub fn parse(path: &'p Path, text: &str) -> Result<Self, Problem> {
        let broken = |why: String| {
            Problem::new("config", format!("{} is not a JSON object: {why}", path.display()))
                .hint("correct the file, then try again")
        };
        let root =
            CstRootNode::parse(text, &ParseOptions::default()).map_err(|error| broken(error.to_string()))?;
        if root.value().is_some() && root.object_value().is_none() {
            return Err(broken("it holds another kind of value".into()));
        }
        Ok(Self { path, root, found_empty: Vec::new() })
    }

    pub fn value(&self) -> Value {
        self.root.to_serde_value().unwrap_or_default()
    }

    /// This parser takes more than the agents do, such as a comma after the last item.
    pub fn is_too_loose(text: &str) -> bool {
        let options = ParseOptions {
            allow_trailing_commas: false,
            allow_loose_object_property_names: false,
            ..ParseOptions::default()
        };
        CstRootNode::parse(text, &options).is_err()
    }

    pub fn is_empty(&self) -> bool {
        is_bare(&self.root)
    }

    pub fn text(&self) -> String {
        self.root.to_string()
    }

    fn unusable(&self, key: &str, expected: &str) -> Problem {
        Problem::new("config", format!("{}: `{key}` is not {expected}", self.path.display()))
            .hint("correct the file, then try again")
    }

    fn object(&mut self, key: &str) -> Result<CstObject, Problem> {
        let top = self.root.object_value_or_set();
        self.found_empty.extend(top.object_value(key).filter(is_bare).map(|_| key.into()));
        top.object_value_or_create(key).ok_or_else(|| self.unusable(key, "an object"))
    }

    /// A new hook goes last, because Codex knows the hooks that the user trusts by their places.
    pub fn add_hook(&mut self, agent: Agent, event: HookEvent, hook: &Value) -> Result<(), Problem> {
        let (hooks, name) = (self.object("hooks")?, event.name(agent));
        self.found_empty.extend(hooks.array_value(name).filter(is_bare).map(|_| format!("hooks.{name}")));
        let groups = hooks.array_value_or_create(name).ok_or_else(|| self.unusable(name, "a list"))?;
        match our_hooks(agent, &groups).into_iter().find_map(|(_, ours)| ours.as_object()) {
            Some(ours) => set(&ours, "command", &hook["command"]),
            None => drop(groups.append(input(json!({ "hooks": [hook] })))),
        }
        Ok(())
    }

    /// An entry of ours that is there already keeps what the user added to it.
    pub fn add_server(&mut self, server: &Value) -> Result<(), Problem> {
        let servers = self.object(SERVERS)?;
        match (servers.get(SERVER), our_server(&servers)) {
            (None, _) => drop(servers.append(SERVER, input(server.clone()))),
            (_, Some(ours)) => set(&ours, "command", &server["command"]),
            (Some(_), None) => return Err(name_taken(self.path)),
        }
        Ok(())
    }

    /// Removes our hooks and server, and what they leave empty unless `keeps` its key. Gives whether that
    /// moved a hook of the user's.
    pub fn remove_ours(&self, agent: Agent, keeps: impl Fn(&str) -> bool) -> bool {
        let Some(top) = self.root.object_value() else { return false };
        let prune = |parent: &CstObject, name: &str, key: &str| {
            let emptied =
                parent.get(name).filter(|it| it.value().is_some_and(|it| is_bare(&it)) && !keeps(key));
            emptied.into_iter().for_each(jsonc_parser::cst::CstObjectProp::remove);
        };
        if let Some(servers) = top.object_value(SERVERS).filter(|servers| our_server(servers).is_some()) {
            servers.get(SERVER).into_iter().for_each(jsonc_parser::cst::CstObjectProp::remove);
            prune(&top, SERVERS, SERVERS);
        }
        let Some(hooks) = top.object_value("hooks") else { return false };
        let mut has_moved = false;
        for name in HookEvent::ALL.map(|event| event.name(agent)) {
            for (group, ours) in
                hooks.array_value(name).map(|groups| our_hooks(agent, &groups)).unwrap_or_default()
            {
                let is_followed = |node: CstNode| node.next_siblings().any(|it| it.as_object().is_some());
                has_moved |= is_followed(ours.clone()) || is_followed(group.clone().into());
                ours.remove();
                if group.array_value("hooks").is_some_and(|list| is_bare(&list)) {
                    group.remove();
                }
                prune(&hooks, name, &format!("hooks.{name}"));
                prune(&top, "hooks", "hooks");
            }
        }
        has_moved
    }
}

pub fn name_taken(path: &Path) -> Problem {
    Problem::new("conflict", format!("{} has another MCP server named `{SERVER}`", path.display()))
        .hint("rename or remove that one, then try again")
}

fn set(object: &CstObject, key: &str, value: &Value) {
    match object.get(key) {
        Some(old) if old.to_serde_value().as_ref() == Some(value) => {}
        Some(old) => old.set_value(input(value.clone())),
        None => drop(object.append(key, input(value.clone()))),
    }
}

fn our_server(servers: &CstObject) -> Option<CstObject> {
    let is_ours =
        |server: Value| registration::is_our_server(server["command"].as_str(), server["args"][1].as_str());
    servers.object_value(SERVER).filter(|server| server.to_serde_value().is_some_and(is_ours))
}

/// Each hook of ours among an event's `groups`, after its group.
fn our_hooks(agent: Agent, groups: &CstArray) -> Vec<(CstObject, CstNode)> {
    let of_group = |group: CstObject| {
        let hooks = group.array_value("hooks").map(|list| list.elements()).unwrap_or_default().into_iter();
        let ours = hooks
            .filter(|hook| hook.to_serde_value().is_some_and(|it| registration::is_our_hook(agent, &it)));
        ours.map(move |hook| (group.clone(), hook))
    };
    groups.elements().iter().filter_map(CstNode::as_object).flat_map(of_group).collect()
}
