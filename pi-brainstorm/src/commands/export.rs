//! `export`.

use std::io::IsTerminal;
use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::Args;
use pi_brainstorm::page;
use pi_brainstorm::record::Shelf;
use serde_json::json;
use shared::cli::{Answer, Ui};
use shared::files::{self, Care};
use shared::{Places, Problem};

use super::record::Named;
use super::show::Whole;

const PAGE: &str = "meeting.html";

#[derive(Debug, Args)]
pub struct Export {
    #[command(flatten)]
    meeting: Named,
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
        let whole = Whole::read(&record, ui)?;
        let html = page::render(
            &whole.heading.about,
            &whole.entries,
            whole.report.as_ref(),
            whole.conclusion.as_deref(),
        );
        let path = match &self.output {
            Some(file) => {
                let path = places.resolve(file);
                if Shelf::holds(&path) && path.extension().is_none_or(|ending| ending != "html") {
                    let problem = Problem::new(
                        "unsafePath",
                        format!("{} could replace part of a meeting", places.show(&path)),
                    );
                    return Err(problem
                        .hint("end the name in .html, or write it outside .pi-meetings")
                        .into());
                }
                if path.exists() && !path.is_file() {
                    // A pipe or a device is written to, not replaced.
                    std::fs::write(&path, &html)
                        .with_context(|| format!("cannot write {}", path.display()))?;
                } else {
                    files::write_atomic(&path, html.as_bytes(), Care::Durable)?;
                }
                path
            }
            None if ui.is_json() || std::io::stdout().is_terminal() => {
                record.put(PAGE, &html)?;
                record.path().join(PAGE)
            }
            None => return ui.raw(html.as_bytes()).map(|()| Answer::Yes),
        };
        ui.report(&json!({ "path": path }), |_| path.display().to_string())?;
        Ok(Answer::Yes)
    }
}
