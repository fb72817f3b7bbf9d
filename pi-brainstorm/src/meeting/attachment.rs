//! Files, or a Pi conversation, attached to the topic. A meeting keeps its own copy of each.

use std::collections::HashMap;
use std::path::Path;

use anyhow::Result;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use shared::{Places, Problem, files};

use super::fit;
use crate::record;
use crate::seat::pi::text_of;
use crate::seat::project;

const LARGEST_FILE: u64 = 4 << 20;
const LARGEST_SESSION: u64 = 1 << 30;
/// A conversation is cut to this many tokens, more than any seat could read beside the record.
const LONGEST_CONVERSATION: usize = 500_000;

#[derive(Debug, Serialize, Deserialize)]
pub struct Attachment {
    pub name: String,
    pub text: String,
}

impl Attachment {
    pub fn file(path: &Path, places: &Places) -> Result<Self> {
        let path = places.resolve(path);
        let name = places.show(&path);
        let refused = |why| {
            Problem::new("usage", format!("cannot attach {name}: {why}"))
                .hint("attach text files, by their path from the project")
        };
        if path.is_dir() {
            return Err(refused("it is a folder").into());
        }
        if project::is_private(&path) {
            let problem =
                Problem::new("refused", format!("cannot attach {name}: such a file usually holds secrets"));
            return Err(problem
                .hint("to send it to every seat all the same, attach a copy under another name")
                .into());
        }
        if !path.exists() {
            return Err(refused("there is no such file").into());
        }
        let text = record::read_body(std::fs::File::open(&path)?, LARGEST_FILE, &name)?;
        if text.contains('\0') {
            return Err(refused("it is not text").into());
        }
        Ok(Self { name, text })
    }

    /// What the user and the assistant said on one branch of a Pi session. Tool results, thinking,
    /// the system prompt and whatever extensions injected, such as memories, are left out.
    pub fn conversation<'a>(branch: impl IntoIterator<Item = &'a Value>) -> Result<Self, Problem> {
        let said = |entry: &Value| {
            let speaker = match entry["message"]["role"].as_str().filter(|_| entry["type"] == "message")? {
                "user" => "User",
                "assistant" => "Assistant",
                _ => return None,
            };
            let text = text_of(&entry["message"]);
            (!text.trim().is_empty()).then(|| format!("{speaker}: {}\n\n", text.trim()))
        };
        let text: String = branch.into_iter().filter_map(said).collect();
        if text.is_empty() {
            return Err(
                Problem::new("usage", "the Pi conversation is still empty").hint("leave out --conversation")
            );
        }
        Ok(Self {
            name: "the user's conversation so far".into(),
            text: fit::shorten(&text, LONGEST_CONVERSATION),
        })
    }

    /// The conversation of the Pi whose `bash` tool runs us. Its last entry is then its leaf.
    pub fn session(places: &Places) -> Result<Self> {
        let file =
            places.var("PI_SESSION_FILE").map(|path| files::read_text(Path::new(path), LARGEST_SESSION));
        let text = file.transpose()?.flatten().ok_or_else(|| {
            Problem::new("usage", "there is no Pi conversation to attach")
                .hint("use --conversation from inside Pi, or set PI_SESSION_FILE to a session's file")
        })?;
        let entries: Vec<Value> = text.lines().filter_map(|line| serde_json::from_str(line).ok()).collect();
        let mut by_id: HashMap<&str, &Value> =
            entries.iter().filter_map(|entry| Some((entry["id"].as_str()?, entry))).collect();
        let branch: Vec<&Value> =
            std::iter::successors(entries.last(), |entry| by_id.remove(entry["parentId"].as_str()?))
                .collect();
        Ok(Self::conversation(branch.into_iter().rev())?)
    }
}
