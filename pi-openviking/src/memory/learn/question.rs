//! The one prompt of learning: a stretch of a session, beside the memories that it may change.

use std::collections::HashSet;

use anyhow::Result;
use chat::Prompt;
use chat::fit::{self, Priority, PromptPart};
use itertools::Itertools;
use shared::text;

use super::log::{SessionLog, Voice};
use crate::memory::store::{Importance, MatchFilter, MemoryIndex};
use crate::memory::{Memory, ProjectMemory};

const INSTRUCTIONS: &str = include_str!("prompt.txt");
const TASK: &str = "Give the changes as JSON.";
/// The most tokens for the memories, or a quarter of what a small window leaves.
const MEMORY_TOKENS: usize = 1500;
/// The tokens of the tags around the two parts.
const WRAPPING: usize = 60;
/// How many memories of each of the two sources are candidates, which is more than the room holds.
const CANDIDATES: usize = 80;
const MEMORY_CHARS: usize = 300;

pub struct Question {
    pub prompt: Prompt,
    /// The memories that the prompt shows. The model names one by its position, from 1.
    pub shown: Vec<Memory>,
    /// The estimated size of the prompt.
    pub tokens: usize,
}

impl Question {
    /// A prompt of at most `limit` tokens.
    pub fn new(project: &ProjectMemory, log: &SessionLog, limit: usize) -> Result<Self> {
        let fixed = fit::tokens(INSTRUCTIONS) + fit::tokens(TASK) + WRAPPING;
        let room = limit.saturating_sub(fixed);
        let (mut shown, mut list) = (Vec::new(), String::new());
        for memory in project.with_index(|index| related(index, log))? {
            let pinned = if memory.pinned { ", pinned" } else { "" };
            let text = text::one_line(&project.masked(&memory.text), MEMORY_CHARS);
            let line = format!("{}. ({}{pinned}) {text}\n", shown.len() + 1, memory.kind);
            if fit::tokens(&list) + fit::tokens(&line) <= MEMORY_TOKENS.min(room / 4) {
                list += &line;
                shown.push(memory);
            }
        }
        let log = log.render(room - fit::tokens(&list));
        let parts = vec![
            PromptPart::new(
                "memories",
                if list.is_empty() { "None yet." } else { &list },
                Priority::Background,
            ),
            PromptPart::new("log", &log, Priority::Current),
        ];
        let prompt = Prompt { system: INSTRUCTIONS.into(), parts, task: TASK.into(), ..Prompt::default() };
        Ok(Self { prompt, shown, tokens: fixed + fit::tokens(&list) + fit::tokens(&log) })
    }
}

/// The current memories that the log may contradict, the likeliest first.
///
/// Each line is matched by itself, since one short reversal would drown in a long log. A reversal may share no word
/// with its memory, so every third is just one that matters.
fn related(index: &MemoryIndex, log: &SessionLog) -> Result<Vec<Memory>> {
    let (typed, replies) = (log.text_of(&[Voice::User]), log.text_of(&[Voice::Reply, Voice::Remark]));
    let mut ranked = Vec::new();
    for line in typed.lines().chain(replies.lines().rev()).take(CANDIDATES) {
        ranked.extend(index.matches(line, MatchFilter::Asked, 6)?.into_iter().enumerate());
    }
    ranked.sort_by(|a, b| a.0.cmp(&b.0).then(b.1.score.total_cmp(&a.1.score)));
    let mut matching = ranked.into_iter().map(|(_, it)| it.memory).unique_by(|it| it.id.clone());
    let mut important = index.by_importance(Importance::Unchecked..=Importance::Pinned);
    let (mut related, mut seen) = (Vec::new(), HashSet::new());
    for _ in 0..CANDIDATES {
        let next = matching.by_ref().take(2).chain(important.next().transpose()?);
        related.extend(next.filter(|memory| seen.insert(memory.id.clone())));
    }
    Ok(related)
}
