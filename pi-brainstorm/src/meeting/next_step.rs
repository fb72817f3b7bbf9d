//! Decides what a meeting does next. It is a pure function of the state, so resuming needs no special case.

use itertools::Itertools;

use super::state::{MeetingState, ROUNDS, StopReason, TurnRole};
use super::stop_conditions::{end_of_debate, is_within_budget, positions};
use crate::record::MeetingKind;

/// How many seats are tried as facilitator before the meeting does without.
const FACILITATORS: usize = 2;

#[derive(Debug, PartialEq)]
pub enum NextStep {
    /// Ask these seats, in parallel, to speak in this role.
    Ask(TurnRole, Vec<usize>),
    /// The step is complete, and the user may step in.
    AskUser,
    Close(StopReason),
    Finish(StopReason),
}

pub fn next(state: &MeetingState) -> NextStep {
    if let Some(reason) = state.closing {
        let is_brainstorm = state.setup.kind == MeetingKind::Brainstorm;
        let may_spend = is_brainstorm || state.conclude_over_budget || is_within_budget(state);
        let conclusion = ask_facilitator(state, TurnRole::Conclusion).filter(|_| may_spend);
        return conclusion.unwrap_or(NextStep::Finish(reason));
    }
    let pending_seats = state.pending_seats();
    if !pending_seats.is_empty() {
        return NextStep::Ask(TurnRole::Seat, pending_seats);
    }
    match state.setup.kind {
        _ if state.completed() < state.step => NextStep::Finish(StopReason::NoAnswers),
        MeetingKind::Brainstorm if state.step >= ROUNDS => NextStep::Close(StopReason::Completed),
        MeetingKind::Brainstorm => ask_facilitator(state, TurnRole::Summary).unwrap_or(NextStep::AskUser),
        MeetingKind::Debate => {
            compare(state).or_else(|| end_of_debate(state).map(NextStep::Close)).unwrap_or(NextStep::AskUser)
        }
    }
}

/// Asks the facilitator to compare new wordings, if that could end the debate.
fn compare(state: &MeetingState) -> Option<NextStep> {
    let differ = !positions(state, state.step)?.iter().all_equal();
    let due = differ && state.step >= 2 && state.groups.has_new_wording && is_within_budget(state);
    ask_facilitator(state, TurnRole::Comparison).filter(|_| due)
}

/// Asks for a summary, a comparison or the conclusion. If the facilitator fails, another seat is tried.
fn ask_facilitator(state: &MeetingState, role: TurnRole) -> Option<NextStep> {
    let tried: Vec<_> = state.current(role).filter_map(|turn| turn.seat).collect();
    if state.facilitator_turn(role).is_some() || tried.len() >= FACILITATORS {
        return None;
    }
    let present = state.answers(state.completed()).filter_map(|turn| turn.seat);
    let untried = present.filter(|seat| !tried.contains(seat));
    let seat = untried.min_by_key(|&seat| (seat != state.setup.facilitator, seat))?;
    Some(NextStep::Ask(role, vec![seat]))
}

#[cfg(test)]
mod tests {
    use chat::ChatUsage;

    use super::super::position_parser::Stance;
    use super::super::state::{JournalEvent, MeetingSetup, Turn};
    use super::*;
    use crate::config::{Budget, Participant};

