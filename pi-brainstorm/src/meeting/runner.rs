//! Carries out the plan: asks the seats, stores what they say, and turns to the user at checkpoints.

use std::sync::Arc;
use std::sync::mpsc;

use anyhow::Result;
use chat::{ChatFailure, ChatReply, ChatUsage, Remedy};
use shared::{Observer, Places, Problem, process};

use super::plan::{self, NextStep};
use super::state::{JournalEvent, MeetingStatus, StopReason, Turn, TurnRole};
use super::{CONCLUSION, Meeting, prompt, reply, report};
use crate::config::Budget;
use crate::record::MeetingKind;
use crate::seat::Seat;

const LONGEST_FEEDBACK: usize = 100_000;

/// Whoever the meeting is held for: a terminal, a script or Pi.
pub trait Host: Observer {
    /// The name and status of each seat that is asked in `phase`.
    fn waiting(&self, phase: &str, seats: &[(&str, &str)]);
    fn entry(&self, card: &Card);
    /// `overview` is the facilitator's summary of the step, or its positions.
    fn decide(&self, finished: &str, next: &str, overview: &str) -> Decision;
}

/// An entry as it is announced.
pub struct Card<'a> {
    pub id: &'a str,
    pub speaker: &'a str,
    pub phase: String,
    pub summary: String,
    pub role: TurnRole,
    pub text: &'a str,
}

#[derive(Debug, PartialEq)]
pub enum Decision {
    Continue,
    Feedback(String),
    /// Continue, and ask no more.
    RunThrough,
    Conclude,
    Pause,
}

/// What the user asks of a run.
#[derive(Debug, Default)]
pub struct RunOptions {
    pub auto: bool,
    pub feedback: Option<String>,
    pub conclude: bool,
    /// A new budget for a debate.
    pub budget: Option<Budget>,
}

enum RunnerMessage {
    Answer(usize, Result<ChatReply, ChatFailure>, ChatUsage),
    Retrying(usize, String),
    Interrupt,
}

impl Meeting {
    /// Whether running this meeting with `wishes` would do anything. If not, no seat is needed.
    pub fn has_more(&self, wishes: &RunOptions) -> Result<bool, Problem> {
        if self.concluded().is_none() {
            return Ok(true);
        }
        if self.state.setup.kind == MeetingKind::Brainstorm && wishes.feedback.is_some() {
            let conclusion = self.record.path().join(CONCLUSION);
            return Err(Problem::new(
                "concluded",
                "this brainstorm is over, so nobody would read the feedback",
            )
            .hint(format!("start another, with --attach {}", conclusion.display())));
        }
        Ok(wishes.feedback.is_some()
            || self.reopens(wishes)
            || self.state.facilitated(TurnRole::Conclusion).is_none())
    }

    fn concluded(&self) -> Option<StopReason> {
        self.state.stopped.filter(|reason| reason.status() == MeetingStatus::Concluded)
    }

    /// Whether this is a concluded debate that is to have more cycles.
    fn reopens(&self, wishes: &RunOptions) -> bool {
        let steered = wishes.feedback.is_some() || wishes.budget.is_some();
        self.state.setup.kind == MeetingKind::Debate
            && !wishes.conclude
            && self
                .concluded()
                .is_some_and(|reason| steered || reason.is_budget() || reason == StopReason::User)
    }

