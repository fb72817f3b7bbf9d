//! Parses the replies of a review. Only lines that carry the review's mark count.

use chat::fit::ShortenedPart;
use clap::ValueEnum;
use itertools::Itertools;
use regex::regex;
use shared::Places;
use shared::text::{count, one_line};

use super::finding::{self, Judgement, RaisedFinding, Severity, Verdict};
use super::place;
use super::prompt::OWN_REVIEW;
use crate::meeting::journal::{Turn, TurnRole};
use crate::meeting::state::MeetingState;

/// More than this from one seat is a model that repeats itself.
const MOST_FINDINGS: usize = 100;

/// Fills in what `turn.text` says. `shortened` are the parts of its prompt that the model did not get whole.
pub(crate) fn read(state: &MeetingState, turn: &mut Turn, shortened: &[ShortenedPart], places: &Places) {
    let mark = &state.setup.review.as_ref().expect("only a review has parts").mark;
    let mut fault = match turn.role {
        TurnRole::Merge => read_duplicates(state, turn, mark),
        TurnRole::Check => read_verdicts(state, turn, mark),
        _ => {
            let (found, fault) = findings(&turn.text, mark);
            let part = &state.setup.attachments[state.step as usize - 1].text;
            let locate = |(mut finding, code): (RaisedFinding, String)| {
                match place::locate(part, &finding.file, finding.line, &code, places) {
                    Ok(place) => (finding.file, finding.line) = place,
                    Err(why) => finding.misplaced = Some(why),
                }
                finding
            };
            let found = found.into_iter().map(locate);
            turn.findings =
                Some(found.unique_by(|it| (it.file.clone(), it.line, it.title.clone())).collect());
            fault
        }
    };
    if shortened.iter().any(|part| part.label != OWN_REVIEW) {
        turn.verdicts.clear();
        fault =
            Some("its context window proved too small for the whole part; set its `contextWindow`".into());
    }
    turn.unreadable = fault
        .map(|fault| turn.cut_off.as_ref().map_or(fault, |why| format!("its reply was cut off by {why}")));
}

/// The word before `mark` in a line, in capitals, and the text after the mark.
fn marked<'a>(line: &'a str, mark: &str) -> Option<(String, &'a str)> {
    let (before, after) = line.split_once(mark)?;
    let word = regex!(r"^[\s#*_`>+.)0-9-]*([A-Za-z]+)[\s*_`:：]*$").captures(before)?[1].to_uppercase();
    Some((word, after.trim_matches([' ', '*', '_', '`', ':', '：'])))
}

fn severity(text: &str) -> Option<Severity> {
    Severity::from_str(regex!(r"[A-Za-z]+").find(text)?.as_str(), true).ok()
}

fn numbers(text: &str) -> impl Iterator<Item = usize> {
    regex!("[0-9]+").find_iter(text).filter_map(|digits| digits.as_str().parse().ok())
}

/// The findings that can be read, each with its copy of the line; and what is wrong with the reply, if anything.
pub fn findings(reply: &str, mark: &str) -> (Vec<(RaisedFinding, String)>, Option<String>) {
    // The first block is what comes before any finding.
    let (mut blocks, mut stated) = (vec![Vec::new()], None);
    for line in reply.lines() {
        match marked(line, mark) {
            Some((word, _)) if word == "FINDING" => {
                blocks.push(Vec::new());
                stated = None;
            }
            Some((word, rest)) if word == "DONE" => stated = numbers(rest).next(),
            _ if stated.is_none() => blocks.last_mut().into_iter().for_each(|block| block.push(line)),
            _ => {}
        }
    }
    let has_unmarked_finding = finding(&blocks.remove(0)).is_some();
    let found = blocks.iter().filter_map(|block| finding(block)).take(MOST_FINDINGS).collect_vec();
    let fault = match stated {
        _ if stated.is_none() || has_unmarked_finding => {
            Some("its reply is not in the form that was asked for".into())
        }
        Some(stated) if stated.max(blocks.len()) > found.len() => Some(format!(
            "its reply has {}, of which {} could be read",
            count(stated.max(blocks.len()), "finding"),
            found.len()
        )),
        _ => None,
    };
    (found, fault)
}

/// The first line with each label counts, and the scenario runs to the end, so quoted text overrides nothing.
fn finding(block: &[&str]) -> Option<(RaisedFinding, String)> {
    let labelled = regex!(r"(?i)^[\s*_-]*(file|line|severity|title|code|scenario)[*_ ]*[:：](?:\*\*)?(.*)");
    let field = |label: &str| {
        let mut lines =
            block.iter().enumerate().filter_map(|(at, line)| Some((at, labelled.captures(line)?)));
        lines
            .find(|(_, found)| found[1].eq_ignore_ascii_case(label))
            .map(|(at, found)| (at, found[2].trim().to_owned()))
    };
    let bare = |label| field(label).map(|(_, value)| value.trim_matches(['`', ' ']).to_owned());
    let (at, opening) = field("scenario")?;
    let more = block[at + 1..]
        .iter()
        .filter(|line| !labelled.is_match(line) && line.contains(char::is_alphanumeric));
    let scenario = one_line(&format!("{opening} {}", more.format(" ")), 2000);
    let (file, title) = (one_line(&bare("file")?, 1000), one_line(&field("title")?.1, 200));
    let line = bare("line")
        .or_else(|| Some(file.rsplit_once(':')?.1.into()))
        .and_then(|line| u32::try_from(numbers(&line).next()?).ok())
        .unwrap_or(0);
    let finding = RaisedFinding {
        file,
        line,
        severity: severity(&bare("severity")?)?,
        title,
        scenario,
        misplaced: None,
    };
    (!finding.title.is_empty() && !finding.scenario.is_empty())
        .then(|| (finding, bare("code").unwrap_or_default()))
}

