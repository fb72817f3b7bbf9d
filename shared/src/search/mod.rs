//! Keyword search over documents with four fields, in English and Chinese.
//!
//! A [`SegmentBuilder`] turns documents into an immutable [`Segment`]. An [`SearchIndex`] is some segments less
//! the documents that were since removed, and [`Scores`] ranks it with BM25F. A search reads only
//! the pages it needs and checks each, so a damaged file is a [`Damaged`] error, never a wrong answer.
//! Statistics count live documents alone: how an index was cut into segments changes no score.

pub mod analysis;
mod builder;
mod bulk_builder;
pub mod checksummed_file;
pub mod identifiers;
mod index;
mod merge_policy;
mod rank;
mod segment;
mod segment_cache;
pub mod spelling;

pub use analysis::Term;
pub use builder::SegmentBuilder;
pub use bulk_builder::BulkBuilder;
pub use checksummed_file::Damaged;
pub use index::SearchIndex;
pub use merge_policy::{MergePolicy, SegmentSize};
pub use rank::{Alternative, Bm25f, Concept, Scores};
pub use segment::{DocRow, Posting, Postings, Segment};
pub use segment_cache::{SegmentCache, SegmentId, rebuild_if_damaged};

/// Three short fields, the head, then the body. Only the head is searched for near spellings.
pub const FIELDS: usize = 4;
pub const BODY: usize = FIELDS - 1;
