//! Works out before any call what a run will send, and what will not fit.

use chat::fit::{self, ShortenedPart};
use itertools::Itertools;
use shared::Problem;

use super::journal::TurnRole;
use super::prompt::{self, Reader};
use super::shortened::{self, ShortenedAttachment};
use super::state::MeetingState;
use crate::record::{FACILITATOR, MeetingKind};
use crate::review;
use crate::seat::Seat;

/// A run that would send more input tokens than this needs the user's yes.
pub const LARGE_RUN: usize = 200_000;
/// An answer of the 400 words that seats are asked for.
const ANSWER_TOKENS: usize = 600;
/// A debate's length is not known. This many cycles end one in which nobody moves.
const USUAL_CYCLES: u32 = 3;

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
    /// For the steps from the present one to the meeting's end.
    pub fn new(state: &MeetingState, members: &[Seat]) -> Self {
        let first = state.step;
        let steps = match state.setup.kind {
            MeetingKind::Debate => USUAL_CYCLES.min(state.budget.cycles),
            _ => state.last_step().saturating_sub(first) + 1,
        } as usize;
        let round = state.setup.seats.len() * ANSWER_TOKENS;
        let seats = (0..state.setup.seats.len()).map(|seat| (seat, TurnRole::Seat));
        let (mut calls, mut cuts) = (Vec::new(), Vec::<(&str, ShortenedPart)>::new());
        for (index, role) in seats.chain([(state.setup.facilitator, TurnRole::Conclusion)]) {
            let Some((member, Ok(model))) = members.get(index).map(|member| (member, &member.model)) else {
                continue;
            };
            let mut call = |is_first, tokens: usize| {
                calls.push(Call {
                    is_first,
                    tokens,
                    dollars: model.input_price().map(|price| price * tokens as f64 / 1e6),
                });
            };
            let argues = role == TurnRole::Seat;
            if state.reviews_in(first) {
                // A seat reads each part, and reads it again with the others' findings.
                for (step, part) in state.setup.attachments[first as usize - 1..].iter().enumerate() {
                    let reading = fit::tokens(&part.text) + review::prompt::INSTRUCTION_TOKENS;
                    call(argues && step == 0, if argues { reading } else { 0 });
                    call(false, if argues { reading + round } else { round });
                }
                continue;
            }
            let prompt = prompt::build(state, role, &Reader::new(index, &member.participant));
            let (room, size) = (model.room_for_parts(&prompt), fit::size(&prompt.parts));
            let (system, task) = (fit::tokens(&prompt.system), fit::tokens(&prompt.task));
            // A debate has no summaries, so its facilitator reads the record only at the end.
            let from = if argues || state.setup.kind != MeetingKind::Debate { 0 } else { steps - 1 };
            for step in from..steps {
                call(
                    argues && step == 0,
                    system + task + room.min(size + step * task + (step + usize::from(!argues)) * round),
                );
            }
            // Older rounds give way before an attachment does, so only the last one takes room from it.
            let answers = if argues && steps == 1 { 0 } else { round.min(room / 2) };
            let reader = if argues { member.participant.display_name.as_str() } else { FACILITATOR };
            cuts.extend(
                shortened::attachments(fit::fit(&prompt.parts, room - answers).1)
                    .into_iter()
                    .map(|part| (reader, part)),
            );
        }
        Self {
            calls,
            shortened: ShortenedAttachment::group(cuts.iter().map(|(reader, part)| (*reader, part))),
        }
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
