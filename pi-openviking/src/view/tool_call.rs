//! Chooses how to show a tool call: an edit as a diff, a file in its colours, and a command as shell code.
//!
//! The agents name their tools differently but their arguments alike, so the arguments decide.

use askama::filters::Safe;
use shared::text::{head, one_line};

use super::entries::EntryRenderer;
use crate::session::display::{DisplayedCall, DisplayedPart};

const PATHS: [&str; 3] = ["path", "file_path", "absolute_path"];
const COMMANDS: [&str; 2] = ["command", "cmd"];
const QUERIES: [&str; 4] = ["pattern", "query", "url", "uri"];
const PATCH_OPENING: &str = "*** Begin Patch";
const OLD_TEXTS: [&str; 2] = ["oldText", "old_string"];
const NEW_TEXTS: [&str; 2] = ["newText", "new_string"];

/// A shorter path fits in the folded line, so it is not repeated below.
const SHORT_PATH: usize = 40;

pub struct CallBlock {
    /// The argument's name, where its value does not speak for itself.
    pub label: Option<String>,
    pub html: Safe<String>,
}

fn values<'c>(call: &'c DisplayedCall, names: &'c [&str]) -> impl Iterator<Item = &'c str> {
    call.arguments.iter().filter(|(name, _)| names.contains(&&**name)).map(|(_, value)| &**value)
}

fn path(call: &DisplayedCall) -> &str {
    values(call, &PATHS).next().unwrap_or_default()
}

/// The line that stands for a folded call.
pub fn headline(call: &DisplayedCall) -> String {
    let mut named = [&COMMANDS[..], &QUERIES, &PATHS].into_iter().flat_map(|names| values(call, names));
    let output =
        call.output.iter().find_map(|it| if let DisplayedPart::Text(it) = it { Some(&**it) } else { None });
    let any = || call.arguments.first().map(|(_, value)| &**value).or(output);
    let text = named.next().or_else(any).unwrap_or_default();
    // A patch of Codex's names its first file on its second line.
    let patched = || text.strip_prefix(PATCH_OPENING)?.split_once(" File: ")?.1.lines().next();
    one_line(head(patched().unwrap_or(text), 600), 200)
}

pub fn argument_blocks(call: &DisplayedCall, renderer: &EntryRenderer) -> Vec<CallBlock> {
    let edits: Vec<_> = values(call, &OLD_TEXTS).zip(values(call, &NEW_TEXTS)).collect();
    let headline = headline(call);
    let block = |(name, value): &(String, String)| {
        let (label, html) = match &**name {
            name if PATHS.contains(&name) && *value == headline && value.len() < SHORT_PATH => return None,
            name if !edits.is_empty() && (OLD_TEXTS.contains(&name) || NEW_TEXTS.contains(&name)) => {
                return None;
            }
            name if COMMANDS.contains(&name) => (None, renderer.code(value, "sh")),
            "content" => (None, renderer.code(value, path(call))),
            _ if value.starts_with(PATCH_OPENING) => (None, renderer.patch(value)),
            _ => (Some(name.clone()), renderer.code(value, "")),
        };
        Some(CallBlock { label, html })
    };
    let mut blocks: Vec<_> = call.arguments.iter().filter_map(block).collect();
    blocks.sort_by_key(|block| block.label.is_none());
    blocks.extend(
        edits.iter().map(|(old, new)| CallBlock { label: None, html: renderer.diff(old, new, path(call)) }),
    );
    blocks
}

pub fn output(call: &DisplayedCall, text: &str, renderer: &EntryRenderer) -> Safe<String> {
    let is_file = call.tool.to_lowercase().starts_with("read") && !call.failed;
    if text.starts_with("diff --git ") {
        renderer.patch(text)
    } else {
        renderer.code(text, if is_file { path(call) } else { "" })
    }
}
