//! Appends an entry in constant time, and so that a kill at any moment can be recovered from.
//!
//! The file `.seal` holds an [`AppendState`]. An append first stores the row that it is about to write, so the
//! next writer can finish an interrupted one. When done, it stores the entry count, so the next append knows
//! its id without reading the index.

use std::io::Read;
use std::time::SystemTime;

use anyhow::{Result, bail, ensure};
use serde::{Deserialize, Serialize};
use shared::folder::{Durability, Folder, LARGEST_FILE};
use shared::{Problem, clock, files};

use super::{
    BLACKBOARD, ENTRIES, INDEX, IndexRow, LOCK_TIMEOUT, MeetingRecord, WRITE_LOCK, blackboard, index, names,
};

pub const LARGEST_BODY: u64 = 8 << 20;
pub(super) const APPEND_STATE: &str = ".seal";
/// A duplicate follows soon after its first try, so only this much of the index's end is searched for it.
const RECENT_BYTES: u64 = 64 << 10;

/// An entry to add.
#[derive(Clone, Copy, Debug, Default)]
pub struct NewEntry<'a> {
    pub speaker: &'a str,
    pub phase: &'a str,
    pub title: Option<&'a str>,
    pub summary: &'a str,
    pub body: &'a str,
    /// When it was said, if not now.
    pub timestamp: Option<&'a str>,
    /// Whether to return a recent identical entry instead of adding a second one.
    pub once: bool,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) enum AppendState {
    Writing(IndexRow),
    #[serde(rename = "whole")]
    Complete {
        #[serde(rename = "look")]
        fingerprint: RecordFingerprint,
        #[serde(rename = "tally")]
        counts: EntryCount,
    },
}

/// The index's size and the entry folder's time, which change when any program adds an entry.
#[derive(PartialEq, Serialize, Deserialize)]
pub(super) struct RecordFingerprint {
    index: u64,
    entries: Option<SystemTime>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct EntryCount {
    pub count: u64,
    pub highest: u64,
}

/// Reads text that will be stored. Invalid UTF-8 is refused, since it would be stored as garbage.
pub fn read_body(source: impl Read, limit: u64, what: &str) -> Result<String> {
    let bytes = files::read_limited(source, limit, what)?;
    let text = files::decode(&bytes);
    if text.contains('\u{fffd}') && std::str::from_utf8(&bytes).is_err() {
        let problem = Problem::new("usage", format!("{what} is not UTF-8 text"));
        return Err(problem.hint("convert it, with iconv for example").into());
    }
    Ok(text.into_owned())
}

fn label(what: &str, text: &str, limit: usize) -> Result<String, Problem> {
    let line = names::line(text);
    if line.chars().count() > limit {
        let problem = Problem::new("tooLarge", format!("the {what} is longer than {limit} characters"));
        return Err(problem.hint("put long text in the body"));
    }
    Ok(line)
}

impl NewEntry<'_> {
    fn row(&self) -> Result<IndexRow> {
        if self.body.len() as u64 > LARGEST_BODY {
            bail!(Problem::new("tooLarge", "the body is larger than 8 MiB").hint("split it"));
        }
        let row = IndexRow {
            speaker: label("speaker", self.speaker, 200)?,
            phase: label("phase", self.phase, 200)?,
            title: self.title.map(|title| label("title", title, 2000)).transpose()?,
            summary: label("summary", self.summary, 2000)?,
            ..IndexRow::default()
        };
        let unnamed = || Problem::new("usage", "an entry needs a speaker and a phase");
        ensure!(!row.speaker.is_empty() && !row.phase.is_empty(), unnamed().hint("such as GPT and Round 1"));
        Ok(row)
    }
}

