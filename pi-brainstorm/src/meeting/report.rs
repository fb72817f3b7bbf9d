//! Computes a meeting's result: the tally, the dissenters, who moved, and the cost.
//!
//! Code derives it from the journal, with every seat's own words, so no model can leave out the dissent.

use std::fmt;
use std::path::PathBuf;

use chat::ChatUsage;
use itertools::Itertools;
use serde::Serialize;
use serde_json::{Map, Value};
use shared::text::{count, one_line};

use super::anonymity::PeerNames;
use super::journal::{Turn, TurnRole};
use super::quote_check::Quote;
use super::shortened::ShortenedAttachment;
use super::state::MeetingState;
use super::status::{MeetingStatus, StopReason};
use super::tally::{Position, SeatReport, camps, votes};
use crate::record::{MeetingKind, MeetingRecord};
use crate::review::report::ReviewReport;

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct MeetingReport {
    pub meeting_dir: PathBuf,
    pub state: MeetingStatus,
    pub stop_reason: Option<StopReason>,
    /// How many seats answered, and the state with its reason.
    pub explanation: String,
    pub kind: MeetingKind,
    pub topic: String,
    /// The round or cycle that the meeting has reached.
    pub step: u32,
    /// How many seats answered in that step. In a review, it is the fewest that read any one part.
    pub answered: usize,
    pub quorum: usize,
    /// When the user is asked for feedback: the facilitator's summary, or a debate's positions.
    pub summary: Option<String>,
    /// The facilitator's conclusion, with its quotes checked.
    pub conclusion: Option<String>,
    pub concluded_by: Option<Author>,
    /// Those from before a follow-up, oldest first.
    pub earlier_conclusions: Vec<EarlierConclusion>,
    pub quotes: Vec<Quote>,
    /// The seats for each of the fixed options, or else for each main answer.
    pub votes: Map<String, Value>,
    /// The position that more seats hold than any other, if at least two do.
    pub majority: Option<String>,
    pub seats: Vec<SeatReport>,
    pub absences: Vec<Absence>,
    pub shortened: Vec<ShortenedAttachment>,
    pub facilitator: ChatUsage,
    pub total: ChatUsage,
    #[serde(flatten)]
    pub review: Option<ReviewReport>,
    /// The name of each step in which seats stated positions.
    #[serde(skip)]
    pub discussed: Vec<(u32, String)>,
    #[serde(skip)]
    pub(super) has_options: bool,
    /// Whether positions in other words may be one answer, since nobody has compared them.
    #[serde(skip)]
    pub(super) is_uncompared: bool,
}

#[derive(Debug, Serialize)]
pub struct Author {
    pub name: String,
    pub model: String,
    /// Whether it also had a seat.
    pub argued: bool,
}

#[derive(Debug, Serialize)]
pub struct EarlierConclusion {
    /// The name of the step that it followed.
    pub after: String,
    pub entry: Option<String>,
    pub text: String,
}

#[derive(Debug, Serialize)]
pub struct Absence {
    pub name: String,
    pub step: u32,
    pub phase: String,
    pub reason: String,
    /// Whether a reply came, and could not be used.
    #[serde(skip)]
    pub unreadable: bool,
}

impl fmt::Display for Absence {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let verb = if self.unreadable { "did not count in" } else { "was absent from" };
        write!(f, "{} {verb} {}: {}", self.name, self.phase, self.reason)
    }
}

