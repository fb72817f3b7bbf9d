//! Turns a model's reply into a turn of the meeting.

use std::fmt::Write;

use chat::ChatResult;
use shared::Places;

use super::anonymity::PeerNames;
use super::journal::{Turn, TurnRole};
use super::position_parser::Stance;
use super::quote_check::{self, QuotableText};
use super::state::MeetingState;
use super::{position_groups, report, shortened};
use crate::review;

pub fn turn(
    state: &MeetingState,
    role: TurnRole,
    member: usize,
    result: ChatResult,
    places: &Places,
) -> Turn {
    let reply = match result {
        Ok(reply) => reply,
        Err(failure) => {
            return Turn {
                absent: Some(failure.reason),
                ..Turn::new(state.step, role, Some(member), String::new())
            };
        }
    };
    let shortened = shortened::attachments(reply.shortened.clone());
    let turn = Turn::new(state.step, role, Some(member), reply.text);
    let mut turn = Turn { cut_off: reply.cut_off, model: reply.model, shortened, ..turn };
    if state.reviews_in(state.step) {
        review::reply::read(state, &mut turn, &reply.shortened, places);
    } else if role == TurnRole::Seat {
        let earlier: Vec<_> = state.answers_of(member).map(|turn| turn.stance.position.as_deref()).collect();
        turn.stance =
            Stance::parse(&turn.text, turn.cut_off.is_some(), &earlier, state.options_in(state.step));
    } else {
        read_facilitator(state, &mut turn);
    }
    turn
}

fn read_facilitator(state: &MeetingState, turn: &mut Turn) {
    let (raw, positions) = (std::mem::take(&mut turn.text), state.compared_in(turn.role));
    let (groups, mut prose) = position_groups::read(&raw, &positions);
    // The groups of a reply that was cut off among them are ignored, since half a list may be wrong.
    let groups = groups.filter(|_| turn.cut_off.is_none() || (!prose.is_empty() && raw.ends_with(&prose)));
    if !positions.is_empty() {
        (turn.ungrouped, turn.same) = (groups.is_none(), groups.unwrap_or_default());
        turn.compared = positions.into_iter().map(str::to_owned).collect();
        prose = position_groups::without_remarks(&prose);
    }
    turn.raw = Some(raw);
    if turn.role == TurnRole::Comparison {
        turn.text = position_groups::describe(&turn.same);
        turn.absent = turn.ungrouped.then(|| "its comparison could not be read".into());
        return;
    }
    let (names, (checked, quotes)) = (PeerNames::new(state), quote_check::check(&prose, &sources(state)));
    turn.text =
        quote_check::rewrite(&checked, |text| names.replace(text), |text| names.replace_in_brackets(text));
    turn.quotes = quotes;
    if turn.role == TurnRole::Summary {
        for absence in report::absences(state).iter().filter(|absence| absence.step == state.step) {
            let _ = write!(turn.text, "\n\n{absence}");
        }
    }
}

/// All that the facilitator may quote.
fn sources(state: &MeetingState) -> Vec<QuotableText> {
    let said = state.turns.iter().filter(|turn| matches!(turn.role, TurnRole::Seat | TurnRole::Feedback));
    let entries = said.filter_map(|turn| {
        let source = QuotableText::new(turn.entry.as_ref()?, &turn.text);
        Some(match turn.seat {
            Some(seat) => source.by(state.peer(seat), state.seat_name(turn.seat)),
            None => source,
        })
    });
    let given =
        state.setup.attachments.iter().map(|attachment| QuotableText::new("attachment", &attachment.text));
    given.chain([QuotableText::new("topic", &state.setup.topic)]).chain(entries).collect()
}
