//! Groups the positions that give the same answer.
//!
//! Equal wordings are grouped by code. The facilitator judges the rest from the bare sentences, so that neither
//! the speaker nor polite agreement can sway it.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use itertools::Itertools;
use regex::regex;

use super::position_parser::{Stance, key};

/// What the facilitator is asked about the numbered positions.
pub const QUESTION: &str = "Which of the numbered positions give the same main answer? Two do if they would lead the \
    user to the same decision, in whatever words or language, even where their conditions, reasons or added details \
    differ. They do not if they choose differently on the point that is in dispute. Write one line for each group, \
    keeping its English label, and no explanation:\n\
    SAME: <the group's numbers, with commas between>\n\
    If there is no such group, write SAME: none";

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
        groups.extend(
            split_by_amounts(members.unwrap_or_default()).into_iter().filter(|group| group.len() > 1),
        );
    }
    ((line.is_match(reply) && !is_invalid).then_some(groups), line.replace_all(reply, "").trim().into())
}

/// Whatever the facilitator says, 5 GB is not 50 GB. An amount that only one position states is a mere detail.
fn split_by_amounts(members: BTreeSet<&str>) -> Vec<Vec<String>> {
    let amounts = |position| numbers(position).collect::<BTreeSet<&str>>();
    let each = members.iter().map(|position| amounts(position)).sorted_by_key(BTreeSet::len).collect_vec();
    let agree = each.windows(2).all(|pair| pair[0].is_subset(&pair[1]));
    let mut groups: BTreeMap<Option<BTreeSet<&str>>, Vec<String>> = BTreeMap::new();
    for position in members {
        groups.entry((!agree).then(|| amounts(position))).or_default().push(position.into());
    }
    groups.into_values().collect()
}

/// A conclusion without its remarks on the numbered list, which the user never sees.
pub fn without_remarks(conclusion: &str) -> String {
    let remark = regex!(
        r"(?im)(?:^|[.!?。] ?)(?<sentence>(?:positions #?[0-9]+ ?(?:,|and|&)|position #?[0-9]+ (?:is|and|differs|gives|says)\b|立场 ?[0-9]+ ?[、和与]).*)"
    );
    let kept = remark.replace_all(conclusion, |found: &regex::Captures| {
        found[0][..found[0].len() - found["sentence"].len()].to_owned()
    });
    kept.trim().into()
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
    fn a_number_in_one_position_does_not_part_it_from_the_others() {
        let positions = ["Do not merge", "Block it until the 3 faults are fixed"];
        assert_eq!(read("SAME: 2, 3", &positions).0.unwrap()[0].len(), 2);
    }

    #[test]
    fn remarks_on_the_list_are_dropped() {
        let text =
            "## Next\nRead position 2 of the tuple.\n\nPositions 2 and 3 both block it, and 4 does not.";
        assert_eq!(without_remarks(text), "## Next\nRead position 2 of the tuple.");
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
