//! Documents to the bytes of a segment.

use foldhash::HashMap;
use xxhash_rust::xxh3::xxh3_128;

use super::analysis::{self, Token};
use super::segment::SegmentContents;
use super::{BODY, DocRow, FIELDS, Posting, Term, spelling};

/// The list of a stop word, or of a word whose spelling is not kept.
const NONE: u32 = u32::MAX;

/// A term's postings so far.
struct PostingList {
    term: Term,
    last_doc: u32,
    bytes: Vec<u8>,
}

/// Builds one segment, of less than 4 GiB: [`SegmentBuilder::size`] tells when to start the next.
#[derive(Default)]
pub struct SegmentBuilder {
    lists: Vec<PostingList>,
    list_of_term: HashMap<Term, u32>,
    /// Tokens as written, so that each is folded and stemmed once.
    list_of_token: HashMap<[u64; 2], u32>,
    list_of_spelling: HashMap<[u64; 2], u32>,
    /// The current document's counts by list, and the lists that it has touched.
    counts: Vec<[u8; FIELDS]>,
    touched: Vec<u32>,
    contents: SegmentContents,
    size: usize,
}

/// A token as a number: its own bytes when they fit, which is cheaper to compare than a string.
pub(super) fn packed(token: &str) -> [u64; 2] {
    let bytes = token.as_bytes();
    let word = |bytes: &[u8]| u64::from_le_bytes(bytes[..8].try_into().expect("eight bytes"));
    let half = |bytes: &[u8]| u64::from(u32::from_le_bytes(bytes[..4].try_into().expect("four bytes")));
    match bytes.len() {
        n @ 0..4 => [bytes.iter().fold(0, |all, &byte| all << 8 | u64::from(byte)), n as u64],
        n @ 4..8 => [half(bytes) | half(&bytes[n - 4..]) << 32, n as u64],
        n @ 8..16 => [word(bytes), word(&bytes[n - 8..]) & !0xff | n as u64],
        _ => bytemuck::cast(xxh3_128(bytes)),
    }
}

impl SegmentBuilder {
    /// Adds a document and gives its number. `record` comes back whole from [`super::SearchIndex::record`].
    pub fn add(&mut self, key: u64, fields: [&str; FIELDS], labels: &[Term], record: &[u8]) -> u32 {
        let lengths = std::array::from_fn(|field| self.add_field(field, fields[field]));
        for &label in labels {
            let list = self.list(label);
            self.count(list, BODY);
        }
        let doc = self.contents.rows.len() as u32;
        self.size += self.touched.len() * 3 + record.len();
        for at in self.touched.drain(..) {
            let list = &mut self.lists[at as usize];
            Posting { doc, counts: std::mem::take(&mut self.counts[at as usize]) }
                .encode(list.last_doc, &mut list.bytes);
            list.last_doc = doc;
        }
        self.contents.push_doc(DocRow { key, lengths }, record);
        doc
    }

    /// Roughly the bytes of memory in use.
    pub fn size(&self) -> usize {
        self.size + self.lists.len() * 128
    }

    fn add_field(&mut self, field: usize, text: &str) -> u16 {
        let mut length = 0_usize;
        for token in analysis::tokens(text) {
            match token {
                Token::Word(word) => {
                    let list = self.token_list(word, || Term::word(&analysis::fold(word)));
                    length += usize::from(list != NONE);
                    self.count(list, field);
                    if field != BODY && list != NONE {
                        let list = self.spelling_list(word);
                        self.count(list, field);
                    }
                }
                Token::Cjk(run) => {
                    length += self.add_literals(analysis::pairs(run), field);
                    // A query of one character can then find it inside a longer run.
                    if field != BODY && run.chars().nth(1).is_some() {
                        self.add_literals(analysis::characters(run), field);
                    }
                }
            }
        }
        length.try_into().unwrap_or(u16::MAX)
    }

    fn add_literals<'a>(&mut self, literals: impl Iterator<Item = &'a str>, field: usize) -> usize {
        literals.fold(0, |added, literal| {
            let list = self.token_list(literal, || Some(Term::literal(literal)));
            self.count(list, field);
            added + 1
        })
    }

    fn token_list(&mut self, token: &str, term: impl FnOnce() -> Option<Term>) -> u32 {
        let key = packed(token);
        self.list_of_token.get(&key).copied().unwrap_or_else(|| {
            let list = term().map_or(NONE, |term| self.list(term));
            self.list_of_token.insert(key, list);
            list
        })
    }

    fn spelling_list(&mut self, word: &str) -> u32 {
        let key = packed(word);
        self.list_of_spelling.get(&key).copied().unwrap_or_else(|| {
            let (folded, lists) = (analysis::fold(word), self.lists.len());
            let list = if spelling::is_kept(&folded) { self.list(Term::spelling(&folded)) } else { NONE };
            if self.lists.len() > lists {
                self.contents.spellings.extend([&folded, "\n"]);
            }
            self.list_of_spelling.insert(key, list);
            list
        })
    }

    fn list(&mut self, term: Term) -> u32 {
        *self.list_of_term.entry(term).or_insert_with(|| {
            self.lists.push(PostingList { term, last_doc: 0, bytes: Vec::new() });
            self.counts.push([0; FIELDS]);
            self.lists.len() as u32 - 1
        })
    }

    fn count(&mut self, list: u32, field: usize) {
        if let Some(counts) = self.counts.get_mut(list as usize) {
            if *counts == [0; FIELDS] {
                self.touched.push(list);
            }
            counts[field] = counts[field].saturating_add(1);
        }
    }

    /// The segment's file, to be opened with the same `tag`.
    pub fn finish(mut self, tag: u64) -> Vec<u8> {
        self.lists.sort_unstable_by_key(|list| list.term);
        self.contents.postings.reserve(self.lists.iter().map(|list| list.bytes.len()).sum());
        self.contents.entries.reserve(self.lists.len());
        for list in self.lists {
            self.contents.postings.extend(list.bytes);
            self.contents.end_term(list.term);
        }
        self.contents.pack(tag, &[])
    }
}
