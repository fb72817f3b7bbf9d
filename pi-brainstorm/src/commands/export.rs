//! `export`: writes a meeting's HTML export to a file or to stdout.

use std::fs::File;
use std::io::{BufWriter, IsTerminal, Write};
use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::Args;
use pi_brainstorm::html::HtmlExport;
use pi_brainstorm::record::MeetingsDir;
use serde_json::json;
use shared::cli::{Answer, Ui};
use shared::files::{self, WriteMode};
use shared::{Places, Problem, links};

use super::record::MeetingArg;
use super::show::ShownMeeting;

const DEFAULT_FILE: &str = "meeting.html";

#[derive(Debug, Args)]
pub struct Export {
    #[command(flatten)]
    meeting: MeetingArg,
    /// As HTML, which is the default and the only format
    #[arg(long)]
    html: bool,
    /// Where to write it [default: stdout if that is redirected, else meeting.html in the meeting]
    #[arg(long, short, value_name = "FILE")]
    output: Option<PathBuf>,
}

impl Export {
    pub fn run(&self, places: &Places, ui: &Ui) -> Result<Answer> {
        let record = self.meeting.open(places)?;
        let (ShownMeeting { listed, conclusion, report, rows }, body) =
            (ShownMeeting::read(&record, ui)?, record.bodies(ui)?);
        let (report, conclusion) = (report.as_ref(), conclusion.as_deref());
        let html = HtmlExport { info: &listed.info, rows: &rows, body: &body, report, conclusion };
        let path = match &self.output {
            Some(file) => write_output(&html, places.resolve(file), places)?,
            None if ui.is_json() || std::io::stdout().is_terminal() => {
                record.write_file(DEFAULT_FILE, |out| html.write(out))?;
                record.path().join(DEFAULT_FILE)
            }
            None => return ui.stream(|out| html.write(out)).map(|()| Answer::Yes),
        };
        ui.report(&json!({ "path": path }), |_| path.display().to_string())?;
        Ok(Answer::Yes)
    }
}

fn write_output(html: &HtmlExport, path: PathBuf, places: &Places) -> Result<PathBuf> {
    let is_device = path.exists() && !path.is_file();
    let file = if is_device { path.clone() } else { links::confined_destination(&path, &places.project)? };
    if MeetingsDir::contains(&file) && file.extension().is_none_or(|ending| ending != "html") {
        let message = format!("{} could replace part of a meeting", places.show(&path));
        let hint = "end the name in .html, or write it outside .pi-meetings";
        return Err(Problem::new("unsafePath", message).hint(hint).into());
    }
    if is_device {
        // A pipe or a device is written to, not replaced.
        let write = |mut out: BufWriter<File>| html.write(&mut out).and_then(|()| out.flush());
        let written = File::create(&path).map(BufWriter::new).and_then(write);
        written.with_context(|| format!("cannot write {}", path.display()))?;
    } else {
        files::write_atomic_with(&file, WriteMode::Durable, |out| html.write(out))?;
    }
    Ok(path)
}
