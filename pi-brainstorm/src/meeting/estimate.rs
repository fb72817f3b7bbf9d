//! Works out before any call what a run will send, and what will not fit.

use chat::Prompt;
use chat::fit::{self, ShortenedPart};
use itertools::Itertools;
use shared::Problem;

use super::journal::TurnRole;
use super::prompt::{self, Reader};
use super::shortened::{self, ShortenedAttachment};
use super::state::MeetingState;
use crate::config::Budget;
use crate::record::{FACILITATOR, MeetingKind};
use crate::review;
use crate::seat::Seat;

/// A run that would send more input tokens than this needs the user's yes.
const LARGE_RUN: usize = 200_000;
/// An answer of the 400 words that seats are asked for.
const ANSWER_TOKENS: usize = 600;
/// The cycles assumed for a debate whose limit was not raised. A debate in which nobody moves ends after three.
const USUAL_CYCLES: u32 = 3;
/// Older rounds are shown by their positions only.
const ROUNDS_IN_A_THREAD: usize = 5;

pub struct Estimate {
    calls: Vec<Call>,
    pub shortened: Vec<ShortenedAttachment>,
}

/// The input of one call.
struct Call {
    /// Whether it is a seat's first answer. A budget can stop any other call.
    is_first: bool,
    tokens: usize,
    dollars: Option<f64>,
}

impl Estimate {
    /// For the steps from the present one to the meeting's end, or to its next pause if it `pauses` there.
    pub fn new(state: &MeetingState, members: &[Seat], pauses: bool) -> Self {
        let mut estimate = Self { calls: Vec::new(), shortened: Vec::new() };
        let seats = (0..state.setup.seats.len())
            .filter(|_| state.closing.is_none())
            .map(|seat| (seat, TurnRole::Seat));
        let mut cuts = Vec::new();
        for (index, role) in seats.chain([(state.setup.facilitator, TurnRole::Conclusion)]) {
            let Some((member, Ok(model))) = members.get(index).map(|member| (member, &member.model)) else {
                continue;
            };
            let inputs = if state.reviews_in(state.step) {
                in_review(state, role, index)
            } else {
                let prompt = prompt::build(state, role, &Reader::new(index, &member.participant));
                let room = model.room_for_parts(&prompt);
                let reader =
                    if role.argues() { member.participant.display_name.as_str() } else { FACILITATOR };
                cuts.extend(expected_cuts(state, role, &prompt, room).into_iter().map(|part| (reader, part)));
                in_discussion(state, role, index, &prompt, room)
                    .take(if pauses { 1 } else { usize::MAX })
                    .collect()
            };
            estimate.calls.extend(inputs.into_iter().enumerate().map(|(n, tokens)| Call {
                is_first: n == 0 && role.argues(),
                tokens,
                dollars: model.input_price().map(|price| price * tokens as f64 / 1e6),
            }));
        }
        estimate.shortened = ShortenedAttachment::group(cuts.iter().map(|(reader, part)| (*reader, part)));
        estimate
    }

    fn sum(&self, only_first: bool) -> (usize, Option<f64>) {
        let calls = self.calls.iter().filter(|call| call.is_first || !only_first).collect_vec();
        let dollars = calls.iter().filter_map(|call| call.dollars).reduce(|a, b| a + b);
        (calls.iter().map(|call| call.tokens).sum(), dollars)
    }

    /// Refuses a run whose first step alone is over the budget. A debate always holds its first cycle.
    pub fn check_budget(&self, state: &MeetingState) -> Result<(), Problem> {
        let ((tokens, dollars), budget) = (self.sum(true), state.budget);
        let (needed, flag) = match (budget.tokens, budget.cost.zip(dollars)) {
            _ if state.setup.kind == MeetingKind::Debate => return Ok(()),
            (Some(limit), _) if tokens as u64 > limit => {
                (format!("{tokens} tokens, and the budget is {limit}"), "--max-tokens")
            }
            (_, Some((limit, dollars))) if dollars > limit => {
                (format!("${dollars:.4}, and the budget is ${limit}"), "--max-cost")
            }
            _ => return Ok(()),
        };
        let message =
            format!("{} alone would take about {needed}, so nothing was sent", state.step_name(state.step));
        Err(Problem::new("budget", message).hint(format!("raise {flag}, or give the panel less to read")))
    }

