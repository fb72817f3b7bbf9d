//! Reads a meeting's folder under `.pi-meetings/`, which has the format of the original pi-brainstorm.
//!
//! Entry files and the index are the source of truth; the blackboard and the manifest's count are derived from
//! them. Writers hold a lock between processes. Readers take none, and create nothing.

mod append;
pub mod blackboard;
mod gitignore;
pub mod index;
mod kind;
mod meetings_dir;
pub mod names;
mod repair;

use std::io::{self, Read, Write};
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result};
use serde::Serialize;
use serde_json::{Map, Value};
use shared::files::WriteMode;
use shared::folder::Folder;
use shared::lock::Lock;
use shared::{Observer, Problem, files, text};

pub use self::append::{LARGEST_BODY, NewEntry, read_body};
use self::blackboard::BlackboardHeader;
use self::index::EntryIndex;
pub use self::index::IndexRow;
pub use self::kind::MeetingKind;
pub use self::meetings_dir::{MeetingsDir, ROOT};
pub use self::repair::RepairReport;

pub const USER: &str = "User";
pub const FACILITATOR: &str = "Facilitator";
const MANIFEST: &str = "manifest.json";
const INDEX: &str = "index.jsonl";
const BLACKBOARD: &str = "blackboard.md";
const ENTRIES: &str = "entries";
const WRITE_LOCK: &str = ".lock";
/// The lock that a process holds while it runs the meeting.
pub const RUN_LOCK: &str = ".run.lock";
/// The texts of a meeting's attachments.
pub const ATTACHMENTS: &str = "attachments.json";
const LOCK_TIMEOUT: Duration = Duration::from_mins(1);

/// Whether only the runner may speak under this name.
pub fn is_reserved_speaker(name: &str) -> bool {
    [USER, FACILITATOR].map(str::to_lowercase).contains(&names::slug(name))
}

/// `manifest.json`, as a map so that unknown keys and their order survive a rewrite.
type MeetingManifest = Map<String, Value>;

/// One meeting's folder.
#[derive(Debug)]
pub struct MeetingRecord {
    pub folder: Folder,
}

/// A meeting's metadata.
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct MeetingInfo {
    pub name: String,
    pub kind: MeetingKind,
    pub topic: String,
    pub title: Option<String>,
    pub created: String,
    pub last_update: String,
    pub entry_count: u64,
}

impl MeetingInfo {
    /// The title that the meeting was given, or else one made from the topic.
    pub fn heading(&self) -> String {
        let given = self.title.clone().filter(|title| *title != names::title(&self.topic));
        given.unwrap_or_else(|| names::title_of_topic(&self.topic))
    }
}

impl MeetingRecord {
    pub fn path(&self) -> &Path {
        self.folder.path()
    }

    pub fn name(&self) -> String {
        self.path().file_name().unwrap_or_default().to_string_lossy().into_owned()
    }

    /// Takes one of the meeting's locks. Every writer calls this, so it also keeps the lock files out of git.
    pub fn lock(&self, name: &str, timeout: Duration) -> Result<Lock> {
        if let Some(meetings) = self.path().parent() {
            gitignore::add_missing_patterns(&Folder::trusted(meetings)?);
        }
        self.folder.lock(name, timeout)
    }

    /// The manifest, unless it is missing or damaged.
    fn manifest(&self) -> Result<Option<MeetingManifest>> {
        Ok(self.folder.read(MANIFEST)?.and_then(|text| serde_json::from_str(&text).ok()))
    }

    fn write_manifest(&self, manifest: &MeetingManifest) -> Result<()> {
        self.folder.update(MANIFEST, &serde_json::to_string_pretty(manifest)?)
    }

