//! The commands that work on a meeting's record and call no model.

use std::io::IsTerminal;

use anyhow::Result;
use clap::Args;
use pi_brainstorm::record::{LARGEST_BODY, MeetingKind, MeetingRecord, MeetingsDir, NewEntry, read_body};
use pi_brainstorm::{meeting, tools};
use serde_json::json;
use shared::cli::{Answer, Ui};
use shared::{Observer, Places, text};

#[derive(Debug, Args)]
pub struct MeetingArg {
    /// The meeting's folder name or path
    meeting: String,
}

impl MeetingArg {
    pub fn open(&self, places: &Places) -> Result<MeetingRecord> {
        MeetingsDir::new(places).open(&self.meeting)
    }
}

fn report_folder(record: &MeetingRecord, ui: &Ui) -> Result<Answer> {
    ui.report(&json!({ "meetingDir": record.path() }), |_| record.path().display().to_string())?;
    Ok(Answer::Yes)
}

#[derive(Debug, Args)]
pub struct NewArgs {
    /// What the meeting is about
    #[arg(required = true)]
    topic: Vec<String>,
    /// Make it a debate rather than a brainstorm
    #[arg(long)]
    debate: bool,
}

impl NewArgs {
    pub fn run(&self, places: &Places, ui: &Ui) -> Result<Answer> {
        let kind = if self.debate { MeetingKind::Debate } else { MeetingKind::Brainstorm };
        report_folder(&MeetingsDir::new(places).create(kind, &self.topic.join(" "), false, |_| Ok(()))?, ui)
    }
}

#[derive(Debug, Args)]
pub struct RenameArgs {
    #[command(flatten)]
    meeting: MeetingArg,
    /// The new title
    title: String,
}

impl RenameArgs {
    pub fn run(&self, places: &Places, ui: &Ui) -> Result<Answer> {
        report_folder(&MeetingsDir::new(places).rename(self.meeting.open(places)?, &self.title)?, ui)
    }
}

#[derive(Debug, Args)]
pub struct AppendArgs {
    #[command(flatten)]
    meeting: MeetingArg,
    /// Who said it
    #[arg(long)]
    speaker: String,
    /// When, such as "Round 1"
    #[arg(long)]
    phase: String,
    /// The entry in one sentence
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    summary: String,
    /// A heading to use in place of the summary
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    title: Option<String>,
    /// If this speaker has lately said exactly this in this phase, give that entry instead
    #[arg(long)]
    once: bool,
}

impl AppendArgs {
    pub fn run(&self, places: &Places, ui: &Ui) -> Result<Answer> {
        let record = self.meeting.open(places)?;
        if std::io::stdin().is_terminal() {
            ui.info("Type the entry, then Ctrl-D.");
        }
        let Self { speaker, phase, summary, once, .. } = self;
        let (title, body) = (self.title.as_deref(), &read_body(std::io::stdin(), LARGEST_BODY, "the body")?);
        let row = record.append(&NewEntry {
            speaker,
            phase,
            title,
            summary,
            body,
            timestamp: None,
            once: *once,
        })?;
        if meeting::is_run(&record) {
            ui.warn("no seat reads an appended entry; to tell the panel something, use `resume --feedback`");
        }
        ui.report(&tools::receipt(&row), |_| format!("Entry {} written: {}", row.id, row.path))?;
        Ok(Answer::Yes)
    }
}

#[derive(Debug, Args)]
pub struct IndexArgs {
    #[command(flatten)]
    meeting: MeetingArg,
    /// List only the newest N; 0 lists all
    #[arg(long, value_name = "N")]
    limit: Option<usize>,
}

impl IndexArgs {
    pub fn run(&self, places: &Places, ui: &Ui) -> Result<Answer> {
        #[derive(serde::Serialize)]
        struct IndexOutput<'a> {
            entries: Vec<&'a pi_brainstorm::record::IndexRow>,
            total: usize,
        }
        let limit = self.limit.filter(|&limit| limit > 0).unwrap_or(usize::MAX);
        let index = self.meeting.open(places)?.checked_index(limit, ui)?;
        ui.report(&IndexOutput { entries: index.rows.iter().rev().collect(), total: index.total }, |_| {
            tools::listing(&index)
        })?;
        Ok(Answer::Yes)
    }
}

#[derive(Debug, Args)]
pub struct ReadArgs {
    #[command(flatten)]
    meeting: MeetingArg,
    /// The entry's id, such as 3 or 0003, or its path in the meeting
    #[arg(value_name = "ID_OR_PATH")]
    entry: String,
}

impl ReadArgs {
    pub fn run(&self, places: &Places, ui: &Ui) -> Result<Answer> {
        let (path, content) = self.meeting.open(places)?.read(&self.entry)?;
        ui.report(&json!({ "path": path, "content": content }), |_| content.clone())?;
        Ok(Answer::Yes)
    }
}

pub fn repair(meeting: &MeetingArg, places: &Places, ui: &Ui) -> Result<Answer> {
    let repair = meeting::repair(&meeting.open(places)?)?;
    ui.report(&repair, |repair| {
        let lists = [
            ("Recovered", repair.recovered.as_slice()),
            ("Rebuilt", &repair.rewritten),
            ("Kept the old text in", &repair.backups),
            ("Cannot find the text of", &repair.missing),
            ("Cannot mend this:", repair.damage.as_slice()),
        ];
        let mut done = String::new();
        for (what, names) in lists {
            done.extend(names.iter().map(|name| format!("{what} {}\n", text::one_line(name, 1000))));
        }
        let done = if done.is_empty() { "Nothing to repair. " } else { &done };
        format!("{done}Entries: {}", repair.entry_count)
    })?;
    Ok((repair.missing.is_empty() && repair.damage.is_none()).into())
}
