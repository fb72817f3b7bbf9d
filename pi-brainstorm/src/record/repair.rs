//! Rebuilds the index, the blackboard and the manifest from the entry files.

use std::collections::{BTreeSet, HashMap};
use std::fs::File;
use std::io::{BufReader, Read};

use anyhow::{Context, Result};
use serde::Serialize;
use serde_json::json;
use shared::clock;
use shared::folder::Folder;

use super::append::{AppendState, EntryCount};
use super::blackboard::{self, BlackboardHeader};
use super::index::{self, EntryIndex};
use super::{
    BLACKBOARD, ENTRIES, INDEX, IndexRow, LOCK_TIMEOUT, MANIFEST, MeetingInfo, MeetingManifest,
    MeetingRecord, WRITE_LOCK,
};

/// What a repair found and did.
#[derive(Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct RepairReport {
    pub entry_count: u64,
    /// Entries that lacked their row or their file, and have it again.
    pub recovered: Vec<String>,
    /// Index lines that could not be read.
    pub dropped_lines: usize,
    /// Rows whose file is gone or blank. They stay in the index.
    pub missing: Vec<String>,
    pub rewritten: Vec<String>,
    /// Backups of rewritten files, made where the old file held text that the new one lacks.
    pub backups: Vec<String>,
    /// What is wrong with the files of the meeting's state, which nothing can rebuild.
    pub damage: Option<String>,
}

/// Gives the body of a row whose file is lost, if a copy was kept.
type BackupLookup<'a> = &'a dyn Fn(&IndexRow) -> Option<String>;

impl MeetingRecord {
    /// Rebuilds whatever does not match the stored entries. An intact meeting is left as it is.
    pub fn repair(&self, find_copy: BackupLookup) -> Result<RepairReport> {
        let _lock = self.lock(WRITE_LOCK, LOCK_TIMEOUT)?;
        Ok(self.reconcile(&self.folder.ensure_child(ENTRIES)?, Some(find_copy))?.1)
    }

    /// Checks the index against the entry files. The caller holds the write lock. The blackboard is compared
    /// only in a `repair` or after a fault, since that means reading every entry.
    pub(super) fn reconcile(
        &self,
        entries: &Folder,
        repair: Option<BackupLookup>,
    ) -> Result<(EntryCount, RepairReport)> {
        let unfinished = match self.append_state()? {
            Some(AppendState::Writing(row)) => Some(row),
            _ => None,
        };
        let EntryIndex { mut rows, damaged, .. } = self.index(usize::MAX)?;
        let mut report = RepairReport { dropped_lines: damaged, ..RepairReport::default() };
        let mut orphans: BTreeSet<String> = entries.names()?.into_iter().collect();
        let mut has_file = |row: &IndexRow| {
            index::entry_file(&row.path).is_some_and(|name| orphans.remove(name) || entries.has(name))
        };
        let identity = |row: &IndexRow| (row.id.clone(), row.heading());
        let lost = rows.iter().enumerate().filter(|(_, row)| !has_file(row));
        let mut renamed: HashMap<_, _> = lost.map(|(at, row)| (identity(row), at)).collect();
        for name in orphans.iter().filter(|name| index::file_number(name).is_some()) {
            let row = match unfinished.as_ref().filter(|row| index::entry_file(&row.path) == Some(name)) {
                Some(row) => row.clone(),
                None => recover(entries, name)?,
            };
            report.recovered.push(row.path.clone());
            match renamed.remove(&identity(&row)) {
                Some(at) => rows[at].path = row.path,
                None => rows.push(row),
            }
        }
        let index_changed = damaged > 0 || !report.recovered.is_empty() || !self.folder.has(INDEX);
        for row in &rows {
            if repair.is_none() || row.body(entries)?.is_some() {
                continue;
            }
            match (index::entry_file(&row.path), repair.and_then(|find_copy| find_copy(row))) {
                (Some(name), Some(body)) => {
                    entries.replace(name, [row.heading(), body])?;
                    report.recovered.push(row.path.clone());
                }
                _ => report.missing.push(row.path.clone()),
            }
        }
        let number = |row: &IndexRow| row.id.parse::<u32>().map_or(0, u64::from);
        if index_changed {
            rows.sort_by_key(number);
            report.backups.extend((damaged > 0).then(|| self.back_up(INDEX)).transpose()?);
            report.rewritten.push(INDEX.into());
            self.folder.replace(INDEX, rows.iter().map(IndexRow::to_line))?;
        }
        let of_files = rows.iter().filter_map(|row| index::file_number(index::entry_file(&row.path)?));
        let counts = EntryCount {
            count: rows.len() as u64,
            highest: rows.iter().map(number).chain(of_files).max().unwrap_or(0),
        };
        report.entry_count = counts.count;

        if repair.is_some() || index_changed || unfinished.is_some() || !self.folder.has(BLACKBOARD) {
            self.mend_blackboard(&rows, entries, &mut report)?;
        }
        let mut manifest = self.manifest_or_rebuilt()?;
        manifest.insert("entryCount".into(), counts.count.into());
        if self.manifest()?.as_ref() != Some(&manifest) {
            self.write_manifest(&manifest)?;
            report.rewritten.push(MANIFEST.into());
        }
        self.mark_complete(entries, counts)?;
        Ok((counts, report))
    }

