//! A finding: as one seat raised it, and as the panel holds it once it is merged and checked.

use std::cmp::Reverse;

use itertools::Itertools;
use serde::{Deserialize, Serialize};

use crate::meeting::journal::{Turn, TurnRole};
use crate::meeting::state::MeetingState;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Severity {
    Low,
    Medium,
    High,
    Critical,
}

impl Severity {
    pub fn word(self) -> &'static str {
        ["low", "medium", "high", "critical"][self as usize]
    }
}

/// One seat's finding, as the journal stores it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RaisedFinding {
    pub file: String,
    pub line: u32,
    pub severity: Severity,
    pub title: String,
    pub scenario: String,
    /// Why code could not find its place. Such a finding is neither merged nor checked.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub misplaced: Option<String>,
}

impl RaisedFinding {
    pub(super) fn describe_misplaced(&self) -> String {
        let Self { file, line, severity, title, scenario, misplaced } = self;
        format!(
            "{title} ({}, said to be at `{file}:{line}`, but {}). {scenario}",
            severity.word(),
            misplaced.as_deref().unwrap_or_default()
        )
    }
}

/// Names a finding within its part, by the seat that raised it and its place in that seat's reply.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct FindingId {
    pub seat: usize,
    pub index: usize,
}

/// A seat's judgement of a finding that it did not raise.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Verdict {
    pub finding: FindingId,
    pub judgement: Judgement,
    pub severity: Option<Severity>,
    pub reason: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Judgement {
    Confirmed,
    Refuted,
    Unsure,
}

type Raised<'a> = (FindingId, &'a RaisedFinding);

/// The last turn of each member in one role and part, in the members' order. A seat that reads the part again
/// outdates the merges and checks before that.
pub(crate) fn latest(
    state: &MeetingState,
    role: TurnRole,
    step: u32,
) -> impl Iterator<Item = (usize, &Turn)> {
    let newest_first = state.turns.iter().rev().filter(|turn| turn.step == step && turn.answered());
    newest_first
        .take_while(|turn| role == TurnRole::Seat || turn.role != TurnRole::Seat)
        .filter(|turn| turn.role == role)
        .filter_map(|turn| Some((turn.seat?, turn)))
        .unique_by(|(seat, _)| *seat)
        .sorted_by_key(|(seat, _)| *seat)
}

/// The seats whose review or verdicts in a part could not be read.
pub fn unreadable(state: &MeetingState, step: u32) -> impl Iterator<Item = usize> {
    let replies = latest(state, TurnRole::Seat, step).chain(latest(state, TurnRole::Check, step));
    replies.filter(|(_, turn)| turn.unreadable.is_some()).map(|(seat, _)| seat)
}

/// The findings of a part that have a place, in the order of their places.
pub fn raised(state: &MeetingState, step: u32) -> Vec<Raised<'_>> {
    let all = latest(state, TurnRole::Seat, step).flat_map(|(seat, turn)| {
        turn.findings
            .iter()
            .flatten()
            .enumerate()
            .map(move |(index, finding)| (FindingId { seat, index }, finding))
    });
    all.filter(|(_, finding)| finding.misplaced.is_none())
        .sorted_by_key(|(_, finding)| (&finding.file, finding.line, &finding.title))
        .collect()
}

/// The findings of a part with their duplicates, the gravest wording first.
///
/// Two findings of one seat are never joined: it meant two faults, and one of them would be hidden.
pub fn merged(state: &MeetingState, step: u32) -> Vec<Vec<Raised<'_>>> {
    let named = latest(state, TurnRole::Merge, step).flat_map(|(_, turn)| &turn.duplicates).collect_vec();
    let are_same = |(a_id, a): &Raised, (b_id, b): &Raised| {
        named.iter().any(|group| group.contains(a_id) && group.contains(b_id))
            || (a.file == b.file && a.line.abs_diff(b.line) <= 3 && a.title.eq_ignore_ascii_case(&b.title))
    };
    let mut groups: Vec<Vec<Raised>> = Vec::new();
    for new in raised(state, step) {
        let takes_it = |group: &&mut Vec<Raised>| {
            group.iter().all(|(id, _)| id.seat != new.0.seat) && group.iter().any(|old| are_same(old, &new))
        };
        match groups.iter_mut().find(takes_it) {
            Some(group) => group.push(new),
            None => groups.push(vec![new]),
        }
    }
    for group in &mut groups {
        group.sort_by_key(|(id, finding)| (Reverse(finding.severity), id.seat));
    }
    groups
}

