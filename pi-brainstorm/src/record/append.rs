//! Adding an entry, at a cost that does not grow with the meeting and safely under a kill.
//!
//! A seal beside the lock says how the last append left the folder. While it holds, the next id
//! is known without reading anything. An append first replaces the seal with the row it is about
//! to write, so a kill at any moment leaves a broken seal, and the next writer finishes the job.

use std::io::Read;
use std::time::SystemTime;

use anyhow::Result;
use serde::{Deserialize, Serialize};
use shared::folder::{Durability, Folder, LARGEST_FILE};
use shared::{Problem, clock, files};

use super::{
    BLACKBOARD, ENTRIES, INDEX, IndexRow, MeetingRecord, PATIENCE, WRITE_LOCK, blackboard, index, names,
};

pub const LARGEST_BODY: u64 = 8 << 20;
pub(super) const SEAL: &str = ".seal";
/// A repeat follows soon after its first try, so only this much of the index's end is searched for it.
const RECENT: u64 = 64 << 10;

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
    /// Whether a repeat of a recent entry gives that entry instead of a second one.
    pub once: bool,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) enum AppendState {
    Writing(IndexRow),
    Whole { look: RecordFingerprint, tally: EntryCount },
}

/// What any other writer, the original included, changes by adding an entry.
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

/// Text to be stored. Bytes in another encoding are refused, since they would be stored as garbage.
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
    fn row(&self) -> Result<IndexRow, Problem> {
        if self.body.len() as u64 > LARGEST_BODY {
            return Err(Problem::new("tooLarge", "the body is larger than 8 MiB").hint("split it"));
        }
        let row = IndexRow {
            speaker: label("speaker", self.speaker, 200)?,
            phase: label("phase", self.phase, 200)?,
            title: self.title.map(|title| label("title", title, 2000)).transpose()?,
            summary: label("summary", self.summary, 2000)?,
            ..IndexRow::default()
        };
        if row.speaker.is_empty() || row.phase.is_empty() {
            return Err(
                Problem::new("usage", "an entry needs a speaker and a phase").hint("such as GPT and Round 1")
            );
        }
        Ok(row)
    }
}

impl MeetingRecord {
    /// Adds an entry, which is on disk when this returns.
    pub fn append(&self, draft: &NewEntry) -> Result<IndexRow> {
        let mut row = draft.row()?;
        let _lock = self.lock(WRITE_LOCK, PATIENCE)?;
        let entries = self.folder.ensure_child(ENTRIES)?;
        // Whatever will be refused is refused before anything is written.
        if self
            .folder
            .metadata(BLACKBOARD)?
            .is_some_and(|board| board.len() + 2 * LARGEST_BODY > LARGEST_FILE)
        {
            return Err(Problem::new("tooLarge", "the meeting has reached 1 GiB")
                .hint("start a new one")
                .into());
        }
        let mut manifest = self.manifest_or_rebuilt()?;
        let tally = self.tally(&entries)?;
        if draft.once
            && let Some(stored) = self.repeated(&row, draft.body, &entries)?
        {
            return Ok(stored);
        }
        let tally = EntryCount { count: tally.count + 1, highest: tally.highest.max(tally.count) + 1 };
        row.id = format!("{:04}", tally.highest);
        row.timestamp = draft.timestamp.map_or_else(clock::now, str::to_owned);
        let name = index::file_name(&row.id, &row.speaker, &row.phase);
        row.path = format!("{ENTRIES}/{name}");

        self.write_seal(&AppendState::Writing(row.clone()))?;
        entries.create(&name, (row.heading() + draft.body).as_bytes())?;
        self.folder.append(INDEX, &row.to_line(), Durability::Durable)?;
        self.folder.append(BLACKBOARD, &blackboard::section(&row, draft.body), Durability::Buffered)?;
        manifest.insert("lastUpdate".into(), clock::now().into());
        manifest.insert("entryCount".into(), tally.count.into());
        self.write_manifest(&manifest)?;
        self.close_seal(&entries, tally)?;
        Ok(row)
    }

    /// The recent entry in which this speaker has already said `body` in this phase.
    fn repeated(&self, row: &IndexRow, body: &str, entries: &Folder) -> Result<Option<IndexRow>> {
        let recent = self.folder.tail(INDEX, RECENT)?.unwrap_or_default();
        let ending = index::file_name("", &row.speaker, &row.phase);
        let alike = recent.lines().rev().filter(|line| line.contains(&ending)).filter_map(IndexRow::parse);
        for stored in
            alike.filter(|stored| (&stored.speaker, &stored.phase) == (&row.speaker, &row.phase)).take(20)
        {
            if stored.body(entries)?.as_deref() == Some(body) {
                return Ok(Some(stored));
            }
        }
        Ok(None)
    }

    /// How many rows the index has, if it is as the last append left it.
    pub(super) fn sealed_count(&self) -> Option<usize> {
        let AppendState::Whole { look, tally } = self.seal().ok()?? else { return None };
        (self.folder.metadata(INDEX).ok()??.len() == look.index).then_some(tally.count as usize)
    }

    /// Finishes an append that a kill cut short, if there is one.
    pub fn finish_append(&self) -> Result<()> {
        let _lock = self.lock(WRITE_LOCK, PATIENCE)?;
        self.tally(&self.folder.ensure_child(ENTRIES)?).map(drop)
    }

    /// The count and the highest id, after mending what a kill or another program left.
    fn tally(&self, entries: &Folder) -> Result<EntryCount> {
        match self.seal()? {
            Some(AppendState::Whole { look, tally })
                if self.folder.has(BLACKBOARD) && look == self.look(entries)? =>
            {
                Ok(tally)
            }
            _ => Ok(self.settle(entries, None)?.0),
        }
    }

    fn look(&self, entries: &Folder) -> Result<RecordFingerprint> {
        Ok(RecordFingerprint {
            index: self.folder.metadata(INDEX)?.map_or(0, |about| about.len()),
            entries: entries.modified(),
        })
    }

    pub(super) fn seal(&self) -> Result<Option<AppendState>> {
        // A kill can come between writing the seal and trimming what a longer one left after it.
        let text = self.folder.read(SEAL)?.unwrap_or_default();
        Ok(serde_json::Deserializer::from_str(&text).into_iter().next().and_then(Result::ok))
    }

    pub(super) fn close_seal(&self, entries: &Folder, tally: EntryCount) -> Result<()> {
        self.write_seal(&AppendState::Whole { look: self.look(entries)?, tally })
    }

    /// In place and without a sync: a seal that is lost only costs the next writer a full check.
    fn write_seal(&self, seal: &AppendState) -> Result<()> {
        self.folder.overwrite(SEAL, &serde_json::to_vec(seal)?)
    }
}
