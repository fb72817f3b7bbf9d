//! The one place that writes to the terminal: data on stdout, everything else on stderr.

use std::fmt::Display;
use std::io::{self, IsTerminal, Write};
use std::sync::{LazyLock, Mutex};

use anyhow::Result;
use console::Style;
use indicatif::{ProgressBar, ProgressStyle};
use serde::Serialize;
use serde_json::json;

use crate::{Observer, Problem, text};

/// The error kind for a stdout that its reader has closed, as `head` does. The command then exits silently with 0.
pub(super) const OUTPUT_CLOSED: &str = "outputClosed";

/// A random placeholder for the escape character in our own styling. [`Ui::print`] strips all control codes
/// and then restores ours, so a renderer need not clean a name or a model's reply itself.
static ESCAPE: LazyLock<String> = LazyLock::new(|| {
    use std::hash::{BuildHasher, RandomState};
    format!("\u{f8ff}{:x}", RandomState::new().hash_one(0))
});

/// `text` in `style` when stdout shows colour. Only for text given to [`Ui::report`] or [`Ui::print`].
pub fn styled(text: impl Display, style: &Style) -> String {
    style.apply_to(text::printable(&text.to_string())).to_string().replace('\x1b', &ESCAPE)
}

pub fn bold(text: impl Display) -> String {
    styled(text, &Style::new().bold())
}

pub fn dim(text: impl Display) -> String {
    styled(text, &Style::new().dim())
}

/// Writes one line of `--json-progress`, for a thread that outlives the [`Ui`].
pub fn send_event(event: &impl Serialize) {
    if let Ok(line) = serde_json::to_string(event) {
        // Node's line reader also ends a line at these two, which JSON leaves unescaped.
        let line = line.replace('\u{2028}', "\\u2028").replace('\u{2029}', "\\u2029");
        let _ = io::stderr().write_all(format!("{line}\n").as_bytes());
    }
}

/// Where a command's results, warnings and progress go.
pub struct Ui {
    json: bool,
    json_progress: bool,
    bar: Mutex<Option<ProgressBar>>,
}

impl Ui {
    pub(super) fn new(json: bool, json_progress: bool) -> Self {
        Self { json, json_progress, bar: Mutex::new(None) }
    }

    pub fn is_json(&self) -> bool {
        self.json
    }

    /// Whether a person is there to answer a prompt.
    pub fn can_prompt(&self) -> bool {
        !self.json && io::stdin().is_terminal() && io::stderr().is_terminal()
    }

    /// Asks a yes-or-no question. The answer is no by default, and when there is no terminal to ask in.
    pub fn confirm(&self, question: &str) -> Result<bool> {
        let prompt = dialoguer::Confirm::new().with_prompt(question).default(false);
        Ok(self.can_prompt() && prompt.interact()?)
    }

    /// Prints a command's result: as JSON, or as the text that `render` makes of it.
    pub fn report<T: Serialize>(&self, report: &T, render: impl FnOnce(&T) -> String) -> Result<()> {
        if self.json {
            self.raw(format!("{}\n", serde_json::to_string(report)?).as_bytes())
        } else {
            self.print(&render(report))
        }
    }

    /// Prints lines of text on stdout without control codes, and nothing under `--json`.
    pub fn print(&self, text: &str) -> Result<()> {
        if self.json || text.is_empty() {
            return Ok(());
        }
        let clean = text::printable(text).replace(&*ESCAPE, "\x1b");
        self.raw(format!("{}\n", clean.trim_end_matches('\n')).as_bytes())
    }

    /// Writes exact bytes to stdout.
    pub fn raw(&self, bytes: &[u8]) -> Result<()> {
        self.stream(|out| out.write_all(bytes))
    }

    /// As [`Self::raw`], for output that is too large to hold in memory.
    pub fn stream(&self, content: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result<()> {
        self.clear_bar();
        let mut out = io::BufWriter::with_capacity(64 << 10, io::stdout().lock());
        match content(&mut out).and_then(|()| out.flush()) {
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe => {
                Err(Problem::new(OUTPUT_CLOSED, "the output was closed").into())
            }
            other => Ok(other?),
        }
    }

    /// Tells the user something that is neither the result nor a warning.
    pub fn info(&self, message: &str) {
        if !self.event(&json!({ "event": "note", "message": message })) {
            self.print_stderr("", &Style::new(), message);
        }
    }

    /// Sends an object with an `event` key to a program that asked for `--json-progress`.
    /// Returns whether one did.
    pub fn event(&self, event: &impl Serialize) -> bool {
        if self.json_progress {
            send_event(event);
        }
        self.json_progress
    }

    pub(super) fn fail(&self, problem: &Problem) {
        if self.json {
            let _ = self.report(&json!({ "error": problem }), |_| String::new());
            return;
        }
        self.print_stderr("error: ", &Style::new().red().bold(), &problem.message);
        if let Some(hint) = &problem.hint {
            self.print_stderr("hint: ", &Style::new().cyan().bold(), hint);
        }
    }

    fn print_stderr(&self, label: &str, style: &Style, message: &str) {
        self.clear_bar();
        let line = format!("{}{}\n", style.clone().for_stderr().apply_to(label), text::printable(message));
        let _ = io::stderr().write_all(line.as_bytes());
    }

    fn clear_bar(&self) {
        if let Some(bar) = self.bar.lock().unwrap().take() {
            bar.finish_and_clear();
        }
    }
}

impl Observer for Ui {
    fn warn(&self, message: &str) {
        if !self.event(&json!({ "event": "warning", "message": message })) {
            self.print_stderr("warning: ", &Style::new().yellow().bold(), message);
        }
    }

    fn info(&self, message: &str) {
        Self::info(self, message);
    }

    fn progress(&self, label: &str, done: u64, total: u64) {
        if self.event(&json!({ "event": "progress", "label": label, "done": done, "total": total })) {
            return;
        }
        if done >= total {
            return self.clear_bar();
        }
        // indicatif draws only on a terminal.
        let mut bar = self.bar.lock().unwrap();
        let bar = bar.get_or_insert_with(|| {
            let style = ProgressStyle::with_template("{msg} {wide_bar} {human_pos}/{human_len} {eta}");
            ProgressBar::new(total).with_style(style.expect("a valid template"))
        });
        bar.set_message(text::one_line(label, 40));
        bar.set_length(total);
        bar.set_position(done);
    }
}
