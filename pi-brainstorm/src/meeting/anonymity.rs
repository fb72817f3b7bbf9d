//! Keeps the seats anonymous to each other, as `Peer A` and `Peer B`, and gives the user their real names.

use std::collections::{HashMap, HashSet};
use std::sync::LazyLock;

use regex::{Captures, Regex, regex};

use super::journal::{Turn, TurnRole};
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

/// Replaces the seats' letters in a text with the names by which the user knows them.
pub(super) struct PeerNames<'a> {
    names: HashMap<char, &'a str>,
    /// Letters that this meeting also uses as words, like the `C` of a topic or the `B` of "plan B". These are
    /// replaced only after "Peer".
    terms: HashSet<char>,
}

impl<'a> PeerNames<'a> {
    pub fn new(state: &'a MeetingState) -> Self {
        let named = |seat| Some((state.peer(seat).pop()?, state.seat_name(Some(seat))));
        // Seats shorten "Peer B" to "B" too, so only the user's texts and the blind first step show a letter's
        // use as a word.
        let knows_no_letters =
            |turn: &&Turn| turn.role == TurnRole::Feedback || (turn.role == TurnRole::Seat && turn.step == 1);
        let said = state.turns.iter().filter(knows_no_letters);
        let texts = said.map(|turn| &turn.text).chain([&state.setup.topic]).chain(&state.setup.options);
        let found = texts.flat_map(|text| LETTERS.captures_iter(text).map(move |found| (text, found)));
        let terms = found.filter(|(text, found)| found.name("peer").is_none() && is_name(text, found));
        Self {
            names: (0..state.setup.seats.len()).filter_map(named).collect(),
            terms: terms.flat_map(|(_, found)| found["letters"].chars().collect::<Vec<_>>()).collect(),
        }
    }

    pub fn replace(&self, text: &str) -> String {
        self.replace_with(text, |names| names)
    }

    /// For a quotation, in which a change is shown in brackets.
    pub fn replace_in_brackets(&self, text: &str) -> String {
        self.replace_with(text, |names| format!("[{names}]"))
    }

    fn replace_with(&self, text: &str, mark: impl Fn(String) -> String) -> String {
        let named = |found: &Captures| {
            let (letters, before) = (&found["letters"], &text[..found.get_match().start()]);
            let is_term = letters.chars().any(|c| c.is_uppercase() && self.terms.contains(&c))
                || regex!(r"(?i)(?:option|plan|phase|step|variant|approach|design|方案|选项)s? ?$")
                    .is_match(before);
            let is_peer = found.name("peer").is_some() || (is_name(text, found) && !is_term);
            let name = |c: char| {
                if c.is_uppercase() {
                    self.names.get(&c).map(|&name| name.into())
                } else {
                    Some(c.to_string())
                }
            };
            let names: Option<String> = letters.chars().map(name).collect();
            names.filter(|_| is_peer).map_or_else(|| found[0].into(), &mark)
        };
        LETTERS.replace_all(text, named).into_owned()
    }
}

/// One capital letter or a list of them, perhaps after a word for a peer.
static LETTERS: LazyLock<Regex> = LazyLock::new(|| {
    let peer = r"(?-u:\b)(?i-u:peer|member|reviewer|seat|panelist)s? |(?:成员|同伴|同行|评审) ?";
    let more = r"(?:,? and |,? or |, | & |/| ?[、和与] ?)[A-P](?-u:\b)";
    Regex::new(&format!(r"(?<peer>{peer})?(?<letters>(?-u:\b)[A-P](?-u:\b)(?:{more})*)"))
        .expect("a valid pattern")
});

/// Whether letters stand for something, unlike the article in "A cache" or the `I` of `I/O`.
fn is_name(text: &str, found: &Captures) -> bool {
    let (before, after) = (&text[..found.get_match().start()], &text[found.get_match().end()..]);
    let is_word = ["A", "I"].contains(&&found["letters"]) && regex!(r"^(?: [^|]|['’][mdlv])").is_match(after);
    let is_joined =
        before.ends_with(['-', '/', '.', '°', '\\']) || regex!(r"^[-+#/\\]|^[.:]\S").is_match(after);
    !is_word && !is_joined && !["A/B", "I/O", "N/A"].contains(&&found["letters"])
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

#[cfg(test)]
mod tests {
    use super::*;

    fn named(terms: &[char], text: &str) -> String {
        let names = [('A', "Owl"), ('B', "Fox"), ('C', "Elk")].into();
        PeerNames { names, terms: terms.iter().copied().collect() }.replace(text)
    }

    #[test]
    fn a_letter_becomes_a_name_however_it_is_written() {
        for (text, expected) in [
            ("Peers B and C differ from peer A.", "Fox and Elk differ from Owl."),
            ("| High | A, B, C |\n| Low | A |", "| High | Owl, Fox, Elk |\n| Low | Owl |"),
            ("adopt A's design, as B says (C)", "adopt Owl's design, as Fox says (Elk)"),
            ("成员A和B认为", "Owl和Fox认为"),
        ] {
            assert_eq!(named(&[], text), expected);
        }
    }

    #[test]
    fn other_letters_stay() {
        let text = "A cache, as I said. Option B needs a B-tree in C++, an A/B test and drive D.";
        assert_eq!(named(&[], text), text);
        assert_eq!(named(&['C'], "Peer C would write it in C."), "Elk would write it in C.");
    }
}
