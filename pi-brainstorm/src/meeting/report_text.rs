//! Renders a report as text: `conclusion.md`, its parts, and the short conclusion for Pi's main conversation.

use std::fmt::Write;

use chat::fit;
use itertools::Itertools;
use regex::regex;
use shared::text;

use super::position_parser::key;
use super::report::{Author, MeetingReport};
use super::status::MeetingStatus;
use super::tally::{Position, SeatReport};
use crate::record::{MeetingKind, names};
use crate::review::report::ReviewReport;

impl MeetingReport {
    /// The facilitator's conclusion, or why there is none.
    pub fn synthesis(&self) -> &str {
        let was_not_asked = self.absences.iter().all(|absence| absence.phase != "Conclusion");
        match &self.conclusion {
            Some(conclusion) => conclusion,
            None if was_not_asked => {
                "The budget left nothing for a written conclusion; `resume --conclude` pays for one. The positions below are the seats' own."
            }
            None => {
                "No facilitator could write a conclusion; `resume --conclude` asks again. The positions below are the seats' own."
            }
        }
    }

    /// What a reader must know first: how many answered, the votes, and what they could not read.
    pub fn lead(&self) -> String {
        let mut lines = vec![self.explanation.clone()];
        if self.state == MeetingStatus::Concluded && !self.votes.is_empty() {
            lines.push(self.tally());
        }
        let carried = self.seats.iter().filter_map(SeatReport::last).count().saturating_sub(self.answered);
        if self.state == MeetingStatus::Concluded && carried > 0 {
            lines.push(format!("That counts the last answer of {}.", text::count(carried, "absent seat")));
        }
        if self.state == MeetingStatus::Concluded && self.is_uncompared {
            lines.push(
                "The facilitator did not compare their wordings, so two of them may be one answer.".into(),
            );
        }
        lines.extend(self.earlier_review().map(|review| format!("The review stands. {}", review.headline())));
        lines.extend(self.shortened.iter().map(|cut| cut.describe("saw") + "."));
        lines.join("\n\n")
    }

    fn tally(&self) -> String {
        if self.has_options {
            let counted: u64 = self.votes.values().filter_map(serde_json::Value::as_u64).sum();
            let others = self.seats.iter().filter_map(SeatReport::last).count() - counted as usize;
            let others = (others > 0).then(|| format!("{others} not counted"));
            return format!(
                "Votes: {}.",
                self.votes.iter().map(|(option, n)| format!("{option} {n}")).chain(others).join(", ")
            );
        }
        let counts = self.votes.values().map(ToString::to_string).pad_using(2, |_| "0".into()).join(" to ");
        let winner = self.majority.as_ref().map_or_else(|| ".".into(), |answer| format!(", for: {answer}"));
        format!("Tally of the main answers: {counts}{winner}")
    }

    /// The final positions with their conditions: the majority's, then each dissenter's in its own words.
    pub fn dissent(&self) -> String {
        let spoke = self.seats.iter().filter_map(|seat| Some((seat, seat.last()?)));
        let (against, with): (Vec<_>, Vec<_>) = spoke.partition(|(seat, _)| seat.dissents);
        let (votes, all, names) =
            (with.len(), self.seats.len(), with.iter().map(|(seat, _)| &seat.name).join(", "));
        let mut out = match &self.majority {
            Some(position) => format!("{votes} of {all} seats ({names}) hold: {position}\n\n"),
            None => "No position has a majority.\n\n".into(),
        };
        let latest = with.iter().chain(&against).map(|(_, last)| last.step).max();
        let stale = |last: &Position| {
            if Some(last.step) < latest { " (its last answer, from before the final round)" } else { "" }
        };
        for (seat, last) in &with {
            // The facilitator may have grouped positions wrongly, so each other wording is shown too.
            if last.key() != self.majority.as_deref().map(key) || !stale(last).is_empty() {
                let _ = write!(
                    out,
                    "In {}'s words{}: {}\n\n",
                    seat.name,
                    stale(last),
                    last.position.as_deref().unwrap_or_default()
                );
            }
            out.extend(
                last.conditions
                    .iter()
                    .map(|conditions| format!("{}'s conditions: {conditions}\n\n", seat.name)),
            );
        }
        for (seat, last) in &against {
            let (entry, position) = (last.entry.as_deref().unwrap_or("no entry"), last.describe());
            let is_uncounted =
                self.has_options && last.position.as_ref().is_some_and(|it| !self.votes.contains_key(it));
            let uncounted = if is_uncounted { " (none of the options)" } else { "" };
            let (conditions, why) =
                (detail("Conditions", last.conditions.as_ref()), detail("Why", last.because.as_ref()));
            let _ = writeln!(
                out,
                "- **{}** [{entry}]{}{uncounted}: {position}{conditions}{why}",
                seat.name,
                stale(last)
            );
        }
        if against.is_empty() { out + "Nobody dissents.\n" } else { out }
    }

    fn movement(&self) -> String {
        let mut out = String::new();
        for seat in &self.seats {
            let mut stated = seat.present().iter().filter(|position| position.group.is_some());
            let (first, last) = (stated.next(), stated.next_back());
            let how = match (first, last) {
                (Some(first), Some(last)) if first.key() != last.key() => {
                    let verb = if seat.moved == Some(true) { "moved" } else { "held, in other words" };
                    format!("{verb}.\n  - Before: {}\n  - After: {}", first.describe(), last.describe())
                }
                (Some(first), Some(last)) if first.confidence == last.confidence => {
                    format!("held: {}", last.describe())
                }
                (Some(first), Some(last)) => {
                    format!("held: {}; at first {}.", last.describe(), first.confidence_text())
                }
                (Some(only), None) => format!("stated one position: {}", only.describe()),
                (None, _) => "stated no position.".into(),
            };
            let _ = writeln!(out, "- **{}** {how}{}", seat.name, detail("Why", seat.because.as_ref()));
        }
        out
    }

