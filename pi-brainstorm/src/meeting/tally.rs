//! Where each seat stands, how it got there, and how many stand with it.

use std::collections::HashMap;

use chat::ChatUsage;
use itertools::Itertools;
use serde::Serialize;
use serde_json::{Map, Value};
use shared::text::one_line;

use super::anonymity::PeerNames;
use super::journal::Turn;
use super::state::MeetingState;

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
    /// How many of its positions answer an earlier question.
    #[serde(skip)]
    earlier: usize,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Position {
    pub step: u32,
    pub entry: Option<String>,
    pub position: Option<String>,
    pub conditions: Option<String>,
    pub confidence: Option<u8>,
    pub because: Option<String>,
    /// Equivalent positions share a number. Numbers start at 1, in order of first appearance.
    #[serde(rename = "camp")]
    pub group: Option<usize>,
    pub cut_off: Option<String>,
}

impl SeatReport {
    pub(super) fn new(
        state: &MeetingState,
        seat: usize,
        groups: &HashMap<usize, usize>,
        names: &PeerNames,
    ) -> Self {
        let shown = |text: &Option<String>| text.as_ref().map(|text| names.replace(&one_line(text, 600)));
        let position = |turn: &Turn| Position {
            step: turn.step,
            entry: turn.entry.clone(),
            position: turn.stance.position.clone(),
            conditions: shown(&turn.stance.conditions),
            confidence: turn.stance.confidence,
            because: shown(&turn.stance.because),
            group: state.group(turn).map(|group| groups[&group]),
            cut_off: turn.cut_off.clone(),
        };
        let answers = state.answers_of(seat).filter(|turn| !state.reviews_in(turn.step));
        let positions: Vec<Position> = answers.map(position).collect();
        let earlier = positions.iter().take_while(|position| position.step < state.question_step()).count();
        let stated = positions[earlier..].iter().filter(|position| position.group.is_some()).collect_vec();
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
            usage: state.spent(|turn| turn.role.argues() && turn.seat == Some(seat)),
            positions,
            earlier,
        }
    }

    /// Its answers to the present question.
    pub(super) fn present(&self) -> &[Position] {
        &self.positions[self.earlier..]
    }

    pub(super) fn last(&self) -> Option<&Position> {
        self.present().last()
    }
}

/// The seats' last positions by their main answer, the most held first.
pub(super) fn camps(seats: &[SeatReport]) -> Vec<Vec<&Position>> {
    let stated = seats.iter().filter_map(SeatReport::last).filter(|last| last.group.is_some());
    let camps = stated.into_group_map_by(|last| last.group).into_values();
    camps.sorted_by_key(|camp| (std::cmp::Reverse(camp.len()), camp[0].group)).collect()
}

pub(super) fn votes(camps: &[Vec<&Position>], options: &[String]) -> Map<String, Value> {
    let mut votes: Map<String, Value> = options.iter().map(|option| (option.clone(), 0.into())).collect();
    for (answer, seats) in camps.iter().filter_map(|camp| Some((camp[0].position.clone()?, camp.len()))) {
        if options.is_empty() || options.contains(&answer) {
            votes.insert(answer, seats.into());
        }
    }
    votes
}
