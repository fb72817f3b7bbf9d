//! The commands that work on a meeting's record and call no model.

use std::io::IsTerminal;

use anyhow::Result;
use clap::{Args, Subcommand};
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

#[derive(Debug, Subcommand)]
pub enum RecordCommand {
    /// Create an empty meeting to fill with `append`; its folder is named after the time until a `rename`
    New {
        /// What the meeting is about
        #[arg(required = true)]
        topic: Vec<String>,
        /// Make it a debate rather than a brainstorm
        #[arg(long)]
        debate: bool,
    },
    /// Give a meeting that has no entries a title and a matching folder name
    Rename {
        #[command(flatten)]
        meeting: MeetingArg,
        /// The new title
        title: String,
    },
    /// Add an entry, whose body is read from stdin
    Append {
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
    },
    /// List a meeting's entries, newest first
    Index {
        #[command(flatten)]
        meeting: MeetingArg,
        /// List only the newest N; 0 lists all
        #[arg(long, value_name = "N")]
        limit: Option<usize>,
    },
    /// Print one entry
    Read {
        #[command(flatten)]
        meeting: MeetingArg,
        /// The entry's id, such as 3 or 0003, or its path in the meeting
        #[arg(value_name = "ID_OR_PATH")]
        entry: String,
    },
    /// Rebuild a meeting's index, blackboard and count from its stored entries
    Repair(MeetingArg),
}

/// The JSON of `index`. Unlike `json!`, it copies no row.
#[derive(serde::Serialize)]
struct IndexOutput<'a> {
    entries: Vec<&'a pi_brainstorm::record::IndexRow>,
    total: usize,
}

impl RecordCommand {
    pub fn run(&self, places: &Places, ui: &Ui) -> Result<Answer> {
        let meetings = MeetingsDir::new(places);
        let report_folder = |record: MeetingRecord| {
            ui.report(&json!({ "meetingDir": record.path() }), |_| record.path().display().to_string())
        };
        match self {
            Self::New { topic, debate } => {
                let kind = if *debate { MeetingKind::Debate } else { MeetingKind::Brainstorm };
                report_folder(meetings.create(kind, &topic.join(" "), false, |_| Ok(()))?)?;
            }
            Self::Rename { meeting, title } => report_folder(meetings.rename(meeting.open(places)?, title)?)?,
            Self::Append { meeting, speaker, phase, summary, title, once } => {
                let record = meeting.open(places)?;
                if std::io::stdin().is_terminal() {
                    ui.info("Type the entry, then Ctrl-D.");
                }
                let (title, body) =
                    (title.as_deref(), &read_body(std::io::stdin(), LARGEST_BODY, "the body")?);
                let entry = NewEntry { speaker, phase, title, summary, body, timestamp: None, once: *once };
                let row = record.append(&entry)?;
                if meeting::is_run(&record) {
                    ui.warn("no seat reads an appended entry; to tell the panel something, use `resume --feedback`");
                }
                ui.report(&tools::receipt(&row), |_| format!("Entry {} written: {}", row.id, row.path))?;
            }
            Self::Index { meeting, limit } => {
                let limit = limit.filter(|&limit| limit > 0).unwrap_or(usize::MAX);
                let index = meeting.open(places)?.checked_index(limit, ui)?;
                let output = IndexOutput { entries: index.rows.iter().rev().collect(), total: index.total };
                ui.report(&output, |_| tools::listing(&index))?;
            }
            Self::Read { meeting, entry } => {
                let (path, content) = meeting.open(places)?.read(entry)?;
                ui.report(&json!({ "path": path, "content": content }), |_| content.clone())?;
            }
            Self::Repair(meeting) => return repair(&meeting.open(places)?, ui),
        }
        Ok(Answer::Yes)
    }
}

fn repair(record: &MeetingRecord, ui: &Ui) -> Result<Answer> {
    let repair = meeting::repair(record)?;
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
