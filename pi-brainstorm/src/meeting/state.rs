//! A meeting's state: its setup, with each event of its journal applied in turn.

use chat::ChatUsage;

use super::journal::{JournalEvent, Turn, TurnRole};
use super::position_groups::PositionGroups;
use super::setup::MeetingSetup;
use super::status::StopReason;
use crate::config::Budget;
use crate::record::{FACILITATOR, MeetingKind, USER};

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
    /// What the meeting may still spend. Its cycles count from the step `budget_after`.
    pub budget: Budget,
    pub budget_after: u32,
    /// How many turns there were when the budget was set. Only later ones count towards it.
    pub budget_set_at: usize,
    /// How many seats must answer in each step.
    pub quorum: usize,
    /// The steps that were opened by feedback on a conclusion. A debate has none, since it simply goes on.
    pub follow_ups: Vec<u32>,
    pub short_conclusion_tokens: usize,
}

impl MeetingState {
    pub fn new(setup: MeetingSetup) -> Self {
        let quorum = setup.quorum.unwrap_or(setup.seats.len() / 2 + 1);
        Self { budget: setup.budget, quorum, setup, step: 1, ..Self::default() }
    }

    pub fn apply(&mut self, event: JournalEvent) {
        self.stopped = event.stopped().unwrap_or(self.stopped);
        match event {
            JournalEvent::Turn(turn) => {
                self.groups.add(&turn.stance);
                if matches!(turn.role, TurnRole::Comparison | TurnRole::Conclusion)
                    && turn.answered()
                    && !turn.ungrouped
                {
                    self.groups.join(&turn.same);
                }
                self.turns.push(*turn);
            }
            JournalEvent::Open { step } => {
                let after_feedback = self.turns.last().is_some_and(|turn| turn.role == TurnRole::Feedback);
                let is_discussion = self.setup.kind != MeetingKind::Debate && !self.reviews_in(step);
                if self.closing.is_some() && after_feedback && is_discussion {
                    self.follow_ups.push(step);
                }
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
            JournalEvent::Budget { budget } => {
                (self.budget, self.budget_after, self.budget_set_at) =
                    (budget, self.completed(), self.turns.len());
            }
            JournalEvent::Quorum { seats } => self.quorum = seats,
            JournalEvent::ShortConclusionSent { tokens } => {
                self.short_conclusion_tokens = self.short_conclusion_tokens.saturating_add(tokens);
            }
        }
    }

    /// Whether `step` is the reading of a part of a change. Any later step of a review is a follow-up.
    pub fn reviews_in(&self, step: u32) -> bool {
        self.setup.review.is_some() && step <= self.setup.rounds
    }

    /// The step after which a meeting other than a debate concludes.
    pub fn last_step(&self) -> u32 {
        self.follow_ups.last().copied().unwrap_or(self.setup.rounds)
    }

    /// The last step that has been opened. Only a review that fills its gaps goes back to an earlier one.
    pub fn furthest_step(&self) -> u32 {
        self.turns.iter().map(|turn| turn.step).fold(self.step, u32::max)
    }

    /// The step in which the present question was put. Positions from before it answer another question.
    pub fn question_step(&self) -> u32 {
        self.follow_ups.last().copied().unwrap_or(1)
    }

    /// The choices that seats vote on in `step`. A follow-up may ask anything, so it has none.
    pub fn options_in(&self, step: u32) -> &[String] {
        if self.follow_ups.contains(&step) { &[] } else { &self.setup.options }
    }

    /// The answers that seats gave in `step`.
    pub fn answers(&self, step: u32) -> impl Iterator<Item = &Turn> {
        self.turns.iter().filter(move |turn| turn.is_seat_answer() && turn.step == step)
    }

    /// Everything that one seat answered, oldest first.
    pub fn answers_of(&self, seat: usize) -> impl DoubleEndedIterator<Item = &Turn> + Clone {
        self.turns.iter().filter(move |turn| turn.is_seat_answer() && turn.seat == Some(seat))
    }

    /// Each seat's last answer, up to `step`, to the question that was open then.
    pub fn standing_answers(&self, step: u32) -> impl Iterator<Item = &Turn> {
        let asked = self.follow_ups.iter().copied().rfind(|&follow_up| follow_up <= step).unwrap_or(1);
        (0..self.setup.seats.len())
            .filter_map(move |seat| self.answers_of(seat).rfind(|turn| (asked..=step).contains(&turn.step)))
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
    /// Votes on fixed options need no comparing.
    pub fn to_compare(&self) -> Vec<&str> {
        let first_and_latest = |seat| {
            let answers = self.answers_of(seat).filter(|turn| turn.step >= self.question_step());
            let stated = answers.filter_map(|turn| turn.stance.position.as_deref());
            stated.clone().take(1).chain(stated.rev().take(2))
        };
        let positions = self.groups.distinct((0..self.setup.seats.len()).flat_map(first_and_latest));
        let is_due =
            self.groups.has_new_wording && positions.len() > 1 && self.options_in(self.step).is_empty();
        if is_due { positions } else { Vec::new() }
    }

    /// The positions that come with the facilitator's task in `role`.
    pub fn compared_in(&self, role: TurnRole) -> Vec<&str> {
        if role == TurnRole::Summary { Vec::new() } else { self.to_compare() }
    }

    /// Whether this is the user's last feedback, and seats have answered it.
    pub fn has_answered(&self, feedback: &str) -> bool {
        let last = self.turns.iter().rfind(|turn| turn.role == TurnRole::Feedback);
        last.is_some_and(|turn| turn.text == feedback.trim())
            && self.since_feedback().any(Turn::is_seat_answer)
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

    /// `Round 2`, `Cycle 2` or `Part 2`; or `Follow-up 1`.
    pub fn step_name(&self, step: u32) -> String {
        match self.follow_ups.iter().position(|&follow_up| follow_up == step) {
            Some(earlier) => format!("Follow-up {}", earlier + 1),
            None => self.setup.kind.step_name(step),
        }
    }

    pub fn seat_name(&self, seat: Option<usize>) -> &str {
        seat.map_or(USER, |seat| &self.setup.member(seat).display_name)
    }

    /// The speaker of a turn's entry. It comes from the state, so a model cannot speak as another.
    pub fn speaker(&self, turn: &Turn) -> &str {
        match turn.role {
            TurnRole::Seat | TurnRole::Check | TurnRole::Feedback => self.seat_name(turn.seat),
            _ => FACILITATOR,
        }
    }

    pub fn phase(&self, role: TurnRole, step: u32) -> String {
        match role {
            TurnRole::Seat => self.step_name(step),
            TurnRole::Summary => format!("Summary of {}", self.step_name(step)),
            TurnRole::Comparison => format!("Comparison after {}", self.step_name(step)),
            TurnRole::Merge => format!("Duplicates in {}", self.step_name(step)),
            TurnRole::Check => format!("Check of {}", self.step_name(step)),
            TurnRole::Conclusion => "Conclusion".into(),
            TurnRole::Feedback if self.setup.kind == MeetingKind::Debate || step == 0 => "Feedback".into(),
            TurnRole::Feedback => format!("Feedback after {}", self.step_name(step)),
        }
    }
}
