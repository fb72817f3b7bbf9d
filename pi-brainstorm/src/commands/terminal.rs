//! A meeting held at a terminal, or by a script.

use std::sync::Arc;

use anyhow::Result;
use chat::pi::PiBridge;
use console::{Key, Term};
use pi_brainstorm::meeting::journal::Turn;
use pi_brainstorm::meeting::report::MeetingReport;
use pi_brainstorm::meeting::runner::{Decision, Host};
use pi_brainstorm::meeting::state::MeetingState;
use pi_brainstorm::meeting::status::{MeetingStatus, StopReason};
use pi_brainstorm::meeting::{Meeting, conversation};
use pi_brainstorm::record::MeetingsDir;
use pi_brainstorm::review::github::inert;
use serde_json::{Value, json};
use shared::cli::{Answer, Ui, bold};
use shared::{Observer, Places};

use super::meet::{Frontend, Meet, NOTHING_TO_REVIEW, Outcome};

struct TerminalHost<'a> {
    places: &'a Places,
    ui: &'a Ui,
}

/// Holds the meeting, and says how the run ended and what can be done next.
pub fn hold(meet: &Meet, places: &Places, ui: &Ui) -> Result<Answer> {
    let format = match meet {
        Meet::Review(review) => Some(&review.output),
        Meet::Resume(resume) => Some(&resume.output),
        _ => None,
    };
    let format = format.filter(|format| !format.is_text());
    format.map(|format| format.check(ui)).transpose()?;
    let report = match meet.hold(places, &TerminalHost { places, ui })? {
        Outcome::Held { meeting, .. } => meeting.report(),
        Outcome::NothingToReview(review) => {
            if let Some(format) = format {
                format.print(&review, NOTHING_TO_REVIEW, ui)?;
            } else {
                let mut document = json!(review);
                document["meetingDir"] = Value::Null;
                ui.report(&document, |_| inert(&format!("{NOTHING_TO_REVIEW} {}", review.markdown())))?;
            }
            return Ok(review.passes().into());
        }
    };
    if let Some((format, review)) = format.zip(report.review.as_ref()) {
        format.print(review, &report.explanation, ui)?;
    } else {
        ui.report(&report, |report| inert(&as_text(report, ui)))?;
    }
    if !ui.is_json() {
        ui.info(&next_step(&report, places));
    }
    Ok(report.is_success().into())
}

fn as_text(report: &MeetingReport, ui: &Ui) -> String {
    match &report.summary {
        _ if report.state == MeetingStatus::Concluded || report.review.is_some() => report.markdown(),
        Some(summary) if !ui.can_prompt() => format!("{}\n\n{}", summary.trim_end(), report.explanation),
        _ => report.explanation.clone(),
    }
}

fn next_step(report: &MeetingReport, places: &Places) -> String {
    // A review is kept at the root of its repository, which may lie above the folder that it was started in.
    let project = MeetingsDir::project_of(&report.meeting_dir).filter(|project| *project != places.project);
    let project = project.map(|project| format!(" -C {}", places.show(project))).unwrap_or_default();
    let (name, resume) = (report.name(), format!("pi-brainstorm{project} resume {}", report.name()));
    match (report.state, report.stop_reason) {
        (MeetingStatus::Paused, _) => format!("Go on with: {resume} [--feedback TEXT] [--auto]"),
        (_, Some(StopReason::NoQuorum)) => {
            format!(
                "Ask the others again with: {resume}\nOr do without them: add --quorum {}",
                report.answered
            )
        }
        (MeetingStatus::Concluded, _) if report.conclusion.is_none() && !report.discussed.is_empty() => {
            format!("For a written conclusion: {resume} --conclude")
        }
        _ if report.current_review().is_some_and(|review| review.has_unreadable) => {
            format!("Ask again for the replies that could not be read: {resume}")
        }
        (MeetingStatus::Concluded, reason) if !reason.is_some_and(StopReason::is_budget) => {
            format!(
                "Follow up with: {resume} --feedback TEXT\nAs a page: pi-brainstorm{project} export --html {name}"
            )
        }
        _ => format!("Go on with: {resume}"),
    }
}

impl Observer for TerminalHost<'_> {
    fn warn(&self, message: &str) {
        self.ui.warn(&inert(message));
    }
}

