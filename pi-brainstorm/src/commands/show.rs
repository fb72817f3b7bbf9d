//! `list` and `show`: print the project's meetings, or one whole meeting.

use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::Result;
use pi_brainstorm::meeting::report::MeetingReport;
use pi_brainstorm::meeting::status::{MeetingStatus, StopReason};
use pi_brainstorm::meeting::{self, CONCLUSION};
use pi_brainstorm::record::{IndexRow, MeetingInfo, MeetingRecord, MeetingsDir, names};
use serde::Serialize;
use serde_json::json;
use shared::cli::{Answer, Ui, bold, dim};
use shared::{Observer, Places, text};

use super::record::MeetingArg;

/// A line of `list`. Only meetings that we ran have a state.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ListedMeeting {
    meeting_dir: PathBuf,
    #[serde(flatten)]
    pub info: MeetingInfo,
    state: Option<MeetingStatus>,
    stop_reason: Option<StopReason>,
}

/// Turns a damaged state into a warning, so that the entries can still be shown.
fn or_warn<T>(state: Result<Option<T>>, ui: &Ui) -> Option<T> {
    state.inspect_err(|error| ui.warn(&format!("{error:#}"))).unwrap_or_default()
}

impl ListedMeeting {
    fn new(record: &MeetingRecord, stop_reason: Option<StopReason>, ran: bool) -> Result<Self> {
        let state = ran.then(|| MeetingStatus::of(stop_reason));
        Ok(Self { meeting_dir: record.path().into(), info: record.info()?, state, stop_reason })
    }

    /// Its kind, state and size.
    pub fn facts(&self) -> String {
        let state = self.state.map(|state| format!(", {state:?}").to_lowercase()).unwrap_or_default();
        format!("{}{state}, entries: {}", self.info.kind.word(), self.info.entry_count)
    }
}

/// The project's meetings, newest first.
pub fn meetings(places: &Places, ui: &Ui) -> Result<Vec<ListedMeeting>> {
    let mut meetings = MeetingsDir::new(places).each(ui, |record| {
        let stop = or_warn(meeting::is_run(&record).then(|| meeting::stop_reason(&record)).transpose(), ui);
        ListedMeeting::new(&record, stop.flatten(), stop.is_some())
    })?;
    meetings.sort_by(|a, b| (&b.info.created, &b.info.name).cmp(&(&a.info.created, &a.info.name)));
    Ok(meetings)
}

pub fn list(places: &Places, ui: &Ui) -> Result<Answer> {
    let meetings = meetings(places, ui)?;
    let lines = |meeting: &ListedMeeting| {
        let (info, facts) = (&meeting.info, dim(meeting.facts()));
        format!("{}  {facts}\n  {}\n", bold(names::line(&info.name)), text::one_line(&info.topic, 100))
    };
    ui.report(&json!({ "meetings": meetings }), |_| match meetings.as_slice() {
        [] => format!(
            "No meetings in {} (-C chooses another project). Hold one with: pi-brainstorm ask QUESTION",
            places.project.display()
        ),
        all => all.iter().map(lines).collect(),
    })?;
    Ok(Answer::Yes)
}

/// A meeting without the bodies of its entries, which are read one at a time.
#[derive(Serialize)]
pub struct ShownMeeting {
    #[serde(flatten)]
    pub listed: ListedMeeting,
    /// The text of `conclusion.md`.
    pub conclusion: Option<String>,
    pub report: Option<MeetingReport>,
    #[serde(skip)]
    pub rows: Vec<IndexRow>,
}

impl ShownMeeting {
    pub fn read(record: &MeetingRecord, ui: &Ui) -> Result<Self> {
        let report = or_warn(meeting::inspect(record), ui);
        let stop_reason = report.as_ref().and_then(|report| report.stop_reason);
        Ok(Self {
            listed: ListedMeeting::new(record, stop_reason, report.is_some())?,
            report,
            conclusion: record.folder.read(CONCLUSION)?,
            rows: record.checked_index(usize::MAX, ui)?.rows,
        })
    }

    /// Writes this as one JSON object, with the entries read and written one at a time.
    fn write_json(&self, body: impl Fn(&IndexRow) -> String, out: &mut dyn Write) -> io::Result<()> {
        fn unclosed(value: &impl Serialize) -> io::Result<String> {
            let mut object = serde_json::to_string(value)?;
            object.pop();
            Ok(object)
        }
        write!(out, "{},\"entries\":[", unclosed(self)?)?;
        for (n, row) in self.rows.iter().enumerate() {
            let (comma, content) = (if n == 0 { "" } else { "," }, serde_json::to_string(&body(row))?);
            write!(out, "{comma}{},\"content\":{content}}}", unclosed(row)?)?;
        }
        writeln!(out, "]}}")
    }

    fn text(&self, body: impl Fn(&IndexRow) -> String) -> impl Iterator<Item = String> {
        let info = &self.listed.info;
        let facts = dim(names::line(&format!("{} · {} · {}", info.name, info.kind.word(), info.created)));
        let start = format!("{}\n{facts}\nTopic: {}\n", bold(info.heading()), names::line(&info.topic));
        let entry = move |row: &IndexRow| {
            let first =
                names::line(&format!("[{}] {} · {} — {}", row.id, row.speaker, row.phase, row.headline()));
            let mut out = format!("\n{}\n", bold(first));
            // Bodies are indented, so that none of their lines can imitate an entry's first line.
            for line in body(row).trim_end().lines().map(str::trim_end) {
                out.extend([if line.is_empty() { "" } else { "    " }, line, "\n"]);
            }
            out
        };
        let end = match &self.report {
            Some(report) => format!("\n{}", report.markdown()),
            None => self.conclusion.as_ref().map(|text| format!("\n{text}")).unwrap_or_default(),
        };
        [start].into_iter().chain(self.rows.iter().map(entry)).chain([end])
    }
}

pub fn show(meeting: &MeetingArg, places: &Places, ui: &Ui) -> Result<Answer> {
    let record = meeting.open(places)?;
    let (shown, body) = (ShownMeeting::read(&record, ui)?, record.bodies(ui)?);
    if ui.is_json() {
        return ui.stream(|out| shown.write_json(body, out)).map(|()| Answer::Yes);
    }
    // Each `print` is a system call, so entries are printed in batches.
    let mut batch = String::new();
    for piece in shown.text(body) {
        batch += &piece;
        if batch.len() >= 64 << 10 {
            ui.print(&std::mem::take(&mut batch))?;
        }
    }
    ui.print(&batch).map(|()| Answer::Yes)
}
