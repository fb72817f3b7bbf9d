//! Stretches of session files to a segment. A document is a passage of an entry; its text stays in Pi's file.

use std::collections::HashMap;
use std::ops::Range;
use std::path::{Path, PathBuf};

use anyhow::Result;
use bytemuck::{Pod, Zeroable};
use shared::Observer;
use shared::search::{BODY, BulkBuilder, SegmentCache, SegmentId, Term};
use xxhash_rust::xxh3::xxh3_64;

use super::catalog::IndexedChunk;
use super::searchable_text::{self, SearchableText, TextRole};
use crate::mask::Sensitivity;
use crate::session::entry::{Entry, OutputSource};
use crate::session::lines::{Line, Lines};
use crate::session::pi;

const BUFFER: usize = 64 << 10;

/// Whole lines of the catalog's file number `file`.
#[derive(Debug, Clone)]
pub struct IndexJob {
    pub file: usize,
    pub path: PathBuf,
    pub bytes: Range<u64>,
}

/// Where a document's text is.
#[derive(Debug, Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct PassageLocation {
    pub offset: u64,
    pub length: u32,
    pub line_hash: u32,
    pub passage: u32,
    /// The [`Sensitivity`] of the call that the entry answers, as its place in [`TOPICS`].
    topic: u32,
}

const TOPICS: [Sensitivity; 3] = [Sensitivity::Ordinary, Sensitivity::Secret, Sensitivity::EnvFile];

impl PassageLocation {
    /// What our own tools gave is not indexed, so no place has that source.
    pub fn source(&self) -> OutputSource {
        let sensitivity = TOPICS.get(self.topic as usize).copied().unwrap_or(Sensitivity::EnvFile);
        OutputSource { sensitivity, is_memory: false }
    }
}

/// What ranking needs to know of every document, in two bytes.
#[derive(Debug, Clone, Copy, Pod, Zeroable)]
#[repr(transparent)]
pub struct PassageFlags(u16);

impl PassageFlags {
    fn new(length: u16, asks: bool, role: TextRole) -> Self {
        let is_routine = matches!(role, TextRole::Output | TextRole::Note);
        Self(length.min(0xfff) << 2 | u16::from(asks) << 1 | u16::from(is_routine))
    }

    pub fn length(self) -> u16 {
        self.0 >> 2
    }

    pub fn asks(self) -> bool {
        self.0 & 2 != 0
    }

    /// Output that is no error, or a summary: there is much of it, and it is seldom what is sought.
    pub fn is_routine(self) -> bool {
        self.0 & 1 != 0
    }
}

/// A row's key is the hash of its entry's text, then this.
pub fn seconds_of(key: u64) -> u32 {
    key as u32
}

pub fn text_hash_of(key: u64) -> u32 {
    (key >> 32) as u32
}

/// What a `context_edit` of an entry is found by.
pub fn edit_label(entry_id: &str) -> Term {
    Term::label(entry_id)
}

/// What the entries that have [`SearchableText::env_words`] are found by.
pub fn env_label() -> Term {
    Term::label(".env")
}

/// Adds one segment to `cache`, and returns a chunk for each job that could be read, with its file's number.
pub fn write(
    cache: &SegmentCache,
    jobs: &[IndexJob],
    report_bytes: &dyn Fn(u64),
    observer: &dyn Observer,
) -> Vec<(usize, IndexedChunk)> {
    let mut pieces = Vec::new();
    cache.add(|id, tag| {
        let mut writer = SegmentWriter { builder: BulkBuilder::default(), marks: Vec::new() };
        for job in jobs {
            match writer.add_job(id, job) {
                Ok(piece) => pieces.push((job.file, piece)),
                Err(error) => observer.warn(&format!("a session is left out: {error:#}")),
            }
            report_bytes(job.bytes.end - job.bytes.start);
        }
        writer.builder.finish(tag, bytemuck::cast_slice(&writer.marks))
    });
    pieces
}

struct SegmentWriter {
    builder: BulkBuilder,
    marks: Vec<PassageFlags>,
}

