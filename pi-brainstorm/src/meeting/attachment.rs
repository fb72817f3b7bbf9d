//! Files, or a Pi conversation, attached to the topic. A meeting keeps its own copy of each.

use std::collections::HashMap;
use std::fs::File;
use std::io::{BufRead, BufReader};
use std::path::Path;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use shared::{Places, Problem, files};

use crate::record;
use crate::seat::message::text_of;
use crate::seat::{fit, project};

const LARGEST_FILE: u64 = 4 << 20;
/// A conversation is cut to this many tokens, more than any seat could read beside the record.
const LONGEST_CONVERSATION: usize = 500_000;

#[derive(Debug, Serialize, Deserialize)]
pub struct Attachment {
    pub name: String,
    /// Stored apart, where git passes it over: the user showed it to a panel, not to a repository.
    #[serde(skip)]
    pub text: String,
}

/// What the user or the assistant said in one entry of a Pi session. Tool results, thinking, the
/// system prompt and whatever extensions injected, such as memories, are left out.
pub fn said(entry: &Value) -> Option<String> {
    let speaker = match entry["message"]["role"].as_str().filter(|_| entry["type"] == "message")? {
        "user" => "User",
        "assistant" => "Assistant",
        _ => return None,
    };
    let text = text_of(&entry["message"]);
    (!text.trim().is_empty()).then(|| format!("{speaker}: {}\n\n", text.trim()))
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
        if project::holds_secrets(&path, places) {
            let problem =
                Problem::new("refused", format!("cannot attach {name}: such a file usually holds secrets"));
            return Err(problem
                .hint("to send it to every seat all the same, attach a copy under another name")
                .into());
        }
        if !path.exists() {
            return Err(refused("there is no such file").into());
        }
        let text = record::read_body(
            File::open(&path).with_context(|| format!("cannot attach {name}"))?,
            LARGEST_FILE,
            &name,
        )?;
        if text.contains('\0') {
            return Err(refused("it is not text").into());
        }
        if text.trim().is_empty() {
            return Err(refused("it is empty").into());
        }
        Ok(Self { name, text })
    }

    /// What was [`said`] on one branch of a Pi session.
    pub fn conversation(branch: impl Iterator<Item = String>) -> Result<Self, Problem> {
        let text: String = branch.collect();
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
        let file = places.var("PI_SESSION_FILE").and_then(|path| File::open(path).ok()).ok_or_else(|| {
            Problem::new("usage", "there is no Pi conversation to attach")
                .hint("use --conversation from inside Pi, or set PI_SESSION_FILE to a session's file")
        })?;
        // A line at a time, since most of a long session is tool output and images.
        let (mut entries, mut leaf) = (HashMap::new(), None);
        for line in BufReader::new(file).split(b'\n') {
            let entry: Value = serde_json::from_str(&files::decode(&line?)).unwrap_or_default();
            let field = |key: &str| entry[key].as_str().map(str::to_owned);
            if let Some(id) = field("id") {
                entries.insert(id.clone(), (field("parentId"), said(&entry)));
                leaf = Some(id);
            }
        }
        let last = leaf.and_then(|id| entries.remove(&id));
        let branch: Vec<_> =
            std::iter::successors(last, |(parent, _)| entries.remove(parent.as_ref()?)).collect();
        Ok(Self::conversation(branch.into_iter().rev().filter_map(|(_, said)| said))?)
    }
}
