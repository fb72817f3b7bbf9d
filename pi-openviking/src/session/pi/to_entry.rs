//! Reads a line of Pi's session file as a neutral [`Entry`].

use crate::canonical::{self, Value};
use crate::session::entry::{Entry, EntryPart, Speaker, ToolCall, ToolResult, is_ours};

/// `None` if the line is not JSON. An unknown type of entry has no parts.
pub fn read_entry(line: &str) -> Option<Entry<'_>> {
    let mut json = canonical::parse(line).ok()?.value;
    let (id, time, kind) = (json.take_text("id"), json.take_text("timestamp"), json.take_text("type"));
    let parent_id = json.take_text("parentId");
    // A message has its fields one level down, and a role where other entries have a type.
    let mut body = json.remove("message").unwrap_or(json);
    let kind = body.take_text("role").or(kind.filter(|kind| kind != "custom")).unwrap_or_default();
    let names_us = |key| body.text(key).is_some_and(|name| is_ours(&name));
    let speaker = match &*kind {
        _ if body.is_true("excludeFromContext") => Speaker::Excluded,
        "user" => Speaker::User,
        "assistant" => Speaker::Assistant,
        "system" => Speaker::Memory,
        _ if names_us("toolName") || names_us("customType") => Speaker::Memory,
        "toolResult" | "bashExecution" => Speaker::Tool,
        "custom" | "custom_message" | "hookMessage" => {
            Speaker::Extension { is_shown: body.is_true("display") }
        }
        _ => Speaker::Agent,
    };
    let mut parts = parts(&kind, &mut body).unwrap_or_default();
    parts.extend(body.take_text("errorMessage").map(EntryPart::ProviderError));
    Some(Entry { id, parent_id, time, speaker, parts })
}

fn parts<'a>(kind: &str, body: &mut Value<'a>) -> Option<Vec<EntryPart<'a>>> {
    Some(match kind {
        "user" | "assistant" | "custom" | "custom_message" | "hookMessage" => content(body.remove("content")),
        // Only our own section of the system prompt is of use.
        "system" => content(body.get_mut("sections")?.remove("openviking")),
        "toolResult" => {
            let (call_id, failed) = (body.take_text("toolCallId"), body.is_true("isError"));
            let content = content(body.remove("content"));
            vec![EntryPart::ToolResult(ToolResult { call_id, failed, content })]
        }
        "bashExecution" => {
            let failed = body.count("exitCode").unwrap_or(0) != 0;
            let output = ToolResult { call_id: None, failed, content: content(body.remove("output")) };
            let command = body.take_text("command").map(EntryPart::ShellCommand);
            command.into_iter().chain([EntryPart::ToolResult(output)]).collect()
        }
        "compaction" | "branch_summary" | "session_info" => {
            let text = body.take_text("summary").or_else(|| body.take_text("name"))?;
            vec![EntryPart::Summary { text, repeats: kind != "branch_summary" }]
        }
        "context_edit" => {
            let new = body.remove("replacement").map(|mut new| new.remove("content").unwrap_or(new));
            let replacement = new.filter(|new| !new.is_null()).map(|new| content(Some(new)));
            vec![EntryPart::Edit { target_id: body.take_text("targetId")?, replacement }]
        }
        _ => return None,
    })
}

/// Pi writes content as one string or as a list of blocks.
fn content(content: Option<Value>) -> Vec<EntryPart> {
    match content {
        Some(Value::Array(blocks)) => blocks.into_iter().filter_map(block).collect(),
        other => other.and_then(block).into_iter().collect(),
    }
}

fn block(mut block: Value) -> Option<EntryPart> {
    if let Value::String(text) = block {
        Some(EntryPart::Text(text.into_unescaped()))
    } else if let Some(arguments) = block.remove("arguments") {
        let (id, tool) = (block.take_text("id").unwrap_or_default(), block.take_text("name")?);
        Some(EntryPart::ToolCall(ToolCall::new(id, tool, arguments)))
    } else if let Some(base64) = block.take_text("data") {
        Some(EntryPart::Image { mime_type: block.take_text("mimeType")?, base64 })
    } else {
        let text = block.take_text("text").map(EntryPart::Text);
        text.or_else(|| block.take_text("thinking").map(EntryPart::Thinking))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_failed_result_names_its_call_and_borrows_its_text_from_the_line() {
        let line = r#"{"type":"message","id":"e1","timestamp":"2026-05-01T09:00:00.000Z","message":
            {"role":"toolResult","toolCallId":"c","isError":true,"timestamp":1,"content":[{"text":"no"}]}}"#;
        let entry = read_entry(line).unwrap();
        assert_eq!(
            (entry.id.as_deref(), entry.time.as_deref(), entry.speaker),
            (Some("e1"), Some("2026-05-01T09:00:00.000Z"), Speaker::Tool)
        );
        let result = entry.tool_result().unwrap();
        assert_eq!((result.call_id.as_deref(), result.failed), (Some("c"), true));
        assert!(matches!(result.content[..], [EntryPart::Text(std::borrow::Cow::Borrowed("no"))]));
    }

    #[test]
    fn an_unknown_entry_has_no_parts_and_a_torn_line_is_no_entry() {
        assert_eq!(read_entry(r#"{"type":"label","targetId":"e1","content":"x"}"#).unwrap().parts, []);
        assert_eq!(read_entry(r#"{"type":"mess"#), None);
    }
}
