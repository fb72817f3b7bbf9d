//! Several segments read as one index, without their tombstoned (deleted) documents.

use std::cell::{OnceCell, RefCell};
use std::rc::Rc;

use foldhash::HashMap;

use super::{Damaged, DocRow, FIELDS, Posting, Postings, Segment, Term};

/// Documents are numbered consecutively through the segments, in the order that the segments were pushed.
#[derive(Default)]
pub struct SearchIndex {
    segments: Vec<Segment>,
    /// The number of each segment's first document.
    first_docs: Vec<u32>,
    rows: Vec<DocRow>,
    live: Vec<bool>,
    live_count: usize,
    total_lengths: [u64; FIELDS],
    postings: RefCell<HashMap<Term, Rc<Vec<Posting>>>>,
    spellings: OnceCell<Result<Vec<String>, Damaged>>,
}

impl SearchIndex {
    /// `tombstones` are the numbers, within `segment`, of the documents that have been deleted.
    pub fn push(&mut self, mut segment: Segment, tombstones: &[u32]) {
        let (first, rows) = (self.rows.len(), std::mem::take(&mut segment.rows));
        self.live.resize(first + rows.len(), true);
        for &doc in tombstones {
            self.live[first + doc as usize] = false;
        }
        for (row, _) in rows.iter().zip(&self.live[first..]).filter(|(_, live)| **live) {
            self.live_count += 1;
            for (total, length) in self.total_lengths.iter_mut().zip(row.lengths) {
                *total += u64::from(length);
            }
        }
        self.rows.extend(rows);
        self.first_docs.push(first as u32);
        self.segments.push(segment);
        self.postings.take();
        self.spellings.take();
    }

    /// How many documents are live.
    pub fn count(&self) -> usize {
        self.live_count
    }

    /// The live documents.
    pub fn docs(&self) -> impl Iterator<Item = u32> {
        (0..).zip(&self.live).filter_map(|(doc, &live)| live.then_some(doc))
    }

    /// A row for each document number, tombstoned ones included.
    pub fn rows(&self) -> &[DocRow] {
        &self.rows
    }

    pub(super) fn average_lengths(&self) -> [f32; FIELDS] {
        self.total_lengths.map(|total| (total as f32 / self.live_count.max(1) as f32).max(1.0))
    }

    /// The postings of `term` in live documents, in document order.
    pub fn postings(&self, term: Term) -> Result<Rc<Vec<Posting>>, Damaged> {
        if let Some(cached) = self.postings.borrow().get(&term) {
            return Ok(cached.clone());
        }
        let mut postings = Vec::new();
        for (segment, first) in self.segments.iter().zip(&self.first_docs) {
            let list = segment.encoded_postings(term)?;
            let renumbered =
                Postings::new(&list).map(|posting| Posting { doc: first + posting.doc, ..posting });
            postings.extend(renumbered.filter(|posting| self.live[posting.doc as usize]));
        }
        let postings = Rc::new(postings);
        // A query looks its rare terms up more than once. Caching long lists too would cost much memory.
        if postings.len() < 2048 {
            self.postings.borrow_mut().insert(term, postings.clone());
        }
        Ok(postings)
    }

    /// The value that was stored for each document number.
    pub fn doc_values<T: bytemuck::Pod>(&self) -> Result<Vec<T>, Damaged> {
        let ends = self.first_docs.iter().skip(1).map(|&first| first as usize).chain([self.rows.len()]);
        let counts = self.first_docs.iter().zip(ends).map(|(&first, end)| end - first as usize);
        let values = self.segments.iter().zip(counts).map(|(segment, count)| segment.doc_values(0..count));
        Ok(values.collect::<Result<Vec<_>, _>>()?.concat())
    }

    /// The record that a document was added with.
    pub fn record(&self, doc: u32) -> Result<Vec<u8>, Damaged> {
        let segment = self.first_docs.partition_point(|&first| first <= doc) - 1;
        self.segments[segment].record((doc - self.first_docs[segment]) as usize)
    }

    /// The words of all heads. A word may repeat, or be only in tombstoned documents.
    pub(super) fn spellings(&self) -> Result<impl Iterator<Item = &str>, Damaged> {
        let lists = self.spellings.get_or_init(|| self.segments.iter().map(Segment::spellings).collect());
        Ok(lists.as_ref().map_err(|_| Damaged)?.iter().flat_map(|list| list.split_terminator('\n')))
    }
}
