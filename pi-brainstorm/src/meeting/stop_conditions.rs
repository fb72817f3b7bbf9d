//! When a meeting ends early: a debate's seats converge or reach a stalemate, or a budget runs out.

use chat::ChatUsage;
use itertools::Itertools;

use super::journal::TurnRole;
use super::state::MeetingState;
use super::status::StopReason;
use crate::config::MOST_CYCLES;

/// Below this confidence, a seat that agrees does not count as convinced.
const LEAST_CONFIDENCE: u8 = 50;

/// Why a debate ends after the present cycle, if it does.
pub(super) fn end_of_debate(state: &MeetingState) -> Option<StopReason> {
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
    // Agreement ends the debate only from the second cycle on, when the seats have read each other, and only
    // if every answer came after the user's last feedback.
    if distinct == 1 && confident && quorum && step >= 2 && informed.count() == state.answers(step).count() {
        return Some(StopReason::Converged);
    }
    let last_reset = last_feedback.max(state.budget_after);
    let is_unmoved = |earlier| positions(state, earlier) == now;
    if distinct > 1 && step >= 3 && step - 2 >= last_reset && (step - 2..step).all(is_unmoved) {
        return Some(StopReason::Stalemate);
    }
    let out_of_cycles = step.saturating_sub(state.budget_after) >= state.budget.cycles.min(MOST_CYCLES);
    cannot_afford_next_step(state).or(out_of_cycles.then_some(StopReason::CycleBudget))
}

/// The limit that another step would reach, if it cost as much as the present one.
pub(super) fn cannot_afford_next_step(state: &MeetingState) -> Option<StopReason> {
    exceeded_budget(state, state.spent(|turn| turn.step == state.step))
}

/// The position group after `step` of each seat that has ever answered; `None` if one has no readable position.
/// An absent seat keeps its last position, so that an outage does not count as agreement.
pub(super) fn positions(state: &MeetingState, step: u32) -> Option<Vec<usize>> {
    state.standing_answers(step).map(|turn| state.group(turn)).collect()
}

pub(super) fn is_within_budget(state: &MeetingState) -> bool {
    exceeded_budget(state, ChatUsage::default()).is_none()
}

/// The limit that would be reached by spending `more`, if any.
pub(super) fn exceeded_budget(state: &MeetingState, more: ChatUsage) -> Option<StopReason> {
    let counted = state.turns[state.budget_set_at..].iter().map(|turn| turn.usage);
    let (spent, budget) = (counted.fold(more, ChatUsage::plus), state.budget);
    if budget.tokens.is_some_and(|limit| spent.tokens() >= limit) {
        return Some(StopReason::TokenBudget);
    }
    budget.cost.zip(spent.cost).filter(|(limit, spent)| spent >= limit).map(|_| StopReason::CostBudget)
}
