//! The kinds of meeting, and what each calls its steps.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum MeetingKind {
    #[default]
    Brainstorm,
    Debate,
    Ask,
    Review,
}

impl MeetingKind {
    pub fn word(self) -> &'static str {
        match self {
            Self::Brainstorm => "brainstorm",
            Self::Debate => "debate",
            Self::Ask => "ask",
            Self::Review => "review",
        }
    }

    /// `Round 2`, `Cycle 2`, or in a review `Part 2`.
    pub fn step_name(self, step: u32) -> String {
        let noun = match self {
            Self::Brainstorm | Self::Ask => "Round",
            Self::Debate => "Cycle",
            Self::Review => "Part",
        };
        format!("{noun} {step}")
    }
}
