//! Decides what a meeting does next. It is a pure function of the state, so a killed meeting goes on where it was.

use chat::ChatUsage;
use itertools::Itertools;

use super::journal::{Turn, TurnRole};
use super::state::MeetingState;
use super::status::StopReason;
use super::stop_conditions::{
    cannot_afford_next_step, end_of_debate, exceeded_budget, is_within_budget, positions,
};
use crate::record::MeetingKind;
use crate::review::finding;

/// How many seats are tried as facilitator before the meeting does without.
const FACILITATORS: usize = 2;

#[derive(Debug, PartialEq)]
pub enum NextStep {
    /// Ask these seats, in parallel, to speak in this role.
    Ask(TurnRole, Vec<usize>),
    /// The step is complete, and the user may step in.
    AskUser,
    /// The step is complete, and the next begins at once.
    Continue,
    Close(StopReason),
    Finish(StopReason),
}

pub fn next(state: &MeetingState) -> NextStep {
    if let Some(reason) = state.closing {
        let may_spend = state.conclude_over_budget || is_within_budget(state);
        // Code writes the result of a review.
        let is_due = may_spend && !state.reviews_in(state.step);
        return ask_facilitator(state, TurnRole::Conclusion)
            .filter(|_| is_due)
            .unwrap_or(NextStep::Finish(reason));
    }
    let pending_seats = state.pending_seats();
    if !pending_seats.is_empty() {
        return NextStep::Ask(TurnRole::Seat, pending_seats);
    }
    let completed = (state.step >= state.last_step()).then_some(StopReason::Completed);
    let end = || completed.or_else(|| cannot_afford_next_step(state)).map(NextStep::Close);
    match state.answers(state.step).count() {
        0 => NextStep::Finish(StopReason::NoAnswers),
        answered if answered < state.quorum => NextStep::Finish(StopReason::NoQuorum),
        _ if state.setup.kind == MeetingKind::Debate => {
            compare(state).or_else(|| end_of_debate(state).map(NextStep::Close)).unwrap_or(NextStep::AskUser)
        }
        _ if state.reviews_in(state.step) => {
            examine_findings(state).or_else(end).unwrap_or(NextStep::Continue)
        }
        _ => end().or_else(|| ask_facilitator(state, TurnRole::Summary)).unwrap_or(NextStep::AskUser),
    }
}

/// Asks the facilitator for duplicates, once, and then each seat about the findings that it did not raise.
fn examine_findings(state: &MeetingState) -> Option<NextStep> {
    let is_due = |role, member: Option<usize>| {
        let is_meant = |turn: &Turn| member.is_none() || turn.seat == member;
        let is_done = finding::latest(state, role, state.step)
            .any(|(_, turn)| is_meant(turn) && turn.failure().is_none());
        !is_done && !state.current(role).any(is_meant)
    };
    let finders = finding::raised(state, state.step).into_iter().map(|(id, _)| id.seat).unique();
    let was_checked = finding::latest(state, TurnRole::Check, state.step).next().is_some();
    let merge = ask_facilitator(state, TurnRole::Merge)
        .filter(|_| finders.count() > 1 && !was_checked && is_due(TurnRole::Merge, None));
    let present = state.answers(state.step).filter_map(|turn| turn.seat).sorted();
    let checkers = present
        .filter(|&seat| is_due(TurnRole::Check, Some(seat)) && !finding::to_check(state, seat).is_empty())
        .collect_vec();
    let next = merge.or((!checkers.is_empty()).then_some(NextStep::Ask(TurnRole::Check, checkers)))?;
    Some(exceeded_budget(state, ChatUsage::default()).map_or(next, NextStep::Close))
}

/// Asks the facilitator to compare new wordings, if that could end the debate.
fn compare(state: &MeetingState) -> Option<NextStep> {
    let differ = !positions(state, state.step)?.iter().all_equal();
    let due = differ && state.step >= 2 && !state.to_compare().is_empty() && is_within_budget(state);
    ask_facilitator(state, TurnRole::Comparison).filter(|_| due)
}

/// Asks the facilitator to speak in `role`. If it fails, a seat that is present is tried.
fn ask_facilitator(state: &MeetingState, role: TurnRole) -> Option<NextStep> {
    let tried: Vec<_> = state.current(role).filter_map(|turn| turn.seat).collect();
    if state.facilitator_turn(role).is_some() || tried.len() >= FACILITATORS {
        return None;
    }
    let present = state.answers(state.completed()).filter_map(|turn| turn.seat);
    let separate = state.setup.separate_facilitator.as_ref().map(|_| state.setup.seats.len());
    let untried = present.chain(separate).filter(|seat| !tried.contains(seat));
    let seat = untried.min_by_key(|&seat| (seat != state.setup.facilitator, seat))?;
    Some(NextStep::Ask(role, vec![seat]))
}

#[cfg(test)]
mod tests {
    use super::super::journal::JournalEvent;
    use super::super::position_parser::Stance;
    use super::super::setup::MeetingSetup;
    use super::*;
    use crate::config::{Budget, Participant};

    /// Plays a debate in which seat `s` replies `script(cycle)[s]`, where `-` is an absence.
    fn play<const N: usize>(budget: Budget, script: impl Fn(u32) -> [&'static str; N]) -> (StopReason, u32) {
        play_with_quorum(None, budget, script)
    }

    fn play_with_quorum<const N: usize>(
        quorum: Option<usize>,
        budget: Budget,
        script: impl Fn(u32) -> [&'static str; N],
    ) -> (StopReason, u32) {
        let seats = vec![Participant::default(); N];
        let mut state = MeetingState::new(MeetingSetup {
            kind: MeetingKind::Debate,
            seats,
            budget,
            quorum,
            ..MeetingSetup::default()
        });
        loop {
            match next(&state) {
                NextStep::Ask(role, seats) => {
                    for seat in seats {
                        let reply = script(state.step)[seat];
                        let mut turn = Turn::new(state.step, role, Some(seat), reply.into());
                        if role == TurnRole::Seat {
                            turn.stance = Stance::parse(reply, false, &[], &[]);
                        }
                        turn.absent = (reply == "-").then(|| "down".into());
                        turn.usage = ChatUsage { input: 100, cost: Some(0.25), ..ChatUsage::default() };
                        state.apply(JournalEvent::Turn(turn.into()));
                    }
                }
                NextStep::AskUser | NextStep::Continue => {
                    state.apply(JournalEvent::Open { step: state.step + 1 });
                }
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
        assert_eq!(ends(|_| [A, "-"]), (StopReason::NoQuorum, 1));
        assert_eq!(play_with_quorum(Some(1), Budget::default(), |_| [A, "-"]), (StopReason::CycleBudget, 6));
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