    /// Runs until the meeting is concluded, paused or stopped.
    pub fn run(
        &mut self,
        seats: Vec<Seat>,
        mut wishes: RunOptions,
        places: &Places,
        host: &dyn Host,
    ) -> Result<()> {
        let seats: Vec<Arc<Seat>> = seats.into_iter().map(Arc::new).collect();
        self.take_up(&wishes)?;
        let reason = loop {
            match plan::next(&self.state) {
                NextStep::Ask(role, asked) if !self.ask(role, &asked, &seats, places, host)? => {
                    break StopReason::Aborted;
                }
                NextStep::Ask(..) => {}
                NextStep::Close(reason) => self.log(JournalEvent::Close { reason })?,
                NextStep::Finish(reason) => break reason,
                NextStep::Checkpoint => {
                    let step = self.state.step;
                    if !wishes.auto {
                        self.announce_all(host)?;
                        self.log(JournalEvent::Stop { reason: StopReason::AwaitingFeedback })?;
                        let (finished, next) = (self.state.step_name(step), self.state.step_name(step + 1));
                        match host.decide(&finished, &next, &report::overview(&self.state)) {
                            Decision::Continue => {}
                            Decision::Feedback(text) => self.add_feedback(&text)?,
                            Decision::RunThrough => wishes.auto = true,
                            Decision::Pause => return Ok(()),
                            Decision::Conclude => {
                                self.log(JournalEvent::Close { reason: StopReason::User })?;
                                continue;
                            }
                        }
                    }
                    self.log(JournalEvent::Open { step: step + 1 })?;
                }
            }
        };
        self.announce_all(host)?;
        if reason.status() == MeetingStatus::Concluded {
            let report = report::MeetingReport::new(&self.record, &self.state, Some(reason));
            self.record.put(CONCLUSION, |out| {
                out.write_all(shared::text::printable(&report.markdown()).as_bytes())
            })?;
        }
        self.log(JournalEvent::Stop { reason })
    }

    /// Acts on what a `resume` asks, before the plan takes over.
    fn take_up(&mut self, wishes: &RunOptions) -> Result<()> {
        let (stopped, is_debate) = (self.state.stopped, self.state.setup.kind == MeetingKind::Debate);
        if let Some(text) = &wishes.feedback {
            self.add_feedback(text)?;
        }
        let (step, completed) = (self.state.step, self.state.completed());
        let reopens = self.reopens(wishes);
        if wishes.conclude || (self.concluded().is_some() && !reopens) {
            if completed == 0 {
                return Err(Problem::new("usage", "there is nothing to conclude from yet")
                    .hint("resume without --conclude")
                    .into());
            }
            return self.log(JournalEvent::Close { reason: self.state.closing.unwrap_or(StopReason::User) });
        }
        let next = plan::next(&self.state);
        let steered =
            wishes.feedback.is_some() && completed == step && (is_debate || next == NextStep::Checkpoint);
        let goes_on = steered || reopens || stopped == Some(StopReason::AwaitingFeedback);
        let renewed = goes_on && (self.state.closing.is_some() || matches!(next, NextStep::Close(_)));
        if wishes.budget.is_some() || renewed {
            self.log(JournalEvent::Budget { budget: wishes.budget.unwrap_or(self.state.budget) })?;
        }
        match next {
            _ if goes_on => self.log(JournalEvent::Open { step: completed + 1 }),
            NextStep::Finish(StopReason::NoAnswers) => self.log(JournalEvent::Open { step }),
            _ => Ok(()),
        }
    }

    fn add_feedback(&mut self, text: &str) -> Result<()> {
        let (text, step) = (text.trim(), self.state.completed());
        if text.len() > LONGEST_FEEDBACK {
            return Err(Problem::new("tooLarge", "the feedback is longer than 100 kB")
                .hint("shorten it")
                .into());
        }
        // The same command, run again after a kill, says nothing new.
        let is_it = |turn: &Turn| turn.role == TurnRole::Feedback && turn.step == step && turn.text == text;
        if text.is_empty() || self.state.turns.iter().any(is_it) {
            return Ok(());
        }
        self.log(JournalEvent::Turn(Turn::new(step, TurnRole::Feedback, None, text.into()).into()))
    }

