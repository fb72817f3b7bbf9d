//! A meeting held inside Pi, for `extension/meeting.ts`.
//!
//! The extension passes on what the user typed, and then does as it is told: events on stderr
//! draw cards and progress or ask for a dialog or a model call, and the replies come on stdin.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use clap::{Args, CommandFactory, FromArgMatches, Parser};
use pi_brainstorm::meeting::attachment::Attachment;
use pi_brainstorm::meeting::runner::{Card, Decision, Host, Progress};
use pi_brainstorm::meeting::state::{Role, Status};
use pi_brainstorm::meeting::{self, Meeting};
use pi_brainstorm::record::{Kind, Shelf};
use pi_brainstorm::seat::Seat;
use pi_brainstorm::seat::bridge::Bridge;
use serde_json::{Value, json};
use shared::cli::{Answer, Ui};
use shared::{Observer, Places, Problem, text};

use super::meet::{Debate, Resume, Start, Venue};
use super::terminal::lineup;

/// A card is stored in the session, so it holds no more of its entry than this many characters.
const LONGEST_CARD: usize = 20_000;
/// After a day without an answer, a checkpoint becomes a pause.
const PATIENCE: Duration = Duration::from_hours(24);

#[derive(Debug, Args)]
pub struct InPi {
    #[arg(value_parser = ["brainstorm", "debate", "resume"])]
    command: String,
}

#[derive(Debug, Parser)]
#[command(no_binary_name = true, disable_help_subcommand = true)]
enum Slash {
    Brainstorm(Start),
    Debate(Debate),
    Resume(Resume),
}

/// Takes a slash command's line apart: its flags, and the prose, which keeps its own spacing.
/// There is no quoting, and only the command's own long flags count as flags.
fn split(command: &str, line: &str) -> (Vec<String>, String) {
    let definition = Slash::command();
    let known: Vec<&clap::Arg> =
        definition.find_subcommand(command).into_iter().flat_map(clap::Command::get_arguments).collect();
    let (mut flags, mut prose, mut words) =
        (Vec::new(), String::new(), line.split_inclusive(char::is_whitespace));
    while let Some(word) = words.next() {
        let name = word.trim().strip_prefix("--").and_then(|flag| flag.split('=').next());
        match known.iter().find(|arg| name.is_some() && arg.get_long() == name) {
            // Feedback is the prose itself.
            Some(_) if name == Some("feedback") => {
                prose += word.split_once('=').map_or("", |(_, first)| first);
            }
            Some(arg) => {
                flags.push(word.trim().into());
                if arg.get_action().takes_values() && !word.contains('=') {
                    flags.extend(words.find(|word| !word.trim().is_empty()).map(|value| value.trim().into()));
                }
            }
            None => prose += word,
        }
    }
    (flags, prose.trim().into())
}

/// The files that a topic mentions as Pi's editor writes them: `@path`, or `@"path with spaces"`.
fn mentions(topic: &str, places: &Places) -> Vec<std::path::PathBuf> {
    let starts =
        topic.match_indices('@').filter(|(at, _)| *at == 0 || topic[..*at].ends_with(char::is_whitespace));
    let path = |rest: &str| match rest.strip_prefix('"') {
        Some(quoted) => Some(places.resolve(quoted.split('"').next()?)),
        None => Some(places.resolve(
            rest.split(char::is_whitespace).next()?.trim_end_matches(|c| ",.?!:;，。？".contains(c)),
        )),
    };
    starts.filter_map(|(at, _)| path(&topic[at + 1..])).filter(|path| path.is_file()).collect()
}

/// The meeting that `/meeting resume` means, and the feedback for it.
fn resumed(prose: &str, places: &Places, ui: &Ui) -> Result<(String, String)> {
    let shelf = Shelf::new(places);
    let (first, rest) = prose.split_once(char::is_whitespace).unwrap_or((prose, ""));
    // Every meeting's name begins with its date, so a mistyped one is not taken for feedback.
    if first.contains(".pi-meetings")
        || first.get(..10).is_some_and(|date| date.parse::<jiff::civil::Date>().is_ok())
        || shelf.open(first).is_ok()
    {
        return Ok((first.into(), rest.into()));
    }
    let ours = shelf.each(ui, |record| {
        meeting::inspect(&record)?.map(|_| Ok((record.about()?.last_update, record.name()))).transpose()
    })?;
    let none = || {
        Problem::new("notFound", "this project has no meeting to resume")
            .hint("start one with /brainstorm or /debate")
    };
    Ok((ours.into_iter().flatten().max().ok_or_else(none)?.1, prose.into()))
}

