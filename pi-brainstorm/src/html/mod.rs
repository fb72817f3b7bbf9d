//! A meeting as one HTML page that needs no network and runs no script.

mod markdown;

use std::fmt::Write;

use self::markdown::{escape, prose};
use crate::meeting::report::{MeetingReport, Position, SeatReport};
use crate::meeting::state::MeetingStatus;
use crate::record::{FACILITATOR, IndexRow, MeetingInfo, USER};

const STYLE: &str = include_str!("page.css");
/// As many camps as `page.css` has colours for; later ones reuse them, and keep their numbers.
const COLOURS: usize = 6;

/// The page in pieces, none of which holds more than one entry. `report` is there for a meeting that
/// we ran; `conclusion` is the `conclusion.md` of any other.
pub fn render(
    about: &MeetingInfo,
    rows: &[IndexRow],
    body: &dyn Fn(&IndexRow) -> String,
    report: Option<&MeetingReport>,
    conclusion: Option<&str>,
) -> impl Iterator<Item = String> {
    let title = about.heading();
    let mut page = format!(
        "<!doctype html>\n<html><head><meta charset=\"utf-8\">\
         <meta name=\"viewport\" content=\"width=device-width, initial-scale=1\">\
         <meta http-equiv=\"Content-Security-Policy\" content=\"default-src 'none'; style-src 'unsafe-inline'\">\
         <title>{0}</title><style>\n{STYLE}</style></head><body>\n<header><p class=\"meta\">{1} · {2} · {3} entries</p><h1>{0}</h1>",
        escape(&title),
        about.kind.word(),
        escape(shared::text::head(&about.created, 10)),
        rows.len(),
    );
    if title != about.topic {
        let _ = write!(page, "<p class=\"topic\">{}</p>", escape(&about.topic));
    }
    page += "</header>\n<main><section id=\"conclusion\"><h2>Conclusion</h2>";
    page += &match (report, conclusion) {
        (Some(report), _) => verdict(report),
        (None, Some(text)) => ["<article>", &prose(text), "</article>"].concat(),
        (None, None) => "<p class=\"meta\">This meeting has no conclusion.</p>".into(),
    };
    page += "</section>\n";
    page.extend(report.map(movement));
    page += "<section id=\"record\"><h2>The record</h2>";
    let phases = rows.chunk_by(|a, b| a.phase == b.phase).flat_map(move |rows| phase(rows, body, report));
    let end = format!("</section>\n{}</main></body></html>\n", report.map(bill).unwrap_or_default());
    [page].into_iter().chain(phases).chain([end])
}

fn verdict(report: &MeetingReport) -> String {
    let mut html = format!("<p class=\"meta\">{}</p>", escape(&report.explanation));
    if report.state == MeetingStatus::Concluded {
        let note =
            report.quote_note().map(|note| format!("<p class=\"meta\">{note}</p>")).unwrap_or_default();
        let _ = write!(
            html,
            "<div class=\"verdict\"><article>{}{note}</article><article class=\"dissent\"><h3>Dissent</h3>{}</article></div>",
            prose(report.synthesis()),
            prose(&report.dissent())
        );
    }
    html
}

/// A row for each seat and a column for each step, in which equal positions share a number and a colour.
fn movement(report: &MeetingReport) -> String {
    let mut html = "<section id=\"positions\"><h2>How positions moved</h2>".to_owned();
    for seat in &report.seats {
        let _ = write!(
            html,
            "<div class=\"track\"><div class=\"who\"><h3>{}</h3><p class=\"meta\">{}</p></div><ol>",
            escape(&seat.name),
            standing(seat)
        );
        let mut before = None;
        for step in 1..=report.step {
            let phase = report.kind.step_name(step);
            if let Some(position) = seat.positions.iter().find(|position| position.step == step) {
                let moved = before.zip(position.camp).is_some_and(|(before, now)| before != now);
                html += &cell(&phase, position, moved);
                before = position.camp.or(before);
            } else {
                let absence = report.absences.iter().find(|it| it.name == seat.name && it.phase == phase);
                let why =
                    absence.map_or("Not asked yet.".into(), |it| format!("Absent: {}", escape(&it.reason)));
                let _ = write!(html, "<li class=\"none\"><p class=\"meta\">{phase}</p><p>{why}</p></li>");
            }
        }
        html += "</ol></div>";
    }
    html + "</section>\n"
}

fn standing(seat: &SeatReport) -> String {
    format!("{}{}", seat.peer, seat.moved.map_or("", |moved| if moved { " · moved" } else { " · held" }))
}

fn cell(phase: &str, position: &Position, moved: bool) -> String {
    let link =
        format!("<a href=\"#entry-{}\">{phase}</a>", escape(position.entry.as_deref().unwrap_or_default()));
    let (Some(text), Some(camp)) = (&position.position, position.camp) else {
        let why =
            if position.cut_off.is_some() { "Cut off before a position." } else { "No position stated." };
        return format!("<li class=\"none\"><p class=\"meta\">{link}</p><p>{why}</p></li>");
    };
    let sure = position.confidence.map(|sure| format!(" · {sure}% sure")).unwrap_or_default();
    let why = position.because.as_ref().filter(|_| moved);
    let why = why.map(|why| format!("<p class=\"why\">Moved: {}</p>", escape(why)));
    format!(
        "<li class=\"camp-{}\"><p class=\"meta\">{link} · position {camp}{sure}</p><p>{}</p>{}</li>",
        (camp - 1) % COLOURS,
        escape(text),
        why.unwrap_or_default()
    )
}

/// The entries of one phase side by side, every speaker in the same place as in the other phases.
fn phase(
    rows: &[IndexRow],
    body: &dyn Fn(&IndexRow) -> String,
    report: Option<&MeetingReport>,
) -> impl Iterator<Item = String> {
    let seats = report.map_or(&[][..], |report| &report.seats);
    let mut rows: Vec<&IndexRow> = rows.iter().collect();
    rows.sort_by_key(|row| seats.iter().position(|seat| seat.name == row.speaker).unwrap_or(seats.len()));
    let start = format!("<h3 class=\"phase\">{}</h3><div class=\"round\">", escape(&rows[0].phase));
    let article = move |row: &IndexRow| {
        let class = if [USER, FACILITATOR].contains(&row.speaker.as_str()) { "aside" } else { "seat" };
        let is_telling = class == "seat" || report.is_none() || row.gist().starts_with('[');
        let gist =
            if is_telling { format!("<p class=\"gist\">{}</p>", escape(row.gist())) } else { String::new() };
        let (id, speaker) = (escape(&row.id), escape(&row.speaker));
        format!(
            "<article class=\"{class}\" id=\"entry-{id}\"><header><b>{speaker}</b> <span class=\"meta\">{id}</span></header>{gist}{}</article>",
            prose(&body(row))
        )
    };
    [start].into_iter().chain(rows.into_iter().map(article)).chain(["</div>\n".into()])
}

fn bill(report: &MeetingReport) -> String {
    let mut html = "<section id=\"cost\"><h2>Cost</h2><table>".to_owned();
    for (index, row) in report.bill().iter().enumerate() {
        let tag = if index == 0 { "th" } else { "td" };
        html += "<tr>";
        html.extend(row.iter().map(|cell| format!("<{tag}>{}</{tag}>", escape(cell))));
        html += "</tr>";
    }
    html + "</table></section>\n"
}
