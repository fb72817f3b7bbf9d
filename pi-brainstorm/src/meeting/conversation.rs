//! Extracts a Pi session's conversation for a panel, with no more than Pi's own model would be sent.
//!
//! A session file also keeps what the model no longer gets: other branches, what a compaction replaced,
//! messages that a `context_edit` removed or replaced, and answers that failed or were aborted.

use std::collections::HashMap;
use std::fs::File;
use std::io::{BufRead, BufReader};

use anyhow::Result;
use chat::pi::message::text_of;
use regex::regex;
use serde_json::Value;
use shared::{Problem, files};

use self::ConversationContent::{Compaction, Edit, Message, Other};

/// What one entry of a session adds to the conversation, or changes in it.
enum ConversationContent {
    /// The text of the user or the assistant.
    Message { speaker: &'static str, text: String },
    /// `text` replaces that of the entry `target`, and is empty if the entry was removed.
    Edit { target: String, text: String },
    /// `summary` replaces all that comes before the entry `first_kept`.
    Compaction { summary: String, first_kept: String },
    /// Tool results, shell commands, the system prompt, and what extensions injected, such as memories.
    Other,
}

struct ConversationEntry {
    id: String,
    parent: String,
    content: ConversationContent,
}

impl ConversationEntry {
    fn read(entry: &Value) -> Self {
        let field = |key: &str| entry[key].as_str().unwrap_or_default().to_owned();
        let message = &entry["message"];
        let failed = matches!(message["stopReason"].as_str(), Some("error" | "aborted"));
        let content = match (entry["type"].as_str(), message["role"].as_str()) {
            (Some("message"), Some("user")) => Message { speaker: "User", text: text_of(message) },
            (Some("message"), Some("assistant")) if !failed => {
                Message { speaker: "Assistant", text: text_of(message) }
            }
            (Some("context_edit"), _) => {
                Edit { target: field("targetId"), text: text_of(&entry["replacement"]) }
            }
            (Some("compaction"), _) => {
                Compaction { summary: field("summary"), first_kept: field("firstKeptEntryId") }
            }
            _ => Other,
        };
        Self { id: field("id"), parent: field("parentId"), content }
    }
}

/// The conversation on a branch, whose entries Pi gave from its root to its leaf.
pub fn of_branch(entries: &[Value]) -> String {
    render(&entries.iter().map(ConversationEntry::read).collect::<Vec<_>>())
}

/// The conversation of the Pi whose `bash` tool runs us. The last entry of its file is then its leaf.
pub fn of_session_file(path: Option<&str>) -> Result<String> {
    let file = path.and_then(|path| File::open(path).ok()).ok_or_else(|| {
        Problem::new("usage", "there is no Pi conversation to attach")
            .hint("use --conversation from inside Pi, or set PI_SESSION_FILE to a session's file")
    })?;
    // Parse one line at a time, since most of a long session is tool output and images.
    let (mut entries, mut leaf) = (HashMap::new(), String::new());
    for line in BufReader::new(file).split(b'\n') {
        let entry = ConversationEntry::read(&parse(&files::decode(&line?)));
        if !entry.id.is_empty() {
            leaf.clone_from(&entry.id);
            entries.insert(entry.id.clone(), entry);
        }
    }
    let mut branch: Vec<ConversationEntry> =
        std::iter::successors(entries.remove(&leaf), |entry| entries.remove(&entry.parent)).collect();
    branch.reverse();
    Ok(render(&branch))
}

/// One line of a session file; null if Pi would skip it too.
fn parse(line: &str) -> Value {
    // JavaScript writes and reads half of a surrogate pair, which serde refuses. Such a line may be an edit.
    let repaired = || regex!(r"\\ud[89a-f][0-9a-f]{2}").replace_all(line, r"\ufffd");
    serde_json::from_str(line).or_else(|_| serde_json::from_str(&repaired())).unwrap_or_default()
}

/// The last compaction's summary, then the messages that it kept and all later ones, each as last edited.
fn render(branch: &[ConversationEntry]) -> String {
    let compaction = branch.iter().enumerate().rev().find_map(|(at, entry)| match &entry.content {
        Compaction { summary, first_kept } => {
            let first_kept = branch[..at].iter().position(|kept| kept.id == *first_kept);
            Some((summary.as_str(), first_kept.unwrap_or(at)))
        }
        _ => None,
    });
    let (summary, first_kept) = compaction.unwrap_or_default();
    let kept = &branch[first_kept..];
    let edits = kept.iter().filter_map(|entry| match &entry.content {
        Edit { target, text } => Some((target, text)),
        _ => None,
    });
    let edits: HashMap<&String, &String> = edits.collect();
    let messages = kept.iter().filter_map(|entry| match &entry.content {
        Message { speaker, text } => Some((*speaker, edits.get(&entry.id).unwrap_or(&text).as_str())),
        _ => None,
    });
    std::iter::once(("Summary of the earlier conversation", summary))
        .chain(messages)
        .filter(|(_, text)| !text.trim().is_empty())
        .map(|(speaker, text)| [speaker, ": ", text.trim(), "\n\n"].concat())
        .collect()
}
