//! `list` and `show`.

use std::path::PathBuf;

use anyhow::Result;
use pi_brainstorm::meeting::report::MeetingReport;
use pi_brainstorm::meeting::state::{MeetingStatus, StopReason};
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
    pub about: MeetingInfo,
    state: Option<MeetingStatus>,
    stop_reason: Option<StopReason>,
}

/// A damaged state does not hide the record.
fn or_warn<T>(state: Result<Option<T>>, ui: &Ui) -> Option<T> {
    state.inspect_err(|error| ui.warn(&format!("{error:#}"))).unwrap_or_default()
}

impl ListedMeeting {
    fn new(record: &MeetingRecord, stop_reason: Option<StopReason>, ran: bool) -> Result<Self> {
        let state = ran.then(|| MeetingStatus::of(stop_reason));
        Ok(Self { meeting_dir: record.path().into(), about: record.about()?, state, stop_reason })
    }
}

pub fn list(places: &Places, ui: &Ui) -> Result<Answer> {
    let mut meetings = MeetingsDir::new(places).each(ui, |record| {
        let stop = or_warn(meeting::is_run(&record).then(|| meeting::glance(&record)).transpose(), ui);
        ListedMeeting::new(&record, stop.flatten(), stop.is_some())
    })?;
    meetings.sort_by(|a, b| (&b.about.created, &b.about.name).cmp(&(&a.about.created, &a.about.name)));
    let lines = |ListedMeeting { about, state, .. }: &ListedMeeting| {
        let state = state.map(|state| format!(", {state:?}").to_lowercase()).unwrap_or_default();
        let facts = dim(format!("{}{state}, entries: {}", about.kind.word(), about.entry_count));
        format!("{}  {facts}\n  {}\n", bold(names::line(&about.name)), text::one_line(&about.topic, 100))
    };
    ui.report(&json!({ "meetings": meetings }), |_| match meetings.as_slice() {
        [] => format!(
            "No meetings in {} (-C chooses another project). Hold one with: pi-brainstorm start TOPIC",
            places.project.display()
        ),
        all => all.iter().map(lines).collect(),
    })?;
    Ok(Answer::Yes)
}

/// All that a meeting holds but the texts of its entries, which are read one at a time.
#[derive(Serialize)]
pub struct ShownMeeting {
    #[serde(flatten)]
    pub heading: ListedMeeting,
    /// The text of `conclusion.md`.
    pub conclusion: Option<String>,
    pub report: Option<MeetingReport>,
    #[serde(skip)]
    pub rows: Vec<IndexRow>,
}

impl ShownMeeting {
    pub fn read(record: &MeetingRecord, ui: &Ui) -> Result<Self> {
        let report = or_warn(meeting::inspect(record), ui);
        Ok(Self {
            heading: ListedMeeting::new(
                record,
                report.as_ref().and_then(|report| report.stop_reason),
                report.is_some(),
            )?,
            report,
            conclusion: record.folder().read(CONCLUSION)?,
            rows: record.checked_index(usize::MAX, ui)?.rows,
        })
    }

    fn json(&self, body: impl Fn(&IndexRow) -> String) -> impl Iterator<Item = String> {
        fn open_object(value: &impl Serialize) -> String {
            let mut text = serde_json::to_string(value).expect("plain data serializes");
            text.pop();
            text
        }
        let entries = self.rows.iter().enumerate().map(move |(n, row)| {
            format!(
                "{}{},\"content\":{}}}",
                if n == 0 { "" } else { "," },
                open_object(row),
                json!(body(row))
            )
        });
        [open_object(self) + ",\"entries\":["].into_iter().chain(entries).chain(["]}\n".into()])
    }

    fn text(&self, body: impl Fn(&IndexRow) -> String) -> impl Iterator<Item = String> {
        let about = &self.heading.about;
        let facts = dim(names::line(&format!("{} · {} · {}", about.name, about.kind.word(), about.created)));
        let start = format!("{}\n{facts}\nTopic: {}\n", bold(about.heading()), names::line(&about.topic));
        let entry = move |row: &IndexRow| {
            let first =
                names::line(&format!("[{}] {} · {} — {}", row.id, row.speaker, row.phase, row.headline()));
            let mut out = format!("\n{}\n", bold(first));
            // Indented, so that no line of a body stands where an entry's first line does.
            for line in body(row).trim_end().lines().map(str::trim_end) {
                out.extend([if line.is_empty() { "" } else { "    " }, line, "\n"]);
            }
            out
        };
        let end = match &self.report {
            Some(report) if report.state == MeetingStatus::Concluded => format!("\n{}", report.markdown()),
            Some(report) => {
                let absences: Vec<_> = report.absences.iter().map(|absence| format!("\n{absence}")).collect();
                format!("{}\n{}\n\n{}", absences.concat(), report.explanation, report.cost_table())
            }
            None => self.conclusion.as_ref().map(|text| format!("\n{text}")).unwrap_or_default(),
        };
        [start].into_iter().chain(self.rows.iter().map(entry)).chain([end])
    }
}

/// `pieces` joined into fewer, each worth a write.
fn batched(mut pieces: impl Iterator<Item = String>) -> impl Iterator<Item = String> {
    std::iter::from_fn(move || {
        let mut batch = pieces.next()?;
        while batch.len() < 64 << 10
            && let Some(piece) = pieces.next()
        {
            batch += &piece;
        }
        Some(batch)
    })
}

pub fn show(meeting: &MeetingArg, places: &Places, ui: &Ui) -> Result<Answer> {
    let record = meeting.open(places)?;
    let (whole, body) = (ShownMeeting::read(&record, ui)?, record.bodies(ui)?);
    if ui.is_json() {
        batched(whole.json(body)).try_for_each(|piece| ui.raw(piece.as_bytes()))?;
    } else {
        batched(whole.text(body)).try_for_each(|piece| ui.print(&piece))?;
    }
    Ok(Answer::Yes)
}
