//! Indexes byte ranges of session files into a segment. Each passage of an entry becomes one document.

use std::cell::LazyCell;
use std::collections::HashMap;
use std::ops::Range;
use std::path::{Path, PathBuf};

use anyhow::Result;
use bytemuck::{Pod, Zeroable};
use shared::Observer;
use shared::search::{BODY, BulkBuilder, SegmentCache, SegmentId, Term};
use xxhash_rust::xxh3::xxh3_64;

use super::catalog::IndexedChunk;
use super::passages::{self, Passage, PassageKind};
use super::searchable_text::SearchableText;
use crate::mask::Sensitivity;
use crate::session::{self, SessionHeader};

use crate::session::entry::{Entry, OutputSource};
use crate::session::lines::{Line, Lines};

const BUFFER: usize = 64 << 10;

/// A range of whole lines to index. `file` is the file's number in the catalog.
#[derive(Debug, Clone)]
pub struct IndexJob {
    pub file: usize,
    pub path: PathBuf,
    pub bytes: Range<u64>,
}

/// A document's record: the line of the session file, and the passage of that line, that it was made from.
#[derive(Debug, Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct PassageLocation {
    pub offset: u64,
    pub length: u32,
    pub line_hash: u32,
    pub passage: u32,
    /// The [`Sensitivity`] of the call that the entry answers, as an index into [`SENSITIVITIES`].
    sensitivity: u32,
}

const SENSITIVITIES: [Sensitivity; 3] = [Sensitivity::Ordinary, Sensitivity::Secret, Sensitivity::EnvFile];

impl PassageLocation {
    /// The output of our own memory tools is never indexed, so `is_memory` is always false.
    pub fn source(&self) -> OutputSource {
        let sensitivity = SENSITIVITIES.get(self.sensitivity as usize).copied();
        OutputSource { sensitivity: sensitivity.unwrap_or(Sensitivity::EnvFile), is_memory: false }
    }
}

/// A passage's length in terms, its kind and whether it asks, packed into two bytes because ranking loads them for all.
#[derive(Debug, Clone, Copy, Pod, Zeroable)]
#[repr(transparent)]
pub struct PassageFlags(u16);

impl PassageFlags {
    fn new(length: u16, is_question: bool, kind: PassageKind) -> Self {
        Self(length.min(0xfff) << 4 | u16::from(is_question) << 3 | kind as u16)
    }

    pub fn length(self) -> u16 {
        self.0 >> 4
    }

    pub fn is_question(self) -> bool {
        self.0 & 8 != 0
    }

    pub fn kind(self) -> PassageKind {
        PassageKind::ALL[usize::from(self.0 & 7).min(PassageKind::ALL.len() - 1)]
    }
}

/// A row's key has the hash of the entry's text in its high half, and the entry's time in its low half.
pub fn seconds_of(key: u64) -> u32 {
    key as u32
}

pub fn text_hash_of(key: u64) -> u32 {
    (key >> 32) as u32
}

/// The label of a `context_edit` entry that targets `entry_id`.
pub fn edit_label(entry_id: &str) -> Term {
    Term::label(entry_id)
}

/// The label of the entries that have [`SearchableText::env_words`].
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
    let mut chunks = Vec::new();
    cache.add(|id, tag| {
        let mut writer = SegmentWriter { builder: BulkBuilder::default(), flags: Vec::new() };
        for job in jobs {
            match writer.add_job(id, job) {
                Ok(chunk) => chunks.push((job.file, chunk)),
                Err(error) => observer.warn(&format!("a session is left out: {error:#}")),
            }
            report_bytes(job.bytes.end - job.bytes.start);
        }
        writer.builder.finish(tag, bytemuck::cast_slice(&writer.flags))
    });
    chunks
}

struct SegmentWriter {
    builder: BulkBuilder,
    flags: Vec<PassageFlags>,
}

