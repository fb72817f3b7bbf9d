//! Bringing the index, the blackboard and the manifest back in line with the entry files.

use std::borrow::Cow;
use std::collections::HashSet;

use anyhow::Result;
use serde::Serialize;
use shared::clock;

use super::append::{Seal, Tally};
use super::blackboard::{self, Header};
use super::folder::Folder;
use super::index::{self, Index};
use super::{BLACKBOARD, ENTRIES, INDEX, MANIFEST, Manifest, PATIENCE, Record, Row, WRITE_LOCK};

/// What a repair found and did.
#[derive(Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Repair {
    pub entry_count: u64,
    /// Entries that lacked their row or their file, and have it again.
    pub recovered: Vec<String>,
    /// Index lines that could not be read.
    pub dropped_lines: usize,
    /// Rows whose file is gone. They stay in the index.
    pub missing: Vec<String>,
    pub rewritten: Vec<&'static str>,
    /// Copies of rewritten files that held something which the new ones do not.
    pub backups: Vec<String>,
}

impl Record {
    /// Rebuilds whatever does not match the stored entries. A sound meeting is left as it is.
    /// `elsewhere` gives the body of a row whose file is gone, if a copy was kept.
    pub fn repair<'a>(&self, elsewhere: impl Fn(&Row) -> Option<&'a str>) -> Result<Repair> {
        let _lock = self.folder.lock(WRITE_LOCK, PATIENCE)?;
        let (entries, mut restored) = (self.folder.ensure_child(ENTRIES)?, Vec::new());
        for row in self.index(usize::MAX)?.rows {
            if let Some(name) = index::entry_file(&row.path).filter(|name| !entries.has(name))
                && let Some(body) = elsewhere(&row)
            {
                entries.create(name, &(row.heading() + body))?;
                restored.push(row.path);
            }
        }
        let mut report = self.settle(&entries, true)?.1;
        report.recovered.extend(restored);
        Ok(report)
    }

    /// Checks the index against the entry files, under the write lock. The blackboard is compared
    /// only if `thorough` or if an append was cut short, since that means reading every entry.
    pub(super) fn settle(&self, entries: &Folder, thorough: bool) -> Result<(Tally, Repair)> {
        let mut report = Repair::default();
        let unfinished = match self.seal()? {
            Some(Seal::Writing(row)) => Some(row),
            _ => None,
        };
        let old_index = self.folder.read(INDEX)?;
        let Index { mut rows, damaged, .. } =
            Index::parse(old_index.as_deref().unwrap_or_default(), usize::MAX);
        let mut files = entries.names()?;
        files.retain(|name| index::file_number(name).is_some());
        let indexed: HashSet<&str> = rows.iter().filter_map(|row| index::entry_file(&row.path)).collect();
        let mut orphans: Vec<&String> =
            files.iter().filter(|name| !indexed.contains(name.as_str())).collect();
        orphans.sort();
        for name in orphans {
            let row = match unfinished.as_ref().filter(|row| index::entry_file(&row.path) == Some(name)) {
                Some(row) => row.clone(),
                None => recover(entries, name)?,
            };
            report.recovered.push(row.path.clone());
            rows.push(row);
        }
        let number = |row: &Row| row.id.parse::<u32>().map_or(0, u64::from);
        report.dropped_lines = damaged;
        let mended = damaged > 0 || !report.recovered.is_empty() || old_index.is_none();
        if mended {
            rows.sort_by_key(number);
            let text: String = rows.iter().map(Row::to_line).collect();
            self.rewrite(INDEX, old_index.filter(|_| damaged > 0), &text, &mut report)?;
        }
        let highest =
            rows.iter().map(number).chain(files.iter().filter_map(|name| index::file_number(name))).max();
        let tally = Tally { count: rows.len() as u64, highest: highest.unwrap_or(0) };
        report.entry_count = tally.count;

        if thorough || mended || unfinished.is_some() {
            self.rebuild_blackboard(&rows, &mut report)?;
        }
        let mut manifest = self.manifest_or_rebuilt()?;
        manifest.insert("entryCount".into(), tally.count.into());
        if self.manifest()?.as_ref() != Some(&manifest) {
            self.write_manifest(&manifest)?;
            report.rewritten.push(MANIFEST);
        }
        self.close_seal(entries, tally)?;
        Ok((tally, report))
    }

    fn rebuild_blackboard(&self, rows: &[Row], report: &mut Repair) -> Result<()> {
        let (old, about) = (self.folder.read(BLACKBOARD)?, self.about()?);
        let header = self.header()?.unwrap_or(Header {
            kind: about.kind,
            title: about.title.unwrap_or(about.topic),
            created: about.created,
        });
        let mut text = header.render();
        // What is left of the old blackboard after the entries so far, in our form or the original's.
        // Git may have changed its line endings.
        let unix = old
            .as_deref()
            .map(|old| if old.contains('\r') { old.replace('\r', "").into() } else { Cow::from(old) });
        let mut rest = unix.as_deref().and_then(|old| old.strip_prefix(&text));
        let mut complete = rest.is_some();
        for row in rows {
            let body = if index::entry_file(&row.path).is_some() { self.body(row)? } else { None };
            let body = body.unwrap_or_else(|| {
                report.missing.push(row.path.clone());
                "(This entry's file is missing.)".into()
            });
            let section = blackboard::section(row, &body);
            let verbatim = || blackboard::verbatim_section(row, &body).replace('\r', "");
            match rest.map(|old| (old, old.strip_prefix(&section).or_else(|| old.strip_prefix(&verbatim()))))
            {
                Some((_, Some(after))) => rest = Some(after),
                // Merely cut short: nothing is lost by writing it again.
                Some((old, None)) if section.starts_with(old.trim_end_matches('\u{fffd}')) => {
                    (rest, complete) = (Some(""), false);
                }
                _ => (rest, complete) = (None, false),
            }
            text += &section;
        }
        let lost = rest.is_none_or(|rest| !rest.trim().is_empty());
        if complete && !lost {
            return Ok(());
        }
        self.rewrite(BLACKBOARD, old.filter(|old| lost && !old.trim().is_empty()), &text, report)
    }

    /// Replaces a file, keeping `old` beside it if that is given.
    fn rewrite(
        &self,
        name: &'static str,
        old: Option<String>,
        text: &str,
        report: &mut Repair,
    ) -> Result<()> {
        if let Some(old) = old {
            report.backups.push(self.back_up(name, &old)?);
        }
        report.rewritten.push(name);
        self.folder.replace(name, text)
    }

    fn back_up(&self, name: &str, text: &str) -> Result<String> {
        for n in 1.. {
            let backup = format!("{name}.{n}.bak");
            match self.folder.read(&backup)? {
                Some(other) if other != text => continue,
                Some(_) => {}
                None => self.folder.create(&backup, text)?,
            }
            return Ok(backup);
        }
        unreachable!("some number is free")
    }

    /// The manifest, or one made from the blackboard's header. A damaged one is kept beside it.
    pub(super) fn manifest_or_rebuilt(&self) -> Result<Manifest> {
        if let Some(manifest) = self.manifest()? {
            return Ok(manifest);
        }
        if let Some(damaged) = self.folder.read(MANIFEST)?.filter(|text| !text.trim().is_empty()) {
            self.back_up(MANIFEST, &damaged)?;
        }
        let about = self.about()?;
        let created = if about.created.is_empty() { clock::now() } else { about.created };
        let fields = [
            ("topic", about.topic.into()),
            ("created", created.into()),
            ("lastUpdate", clock::now().into()),
            ("entryCount", about.entry_count.into()),
        ];
        Ok(fields.into_iter().map(|(key, value)| (key.to_owned(), value)).collect())
    }
}

fn recover(entries: &Folder, name: &str) -> Result<Row> {
    let written =
        entries.about(name)?.and_then(|about| jiff::Timestamp::try_from(about.modified().ok()?).ok());
    let timestamp = written.map_or_else(clock::now, |moment| format!("{moment:.3}"));
    Ok(Row::recover(name, &entries.read(name)?.unwrap_or_default(), timestamp))
}
