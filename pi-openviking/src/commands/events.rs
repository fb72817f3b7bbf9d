//! The `events` command prints a session's events as they would be stored.

use std::path::PathBuf;

use anyhow::Result;
use pi_openviking::recording::event::Event;
use pi_openviking::session::{DamagedLine, Session, lookup};
use shared::Observer;
use shared::cli::{Answer, Ui};

use super::Context;

/// Print the stored bytes of each event of a session, a line each. It needs no server
#[derive(clap::Args)]
pub struct Args {
    /// A session's file or id
    #[arg(value_name = "SESSION")]
    file: PathBuf,
}

impl Args {
    pub fn run(self, cx: &Context) -> Result<Answer> {
        let file = lookup::file(cx.places, &self.file)?;
        let mut printer = EventPrinter::new(cx.ui, "{");
        let session = Session::stream_events(&file, |event| printer.print(&event))?;
        printer.finish()?;
        warn_of_damage(cx, &file, session.damaged_lines());
        Ok(Answer::Yes)
    }
}

pub fn warn_of_damage(cx: &Context, file: &std::path::Path, lines: &[DamagedLine]) {
    for DamagedLine { line, reason } in lines {
        cx.ui.warn(&format!("{}: line {line} is not an entry: {reason}", cx.places.show(file)));
    }
}

/// Prints events as they are stored: as lines, or under `--json` as the member `events`.
pub struct EventPrinter<'u> {
    ui: &'u Ui,
    buffer: String,
    separator: &'static str,
}

impl<'u> EventPrinter<'u> {
    const BUFFER_BYTES: usize = 64 << 10;

    /// `opening` is the start of the JSON document, up to the `events` member.
    pub fn new(ui: &'u Ui, opening: &str) -> Self {
        let buffer = if ui.is_json() { format!("{opening}\"events\":[") } else { String::new() };
        Self { ui, buffer, separator: "" }
    }

    pub fn print(&mut self, event: &Event) -> Result<()> {
        if self.ui.is_json() {
            self.buffer.extend([std::mem::replace(&mut self.separator, ","), &event.text]);
        } else {
            self.buffer.extend([&event.text, "\n"]);
        }
        if self.buffer.len() >= Self::BUFFER_BYTES {
            self.ui.raw(self.buffer.as_bytes())?;
            self.buffer.clear();
        }
        Ok(())
    }

    pub fn finish(mut self) -> Result<()> {
        if self.ui.is_json() {
            self.buffer.push_str("]}\n");
        }
        self.ui.raw(self.buffer.as_bytes())
    }
}
