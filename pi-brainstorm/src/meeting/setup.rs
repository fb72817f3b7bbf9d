//! `meeting.json`: what is fixed when a meeting starts.

use serde::{Deserialize, Serialize};

use super::attachment::Attachment;
use crate::config::{Budget, Participant};
use crate::record::MeetingKind;
use crate::review::ReviewSetup;

pub const VERSION: u32 = 2;
pub const DEFAULT_ROUNDS: u32 = 3;

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct MeetingSetup {
    pub version: u32,
    pub kind: MeetingKind,
    pub topic: String,
    /// Decides the peers' letters and every reading order.
    pub seed: u32,
    pub seats: Vec<Participant>,
    /// The one of the [`Self::members`] that writes the summaries, counted from 0.
    pub facilitator: usize,
    /// A facilitator that has no seat, and so does not argue.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub separate_facilitator: Option<Participant>,
    /// The rounds of a brainstorm, or the parts of a review. A debate has a budget of cycles instead.
    #[serde(default = "default_rounds", skip_serializing_if = "is_default_rounds")]
    pub rounds: u32,
    /// The choices that the seats vote on; empty for an open question.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub options: Vec<String>,
    /// How many seats must answer in each step, if not more than half.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub quorum: Option<usize>,
    pub budget: Budget,
    /// In a review, these are the parts of the change.
    pub attachments: Vec<Attachment>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub review: Option<ReviewSetup>,
}

fn default_rounds() -> u32 {
    DEFAULT_ROUNDS
}

#[expect(clippy::trivially_copy_pass_by_ref, reason = "serde passes a reference")]
fn is_default_rounds(rounds: &u32) -> bool {
    *rounds == DEFAULT_ROUNDS
}

impl MeetingSetup {
    /// The seats, and then a separate facilitator. A turn names its model by its place here.
    pub fn members(&self) -> impl Iterator<Item = &Participant> {
        self.seats.iter().chain(&self.separate_facilitator)
    }

    pub fn member(&self, index: usize) -> &Participant {
        self.members().nth(index).expect("a turn of an unknown member is never loaded")
    }
}