    /// Writes a derived file, such as the conclusion, under the write lock.
    pub fn write_file(&self, name: &str, write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result<()> {
        let _lock = self.lock(WRITE_LOCK, LOCK_TIMEOUT)?;
        self.folder.replace_with(name, WriteMode::Durable, write)
    }

    fn header(&self) -> Result<Option<BlackboardHeader>> {
        let Some(file) = self.folder.reader(BLACKBOARD)? else { return Ok(None) };
        let mut top = Vec::new();
        // Only a very long topic needs the second read.
        for more in [4 << 10, 256 << 10] {
            (&file).take(more).read_to_end(&mut top)?;
            if let Some(header) = BlackboardHeader::parse(&files::decode(&top)) {
                return Ok(Some(header));
            }
        }
        Ok(None)
    }

    /// Reads the manifest, and falls back on the blackboard's header for what it lacks.
    pub fn info(&self) -> Result<MeetingInfo> {
        let (manifest, header, name) = (self.manifest()?.unwrap_or_default(), self.header()?, self.name());
        let field = |key: &str| Some(manifest.get(key)?.as_str()?.to_owned());
        let created = field("created").or_else(|| Some(header.as_ref()?.created.clone())).unwrap_or_default();
        let kind = match &header {
            Some(header) => header.kind,
            None if self.index(usize::MAX)?.rows.iter().any(|row| row.phase.starts_with("Cycle ")) => {
                MeetingKind::Debate
            }
            None if name.get(10..18) == Some("-debate-") => MeetingKind::Debate,
            None => MeetingKind::Brainstorm,
        };
        let entry_count = match manifest.get("entryCount").and_then(Value::as_u64) {
            Some(count) => count,
            None => self.index(0)?.total as u64,
        };
        Ok(MeetingInfo {
            topic: field("topic").or(header.map(|header| header.title)).unwrap_or_else(|| name.clone()),
            title: field("title").filter(|title| !title.trim().is_empty()),
            last_update: field("lastUpdate").unwrap_or_else(|| created.clone()),
            name,
            kind,
            created,
            entry_count,
        })
    }

    /// The newest `limit` rows that can be read.
    pub fn index(&self, limit: usize) -> Result<EntryIndex> {
        // If the count is cached, only the end of the index needs reading.
        if let Some(total) = self.cached_count().filter(|&total| total > limit) {
            let tail = self.folder.tail(INDEX, 1024 * limit as u64)?.unwrap_or_default();
            let newest = EntryIndex::parse(&tail, limit);
            if newest.rows.len() == limit {
                return Ok(EntryIndex { total, ..newest });
            }
        }
        Ok(EntryIndex::parse(&self.folder.read(INDEX)?.unwrap_or_default(), limit))
    }

    /// As [`Self::index`], with a warning if lines are damaged or missing.
    pub fn checked_index(&self, limit: usize, observer: &dyn Observer) -> Result<EntryIndex> {
        // An append updates the manifest last. Reading it first means that a concurrent append cannot look like
        // a missing line.
        let counted = self.manifest()?.and_then(|manifest| manifest.get("entryCount")?.as_u64()).unwrap_or(0);
        let index = self.index(limit)?;
        let fault = match (counted as usize).saturating_sub(index.total) {
            _ if index.damaged > 0 => format!("has {}", text::count(index.damaged, "damaged line")),
            0 => return Ok(index),
            missing => format!("lacks {}", text::count(missing, "line")),
        };
        observer.warn(&format!("the index {fault}; `pi-brainstorm repair {}` mends it", self.name()));
        Ok(index)
    }

    /// Gives a function that reads an entry's body. For an unreadable entry it warns, and gives an empty text.
    pub fn bodies(&self, observer: &dyn Observer) -> Result<impl Fn(&IndexRow) -> String> {
        let entries = self.folder.child(ENTRIES)?;
        Ok(move |row: &IndexRow| {
            let body = entries.as_ref().map_or(Ok(None), |entries| row.body(entries));
            let body =
                body.and_then(|body| body.with_context(|| format!("{} is missing or empty", row.path)));
            body.inspect_err(|error| observer.warn(&format!("{error:#}"))).unwrap_or_default()
        })
    }

    /// The path and whole file of the entry that an id or a path names.
    pub fn read(&self, wanted: &str) -> Result<(String, String)> {
        let missing = || {
            let problem = Problem::new("notFound", format!("the meeting has no entry {wanted}"));
            problem.hint(format!("`pi-brainstorm index {}` lists them", self.name()))
        };
        let path = if let Ok(number) = wanted.parse::<u64>() {
            let (id, text) = (format!("{number:04}"), self.folder.read(INDEX)?.unwrap_or_default());
            let quoted = format!("\"{id}\"");
            let rows = text.lines().filter(|line| line.contains(&quoted)).filter_map(IndexRow::parse);
            let mut paths: Vec<String> = rows.filter(|row| row.id == id).map(|row| row.path).collect();
            paths.dedup();
            if paths.len() > 1 {
                let problem = Problem::new("ambiguous", format!("{} entries have the id {id}", paths.len()));
                return Err(problem.hint(format!("give one of their paths: {}", paths.join(", "))).into());
            }
            paths.pop().ok_or_else(missing)?
        } else {
            let bases = [self.path(), Path::new(".")];
            let inside = bases.iter().find_map(|base| Path::new(wanted).strip_prefix(base).ok());
            inside.map_or_else(|| wanted.to_owned(), |path| path.to_string_lossy().into_owned())
        };
        // The path may come from a stranger's index.
        let name = index::entry_file(&path).ok_or_else(|| {
            Problem::new("unsafePath", format!("\"{path}\" is not an entry of this meeting"))
                .hint("give an id such as 0001, or a path such as entries/0001-gpt-round_1.md")
        })?;
        let entries = self.folder.child(ENTRIES)?.ok_or_else(missing)?;
        let text = index::entry_text(&entries, name)?.ok_or_else(missing)?;
        Ok((path, text))
    }
}
