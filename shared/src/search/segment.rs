//! An immutable set of indexed documents, and its layout in a [`ChecksummedFile`].

use std::ops::Range;

use bytemuck::{Pod, Zeroable};

use super::checksummed_file::{self, ChecksummedFile};
use super::{BODY, Damaged, FIELDS, Term};

// The sections, in the order that they are packed.
const ROWS: usize = 0;
const GROUP_STARTS: usize = 1;
const DICTIONARY: usize = 2;
const POSTINGS: usize = 3;
const RECORD_ENDS: usize = 4;
const RECORDS: usize = 5;
const SPELLINGS: usize = 6;
const DOC_VALUES: usize = 7;

/// The dictionary is sorted by term. A lookup reads one group of it, found by the groups' first terms.
const TERMS_PER_GROUP: usize = 128;

/// A document's key and field lengths, which ranking needs for every match.
#[derive(Debug, Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct DocRow {
    /// A number of the caller's choice, such as a hash of the document's content.
    pub key: u64,
    /// The number of terms in each field.
    pub lengths: [u16; FIELDS],
}

/// An entry of the dictionary: a term, and the byte range of its postings.
#[derive(Debug, Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct TermEntry {
    pub term: u64,
    pub start: u32,
    pub length: u32,
}

/// A term's frequency in each field of one document.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Posting {
    pub doc: u32,
    pub frequencies: [u8; FIELDS],
}

impl Posting {
    pub fn in_head(self) -> bool {
        self.frequencies[..BODY] != [0; BODY]
    }

    /// Appends a varint of the gap since document `previous` and an in-head bit, then the frequencies: all
    /// four if that bit is set, or else only the body's.
    pub(super) fn encode(self, previous: u32, out: &mut Vec<u8>) {
        let mut rest = (self.doc - previous) << 1 | u32::from(self.in_head());
        while rest >= 0x80 {
            out.push(rest as u8 | 0x80);
            rest >>= 7;
        }
        out.push(rest as u8);
        if self.in_head() {
            out.extend_from_slice(&self.frequencies);
        } else {
            out.push(self.frequencies[BODY]);
        }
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
        let frequencies = if value & 1 == 1 {
            bytes.split_off(..FIELDS)?.try_into().ok()?
        } else {
            [0, 0, 0, *bytes.split_off_first()?]
        };
        Some(Self { doc: previous + (value >> 1), frequencies })
    }
}

/// A segment under construction. Terms must be added in ascending order.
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

    pub fn pack(mut self, tag: u64, doc_values: &[u8]) -> Vec<u8> {
        let group_starts: Vec<u64> =
            self.entries.iter().step_by(TERMS_PER_GROUP).map(|entry| entry.term).collect();
        self.record_ends.insert(0, 0);
        let sections = [
            bytemuck::cast_slice(&self.rows),
            bytemuck::cast_slice(&group_starts),
            bytemuck::cast_slice(&self.entries),
            &self.postings[..],
            bytemuck::cast_slice(&self.record_ends),
            &self.records,
            self.spellings.as_bytes(),
            doc_values,
        ];
        checksummed_file::pack(tag, &sections)
    }
}

/// Decodes a [`Segment::encoded_postings`] list. A clone continues from the same posting.
#[derive(Debug, Clone)]
pub struct Postings<'a> {
    rest: &'a [u8],
    previous: u32,
}

impl<'a> Postings<'a> {
    pub fn new(list: &'a [u8]) -> Self {
        Self { rest: list, previous: 0 }
    }

    /// Takes the next posting only if its document comes before `doc`.
    #[inline]
    pub fn next_before(&mut self, doc: u32) -> Option<Posting> {
        let mut ahead = self.clone();
        ahead.next().filter(|posting| posting.doc < doc).inspect(|_| *self = ahead)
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
    file: ChecksummedFile,
    group_starts: Vec<u64>,
    pub(super) rows: Vec<DocRow>,
}

impl Segment {
    pub fn open(file: ChecksummedFile) -> Result<Self, Damaged> {
        Ok(Self { group_starts: file.all(GROUP_STARTS)?, rows: file.all(ROWS)?, file })
    }

    pub fn rows(&self) -> &[DocRow] {
        &self.rows
    }

    /// Opens a segment that has too many rows to load for each search. It cannot join a
    /// [`super::SearchIndex`], and its rows come from [`Self::read_rows`].
    pub fn open_without_rows(file: ChecksummedFile) -> Result<Self, Damaged> {
        Ok(Self { group_starts: file.all(GROUP_STARTS)?, rows: Vec::new(), file })
    }

    pub fn read_rows(&self, docs: Range<usize>) -> Result<Vec<DocRow>, Damaged> {
        self.file.read(ROWS, docs)
    }

    /// The value for each of `docs` that its builder was given.
    pub fn doc_values<T: Pod>(&self, docs: Range<usize>) -> Result<Vec<T>, Damaged> {
        self.file.read(DOC_VALUES, docs)
    }

    /// The number of the dictionary's group that would hold `term`, unless it sorts before them all.
    fn group_of(&self, term: Term) -> Option<usize> {
        self.group_starts.partition_point(|&first| first <= term.0).checked_sub(1)
    }

    fn group(&self, term: Term) -> Result<Vec<TermEntry>, Damaged> {
        let Some(group) = self.group_of(term) else { return Ok(Vec::new()) };
        let end = self.file.count::<TermEntry>(DICTIONARY).min((group + 1) * TERMS_PER_GROUP);
        self.file.read(DICTIONARY, group * TERMS_PER_GROUP..end)
    }

    /// The encoded postings of `term`, for [`Postings`] to read.
    pub fn encoded_postings(&self, term: Term) -> Result<Vec<u8>, Damaged> {
        let entries = self.group(term)?;
        let Some(entry) = entries.iter().find(|entry| entry.term == term.0) else { return Ok(Vec::new()) };
        self.file.read(POSTINGS, entry.start as usize..(entry.start + entry.length) as usize)
    }

    /// Those of the sorted `terms` that some document has.
    pub fn known_terms(&self, terms: &[Term]) -> Result<Vec<Term>, Damaged> {
        let mut known = Vec::new();
        for terms in terms.chunk_by(|left, right| self.group_of(*left) == self.group_of(*right)) {
            let entries = self.group(terms[0])?;
            known.extend(
                terms.iter().filter(|term| entries.binary_search_by_key(&term.0, |it| it.term).is_ok()),
            );
        }
        Ok(known)
    }

    pub fn record(&self, doc: usize) -> Result<Vec<u8>, Damaged> {
        let ends: Vec<u32> = self.file.read(RECORD_ENDS, doc..doc + 2)?;
        self.file.read(RECORDS, ends[0] as usize..ends[1] as usize)
    }

    /// The words of the heads, each followed by a line feed.
    pub(super) fn spellings(&self) -> Result<String, Damaged> {
        String::from_utf8(self.file.all(SPELLINGS)?).map_err(|_| Damaged)
    }
}
