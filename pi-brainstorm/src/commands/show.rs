//! `list` and `show`.

use std::fmt::Write;
use std::path::PathBuf;

use anyhow::Result;
use clap::Args;
use pi_brainstorm::meeting::report::Report;
use pi_brainstorm::meeting::state::{Status, Stop};
use pi_brainstorm::meeting::{self, CONCLUSION};
use pi_brainstorm::record::{About, Entry, Record, Shelf, blackboard, names};
use serde::Serialize;
use serde_json::json;
use shared::cli::{Answer, Ui, bold, dim};
use shared::{Observer, Places, text};

use super::record::Named;

/// A line of `list`. Only meetings that we ran have a state.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Heading {
    meeting_dir: PathBuf,
    #[serde(flatten)]
    pub about: About,
    state: Option<Status>,
    stop_reason: Option<Stop>,
}

/// A damaged state does not hide the record.
fn or_warn<T>(state: Result<Option<T>>, ui: &Ui) -> Option<T> {
    state.inspect_err(|error| ui.warn(&format!("{error:#}"))).unwrap_or_default()
}

impl Heading {
    fn new(record: &Record, standing: Option<(Status, Option<Stop>)>) -> Result<Self> {
        let (state, stop_reason) = standing.unzip();
        Ok(Self {
            meeting_dir: record.path().into(),
            about: record.about()?,
            state,
            stop_reason: stop_reason.flatten(),
        })
    }
}

#[derive(Debug, Args)]
pub struct List {}

impl List {
    pub fn run(places: &Places, ui: &Ui) -> Result<Answer> {
        let mut meetings = Shelf::new(places)
            .each(ui, |record| Heading::new(&record, or_warn(meeting::glance(&record), ui)))?;
        meetings.sort_by(|a, b| (&b.about.created, &b.about.name).cmp(&(&a.about.created, &a.about.name)));
        ui.report(&json!({ "meetings": meetings }), |_| {
            let mut out = String::new();
            for Heading { about, state, .. } in &meetings {
                let state = state.map(|state| format!(", {state:?}").to_lowercase()).unwrap_or_default();
                let facts = dim(format!("{}{state}, entries: {}", about.kind.word(), about.entry_count));
                let _ = writeln!(
                    out,
                    "{}  {facts}\n  {}",
                    bold(names::line(&about.name)),
                    text::one_line(&about.topic, 100)
                );
            }
            if out.is_empty() {
                format!("No meetings in {} (-C chooses another project). Hold one with: pi-brainstorm start TOPIC", places.project.display())
            } else {
                out
            }
        })?;
        Ok(Answer::Yes)
    }
}

/// All that a meeting holds.
#[derive(Serialize)]
pub struct Whole {
    #[serde(flatten)]
    pub heading: Heading,
    /// The text of `conclusion.md`.
    pub conclusion: Option<String>,
    pub report: Option<Report>,
    pub entries: Vec<Entry>,
}

impl Whole {
    pub fn read(record: &Record, ui: &Ui) -> Result<Self> {
        let report = or_warn(meeting::inspect(record), ui);
        Ok(Self {
            heading: Heading::new(record, report.as_ref().map(|report| (report.state, report.stop_reason)))?,
            report,
            conclusion: record.folder().read(CONCLUSION)?,
            entries: record.entries(ui)?,
        })
    }

    fn render(&self) -> String {
        let about = &self.heading.about;
        let mut out =
            format!("{}\n", bold(about.title.clone().unwrap_or_else(|| names::title(&about.topic))));
        let _ = writeln!(
            out,
            "{}",
            dim(names::line(&format!("{} · {} · {}", about.name, about.kind.word(), about.created)))
        );
        let _ = writeln!(out, "Topic: {}", names::line(&about.topic));
        for Entry { row, content } in &self.entries {
            let title = row.gist();
            let _ = writeln!(
                out,
                "\n{}",
                bold(names::line(&format!("[{}] {} · {} — {title}", row.id, row.speaker, row.phase)))
            );
            // Indented, so that no line of a body stands where an entry's first line does.
            for line in blackboard::defused(content).lines() {
                let _ = writeln!(out, "{}", format!("    {line}").trim_end());
            }
        }
        let _ = match &self.report {
            Some(report) if report.state == Status::Concluded => write!(out, "\n{}", report.markdown()),
            Some(report) => {
                out.extend(report.absences.iter().map(|absence| format!("\n{absence}")));
                write!(out, "\n{}\n\n{}", report.explanation, report.bill_table())
            }
            None => write!(out, "\n{}", self.conclusion.as_deref().unwrap_or_default()),
        };
        out
    }
}

#[derive(Debug, Args)]
pub struct Show {
    #[command(flatten)]
    meeting: Named,
}

impl Show {
    pub fn run(&self, places: &Places, ui: &Ui) -> Result<Answer> {
        ui.report(&Whole::read(&self.meeting.open(places)?, ui)?, Whole::render)?;
        Ok(Answer::Yes)
    }
}
