//! Turns a model's reply into a turn of the meeting.

use std::fmt::Write;

use chat::ChatResult;

use super::position_parser::Stance;
use super::quote_check::{self, QuotableText};
use super::state::{MeetingState, Turn, TurnRole};
use super::{anonymity, position_groups, report};

pub fn turn(state: &MeetingState, role: TurnRole, seat: usize, result: ChatResult) -> Turn {
    let mut turn = Turn::new(state.step, role, Some(seat), String::new());
    let reply = match result {
        Ok(reply) => reply,
        Err(failure) => return Turn { absent: Some(failure.reason), ..turn },
    };
    (turn.cut_off, turn.model) = (reply.cut_off, reply.model);
    if role == TurnRole::Seat {
        let earlier: Vec<_> = state.answers_of(seat).map(|turn| turn.stance.position.as_deref()).collect();
        let stance = Stance::parse(&reply.text, turn.cut_off.is_some(), &earlier);
        return Turn { stance, text: reply.text, ..turn };
    }
    let (groups, prose) = position_groups::read(&reply.text, &state.to_compare());
    // The groups in a cut-off reply are ignored, since half a list may name the wrong positions.
    match groups.filter(|_| role != TurnRole::Summary && turn.cut_off.is_none()) {
        Some(groups) => turn.same = groups,
        None if role == TurnRole::Comparison => turn.absent = Some("its comparison could not be read".into()),
        None => {}
    }
    if role != TurnRole::Comparison {
        let (checked, quotes) = quote_check::check(&prose, &sources(state));
        (turn.text, turn.quotes) =
            (quote_check::outside(&checked, |text| anonymity::name_peers(state, text)), quotes);
    } else if turn.answered() {
        turn.text = position_groups::describe(&turn.same);
    }
    if role == TurnRole::Summary {
        for absence in report::absences(state).iter().filter(|absence| absence.step == state.step) {
            let _ = write!(turn.text, "\n\n{absence}");
        }
    }
    Turn { raw: Some(reply.text), ..turn }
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