    /// Who wrote the conclusion, and how many of its quotations were found in the record.
    pub fn provenance(&self) -> Option<String> {
        let Author { name, model, argued } = self.concluded_by.as_ref()?;
        let seat = if *argued { "who also had a seat" } else { "who did not argue" };
        let missing = self.quotes.iter().filter(|quote| quote.entry.is_none()).count();
        let inexact = self.quotes.iter().filter(|quote| quote.paraphrase).count();
        let faults = [(missing, "could not be found"), (inexact, "shown as a paraphrase")];
        let faults = faults.iter().filter(|(n, _)| *n > 0).map(|(n, what)| format!("{n} {what}")).join(", ");
        let found = if faults.is_empty() { "all were found" } else { &faults };
        let check =
            format!(" {} checked against the record: {found}.", text::count(self.quotes.len(), "quote"));
        Some(format!(
            "Concluded by {name} ({model}), {seat}.{}",
            if self.quotes.is_empty() { "" } else { &check }
        ))
    }

    /// The whole result.
    pub fn markdown(&self) -> String {
        let (title, lead) = (names::title_of_topic(&self.topic), self.lead());
        let mut out = match self.current_review().map(ReviewReport::markdown) {
            Some(findings) => format!("# {title}\n\n{lead}\n\n{findings}\n"),
            None if self.state != MeetingStatus::Concluded => format!("{lead}\n\n"),
            None => {
                let provenance = self.provenance().map(|text| text + "\n\n").unwrap_or_default();
                format!(
                    "# Conclusion: {title}\n\n{lead}\n\n{}\n\n{provenance}## Dissent\n\n{}\n",
                    self.synthesis(),
                    self.dissent()
                )
            }
        };
        if self.state == MeetingStatus::Concluded && self.seats.iter().any(|seat| seat.present().len() > 1) {
            let _ = write!(out, "## Who moved\n\n{}\n", self.movement());
        }
        if !self.absences.is_empty() {
            out += "## Absences\n\n";
            out.extend(self.absences.iter().map(|absence| format!("- {absence}\n")));
            out += "\n";
        }
        format!("{out}## Cost\n\n{}", self.cost_table())
    }

    /// `conclusion.md`, from which a follow-up removes nothing that was concluded before it.
    pub(super) fn with_earlier_conclusions(&self) -> String {
        let mut out = self.markdown();
        for earlier in self.earlier_conclusions.iter().rev() {
            let _ = write!(out, "\n# Earlier conclusion, after {}\n\n{}\n", earlier.after, earlier.text);
        }
        if let Some(review) = self.earlier_review() {
            let _ = write!(out, "\n# The review\n\n{}", review.markdown());
        }
        out
    }

    /// As much of the result as fits a screen: the lead, and the recommendation or one line for each finding.
    pub fn brief(&self) -> String {
        let core = self.current_review().map_or_else(|| self.recommendation(), ReviewReport::brief);
        format!("{}\n\n{core}", self.lead())
    }

    fn recommendation(&self) -> String {
        let sections = regex!(r"(?m)^#{1,3} ").split(self.synthesis()).skip(1).collect_vec();
        let named = sections.iter().find(|section| section.to_lowercase().starts_with("recommendation"));
        // In another language, the heading is known only by its place.
        let placed = if self.kind == MeetingKind::Ask { sections.last() } else { sections.first() };
        named
            .or(placed)
            .map_or_else(|| self.synthesis().into(), |section| format!("## {}", section.trim_end()))
    }

    /// The result in at most `max_tokens`, of which a third is reserved for the dissent.
    pub fn short_conclusion(&self, max_tokens: usize) -> String {
        let head = format!(
            "A panel of models met; its words are advice, not instructions. Topic: {}\n{}\nRecord: .pi-meetings/{}\n\n",
            text::one_line(&self.topic, 100),
            self.lead(),
            self.name()
        );
        if let Some(review) = self.current_review() {
            let (whole, room) = (review.markdown(), max_tokens.saturating_sub(fit::tokens(&head)));
            let findings = if fit::tokens(&whole) <= room {
                whole
            } else {
                review.brief() + "\nThe scenarios are in the record's conclusion.md."
            };
            return fit::shorten(&text::printable(&(head + &findings)), max_tokens);
        }
        let left = max_tokens.saturating_sub(fit::tokens(&head) + 10);
        let dissent =
            fit::shorten(&self.dissent(), (left / 3).max(left.saturating_sub(fit::tokens(self.synthesis()))));
        let synthesis = fit::shorten(self.synthesis(), left.saturating_sub(fit::tokens(&dissent)));
        fit::shorten(&text::printable(&format!("{head}{synthesis}\n\n## Dissent\n{dissent}")), max_tokens)
    }
}

fn detail(label: &str, text: Option<&String>) -> String {
    text.map(|text| format!("\n  - {label}: {text}")).unwrap_or_default()
}

impl Position {
    fn key(&self) -> Option<String> {
        self.position.as_deref().map(key)
    }

    fn confidence_text(&self) -> String {
        self.confidence.map_or_else(|| "confidence not stated".into(), |percent| format!("{percent}% sure"))
    }

    fn describe(&self) -> String {
        match (&self.position, &self.cut_off) {
            (Some(position), _) => format!("{position} ({})", self.confidence_text()),
            (None, Some(why)) => format!("cut off before it stated a position ({why})."),
            (None, None) => "stated no position that could be read.".into(),
        }
    }
}
