//! Computes a meeting's result: the majority, the dissenters, who moved, and the cost.
//!
//! Code derives it from the journal, with every seat's own words, so no model can leave out the dissent.

use std::collections::HashMap;
use std::fmt;
use std::path::PathBuf;

use chat::ChatUsage;
use itertools::Itertools;
use serde::Serialize;
use shared::text::{count, one_line};

use super::anonymity::name_peers;
use super::quote_check::Quote;
use super::state::{MeetingState, MeetingStatus, StopReason, Turn, TurnRole};
use crate::record::{MeetingKind, MeetingRecord};

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct MeetingReport {
    pub meeting_dir: PathBuf,
    pub state: MeetingStatus,
    pub stop_reason: Option<StopReason>,
    /// The state and its reason, as a sentence.
    pub explanation: String,
    pub kind: MeetingKind,
    pub topic: String,
    /// The round or cycle that the meeting has reached.
    pub step: u32,
    /// When the user is asked for feedback: the facilitator's summary, or a debate's positions.
    pub summary: Option<String>,
    /// The facilitator's conclusion, with its quotes checked.
    pub conclusion: Option<String>,
    pub quotes: Vec<Quote>,
    /// The position that more seats hold than any other, if at least two do.
    pub majority: Option<String>,
    pub seats: Vec<SeatReport>,
    pub absences: Vec<Absence>,
    pub facilitator: ChatUsage,
    pub total: ChatUsage,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct SeatReport {
    pub name: String,
    pub peer: String,
    /// The model that last answered, else the one that was asked.
    pub model: String,
    /// One for each answer, oldest first.
    pub positions: Vec<Position>,
    /// Whether its last stated position differs from its first; `None` if it stated none.
    pub moved: Option<bool>,
    /// Its reason, from the answer in which it last moved, or else from its last.
    pub because: Option<String>,
    /// Whether its last position is not the majority's.
    pub dissents: bool,
    pub usage: ChatUsage,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Position {
    pub step: u32,
    pub entry: Option<String>,
    pub position: Option<String>,
    pub confidence: Option<u8>,
    pub because: Option<String>,
    /// Equivalent positions share a number. Numbers start at 1, in order of first appearance.
    #[serde(rename = "camp")]
    pub group: Option<usize>,
    pub cut_off: Option<String>,
}

#[derive(Debug, Serialize)]
pub struct Absence {
    pub name: String,
    pub step: u32,
    pub phase: String,
    pub reason: String,
}

impl fmt::Display for Absence {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} was absent from {}: {}", self.name, self.phase, self.reason)
    }
}

/// The failed calls that were not answered on a later try.
pub(super) fn absences(state: &MeetingState) -> Vec<Absence> {
    let latest = state.turns.iter().rev().unique_by(|turn| (turn.role, turn.step, turn.seat));
    let failures: Vec<&Turn> = latest.filter(|turn| !turn.answered()).collect();
    let absence = |turn: &Turn| Absence {
        name: state.seat_name(turn.seat).into(),
        step: turn.step,
        phase: state.phase(turn.role, turn.step),
        reason: turn.absent.clone().unwrap_or_default(),
    };
    failures.into_iter().rev().map(absence).collect()
}

fn with_cut_off_mark(turn: &Turn) -> String {
    let mark = turn.cut_off.as_ref().map(|why| format!("\n\n[cut off: {why}]"));
    turn.text.clone() + &mark.unwrap_or_default()
}

/// What the user is shown when asked for feedback.
pub(super) fn overview(state: &MeetingState) -> String {
    if let Some(summary) = state.facilitator_turn(TurnRole::Summary) {
        return with_cut_off_mark(summary);
    }
    let answers = state.answers(state.step).map(|turn| {
        let confidence = turn.stance.confidence.map(|percent| format!(" ({percent}%)")).unwrap_or_default();
        format!("- {}: {}{confidence}\n", state.seat_name(turn.seat), turn.summary())
    });
    let absent = absences(state).into_iter().filter(|absence| absence.step == state.step);
    answers.chain(absent.map(|absence| format!("- {absence}\n"))).collect()
}

