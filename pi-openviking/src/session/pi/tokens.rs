//! Estimates the tokens that an entry occupies in a model's context.
//!
//! This differs from its weight, which the stored format fixes: an image is not sent as text, and much of a
//! session is not sent at all.

use super::to_events::weight;
use crate::canonical::Value;

/// Pi's own estimate for an image.
const IMAGE_TOKENS: u64 = 1200;
/// A message's role and delimiters.
const ENVELOPE_TOKENS: u64 = 4;

/// For a `context_edit`, this is the size of its target after the edit. The system prompt is counted
/// elsewhere.
pub fn of_entry(entry: &Value) -> u32 {
    let body = entry.get("message").or(entry.get("replacement")).unwrap_or(entry);
    let sum = |keys: &[&str]| keys.iter().filter_map(|key| body.get(key)).map(of_content).sum::<u64>();
    let is_excluded = body.is_true("excludeFromContext");
    let tokens = match entry.text("type").as_deref() {
        Some("message") if is_excluded || body.text("role").as_deref() == Some("system") => 0,
        Some("message" | "custom_message" | "context_edit") => sum(&["content", "command", "output"]),
        Some("compaction" | "branch_summary") => sum(&["summary"]),
        _ => 0,
    };
    u32::try_from(if tokens == 0 { 0 } else { tokens + ENVELOPE_TOKENS }).unwrap_or(u32::MAX)
}

fn of_content(content: &Value) -> u64 {
    match content {
        Value::Array(parts) => parts.iter().map(of_content).sum(),
        part if part.text("type").as_deref() == Some("image") => IMAGE_TOKENS,
        part => weight(part.get("text").or(part.get("thinking")).unwrap_or(part)),
    }
}
