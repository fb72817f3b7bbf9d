//! Exports a meeting as one HTML file that needs no network and runs no script.

use std::{fmt, io};

use askama::Template;
use askama::filters::Safe;
use itertools::Itertools;
use regex::regex;
use shared::text;
use shared_html::{Annotator, Link};

use crate::meeting::report::{Absence, MeetingReport};
use crate::meeting::status::MeetingStatus;
use crate::meeting::tally::{Position, SeatReport};
use crate::record::{FACILITATOR, IndexRow, MeetingInfo, USER};
use crate::review::report::ReviewReport;

/// `style.css` has colours for this many position groups. Later groups reuse them.
const COLOURS: usize = 6;

#[derive(Template)]
#[template(path = "meeting.html")]
pub struct HtmlExport<'a> {
    pub info: &'a MeetingInfo,
    pub rows: &'a [IndexRow],
    /// Reads an entry's text, so that only one is in memory at a time.
    pub body: &'a dyn Fn(&IndexRow) -> String,
    /// The report of a meeting that we ran.
    pub report: Option<&'a MeetingReport>,
    /// The `conclusion.md` of any other meeting.
    pub conclusion: Option<&'a str>,
}

impl HtmlExport<'_> {
    /// Writes the HTML without control codes, since it may be printed to a terminal.
    pub fn write(&self, out: &mut dyn io::Write) -> io::Result<()> {
        let printable =
            fmt::from_fn(|f| fmt::Write::write_fmt(&mut PrintableWriter(f), format_args!("{self}")));
        writeln!(out, "{printable}")
    }

    fn markdown(&self, text: &str) -> Safe<String> {
        shared_html::markdown(text, &Citations(self.rows))
    }

    fn review(&self) -> Option<&ReviewReport> {
        self.report?.review.as_ref()
    }

    /// A review has none, until a follow-up.
    fn has_positions(&self) -> bool {
        self.report.is_some_and(|report| !report.discussed.is_empty())
    }

    /// What stands above an entry's text. In a meeting that we ran, the headline repeats a line of that text, so
    /// only its mark is shown, such as `[cut off]`.
    fn headline<'r>(&self, row: &'r IndexRow) -> Option<&'r str> {
        if self.report.is_none() {
            return Some(row.headline());
        }
        regex!(r"^\[[a-z ]+\]").find(row.headline()).map(|mark| mark.as_str())
    }

    /// The entries of each phase, in the order of the seats, so that a speaker keeps its column.
    fn phases(&self) -> impl Iterator<Item = Vec<&IndexRow>> {
        let seats = self.report.map_or(&[][..], |report| &report.seats);
        let column = |row: &&IndexRow| seats.iter().take_while(|seat| seat.name != row.speaker).count();
        let phases = self.rows.chunk_by(|a, b| a.phase == b.phase);
        phases.map(move |rows| rows.iter().sorted_by_key(column).collect())
    }
}

/// Links each citation of an entry, such as `[0003]`, to it.
struct Citations<'a>(&'a [IndexRow]);

impl Annotator for Citations<'_> {
    fn links(&self, text: &str) -> Vec<Link> {
        let link = |citation: regex::Match| {
            let id = citation.as_str().trim_matches(['[', ']']);
            // Entries are numbered from 1, so `buffer[4096]` cites none.
            let is_entry = self.0.last().is_some_and(|last| (id.len(), id) <= (last.id.len(), &*last.id));
            is_entry.then(|| Link { bytes: citation.range(), href: format!("#entry-{id}") })
        };
        regex!(r"\[[0-9]{4,6}\]").find_iter(text).filter_map(link).collect()
    }
}

struct PrintableWriter<W>(W);

impl<W: fmt::Write> fmt::Write for PrintableWriter<W> {
    fn write_str(&mut self, piece: &str) -> fmt::Result {
        self.0.write_str(&text::printable(piece))
    }
}

impl MeetingReport {
    fn absence(&self, seat: &SeatReport, phase: &str) -> Option<&Absence> {
        self.absences.iter().find(|absence| absence.name == seat.name && absence.phase == phase)
    }
}

impl SeatReport {
    fn answer_in(&self, step: u32) -> Option<&Position> {
        self.positions.iter().find(|position| position.step == step)
    }

    /// The reason that `answer` gives, if it leaves the position that this seat last stated.
    fn why_moved<'a>(&self, answer: &'a Position) -> Option<&'a str> {
        let before = (1..answer.step).rev().find_map(|step| self.answer_in(step)?.group)?;
        answer.because.as_deref().filter(|_| answer.group != Some(before))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_citation_links_to_its_entry() {
        let rows = [IndexRow { id: "0004".into(), ..IndexRow::default() }];
        let html = shared_html::markdown("As [0003] says, and not [12] or [4096].", &Citations(&rows)).0;
        assert_eq!(html, "<p>As <a href=\"#entry-0003\">[0003]</a> says, and not [12] or [4096].</p>\n");
    }
}