    /// The size of the run as a sentence, if it is large enough to need the user's yes.
    pub fn if_large(&self, token_budget: Option<u64>) -> Option<String> {
        let (tokens, dollars) = self.sum(false);
        let spendable = token_budget.map_or(tokens, |limit| tokens.min(limit as usize)).max(self.sum(true).0);
        let at_least = if self.calls.iter().all(|call| call.dollars.is_some()) { "" } else { "at least " };
        let price =
            dollars.map(|dollars| format!(", which cost {at_least}${dollars:.2} before any cache discount"));
        (spendable > LARGE_RUN).then(|| {
            format!(
                "This would send about {} input tokens{}",
                indicatif::HumanCount(tokens as u64 / 1000 * 1000),
                price.unwrap_or_default()
            )
        })
    }
}

/// The tokens that the answers of one step add to the record.
fn round(state: &MeetingState) -> usize {
    state.setup.seats.len() * ANSWER_TOKENS
}

fn steps_left(state: &MeetingState) -> usize {
    let steps = match state.setup.kind {
        _ if state.closing.is_some() => 1,
        MeetingKind::Debate if state.budget.cycles > Budget::default().cycles => state.budget.cycles,
        MeetingKind::Debate => USUAL_CYCLES.min(state.budget.cycles),
        _ => state.last_step().saturating_sub(state.step) + 1,
    };
    steps as usize
}

/// The input of a member's call in each step, or 0 where it has none. `prompt` is that of the present step.
fn in_discussion(
    state: &MeetingState,
    role: TurnRole,
    member: usize,
    prompt: &Prompt,
    room: usize,
) -> impl Iterator<Item = usize> {
    let (system, task, size) =
        (fit::tokens(&prompt.system), fit::tokens(&prompt.task), fit::size(&prompt.parts));
    let steps = steps_left(state);
    (0..steps).map(move |step| {
        let is_asked = match role {
            TurnRole::Seat => step > 0 || state.pending_seats().contains(&member),
            // A debate has no summaries, so its facilitator reads the record only at the end.
            _ => state.setup.kind != MeetingKind::Debate || step + 1 == steps,
        };
        let growth = (step + usize::from(!role.argues())).min(ROUNDS_IN_A_THREAD) * (round(state) + task);
        if is_asked { system + task + room.min(size + growth) } else { 0 }
    })
}

/// A seat reads each part that it has not read yet, and then again with the others' findings.
fn in_review(state: &MeetingState, role: TurnRole, member: usize) -> Vec<usize> {
    let is_unread =
        |step| state.closing.is_none() && state.answers(step).all(|turn| turn.seat != Some(member));
    let parts =
        state.setup.attachments.iter().zip(1..).filter(|&(_, step)| step >= state.step && is_unread(step));
    let readings = parts.map(|(part, _)| fit::tokens(&part.text) + review::prompt::INSTRUCTION_TOKENS);
    readings
        .flat_map(|reading| if role.argues() { [reading, reading + round(state)] } else { [0, round(state)] })
        .collect()
}

fn expected_cuts(state: &MeetingState, role: TurnRole, prompt: &Prompt, room: usize) -> Vec<ShortenedPart> {
    // Older rounds give way before an attachment does, so only the last one takes room from it.
    let answers = if role.argues() && steps_left(state) == 1 { 0 } else { round(state).min(room / 2) };
    shortened::attachments(fit::fit(&prompt.parts, room - answers).1)
}
