//! Builds a segment from prose, keeping a compressed posting list for each term as documents are added.

use foldhash::HashMap;
use xxhash_rust::xxh3::xxh3_128;

use super::analysis::{self, Token};
use super::segment::SegmentContents;
use super::{BODY, DocRow, FIELDS, Posting, Term, spelling};

/// The list number of a stop word, and of a spelling that typos are not corrected to.
const NO_LIST: u32 = u32::MAX;

/// A term's postings so far, already encoded.
struct PostingList {
    term: Term,
    last_doc: u32,
    bytes: Vec<u8>,
}

/// A segment must stay below 4 GiB. [`SegmentBuilder::size`] tells the caller when to start the next.
#[derive(Default)]
pub struct SegmentBuilder {
    lists: Vec<PostingList>,
    list_of_term: HashMap<Term, u32>,
    /// Keyed by the token as written, so that each distinct token is folded and stemmed only once.
    list_of_token: HashMap<[u64; 2], u32>,
    list_of_spelling: HashMap<[u64; 2], u32>,
    /// The current document's term frequencies by list number, and the lists where they are not zero.
    frequencies: Vec<[u8; FIELDS]>,
    touched: Vec<u32>,
    contents: SegmentContents,
    doc_values: Vec<u8>,
    size: usize,
}

/// A token as a map key: its own bytes if they fit, or else a hash. It compares faster than a string.
pub(super) fn token_key(token: &str) -> [u64; 2] {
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
    /// Adds a document and returns its number. `labels` are terms to look it up by, and `record` is stored
    /// for [`super::SearchIndex::record`].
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
            Posting { doc, frequencies: std::mem::take(&mut self.frequencies[at as usize]) }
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
                    length += usize::from(list != NO_LIST);
                    self.count(list, field);
                    if field != BODY && list != NO_LIST {
                        let list = self.spelling_list(word);
                        self.count(list, field);
                    }
                }
                Token::Cjk(run) => {
                    length += self.add_cjk(analysis::pairs(run), field);
                    // Single characters are indexed too, so that a one-character query finds a longer run.
                    if field != BODY && run.chars().nth(1).is_some() {
                        self.add_cjk(analysis::characters(run), field);
                    }
                }
            }
        }
        length.try_into().unwrap_or(u16::MAX)
    }

    fn add_cjk<'a>(&mut self, literals: impl Iterator<Item = &'a str>, field: usize) -> usize {
        literals.fold(0, |added, literal| {
            let list = self.token_list(literal, || Some(Term::cjk(literal)));
            self.count(list, field);
            added + 1
        })
    }

    fn token_list(&mut self, token: &str, term: impl FnOnce() -> Option<Term>) -> u32 {
        let key = token_key(token);
        self.list_of_token.get(&key).copied().unwrap_or_else(|| {
            let list = term().map_or(NO_LIST, |term| self.list(term));
            self.list_of_token.insert(key, list);
            list
        })
    }

    fn spelling_list(&mut self, word: &str) -> u32 {
        let key = token_key(word);
        self.list_of_spelling.get(&key).copied().unwrap_or_else(|| {
            let (folded, lists) = (analysis::fold(word), self.lists.len());
            let list =
                if spelling::is_correctable(&folded) { self.list(Term::spelling(&folded)) } else { NO_LIST };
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
            self.frequencies.push([0; FIELDS]);
            self.lists.len() as u32 - 1
        })
    }

    fn count(&mut self, list: u32, field: usize) {
        if let Some(frequencies) = self.frequencies.get_mut(list as usize) {
            if *frequencies == [0; FIELDS] {
                self.touched.push(list);
            }
            frequencies[field] = frequencies[field].saturating_add(1);
        }
    }

    /// Stores a value that [`super::SearchIndex::doc_values`] reads. Give one for each document, or none at all.
    pub fn add_doc_value(&mut self, value: impl bytemuck::Pod) {
        self.doc_values.extend(bytemuck::bytes_of(&value));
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
        self.contents.pack(tag, &self.doc_values)
    }
}
