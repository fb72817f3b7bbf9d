//! Keeps the seats anonymous to each other, as `Peer A` and `Peer B`, and gives the user their real names.

use regex::{Captures, Regex, regex};

use super::state::MeetingState;
use crate::config::Participant;

impl MeetingState {
    /// `items` in an order that follows from the meeting's seed and `salt`.
    pub fn shuffled<T>(&self, mut items: Vec<T>, salt: u64) -> Vec<T> {
        fastrand::Rng::with_seed(u64::from(self.setup.seed) << 32 | salt).shuffle(&mut items);
        items
    }

    /// What a seat is called in front of the others: `Peer C`. The letters are the same for every
    /// reader, so that one peer's remark about another stays true, and say nothing of the roster.
    pub fn peer(&self, seat: usize) -> String {
        format!("Peer {}", self.shuffled(('A'..='Z').take(self.setup.seats.len()).collect(), 0)[seat])
    }
}

/// Replaces each `Peer A` in `text` with the seat's name, by which the user knows it.
pub(super) fn name_peers(state: &MeetingState, text: &str) -> String {
    let peers = regex!(r"Peer [A-P](?-u:\b)|Peers [A-P](?:(?:,? and |,? or |, | & |/)[A-P](?-u:\b))+");
    let name = |letter: char| {
        let seat = (0..state.setup.seats.len()).find(|&seat| state.peer(seat).ends_with(letter))?;
        Some(state.seat_name(Some(seat)).to_owned())
    };
    let named = |found: &Captures| {
        let letters = found[0].split_once(' ').unwrap_or_default().1.chars();
        let names: Option<String> =
            letters.map(|c| if c.is_uppercase() { name(c) } else { Some(c.into()) }).collect();
        names.unwrap_or_else(|| found[0].into())
    };
    peers.replace_all(text, named).into_owned()
}

/// Matches the names that would reveal a seat's identity. Names in `subject` are left alone, since the meeting
/// is about them: "Use Claude" must not reach the others as "Use Peer A".
pub(super) fn self_names(who: &Participant, subject: &str) -> Option<Regex> {
    let id = who.model.rsplit('/').next().and_then(|id| id.split(':').next());
    let id = id.filter(|id| id.contains(|c: char| !c.is_alphabetic()));
    let names = [Some(who.agent_name.as_str()), id, who.persona_label.as_deref(), Some(&who.display_name)];
    let is_revealing = |name: &&str| name.len() >= 3 && !subject.contains(&name.to_lowercase());
    whole_words(&names.into_iter().flatten().filter(is_revealing).collect::<Vec<_>>())
}

pub(super) fn whole_words(names: &[&str]) -> Option<Regex> {
    let edge = |c: Option<char>| if c.is_some_and(|c| c.is_ascii_alphanumeric()) { r"(?-u:\b)" } else { "" };
    let each = names.iter().map(|name| {
        format!("{}{}{}", edge(name.chars().next()), regex::escape(name), edge(name.chars().last()))
    });
    Regex::new(&each.reduce(|all, one| format!("{all}|{one}"))?).ok()
}