impl MeetingRecord {
    /// Adds an entry, which is on disk when this returns.
    pub fn append(&self, entry: &NewEntry) -> Result<IndexRow> {
        let mut row = entry.row()?;
        let _lock = self.lock(WRITE_LOCK, LOCK_TIMEOUT)?;
        let entries = self.folder.ensure_child(ENTRIES)?;
        // All checks come before the first write.
        let size = self.folder.metadata(BLACKBOARD)?.map_or(0, |blackboard| blackboard.len());
        if size + 2 * LARGEST_BODY > LARGEST_FILE {
            bail!(Problem::new("tooLarge", "the meeting has reached 1 GiB").hint("start a new one"));
        }
        let mut manifest = self.manifest_or_rebuilt()?;
        let counts = self.counts(&entries)?;
        if entry.once
            && let Some(stored) = self.find_duplicate(&row, entry.body, &entries)?
        {
            return Ok(stored);
        }
        let counts = EntryCount { count: counts.count + 1, highest: counts.highest.max(counts.count) + 1 };
        row.id = format!("{:04}", counts.highest);
        row.timestamp = entry.timestamp.map_or_else(clock::now, str::to_owned);
        let name = index::file_name(&row.id, &row.speaker, &row.phase);
        row.path = format!("{ENTRIES}/{name}");

        self.write_append_state(&AppendState::Writing(row.clone()))?;
        entries.create(&name, (row.heading() + entry.body).as_bytes())?;
        self.folder.append(INDEX, &row.to_line(), Durability::Durable)?;
        self.folder.append(BLACKBOARD, &blackboard::section(&row, entry.body), Durability::Buffered)?;
        manifest.insert("lastUpdate".into(), clock::now().into());
        manifest.insert("entryCount".into(), counts.count.into());
        self.write_manifest(&manifest)?;
        self.mark_complete(&entries, counts)?;
        Ok(row)
    }

    /// The recent entry in which this speaker has already said `body` in this phase.
    fn find_duplicate(&self, row: &IndexRow, body: &str, entries: &Folder) -> Result<Option<IndexRow>> {
        let recent = self.folder.tail(INDEX, RECENT_BYTES)?.unwrap_or_default();
        let ending = index::file_name("", &row.speaker, &row.phase);
        let alike = recent.lines().rev().filter(|line| line.contains(&ending)).filter_map(IndexRow::parse);
        let is_same_turn = |stored: &IndexRow| stored.speaker == row.speaker && stored.phase == row.phase;
        for stored in alike.filter(is_same_turn).take(20) {
            if stored.body(entries)?.as_deref() == Some(body) {
                return Ok(Some(stored));
            }
        }
        Ok(None)
    }

    /// The number of rows, if the index is unchanged since our last append.
    pub(super) fn cached_count(&self) -> Option<usize> {
        let AppendState::Complete { fingerprint, counts } = self.append_state().ok()?? else { return None };
        (self.folder.metadata(INDEX).ok()??.len() == fingerprint.index).then_some(counts.count as usize)
    }

    /// Finishes an append that a kill cut short, if there is one.
    pub fn finish_append(&self) -> Result<()> {
        let _lock = self.lock(WRITE_LOCK, LOCK_TIMEOUT)?;
        self.counts(&self.folder.ensure_child(ENTRIES)?).map(drop)
    }

    /// The count and the highest id. After a kill, or a change by another program, the record is reconciled
    /// first.
    fn counts(&self, entries: &Folder) -> Result<EntryCount> {
        if let Some(AppendState::Complete { fingerprint, counts }) = self.append_state()?
            && self.folder.has(BLACKBOARD)
            && fingerprint == self.fingerprint(entries)?
        {
            return Ok(counts);
        }
        Ok(self.reconcile(entries, None)?.0)
    }

    fn fingerprint(&self, entries: &Folder) -> Result<RecordFingerprint> {
        let index = self.folder.metadata(INDEX)?.map_or(0, |index| index.len());
        Ok(RecordFingerprint { index, entries: entries.modified() })
    }

    pub(super) fn append_state(&self) -> Result<Option<AppendState>> {
        // Only the first JSON value is read, since a kill can leave the end of a longer, older state after it.
        let text = self.folder.read(APPEND_STATE)?.unwrap_or_default();
        Ok(serde_json::Deserializer::from_str(&text).into_iter().next().and_then(Result::ok))
    }

    pub(super) fn mark_complete(&self, entries: &Folder, counts: EntryCount) -> Result<()> {
        self.write_append_state(&AppendState::Complete { fingerprint: self.fingerprint(entries)?, counts })
    }

    /// Needs no sync: if the state is lost, the next writer only has to check the whole record.
    fn write_append_state(&self, append_state: &AppendState) -> Result<()> {
        self.folder.overwrite(APPEND_STATE, &serde_json::to_vec(append_state)?)
    }
}
