//! How much of a model's context an entry takes.
//!
//! That is not its weight, which the stored format fixes: an image is not sent as text, and much that a
//! session holds is not sent at all.

use super::event_parts::weight;
use crate::recording::canonical::Value;

/// What Pi reckons for an image.
const IMAGE: u64 = 1200;
/// A message's role and delimiters.
const ENVELOPE: u64 = 4;

/// For a `context_edit`, what its target takes from then on. The system prompt is counted apart.
pub fn of_entry(entry: &Value) -> u32 {
    let holder = entry.get("message").or(entry.get("replacement")).unwrap_or(entry);
    let sum = |keys: &[&str]| keys.iter().filter_map(|key| holder.get(key)).map(of_content).sum::<u64>();
    let is_excluded = holder.is_true("excludeFromContext");
    let tokens = match entry.text("type").as_deref() {
        Some("message") if is_excluded || holder.text("role").as_deref() == Some("system") => 0,
        Some("message" | "custom_message" | "context_edit") => sum(&["content", "command", "output"]),
        Some("compaction" | "branch_summary") => sum(&["summary"]),
        _ => 0,
    };
    u32::try_from(if tokens == 0 { 0 } else { tokens + ENVELOPE }).unwrap_or(u32::MAX)
}

fn of_content(content: &Value) -> u64 {
    match content {
        Value::Array(parts) => parts.iter().map(of_content).sum(),
        part if part.text("type").as_deref() == Some("image") => IMAGE,
        part => weight(part.get("text").or(part.get("thinking")).unwrap_or(part)),
    }
}
