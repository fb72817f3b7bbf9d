//! Finds what Claude Code and Codex grant or run because a skill says so.

use itertools::Itertools;
use serde_yaml::Value;

use super::{MAX_PER_FILE, Notice, NoticeKind, TextFile};
use crate::skill::{self, frontmatter};

pub(super) fn find(file: &TextFile) -> Vec<Notice> {
    if file.is_named("skill.md") {
        in_frontmatter(file).into_iter().chain(load_commands(file).take(MAX_PER_FILE)).collect()
    } else if file.is_named(".claude-plugin/plugin.json") {
        vec![file.notice(
            NoticeKind::Hook,
            0,
            "makes this a Claude Code plugin, which may start hooks and servers",
        )]
    } else if file.is_named("agents/openai.yaml") {
        codex_servers(file)
    } else {
        Vec::new()
    }
}

fn in_frontmatter(file: &TextFile) -> Vec<Notice> {
    let Ok((yaml, _)) = frontmatter::split(file.text) else { return Vec::new() };
    let mut fields = Value::Mapping(frontmatter::parse(yaml));
    // With `<<`, YAML can bring in a key that no line starts with. If that fails, the keys stay as they are.
    let _ = fields.apply_merge();
    let fields = fields.as_mapping().cloned().unwrap_or_default();
    let notice = |kind, key: &str, describe: fn(&Value) -> String| {
        let text = skill::field(&fields, key).map(describe).filter(|text| !text.is_empty())?;
        let starts =
            |line: &str| frontmatter::key_of(line).is_some_and(|(name, _)| name.eq_ignore_ascii_case(key));
        let at = file.lines().find(|(_, line)| starts(line)).map_or(0, |(at, _)| at);
        Some(file.notice(kind, at, &text))
    };
    let tools = notice(NoticeKind::Tools, "allowed-tools", skill::prose);
    tools.into_iter().chain(notice(NoticeKind::Hook, "hooks", describe_hooks)).collect()
}

/// Each event with its commands, or all of `hooks` if it has another shape.
fn describe_hooks(hooks: &Value) -> String {
    fn commands(value: &Value) -> Vec<String> {
        match value {
            Value::Sequence(items) => items.iter().flat_map(commands).collect(),
            Value::Mapping(fields) => fields.get("command").map_or_else(
                || fields.values().flat_map(commands).collect(),
                |command| vec![skill::prose(command)],
            ),
            _ => Vec::new(),
        }
    }
    let Some(events) = hooks.as_mapping() else { return skill::prose(hooks) };
    let describe = |(event, handlers): (&Value, &Value)| match commands(handlers).join("; ") {
        commands if commands.is_empty() => format!("{}: {}", skill::prose(event), skill::prose(handlers)),
        commands => format!("on {}: {commands}", skill::prose(event)),
    };
    events.iter().map(describe).join("; ")
}

/// Claude Code runs `` !`COMMAND` `` at the start of a word, even inside code, and a block whose fence ends in `!`.
fn load_commands<'a>(file: &'a TextFile) -> impl Iterator<Item = Notice> + 'a {
    let text = file.text;
    let inline = text.match_indices("!`").filter_map(move |(at, _)| {
        let starts_word = text[..at].chars().next_back().is_none_or(char::is_whitespace);
        Some((
            at,
            text[at + 2..].split_once('`').filter(|(command, _)| starts_word && !command.is_empty())?.0,
        ))
    });
    let fenced = text
        .match_indices("```!")
        .map(move |(at, _)| (at, text[at + 4..].split("```").next().unwrap_or_default()));
    inline.chain(fenced).map(|(at, command)| file.notice(NoticeKind::Command, at, command))
}

/// Codex installs these MCP servers when the skill is mentioned. One with a command then runs on this machine.
fn codex_servers(file: &TextFile) -> Vec<Notice> {
    let document: Value = shared::yaml::parse(file.text).unwrap_or_default();
    let tools = document["dependencies"]["tools"].as_sequence().into_iter().flatten();
    let notice = |tool: &Value| {
        let (kind, place) = match tool["command"].as_str() {
            Some(command) => (NoticeKind::Command, command),
            None => (NoticeKind::Tools, tool["url"].as_str()?),
        };
        Some(file.notice(
            kind,
            file.text.find(place).unwrap_or(0),
            &format!("Codex installs the MCP server {place}"),
        ))
    };
    tools.sorted_by_key(|tool| tool["command"].is_null()).filter_map(notice).take(MAX_PER_FILE).collect()
}
