//! Parses the text after a slash command into the arguments of the command that holds its meeting.

use std::ffi::OsString;

use anyhow::Result;
use clap::{Arg, Command, Parser};
use shared::{Observer, Places, Problem, text};

use crate::meeting;
use crate::record::MeetingsDir;

/// `line` is what followed a command such as `/ask` or `/meeting resume`, and `command` a subcommand of `T`.
pub fn read<T: Parser>(command: &str, line: &str, places: &Places, observer: &dyn Observer) -> Result<T> {
    let definition = T::command();
    let own = definition.find_subcommand(command).expect("a command of the extension");
    let (flags, prose) = split(own, line);
    refuse_mistyped_flags(&definition, command, &prose)?;
    let mut words: Vec<OsString> =
        ["/".into(), command.into()].into_iter().chain(flags).map(String::into).collect();
    let mut positional = None;
    if command == "review" {
        words.push(format!("--focus={prose}").into());
    } else if command == "resume" {
        let (name, feedback) = meeting_to_resume(&prose, places, observer)?;
        words.push(format!("--feedback={feedback}").into());
        positional = Some(name);
    } else {
        words.extend(mentions(&prose, places, observer).map(|path| format!("--attach={path}").into()));
        positional = Some(prose);
    }
    T::try_parse_from(words.into_iter().chain(["--".into()]).chain(positional.map(Into::into))).map_err(
        |error| {
            let message = error.to_string();
            Problem::new("usage", message.lines().next().unwrap_or_default().trim_start_matches("error: "))
                .into()
        },
    )
}

/// Takes a slash command's line apart: its flags, and the prose, which keeps its own spacing.
/// Only the command's own flags count as flags, and short ones only before the prose. The value of `--options` is
/// the one thing that can be quoted.
fn split(command: &Command, line: &str) -> (Vec<String>, String) {
    let (mut flags, mut prose, mut words) =
        (Vec::new(), String::new(), line.split_inclusive(char::is_whitespace));
    while let Some(word) = words.next() {
        let name = word.trim().strip_prefix("--").and_then(|flag| flag.split('=').next());
        let short = |arg: &Arg| arg.get_short().is_some_and(|letter| word.trim() == format!("-{letter}"));
        let meant =
            |arg: &&Arg| (name.is_some() && arg.get_long() == name) || (prose.is_empty() && short(arg));
        match command.get_arguments().find(meant) {
            // Feedback or a review's focus is the prose itself.
            Some(arg) if matches!(arg.get_long(), Some("feedback" | "focus")) => {
                prose += word.split_once('=').map_or("", |(_, first)| first.trim_start());
            }
            Some(arg) => {
                flags.push(word.trim().into());
                if arg.get_action().takes_values() && !word.contains('=') {
                    let mut value = words.find(|word| !word.trim().is_empty()).map(str::to_owned);
                    if let Some(list) =
                        value.as_mut().filter(|value| name == Some("options") && value.starts_with('"'))
                    {
                        while list.matches('"').count() < 2
                            && let Some(more) = words.next()
                        {
                            list.push_str(more);
                        }
                        *list = list.replace('"', "");
                    }
                    flags.extend(value.map(|value| value.trim().into()));
                }
            }
            None if prose.is_empty() => prose += word.trim_start(),
            None => prose += word,
        }
    }
    (flags, prose.trim().into())
}

/// Refuses a request for help or a wrong flag, which would otherwise be sent to the models as a topic.
fn refuse_mistyped_flags(definition: &Command, command: &str, prose: &str) -> Result<(), Problem> {
    let flags_of = |command: &Command| -> Vec<String> {
        command.get_arguments().filter_map(Arg::get_long).map(|name| format!("--{name}")).collect()
    };
    let all: Vec<String> = definition.get_subcommands().flat_map(flags_of).collect();
    let own = definition.find_subcommand(command).map(flags_of).unwrap_or_default();
    let listed = own.join(", ");
    if ["--help", "-h", "help"].contains(&prose) {
        let prose = match command {
            "resume" => "a meeting's name and feedback, if any",
            "review" => "what to look at, if anything",
            _ => "a topic",
        };
        return Err(Problem::new("usage", format!("{command} takes {prose}, and the flags {listed}")));
    }
    let words = prose.split_whitespace().filter_map(|word| word.split('=').next());
    for (at, word) in words.enumerate().filter(|(_, word)| word.starts_with('-')) {
        let typed = text::head(word, 40).to_lowercase();
        let is_near = |flag: &&String| strsim::osa_distance(flag, &typed) <= 1;
        // Within the text, a word as short as `--mode` or `--auth` is more likely some other program's flag.
        let is_suspect = at == 0 || (word.starts_with("--") && word.len() > "--mode".len());
        if is_suspect && all.iter().any(|flag| is_near(&flag)) {
            let near =
                own.iter().find(is_near).map(|flag| format!("; did you mean {flag}?")).unwrap_or_default();
            return Err(Problem::new("usage", format!("{command} has no flag {word}{near}")).hint(format!(
                "its flags are {listed}; if the word is part of your text, put it in backticks"
            )));
        }
    }
    Ok(())
}

/// The files that a topic mentions as Pi's editor writes them: `@path`, or `@"path with spaces"`.
fn mentions<'a>(topic: &'a str, places: &Places, observer: &dyn Observer) -> impl Iterator<Item = &'a str> {
    let starts =
        topic.match_indices('@').filter(|(at, _)| *at == 0 || topic[..*at].ends_with(char::is_whitespace));
    let file = move |rest: &'a str| {
        let name = match rest.strip_prefix('"') {
            Some(quoted) => quoted.split('"').next()?,
            None => {
                rest.split(char::is_whitespace).next()?.trim_end_matches(|c| ",.?!:;)，。？）".contains(c))
            }
        };
        let is_file = places.resolve(name).is_file();
        // Not an error, since `@types/node` is written like a path.
        if !is_file && name.contains(['/', '.']) {
            observer.warn(&format!("@{} is not a file, so it is not attached", text::one_line(name, 200)));
        }
        is_file.then_some(name)
    };
    starts.filter_map(move |(at, _)| file(&topic[at + 1..]))
}

/// The meeting that `/meeting resume` means, and the feedback for it.
fn meeting_to_resume(prose: &str, places: &Places, observer: &dyn Observer) -> Result<(String, String)> {
    let meetings = MeetingsDir::new(places);
    let (first, rest) = prose.split_once(char::is_whitespace).unwrap_or((prose, ""));
    // Every meeting's name begins with its date, so a mistyped one is not taken for feedback.
    if first.contains(".pi-meetings")
        || first.get(..10).is_some_and(|date| date.parse::<jiff::civil::Date>().is_ok())
        || meetings.open(first).is_ok()
    {
        return Ok((first.into(), rest.into()));
    }
    let ours = meetings.each(observer, |record| {
        meeting::is_run(&record).then(|| Ok((record.info()?.last_update, record.name()))).transpose()
    })?;
    let none = || {
        Problem::new("notFound", "this project has no meeting to resume")
            .hint("start one with /ask, /brainstorm or /debate")
    };
    Ok((ours.into_iter().flatten().max().ok_or_else(none)?.1, prose.into()))
}