impl MeetingReport {
    pub(super) fn new(record: &MeetingRecord, state: &MeetingState, stop_reason: Option<StopReason>) -> Self {
        let status = MeetingStatus::of(stop_reason);
        let turns = state.turns.iter().sorted_by_key(|turn| (turn.step, turn.seat));
        let groups = turns.filter_map(|turn| state.group(turn)).unique().zip(1..).collect();
        let mut seats: Vec<SeatReport> =
            (0..state.setup.seats.len()).map(|seat| SeatReport::new(state, seat, &groups)).collect();
        let finals: Vec<&Position> =
            seats.iter().filter_map(SeatReport::last).filter(|last| last.group.is_some()).collect();
        let votes = |group| finals.iter().filter(|last| last.group == group).count();
        let leads =
            |group| finals.iter().all(|other| other.group == group || votes(other.group) < votes(group));
        let winner = finals.iter().find(|last| votes(last.group) >= seats.len().min(2) && leads(last.group));
        let (group, majority) = winner.map(|last| (last.group, last.position.clone())).unwrap_or_default();
        let unreadable = match seats.iter().filter_map(SeatReport::last).count() - finals.len() {
            0 => String::new(),
            n => format!(" The last reply of {} stated no position that could be read.", count(n, "seat")),
        };
        for seat in &mut seats {
            seat.dissents = seat.last().is_some_and(|last| group.is_none() || last.group != group);
        }
        let conclusion =
            state.facilitator_turn(TurnRole::Conclusion).filter(|_| status == MeetingStatus::Concluded);
        let (at, done) = (state.step_name(state.step), state.step_name(state.completed()));
        let why = stop_reason.map(StopReason::explain).unwrap_or_default();
        Self {
            meeting_dir: record.path().into(),
            state: status,
            stop_reason,
            explanation: match status {
                MeetingStatus::Running => format!("Running {at}."),
                MeetingStatus::Paused => format!("Paused after {at}: {why}."),
                MeetingStatus::Stopped => format!("Stopped in {at}: {why}."),
                MeetingStatus::Concluded => format!("Concluded after {done}: {why}.{unreadable}"),
            },
            kind: state.setup.kind,
            topic: state.setup.topic.clone(),
            step: state.step,
            summary: (status == MeetingStatus::Paused).then(|| overview(state)),
            conclusion: conclusion.map(with_cut_off_mark),
            quotes: conclusion.map(|turn| turn.quotes.clone()).unwrap_or_default(),
            majority,
            seats,
            absences: absences(state),
            facilitator: state.spent(|turn| turn.role != TurnRole::Seat),
            total: state.spent(|_| true),
        }
    }

    pub fn name(&self) -> String {
        self.meeting_dir.file_name().unwrap_or_default().to_string_lossy().into_owned()
    }
}

impl SeatReport {
    fn new(state: &MeetingState, seat: usize, groups: &HashMap<usize, usize>) -> Self {
        let position = |turn: &Turn| Position {
            step: turn.step,
            entry: turn.entry.clone(),
            position: turn.stance.position.clone(),
            confidence: turn.stance.confidence,
            because: turn.stance.because.as_ref().map(|why| name_peers(state, &one_line(why, 600))),
            group: state.group(turn).map(|group| groups[&group]),
            cut_off: turn.cut_off.clone(),
        };
        let positions: Vec<Position> = state.answers_of(seat).map(position).collect();
        let stated: Vec<&Position> = positions.iter().filter(|position| position.group.is_some()).collect();
        let last_move = stated.windows(2).rfind(|pair| pair[0].group != pair[1].group).map(|pair| pair[1]);
        let (who, model) =
            (&state.setup.seats[seat], state.answers_of(seat).rev().find_map(|turn| turn.model.as_ref()));
        Self {
            name: who.display_name.clone(),
            peer: state.peer(seat),
            model: model.unwrap_or(&who.model).clone(),
            moved: stated.first().zip(stated.last()).map(|(first, last)| first.group != last.group),
            because: last_move.or(stated.last().copied()).and_then(|position| position.because.clone()),
            dissents: false,
            usage: state.spent(|turn| turn.role == TurnRole::Seat && turn.seat == Some(seat)),
            positions,
        }
    }

    pub(super) fn last(&self) -> Option<&Position> {
        self.positions.last()
    }
}
