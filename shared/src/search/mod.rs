//! Keyword search over documents with four fields, in English and Chinese.
//!
//! A [`SegmentBuilder`] turns documents into an immutable [`Segment`], which a [`SegmentCache`] keeps on
//! disk. A [`SearchIndex`] reads several segments as one, and [`Scores`] ranks it with BM25F. A search
//! verifies each block that it reads, so a damaged file gives a [`Damaged`] error and never a wrong answer.
//! Statistics count only live documents, so no score depends on how the index is split into segments.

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
mod simplified;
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

/// A document has three short fields, called its head, and a body. Typos are corrected only to head words.
pub const FIELDS: usize = 4;
pub const BODY: usize = FIELDS - 1;
