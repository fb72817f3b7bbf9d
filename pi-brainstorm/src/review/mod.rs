//! A code review: a meeting whose steps are the parts of a change.
//!
//! [`git`] or stdin gives a diff, [`diff`] parses it, and [`parts`] splits it to fit the seats. In each part the
//! seats read blind, the facilitator names duplicates, and each seat checks the findings of the others. Code then
//! makes the [`report`] and decides the gate.

pub mod diff;
mod exclusions;
pub mod finding;
pub mod git;
pub mod github;
mod listing;
pub mod parts;
mod place;
pub(crate) mod prompt;
pub mod reply;
pub mod report;
pub mod sarif;

use serde::{Deserialize, Serialize};

use self::finding::Severity;

/// The part of `meeting.json` that only a review has.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ReviewSetup {
    /// Every line of a reply that code acts on carries this word. It is random, so the change cannot contain it,
    /// and text that a seat quotes from there counts for nothing.
    pub mark: String,
    /// The files in each part.
    pub parts: Vec<Vec<String>>,
    /// The files that are in no part.
    pub skipped: Vec<SkippedFile>,
    pub fail_on: Option<Severity>,
}

/// A changed file that was not reviewed.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct SkippedFile {
    pub file: String,
    pub reason: String,
    /// Whether it may hold code, so that a gate must not pass without it.
    pub is_source: bool,
}

impl ReviewSetup {
    /// Whether a stored meeting has as many steps and texts as parts.
    pub(crate) fn has_parts(&self, steps: u32, texts: usize) -> bool {
        self.parts.len() == texts && texts == steps as usize
    }
}
