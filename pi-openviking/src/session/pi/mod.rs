//! Pi's session files, read as Pi reads them and never changed. This folder holds what knows their format.
//!
//! A [`Session`] holds the tree in memory and leaves the content on disk, so its size follows the
//! number of entries, not their bytes.

pub mod discovery;
mod header;
pub mod lookup;
pub(crate) mod outline;
mod to_entry;
mod to_events;
mod tokens;
mod tree;
mod tree_cache;

use std::path::{Path, PathBuf};

use anyhow::Result;
use fs_err::File;
use serde::{Deserialize, Serialize};
use shared::Problem;
use xxhash_rust::xxh3::xxh3_64;

pub use self::header::SessionHeader;
pub use self::to_entry::{may_be_prompt, read_entry};
use self::to_events::to_events;
pub use self::to_events::weight;
pub use self::tree::{LineDamage, SessionTree, TreeEntry, id_from_offset};
use super::FileStamp;
use super::entry::Entry;
use super::lines::{self, Line, Lines};
use crate::canonical::{self, SyntaxError, Value};
use crate::recording::event::Event;

/// The error kind for a file that was rewritten after it was opened. The caller can open it again.
pub const CHANGED: &str = "sessionChanged";
const MAX_DAMAGED_LINES: usize = 20;

/// The entry that ends the current branch. The file does not show a move in the tree, so Pi reports it.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub enum Leaf {
    /// The last entry of the file, where Pi resumes.
    #[default]
    Last,
    /// An entry that the user named, which must exist.
    Named(String),
    /// The leaf that a running Pi reports. If it is `None` or not yet on disk, the branch is empty.
    Reported(Option<String>),
}

/// A line that is not an entry. Pi skips it too.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct DamagedLine {
    pub line: u64,
    pub reason: LineDamage,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
struct ScanProgress {
    end: u64,
    lines: u64,
    after_damage: bool,
    damaged: Vec<DamagedLine>,
}

/// Called with each entry as it is read: the session up to and including it, and its parsed line.
type EntryVisitor<'a> = dyn FnMut(&Session, Value) -> Result<()> + 'a;

#[derive(Debug)]
pub struct Session {
    pub path: PathBuf,
    pub header: SessionHeader,
    pub tree: SessionTree,
    /// The state of the file when it was opened. Later appends are not seen.
    pub stamp: FileStamp,
    progress: ScanProgress,
    file: File,
    cache: Option<PathBuf>,
}

impl Session {
    /// Reads the tree, through a cache in `cache_dir` if one is given.
    pub fn open(path: &Path, cache_dir: Option<&Path>) -> Result<Self> {
        Self::open_with(path, SessionHeader::read(path)?, cache_dir)
    }

    /// As [`Self::open`], with a header that the caller read.
    pub fn open_with(path: &Path, header: SessionHeader, cache_dir: Option<&Path>) -> Result<Self> {
        let mut session = Self::unscanned(path, header)?;
        session.cache = cache_dir.map(|dir| tree_cache::path(dir, path));
        session.load_cache();
        session.scan(&mut |_, _| Ok(()))?;
        Ok(session)
    }

    /// Calls `take` with every event in file order, reading and parsing each line once.
    pub fn stream_events(path: &Path, mut take: impl FnMut(Event) -> Result<()>) -> Result<Self> {
        let mut session = Self::unscanned(path, SessionHeader::read(path)?)?;
        let mut done = 0;
        session.scan(&mut |session, value| {
            // An entry's events depend on its parent, so those after an orphan wait for the whole tree.
            if done + 1 < session.entries().len() || !session.tree.orphans.is_empty() {
                return Ok(());
            }
            done += 1;
            to_events(session, done - 1, value).try_for_each(&mut take)
        })?;
        for index in done..session.entries().len() {
            session.events(index)?.into_iter().try_for_each(&mut take)?;
        }
        Ok(session)
    }

    fn unscanned(path: &Path, header: SessionHeader) -> Result<Self> {
        let file = File::open(path)?;
        let stamp = FileStamp::of(&file.metadata()?);
        let progress = ScanProgress { end: header.end, lines: header.lines, ..ScanProgress::default() };
        let (path, tree) = (path.into(), SessionTree::default());
        Ok(Self { path, header, tree, stamp, progress, file, cache: None })
    }

    fn scan(&mut self, visit: &mut EntryVisitor) -> Result<()> {
        let (start, lines_before, path) = (self.progress.end, self.progress.lines, self.path.clone());
        let mut lines = Lines::open(&path, start..self.stamp.length, 128 << 10)?;
        while let Some(line) = lines.next()? {
            let number = lines_before + line.index + 1;
            if !line.bytes.ends_with(b"\n") {
                // Pi may still be writing a line that has no ending, so the cache is saved without it.
                self.update_cache(start);
                self.add(&line, number, visit)?;
                self.tree.update_turns();
                return Ok(());
            }
            self.add(&line, number, visit)?;
        }
        self.update_cache(start);
        Ok(())
    }

