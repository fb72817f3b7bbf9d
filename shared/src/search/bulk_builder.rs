//! Builds a segment from code and logs, by sorting all of its postings at the end.
//!
//! Most terms here are ids that occur once, so finding each one's list, as [`super::SegmentBuilder`] does,
//! would miss the CPU cache every time. Prose is left to that builder, which needs a third less memory.

use foldhash::HashMap;

use super::analysis::{self, Token};
use super::builder::token_key;
use super::identifiers::{self, WordPiece};
use super::segment::SegmentContents;
use super::{BODY, DocRow, FIELDS, Posting, Term};

const BUCKET_BITS: u32 = 10;

/// Builds one segment, of less than 4 GiB, from documents of a few KiB. It also indexes the parts of
/// [`identifiers`] and single CJK characters, but no spellings.
pub struct BulkBuilder {
    /// Postings, bucketed by the top bits of their term. Each bucket is in document order.
    buckets: Vec<Vec<(Term, Posting)>>,
    stems: HashMap<[u64; 2], Option<Term>>,
    contents: SegmentContents,
}

impl Default for BulkBuilder {
    fn default() -> Self {
        let (stems, contents) = Default::default();
        Self { buckets: vec![Vec::new(); 1 << BUCKET_BITS], stems, contents }
    }
}

impl BulkBuilder {
    /// As [`super::SegmentBuilder::add`], giving the document's row.
    pub fn add(&mut self, key: u64, fields: [&str; FIELDS], labels: &[Term], record: &[u8]) -> DocRow {
        let row = DocRow { key, lengths: std::array::from_fn(|field| self.add_field(field, fields[field])) };
        for &label in labels {
            self.count(label, BODY);
        }
        self.contents.push_doc(row, record);
        row
    }

    fn add_field(&mut self, field: usize, text: &str) -> u16 {
        let mut length = 0_usize;
        identifiers::pieces(text, |piece| match piece {
            WordPiece::Token(Token::Word(word)) | WordPiece::CamelPart(word) => {
                if let Some(term) = self.term(word) {
                    self.count(term, field);
                    length += 1;
                }
            }
            WordPiece::Token(Token::Cjk(run)) => {
                for pair in analysis::pairs(run) {
                    self.count(Term::cjk(pair), field);
                    length += 1;
                }
                for character in analysis::characters(run).filter(|character| character.len() < run.len()) {
                    self.count(Term::cjk(character), field);
                }
            }
            WordPiece::Joined(left, right) => self.count(Term::joined(left, right), field),
        });
        length.try_into().unwrap_or(u16::MAX)
    }

    fn term(&mut self, word: &str) -> Option<Term> {
        let key = token_key(word);
        self.stems.get(&key).copied().unwrap_or_else(|| {
            let term = Term::word(&analysis::fold(word));
            // Numbers and ids seldom repeat and are not stemmed, so caching them would only fill the map.
            if word.len() <= 3 || !word.bytes().any(|byte| byte.is_ascii_digit()) {
                self.stems.insert(key, term);
            }
            term
        })
    }

    /// Counts one occurrence. A document has fewer terms than there are buckets, so the search for its
    /// posting at the end of the bucket is short.
    #[inline]
    fn count(&mut self, term: Term, field: usize) {
        let doc = self.contents.rows.len() as u32;
        let bucket = &mut self.buckets[(term.0 >> (u64::BITS - BUCKET_BITS)) as usize];
        let mut of_this_doc = bucket.iter_mut().rev().take_while(|(_, posting)| posting.doc == doc);
        if let Some((_, posting)) = of_this_doc.find(|posting| posting.0 == term) {
            posting.frequencies[field] = posting.frequencies[field].saturating_add(1);
        } else {
            let frequencies = std::array::from_fn(|at| u8::from(at == field));
            bucket.push((term, Posting { doc, frequencies }));
        }
    }

    /// The segment's file. `doc_values` is stored for [`super::Segment::doc_values`].
    pub fn finish(mut self, tag: u64, doc_values: &[u8]) -> Vec<u8> {
        for mut bucket in self.buckets {
            bucket.sort_by_key(|posting| posting.0);
            for list in bucket.chunk_by(|left, right| left.0 == right.0) {
                let mut previous = 0;
                for (_, posting) in list {
                    posting.encode(previous, &mut self.contents.postings);
                    previous = posting.doc;
                }
                self.contents.end_term(list[0].0);
            }
        }
        self.contents.pack(tag, doc_values)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::super::checksummed_file::ChecksummedFile;
    use super::super::{Segment, SegmentBuilder};
    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { cases: 32, rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]
        #[test]
        fn plain_text_gets_the_same_lists_from_both_builders(docs in prop::collection::vec("(the |[xy1 ]|视频字 ){0,20}", 1..30)) {
            let (mut plain, mut bulk) = (SegmentBuilder::default(), BulkBuilder::default());
            for doc in &docs {
                plain.add(0, ["", "", "", doc], &[], b"");
                bulk.add(0, ["", "", "", doc], &[], b"");
            }
            let open = |bytes| Segment::open(ChecksummedFile::in_memory(bytes, 1).unwrap()).unwrap();
            let (plain, bulk) = (open(plain.finish(1)), open(bulk.finish(1, &[])));
            for term in analysis::terms(&docs.join(" ")) {
                prop_assert_eq!(plain.encoded_postings(term), bulk.encoded_postings(term));
            }
        }
    }
}
