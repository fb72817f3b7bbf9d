//! Turns what `resume` asks for into events of the journal, after which the meeting runs like any other.

use anyhow::{Result, ensure};
use shared::Problem;

use super::Meeting;
use super::journal::{JournalEvent, Turn, TurnRole};
use super::next_step::{self, NextStep};
use super::status::{MeetingStatus, StopReason};
use crate::config::Budget;
use crate::record::MeetingKind;
use crate::review::finding;

const LONGEST_FEEDBACK: usize = 100_000;

#[derive(Debug, Default)]
pub struct ResumeOptions {
    pub feedback: Option<String>,
    pub conclude: bool,
    pub budget: Option<Budget>,
    pub quorum: Option<usize>,
}

impl Meeting {
    /// Applies `options` to the state, and gives whether there is anything to run. Nothing is stored before
    /// [`Self::run`], so the user can still decline its cost.
    pub fn prepare(&mut self, options: &ResumeOptions) -> Result<bool> {
        let state = &self.state;
        let (stopped, step, completed) = (state.stopped, state.step, state.completed());
        let (is_debate, is_review) = (state.setup.kind == MeetingKind::Debate, state.reviews_in(step));
        let concluded = stopped.filter(|&reason| MeetingStatus::of(Some(reason)) == MeetingStatus::Concluded);
        let has_more = |reason: StopReason| {
            let has_gaps =
                is_review && (1..=step).any(|part| finding::unreadable(state, part).next().is_some());
            let is_extended = is_debate && (options.budget.is_some() || reason == StopReason::User);
            options.feedback.is_some() || reason.is_budget() || has_gaps || is_extended
        };
        let reopens = !options.conclude && concluded.is_some_and(has_more);
        let has_result = is_review || state.facilitator_turn(TurnRole::Conclusion).is_some();
        if concluded.is_some() && has_result && !reopens && options.feedback.is_none() {
            return Ok(false);
        }
        if let Some(seats) = options.quorum {
            self.stage(JournalEvent::Quorum { seats })?;
        }
        if let Some(text) = &options.feedback {
            self.stage_feedback(text)?;
        }
        if options.conclude || (concluded.is_some() && !reopens) {
            let nothing = Problem::new("usage", "there is nothing to conclude from yet");
            ensure!(completed > 0, nothing.hint("resume without --conclude"));
            self.stage(JournalEvent::Close { reason: self.state.closing.unwrap_or(StopReason::User) })?;
            return Ok(true);
        }
        let next = next_step::next(&self.state);
        let lacks_answers = matches!(next, NextStep::Finish(StopReason::NoAnswers | StopReason::NoQuorum));
        let may_go_on = completed == step && !lacks_answers && (is_debate || next == NextStep::AskUser);
        let continues = reopens
            || (options.feedback.is_some() && may_go_on)
            || stopped == Some(StopReason::AwaitingFeedback);
        let had_ended = self.state.closing.is_some() || matches!(next, NextStep::Close(_));
        if options.budget.is_some() || (continues && had_ended) {
            self.stage(JournalEvent::Budget { budget: options.budget.unwrap_or(self.state.budget) })?;
        }
        if continues {
            // A review goes through its parts again, and makes only the calls that are missing.
            let fills_gaps = is_review && (options.feedback.is_none() || step < self.state.setup.rounds);
            self.stage(JournalEvent::Open { step: if fills_gaps { 1 } else { completed + 1 } })?;
        } else if lacks_answers {
            self.stage(JournalEvent::Open { step })?;
        }
        Ok(true)
    }

    pub(super) fn stage_feedback(&mut self, text: &str) -> Result<()> {
        let (text, step) = (text.trim(), self.state.completed());
        let too_long = Problem::new("tooLarge", "the feedback is longer than 100 kB").hint("shorten it");
        ensure!(text.len() <= LONGEST_FEEDBACK, too_long);
        // Running the same command again after a kill must not add the feedback twice.
        let is_duplicate =
            |turn: &Turn| turn.role == TurnRole::Feedback && turn.step == step && turn.text == text;
        if text.is_empty() || self.state.turns.iter().any(is_duplicate) {
            return Ok(());
        }
        self.stage(JournalEvent::Turn(Turn::new(step, TurnRole::Feedback, None, text.into()).into()))
    }
}
