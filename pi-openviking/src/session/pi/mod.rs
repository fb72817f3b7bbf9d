//! Pi's session files, read as Pi reads them. This folder holds what knows their format.

mod header;
pub(crate) mod outline;
mod to_entry;
mod to_events;
mod to_tree;
mod tokens;

use std::path::Path;

use anyhow::Result;

pub(super) use self::header::{check_version, read_header};
pub use self::to_entry::read_entry;
use self::to_events::to_events;
pub use self::to_events::weight;
use super::lines::{self, Line, Lines};
use super::{DamagedLine, LineDamage, Session, SessionHeader, TreeEntry};
use crate::canonical::{self, SyntaxError, Value};
use crate::recording::event::Event;

const MAX_DAMAGED_LINES: usize = 20;

/// Called with each entry as it is read: the session up to and including it, and its parsed line.
type EntryVisitor<'a> = dyn FnMut(&Session, Value) -> Result<()> + 'a;

impl Session {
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

    pub(super) fn scan(&mut self, visit: &mut EntryVisitor) -> Result<()> {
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

    /// As [`Self::with_entry`], for what only Pi's own JSON says.
    pub(super) fn with_json<T>(&self, index: usize, read: impl FnOnce(Value) -> T) -> Result<T> {
        let bytes = self.read_checked(&self.entries()[index])?;
        Ok(read(canonical::parse(&lines::decode(&bytes)).map_err(|_| self.changed_error())?.value))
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
}
