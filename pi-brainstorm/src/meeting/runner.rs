//! Carries out the plan: asks the seats, stores what they say, and asks the user for feedback.

use std::sync::{Arc, mpsc};

use anyhow::Result;
use chat::{ChatFailure, ChatResult, ChatUsage, Remedy};
use shared::{Observer, process};

use super::journal::{JournalEvent, Turn, TurnRole};
use super::next_step::{self, NextStep};
use super::prompt::Reader;
use super::state::MeetingState;
use super::status::{MeetingStatus, StopReason};
use super::{CONCLUSION, Meeting, prompt, reply, report};
use crate::seat::Seat;

/// Shows the meeting's progress and asks the user for feedback: a terminal, a script or Pi.
pub trait Host: Observer {
    /// The name and status of each seat that is asked in `phase`.
    fn waiting(&self, phase: &str, seats: &[(&str, &str)]);
    /// Announces a turn that has just been written to the record.
    fn entry(&self, state: &MeetingState, turn: &Turn);
    /// `overview` is the facilitator's summary of the step, or its positions.
    fn decide(&self, finished: &str, next: &str, overview: &str) -> Decision;
}

#[derive(Debug, PartialEq)]
pub enum Decision {
    Continue,
    Feedback(String),
    /// Continue, and do not ask the user again.
    RunThrough,
    Conclude,
    Pause,
}

enum RunnerMessage {
    Answer(usize, ChatResult, ChatUsage),
    Retrying(usize, String),
    Interrupt,
}

impl Meeting {
    /// Runs until the meeting is concluded, paused or stopped. `seats` has one for each member.
    pub fn run(&mut self, seats: Vec<Seat>, mut auto: bool, host: &dyn Host) -> Result<()> {
        let seats: Vec<Arc<Seat>> = seats.into_iter().map(Arc::new).collect();
        self.write_staged()?;
        let reason = loop {
            match next_step::next(&self.state) {
                NextStep::Ask(role, asked) if !self.ask(role, &asked, &seats, host)? => {
                    break StopReason::Aborted;
                }
                NextStep::Ask(..) => {}
                NextStep::Close(reason) => self.log(JournalEvent::Close { reason })?,
                NextStep::Finish(reason) => break reason,
                NextStep::Continue => self.log(JournalEvent::Open { step: self.state.step + 1 })?,
                NextStep::AskUser => {
                    let step = self.state.step;
                    if !auto {
                        self.announce_all(host)?;
                        self.log(JournalEvent::Stop { reason: StopReason::AwaitingFeedback })?;
                        let (finished, next) = (self.state.step_name(step), self.state.step_name(step + 1));
                        match host.decide(&finished, &next, &report::overview(&self.state)) {
                            Decision::Continue => {}
                            Decision::Feedback(text) => self.stage_feedback(&text)?,
                            Decision::RunThrough => auto = true,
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
        if MeetingStatus::of(Some(reason)) == MeetingStatus::Concluded {
            let text = report::MeetingReport::new(&self.record, &self.state, Some(reason))
                .with_earlier_conclusions();
            self.record
                .write_file(CONCLUSION, |out| out.write_all(shared::text::printable(&text).as_bytes()))?;
        }
        self.log(JournalEvent::Stop { reason })
    }

    /// Asks seats in parallel, and stores each answer as it comes. Gives `false` if the run was aborted.
    fn ask(&mut self, role: TurnRole, asked: &[usize], seats: &[Arc<Seat>], host: &dyn Host) -> Result<bool> {
        if matches!(role, TurnRole::Summary | TurnRole::Conclusion) {
            // The facilitator cites entries by id, so they must all be written first.
            self.announce_all(host)?;
        }
        let (sender, messages) = mpsc::channel();
        let interrupt = sender.clone();
        let watch = process::on_interrupt(move || drop(interrupt.send(RunnerMessage::Interrupt)));
        for &index in asked {
            let (seat, sender) = (seats[index].clone(), sender.clone());
            let prompt = prompt::build(&self.state, role, &Reader::new(index, &seat.participant));
            // The thread is not scoped, since an abort must not wait for a model that is still thinking.
            std::thread::spawn(move || {
                let (result, usage) =
                    seat.ask(&prompt, |why| drop(sender.send(RunnerMessage::Retrying(index, why.into()))));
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
                    // Pi both closes our input and sends a signal. Keep the handler, so that the second does
                    // not kill us before we have journaled the stop.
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
                    let turn =
                        Turn { usage, ..reply::turn(&self.state, role, index, result, &seats[index].places) };
                    self.log(JournalEvent::Turn(turn.into()))?;
                    (index, status)
                }
            };
            progress[asked.iter().position(|&seat| seat == index).unwrap_or_default()].1 = status;
            host.waiting(&phase, &progress);
        }
        // A signal after the last answer has already stopped the child processes, so it aborts the run too.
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

    /// Writes the oldest unannounced turn to the record, and tells the host.
    fn announce_next(&mut self, host: &dyn Host) -> Result<()> {
        self.write_entry(self.announced)?;
        let (state, turn) = (&self.state, &self.state.turns[self.announced]);
        self.announced += 1;
        let (name, phase) = (state.seat_name(turn.seat), state.phase(turn.role, turn.step));
        if let Some(why) = &turn.absent {
            let missed_before =
                turn.step > 1 && state.answers(turn.step - 1).all(|other| other.seat != turn.seat);
            let again = if missed_before { " again; check it with `pi-brainstorm doctor`" } else { "" };
            host.warn(&format!("{name} is absent from {phase} ({why}){again}"));
        } else {
            host.entry(state, turn);
        }
        if let Some(why) = &turn.unreadable {
            host.warn(&format!("{name} does not count in {phase}: {why}"));
        }
        Ok(())
    }
}
