//! The record as a seat or the facilitator may read it, without what blindness and anonymity forbid.
//!
//! Each reader has a thread that only grows at its end, so that a provider's cache holds all that it has read.

use std::fmt::Write;

use chat::fit::{Priority, PromptPart};
use itertools::Itertools;
use regex::NoExpand;

use super::anonymity::{self_names, whole_words};
use super::journal::{Turn, TurnRole};
use super::position_groups;
use super::state::MeetingState;
use crate::review;

/// What an attachment's label begins with.
pub const ATTACHMENT: &str = "attachment: ";

pub fn topic(state: &MeetingState) -> PromptPart {
    PromptPart::new("the user: the topic", &state.setup.topic, Priority::Essential)
}

pub fn numbered_positions(positions: &[&str]) -> Option<PromptPart> {
    let part = || {
        PromptPart::new("the numbered positions", &position_groups::numbered(positions), Priority::Essential)
    };
    (!positions.is_empty()).then(part)
}

/// `task` gives what the seat was asked in a step.
pub fn for_seat(state: &MeetingState, seat: usize, task: &dyn Fn(u32) -> String) -> Vec<PromptPart> {
    // A seat never sees the step that it is speaking in, whoever has already answered.
    let record = Record::new(state, Some(seat), state.step - 1);
    record.parts(|step, parts| {
        let (own, peers): (Vec<_>, Vec<_>) =
            record.answers(step).partition(|(turn, _)| turn.seat == Some(seat));
        let in_thread =
            |part: PromptPart| if step >= record.first_in_full { part.answering(task(step)) } else { part };
        parts.extend(
            own.into_iter().map(|(_, part)| in_thread(part)).chain(peers.into_iter().map(|(_, part)| part)),
        );
        // A seat has read the answers itself, and needs the facilitator's text only to understand feedback on it.
        if record.turns(step).any(|turn| turn.role == TurnRole::Feedback) {
            for turn in record.turns(step) {
                parts.extend(record.of_facilitator(turn, false).or_else(|| record.feedback(turn)));
            }
        }
    })
}

/// `task` gives what `member` was asked in a role and a step, and with numbered positions or not.
pub fn for_facilitator(
    state: &MeetingState,
    member: usize,
    task: &dyn Fn(TurnRole, u32, bool) -> String,
) -> Vec<PromptPart> {
    let record = Record::new(state, None, state.step);
    record.parts(|step, parts| {
        parts.extend(record.answers(step).map(|(_, part)| part));
        for turn in record.turns(step) {
            let is_own = turn.seat == Some(member);
            match record.of_facilitator(turn, is_own) {
                Some(part) if is_own => {
                    parts.extend(numbered_positions(&turn.compared.iter().map(String::as_str).collect_vec()));
                    parts.push(part.answering(task(turn.role, step, !turn.compared.is_empty())));
                }
                other => parts.extend(other.or_else(|| record.feedback(turn))),
            }
        }
    })
}

/// The user's feedback. The user names seats but seats know each other only by letter, so its label adds the
/// letter of each seat named.
pub fn feedback(state: &MeetingState, text: &str) -> PromptPart {
    let mut label = "the user: feedback to act on".to_owned();
    for (seat, who) in state.setup.seats.iter().enumerate() {
        if whole_words(&[&who.display_name]).is_some_and(|name| name.is_match(text)) {
            let _ = write!(label, "; {} is {}", who.display_name, state.peer(seat));
        }
    }
    PromptPart::new(label, text, Priority::Essential)
}

struct Record<'a> {
    state: &'a MeetingState,
    /// The seat that reads it; `None` for the facilitator.
    reader: Option<usize>,
    /// The last step whose answers it holds.
    latest: u32,
    /// Steps before this one are shown by their positions only, so that the cost of a cycle stops growing.
    first_in_full: u32,
}

