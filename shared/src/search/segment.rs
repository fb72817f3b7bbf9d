//! An immutable set of indexed documents, and its layout in a [`ChecksummedFile`].

use std::ops::Range;

use bytemuck::{Pod, Zeroable};

use super::checksummed_file::{self, ChecksummedFile};
use super::{BODY, Damaged, FIELDS, Term};

// The sections, in the order that they are packed.
const ROWS: usize = 0;
const FENCES: usize = 1;
const ENTRIES: usize = 2;
const POSTINGS: usize = 3;
const RECORD_ENDS: usize = 4;
const RECORDS: usize = 5;
const SPELLINGS: usize = 6;
const ANNEX: usize = 7;

/// Entries are sorted by term. The first term of each block of this many is kept in memory.
const BLOCK: usize = 128;

/// What every search needs to know of every document.
#[derive(Debug, Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct DocRow {
    /// The owner's own number for the document, such as a hash of its content.
    pub key: u64,
    /// Terms in each field.
    pub lengths: [u16; FIELDS],
}

/// Where a term's postings are.
#[derive(Debug, Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct TermEntry {
    pub term: u64,
    pub start: u32,
    pub length: u32,
}

/// How often a term occurs in each field of a document.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Posting {
    pub doc: u32,
    pub counts: [u8; FIELDS],
}

impl Posting {
    pub fn in_head(self) -> bool {
        self.counts[..BODY] != [0; BODY]
    }

    /// Appends the gap since `previous` and a flag as a varint, then the counts that the flag calls for.
    pub(super) fn encode(self, previous: u32, out: &mut Vec<u8>) {
        let mut rest = (self.doc - previous) << 1 | u32::from(self.in_head());
        while rest >= 0x80 {
            out.push(rest as u8 | 0x80);
            rest >>= 7;
        }
        out.push(rest as u8);
        if self.in_head() { out.extend_from_slice(&self.counts) } else { out.push(self.counts[BODY]) }
    }

    #[inline]
    fn decode(previous: u32, bytes: &mut &[u8]) -> Option<Self> {
        let (mut value, mut shift) = (0, 0);
        loop {
            let byte = *bytes.split_off_first()?;
            value |= u32::from(byte & 0x7f) << shift;
            shift += 7;
            if byte < 0x80 {
                break;
            }
        }
        let counts = if value & 1 == 1 {
            bytes.split_off(..FIELDS)?.try_into().ok()?
        } else {
            [0, 0, 0, *bytes.split_off_first()?]
        };
        Some(Self { doc: previous + (value >> 1), counts })
    }
}

/// What a builder has gathered. The entries are sorted by term.
#[derive(Default)]
pub(super) struct SegmentContents {
    pub rows: Vec<DocRow>,
    pub entries: Vec<TermEntry>,
    pub postings: Vec<u8>,
    pub record_ends: Vec<u32>,
    pub records: Vec<u8>,
    pub spellings: String,
}

impl SegmentContents {
    pub fn push_doc(&mut self, row: DocRow, record: &[u8]) {
        self.rows.push(row);
        self.records.extend_from_slice(record);
        self.record_ends.push(self.records.len() as u32);
    }

    /// Adds `term` to the dictionary, with the postings appended since the previous term.
    pub fn end_term(&mut self, term: Term) {
        let start = self.entries.last().map_or(0, |entry| entry.start + entry.length);
        self.entries.push(TermEntry { term: term.0, start, length: self.postings.len() as u32 - start });
    }

    pub fn pack(mut self, tag: u64, annex: &[u8]) -> Vec<u8> {
        let fences: Vec<u64> = self.entries.iter().step_by(BLOCK).map(|entry| entry.term).collect();
        self.record_ends.insert(0, 0);
        let sections = [
            bytemuck::cast_slice(&self.rows),
            bytemuck::cast_slice(&fences),
            bytemuck::cast_slice(&self.entries),
            &self.postings[..],
            bytemuck::cast_slice(&self.record_ends),
            &self.records,
            self.spellings.as_bytes(),
            annex,
        ];
        checksummed_file::pack(tag, &sections)
    }
}

/// A place in a [`Segment::list`]. A copy reads on from the same place.
#[derive(Debug, Clone)]
pub struct Postings<'a> {
    rest: &'a [u8],
    previous: u32,
}

impl<'a> Postings<'a> {
    pub fn new(list: &'a [u8]) -> Self {
        Self { rest: list, previous: 0 }
    }
}

impl Iterator for Postings<'_> {
    type Item = Posting;

    #[inline]
    fn next(&mut self) -> Option<Posting> {
        Posting::decode(self.previous, &mut self.rest).inspect(|posting| self.previous = posting.doc)
    }
}

pub struct Segment {
    store: ChecksummedFile,
    fences: Vec<u64>,
    pub(super) rows: Vec<DocRow>,
}

impl Segment {
    pub fn open(store: ChecksummedFile) -> Result<Self, Damaged> {
        Ok(Self { fences: store.all(FENCES)?, rows: store.all(ROWS)?, store })
    }

    pub fn rows(&self) -> &[DocRow] {
        &self.rows
    }

    /// Opens a segment with too many rows to load for each search. It is read directly, not through
    /// an [`super::SearchIndex`], and its rows through [`Self::read_rows`].
    pub fn open_without_rows(store: ChecksummedFile) -> Result<Self, Damaged> {
        Ok(Self { fences: store.all(FENCES)?, rows: Vec::new(), store })
    }

    pub fn read_rows(&self, docs: Range<usize>) -> Result<Vec<DocRow>, Damaged> {
        self.store.read(ROWS, docs)
    }

    /// What [`super::BulkBuilder::finish`] was given.
    pub fn annex<T: Pod>(&self) -> Result<Vec<T>, Damaged> {
        self.store.all(ANNEX)
    }

    /// The encoded postings of `term`, for [`Postings`] to read.
    pub fn list(&self, term: Term) -> Result<Vec<u8>, Damaged> {
        let Some(block) = self.fences.partition_point(|&first| first <= term.0).checked_sub(1) else {
            return Ok(Vec::new());
        };
        let end = self.store.count::<TermEntry>(ENTRIES).min((block + 1) * BLOCK);
        let entries: Vec<TermEntry> = self.store.read(ENTRIES, block * BLOCK..end)?;
        let Some(entry) = entries.iter().find(|entry| entry.term == term.0) else { return Ok(Vec::new()) };
        self.store.read(POSTINGS, entry.start as usize..(entry.start + entry.length) as usize)
    }

    pub fn record(&self, doc: usize) -> Result<Vec<u8>, Damaged> {
        let ends: Vec<u32> = self.store.read(RECORD_ENDS, doc..doc + 2)?;
        self.store.read(RECORDS, ends[0] as usize..ends[1] as usize)
    }

    /// The words of the heads, each followed by a line feed.
    pub(super) fn spellings(&self) -> Result<String, Damaged> {
        String::from_utf8(self.store.all(SPELLINGS)?).map_err(|_| Damaged)
    }
}