    fn add(&mut self, line: &Line, number: u64, visit: &mut EntryVisitor) -> Result<()> {
        (self.progress.end, self.progress.lines) = (line.end(), number);
        let text = line.text();
        let added = match canonical::parse(&text) {
            Ok(parsed) => self
                .tree
                .push(line, &parsed, self.progress.after_damage, self.header.lacks_ids())
                .map(|()| parsed.value),
            Err(SyntaxError::Invalid) => Err(LineDamage::NotJson),
            Err(SyntaxError::TooDeep) => Err(LineDamage::TooDeep),
        };
        self.progress.after_damage = added.is_err();
        match added {
            Ok(value) => visit(self, value)?,
            Err(reason) if self.progress.damaged.len() < MAX_DAMAGED_LINES => {
                self.progress.damaged.push(DamagedLine { line: number, reason });
            }
            Err(_) => {}
        }
        Ok(())
    }

    pub fn id(&self) -> &str {
        &self.header.id
    }

    pub fn entries(&self) -> &[TreeEntry] {
        self.tree.entries()
    }

    /// The first few lines that are not entries.
    pub fn damaged_lines(&self) -> &[DamagedLine] {
        &self.progress.damaged
    }

    /// The indices of the entries from a root to `leaf`.
    pub fn branch(&self, leaf: &Leaf) -> Result<Vec<usize>> {
        let leaf = match leaf {
            Leaf::Last => self.entries().len().checked_sub(1),
            Leaf::Reported(id) => id.as_deref().and_then(|id| self.tree.find(id)),
            Leaf::Named(id) => Some(self.tree.find(id).ok_or_else(|| {
                Problem::new("unknownLeaf", format!("{} has no entry `{id}`", self.path.display()))
                    .hint("give the `id` of one of its lines, or leave out --leaf to use the last")
            })?),
        };
        Ok(self.tree.branch(leaf))
    }

    /// The line of an entry, as Pi wrote it.
    pub fn line(&self, index: usize) -> Result<String> {
        Ok(lines::decode(&self.read_checked(&self.entries()[index])?).into_owned())
    }

    /// Calls `read` with the entry at `index`, which borrows from a line that lives only that long.
    pub fn with_entry<T>(&self, index: usize, read: impl FnOnce(&Entry) -> T) -> Result<T> {
        let bytes = self.read_checked(&self.entries()[index])?;
        Ok(read(&read_entry(&lines::decode(&bytes)).ok_or_else(|| self.changed_error())?))
    }

    /// As [`Self::with_entry`], for what only Pi's own JSON says.
    fn with_json<T>(&self, index: usize, read: impl FnOnce(Value) -> T) -> Result<T> {
        let bytes = self.read_checked(&self.entries()[index])?;
        Ok(read(canonical::parse(&lines::decode(&bytes)).map_err(|_| self.changed_error())?.value))
    }

    /// The model that gave the last reply among the entries at `indices`, as `provider/id`.
    pub fn last_model(&self, indices: &[usize]) -> Result<Option<String>> {
        let Some(&reply) = indices.iter().rfind(|&&index| self.entries()[index].is_reply()) else {
            return Ok(None);
        };
        self.with_json(reply, |entry| {
            let message = entry.get("message")?;
            Some(format!("{}/{}", message.text("provider")?, message.text("model")?))
        })
    }

    /// The index of the entry that the one at `index` replaces or removes, if it is an edit.
    pub fn edit_target(&self, index: usize) -> Result<Option<usize>> {
        if !self.entries()[index].is_edit() {
            return Ok(None);
        }
        self.with_entry(index, |edit| self.tree.find(edit.edit_target()?))
    }

    /// The lines of the edits among the entries at `indices`.
    pub fn edit_lines(&self, indices: &[usize]) -> Result<Vec<String>> {
        indices.iter().filter(|&&index| self.entries()[index].is_edit()).map(|&it| self.line(it)).collect()
    }

    /// The line of an entry, after any damaged lines between it and the entry before.
    pub fn raw_lines(&self, index: usize) -> Result<Vec<String>> {
        let previous = self.entries()[..index].last();
        let start = previous.map_or(self.header.end, |entry| entry.offset + u64::from(entry.length));
        let between = lines::read_at(&self.file, start, self.entries()[index].offset - start)?;
        let damaged = between.split(|&byte| byte == b'\n').filter(|line| !lines::is_blank(line));
        damaged.map(|line| Ok(lines::decode(line).into_owned())).chain([self.line(index)]).collect()
    }

    pub fn events(&self, index: usize) -> Result<Vec<Event>> {
        self.with_json(index, |json| to_events(self, index, json).collect())
    }

    fn read_checked(&self, entry: &TreeEntry) -> Result<Vec<u8>> {
        let bytes = lines::read_at(&self.file, entry.offset, entry.length.into())?;
        if xxh3_64(&bytes) == entry.line_hash { Ok(bytes) } else { Err(self.changed_error().into()) }
    }

    fn changed_error(&self) -> Problem {
        if let Some(file) = &self.cache {
            let _ = std::fs::remove_file(file);
        }
        Problem::new(CHANGED, format!("{} was rewritten while it was being read", self.path.display()))
            .hint("run the command again")
    }
}
