//! Indexes byte ranges of session files into a segment. Each passage of an entry becomes one document.

use std::cell::LazyCell;
use std::collections::{HashMap, HashSet};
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
use crate::config::Env;
use crate::mask::Sensitivity;
use crate::session::entry::{Entry, OutputSource};
use crate::session::lines::{Line, Lines};
use crate::session::{Agent, SessionHeader};

const BUFFER: usize = 64 << 10;

/// A range of whole lines to index. `file` is the file's number in the catalog.
#[derive(Debug, Clone)]
pub struct IndexJob {
    pub file: usize,
    pub agent: Agent,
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
    sensitivity: u16,
    /// The entry's place among those of its line.
    pub number: u16,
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
    env: &Env,
    cache: &SegmentCache,
    jobs: &[IndexJob],
    report_bytes: &dyn Fn(u64),
    observer: &dyn Observer,
) -> Vec<(usize, IndexedChunk)> {
    let mut chunks = Vec::new();
    cache.add(|id, tag| {
        let mut writer = SegmentWriter { builder: BulkBuilder::default(), flags: Vec::new() };
        for job in jobs {
            match writer.add_job(env, id, job) {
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
    fn add_job(&mut self, env: &Env, segment: SegmentId, job: &IndexJob) -> Result<IndexedChunk> {
        let first = self.flags.len() as u32;
        let bytes = job.bytes.clone();
        let mut chunk =
            IndexedChunk { bytes, segment, docs: first..first, terms: 0, earliest: u32::MAX, latest: 0 };
        let (mut sources, mut last_id) = (CallSources::before(job), None::<String>);
        let header = LazyCell::new(|| SessionHeader::read_as(job.agent, &job.path).unwrap_or_default());
        let last_copies = (job.agent == Agent::GeminiCli).then(|| last_copies(env, &job.path)).transpose()?;
        job.agent.each_record(&job.path, job.bytes.clone(), |line| {
            if last_copies.as_ref().is_some_and(|offsets| !offsets.contains(&line.offset)) {
                return Ok(());
            }
            for (number, mut entry) in (0..).zip(job.agent.entries(&line.text())) {
                if job.agent == Agent::Pi {
                    if last_id.is_some() && entry.parent_id.as_deref() != last_id.as_deref() {
                        self.builder.add(0, [""; 4], &[], &[]);
                        self.flags.push(PassageFlags::new(0, false, PassageKind::Branch));
                    }
                    last_id = entry.id.as_deref().map(Into::into);
                } else {
                    entry.time = entry.time.or_else(|| header.timestamp.clone().map(Into::into));
                }
                let source = sources.next(&entry)?;
                if entry.id.is_some() || job.agent != Agent::Pi || header.lacks_ids() {
                    self.add_entry(line, number, &entry, source, &mut chunk);
                }
            }
            Ok(())
        })?;
        chunk.docs.end = self.flags.len() as u32;
        Ok(chunk)
    }

    fn add_entry(
        &mut self,
        line: &Line,
        number: u16,
        entry: &Entry,
        source: OutputSource,
        chunk: &mut IndexedChunk,
    ) {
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
        let sensitivity = source.sensitivity as u16;
        for (passage, Passage { kind, bytes }) in (0..).zip(searchable.passages()) {
            let text = &searchable.text[bytes];
            let location = PassageLocation { offset, length, line_hash, passage, sensitivity, number };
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

/// The offsets of the records that no later copy replaces.
fn last_copies(env: &Env, path: &Path) -> Result<HashSet<u64>> {
    Ok(env.open_any_session(path)?.entries().iter().map(|entry| entry.offset).collect())
}

/// The sources of the calls that a job's results may answer, by call id.
struct CallSources<'j> {
    job: &'j IndexJob,
    known: HashMap<String, OutputSource>,
    /// The offset from which calls have been read.
    start: u64,
}

impl<'j> CallSources<'j> {
    fn before(job: &'j IndexJob) -> Self {
        Self { job, known: HashMap::new(), start: job.bytes.start }
    }

    /// Takes in the next entry, and gives the source of the call that it answers. A job may begin between a call
    /// and its result, and then reads backwards until it has the call.
    fn next(&mut self, entry: &Entry) -> Result<OutputSource> {
        self.known.extend(entry.call_sources());
        let (Some(call), IndexJob { agent, path, bytes, .. }) = (entry.answered_call(), self.job) else {
            return Ok(OutputSource::default());
        };
        while !self.known.contains_key(call) && self.start > 0 {
            self.start = bytes.start.saturating_sub(((bytes.start - self.start) * 8).max(BUFFER as u64));
            let mut earlier = HashMap::new();
            agent.each_record(path, self.start..bytes.start, |line| {
                earlier.extend(agent.entries(&line.text()).iter().flat_map(Entry::call_sources));
                Ok(())
            })?;
            earlier.extend(self.known.drain());
            self.known = earlier;
        }
        Ok(self.known.get(call).copied().unwrap_or_default())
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
