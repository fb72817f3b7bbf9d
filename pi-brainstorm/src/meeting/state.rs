//! A meeting's state: what was fixed at its start, and the fold of all that has happened since.

use chat::ChatUsage;
use serde::{Deserialize, Serialize};

use super::attachment::Attachment;
use super::position_groups::PositionGroups;
use super::quotes::Quote;
use super::stance::Stance;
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
    Turn(Box<Turn>),
    /// A round or cycle begins, or begins again because nobody answered.
    Open {
        step: u32,
    },
    /// The talking is over, and the conclusion is next.
    Close {
        reason: StopReason,
    },
    /// A run ended.
    Stop {
        reason: StopReason,
    },
    /// A debate may spend this much from here on.
    Budget {
        budget: Budget,
    },
    /// So many tokens were handed to Pi's main conversation.
    Told {
        tokens: usize,
    },
}

impl JournalEvent {
    /// Why the meeting stands still after this, or that it does not; `None` if this changes neither.
    pub fn stopped(&self) -> Option<Option<StopReason>> {
        match self {
            Self::Stop { reason } => Some(Some(*reason)),
            // Feedback that a kill left unanswered still says where the meeting stood.
            Self::Turn(turn) if turn.role == TurnRole::Feedback => None,
            Self::Turn(_) | Self::Open { .. } | Self::Close { .. } => Some(None),
            Self::Budget { .. } | Self::Told { .. } => None,
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum TurnRole {
    #[default]
    Seat,
    Summary,
    /// The facilitator says which of a debate's positions are one answer.
    Comparison,
    Conclusion,
    Feedback,
}

/// Something said, or a seat's failure to say it.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Turn {
    /// The round or cycle, from 1. Feedback has the last one that was complete.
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
    /// Groups of positions that the facilitator found to be one answer.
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

    /// This in one line, marked if it is cut off or not in the form that was asked for.
    pub fn summary(&self) -> String {
        // Small models begin by copying the tags around the record.
        let first_line = self
            .text
            .lines()
            .find(|line| !line.starts_with(['#', '<']) && line.contains(char::is_alphanumeric));
        let gist = self.stance.position.as_deref().or(first_line).unwrap_or(&self.text);
        let headings =
            self.text.lines().filter(|line| line.starts_with('#') || line.starts_with("**")).count();
        let mark = match self.role {
            _ if self.cut_off.is_some() => "[cut off] ",
            TurnRole::Seat if self.stance.position.is_none() => "[no position stated] ",
            TurnRole::Summary | TurnRole::Conclusion if headings < 2 => "[free form] ",
            _ => "",
        };
        format!("{mark}{}", shared::text::one_line(gist.trim_start_matches(['-', ' ']), 200))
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
    /// Never stored: it is how a meeting reads whose process died.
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
    /// The status of a meeting that stands still for this reason, or for none.
    pub fn of(stop: Option<StopReason>) -> Self {
        stop.map_or(Self::Running, StopReason::status)
    }
}

impl StopReason {
    pub fn status(self) -> MeetingStatus {
        match self {
            Self::AwaitingFeedback => MeetingStatus::Paused,
            Self::Aborted | Self::NoAnswers | Self::Interrupted => MeetingStatus::Stopped,
            _ => MeetingStatus::Concluded,
        }
    }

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
    pub camps: PositionGroups,
    pub step: u32,
    /// How many turns there were when this step was last opened.
    pub opened_at: usize,
    /// How many turns there were when a new conclusion was last called for.
    closed_at: usize,
    pub closing: Option<StopReason>,
    /// Whether the user asked for the conclusion after the meeting had closed, and so beyond its budget.
    pub insisted: bool,
    pub stopped: Option<StopReason>,
    /// What a debate may spend after the step `budget_after`.
    pub budget: Budget,
    pub budget_after: u32,
    pub told: usize,
}

impl MeetingState {
    pub fn new(setup: MeetingSetup) -> Self {
        Self { budget: setup.budget, setup, step: 1, ..Self::default() }
    }

    pub fn apply(&mut self, event: JournalEvent) {
        self.stopped = event.stopped().unwrap_or(self.stopped);
        match event {
            JournalEvent::Turn(turn) => {
                self.camps.hear(&turn.stance);
                if matches!(turn.role, TurnRole::Comparison | TurnRole::Conclusion) && turn.answered() {
                    self.camps.join(&turn.same);
                }
                self.turns.push(*turn);
            }
            JournalEvent::Open { step } => {
                (self.step, self.opened_at, self.closing) = (step, self.turns.len(), None);
            }
            JournalEvent::Close { reason } => {
                // A conclusion stands unless the user has spoken since.
                if !self.since_feedback().any(|turn| turn.role == TurnRole::Conclusion && turn.answered()) {
                    self.closed_at = self.turns.len();
                }
                (self.insisted, self.closing) = (self.closing.is_some(), Some(reason));
            }
            JournalEvent::Stop { .. } => {}
            JournalEvent::Budget { budget } => (self.budget, self.budget_after) = (budget, self.completed()),
            JournalEvent::Told { tokens } => self.told = self.told.saturating_add(tokens),
        }
    }

    /// The answers that seats gave in `step`.
    pub fn answers(&self, step: u32) -> impl Iterator<Item = &Turn> {
        self.turns
            .iter()
            .filter(move |turn| turn.role == TurnRole::Seat && turn.step == step && turn.answered())
    }

    /// Everything that one seat answered, oldest first.
    pub fn answers_of(&self, seat: usize) -> impl DoubleEndedIterator<Item = &Turn> + Clone {
        self.turns
            .iter()
            .filter(move |turn| turn.role == TurnRole::Seat && turn.seat == Some(seat) && turn.answered())
    }

    /// What the turns cost that `counts` picks.
    pub fn spent(&self, counts: impl Fn(&Turn) -> bool) -> ChatUsage {
        self.turns
            .iter()
            .filter(|turn| counts(turn))
            .fold(ChatUsage::default(), |sum, turn| sum.plus(turn.usage))
    }

    /// A number that the turns share whose positions are one answer.
    pub fn camp(&self, turn: &Turn) -> Option<usize> {
        self.camps.of(turn.stance.position.as_ref()?)
    }

    /// The positions that the facilitator has yet to compare: of each seat, the first and the last two.
    pub fn to_compare(&self) -> Vec<&str> {
        let telling = |seat| {
            let stated = self.answers_of(seat).filter_map(|turn| turn.stance.position.as_deref());
            stated.clone().take(1).chain(stated.rev().take(2))
        };
        let positions = self.camps.distinct((0..self.setup.seats.len()).flat_map(telling));
        if self.camps.unsorted && positions.len() > 1 { positions } else { Vec::new() }
    }

    /// The turns that came after all of the user's feedback, newest first.
    pub fn since_feedback(&self) -> impl Iterator<Item = &Turn> {
        self.turns.iter().rev().take_while(|turn| turn.role != TurnRole::Feedback)
    }

    /// The turns of one role since the present step was opened, or for a conclusion, closed.
    pub fn current(&self, role: TurnRole) -> impl Iterator<Item = &Turn> {
        let from =
            if role == TurnRole::Conclusion { self.opened_at.max(self.closed_at) } else { self.opened_at };
        self.turns[from..].iter().filter(move |turn| turn.role == role)
    }

    /// The seats that have not been heard in the present step.
    pub fn unheard(&self) -> Vec<usize> {
        let heard = |seat| {
            self.current(TurnRole::Seat).chain(self.answers(self.step)).any(|turn| turn.seat == Some(seat))
        };
        (0..self.setup.seats.len()).filter(|&seat| !heard(seat)).collect()
    }

    /// The last step in which every seat was heard and some answered.
    pub fn completed(&self) -> u32 {
        self.step - u32::from(!self.unheard().is_empty() || self.answers(self.step).next().is_none())
    }

    /// The facilitator's text of one kind for the present step, if there is one.
    pub fn facilitated(&self, role: TurnRole) -> Option<&Turn> {
        self.current(role).find(|turn| turn.answered())
    }

    /// `Round 2` or `Cycle 2`.
    pub fn step_name(&self, step: u32) -> String {
        self.setup.kind.step_name(step)
    }

    pub fn seat_name(&self, seat: Option<usize>) -> &str {
        seat.map_or(USER, |seat| &self.setup.seats[seat].display_name)
    }

    /// Whom a turn's entry is by. The runner names the speaker; no model does.
    pub fn speaker(&self, turn: &Turn) -> &str {
        if matches!(turn.role, TurnRole::Seat | TurnRole::Feedback) {
            self.seat_name(turn.seat)
        } else {
            FACILITATOR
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

    /// `items` in an order that follows from the meeting's seed and `salt`.
    pub fn shuffled<T>(&self, mut items: Vec<T>, salt: u64) -> Vec<T> {
        fastrand::Rng::with_seed(u64::from(self.setup.seed) << 32 | salt).shuffle(&mut items);
        items
    }

    /// What a seat is called in front of the others: `Peer C`. The letters are the same for every
    /// reader, so that one peer's remark about another stays true, and say nothing of the roster.
    pub fn peer(&self, seat: usize) -> String {
        format!("Peer {}", self.shuffled(('A'..='Z').take(self.setup.seats.len()).collect(), 0)[seat])
    }
}
