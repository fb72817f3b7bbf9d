//! The four `meeting_*` tools, through which a model reads and writes a meeting's record.

use std::fmt::Write;

use anyhow::Result;
use serde::Deserialize;
use serde_json::{Value, json};
use shared::tool_table::{ToolContext, ToolDefinition, ToolReply, ToolTable, object_schema};
use shared::{Problem, text};

use crate::record::index::EntryIndex;
use crate::record::{IndexRow, MeetingsDir, NewEntry, is_reserved_speaker, names};

/// The same limit as that of Pi's own tools.
const MAX_TEXT_BYTES: usize = 50_000;
/// More rows than this never fit in that limit.
const MAX_ROWS: usize = 1000;

/// The arguments of all four tools.
#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct MeetingArguments {
    meeting_dir: String,
    speaker: String,
    phase: String,
    title: Option<String>,
    summary: String,
    content: String,
    limit: Option<f64>,
    entry_path: String,
}

/// Most sessions hold no meeting, so the tools stay out of their requests until one is mentioned or held.
pub fn table() -> ToolTable {
    let described = |description: &str| json!({ "type": "string", "description": description });
    let (dir, text) = (described("Its folder in .pi-meetings"), json!({ "type": "string" }));
    let entry = json!({
        "meetingDir": dir,
        "speaker": described("Your name"),
        "phase": described("Such as Round 1"),
        "title": text,
        "summary": described("One sentence"),
        "content": described("The full text, in Markdown"),
    });
    let writing = [
        ToolDefinition::new(
            "meeting_rename",
            "Title a meeting that has no entries yet. Its folder moves.",
            object_schema(&["meetingDir", "title"], json!({ "meetingDir": dir, "title": text })),
            rename,
        ),
        ToolDefinition::new(
            "meeting_append_entry",
            "Add your contribution to a meeting.",
            object_schema(&["meetingDir", "speaker", "phase", "summary", "content"], entry),
            append_entry,
        ),
    ];
    let path = described("Its id or path");
    let reading = [
        ToolDefinition::new(
            "meeting_read_index",
            "List a meeting's entries, newest first.",
            object_schema(&["meetingDir"], json!({ "meetingDir": dir, "limit": { "type": "number" } })),
            read_index,
        ),
        ToolDefinition::new(
            "meeting_read_entry",
            "Read one entry of a meeting.",
            object_schema(&["meetingDir", "entryPath"], json!({ "meetingDir": dir, "entryPath": path })),
            read_entry,
        ),
    ];
    let writing = writing.map(|tool| tool.offered_when(&["meetingMentioned"]));
    let reading =
        reading.map(|tool| tool.read_only().offered_when(&["meetingMentioned", "meetingConcluded"]));
    ToolTable(writing.into_iter().chain(reading).collect())
}

fn reply(text: &str, details: Value) -> ToolReply {
    ToolReply { text: text.into(), details: Some(details), ..ToolReply::default() }
}

fn rename(context: &ToolContext, args: &MeetingArguments) -> Result<ToolReply> {
    let meetings = MeetingsDir::new(context.places);
    let record = meetings.open(&args.meeting_dir)?;
    let (old, title) = (record.path().to_owned(), args.title.as_deref().unwrap_or_default());
    let new = meetings.rename(record, title)?;
    let details = json!({ "oldMeetingDir": old, "newMeetingDir": new.path(), "title": names::title(title) });
    Ok(reply(&format!("Meeting renamed. New meetingDir: {}", new.path().display()), details))
}

fn append_entry(context: &ToolContext, args: &MeetingArguments) -> Result<ToolReply> {
    let MeetingArguments { meeting_dir, speaker, phase, title, summary, content: body, .. } = args;
    let record = MeetingsDir::new(context.places).open(meeting_dir)?;
    if is_reserved_speaker(speaker) {
        let problem = Problem::new("refused", format!("a model cannot speak as {speaker}"));
        return Err(problem.hint("use your own name").into());
    }
    let title = title.as_deref();
    // A model repeats a call whose result it did not see, so a duplicate is not written again.
    let row =
        record.append(&NewEntry { speaker, phase, title, summary, body, timestamp: None, once: true })?;
    Ok(reply(&format!("Entry {} written: {} — {}", row.id, row.path, row.summary), receipt(&row)))
}

fn read_index(context: &ToolContext, args: &MeetingArguments) -> Result<ToolReply> {
    let record = MeetingsDir::new(context.places).open(&args.meeting_dir)?;
    let limit =
        args.limit.filter(|&limit| limit >= 1.0).map_or(MAX_ROWS, |limit| MAX_ROWS.min(limit as usize));
    let mut index = record.checked_index(limit, context.observer)?;
    let mut size = 0;
    let fitting = index.rows.iter().rev().take_while(|row| {
        size += row_line(row).len();
        size <= MAX_TEXT_BYTES
    });
    let left_out = index.rows.len() - fitting.count();
    index.rows.drain(..left_out);
    Ok(reply(&listing(&index), json!({ "entries": index.rows.iter().rev().collect::<Vec<_>>() })))
}

fn read_entry(context: &ToolContext, args: &MeetingArguments) -> Result<ToolReply> {
    let record = MeetingsDir::new(context.places).open(&args.meeting_dir)?;
    let (path, whole) = record.read(&args.entry_path)?;
    let shown = &whole[..whole.floor_char_boundary(MAX_TEXT_BYTES)];
    let mut text = format!("Entry: {path}\n\n{shown}");
    if shown.len() < whole.len() {
        let _ = write!(text, "\n\n[Cut at 50 kB. The rest is in {}]", record.path().join(&path).display());
    }
    Ok(reply(&text, json!({ "path": path, "content": shown })))
}

/// The JSON that reports an appended entry.
pub fn receipt(row: &IndexRow) -> Value {
    json!({ "id": row.id, "path": row.path, "summary": row.summary })
}

fn row_line(row: &IndexRow) -> String {
    let IndexRow { id, speaker, phase, summary, path, .. } = row;
    let line = format!("[{id}] {speaker} · {phase} — {} ({path})", text::one_line(summary, 2000));
    format!("\n  {}", names::line(&line))
}

/// An index as text, newest first, with one line for each entry whatever its summary holds.
pub fn listing(index: &EntryIndex) -> String {
    let rows: String = index.rows.iter().rev().map(row_line).collect();
    format!("Meeting index ({} of {} entries):{rows}", index.rows.len(), index.total)
}