    /// Asks seats side by side, storing each answer as it comes. `false` means aborted.
    fn ask(
        &mut self,
        role: TurnRole,
        asked: &[usize],
        seats: &[Arc<Seat>],
        places: &Places,
        host: &dyn Host,
    ) -> Result<bool> {
        if role == TurnRole::Conclusion {
            // It cites entries by their ids.
            self.announce_all(host)?;
        }
        let (sender, messages) = mpsc::channel();
        let interrupt = sender.clone();
        let watch = process::on_interrupt(move || drop(interrupt.send(RunnerMessage::Interrupt)));
        for &index in asked {
            let (seat, sender) = (seats[index].clone(), sender.clone());
            let brief =
                prompt::brief(&self.state, role, index, seat.participant.access.settings.max_output_tokens);
            // Not scoped: an abort must not wait for a model that is still thinking.
            std::thread::spawn(move || {
                let (result, usage) =
                    seat.ask(&brief, |why| drop(sender.send(RunnerMessage::Retrying(index, why.into()))));
                let _ = sender.send(RunnerMessage::Answer(index, result, usage));
            });
        }
        let phase = self.state.phase(role, self.state.step);
        let name = |index: usize| seats[index].participant.display_name.as_str();
        let mut progress: Vec<_> = asked.iter().map(|&index| (name(index), "thinking")).collect();
        let mut left = asked.len();
        host.waiting(&phase, &progress);
        // If the record cannot be written, the answers in flight still go to the journal before we stop.
        let mut recording = Ok(());
        while left > 0 {
            // The record is written while the models think, so its syncs hold up no call.
            let message = match messages.try_recv() {
                Ok(message) => message,
                Err(_) if recording.is_ok() && self.announced < self.state.turns.len() => {
                    recording = self.announce_next(host);
                    continue;
                }
                Err(_) => messages.recv()?,
            };
            let (index, status) = match message {
                RunnerMessage::Interrupt
                | RunnerMessage::Answer(_, Err(ChatFailure { remedy: Remedy::Abort, .. }), _) => {
                    // Pi both closes our input and signals, and the later of the two must not end us first.
                    std::mem::forget(watch);
                    return Ok(false);
                }
                RunnerMessage::Retrying(index, why) => {
                    host.warn(&format!("{} is asked again: {why}", name(index)));
                    (index, "retrying")
                }
                RunnerMessage::Answer(index, result, usage) => {
                    left -= 1;
                    let status = if result.is_ok() { "done" } else { "absent" };
                    if role != TurnRole::Seat {
                        // Its quotes are checked against the entries.
                        recording = recording.and_then(|()| self.announce_all(host));
                    }
                    let turn = Turn { usage, ..reply::turn(&self.state, role, index, result) };
                    self.log(JournalEvent::Turn(reply::without_paths(turn, places).into()))?;
                    (index, status)
                }
            };
            progress[asked.iter().position(|&seat| seat == index).unwrap_or_default()].1 = status;
            host.waiting(&phase, &progress);
        }
        // A signal can come between the last answer and here, and has then stopped the children.
        drop(watch);
        recording?;
        Ok(!messages.try_iter().any(|message| matches!(message, RunnerMessage::Interrupt)))
    }

    fn announce_all(&mut self, host: &dyn Host) -> Result<()> {
        while self.announced < self.state.turns.len() {
            self.announce_next(host)?;
        }
        Ok(())
    }

    /// Enters the oldest turn that is only in the journal, and tells the host.
    fn announce_next(&mut self, host: &dyn Host) -> Result<()> {
        self.enter(self.announced)?;
        let (state, turn) = (&self.state, &self.state.turns[self.announced]);
        self.announced += 1;
        let (name, phase) = (state.seat_name(turn.seat), state.phase(turn.role, turn.step));
        if let Some(why) = &turn.absent {
            let missed_before =
                turn.step > 1 && state.answers(turn.step - 1).all(|other| other.seat != turn.seat);
            let again = if missed_before { " again; check it with `pi-brainstorm doctor`" } else { "" };
            host.warn(&format!("{name} is absent from {phase} ({why}){again}"));
            return Ok(());
        }
        let (id, speaker) = (turn.entry.as_deref().unwrap_or_default(), state.speaker(turn));
        host.entry(&Card { id, speaker, phase, summary: turn.summary(), role: turn.role, text: &turn.text });
        Ok(())
    }
}
