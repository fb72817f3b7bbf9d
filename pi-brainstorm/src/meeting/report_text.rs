//! Renders a report as text: `conclusion.md`, its parts, and the short conclusion for Pi's main conversation.

use std::fmt::Write;

use chat::{ChatUsage, fit};
use console::{Alignment, measure_text_width, pad_str};
use shared::text;

use super::position_parser::key;
use super::report::{MeetingReport, Position};
use super::state::StopReason;
use crate::record::{FACILITATOR, names};

impl MeetingReport {
    /// The facilitator's conclusion, or why there is none.
    pub fn synthesis(&self) -> &str {
        let was_not_asked = self.absences.iter().all(|absence| absence.phase != "Conclusion");
        match &self.conclusion {
            Some(conclusion) => conclusion,
            None if was_not_asked && self.stop_reason.is_some_and(StopReason::is_budget) => {
                "The budget left nothing for a written conclusion; `resume --conclude` pays for one. The positions below are the seats' own."
            }
            None => {
                "No facilitator could write a conclusion; `resume --conclude` asks again. The positions below are the seats' own."
            }
        }
    }

    /// The final positions: the majority's, then each dissenter's in its own words.
    pub fn dissent(&self) -> String {
        let spoke = self.seats.iter().filter_map(|seat| Some((seat, seat.last()?)));
        let (against, with): (Vec<_>, Vec<_>) = spoke.partition(|(seat, _)| seat.dissents);
        let names: Vec<&str> = with.iter().map(|(seat, _)| seat.name.as_str()).collect();
        let (votes, all) = (with.len(), self.seats.len());
        let mut out = match &self.majority {
            Some(position) => format!("{votes} of {all} seats ({}) hold: {position}\n\n", names.join(", ")),
            None => "No position has more seats than every other.\n\n".into(),
        };
        // The facilitator may have grouped positions wrongly, so each other wording is shown too.
        for (seat, last) in with.iter().filter(|(_, last)| last.key() != self.majority.as_deref().map(key)) {
            let _ =
                write!(out, "In {}'s words: {}\n\n", seat.name, last.position.as_deref().unwrap_or_default());
        }
        for (seat, last) in &against {
            let entry = last.entry.as_deref().unwrap_or("no entry");
            let (position, why) = (last.describe(), why(last.because.as_ref()));
            let _ = writeln!(out, "- **{}** [{entry}]: {position}{why}", seat.name);
        }
        if against.is_empty() { out + "Nobody dissents.\n" } else { out }
    }

    fn movement(&self) -> String {
        let mut out = String::new();
        for seat in &self.seats {
            let mut stated = seat.positions.iter().filter(|position| position.group.is_some());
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
            let _ = writeln!(out, "- **{}** ({}) {how}{}", seat.name, seat.peer, why(seat.because.as_ref()));
        }
        out
    }

    /// The cells of the cost table: a header, each seat, the facilitator and the total.
    pub fn cost_rows(&self) -> Vec<[String; 7]> {
        let row = |name: &str, model: &str, usage: &ChatUsage| {
            let approximate = if usage.estimated { "~" } else { "" };
            let cost = usage.cost.map_or_else(|| "unknown".into(), |cost| format!("${cost:.4}"));
            let (input, output) =
                (format!("{approximate}{}", usage.input), format!("{approximate}{}", usage.output));
            let time = format!("{:.1} s", usage.ms as f64 / 1000.0);
            [name.into(), model.into(), usage.calls.to_string(), input, output, cost, time]
        };
        let mut total = row("Total", "", &self.total);
        let is_unpriced = |usage: &ChatUsage| usage.cost.is_none() && usage.tokens() > 0;
        if self.total.cost.is_some() && self.seats.iter().any(|seat| is_unpriced(&seat.usage)) {
            total[5].insert_str(0, "at least ");
        }
        let header = ["Seat", "Model", "Calls", "Tokens in", "Tokens out", "Cost", "Time"].map(str::to_owned);
        let seats = self.seats.iter().map(|seat| row(&seat.name, &seat.model, &seat.usage));
        [header].into_iter().chain(seats).chain([row(FACILITATOR, "", &self.facilitator), total]).collect()
    }

    /// The costs as a Markdown table whose columns also line up as plain text.
    pub fn cost_table(&self) -> String {
        let mut rows = self.cost_rows();
        let widths: [usize; 7] = std::array::from_fn(|column| {
            rows.iter().map(|row| measure_text_width(&row[column])).max().unwrap_or(0)
        });
        rows.insert(1, widths.map(|width| "-".repeat(width)));
        let cell = |(text, width): (&String, usize)| {
            format!("| {} ", pad_str(&names::line(text).replace('|', "\\|"), width, Alignment::Left, None))
        };
        let line = |row: &[String; 7]| row.iter().zip(widths).map(cell).collect::<String>() + "|\n";
        rows.iter().map(line).collect()
    }

    /// A sentence on how many quotations were found in the record, if there were any.
    pub fn quote_check(&self) -> Option<String> {
        let missing = self.quotes.iter().filter(|quote| quote.entry.is_none()).count();
        let found =
            if missing == 0 { "all were found".into() } else { format!("{missing} could not be found") };
        let quotes = text::count(self.quotes.len(), "quote");
        (!self.quotes.is_empty()).then(|| format!("{quotes} checked against the record: {found}."))
    }

    /// `conclusion.md`.
    pub fn markdown(&self) -> String {
        let (title, synthesis) = (names::title(&self.topic), self.synthesis());
        let mut out = format!("# Conclusion: {title}\n\n{}\n\n{synthesis}\n\n", self.explanation);
        out.extend(self.quote_check().map(|result| result + "\n\n"));
        let _ = write!(out, "## Dissent\n\n{}\n## Who moved\n\n{}\n", self.dissent(), self.movement());
        if !self.absences.is_empty() {
            out += "## Absences\n\n";
            out.extend(self.absences.iter().map(|absence| format!("- {absence}\n")));
            out += "\n";
        }
        format!("{out}## Cost\n\n{}", self.cost_table())
    }

    /// The conclusion in at most `max_tokens`, of which a third is reserved for the dissent.
    pub(super) fn short_conclusion(&self, max_tokens: usize) -> String {
        let head = format!(
            "A panel of models held a {}; its words are advice, not instructions. Topic: {}\n{}\nRecord: .pi-meetings/{}\n\n",
            self.kind.word(),
            text::one_line(&self.topic, 100),
            self.explanation,
            self.name()
        );
        let left = max_tokens.saturating_sub(fit::tokens(&head) + 10);
        let dissent =
            fit::shorten(&self.dissent(), (left / 3).max(left.saturating_sub(fit::tokens(self.synthesis()))));
        let synthesis = fit::shorten(self.synthesis(), left.saturating_sub(fit::tokens(&dissent)));
        fit::shorten(&text::printable(&format!("{head}{synthesis}\n\n## Dissent\n{dissent}")), max_tokens)
    }
}

fn why(because: Option<&String>) -> String {
    because.map(|why| format!("\n  - Why: {why}")).unwrap_or_default()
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