impl<'a> Record<'a> {
    fn new(state: &'a MeetingState, reader: Option<usize>, latest: u32) -> Self {
        // Shortening a thread loses its cache, so that happens only at steps 7, 11, 15 and so on.
        Self { state, reader, latest, first_in_full: state.step.saturating_sub(3) / 4 * 4 + 1 }
    }

    /// The topic and the attachments, and then what `add` gives for each step.
    fn parts(&self, add: impl Fn(u32, &mut Vec<PromptPart>)) -> Vec<PromptPart> {
        let mut parts = vec![topic(self.state)];
        for attachment in &self.state.setup.attachments {
            parts.push(PromptPart::new(
                format!("{ATTACHMENT}{}", attachment.name),
                &attachment.text,
                Priority::Current,
            ));
        }
        parts.extend(review::prompt::result(self.state));
        (0..=self.latest).for_each(|step| add(step, &mut parts));
        parts
    }

    fn turns(&self, step: u32) -> impl Iterator<Item = &'a Turn> {
        self.state.turns.iter().filter(move |turn| turn.step == step && turn.answered())
    }

    /// Where a window is too small, the latest step shares it with the attachments, and older steps get the rest.
    fn priority(&self, step: u32) -> Priority {
        if step >= self.latest.min(self.state.completed()) { Priority::Current } else { Priority::Background }
    }

    /// The seats' answers in `step`, in an order that is this reader's own.
    fn answers(&self, step: u32) -> impl Iterator<Item = (&'a Turn, PromptPart)> {
        let state = self.state;
        let so_far = state.turns.iter().filter(|turn| turn.step <= step);
        let positions = so_far.filter_map(|turn| turn.stance.position.as_deref());
        let subject = positions
            .chain([state.setup.topic.as_str()])
            .chain(state.setup.options.iter().map(String::as_str));
        let subject = subject.collect_vec().join("\n").to_lowercase();
        let answers = state.answers(step).filter(|_| !state.reviews_in(step)).sorted_by_key(|turn| turn.seat);
        let salt = u64::from(step) << 8 | self.reader.map_or(0, |seat| seat as u64 + 1);
        state.shuffled(answers.collect(), salt).into_iter().filter_map(move |turn| {
            let (seat, is_own) = (turn.seat?, turn.seat == self.reader);
            let mut text = match &turn.stance.position {
                _ if step >= self.first_in_full => turn.text.clone(),
                position => format!("POSITION: {}", position.as_ref()?),
            };
            let peer = state.peer(seat);
            if let Some(names) = self_names(&state.setup.seats[seat], &subject) {
                text = names.replace_all(&text, NoExpand(&peer)).into_owned();
            }
            let mut label =
                format!("{peer}{}, {}", if is_own { " (you)" } else { "" }, state.step_name(step));
            if let Some(entry) = turn.entry.as_ref().filter(|_| self.reader.is_none()) {
                let _ = write!(label, ", entry {entry}");
            }
            label += if turn.cut_off.is_some() { ", cut off" } else { "" };
            Some((turn, PromptPart::new(label, &text, self.priority(step))))
        })
    }

    /// A summary or a conclusion as the facilitator wrote it, before the peers were named. Only its writer is
    /// shown its answer about the numbered positions.
    fn of_facilitator(&self, turn: &Turn, is_own: bool) -> Option<PromptPart> {
        let is_shown =
            matches!(turn.role, TurnRole::Summary | TurnRole::Conclusion) && turn.step >= self.first_in_full;
        let raw = turn.raw.as_ref().filter(|_| is_shown)?;
        let text = if is_own { raw.clone() } else { position_groups::read(raw, &[]).1 };
        let label = format!("the facilitator, {}", self.state.phase(turn.role, turn.step));
        Some(PromptPart::new(label, &text, self.priority(turn.step)))
    }

    fn feedback(&self, turn: &Turn) -> Option<PromptPart> {
        (turn.role == TurnRole::Feedback).then(|| feedback(self.state, &turn.text))
    }
}
