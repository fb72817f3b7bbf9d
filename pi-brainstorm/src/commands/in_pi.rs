//! A meeting held inside Pi, for `extension/meeting.ts`.
//!
//! The extension passes on what the user typed, and then follows our events: those on stderr
//! draw cards and progress or ask for a dialog or a model call, and the replies come on stdin.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use chat::pi::PiBridge;
use pi_brainstorm::meeting::journal::{Turn, TurnRole};
use pi_brainstorm::meeting::runner::{Decision, Host};
use pi_brainstorm::meeting::state::MeetingState;
use pi_brainstorm::meeting::status::{MeetingStatus, StopReason};
use pi_brainstorm::meeting::{Meeting, conversation};
use pi_brainstorm::record::names;
use pi_brainstorm::slash_command;
use serde_json::{Value, json};
use shared::cli::{Answer, Ui};
use shared::{Observer, Places, text};

use super::meet::{Frontend, Meet, NOTHING_TO_REVIEW, Outcome};
use super::show::{self, ListedMeeting};

/// A card is stored in the session, so it holds no more of its entry than this many characters.
const LONGEST_CARD: usize = 20_000;
/// If the user gives no feedback for a day, the meeting is paused.
const DIALOG_TIMEOUT: Duration = Duration::from_hours(24);

pub fn hold(command: &str, places: &Places, ui: &Ui) -> Result<Answer> {
    let send = |request: Value| shared::cli::send_event(&json!({ "event": "request", "request": request }));
    let frontend = PiHost { ui, bridge: PiBridge::hosted(send, chat::pi::bridge::records(std::io::stdin())) };
    let line: String = frontend.bridge.ask(json!({ "op": "line" }))?;
    let outcome = match slash_command::read::<Meet>(command, &line, places, ui)?.hold(places, &frontend)? {
        Outcome::Held { mut meeting, ran } => describe(&mut meeting, ran, &frontend)?,
        Outcome::NothingToReview(review) => {
            json!({ "text": text::printable(&format!("{NOTHING_TO_REVIEW} {}", review.markdown())) })
        }
    };
    ui.report(&outcome, |_| String::new())?;
    Ok(Answer::Yes)
}

/// The `Outcome` of `extension/meeting.ts`.
fn describe(meeting: &mut Meeting, ran: bool, frontend: &PiHost) -> Result<Value> {
    let report = meeting.report();
    let without_absent = if report.stop_reason == Some(StopReason::NoQuorum) {
        format!(", or add --quorum {} to do without the others", report.answered)
    } else {
        String::new()
    };
    let (mut text, mut short) =
        (format!("{} Go on with /meeting resume{without_absent}.", report.explanation), None);
    if report.state == MeetingStatus::Concluded {
        text = report.markdown();
        let is_new = ran || meeting.state.short_conclusion_tokens == 0;
        short = if is_new { meeting.short_conclusion()? } else { None };
    } else if let Some(summary) = report.summary.as_ref().filter(|_| !frontend.can_ask()) {
        text = format!("{summary}\n\n{text}");
    }
    let (dir, text, brief) = (&report.meeting_dir, text::printable(&text), report.brief());
    Ok(
        json!({ "meetingDir": dir, "state": report.state, "text": text, "brief": text::printable(&brief), "digest": short }),
    )
}

/// `/meeting list`: the newest meetings, as text for Pi to show.
pub fn list(places: &Places, ui: &Ui) -> Result<Answer> {
    const NEWEST: usize = 15;
    let meetings = show::meetings(places, ui)?;
    let line = |meeting: &ListedMeeting| format!("{}  {}", names::line(&meeting.info.name), meeting.facts());
    let mut lines: Vec<String> = meetings.iter().take(NEWEST).map(line).collect();
    lines.push(match meetings.len() {
        0 => "This project has no meetings yet.".into(),
        1..=NEWEST => "Go on with one: /meeting resume MEETING [FEEDBACK]".into(),
        all => format!("These are the newest of {all}. `pi-brainstorm list` shows all."),
    });
    ui.report(&json!({ "text": lines.join("\n") }), |_| String::new()).map(|()| Answer::Yes)
}

