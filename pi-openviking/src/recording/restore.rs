//! Rebuilds a session file from the server alone.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, HashMap, HashSet};
use std::path::Path;

use anyhow::{Result, bail, ensure};
use itertools::Itertools;
use serde_json::json;
use shared::files::{self, WriteMode};
use shared::{Observer, Places, Problem, links};

use crate::canonical::{self, Value};
use crate::recording::event::{self, Event};
use crate::recording::note::Note;
use crate::recording::server_storage::{Download, SessionRecord, Span, Spool};

pub struct RestoredSession {
    header: String,
    spool: Spool,
    /// The lines of each entry, in file order.
    lines: Vec<Span>,
    /// False if only the original extension recorded the session, which stored no header, so one was made up.
    pub has_own_header: bool,
    /// Descriptions of what is missing or damaged on the server, and so is missing from the file.
    pub gaps: Vec<String>,
}

impl RestoredSession {
    pub fn entries(&self) -> usize {
        self.lines.len()
    }

    /// Passes the file to `write`, an entry at a time.
    pub fn write(&mut self, mut write: impl FnMut(&[u8]) -> Result<()>) -> Result<()> {
        write(format!("{}\n", self.header).as_bytes())?;
        self.lines.iter().try_for_each(|&span| write(&self.spool.get(span)?))
    }

    /// Writes the file to `output`. Even with `force`, a session with gaps replaces no existing file.
    pub fn save(&mut self, places: &Places, output: &Path, force: bool) -> Result<()> {
        check_output(places, output, force)?;
        if !self.gaps.is_empty() && output.exists() {
            let message = format!("{} is not replaced by a session with gaps", places.show(output));
            bail!(Problem::new("exists", message).hint("name another file"));
        }
        let destination = links::confined_destination(output, &places.project)?;
        files::write_atomic_with(&destination, WriteMode::Secret, |file| {
            self.write(|bytes| Ok(file.write_all(bytes)?))
                .map_err(|error| error.downcast::<std::io::Error>().unwrap_or_else(std::io::Error::other))
        })
    }
}

/// Refuses an `output` that exists, unless `force` is given. A caller can check this before the slow download.
pub fn check_output(places: &Places, output: &Path, force: bool) -> Result<()> {
    let exists = Problem::new("exists", format!("{} exists", places.show(output)));
    ensure!(force || output.symlink_metadata().is_err(), exists.hint("name another file, or add --force"));
    Ok(())
}

/// An entry's place in the file, and its lines.
struct FileRow {
    id: String,
    timestamp: String,
    /// The entry before it in the file: its parent, unless a note says otherwise.
    after: Option<String>,
    /// Its parent, if that was in the file.
    parent: Option<String>,
    lines: Span,
}

/// Reads every event of a session. `project` is the folder for a header that has to be made up.
pub fn restore(record: &SessionRecord, project: &Path, observer: &dyn Observer) -> Result<RestoredSession> {
    let (mut gaps, mut headers) = (Vec::new(), Vec::new());
    // By entry id, the id of its note and the ids of its events.
    let (mut note_ids, mut by_entry) = (HashMap::new(), HashMap::<_, Vec<_>>::new());
    let mut notes = Download::of(record.notes(), observer)?;
    each_valid(&mut notes, &mut gaps, |event| match Note::read(&event) {
        Some(Note::Header { line }) => headers.push(line),
        Some(Note::Entry { entry_id, .. }) => drop(note_ids.insert(entry_id, event.id)),
        None => {}
    })?;
    let mut events = Download::of(record.events(), observer)?;
    each_valid(&mut events, &mut gaps, |event| {
        if let Some(id) = event.entry_in(&record.session_id) {
            by_entry.entry(id).or_default().push(event.id);
        }
    })?;
    if by_entry.is_empty() && headers.is_empty() && gaps.is_empty() {
        let message =
            format!("the server holds nothing of session {} for user {}", record.session_id, record.user);
        let hint =
            "`restore --list` shows ids; the user and `sessionScopedMemory` must be as when it was recorded";
        bail!(Problem::new("notFound", message).hint(hint));
    }

    let (mut rows, mut spool) = (Vec::new(), Spool::default());
    for (id, parts) in by_entry {
        let parts: Vec<_> = parts.iter().filter_map(|id| events.get(id).transpose()).try_collect()?;
        let note = note_ids.remove(&id).map(|id| notes.get(&id)).transpose()?.flatten();
        match to_row(&id, &parts, note.as_ref().and_then(Note::read), &mut spool)? {
            Some(row) => rows.push(row),
            None => gaps.push(format!("entry {id} lacks some of its parts")),
        }
    }
    rows.sort_by(|left, right| (&left.timestamp, &left.id).cmp(&(&right.timestamp, &right.id)));
    let ids: HashSet<&str> = rows.iter().map(|row| &*row.id).collect();
    let named = rows.iter().flat_map(|row| &row.parent).chain(note_ids.keys());
    gaps.extend(named.filter(|id| !ids.contains(id.as_str())).map(|id| format!("entry {id} is missing")));
    gaps.sort();
    gaps.dedup();

    // There are several headers only if copies of the file differ. The oldest is the one that Pi wrote.
    let started = |line: &String| Some(canonical::parse(line).ok()?.value.text("timestamp")?.into_owned());
    let header = headers.into_iter().min_by_key(started);
    let has_own_header = header.is_some();
    let header = header.unwrap_or_else(|| {
        let started = rows.first().map_or_else(shared::clock::now, |row| row.timestamp.clone());
        let cwd = project.to_string_lossy();
        json!({ "type": "session", "version": 3, "id": record.session_id, "timestamp": started, "cwd": cwd })
            .to_string()
    });
    let lines = file_order(&rows).into_iter().map(|index| rows[index].lines).collect();
    Ok(RestoredSession { header, spool, lines, has_own_header, gaps })
}