impl SegmentWriter {
    fn add_job(&mut self, segment: SegmentId, job: &IndexJob) -> Result<IndexedChunk> {
        let first = self.flags.len() as u32;
        let bytes = job.bytes.clone();
        let mut chunk =
            IndexedChunk { bytes, segment, docs: first..first, terms: 0, earliest: u32::MAX, latest: 0 };
        let mut lines = Lines::open(&job.path, job.bytes.clone(), BUFFER)?;
        let (mut sources, mut last_id) = (None, None::<String>);
        let lacks_ids =
            LazyCell::new(|| SessionHeader::read_any(&job.path).is_ok_and(|header| header.lacks_ids()));
        while let Some(line) = lines.next()? {
            let text = line.text();
            let Some(entry) = session::read_entry(&text) else { continue };
            if last_id.is_some() && entry.parent_id.as_deref() != last_id.as_deref() {
                self.builder.add(0, [""; 4], &[], &[]);
                self.flags.push(PassageFlags::new(0, false, PassageKind::Branch));
            }
            last_id = entry.id.as_deref().map(Into::into);
            sources = entry.call_sources().or(sources);
            let call = entry.answered_call();
            if call.is_some() && sources.is_none() {
                sources = Some(sources_before(&job.path, line.offset)?);
            }
            let source = call.and_then(|call| sources.as_ref()?.get(call).copied());
            if entry.id.is_some() || *lacks_ids {
                self.add_entry(&line, &entry, source.unwrap_or_default(), &mut chunk);
            }
        }
        chunk.docs.end = self.flags.len() as u32;
        Ok(chunk)
    }

    fn add_entry(&mut self, line: &Line, entry: &Entry, source: OutputSource, chunk: &mut IndexedChunk) {
        if let Some(target) = entry.edit_target() {
            self.builder.add(0, [""; 4], &[edit_label(target)], &[]);
            return self.flags.push(PassageFlags::new(0, false, PassageKind::Output));
        }
        let Some(searchable) = SearchableText::of(entry, source) else { return };
        let time = entry.time.as_ref().and_then(|text| text.parse::<jiff::Timestamp>().ok());
        let seconds = time.and_then(|time| u32::try_from(time.as_second()).ok()).unwrap_or(0);
        (chunk.earliest, chunk.latest) = (chunk.earliest.min(seconds), chunk.latest.max(seconds));
        let key = xxh3_64(searchable.text.as_bytes()) << 32 | u64::from(seconds);
        let (offset, length, line_hash) = (line.offset, line.bytes.len() as u32, xxh3_64(line.bytes) as u32);
        let sensitivity = source.sensitivity as u32;
        for (passage, Passage { kind, bytes }) in (0..).zip(searchable.passages()) {
            let text = &searchable.text[bytes];
            let location = PassageLocation { offset, length, line_hash, passage, sensitivity };
            let label = if passage == 0 { passages::label(text) } else { "" };
            let labels = (passage == 0 && searchable.env_words.has_read()).then(env_label);
            let record = bytemuck::bytes_of(&location);
            let row = self.builder.add(key, [label, "", "", text], labels.as_slice(), record);
            let flag =
                PassageFlags::new(row.lengths[BODY], kind.is_conversation() && passages::asks(text), kind);
            chunk.terms += u64::from(flag.length());
            self.flags.push(flag);
        }
    }
}

/// The [`Entry::call_sources`] of the last assistant message before `offset`. A job needs them if it begins
/// between a tool call and its result.
fn sources_before(path: &Path, offset: u64) -> Result<HashMap<String, OutputSource>> {
    let mut window = 64 << 10;
    loop {
        let start = offset.saturating_sub(window);
        let (mut lines, mut last) = (Lines::open(path, start..offset, BUFFER)?, None);
        while let Some(line) = lines.next()? {
            last = session::read_entry(&line.text()).and_then(|entry| entry.call_sources()).or(last);
        }
        if last.is_some() || start == 0 {
            return Ok(last.unwrap_or_default());
        }
        window *= 8;
    }
}

/// Divides jobs into batches of about `size` bytes, cutting a long file between two lines.
pub fn batches(jobs: Vec<IndexJob>, size: u64) -> Vec<Vec<IndexJob>> {
    let (mut batches, mut bytes_left) = (Vec::<Vec<IndexJob>>::new(), 0);
    for mut job in jobs {
        while !job.bytes.is_empty() {
            if bytes_left == 0 {
                batches.push(Vec::new());
                bytes_left = size;
            }
            let Range { start, end } = job.bytes;
            let line_end = || {
                let mut lines = Lines::open(&job.path, start + bytes_left..end, BUFFER).ok()?;
                Some(lines.next().ok()??.end())
            };
            let cut = if end - start > bytes_left + size / 4 { line_end().unwrap_or(end) } else { end };
            let batch = batches.last_mut().expect("a batch was opened");
            batch.push(IndexJob { bytes: start..cut, ..job.clone() });
            (bytes_left, job.bytes.start) = (bytes_left.saturating_sub(cut - start), cut);
        }
    }
    batches
}