struct PiHost<'a> {
    ui: &'a Ui,
    bridge: Arc<PiBridge>,
}

impl PiHost<'_> {
    /// What the user answers in a dialog, unless it is cancelled.
    fn dialog(&self, request: &Value) -> Option<String> {
        Some(self.bridge.request(request.clone(), DIALOG_TIMEOUT).ok()?.as_str()?.into())
    }

    fn card(&self, heading: &str, summary: &str, body: &str, open: bool) {
        let body = text::printable(body);
        let head = text::head(&body, LONGEST_CARD);
        let rest = if head.len() < body.len() { "\n\n[The rest is in the meeting's folder.]" } else { "" };
        let card = json!({ "heading": text::one_line(heading, 200), "summary": text::one_line(summary, 400), "body": format!("{head}{rest}"), "open": open });
        self.ui.event(&json!({ "event": "card", "card": card }));
    }
}

impl Observer for PiHost<'_> {
    fn warn(&self, message: &str) {
        self.ui.warn(&text::printable(message));
    }
}

impl Host for PiHost<'_> {
    fn waiting(&self, phase: &str, seats: &[(&str, &str)]) {
        let seats: Vec<String> = seats.iter().map(|(name, status)| format!("{name} {status}")).collect();
        self.ui.event(&json!({ "event": "status", "message": text::one_line(&format!("{phase}: {}", seats.join(" · ")), 400) }));
    }

    fn entry(&self, state: &MeetingState, turn: &Turn) {
        // The conclusion gets no card here, since the final report shows it with the dissent.
        if turn.role != TurnRole::Conclusion {
            let heading = format!("{} · {}", state.speaker(turn), state.phase(turn.role, turn.step));
            self.card(&heading, &turn.summary(), &turn.text, turn.role == TurnRole::Summary);
        }
    }

    fn decide(&self, finished: &str, next: &str, _: &str) -> Decision {
        self.ui.event(&json!({ "event": "status" }));
        let go_on = format!("Continue to {next}");
        let options = [go_on.as_str(), "Give feedback", "Run to the end", "Conclude now", "Pause"];
        let select = json!({ "op": "select", "title": format!("{finished} is over"), "options": options });
        let editor = json!({ "op": "editor", "title": format!("Feedback for {next}") });
        loop {
            let chosen = self.dialog(&select);
            return match options.iter().position(|&option| chosen.as_deref() == Some(option)) {
                Some(0) => Decision::Continue,
                Some(1) => match self.dialog(&editor) {
                    Some(text) if !text.trim().is_empty() => Decision::Feedback(text),
                    _ => continue,
                },
                Some(2) => Decision::RunThrough,
                Some(3) => Decision::Conclude,
                _ => Decision::Pause,
            };
        }
    }
}

impl Frontend for PiHost<'_> {
    fn pi(&self) -> Option<Arc<PiBridge>> {
        Some(self.bridge.clone())
    }

    fn conversation(&self) -> Result<String> {
        let branch: Vec<Value> = self.bridge.ask(json!({ "op": "branch" }))?;
        Ok(conversation::of_branch(&branch))
    }

    fn can_ask(&self) -> bool {
        self.bridge.ask(json!({ "op": "hasUI" })).unwrap_or(true)
    }

    fn confirm(&self, question: &str) -> bool {
        let select = json!({ "op": "select", "title": question, "options": ["No", "Yes"] });
        self.dialog(&select).as_deref() == Some("Yes")
    }

    fn started(&self, meeting: &Meeting, lineup: &str) {
        let setup = &meeting.state.setup;
        let mut body = format!("{}\n\nSeats: {lineup}", setup.topic);
        body.extend(setup.attachments.iter().map(|attachment| format!("\n\nAttached: {}", attachment.name)));
        self.card(&format!("Meeting {}", meeting.record.name()), lineup, &body, false);
    }
}