/// The failed calls and unreadable replies that were not answered on a later try.
pub(super) fn absences(state: &MeetingState) -> Vec<Absence> {
    let latest = state.turns.iter().rev().unique_by(|turn| (turn.role, turn.step, turn.seat));
    let failures: Vec<&Turn> = latest.filter(|turn| turn.failure().is_some()).collect();
    let absence = |turn: &Turn| Absence {
        name: state.seat_name(turn.seat).into(),
        step: turn.step,
        phase: state.phase(turn.role, turn.step),
        reason: turn.failure().unwrap_or_default().into(),
        unreadable: turn.unreadable.is_some(),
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
        let (status, names) = (MeetingStatus::of(stop_reason), PeerNames::new(state));
        let turns = state.turns.iter().sorted_by_key(|turn| (turn.step, turn.seat));
        let groups = turns.filter_map(|turn| state.group(turn)).unique().zip(1..).collect();
        let mut seats: Vec<SeatReport> =
            (0..state.setup.seats.len()).map(|seat| SeatReport::new(state, seat, &groups, &names)).collect();
        let (camps, options) = (camps(&seats), state.options_in(state.step));
        let spoke = seats.iter().filter_map(SeatReport::last).count();
        let leads = |camp: &&Vec<&Position>| camps.get(1).is_none_or(|second| second.len() < camp.len());
        let winner = camps.first().filter(leads).filter(|camp| camp.len() >= spoke.min(2));
        let is_listed = |position: &String| options.is_empty() || options.contains(position);
        let winner = winner.filter(|camp| camp[0].position.as_ref().is_some_and(is_listed));
        let (group, majority) =
            winner.map(|camp| (camp[0].group, camp[0].position.clone())).unwrap_or_default();
        let votes = votes(&camps, options);
        let unstated = seats.iter().filter_map(SeatReport::last).filter(|last| last.group.is_none()).count();
        let is_uncompared = camps.len() > 1 && !state.to_compare().is_empty();
        for seat in &mut seats {
            seat.dissents = seat.last().is_some_and(|last| group.is_none() || last.group != group);
        }
        let conclusion =
            state.facilitator_turn(TurnRole::Conclusion).filter(|_| status == MeetingStatus::Concluded);
        let reached = if status == MeetingStatus::Concluded { state.completed() } else { state.step };
        let counted = if state.reviews_in(reached) { 1..=state.furthest_step() } else { reached..=reached };
        let answered = counted.map(|step| state.answers(step).count()).min().unwrap_or(0);
        let discussed = (1..=state.step).filter(|&step| !state.reviews_in(step));
        Self {
            meeting_dir: record.path().into(),
            state: status,
            stop_reason,
            explanation: explanation(state, stop_reason, answered, unstated),
            kind: state.setup.kind,
            topic: state.setup.topic.clone(),
            step: state.step,
            answered,
            quorum: state.quorum,
            summary: (status == MeetingStatus::Paused).then(|| overview(state)),
            conclusion: conclusion.map(with_cut_off_mark),
            concluded_by: conclusion.and_then(|turn| Author::of(state, turn)),
            earlier_conclusions: earlier_conclusions(state, conclusion),
            quotes: conclusion.map(|turn| turn.quotes.clone()).unwrap_or_default(),
            votes,
            majority,
            seats,
            absences: absences(state),
            shortened: ShortenedAttachment::in_meeting(state),
            facilitator: state.spent(|turn| !turn.role.argues()),
            total: state.spent(|_| true),
            review: ReviewReport::new(state, status),
            discussed: discussed.map(|step| (step, state.step_name(step))).collect(),
            has_options: !options.is_empty(),
            is_uncompared,
        }
    }

    /// The review, unless a follow-up has taken its place as the result.
    pub fn current_review(&self) -> Option<&ReviewReport> {
        self.review.as_ref().filter(|_| self.discussed.is_empty())
    }

    /// The review, if a follow-up has taken its place as the result.
    pub(super) fn earlier_review(&self) -> Option<&ReviewReport> {
        self.review.as_ref().filter(|_| !self.discussed.is_empty())
    }

    /// Whether the command that held the meeting exits with 0.
    pub fn is_success(&self) -> bool {
        self.state != MeetingStatus::Stopped && self.review.as_ref().is_none_or(ReviewReport::passes)
    }

    pub fn name(&self) -> String {
        self.meeting_dir.file_name().unwrap_or_default().to_string_lossy().into_owned()
    }
}

/// `unstated` counts the seats whose last reply has no position.
fn explanation(state: &MeetingState, stop: Option<StopReason>, answered: usize, unstated: usize) -> String {
    let (at, done) = (state.step_name(state.step), state.step_name(state.completed()));
    let why = stop.map(StopReason::explain).unwrap_or_default();
    let is_single_step = state.setup.kind == MeetingKind::Ask && state.step == 1;
    let end = match MeetingStatus::of(stop) {
        MeetingStatus::Running => return format!("Running {at}."),
        MeetingStatus::Paused => format!(" Paused after {at}: {why}."),
        _ if stop == Some(StopReason::NoQuorum) => {
            format!(" Stopped in {at}: the quorum is {}.", state.quorum)
        }
        MeetingStatus::Stopped => format!(" Stopped in {at}: {why}."),
        _ if stop == Some(StopReason::Completed) && (is_single_step || state.reviews_in(state.step)) => {
            String::new()
        }
        _ if stop == Some(StopReason::Completed) && state.follow_ups.contains(&state.step) => {
            let asked =
                state.turns.iter().rfind(|turn| turn.role == TurnRole::Feedback && turn.step < state.step);
            format!(" {at}: {}", one_line(asked.map_or("", |turn| &turn.text), 200))
        }
        MeetingStatus::Concluded => format!(" Concluded after {done}: {why}."),
    };
    let unstated = match unstated {
        0 => String::new(),
        n => format!(" The last reply of {} stated no position that could be read.", count(n, "seat")),
    };
    format!("{answered} of {} answered.{end}{unstated}", count(state.setup.seats.len(), "seat"))
}

fn earlier_conclusions(state: &MeetingState, present: Option<&Turn>) -> Vec<EarlierConclusion> {
    let is_earlier = |turn: &&Turn| !present.is_some_and(|present| std::ptr::eq(*turn, present));
    let written = state.turns.iter().filter(|turn| turn.role == TurnRole::Conclusion && turn.answered());
    let earlier = |turn: &Turn| EarlierConclusion {
        after: state.step_name(turn.step),
        entry: turn.entry.clone(),
        text: with_cut_off_mark(turn),
    };
    written.filter(is_earlier).map(earlier).collect()
}

impl Author {
    fn of(state: &MeetingState, turn: &Turn) -> Option<Self> {
        let (who, argued) = (state.setup.member(turn.seat?), turn.seat? < state.setup.seats.len());
        Some(Self {
            name: who.display_name.clone(),
            model: turn.model.clone().unwrap_or_else(|| who.model.clone()),
            argued,
        })
    }
}
