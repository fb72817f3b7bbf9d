//! A meeting's state: its setup, with each event of its journal applied in turn.

use chat::ChatUsage;
use serde::{Deserialize, Serialize};

use super::attachment::Attachment;
use super::position_groups::PositionGroups;
use super::position_parser::Stance;
use super::quote_check::Quote;
use crate::config::{Budget, Participant};
use crate::record::{FACILITATOR, MeetingKind, USER};

pub const VERSION: u32 = 1;
pub const ROUNDS: u32 = 3;

/// `meeting.json`: what is fixed at the start.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct MeetingSetup {
    pub version: u32,
    pub kind: MeetingKind,
    pub topic: String,
    /// Decides the peers' letters and every reading order.
    pub seed: u32,
    pub seats: Vec<Participant>,
    /// The seat that also writes the summaries, counted from 0.
    pub facilitator: usize,
    pub budget: Budget,
    pub attachments: Vec<Attachment>,
}

/// A line of `journal.jsonl`.
#[derive(Debug, Serialize, Deserialize)]
#[serde(tag = "event", rename_all = "camelCase")]
pub enum JournalEvent {
    /// A model answered or failed, or the user gave feedback.
    Turn(Box<Turn>),
    /// A round or cycle begins, or begins again because nobody answered.
    Open { step: u32 },
    /// The discussion is over, and the conclusion is next.
    Close { reason: StopReason },
    /// A run ended.
    Stop { reason: StopReason },
    /// Sets a new budget for the rest of a debate.
    Budget { budget: Budget },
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
            Self::Budget { .. } | Self::ShortConclusionSent { .. } => None,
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
}

/// A model's answer, its failure to answer, or the user's feedback.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Turn {
    /// The round or cycle, from 1. For feedback, it is the last complete one.
    pub step: u32,
    pub role: TurnRole,
    /// The seat whose model was asked, counted from 0; none for feedback.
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
    #[serde(default)]
    pub stance: Stance,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub quotes: Vec<Quote>,
    /// Groups of positions that the facilitator judged to be the same answer.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub same: Vec<Vec<String>>,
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

    pub fn is_seat_answer(&self) -> bool {
        self.role == TurnRole::Seat && self.answered()
    }

    /// A one-line summary, marked if the answer is cut off or not in the requested format.
    pub fn summary(&self) -> String {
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

/// Why a meeting is not running.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum StopReason {
    AwaitingFeedback,
    Completed,
    Converged,
    Stalemate,
    CycleBudget,
    TokenBudget,
    CostBudget,
    User,
    Aborted,
    NoAnswers,
    /// The process died. This is inferred, and never stored.
    Interrupted,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum MeetingStatus {
    Running,
    Paused,
    Stopped,
    Concluded,
}

impl MeetingStatus {
    pub fn of(stop: Option<StopReason>) -> Self {
        match stop {
            None => Self::Running,
            Some(StopReason::AwaitingFeedback) => Self::Paused,
            Some(StopReason::Aborted | StopReason::NoAnswers | StopReason::Interrupted) => Self::Stopped,
            Some(_) => Self::Concluded,
        }
    }
}

impl StopReason {
    pub fn is_budget(self) -> bool {
        matches!(self, Self::CycleBudget | Self::TokenBudget | Self::CostBudget)
    }

    pub fn explain(self) -> &'static str {
        match self {
            Self::AwaitingFeedback => "it waits for your feedback",
            Self::Completed => "all three rounds were held",
            Self::Converged => "every seat holds the same position",
            Self::Stalemate => "the seats differ, and none has moved for two cycles",
            Self::CycleBudget => "the budget of cycles was used up before the positions converged",
            Self::TokenBudget => "another cycle would exceed the budget of tokens",
            Self::CostBudget => "another cycle would exceed the budget of cost",
            Self::User => "you asked for the conclusion",
            Self::Aborted => "it was aborted",
            Self::NoAnswers => "no seat answered",
            Self::Interrupted => "its process was killed",
        }
    }
}

#[derive(Debug, Default)]
pub struct MeetingState {
    pub setup: MeetingSetup,
    pub turns: Vec<Turn>,
    pub groups: PositionGroups,
    pub step: u32,
    /// How many turns there were when this step was last opened.
    pub opened_at: usize,
    /// How many turns there were when a new conclusion was last called for.
    closed_at: usize,
    pub closing: Option<StopReason>,
    /// Whether the user asked for the conclusion after the meeting had closed, which overrides the budget.
    pub conclude_over_budget: bool,
    pub stopped: Option<StopReason>,
    /// What a debate may spend after the step `budget_after`.
    pub budget: Budget,
    pub budget_after: u32,
    pub short_conclusion_tokens: usize,
}

impl MeetingState {
    pub fn new(setup: MeetingSetup) -> Self {
        Self { budget: setup.budget, setup, step: 1, ..Self::default() }
    }

