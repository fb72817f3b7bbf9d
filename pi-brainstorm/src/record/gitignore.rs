//! Maintains `.pi-meetings/.gitignore`, which keeps locks, attachments and temporary files out of git.

use shared::folder::{Durability, Folder};

use super::append::APPEND_STATE;
use super::{ATTACHMENTS, RUN_LOCK, WRITE_LOCK};

const FILE: &str = ".gitignore";
/// The last two are what a kill leaves: a file half written, and a meeting half created.
const PATTERNS: [&str; 6] = [WRITE_LOCK, RUN_LOCK, APPEND_STATE, ATTACHMENTS, ".*.tmp", "/.new-*/"];

/// Keeps the user's own lines, and does not add a pattern that the user negated. A failure is ignored, since it
/// must not cost a model's answer, and the next writer tries again.
pub fn add_missing_patterns(meetings: &Folder) {
    let Ok(text) = meetings.read(FILE).map(Option::unwrap_or_default) else { return };
    let is_there = |pattern: &str| text.lines().any(|line| line.trim().trim_start_matches('!') == pattern);
    let missing: Vec<&str> = PATTERNS.into_iter().filter(|pattern| !is_there(pattern)).collect();
    if !missing.is_empty() {
        let _ = meetings.append(FILE, &(missing.join("\n") + "\n"), Durability::Buffered);
    }
}
