//! What a meeting does next. A pure function of its state, so a resumed meeting needs no other path.

use std::collections::HashSet;

use super::state::{ROUNDS, Role, State, Stop, Turn};
use crate::config::MOST_CYCLES;
use crate::record::Kind;
use crate::seat::Usage;

/// A seat less sure than this has given way rather than been convinced.
const LEAST_CONFIDENCE: u8 = 50;
/// How many seats are tried as facilitator before the meeting does without.
const FACILITATORS: usize = 2;

#[derive(Debug, PartialEq)]
pub enum Next {
    /// Ask these seats, side by side, to speak in this role.
    Ask(Role, Vec<usize>),
    /// The step is complete, and the user may step in.
    Checkpoint,
    Close(Stop),
    Finish(Stop),
}

pub fn next(state: &State) -> Next {
    if let Some(reason) = state.closing {
        let may_spend = state.setup.kind == Kind::Brainstorm
            || state.insisted
            || overrun(state, Usage::default()).is_none();
        return facilitate(state, Role::Conclusion).filter(|_| may_spend).unwrap_or(Next::Finish(reason));
    }
    let unheard = state.unheard();
    if !unheard.is_empty() {
        return Next::Ask(Role::Seat, unheard);
    }
    match state.setup.kind {
        _ if state.completed() < state.step => Next::Finish(Stop::NoAnswers),
        Kind::Brainstorm if state.step >= ROUNDS => Next::Close(Stop::Completed),
        Kind::Brainstorm => facilitate(state, Role::Summary).unwrap_or(Next::Checkpoint),
        Kind::Debate => {
            compare(state).or_else(|| verdict(state).map(Next::Close)).unwrap_or(Next::Checkpoint)
        }
    }
}

/// Has new wordings compared, where that could change the verdict on a debate.
fn compare(state: &State) -> Option<Next> {
    let differ = positions(state, state.step)?.windows(2).any(|pair| pair[0] != pair[1]);
    let due = differ && state.step >= 2 && state.camps.unsorted && overrun(state, Usage::default()).is_none();
    facilitate(state, Role::Comparison).filter(|_| due)
}

/// The seat to write a summary, a comparison or the conclusion: the facilitator, unless it has just failed.
fn facilitate(state: &State, role: Role) -> Option<Next> {
    let tried: Vec<_> = state.current(role).filter_map(|turn| turn.seat).collect();
    if state.facilitated(role).is_some() || tried.len() >= FACILITATORS {
        return None;
    }
    let present = state.answers(state.completed()).filter_map(|turn| turn.seat);
    let seat = present
        .filter(|seat| !tried.contains(seat))
        .min_by_key(|&seat| (seat != state.setup.facilitator, seat))?;
    Some(Next::Ask(role, vec![seat]))
}

/// Why a debate ends after the present cycle, if it does.
fn verdict(state: &State) -> Option<Stop> {
    let step = state.step;
    let steered = state.turns.iter().rfind(|turn| turn.role == Role::Feedback).map_or(0, |turn| turn.step);
    let now = positions(state, step);
    let distinct = now.as_ref().map_or(0, |now| now.iter().collect::<HashSet<_>>().len());
    let sure = state.answers(step).all(|turn| {
        !turn.stance.doubts && turn.stance.confidence.is_none_or(|sure| sure >= LEAST_CONFIDENCE)
    });
    let quorum = state.answers(step).count() >= state.setup.seats.len().min(2);
    let informed =
        state.since_feedback().filter(|turn| turn.role == Role::Seat && turn.step == step && turn.answered());
    // Agreement counts once the seats have read each other, and all that the user has said.
    if distinct == 1 && sure && quorum && step >= 2 && informed.count() == state.answers(step).count() {
        return Some(Stop::Converged);
    }
    let fresh = steered.max(state.budget_after);
    if distinct > 1
        && step >= 3
        && step - 2 >= fresh
        && (step - 2..step).all(|earlier| positions(state, earlier) == now)
    {
        return Some(Stop::Stalemate);
    }
    let out_of_cycles = step.saturating_sub(state.budget_after) >= state.budget.cycles.min(MOST_CYCLES);
    // The next cycle reads more than this one did, so it will cost at least as much.
    overrun(state, state.spent(|turn| turn.step == step)).or(out_of_cycles.then_some(Stop::CycleBudget))
}

/// Where every seat that has ever spoken stood after `step`; `None` if one of them cannot be read.
/// An absent seat keeps its last position, so an outage cannot pass for agreement.
fn positions(state: &State, step: u32) -> Option<Vec<usize>> {
    let latest = |seat| state.answers_of(seat).rfind(|turn: &&Turn| turn.step <= step);
    (0..state.setup.seats.len()).filter_map(latest).map(|turn| state.camp(turn)).collect()
}

