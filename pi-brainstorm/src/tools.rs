//! The tools that a model may call: the original's four `meeting_*` tools, and a seat's four.

use std::fmt::Write;

use anyhow::Result;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use shared::{Observer, Places, Problem, text};

use crate::config::READING_TOOLS;
use crate::record::index::EntryIndex;
use crate::record::{IndexRow, MeetingsDir, NewEntry, is_reserved_speaker, names};
use crate::seat::project::ProjectView;

/// Pi passes on whatever an extension returns, so the cap is ours. It is that of Pi's own tools.
const LONGEST_TEXT: usize = 50_000;
/// More rows than this never fit.
const MOST_ROWS: usize = 1000;

/// `text` is for the model, and `details` for renderers.
#[derive(Debug, Serialize)]
pub struct Output {
    pub text: String,
    pub details: Value,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct Parameters {
    meeting_dir: String,
    speaker: String,
    phase: String,
    title: Option<String>,
    summary: String,
    content: String,
    limit: Option<f64>,
    entry_path: String,
}

pub fn call(name: &str, parameters: &Value, places: &Places, observer: &dyn Observer) -> Result<Output> {
    if READING_TOOLS.contains(&name) {
        let text =
            ProjectView::new(places).look(name, parameters).map_err(|why| Problem::new("refused", why))?;
        return Ok(Output { text, details: json!({}) });
    }
    let given =
        Parameters::deserialize(parameters).map_err(|error| Problem::new("usage", error.to_string()))?;
    let shelf = MeetingsDir::new(places);
    let record = shelf.open(&given.meeting_dir)?;
    let (text, details) = match name {
        "meeting_rename" => {
            let (old, title) = (record.path().to_owned(), given.title.unwrap_or_default());
            let new = shelf.rename(record, &title)?;
            let details =
                json!({ "oldMeetingDir": old, "newMeetingDir": new.path(), "title": names::title(&title) });
            (format!("Meeting renamed. New meetingDir: {}", new.path().display()), details)
        }
        "meeting_append_entry" => {
            if is_reserved_speaker(&given.speaker) {
                return Err(Problem::new("refused", format!("a model cannot speak as {}", given.speaker))
                    .hint("use your own name")
                    .into());
            }
            let Parameters { speaker, phase, title, summary, content: body, .. } = &given;
            // A model that did not see its call succeed makes it again.
            let row = record.append(&NewEntry {
                speaker,
                phase,
                title: title.as_deref(),
                summary,
                body,
                timestamp: None,
                once: true,
            })?;
            (format!("Entry {} written: {} — {}", row.id, row.path, row.summary), receipt(&row))
        }
        "meeting_read_index" => {
            let limit = given
                .limit
                .filter(|&limit| limit >= 1.0)
                .map_or(MOST_ROWS, |limit| MOST_ROWS.min(limit as usize));
            let mut index = record.checked_index(limit, observer)?;
            let mut size = 0;
            let fitting = index.rows.iter().rev().take_while(|row| {
                size += row_line(row).len();
                size <= LONGEST_TEXT
            });
            let left_out = index.rows.len() - fitting.count();
            index.rows.drain(..left_out);
            (listing(&index), json!({ "entries": index.rows.iter().rev().collect::<Vec<_>>() }))
        }
        "meeting_read_entry" => {
            let (path, whole) = record.read(&given.entry_path)?;
            let content = &whole[..whole.floor_char_boundary(LONGEST_TEXT)];
            let mut text = format!("Entry: {path}\n\n{content}");
            if content.len() < whole.len() {
                let _ = write!(
                    text,
                    "\n\n[Cut at 50 kB. The rest is in {}]",
                    record.path().join(&path).display()
                );
            }
            (text, json!({ "path": path, "content": content }))
        }
        _ => return Err(Problem::new("usage", format!("there is no tool named {name}")).into()),
    };
    Ok(Output { text: text::printable(&text).into_owned(), details })
}

/// What an append answers with.
pub fn receipt(row: &IndexRow) -> Value {
    json!({ "id": row.id, "path": row.path, "summary": row.summary })
}

fn row_line(row: &IndexRow) -> String {
    let line = format!(
        "[{}] {} · {} — {} ({})",
        row.id,
        row.speaker,
        row.phase,
        text::one_line(&row.summary, 2000),
        row.path
    );
    format!("\n  {}", names::line(&line))
}

/// An index as text, newest first, with one line for each entry whatever its summary holds.
pub fn listing(index: &EntryIndex) -> String {
    let rows: String = index.rows.iter().rev().map(row_line).collect();
    format!("Meeting index ({} of {} entries):{rows}", index.rows.len(), index.total)
}