impl InPi {
    pub fn run(&self, places: &Places, ui: &Ui) -> Result<Answer> {
        let send =
            |request: &Value| shared::cli::send_event(&json!({ "event": "request", "request": request }));
        let venue = Session { ui, bridge: Bridge::hosted(send, std::io::stdin()) };
        let line = venue.ask(json!({ "op": "line" }))?;
        let (flags, mut prose) = split(&self.command, line.as_str().unwrap_or_default());
        let mut feedback = None;
        if self.command == "resume" {
            let (name, rest) = resumed(&prose, places, ui)?;
            (prose, feedback) = (name, Some(rest));
        }
        let words = [self.command.clone()].into_iter().chain(flags).chain(["--".into(), prose.clone()]);
        let slash = Slash::command()
            .try_get_matches_from(words)
            .and_then(|matches| Slash::from_arg_matches(&matches));
        let usage = |error: clap::Error| {
            Problem::new(
                "usage",
                error.to_string().lines().next().unwrap_or_default().trim_start_matches("error: "),
            )
        };
        let (mut meeting, ran) = match slash.map_err(usage)? {
            Slash::Brainstorm(mut start) => {
                start.attach.extend(mentions(&prose, places));
                (start.hold(Kind::Brainstorm, None, places, &venue)?, true)
            }
            Slash::Debate(mut debate) => {
                debate.start.attach.extend(mentions(&prose, places));
                (debate.hold(places, &venue)?, true)
            }
            Slash::Resume(mut resume) => {
                resume.feedback = feedback;
                resume.hold(places, &venue)?
            }
        };
        let report = meeting.report();
        let (mut text, mut digest) = (format!("{} Go on with /meeting resume.", report.explanation), None);
        if report.state == Status::Concluded {
            text = report.markdown();
            digest = if ran || meeting.state.told == 0 { meeting.digest()? } else { None };
        } else if let Some(summary) = report
            .summary
            .as_ref()
            .filter(|_| venue.ask(json!({ "op": "hasUI" })).is_ok_and(|has| has == false))
        {
            text = format!("{summary}\n\n{text}");
        }
        let text = text::printable(&text);
        ui.report(&json!({ "meetingDir": report.meeting_dir, "state": report.state, "text": text, "digest": digest }), |_| String::new())?;
        Ok(Answer::Yes)
    }
}

struct Session<'a> {
    ui: &'a Ui,
    bridge: Arc<Bridge>,
}

impl Session<'_> {
    fn ask(&self, request: Value) -> Result<Value> {
        Ok(self.bridge.request(request, PATIENCE)?)
    }

    fn card(&self, heading: &str, summary: &str, body: &str, open: bool) {
        let mut body = text::printable(body).into_owned();
        if text::head(&body, LONGEST_CARD).len() < body.len() {
            body = format!("{}\n\n[The rest is in the meeting's folder.]", text::head(&body, LONGEST_CARD));
        }
        let card = json!({ "heading": text::one_line(heading, 200), "summary": text::one_line(summary, 400), "body": body, "open": open });
        self.ui.event(&json!({ "event": "card", "card": card }));
    }
}

impl Observer for Session<'_> {
    fn warn(&self, message: &str) {
        self.ui.warn(&text::printable(message));
    }
}

impl Host for Session<'_> {
    fn waiting(&self, phase: &str, seats: &[Progress]) {
        let seats: Vec<String> = seats.iter().map(|seat| format!("{} {}", seat.name, seat.status)).collect();
        self.ui.event(&json!({ "event": "status", "message": text::one_line(&format!("{phase}: {}", seats.join(" · ")), 400) }));
    }

    fn entry(&self, card: &Card) {
        // The conclusion comes whole at the end, with its dissent.
        if card.role != Role::Conclusion {
            self.card(
                &format!("{} · {}", card.speaker, card.phase),
                &card.summary,
                card.text,
                card.role == Role::Summary,
            );
        }
    }

    fn decide(&self, finished: &str, next: &str, _: &str) -> Decision {
        self.ui.event(&json!({ "event": "status" }));
        let go_on = format!("Continue to {next}");
        let options = [go_on.as_str(), "Give feedback", "Run to the end", "Conclude now", "Pause"];
        loop {
            let chosen = self
                .ask(json!({ "op": "select", "title": format!("{finished} is over"), "options": options }))
                .unwrap_or_default();
            return match options.iter().position(|option| chosen == *option) {
                Some(0) => Decision::Continue,
                Some(1) => {
                    match self.ask(json!({ "op": "input", "title": format!("Feedback for {next}") })) {
                        Ok(Value::String(text)) if !text.trim().is_empty() => Decision::Feedback(text),
                        _ => continue,
                    }
                }
                Some(2) => Decision::RunThrough,
                Some(3) => Decision::Conclude,
                _ => Decision::Pause,
            };
        }
    }
}

impl Venue for Session<'_> {
    fn pi(&self) -> Option<Arc<Bridge>> {
        Some(self.bridge.clone())
    }

    fn conversation(&self) -> Result<Attachment> {
        Ok(Attachment::conversation(self.ask(json!({ "op": "branch" }))?.as_array().into_iter().flatten())?)
    }

    fn started(&self, meeting: &Meeting, seats: &[Seat]) {
        let setup = &meeting.state.setup;
        let attached =
            setup.attachments.iter().map(|attachment| format!("\n\nAttached: {}", attachment.name));
        let body =
            format!("{}\n\nSeats: {}{}", setup.topic, lineup(seats), attached.collect::<Vec<_>>().concat());
        self.card(&format!("Meeting {}", meeting.record.name()), &lineup(seats), &body, false);
    }
}