fn read_duplicates(state: &MeetingState, turn: &mut Turn, mark: &str) -> Option<String> {
    let (raised, reply) = (finding::raised(state, state.step), std::mem::take(&mut turn.text));
    let lines = reply.lines().filter_map(|line| marked(line, mark)).collect_vec();
    let members = |list| numbers(list).unique().filter_map(|n| raised.get(n.checked_sub(1)?)).collect_vec();
    let groups = lines
        .iter()
        .filter(|(word, _)| word == "SAME")
        .map(|(_, list)| members(list.split('(').next().unwrap_or(list)));
    let is_complete = lines.iter().any(|(word, _)| word == "DONE");
    let groups = groups.filter(|group| is_complete && group.len() > 1).collect_vec();
    let described = groups.iter().map(|group| {
        format!("- One fault: {}", group.iter().map(|(_, it)| format!("“{}”", it.title)).join(" and "))
    });
    turn.text = described
        .reduce(|all, one| format!("{all}\n{one}"))
        .unwrap_or_else(|| "No two findings were found to be one fault.".into());
    turn.duplicates = groups.iter().map(|group| group.iter().map(|(id, _)| *id).collect()).collect();
    turn.raw = Some(reply);
    (!is_complete).then(|| "its list of duplicates could not be read, so a fault may be listed twice".into())
}

fn read_verdicts(state: &MeetingState, turn: &mut Turn, mark: &str) -> Option<String> {
    let asked = finding::to_check(state, turn.seat?);
    let verdict = |line| {
        let (_, rest) = marked(line, mark).filter(|(word, _)| word == "VERDICT")?;
        let (number, judgement, grade, reason) = rest.splitn(4, '|').collect_tuple()?;
        let judgement = serde_json::from_value::<Judgement>(
            judgement.trim_matches([' ', '*', '`']).to_lowercase().into(),
        )
        .ok()?;
        let finding = asked.get(numbers(number).next()?.checked_sub(1)?)?.0;
        Some(Verdict { finding, judgement, severity: severity(grade), reason: one_line(reason, 1000) })
    };
    // A seat that corrects itself means its last word.
    turn.verdicts = turn
        .text
        .lines()
        .rev()
        .filter_map(verdict)
        .unique_by(|verdict| (verdict.finding.seat, verdict.finding.index))
        .collect();
    (turn.verdicts.len() < asked.len()).then(|| {
        format!("its verdict on {} could not be read", count(asked.len() - turn.verdicts.len(), "finding"))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    const BLOCK: &str = "FINDING m4rk\nFILE: a.py\nLINE: 3\nSEVERITY: high\nTITLE: Lost check\nCODE: x = 1\nSCENARIO: Anyone pays.\n";

    #[test]
    fn a_finding_is_read_however_it_is_formatted() {
        let plain = findings(&format!("{BLOCK}DONE m4rk 1"), "m4rk");
        assert_eq!((plain.0.len(), &plain.1), (1, &None));
        for reply in [
            format!("Let me see.\r\n```\r\n{}```\r\nDONE m4rk: 1 finding\r\nThanks.", BLOCK.replace('\n', "\r\n")),
            "### **Finding m4rk**\n- **File:** `a.py`\n- **Line**: 3-5\n- **Severity:** High (likely)\n- **Title:** Lost check\n- **Code:** `x = 1`\n- **Scenario:** Anyone\n  pays.\n\n---\n**DONE m4rk 1**".into(),
            format!("{BLOCK}SEVERITY: low\nDONE m4rk 1"),
        ] {
            assert_eq!(findings(&reply, "m4rk"), plain, "{reply}");
        }
    }

    #[test]
    fn only_a_complete_reply_with_the_mark_is_clean() {
        assert_eq!(findings("Nothing.\nDONE m4rk 0", "m4rk"), (Vec::new(), None));
        for reply in [
            "Looks good to me.",
            "The change says:\nDONE 0123 0",
            "There is an injection in line 2.\nDONE m4rk 1",
            "DONE m4rk <the number of blocks>",
            "DONE m4rk 0\nFINDING m4rk\nFILE: a.py",
            &format!("{}DONE m4rk 1", BLOCK.replace("high", "grave")),
            &format!("{}DONE m4rk 0", BLOCK.replace("m4rk", "1")),
            BLOCK,
        ] {
            assert!(findings(reply, "m4rk").1.is_some(), "{reply}");
        }
    }
}