/// The budget that spending `more` would reach.
fn overrun(state: &State, more: Usage) -> Option<Stop> {
    let (spent, budget) = (state.spent(|turn| turn.step > state.budget_after).plus(more), state.budget);
    if budget.tokens.is_some_and(|limit| spent.tokens() >= limit) {
        return Some(Stop::TokenBudget);
    }
    budget.cost.zip(spent.cost).filter(|(limit, spent)| spent >= limit).map(|_| Stop::CostBudget)
}

#[cfg(test)]
mod tests {
    use super::super::stance::Stance;
    use super::super::state::{Event, Setup};
    use super::*;
    use crate::config::{Budget, Participant};

    /// Plays a debate in which seat `s` replies `script(cycle)[s]`, where `-` is an absence.
    fn play<const N: usize>(budget: Budget, script: impl Fn(u32) -> [&'static str; N]) -> (Stop, u32) {
        let seats = vec![Participant::default(); N];
        let mut state = State::new(Setup { kind: Kind::Debate, seats, budget, ..Setup::default() });
        loop {
            match next(&state) {
                Next::Ask(role, seats) => {
                    for seat in seats {
                        let reply = script(state.step)[seat];
                        let mut turn = Turn::new(state.step, role, Some(seat), reply.into());
                        if role == Role::Seat {
                            turn.stance = Stance::parse(reply, false, &[]);
                        }
                        turn.absent = (reply == "-").then(|| "down".into());
                        turn.usage = Usage { input: 100, cost: Some(0.25), ..Usage::default() };
                        state.apply(Event::Turn(turn.into()));
                    }
                }
                Next::Checkpoint => state.apply(Event::Open { step: state.step + 1 }),
                Next::Close(reason) | Next::Finish(reason) => return (reason, state.step),
            }
        }
    }

    fn ends<const N: usize>(script: impl Fn(u32) -> [&'static str; N]) -> (Stop, u32) {
        play(Budget::default(), script)
    }

    const A: &str = "POSITION: Use SQLite.\nCONFIDENCE: 80";
    const B: &str = "POSITION: Use flat files.\nCONFIDENCE: 80";

    #[test]
    fn converges_when_all_hold_one_position_after_reading_each_other() {
        assert_eq!(ends(|_| [A, A]), (Stop::Converged, 2));
        assert_eq!(
            ends(|cycle| [A, A, if cycle < 3 { B } else { "**Position:** use sqlite" }]),
            (Stop::Converged, 3)
        );
    }

    #[test]
    fn a_stalemate_is_called_and_a_majority_is_not_convergence() {
        assert_eq!(ends(|_| [A, A, A, B]), (Stop::Stalemate, 3));
        assert_eq!(ends(|cycle| if cycle % 2 == 0 { [A, B] } else { [B, A] }), (Stop::CycleBudget, 6));
    }

    #[test]
    fn polite_agreement_does_not_converge() {
        let polite =
            ["I fully agree!\nPOSITION: Cap it at 5 GB", "I fully agree!\nPOSITION: Cap it at 50 GB"];
        assert_eq!(ends(|_| polite), (Stop::Stalemate, 3));
        assert_eq!(
            ends(|cycle| if cycle == 1 { [A, B] } else { ["POSITION: I agree with the others."; 2] }),
            (Stop::CycleBudget, 6)
        );
        assert_eq!(ends(|_| [A, "POSITION: Use SQLite.\nCONFIDENCE: 20"]), (Stop::CycleBudget, 6));
        assert_eq!(ends(|_| [A, "POSITION: Use SQLite.\nCONFIDENCE: Low"]), (Stop::CycleBudget, 6));
        assert_eq!(ends(|_| [A, "POSITION: Use SQLite.\nCONFIDENCE: 20-30%"]), (Stop::CycleBudget, 6));
        assert_eq!(ends(|_| [A, "POSITION: Use SQLite.\nCONFIDENCE: 7-8/10"]), (Stop::Converged, 2));
    }

    #[test]
    fn positions_that_cannot_be_parsed_neither_converge_nor_stall() {
        assert_eq!(ends(|_| ["Sounds good."; 3]), (Stop::CycleBudget, 6));
        assert_eq!(ends(|_| [A, A, "Sounds good."]), (Stop::CycleBudget, 6));
    }

    #[test]
    fn an_outage_is_not_agreement() {
        assert_eq!(ends(|cycle| [A, A, if cycle == 1 { B } else { "-" }]), (Stop::Stalemate, 3));
        assert_eq!(ends(|_| [A, "-"]), (Stop::CycleBudget, 6));
        assert_eq!(ends(|_| [A, A, "-"]), (Stop::Converged, 2));
        assert_eq!(ends(|_| ["-"; 2]), (Stop::NoAnswers, 1));
    }

    #[test]
    fn no_cycle_begins_that_the_budget_cannot_pay_for() {
        let endless = |_| ["no position"; 2];
        assert_eq!(play(Budget { tokens: Some(700), ..Budget::default() }, endless), (Stop::TokenBudget, 3));
        assert_eq!(play(Budget { cost: Some(1.2), ..Budget::default() }, endless), (Stop::CostBudget, 2));
    }
}
