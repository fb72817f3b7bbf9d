//! Which positions are one answer.
//!
//! Equal words are. Whether other words are is put to the facilitator, who is shown the bare
//! sentences: neither who said them nor the politeness around them.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use regex::regex;

use super::stance::{Stance, key};

/// What the facilitator is asked about the numbered positions.
pub const QUESTION: &str = "Which of the numbered positions are one answer in different words? Two are, if a user who \
    followed either would do exactly the same. Another choice, amount, order or condition makes another answer, and so \
    does any doubt. End with one line for each group, keeping its English label:\n\
    SAME: <the group's numbers, with commas between>\n\
    If there is no such group, end with SAME: none";

/// Position 1 in every list, which no seat holds. A model that puts it in a group is not reading.
const DECOY: &str = "Put the question to another panel next year.";

/// Every wording heard so far, with a number that those of one answer share.
#[derive(Debug, Default)]
pub struct PositionGroups {
    wordings: HashMap<String, usize>,
    /// Whether a wording has come up since the facilitator last compared them.
    pub unsorted: bool,
}

impl PositionGroups {
    pub fn hear(&mut self, stance: &Stance) {
        if let Some(position) = &stance.position {
            let known = self.wordings.len();
            self.wordings.entry(key(position)).or_insert(known);
            self.unsorted |= self.wordings.len() > known;
        }
    }

    /// Takes the facilitator's word that the positions in each group are one answer.
    pub fn join(&mut self, groups: &[Vec<String>]) {
        self.unsorted = false;
        for group in groups {
            let camps: BTreeSet<usize> = group.iter().filter_map(|position| self.of(position)).collect();
            for camp in self.wordings.values_mut().filter(|camp| camps.contains(camp)) {
                *camp = *camps.first().unwrap_or(camp);
            }
        }
    }

    pub fn of(&self, position: &str) -> Option<usize> {
        self.wordings.get(&key(position)).copied()
    }

    /// One wording for each camp among `positions`, in an order that says nothing of the seats.
    pub fn distinct<'a>(&self, positions: impl Iterator<Item = &'a str>) -> Vec<&'a str> {
        let (sorted, mut seen) = (positions.collect::<BTreeSet<_>>(), HashSet::new());
        sorted.into_iter().filter(|position| seen.insert(self.of(position))).collect()
    }
}

/// `positions` as the facilitator is shown them.
pub fn numbered(positions: &[&str]) -> String {
    let lines = [DECOY].iter().chain(positions).zip(1..).map(|(position, n)| format!("{n}. {position}"));
    lines.collect::<Vec<_>>().join("\n")
}

/// The groups that a reply makes of the [`numbered`] `positions`, and the reply without those lines.
/// `None` if it has no such line, or falls for the decoy: that is no finding that they all differ.
pub fn read(reply: &str, positions: &[&str]) -> (Option<Vec<Vec<String>>>, String) {
    let line = regex!(
        r"(?mR)^[ \t*_`+-]*(?i-u:same)[*_` ]*[:：][*_` <\[]*((?i-u:none)|(?:[0-9 ,，、=&#]|and)+)[*_`>\].。 ]*(?:\(.*\))?$"
    );
    let (mut groups, mut careless) = (Vec::new(), false);
    for found in line.captures_iter(reply) {
        let named = |number: &str| positions.get(number.parse::<usize>().ok()?.checked_sub(2)?).copied();
        let members: Option<BTreeSet<&str>> = numbers(&found[1]).map(named).collect();
        careless |= members.is_none() && numbers(&found[1]).count() > 1;
        // Whatever the facilitator says, 5 GB is not 50 GB.
        let mut by_numbers: BTreeMap<BTreeSet<&str>, Vec<String>> = BTreeMap::new();
        for position in members.unwrap_or_default() {
            by_numbers.entry(numbers(position).collect()).or_default().push(position.into());
        }
        groups.extend(by_numbers.into_values().filter(|group| group.len() > 1));
    }
    ((line.is_match(reply) && !careless).then_some(groups), line.replace_all(reply, "").trim_end().into())
}

fn numbers(text: &str) -> impl Iterator<Item = &str> {
    regex!(r"[0-9]+(?:\.[0-9]+)*").find_iter(text).map(|number| number.as_str())
}

/// A comparison, as its entry shows it.
pub fn describe(groups: &[Vec<String>]) -> String {
    let lines: Vec<String> =
        groups.iter().map(|group| format!("- One answer: “{}”", group.join("” and “"))).collect();
    if lines.is_empty() { "No two wordings were found to be one answer.".into() } else { lines.join("\n") }
}

#[cfg(test)]
mod tests {
    use super::*;

    const POSITIONS: [&str; 4] = ["Go with SQLite", "Use SQLite", "Cap it at 5 GB", "Cap it at 50 GB"];

    #[test]
    fn a_group_is_read_however_it_is_dressed() {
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