impl Host for TerminalHost<'_> {
    fn waiting(&self, phase: &str, seats: &[(&str, &str)]) {
        let busy = seats.iter().filter(|(_, status)| !["done", "absent"].contains(status));
        let (busy, all) = (busy.map(|(name, _)| *name).collect::<Vec<_>>(), seats.len() as u64);
        self.ui.progress(&format!("{phase}: {}", busy.join(", ")), all - busy.len() as u64, all);
    }

    fn entry(&self, state: &MeetingState, turn: &Turn) {
        let (id, speaker) = (turn.entry.as_deref().unwrap_or_default(), state.speaker(turn));
        let (phase, summary) = (state.phase(turn.role, turn.step), turn.summary());
        let event =
            json!({ "event": "entry", "id": id, "speaker": speaker, "phase": phase, "summary": summary });
        if !self.ui.event(&event) {
            self.ui.info(&inert(&format!("[{id}] {speaker} · {phase} — {summary}")));
        }
    }

    fn decide(&self, finished: &str, next: &str, overview: &str) -> Decision {
        let shown = format!("\n{}\n\n{overview}", bold(format!("After {finished}")));
        if !self.ui.can_prompt() || self.ui.print(&shown).is_err() {
            return Decision::Pause;
        }
        self.ui
            .info("\nEnter goes on. /auto runs to the end, /conclude ends now, /pause or Ctrl+D leaves it for `pi-brainstorm resume`.");
        loop {
            // Keys that were typed while the models were thinking must not answer this question.
            drain_input();
            let Some(line) = read_line(&format!("Feedback for {next}")) else { return Decision::Pause };
            // The later lines of a paste would otherwise answer the next prompt, or run in the shell.
            let line = format!("{line}\n{}", drain_input());
            return match line.trim() {
                "" => Decision::Continue,
                "/auto" => Decision::RunThrough,
                "/conclude" => Decision::Conclude,
                "/pause" | "/quit" | "/exit" => Decision::Pause,
                // A mistyped command must not start a round.
                word if word.strip_prefix('/').is_some_and(|rest| rest.chars().all(char::is_alphabetic)) => {
                    self.ui.warn(&format!("{word} is not one of /auto, /conclude and /pause"));
                    continue;
                }
                feedback => Decision::Feedback(feedback.into()),
            };
        }
    }
}

impl Frontend for TerminalHost<'_> {
    fn pi(&self) -> Option<Arc<PiBridge>> {
        None
    }

    fn conversation(&self) -> Result<String> {
        conversation::of_session_file(self.places.var("PI_SESSION_FILE"))
    }

    fn can_ask(&self) -> bool {
        self.ui.can_prompt()
    }

    fn confirm(&self, question: &str) -> bool {
        self.ui.confirm(question).unwrap_or(false)
    }

    fn started(&self, meeting: &Meeting, lineup: &str) {
        if !self.ui.event(&json!({ "event": "started", "meetingDir": meeting.record.path() })) {
            self.ui.info(&format!("Meeting {}\nSeats: {lineup}", meeting.record.name()));
        }
    }
}

/// A line that the user can edit; `None` for Ctrl+D, or if the terminal is gone.
fn read_line(prompt: &str) -> Option<String> {
    // dialoguer ignores Ctrl+D, so the first key is read here.
    let terminal = Term::stderr();
    terminal.write_str(&format!("{prompt}: ")).ok()?;
    let first = loop {
        match terminal.read_key() {
            Ok(Key::Char('\x04')) | Err(_) => return terminal.write_line("").ok().and(None),
            Ok(Key::Enter) => return terminal.write_line("").ok().map(|()| String::new()),
            Ok(Key::Char(first)) if !first.is_control() => break first,
            Ok(_) => {}
        }
    };
    terminal.clear_line().ok()?;
    let input = dialoguer::Input::new().with_prompt(prompt).with_initial_text(first).allow_empty(true);
    input.interact_text().ok()
}

/// Reads all buffered input, until the terminal is quiet for a tenth of a second.
#[cfg(unix)]
fn drain_input() -> String {
    use rustix::termios::{self, LocalModes, OptionalActions, SpecialCodeIndex};
    use std::io::Read;

    let (mut stdin, mut bytes) = (std::io::stdin(), Vec::new());
    if let Ok(saved) = termios::tcgetattr(&stdin) {
        let mut unbuffered = saved.clone();
        unbuffered.local_modes.remove(LocalModes::ICANON);
        unbuffered.special_codes[SpecialCodeIndex::VMIN] = 0;
        unbuffered.special_codes[SpecialCodeIndex::VTIME] = 1;
        if termios::tcsetattr(&stdin, OptionalActions::Now, &unbuffered).is_ok() {
            let _ = stdin.read_to_end(&mut bytes);
            let _ = termios::tcsetattr(&stdin, OptionalActions::Now, &saved);
        }
    }
    String::from_utf8_lossy(&bytes).replace("\r\n", "\n").replace('\r', "\n")
}

#[cfg(not(unix))]
fn drain_input() -> String {
    String::new()
}
