//! The kinds of meeting, and what each calls its steps.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum MeetingKind {
    #[default]
    Brainstorm,
    Debate,
}

impl MeetingKind {
    pub fn word(self) -> &'static str {
        match self {
            Self::Brainstorm => "brainstorm",
            Self::Debate => "debate",
        }
    }

    /// `Round 2` or `Cycle 2`.
    pub fn step_name(self, step: u32) -> String {
        format!("{} {step}", if self == Self::Debate { "Cycle" } else { "Round" })
    }
}
