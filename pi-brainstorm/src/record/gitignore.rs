//! `.pi-meetings/.gitignore`, which keeps out of git what is not part of any meeting's record.

use shared::folder::{Durability, Folder};

use super::append::SEAL;
use super::{ATTACHMENTS, RUN_LOCK, WRITE_LOCK};

const FILE: &str = ".gitignore";
/// The last two are what a kill leaves: a file half written, and a meeting half created.
const PATTERNS: [&str; 6] = [WRITE_LOCK, RUN_LOCK, SEAL, ATTACHMENTS, ".*.tmp", "/.new-*/"];

/// Adds the patterns that the file lacks, and keeps the user's own lines. A pattern that the user
/// negated stays so. No answer is to be lost over this file, so a failure waits for the next writer.
pub fn complete(shelf: &Folder) {
    let Ok(text) = shelf.read(FILE).map(Option::unwrap_or_default) else { return };
    let is_there = |pattern: &str| text.lines().any(|line| line.trim().trim_start_matches('!') == pattern);
    let missing: Vec<&str> = PATTERNS.into_iter().filter(|pattern| !is_there(pattern)).collect();
    if !missing.is_empty() {
        let _ = shelf.append(FILE, &(missing.join("\n") + "\n"), Durability::Buffered);
    }
}
