//! Masks the texts and tool arguments of entries, and collects the `.env` values that they reveal.

use std::borrow::Cow;
use std::collections::HashMap;
use std::path::Path;

use anyhow::Result;
use itertools::Itertools;

use super::discovery::is_jsonl;
use super::entry::EntryPart;
use super::lines::Lines;
use super::tree::mentions_env;
use super::{Agent, Session, SessionHeader, others};
use crate::canonical::{Value, quoted};
use crate::mask::{self, EnvWords, Sensitivity};

/// What a session read from `.env` files or wrote to them, on any branch, and the credentials of its folder.
pub fn env_words(session: &Session) -> Result<EnvWords> {
    let SessionHeader { agent, id, cwd, parent, .. } = &session.header;
    let mut words = EnvWords::of_folder(cwd.as_deref());
    collect_from(session, &mut words)?;
    collect_inherited(*agent, &session.path, id, parent.as_deref(), &mut words);
    Ok(words)
}

/// As [`env_words`], for a log that is not open. `open` is called only if the log names a `.env` file.
pub fn env_words_of_log(
    log: &Path,
    header: &SessionHeader,
    open: impl FnOnce() -> Result<Session>,
) -> Result<EnvWords> {
    if names_env_file(log)? {
        return env_words(&open()?);
    }
    let mut words = EnvWords::of_folder(header.cwd.as_deref());
    collect_inherited(header.agent, log, &header.id, header.parent.as_deref(), &mut words);
    Ok(words)
}

/// Adds what another agent's session may repeat without having it in its log: the values that its subagents read,
/// and the sessions that it was forked from.
pub fn collect_inherited(agent: Agent, log: &Path, id: &str, parent: Option<&Path>, words: &mut EnvWords) {
    if agent == Agent::Pi {
        return;
    }
    let subagents = others::side_files(log, id).filter(|file| is_jsonl(file));
    for file in subagents.chain(SessionHeader::ancestors(parent)) {
        // A log that cannot be read reveals nothing.
        let _ = collect_from_log(agent, &file, words);
    }
}

fn collect_from_log(agent: Agent, log: &Path, words: &mut EnvWords) -> Result<()> {
    if names_env_file(log)? {
        collect_from(&Session::open_with(log, SessionHeader::read_as(agent, log)?, None)?, words)?;
    }
    Ok(())
}

/// Most logs name no `.env` file, so one is parsed only after a search for that name has found it.
fn names_env_file(log: &Path) -> Result<bool> {
    let mut lines = Lines::open(log, 0..u64::MAX, 128 << 10)?;
    while let Some(line) = lines.next()? {
        if mentions_env(&line, true) {
            return Ok(true);
        }
    }
    Ok(false)
}

fn collect_from(session: &Session, words: &mut EnvWords) -> Result<()> {
    // The ids of the calls that use such a file, by step.
    let mut env_calls: HashMap<Option<usize>, Vec<String>> = HashMap::new();
    for (index, node) in session.entries().iter().enumerate() {
        let may_answer = node.is_tool_result() && env_calls.contains_key(&node.step());
        if !may_answer && !node.mentions_env() {
            continue;
        }
        session.with_entry(index, |entry| {
            let mut calls = env_calls.get(&node.step()).into_iter().flatten();
            let mut is_env_file = calls.any(|id| entry.answered_call() == Some(id));
            for part in entry.flat_parts() {
                match part {
                    EntryPart::ShellCommand(command) if Sensitivity::of(command) == Sensitivity::EnvFile => {
                        is_env_file = true;
                        words.collect(command);
                    }
                    EntryPart::ToolCall(call) if call.source.sensitivity == Sensitivity::EnvFile => {
                        let collect = &mut |name: &str, text: &str| words.collect_argument(name, text);
                        each_string("", &call.arguments, collect);
                        env_calls.entry(Some(index)).or_default().push(call.id.to_string());
                    }
                    EntryPart::Text(text) => collect_env_values(text, is_env_file, words),
                    _ => {}
                }
            }
        })?;
    }
    Ok(())
}

/// Calls `each` with the member name and the unescaped text of every string in `value`.
pub fn each_string(name: &str, value: &Value, each: &mut impl FnMut(&str, &str)) {
    match value {
        Value::Array(items) => items.iter().for_each(|item| each_string(name, item, each)),
        Value::Object(members) => {
            for (key, member) in members {
                each_string(&member_name(value, key), member, each);
            }
        }
        Value::String(text) => each(name, &text.unescaped()),
        Value::Atom(_) => {}
    }
}

/// The name to judge a member by: for `value` in `{"name": "DB_PASSWORD", "value": "x"}`, `DB_PASSWORD`.
pub(super) fn member_name<'v>(object: &'v Value, key: &'v str) -> Cow<'v, str> {
    let label = (key == "value").then(|| object.text("name").or_else(|| object.text("key")));
    label.flatten().unwrap_or(key.into())
}

/// Collects from all of a `.env` file's text, and from any other text only what it quotes from such a file.
fn collect_env_values(text: &str, is_env_file: bool, env_words: &mut EnvWords) {
    let text = mask::uncoloured(text);
    if is_env_file {
        env_words.collect(&text);
    } else {
        mask::quoted_env_text(&text).for_each(|quoted| env_words.collect(quoted));
    }
}

/// `text` without colour codes and credentials. The values of a `.env` file go into `env_words`.
pub fn masked<'t>(text: &'t str, sensitivity: Sensitivity, env_words: &mut EnvWords) -> Cow<'t, str> {
    collect_env_values(text, sensitivity == Sensitivity::EnvFile, env_words);
    mask::about(sensitivity, text)
}

/// As [`masked`], for the string under `name` in a call's arguments.
pub fn masked_argument<'t>(
    name: &str,
    text: &'t str,
    sensitivity: Sensitivity,
    env_words: &mut EnvWords,
) -> Cow<'t, str> {
    if sensitivity == Sensitivity::EnvFile {
        env_words.collect_argument(name, text);
    }
    if mask::is_secret_member(name, text) { mask::MASK.into() } else { masked(text, sensitivity, env_words) }
}

/// A call's arguments as JSON. Each string is masked before it is escaped, so that it reads as in a file.
pub fn masked_json(name: &str, value: &Value, sensitivity: Sensitivity, words: &mut EnvWords) -> String {
    match value {
        Value::Array(items) => {
            format!("[{}]", items.iter().map(|item| masked_json(name, item, sensitivity, words)).join(","))
        }
        Value::Object(members) => {
            let member = |(key, member): &(Cow<str>, Value)| {
                let text = masked_json(&member_name(value, key), member, sensitivity, words);
                format!("{}:{text}", quoted(&mask::secrets(key)))
            };
            format!("{{{}}}", members.iter().map(member).join(","))
        }
        Value::String(text) => quoted(&masked_argument(name, &text.unescaped(), sensitivity, words)),
        Value::Atom(atom) => masked_argument(name, atom, Sensitivity::Ordinary, words).into(),
    }
}
