//! Rebuilding a session file from the server alone.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, HashMap, HashSet};
use std::path::Path;

use anyhow::Result;
use serde_json::json;
use shared::{Observer, Problem};

use crate::canonical::{self, Value};
use crate::event::{self, Event};
use crate::note::Note;
use crate::record::{Record, Shelf};

pub struct Restored {
    /// The file.
    pub text: String,
    pub entries: usize,
    /// The header is the session's own. One that only the original recorded gets a new header.
    pub has_own_header: bool,
    /// What the server lacks or holds damaged, and so the file lacks too.
    pub gaps: Vec<String>,
}

/// An entry's place in the file, and its lines.
struct Row {
    id: String,
    timestamp: String,
    /// The entry before it in the file: its parent, unless a note says otherwise.
    after: Option<String>,
    /// Its parent, if that was in the file.
    parent: Option<String>,
    lines: String,
}

/// Reads every event of a session. `project` is the folder for a header that has to be made up.
pub fn restore(record: &Record, project: &Path, observer: &dyn Observer) -> Result<Restored> {
    let mut gaps = Vec::new();
    let mut headers = Vec::new();
    let mut notes = HashMap::new();
    for note in download(record.notes(), &mut gaps, observer)?.iter().filter_map(Note::read) {
        match note {
            Note::Header { line } => headers.push(line),
            Note::Entry { entry_id, after, lines } => drop(notes.insert(entry_id, (after, lines))),
        }
    }
    let mut by_entry: HashMap<String, Vec<Event>> = HashMap::new();
    for event in download(record.events(), &mut gaps, observer)? {
        let value = event.value();
        let source =
            value.get("source").filter(|it| it.text("sessionId").as_deref() == Some(&record.session_id));
        if let Some(id) = source.and_then(|source| source.text("entryId")).map(String::from) {
            by_entry.entry(id).or_default().push(event);
        }
    }
    if by_entry.is_empty() && headers.is_empty() && gaps.is_empty() {
        let message =
            format!("the server holds nothing of session {} for user {}", record.session_id, record.user);
        let hint =
            "`restore --list` shows ids; the user and `sessionScopedMemory` must be as when it was recorded";
        return Err(Problem::new("notFound", message).hint(hint).into());
    }

    let mut rows = Vec::new();
    for (id, events) in by_entry {
        match row(&id, &events, notes.remove(&id)) {
            Some(row) => rows.push(row),
            None => gaps.push(format!("entry {id} lacks some of its parts")),
        }
    }
    rows.sort_by(|left, right| (&left.timestamp, &left.id).cmp(&(&right.timestamp, &right.id)));
    let ids: HashSet<&str> = rows.iter().map(|row| &*row.id).collect();
    let named = rows.iter().flat_map(|row| &row.parent).chain(notes.keys());
    gaps.extend(named.filter(|id| !ids.contains(id.as_str())).map(|id| format!("entry {id} is missing")));
    gaps.sort();
    gaps.dedup();

    // There are several only if copies of the file differ. The oldest is the one that Pi wrote.
    let began = |line: &String| Some(canonical::parse(line).ok()?.value.text("timestamp")?.into_owned());
    let header = headers.into_iter().min_by_key(began);
    let has_own_header = header.is_some();
    let mut text = header.unwrap_or_else(|| {
        let began = rows.first().map_or_else(shared::clock::now, |row| row.timestamp.clone());
        let cwd = project.to_string_lossy();
        json!({ "type": "session", "version": 3, "id": record.session_id, "timestamp": began, "cwd": cwd })
            .to_string()
    });
    text.push('\n');
    text.extend(file_order(&rows).into_iter().flat_map(|index| [&rows[index].lines, "\n"]));
    Ok(Restored { text, entries: rows.len(), has_own_header, gaps })
}

/// Every sound event of a folder, in the order of their ids. A damaged one is a gap.
fn download(shelf: Shelf, gaps: &mut Vec<String>, observer: &dyn Observer) -> Result<Vec<Event>> {
    let events = shelf.read(|_| true, observer)?.into_iter();
    Ok(events.filter_map(|event| event.map_err(|gap| gaps.push(gap.to_string())).ok()).collect())
}

fn row(id: &str, events: &[Event], note: Option<(Option<String>, Vec<String>)>) -> Option<Row> {
    let entry = event::rebuild(events)?;
    let named_parent = entry.text("parentId").map(String::from);
    let is_root = events.iter().any(|event| event.value().text("parentId").is_none());
    let (after, lines) = note.unwrap_or_else(|| (named_parent.clone(), Vec::new()));
    // A noted line counts only if it is the entry that the events prove.
    let is_proved = lines.last().is_some_and(|line| canonical::parse(line).is_ok_and(|it| it.value == entry));
    Some(Row {
        id: id.into(),
        timestamp: entry.text("timestamp").unwrap_or_default().into(),
        after,
        parent: named_parent.filter(|_| !is_root),
        lines: if is_proved { lines.join("\n") } else { line(entry) },
    })
}

/// An entry with Pi's four leading keys first, as people and `grep` expect them.
fn line(mut entry: Value) -> String {
    let leading = ["type", "id", "parentId", "timestamp"].map(|key| Some((key.into(), entry.remove(key)?)));
    let Value::Object(rest) = entry else { return entry.to_text() };
    Value::Object(leading.into_iter().flatten().chain(rest).collect()).to_text()
}

/// Puts each row after the one it names. With all notes there is one way; without, the older goes first.
/// `rows` are sorted by time.
fn file_order(rows: &[Row]) -> Vec<usize> {
    let mut waiting: HashMap<Option<&str>, Vec<usize>> = HashMap::new();
    for (index, row) in rows.iter().enumerate() {
        waiting.entry(row.after.as_deref()).or_default().push(index);
    }
    let mut ready: BinaryHeap<_> = waiting.remove(&None).into_iter().flatten().map(Reverse).collect();
    let (mut order, mut placed) = (Vec::with_capacity(rows.len()), vec![false; rows.len()]);
    // Those that follow a missing entry are never ready, and go on from the oldest.
    let mut stranded = 0..rows.len();
    while let Some(index) = ready.pop().map(|Reverse(index)| index).or_else(|| stranded.next()) {
        if !std::mem::replace(&mut placed[index], true) {
            order.push(index);
            ready.extend(waiting.remove(&Some(&*rows[index].id)).into_iter().flatten().map(Reverse));
        }
    }
    order
}