/// The findings of the present part that `seat` did not raise.
pub fn to_check(state: &MeetingState, seat: usize) -> Vec<Raised<'_>> {
    let groups = merged(state, state.step).into_iter();
    groups.filter(|group| group.iter().all(|(id, _)| id.seat != seat)).map(|group| group[0]).collect()
}

/// A finding as the user gets it.
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Finding {
    pub file: String,
    pub line: u32,
    /// The median of what its finders and confirmers said, or the higher of the middle two.
    pub severity: Severity,
    /// The highest that any of them said.
    pub highest_severity: Severity,
    pub title: String,
    pub scenario: String,
    pub found_by: Vec<String>,
    pub confirmed_by: Vec<String>,
    pub disputed_by: Vec<Objection>,
    pub unsure: Vec<Objection>,
    /// The titles that its other finders gave it.
    pub also_called: Vec<String>,
    /// Whether more seats refute it than stand by it. It then fails no gate.
    pub outvoted: bool,
}

#[derive(Debug, Serialize)]
pub struct Objection {
    pub seat: String,
    pub reason: String,
}

impl Finding {
    pub(super) fn new(state: &MeetingState, step: u32, group: &[Raised]) -> Self {
        let name = |seat| state.seat_name(Some(seat)).to_owned();
        let verdicts = latest(state, TurnRole::Check, step).filter_map(|(seat, turn)| {
            Some((
                seat,
                turn.verdicts.iter().find(|verdict| group.iter().any(|(id, _)| *id == verdict.finding))?,
            ))
        });
        let verdicts = verdicts.collect_vec();
        let judged = |judgement| verdicts.iter().filter(move |(_, verdict)| verdict.judgement == judgement);
        let objections = |judgement| {
            judged(judgement)
                .map(|(seat, verdict)| Objection { seat: name(*seat), reason: verdict.reason.clone() })
                .collect_vec()
        };
        let first = group[0].1;
        let confirmed =
            judged(Judgement::Confirmed).map(|(_, verdict)| verdict.severity.unwrap_or(first.severity));
        let severities =
            group.iter().map(|(_, finding)| finding.severity).chain(confirmed).sorted().collect_vec();
        let disputed_by = objections(Judgement::Refuted);
        Self {
            file: first.file.clone(),
            line: first.line,
            severity: severities[severities.len() / 2],
            highest_severity: severities[severities.len() - 1],
            title: first.title.clone(),
            scenario: first.scenario.clone(),
            found_by: group.iter().map(|(id, _)| id.seat).sorted().map(name).collect(),
            confirmed_by: judged(Judgement::Confirmed).map(|(seat, _)| name(*seat)).collect(),
            outvoted: disputed_by.len() > severities.len(),
            disputed_by,
            unsure: objections(Judgement::Unsure),
            also_called: group.iter().map(|(_, finding)| finding.title.clone()).unique().skip(1).collect(),
        }
    }

    /// Who stands where, in one line.
    pub fn standing(&self) -> String {
        let seats = |objections: &[Objection]| objections.iter().map(|objection| &objection.seat).join(", ");
        let camps = [
            ("Found by", self.found_by.join(", ")),
            ("confirmed by", self.confirmed_by.join(", ")),
            ("disputed by", seats(&self.disputed_by)),
            ("left open by", seats(&self.unsure)),
        ];
        let camps = camps
            .iter()
            .filter(|(_, names)| !names.is_empty())
            .map(|(how, names)| format!("{how} {names}"))
            .collect_vec();
        let is_alone = camps.len() == 1 && self.found_by.len() == 1;
        let alone = is_alone.then(|| "no other seat checked it".into());
        let graver = (self.highest_severity > self.severity)
            .then(|| format!("the gravest grade was {}", self.highest_severity.word()));
        camps.into_iter().chain(alone).chain(graver).join("; ") + "."
    }

    /// The severity, and whether it is disputed.
    pub fn grade(&self) -> String {
        let dispute = if self.outvoted {
            ", disputed and outvoted"
        } else if self.disputed_by.is_empty() {
            ""
        } else {
            ", disputed"
        };
        format!("{}{dispute}", self.severity.word())
    }

    /// The scenario, who stands where, and each objection, one to a line.
    pub fn details(&self) -> Vec<String> {
        let objections = self
            .disputed_by
            .iter()
            .chain(&self.unsure)
            .map(|Objection { seat, reason }| format!("{seat}: {reason}"));
        [self.scenario.clone(), self.standing()].into_iter().chain(objections).collect()
    }
}