/// Calls `take` with every valid event, in the order of their ids. A damaged one is added to `gaps`.
fn each_valid(download: &mut Download, gaps: &mut Vec<String>, mut take: impl FnMut(Event)) -> Result<()> {
    for id in download.ids() {
        match download.get(&id) {
            Ok(event) => event.into_iter().for_each(&mut take),
            Err(damage) => gaps.push(damage.downcast::<Problem>()?.message),
        }
    }
    Ok(())
}

fn to_row(id: &str, events: &[Event], note: Option<Note>, spool: &mut Spool) -> Result<Option<FileRow>> {
    let Some(entry) = event::rebuild(events) else { return Ok(None) };
    let named_parent = entry.text("parentId").map(String::from);
    let timestamp = entry.text("timestamp").unwrap_or_default().into();
    let is_root = events.iter().any(|event| event.value().text("parentId").is_none());
    let (after, lines) = match note {
        Some(Note::Entry { after, lines, .. }) => (after, lines),
        _ => (named_parent.clone(), Vec::new()),
    };
    // A note's raw line is used only if it parses to the entry that the events give.
    let is_valid = lines.last().is_some_and(|line| canonical::parse(line).is_ok_and(|it| it.value == entry));
    let text = if is_valid { lines.join("\n") } else { line(entry) } + "\n";
    let parent = named_parent.filter(|_| !is_root);
    Ok(Some(FileRow { id: id.into(), timestamp, after, parent, lines: spool.put(text.as_bytes())? }))
}

/// An entry with Pi's four leading keys first, as people and `grep` expect them.
fn line(mut entry: Value) -> String {
    let leading = ["type", "id", "parentId", "timestamp"].map(|key| Some((key.into(), entry.remove(key)?)));
    let Value::Object(rest) = entry else { return entry.to_text() };
    Value::Object(leading.into_iter().flatten().chain(rest).collect()).to_text()
}

/// Orders each row after the one that it names. With all notes the order is unique; otherwise older rows go
/// first. `rows` must be sorted by time.
fn file_order(rows: &[FileRow]) -> Vec<usize> {
    let mut waiting: HashMap<Option<&str>, Vec<usize>> = HashMap::new();
    for (index, row) in rows.iter().enumerate() {
        waiting.entry(row.after.as_deref()).or_default().push(index);
    }
    let mut ready: BinaryHeap<_> = waiting.remove(&None).into_iter().flatten().map(Reverse).collect();
    let (mut order, mut placed) = (Vec::with_capacity(rows.len()), vec![false; rows.len()]);
    // Rows that follow a missing entry never become ready, so the oldest unplaced row is taken instead.
    let mut remaining = 0..rows.len();
    while let Some(index) = ready.pop().map(|Reverse(index)| index).or_else(|| remaining.next()) {
        if !std::mem::replace(&mut placed[index], true) {
            order.push(index);
            ready.extend(waiting.remove(&Some(&*rows[index].id)).into_iter().flatten().map(Reverse));
        }
    }
    order
}