impl SegmentWriter {
    fn add_job(&mut self, segment: SegmentId, job: &IndexJob) -> Result<IndexedChunk> {
        let first = self.marks.len() as u32;
        let bytes = job.bytes.clone();
        let mut piece =
            IndexedChunk { bytes, segment, docs: first..first, terms: 0, earliest: u32::MAX, latest: 0 };
        let mut lines = Lines::open(&job.path, job.bytes.clone(), BUFFER)?;
        let mut sources = None;
        while let Some(line) = lines.next()? {
            let text = line.text();
            let Some(entry) = pi::read_entry(&text) else { continue };
            sources = entry.call_sources().or(sources);
            let call = entry.answered_call();
            if call.is_some() && sources.is_none() {
                sources = Some(sources_before(&job.path, line.offset)?);
            }
            let source = call.and_then(|call| sources.as_ref()?.get(call).copied());
            self.add_entry(&line, &entry, source.unwrap_or_default(), &mut piece);
        }
        piece.docs.end = self.marks.len() as u32;
        Ok(piece)
    }

    fn add_entry(&mut self, line: &Line, entry: &Entry, source: OutputSource, piece: &mut IndexedChunk) {
        if let Some(target) = entry.edit_target() {
            self.builder.add(0, [""; 4], &[edit_label(target)], &[]);
            return self.marks.push(PassageFlags::zeroed());
        }
        let Some(said) = entry.id.as_ref().and_then(|_| SearchableText::of(entry, source)) else { return };
        let time = entry.time.as_ref().and_then(|text| text.parse::<jiff::Timestamp>().ok());
        let seconds = time.and_then(|time| u32::try_from(time.as_second()).ok()).unwrap_or(0);
        (piece.earliest, piece.latest) = (piece.earliest.min(seconds), piece.latest.max(seconds));
        let key = xxh3_64(said.text.as_bytes()) << 32 | u64::from(seconds);
        let (offset, length, line_hash) = (line.offset, line.bytes.len() as u32, xxh3_64(line.bytes) as u32);
        for (passage, text) in (0..).zip(said.passages()) {
            let place =
                PassageLocation { offset, length, line_hash, passage, topic: source.sensitivity as u32 };
            let label = if passage == 0 { searchable_text::label(text) } else { "" };
            let labels = (passage == 0 && said.env_words.has_read()).then(env_label);
            let row =
                self.builder.add(key, [label, "", "", text], labels.as_slice(), bytemuck::bytes_of(&place));
            let asks =
                matches!(said.role, TextRole::User | TextRole::Assistant) && searchable_text::asks(text);
            let mark = PassageFlags::new(row.lengths[BODY], asks, said.role);
            piece.terms += u64::from(mark.length());
            self.marks.push(mark);
        }
    }
}

/// The [`Entry::call_sources`] of the last assistant message before `offset`, for a stretch that begins in a step.
fn sources_before(path: &Path, offset: u64) -> Result<HashMap<String, OutputSource>> {
    let mut reach = 64 << 10;
    loop {
        let start = offset.saturating_sub(reach);
        let (mut lines, mut last) = (Lines::open(path, start..offset, BUFFER)?, None);
        while let Some(line) = lines.next()? {
            last = pi::read_entry(&line.text()).and_then(|entry| entry.call_sources()).or(last);
        }
        if last.is_some() || start == 0 {
            return Ok(last.unwrap_or_default());
        }
        reach *= 8;
    }
}

/// Divides jobs into batches of about `size` bytes, cutting a long file between two lines.
pub fn batches(jobs: Vec<IndexJob>, size: u64) -> Vec<Vec<IndexJob>> {
    let (mut batches, mut room) = (Vec::<Vec<IndexJob>>::new(), 0);
    for mut job in jobs {
        while !job.bytes.is_empty() {
            if room == 0 {
                batches.push(Vec::new());
                room = size;
            }
            let Range { start, end } = job.bytes;
            let line_end = || {
                let mut lines = Lines::open(&job.path, start + room..end, BUFFER).ok()?;
                Some(lines.next().ok()??.end())
            };
            let cut = if end - start > room + size / 4 { line_end().unwrap_or(end) } else { end };
            let batch = batches.last_mut().expect("a batch was opened");
            batch.push(IndexJob { bytes: start..cut, ..job.clone() });
            (room, job.bytes.start) = (room.saturating_sub(cut - start), cut);
        }
    }
    batches
}
