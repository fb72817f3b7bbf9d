//! Several segments read as one, without the documents that were removed.

use std::cell::{OnceCell, RefCell};
use std::rc::Rc;

use foldhash::HashMap;

use super::{Damaged, DocRow, FIELDS, Posting, Postings, Segment, Term};

/// Documents are numbered through the segments in the order that those were pushed.
#[derive(Default)]
pub struct SearchIndex {
    segments: Vec<Segment>,
    /// The number of each segment's first document.
    firsts: Vec<u32>,
    rows: Vec<DocRow>,
    live: Vec<bool>,
    live_count: usize,
    total_lengths: [u64; FIELDS],
    postings: RefCell<HashMap<Term, Rc<Vec<Posting>>>>,
    spellings: OnceCell<Result<Vec<String>, Damaged>>,
}

impl SearchIndex {
    /// Adds a segment, less its `removed` documents, and gives the number of its first.
    pub fn push(&mut self, mut segment: Segment, removed: &[u32]) {
        let (first, rows) = (self.rows.len(), std::mem::take(&mut segment.rows));
        self.live.resize(first + rows.len(), true);
        for &doc in removed {
            self.live[first + doc as usize] = false;
        }
        for (row, _) in rows.iter().zip(&self.live[first..]).filter(|(_, live)| **live) {
            self.live_count += 1;
            for (total, length) in self.total_lengths.iter_mut().zip(row.lengths) {
                *total += u64::from(length);
            }
        }
        self.rows.extend(rows);
        self.firsts.push(first as u32);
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

    /// A row for each document number, removed ones included.
    pub fn rows(&self) -> &[DocRow] {
        &self.rows
    }

    pub(super) fn average_lengths(&self) -> [f32; FIELDS] {
        self.total_lengths.map(|total| (total as f32 / self.live_count.max(1) as f32).max(1.0))
    }

    /// The live documents that hold `term`, in order.
    pub fn postings(&self, term: Term) -> Result<Rc<Vec<Posting>>, Damaged> {
        if let Some(known) = self.postings.borrow().get(&term) {
            return Ok(known.clone());
        }
        let mut all = Vec::new();
        for (segment, first) in self.segments.iter().zip(&self.firsts) {
            let list = segment.list(term)?;
            let renumbered =
                Postings::new(&list).map(|posting| Posting { doc: first + posting.doc, ..posting });
            all.extend(renumbered.filter(|posting| self.live[posting.doc as usize]));
        }
        let all = Rc::new(all);
        // A query is planned from its rare terms, then scored. Common ones are read again, not held.
        if all.len() < 2048 {
            self.postings.borrow_mut().insert(term, all.clone());
        }
        Ok(all)
    }

    /// The record that a document was added with.
    pub fn record(&self, doc: u32) -> Result<Vec<u8>, Damaged> {
        let segment = self.firsts.partition_point(|&first| first <= doc) - 1;
        self.segments[segment].record((doc - self.firsts[segment]) as usize)
    }

    /// The words of all heads, with repeats, and with some that only removed documents had.
    pub(super) fn spellings(&self) -> Result<impl Iterator<Item = &str>, Damaged> {
        let lists = self.spellings.get_or_init(|| self.segments.iter().map(Segment::spellings).collect());
        Ok(lists.as_ref().map_err(|_| Damaged)?.iter().flat_map(|list| list.split_terminator('\n')))
    }
}
