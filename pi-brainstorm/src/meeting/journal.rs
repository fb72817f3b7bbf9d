//! The lines of `journal.jsonl`: all that has happened in a meeting since its start.

use chat::ChatUsage;
use chat::fit::ShortenedPart;
use serde::{Deserialize, Serialize};
use shared::text::count;

use super::position_parser::Stance;
use super::quote_check::Quote;
use super::status::StopReason;
use crate::config::Budget;
use crate::review::finding::{FindingId, RaisedFinding, Verdict};

#[derive(Debug, Serialize, Deserialize)]
#[serde(tag = "event", rename_all = "camelCase")]
pub enum JournalEvent {
    /// A model answered or failed, or the user gave feedback.
    Turn(Box<Turn>),
    /// A round, a cycle or a part of a review begins, or begins again because too few answered.
    Open { step: u32 },
    /// The discussion is over, and the conclusion is next.
    Close { reason: StopReason },
    /// A run ended.
    Stop { reason: StopReason },
    /// Sets a new budget for the rest of the meeting.
    Budget { budget: Budget },
    /// Sets how many seats must answer from now on.
    Quorum { seats: usize },
    /// A short conclusion of this many tokens was sent to Pi's main conversation.
    #[serde(rename = "told")]
    ShortConclusionSent { tokens: usize },
}

impl JournalEvent {
    /// The meeting's stop reason after this event: `Some(None)` if it is running, `None` if nothing changes.
    pub fn stopped(&self) -> Option<Option<StopReason>> {
        match self {
            Self::Stop { reason } => Some(Some(*reason)),
            // Feedback alone does not restart a meeting, in case a kill comes right after it.
            Self::Turn(turn) if turn.role == TurnRole::Feedback => None,
            Self::Turn(_) | Self::Open { .. } | Self::Close { .. } => Some(None),
            Self::Budget { .. } | Self::Quorum { .. } | Self::ShortConclusionSent { .. } => None,
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum TurnRole {
    #[default]
    Seat,
    Summary,
    /// The facilitator says which of a debate's positions give the same answer.
    Comparison,
    Conclusion,
    Feedback,
    /// The facilitator says which of a review's findings are duplicates.
    Merge,
    /// A seat tries to refute the findings that it did not raise.
    Check,
}

impl TurnRole {
    /// Whether a seat speaks in this role, rather than the facilitator or the user.
    pub fn argues(self) -> bool {
        matches!(self, Self::Seat | Self::Check)
    }
}

/// A model's answer, its failure to answer, or the user's feedback.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Turn {
    /// The round, cycle or part of a review, from 1. For feedback, it is the last complete one.
    pub step: u32,
    pub role: TurnRole,
    /// The member whose model was asked, counted from 0; none for feedback.
    pub seat: Option<usize>,
    pub timestamp: String,
    /// The entry's body.
    pub text: String,
    /// The facilitator's text as it came, before quotes were checked and peers named.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub raw: Option<String>,
    /// Why there is no answer.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub absent: Option<String>,
    /// Why the answer ends early.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cut_off: Option<String>,
    /// Why an answer in a review does not count.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unreadable: Option<String>,
    /// The attachments that did not fit the model's window.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub shortened: Vec<ShortenedPart>,
    #[serde(default)]
    pub stance: Stance,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub quotes: Vec<Quote>,
    /// Groups of positions that the facilitator judged to be the same answer.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub same: Vec<Vec<String>>,
    /// The positions that the facilitator was given to compare.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub compared: Vec<String>,
    /// Whether its reply failed to say which of them are the same.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub ungrouped: bool,
    /// What a seat found in a review; `None` in any other turn.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub findings: Option<Vec<RaisedFinding>>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub duplicates: Vec<Vec<FindingId>>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub verdicts: Vec<Verdict>,
    pub model: Option<String>,
    #[serde(default)]
    pub usage: ChatUsage,
    /// The id of its entry, found again in the index whenever the meeting is opened.
    #[serde(skip)]
    pub entry: Option<String>,
}

impl Turn {
    pub fn new(step: u32, role: TurnRole, seat: Option<usize>, text: String) -> Self {
        Self { step, role, seat, text, timestamp: shared::clock::now(), ..Self::default() }
    }

    pub fn answered(&self) -> bool {
        self.absent.is_none()
    }

    /// Why this turn counts for nothing, if it does.
    pub fn failure(&self) -> Option<&str> {
        self.absent.as_deref().or(self.unreadable.as_deref())
    }

    pub fn is_seat_answer(&self) -> bool {
        self.role == TurnRole::Seat && self.failure().is_none()
    }

    /// A one-line summary, marked if the answer is cut off or not in the requested format.
    pub fn summary(&self) -> String {
        match (&self.findings, self.role) {
            _ if self.unreadable.is_some() => return "[unreadable]".into(),
            (Some(findings), _) => return count(findings.len(), "finding"),
            (_, TurnRole::Check) => return format!("{} checked", count(self.verdicts.len(), "finding")),
            _ => {}
        }
        // Small models begin by copying the tags around the record.
        let is_prose = |line: &&str| !line.starts_with(['#', '<']) && line.contains(char::is_alphanumeric);
        let first_line = self.text.lines().find(is_prose);
        let headline = self.stance.position.as_deref().or(first_line).unwrap_or(&self.text);
        let headings =
            self.text.lines().filter(|line| line.starts_with('#') || line.starts_with("**")).count();
        let mark = match self.role {
            _ if self.cut_off.is_some() => "[cut off] ",
            TurnRole::Seat if self.stance.position.is_none() => "[no position stated] ",
            TurnRole::Summary | TurnRole::Conclusion if headings < 2 => "[free form] ",
            _ => "",
        };
        format!("{mark}{}", shared::text::one_line(headline.trim_start_matches(['-', ' ']), 200))
    }
}