    /// Plays a debate in which seat `s` replies `script(cycle)[s]`, where `-` is an absence.
    fn play<const N: usize>(budget: Budget, script: impl Fn(u32) -> [&'static str; N]) -> (StopReason, u32) {
        let seats = vec![Participant::default(); N];
        let mut state = MeetingState::new(MeetingSetup {
            kind: MeetingKind::Debate,
            seats,
            budget,
            ..MeetingSetup::default()
        });
        loop {
            match next(&state) {
                NextStep::Ask(role, seats) => {
                    for seat in seats {
                        let reply = script(state.step)[seat];
                        let mut turn = Turn::new(state.step, role, Some(seat), reply.into());
                        if role == TurnRole::Seat {
                            turn.stance = Stance::parse(reply, false, &[]);
                        }
                        turn.absent = (reply == "-").then(|| "down".into());
                        turn.usage = ChatUsage { input: 100, cost: Some(0.25), ..ChatUsage::default() };
                        state.apply(JournalEvent::Turn(turn.into()));
                    }
                }
                NextStep::AskUser => state.apply(JournalEvent::Open { step: state.step + 1 }),
                NextStep::Close(reason) | NextStep::Finish(reason) => return (reason, state.step),
            }
        }
    }

    fn ends<const N: usize>(script: impl Fn(u32) -> [&'static str; N]) -> (StopReason, u32) {
        play(Budget::default(), script)
    }

    const A: &str = "POSITION: Use SQLite.\nCONFIDENCE: 80";
    const B: &str = "POSITION: Use flat files.\nCONFIDENCE: 80";

    #[test]
    fn converges_when_all_hold_one_position_after_reading_each_other() {
        assert_eq!(ends(|_| [A, A]), (StopReason::Converged, 2));
        assert_eq!(
            ends(|cycle| [A, A, if cycle < 3 { B } else { "**Position:** use sqlite" }]),
            (StopReason::Converged, 3)
        );
    }

    #[test]
    fn a_stalemate_is_called_and_a_majority_is_not_convergence() {
        assert_eq!(ends(|_| [A, A, A, B]), (StopReason::Stalemate, 3));
        assert_eq!(ends(|cycle| if cycle % 2 == 0 { [A, B] } else { [B, A] }), (StopReason::CycleBudget, 6));
    }

    #[test]
    fn polite_agreement_does_not_converge() {
        let polite =
            ["I fully agree!\nPOSITION: Cap it at 5 GB", "I fully agree!\nPOSITION: Cap it at 50 GB"];
        assert_eq!(ends(|_| polite), (StopReason::Stalemate, 3));
        assert_eq!(
            ends(|cycle| if cycle == 1 { [A, B] } else { ["POSITION: I agree with the others."; 2] }),
            (StopReason::CycleBudget, 6)
        );
        assert_eq!(ends(|_| [A, "POSITION: Use SQLite.\nCONFIDENCE: 20"]), (StopReason::CycleBudget, 6));
        assert_eq!(ends(|_| [A, "POSITION: Use SQLite.\nCONFIDENCE: Low"]), (StopReason::CycleBudget, 6));
        assert_eq!(ends(|_| [A, "POSITION: Use SQLite.\nCONFIDENCE: 20-30%"]), (StopReason::CycleBudget, 6));
        assert_eq!(ends(|_| [A, "POSITION: Use SQLite.\nCONFIDENCE: 7-8/10"]), (StopReason::Converged, 2));
    }

    #[test]
    fn positions_that_cannot_be_parsed_neither_converge_nor_stall() {
        assert_eq!(ends(|_| ["Sounds good."; 3]), (StopReason::CycleBudget, 6));
        assert_eq!(ends(|_| [A, A, "Sounds good."]), (StopReason::CycleBudget, 6));
    }

    #[test]
    fn an_outage_is_not_agreement() {
        assert_eq!(ends(|cycle| [A, A, if cycle == 1 { B } else { "-" }]), (StopReason::Stalemate, 3));
        assert_eq!(ends(|_| [A, "-"]), (StopReason::CycleBudget, 6));
        assert_eq!(ends(|_| [A, A, "-"]), (StopReason::Converged, 2));
        assert_eq!(ends(|_| ["-"; 2]), (StopReason::NoAnswers, 1));
    }

    #[test]
    fn no_cycle_begins_that_the_budget_cannot_pay_for() {
        let endless = |_| ["no position"; 2];
        assert_eq!(
            play(Budget { tokens: Some(700), ..Budget::default() }, endless),
            (StopReason::TokenBudget, 3)
        );
        assert_eq!(
            play(Budget { cost: Some(1.2), ..Budget::default() }, endless),
            (StopReason::CostBudget, 2)
        );
    }
}