    pub fn apply(&mut self, event: JournalEvent) {
        self.stopped = event.stopped().unwrap_or(self.stopped);
        match event {
            JournalEvent::Turn(turn) => {
                self.groups.add(&turn.stance);
                if matches!(turn.role, TurnRole::Comparison | TurnRole::Conclusion) && turn.answered() {
                    self.groups.join(&turn.same);
                }
                self.turns.push(*turn);
            }
            JournalEvent::Open { step } => {
                (self.step, self.opened_at, self.closing) = (step, self.turns.len(), None);
            }
            JournalEvent::Close { reason } => {
                // An existing conclusion is reused, unless the user has given feedback since.
                if !self.since_feedback().any(|turn| turn.role == TurnRole::Conclusion && turn.answered()) {
                    self.closed_at = self.turns.len();
                }
                (self.conclude_over_budget, self.closing) = (self.closing.is_some(), Some(reason));
            }
            JournalEvent::Stop { .. } => {}
            JournalEvent::Budget { budget } => (self.budget, self.budget_after) = (budget, self.completed()),
            JournalEvent::ShortConclusionSent { tokens } => {
                self.short_conclusion_tokens = self.short_conclusion_tokens.saturating_add(tokens);
            }
        }
    }

    /// The answers that seats gave in `step`.
    pub fn answers(&self, step: u32) -> impl Iterator<Item = &Turn> {
        self.turns.iter().filter(move |turn| turn.is_seat_answer() && turn.step == step)
    }

    /// Everything that one seat answered, oldest first.
    pub fn answers_of(&self, seat: usize) -> impl DoubleEndedIterator<Item = &Turn> + Clone {
        self.turns.iter().filter(move |turn| turn.is_seat_answer() && turn.seat == Some(seat))
    }

    /// The total usage of the turns that `counts` selects.
    pub fn spent(&self, counts: impl Fn(&Turn) -> bool) -> ChatUsage {
        let counted = self.turns.iter().filter(|turn| counts(turn));
        counted.map(|turn| turn.usage).fold(ChatUsage::default(), ChatUsage::plus)
    }

    /// The position group of a turn, if it states a position.
    pub fn group(&self, turn: &Turn) -> Option<usize> {
        self.groups.of(turn.stance.position.as_ref()?)
    }

    /// The positions that the facilitator has yet to compare: of each seat, the first and the last two.
    pub fn to_compare(&self) -> Vec<&str> {
        let first_and_latest = |seat| {
            let stated = self.answers_of(seat).filter_map(|turn| turn.stance.position.as_deref());
            stated.clone().take(1).chain(stated.rev().take(2))
        };
        let positions = self.groups.distinct((0..self.setup.seats.len()).flat_map(first_and_latest));
        if self.groups.has_new_wording && positions.len() > 1 { positions } else { Vec::new() }
    }

    /// The turns that came after all of the user's feedback, newest first.
    pub fn since_feedback(&self) -> impl Iterator<Item = &Turn> {
        self.turns.iter().rev().take_while(|turn| turn.role != TurnRole::Feedback)
    }

    /// The turns of one role since the present step was opened. A conclusion counts only if it also came
    /// after the meeting was last closed.
    pub fn current(&self, role: TurnRole) -> impl Iterator<Item = &Turn> {
        let from =
            if role == TurnRole::Conclusion { self.opened_at.max(self.closed_at) } else { self.opened_at };
        self.turns[from..].iter().filter(move |turn| turn.role == role)
    }

    /// The seats that have neither answered nor failed in the present step.
    pub fn pending_seats(&self) -> Vec<usize> {
        let heard = |seat| {
            self.current(TurnRole::Seat).chain(self.answers(self.step)).any(|turn| turn.seat == Some(seat))
        };
        (0..self.setup.seats.len()).filter(|&seat| !heard(seat)).collect()
    }

    /// The last step in which no seat is pending and at least one answered.
    pub fn completed(&self) -> u32 {
        self.step - u32::from(!self.pending_seats().is_empty() || self.answers(self.step).next().is_none())
    }

    /// The facilitator's text of one kind for the present step, if there is one.
    pub fn facilitator_turn(&self, role: TurnRole) -> Option<&Turn> {
        self.current(role).find(|turn| turn.answered())
    }

    /// `Round 2` or `Cycle 2`.
    pub fn step_name(&self, step: u32) -> String {
        self.setup.kind.step_name(step)
    }

    pub fn seat_name(&self, seat: Option<usize>) -> &str {
        seat.map_or(USER, |seat| &self.setup.seats[seat].display_name)
    }

    /// The speaker of a turn's entry. It comes from the state, so a model cannot speak as another.
    pub fn speaker(&self, turn: &Turn) -> &str {
        match turn.role {
            TurnRole::Seat | TurnRole::Feedback => self.seat_name(turn.seat),
            _ => FACILITATOR,
        }
    }

    pub fn phase(&self, role: TurnRole, step: u32) -> String {
        match role {
            TurnRole::Seat => self.step_name(step),
            TurnRole::Summary => format!("Summary of {}", self.step_name(step)),
            TurnRole::Comparison => format!("Comparison after {}", self.step_name(step)),
            TurnRole::Conclusion => "Conclusion".into(),
            TurnRole::Feedback if self.setup.kind == MeetingKind::Debate || step == 0 => "Feedback".into(),
            TurnRole::Feedback => format!("Feedback after {}", self.step_name(step)),
        }
    }
}
