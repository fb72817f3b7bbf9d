//! The blocks that hooks have given each session of another agent, so that no memory is given twice.
//!
//! Pi has these in its session. Other agents write their logs too late, and make them too long, to be read for
//! each prompt. A session has a file from when it was given its brief, even an empty one.

use std::path::PathBuf;

use anyhow::Result;
use itertools::Itertools;
use shared::files;

use super::{DUE_FOR, Home, is_older, session_tag, write_state};

fn folder(home: &Home) -> PathBuf {
    home.agents().join("sent")
}

fn all(home: &Home) -> impl Iterator<Item = PathBuf> {
    folder(home).read_dir().into_iter().flatten().flatten().map(|entry| entry.path())
}

pub fn load(home: &Home, session_id: &str) -> Option<String> {
    std::fs::read_to_string(folder(home).join(session_tag(session_id))).ok()
}

pub fn save(home: &Home, session_id: &str, blocks: &str) -> Result<()> {
    write_state(&folder(home).join(session_tag(session_id)), blocks.as_bytes())
}

/// Deletes the text of the lines that `is_gone` picks. Their ids stay, so that a model is still told of the deletion.
pub fn blank(home: &Home, is_gone: impl Fn(&str) -> bool) -> Result<()> {
    for path in all(home) {
        let blocks = std::fs::read_to_string(&path).unwrap_or_default();
        let blanked = |line: &str| match line.rsplit_once(" (") {
            Some((_, name)) if is_gone(line) => format!("- (deleted) ({name}"),
            _ => line.into(),
        };
        if blocks.lines().any(&is_gone) {
            write_state(&path, blocks.lines().map(blanked).join("\n").as_bytes())?;
        }
    }
    Ok(())
}

pub fn remove_expired(home: &Home) {
    all(home).filter(|path| is_older(path, DUE_FOR)).for_each(|path| drop(files::remove(&path)));
}
