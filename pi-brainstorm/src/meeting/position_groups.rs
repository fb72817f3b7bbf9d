//! Groups the positions that give the same answer.
//!
//! Equal wordings are grouped by code. The facilitator judges the rest from the bare sentences, so that neither
//! the speaker nor polite agreement can sway it.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use itertools::Itertools;
use regex::regex;

use super::position_parser::{Stance, key};

/// What the facilitator is asked about the numbered positions.
pub const QUESTION: &str = "Which of the numbered positions are one answer in different words? Two are, if a user who \
    followed either would do exactly the same. Another choice, amount, order or condition makes another answer, and so \
    does any doubt. End with one line for each group, keeping its English label:\n\
    SAME: <the group's numbers, with commas between>\n\
    If there is no such group, end with SAME: none";

/// A position that no seat holds, listed first. A model that groups it with another has not read the list.
const DECOY: &str = "Put the question to another panel next year.";

/// Maps each wording so far to the number of its group.
#[derive(Debug, Default)]
pub struct PositionGroups {
    wordings: HashMap<String, usize>,
    /// Whether a wording has come up since the facilitator last compared them.
    pub has_new_wording: bool,
}

impl PositionGroups {
    pub fn add(&mut self, stance: &Stance) {
        if let Some(position) = &stance.position {
            let known = self.wordings.len();
            self.wordings.entry(key(position)).or_insert(known);
            self.has_new_wording |= self.wordings.len() > known;
        }
    }

    /// Merges the groups that the facilitator found to be the same answer.
    pub fn join(&mut self, groups: &[Vec<String>]) {
        self.has_new_wording = false;
        for group in groups {
            let numbers: BTreeSet<usize> = group.iter().filter_map(|position| self.of(position)).collect();
            for number in self.wordings.values_mut().filter(|number| numbers.contains(number)) {
                *number = *numbers.first().unwrap_or(number);
            }
        }
    }

    pub fn of(&self, position: &str) -> Option<usize> {
        self.wordings.get(&key(position)).copied()
    }

    /// One wording for each group among `positions`, sorted so that the order reveals nothing about the seats.
    pub fn distinct<'a>(&self, positions: impl Iterator<Item = &'a str>) -> Vec<&'a str> {
        positions.sorted().unique_by(|position| self.of(position)).collect()
    }
}

/// `positions` as the facilitator is shown them.
pub fn numbered(positions: &[&str]) -> String {
    [DECOY].iter().chain(positions).zip(1..).map(|(position, n)| format!("{n}. {position}")).join("\n")
}

/// Parses the `SAME:` lines of a reply about the [`numbered`] `positions`, and gives the reply without them.
/// The groups are `None`, rather than empty, if there is no such line or one includes the decoy.
pub fn read(reply: &str, positions: &[&str]) -> (Option<Vec<Vec<String>>>, String) {
    let line = regex!(
        r"(?mR)^[ \t*_`+-]*(?i-u:same)[*_` ]*[:：][*_` <\[]*((?i-u:none)|(?:[0-9 ,，、=&#]|and)+)[*_`>\].。 ]*(?:\(.*\))?$"
    );
    let (mut groups, mut is_invalid) = (Vec::new(), false);
    for found in line.captures_iter(reply) {
        let named = |number: &str| positions.get(number.parse::<usize>().ok()?.checked_sub(2)?).copied();
        let members: Option<BTreeSet<&str>> = numbers(&found[1]).map(named).collect();
        is_invalid |= members.is_none() && numbers(&found[1]).count() > 1;
        // Whatever the facilitator says, 5 GB is not 50 GB.
        let mut by_numbers: BTreeMap<BTreeSet<&str>, Vec<String>> = BTreeMap::new();
        for position in members.unwrap_or_default() {
            by_numbers.entry(numbers(position).collect()).or_default().push(position.into());
        }
        groups.extend(by_numbers.into_values().filter(|group| group.len() > 1));
    }
    ((line.is_match(reply) && !is_invalid).then_some(groups), line.replace_all(reply, "").trim_end().into())
}

fn numbers(text: &str) -> impl Iterator<Item = &str> {
    regex!(r"[0-9]+(?:\.[0-9]+)*").find_iter(text).map(|number| number.as_str())
}

/// A comparison, as its entry shows it.
pub fn describe(groups: &[Vec<String>]) -> String {
    let lines = groups.iter().map(|group| format!("- One answer: “{}”", group.join("” and “"))).join("\n");
    if lines.is_empty() { "No two wordings were found to be one answer.".into() } else { lines }
}

#[cfg(test)]
mod tests {
    use super::*;

    const POSITIONS: [&str; 4] = ["Go with SQLite", "Use SQLite", "Cap it at 5 GB", "Cap it at 50 GB"];

    #[test]
    fn a_group_is_read_however_it_is_formatted() {
        for line in [
            "SAME: 2, 3",
            "**Same:** 3 and 2.\r\n",
            "- SAME：<2，3>",
            "SAME: 2=3 (both SQLite)",
            "SAME: 2,3,4,5",
            "SAME: [2, 3]",
            "SAME: #2、#3。",
        ] {
            let (groups, rest) = read(&format!("Text.\n{line}"), &POSITIONS);
            assert_eq!(
                (groups, &*rest),
                (Some(vec![vec![POSITIONS[0].into(), POSITIONS[1].into()]]), "Text."),
                "{line}"
            );
        }
    }

    #[test]
    fn nothing_else_joins_positions() {
        for reply in [
            "SAME: none",
            "SAME: 1, 2, 3",
            "SAME: 2, 3\nSAME: 1, 4",
            "SAME: 4, 5",
            "SAME: 2, 3, 9",
            "SAME: 2, 2",
            "SAME: 2 and 3 are not",
            QUESTION,
        ] {
            assert!(read(reply, &POSITIONS).0.unwrap_or_default().is_empty(), "{reply}");
        }
    }
}
