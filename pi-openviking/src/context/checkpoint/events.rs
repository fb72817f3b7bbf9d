//! The request, failure and checkpoint events. Their bytes are fixed by the stored format.

use std::collections::HashMap;

use itertools::Itertools;
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::canonical::identity::{hash_of, own_event_id};
use crate::recording::archive::ArchiveManifest;
use crate::recording::event::Event;

const MODEL: &str = "openviking/session-working-memory-v2";
const PROMPT: &str = "checkpoint-v1";
const REQUEST: &str = "checkpoint-request";
const FAILURE: &str = "checkpoint-failure";
const CHECKPOINT: &str = "checkpoint";

/// A model's summary of a session up to the end of one archive.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Checkpoint {
    pub checkpoint_id: String,
    pub source_archive_id: String,
    pub source_archive_hash: String,
    pub narrative: String,
    pub completed: Vec<String>,
    pub open_items: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub next_entry: Option<String>,
    pub retrieval_cues: Vec<String>,
    model: String,
    prompt_version: String,
}

/// One attempt at the checkpoint of an archive.
#[derive(Debug, Clone)]
pub struct CheckpointAttempt {
    pub manifest: ArchiveManifest,
    /// The id of the previous archive's checkpoint.
    pub previous: Option<String>,
    /// Attempts are numbered from 1.
    pub number: u32,
}

impl CheckpointAttempt {
    pub fn checkpoint_id(&self) -> String {
        let ArchiveManifest { archive_id, content_hash, .. } = &self.manifest;
        format!("chk_{}", hash_of(&("pi-openviking/checkpoint", 1, archive_id, content_hash, MODEL, PROMPT)))
    }

    pub fn task_id(&self) -> String {
        let ArchiveManifest { archive_id, content_hash, .. } = &self.manifest;
        let domain = "pi-openviking/checkpoint-task";
        let hash =
            hash_of(&(domain, 1, archive_id, content_hash, &self.previous, self.number, MODEL, PROMPT));
        format!("cptask_{hash}")
    }

    pub fn request_event_id(&self) -> String {
        own_event_id(&self.task_id(), REQUEST)
    }

    pub fn failure_event_id(&self) -> String {
        own_event_id(&self.task_id(), FAILURE)
    }

    pub fn checkpoint_event_id(&self) -> String {
        own_event_id(&self.checkpoint_id(), CHECKPOINT)
    }

    pub fn request(&self, at: &str) -> Event {
        let payload = json!({
            "schemaVersion": 1, "type": REQUEST, "taskId": self.task_id(), "attempt": self.number,
            "archiveId": self.manifest.archive_id, "archiveHash": self.manifest.content_hash,
            "previousCheckpointId": self.previous, "submittedAt": at, "model": MODEL, "promptVersion": PROMPT,
        });
        Event::own(&self.task_id(), REQUEST, Some(&self.manifest.last_event_id), at, &payload)
    }

    pub fn failure(&self, code: &str, at: &str) -> Event {
        let message = match code {
            "task_cancelled" => "checkpoint VLM task was cancelled",
            "empty_output" => "checkpoint VLM completed without a working-memory overview",
            _ => "checkpoint VLM task failed",
        };
        let payload = json!({
            "schemaVersion": 1, "type": FAILURE, "taskId": self.task_id(), "attempt": self.number,
            "archiveId": self.manifest.archive_id, "archiveHash": self.manifest.content_hash, "failedAt": at,
            "error": { "errorClass": "protocol", "errorCode": code, "message": message },
        });
        Event::own(&self.task_id(), FAILURE, Some(&self.request_event_id()), at, &payload)
    }

    pub fn checkpoint(&self, overview: &str, at: &str) -> Event {
        let sections = Sections::of(overview);
        let cues = ["Files & Context", "Session Title"].into_iter().flat_map(|name| sections.items(name));
        let checkpoint = Checkpoint {
            checkpoint_id: self.checkpoint_id(),
            source_archive_id: self.manifest.archive_id.clone(),
            source_archive_hash: self.manifest.content_hash.clone(),
            narrative: trim(overview).into(),
            completed: sections.items("Key Facts & Decisions"),
            open_items: sections.items("Open Issues"),
            next_entry: sections.items("Task & Goals").into_iter().next(),
            retrieval_cues: cues.unique().collect(),
            model: MODEL.into(),
            prompt_version: PROMPT.into(),
        };
        let payload = json!({ "schemaVersion": 1, "type": CHECKPOINT, "checkpoint": checkpoint });
        Event::own(&self.checkpoint_id(), CHECKPOINT, Some(&self.request_event_id()), at, &payload)
    }
}

/// The bodies of an overview's `## ` sections, by name.
pub struct Sections<'o>(HashMap<&'o str, Vec<&'o str>>);

impl<'o> Sections<'o> {
    pub fn of(overview: &'o str) -> Self {
        let (mut sections, mut name) = (HashMap::<_, Vec<_>>::new(), None);
        for line in trim(overview).split('\n') {
            if let Some(heading) = line.strip_prefix("## ") {
                sections.insert(*name.insert(trim(heading)), Vec::new());
            } else if let Some(name) = name {
                sections.entry(name).or_default().push(line);
            }
        }
        Self(sections)
    }

    /// A section's bullets, or its whole body if it has none.
    pub fn items(&self, name: &str) -> Vec<String> {
        let lines = self.0.get(name).map_or(&[][..], Vec::as_slice);
        let bullets = lines.iter().filter_map(|line| bullet(trim(line))).map(String::from).collect_vec();
        let body = lines.join("\n");
        if bullets.is_empty() && !trim(&body).is_empty() { vec![trim(&body).into()] } else { bullets }
    }
}

fn bullet(line: &str) -> Option<&str> {
    let unnumbered = line.trim_start_matches(|c: char| c.is_ascii_digit());
    let marks = if unnumbered.len() < line.len() { ['.', ')'] } else { ['-', '*'] };
    unnumbered.strip_prefix(marks)?.strip_prefix(is_space).map(trim)
}

/// White space as JavaScript defines it.
fn is_space(c: char) -> bool {
    (c.is_whitespace() && c != '\u{85}') || c == '\u{feff}'
}

fn trim(text: &str) -> &str {
    text.trim_matches(is_space)
}
