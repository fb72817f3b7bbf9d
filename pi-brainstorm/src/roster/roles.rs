//! The four built-in roles, for seats that the config gives none.

use crate::config::{Participant, agent_name};

struct SeatRole {
    name: &'static str,
    prompt: &'static str,
    persona: &'static str,
}

const ROLES: [SeatRole; 4] = [
    SeatRole {
        name: "Strategist",
        prompt: "Look at the goal behind the question. Say which direction pays off over time, and what it gives up.",
        persona: "Cross-examine the other positions: name the claim that each rests on, and ask for its evidence.",
    },
    SeatRole {
        name: "Analyst",
        prompt: "Think in systems. Trace what depends on what, and find where a proposal breaks under load or failure.",
        persona: "Take each position to its worst realistic case, and show what happens there.",
    },
    SeatRole {
        name: "Inventor",
        prompt: "Question the framing. Offer the option that the others are least likely to think of, and make it concrete.",
        persona: "Put the strongest case against whatever most of the panel believes, for as long as that case stands.",
    },
    SeatRole {
        name: "Builder",
        prompt: "Think of the work. Estimate effort, cost and risk, and look for the smallest version that is worth doing.",
        persona: "Demand a price and a first step for every position, and press for the cheaper one.",
    },
];

/// A seat for `model`, named after the role at `position` unless `name` is given.
pub fn participant(position: usize, name: Option<&str>, model: &str) -> Participant {
    let name = name.unwrap_or(ROLES[position % ROLES.len()].name);
    let agent_name = agent_name(name, position);
    Participant { display_name: name.into(), agent_name, model: model.into(), ..Participant::default() }
}

/// Gives a participant the role or persona that it lacks.
pub fn fill_in(participant: &mut Participant, position: usize) {
    let role = &ROLES[position % ROLES.len()];
    if participant.role_prompt.is_empty() {
        participant.role_prompt = role.prompt.into();
        participant.role_title.get_or_insert_with(|| role.name.into());
        participant.persona_prompt.get_or_insert_with(|| role.persona.into());
    }
}
