//! Decides what a meeting does next. It is a pure function of the state, so resuming needs no special case.

use chat::ChatUsage;
use itertools::Itertools;

use super::state::{MeetingState, ROUNDS, StopReason, Turn, TurnRole};
use crate::config::MOST_CYCLES;
use crate::record::MeetingKind;

/// Below this confidence, a seat that agrees does not count as convinced.
const LEAST_CONFIDENCE: u8 = 50;
/// How many seats are tried as facilitator before the meeting does without.
const FACILITATORS: usize = 2;

#[derive(Debug, PartialEq)]
pub enum NextStep {
    /// Ask these seats, in parallel, to speak in this role.
    Ask(TurnRole, Vec<usize>),
    /// The step is complete, and the user may step in.
    Checkpoint,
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
        MeetingKind::Brainstorm => ask_facilitator(state, TurnRole::Summary).unwrap_or(NextStep::Checkpoint),
        MeetingKind::Debate => compare(state)
            .or_else(|| end_of_debate(state).map(NextStep::Close))
            .unwrap_or(NextStep::Checkpoint),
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

/// Why a debate ends after the present cycle, if it does.
fn end_of_debate(state: &MeetingState) -> Option<StopReason> {
    let step = state.step;
    let last_feedback =
        state.turns.iter().rfind(|turn| turn.role == TurnRole::Feedback).map_or(0, |turn| turn.step);
    let now = positions(state, step);
    let distinct = now.as_ref().map_or(0, |now| now.iter().unique().count());
    let confident = state.answers(step).all(|turn| {
        !turn.stance.doubts && turn.stance.confidence.is_none_or(|percent| percent >= LEAST_CONFIDENCE)
    });
    let quorum = state.answers(step).count() >= state.setup.seats.len().min(2);
    let informed = state.since_feedback().filter(|turn| turn.is_seat_answer() && turn.step == step);
    // Agreement counts once the seats have read each other, and all that the user has said.
    if distinct == 1 && confident && quorum && step >= 2 && informed.count() == state.answers(step).count() {
        return Some(StopReason::Converged);
    }
    let last_reset = last_feedback.max(state.budget_after);
    let is_unmoved = |earlier| positions(state, earlier) == now;
    if distinct > 1 && step >= 3 && step - 2 >= last_reset && (step - 2..step).all(is_unmoved) {
        return Some(StopReason::Stalemate);
    }
    let out_of_cycles = step.saturating_sub(state.budget_after) >= state.budget.cycles.min(MOST_CYCLES);
    // The next cycle reads more than this one did, so it will cost at least as much.
    exceeded_budget(state, state.spent(|turn| turn.step == step))
        .or(out_of_cycles.then_some(StopReason::CycleBudget))
}

/// The position group after `step` of each seat that has ever answered; `None` if one has no readable position.
/// An absent seat keeps its last position, so that an outage does not count as agreement.
fn positions(state: &MeetingState, step: u32) -> Option<Vec<usize>> {
    let latest = |seat| state.answers_of(seat).rfind(|turn: &&Turn| turn.step <= step);
    (0..state.setup.seats.len()).filter_map(latest).map(|turn| state.group(turn)).collect()
}

fn is_within_budget(state: &MeetingState) -> bool {
    exceeded_budget(state, ChatUsage::default()).is_none()
}

/// The limit that would be reached by spending `more`, if any.
fn exceeded_budget(state: &MeetingState, more: ChatUsage) -> Option<StopReason> {
    let (spent, budget) = (state.spent(|turn| turn.step > state.budget_after).plus(more), state.budget);
    if budget.tokens.is_some_and(|limit| spent.tokens() >= limit) {
        return Some(StopReason::TokenBudget);
    }
    budget.cost.zip(spent.cost).filter(|(limit, spent)| spent >= limit).map(|_| StopReason::CostBudget)
}

#[cfg(test)]
mod tests {
    use super::super::stance::Stance;
    use super::super::state::{JournalEvent, MeetingSetup};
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
                NextStep::Checkpoint => state.apply(JournalEvent::Open { step: state.step + 1 }),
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
