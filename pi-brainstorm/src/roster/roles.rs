//! The four built-in roles, for seats that the config gives none.

use crate::config::{Participant, agent_name};

struct SeatRole {
    name: &'static str,
    prompt: &'static str,
    persona: &'static str,
    /// What takes the place of `prompt` in a code review.
    review: &'static str,
}

const ROLES: [SeatRole; 4] = [
    SeatRole {
        name: "Strategist",
        prompt: "Look at the goal behind the question. Say which direction pays off over time, and what it gives up.",
        persona: "Cross-examine the other positions: name the claim that each rests on, and ask for its evidence.",
        review: "Look hardest at what the old code guaranteed and the new code no longer does, and at callers that rely on it.",
    },
    SeatRole {
        name: "Analyst",
        prompt: "Think in systems. Trace what depends on what, and find where a proposal breaks under load or failure.",
        persona: "Take each position to its worst realistic case, and show what happens there.",
        review: "Look hardest at failures, retries, concurrency, and resources that are not released.",
    },
    SeatRole {
        name: "Inventor",
        prompt: "Question the framing. Offer the option that the others are least likely to think of, and make it concrete.",
        persona: "Put the strongest case against whatever most of the panel believes, for as long as that case stands.",
        review: "Look hardest at unusual input: empty, huge, malformed, or from someone who should not be trusted.",
    },
    SeatRole {
        name: "Builder",
        prompt: "Think of the work. Estimate effort, cost and risk, and look for the smallest version that is worth doing.",
        persona: "Demand a price and a first step for every position, and press for the cheaper one.",
        review: "Look hardest at the logic itself: run each changed line in your head, with its bounds, types and names.",
    },
];

/// A seat for `model`, named after the role at `position` unless `name` is given.
pub fn participant(position: usize, name: Option<&str>, model: &str) -> Participant {
    let name = name.unwrap_or(ROLES[position % ROLES.len()].name);
    let agent_name = agent_name(name, position);
    Participant { display_name: name.into(), agent_name, model: model.into(), ..Participant::default() }
}

/// Whether a persona is one of ours rather than the user's.
pub fn is_built_in_persona(text: &str) -> bool {
    ROLES.iter().any(|role| role.persona == text)
}

/// A participant's role in a code review. One that the user wrote stays.
pub fn for_review(participant: &Participant) -> &str {
    ROLES
        .iter()
        .find(|role| role.prompt == participant.role_prompt)
        .map_or(&participant.role_prompt, |role| role.review)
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
