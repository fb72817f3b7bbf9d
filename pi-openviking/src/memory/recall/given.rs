//! What a model has been given already, read back from the blocks in its context.

use std::collections::BTreeMap;

use anyhow::Result;

use super::block::shown;
use crate::memory::store::MemoryIndex;
use crate::memory::{Memory, id_in_uri};

/// How a line begins that takes a memory back.
const WITHDRAWN: &str = "No longer holds";

/// For each memory's id, its last line without the bullet and the name, and that name.
pub struct Given<'s>(BTreeMap<String, (&'s str, &'s str)>);

/// The lines that correct a model's context.
#[derive(Default)]
pub struct Corrections {
    /// The text and the name for each memory that was retired or deleted.
    pub withdrawn: Vec<(String, String)>,
    /// Their successors, and the memories that were edited.
    pub current: Vec<Memory>,
}

/// `text` without the day, such as `[2026-05-01]`, that precedes it in a prompt's block.
fn undated(text: &str) -> &str {
    let dated = text.strip_prefix('[').and_then(|rest| rest.split_once("] "));
    dated.filter(|(label, _)| label.starts_with(|c: char| c.is_ascii_digit())).map_or(text, |(_, rest)| rest)
}

impl<'s> Given<'s> {
    pub fn of(blocks: &'s str) -> Self {
        let line = |line: &'s str| {
            let (text, name) = line.strip_prefix("- ")?.strip_suffix(')')?.rsplit_once(" (")?;
            Some((id_in_uri(name)?, (text, name)))
        };
        // The brief is the oldest block wherever it stands, so its lines must not undo a later correction.
        let (brief, later): (Vec<_>, Vec<_>) = blocks
            .lines()
            .filter_map(line)
            .partition(|(id, (text, name))| id == name && !text.starts_with(WITHDRAWN));
        Self(brief.into_iter().chain(later).collect())
    }

    /// Whether the model has this memory as it reads now. `text` is masked.
    pub fn has(&self, id: &str, text: &str) -> bool {
        let now = shown(text, usize::MAX);
        let says =
            |given: &str| given == now || given.strip_suffix('…').is_some_and(|start| now.starts_with(start));
        self.0.get(id).is_some_and(|(given, _)| says(given) || says(undated(given)))
    }

    pub fn corrections(&self, index: &MemoryIndex, masked: impl Fn(&str) -> String) -> Result<Corrections> {
        let mut found = Corrections::default();
        for (id, &(text, name)) in self.0.iter().filter(|(_, (text, _))| !text.starts_with(WITHDRAWN)) {
            match index.by_id(id)? {
                Some(memory) if memory.is_current() => {
                    found.current.extend((!self.has(id, &masked(&memory.text))).then_some(memory));
                }
                // The server gave it, and this machine has not fetched it yet.
                None if name.starts_with("viking://user/") => {}
                memory => {
                    let is_retired = memory.as_ref().is_some_and(|memory| !memory.forgotten);
                    let why = if is_retired {
                        format!("it was retired: {}", undated(text))
                    } else {
                        "it was deleted".into()
                    };
                    found.withdrawn.push((format!("{WITHDRAWN}, since {why}"), name.into()));
                    found
                        .current
                        .extend(memory.map(|memory| index.current_of(memory)).transpose()?.flatten());
                }
            }
        }
        Ok(found)
    }
}