    /// Rewrites the blackboard if it differs from the entries. Only one entry is in memory at a time.
    fn mend_blackboard(&self, rows: &[IndexRow], entries: &Folder, report: &mut RepairReport) -> Result<()> {
        let MeetingInfo { kind, title, topic, created, .. } = self.info()?;
        let rebuilt = BlackboardHeader { kind, title: title.unwrap_or(topic), created };
        let header = self.header()?.unwrap_or(rebuilt).render();
        let body = |row: &IndexRow| {
            anyhow::Ok(row.body(entries)?.unwrap_or_else(|| "(This entry's file is missing.)".into()))
        };
        let mut old = OldBlackboard { file: self.folder.reader(BLACKBOARD)?, buffer: Vec::new() };
        old.skip("\u{feff}")?;
        let mut first_missing = (!old.skip(&header)?).then(|| header.clone());
        for row in rows {
            // Read even past a difference, so that nothing is replaced if an entry cannot be read.
            let body = body(row)?;
            if first_missing.is_none()
                && !old.skip(&blackboard::verbatim_section(row, &body).replace('\r', ""))?
            {
                let section = blackboard::section(row, &body);
                first_missing = (!old.skip(&section)?).then_some(section);
            }
        }
        // A blackboard that was only truncated needs no backup.
        let has_other_text = !old.rest_is_prefix_of(first_missing.as_deref().unwrap_or_default())?;
        if first_missing.is_none() && !has_other_text {
            return Ok(());
        }
        let sections = rows.iter().map(|row| blackboard::section(row, &body(row).unwrap_or_default()));
        report.backups.extend(has_other_text.then(|| self.back_up(BLACKBOARD)).transpose()?);
        report.rewritten.push(BLACKBOARD.into());
        self.folder.replace(BLACKBOARD, [header].into_iter().chain(sections))
    }

    /// Backs up the file `name`, unless an identical backup exists, and gives the backup's name.
    fn back_up(&self, name: &str) -> Result<String> {
        fn bytes(file: &File) -> impl Iterator<Item = u8> {
            BufReader::new(file).bytes().map_while(Result::ok)
        }
        for backup in (1..).map(|n| format!("{name}.{n}.bak")) {
            let file = self.folder.reader(name)?.with_context(|| format!("{name} vanished"))?;
            match self.folder.reader(&backup)? {
                Some(other) if bytes(&other).ne(bytes(&file)) => continue,
                Some(_) => {}
                None => self.folder.create(&backup, file)?,
            }
            return Ok(backup);
        }
        unreachable!("some number is free")
    }

    /// The manifest, or one made from the blackboard's header. A damaged manifest is backed up.
    pub(super) fn manifest_or_rebuilt(&self) -> Result<MeetingManifest> {
        if let Some(manifest) = self.manifest()? {
            return Ok(manifest);
        }
        if self.folder.read(MANIFEST)?.is_some_and(|damaged| !damaged.trim().is_empty()) {
            self.back_up(MANIFEST)?;
        }
        let info = self.info()?;
        let created = if info.created.is_empty() { clock::now() } else { info.created };
        let (topic, now, count) = (info.topic, clock::now(), info.entry_count);
        let manifest = json!({ "topic": topic, "created": created, "lastUpdate": now, "entryCount": count });
        Ok(serde_json::from_value(manifest)?)
    }
}

/// A reader of the old blackboard that drops the carriage returns which git may have added.
struct OldBlackboard {
    file: Option<File>,
    buffer: Vec<u8>,
}

impl OldBlackboard {
    /// Extends the buffer. Gives `false` at the end of the file.
    fn read_more(&mut self) -> Result<bool> {
        let (Some(mut file), mut piece) = (self.file.as_ref(), [0; 16 << 10]) else { return Ok(false) };
        let length = file.read(&mut piece)?;
        piece[..length].split(|&byte| byte == b'\r').for_each(|part| self.buffer.extend_from_slice(part));
        Ok(length > 0)
    }

    /// Consumes `text`, if that comes next.
    fn skip(&mut self, text: &str) -> Result<bool> {
        while self.buffer.len() < text.len() && self.read_more()? {}
        Ok(self.buffer.starts_with(text.as_bytes()).then(|| self.buffer.drain(..text.len())).is_some())
    }

    /// Whether the rest of the file is a prefix of `text`, apart from trailing whitespace.
    fn rest_is_prefix_of(&mut self, text: &str) -> Result<bool> {
        while text.as_bytes().starts_with(self.buffer.trim_ascii_end()) {
            self.buffer.truncate(text.len());
            if !self.read_more()? {
                return Ok(true);
            }
        }
        Ok(false)
    }
}

fn recover(entries: &Folder, name: &str) -> Result<IndexRow> {
    let written =
        entries.metadata(name)?.and_then(|file| jiff::Timestamp::try_from(file.modified().ok()?).ok());
    let timestamp = written.map_or_else(clock::now, |moment| format!("{moment:.3}"));
    Ok(IndexRow::recover(name, &entries.read(name)?.unwrap_or_default(), timestamp))
}
