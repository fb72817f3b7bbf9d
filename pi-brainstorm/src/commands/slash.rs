//! What the user typed after a slash command, as the arguments of `start`, `debate` or `resume`.

use anyhow::Result;
use clap::{CommandFactory, Parser};
use pi_brainstorm::meeting;
use pi_brainstorm::record::Shelf;
use shared::cli::Ui;
use shared::{Observer, Places, Problem, text};

use super::meet::{Debate, Resume, Start};

#[derive(Debug, Parser)]
#[command(no_binary_name = true, disable_help_subcommand = true)]
pub enum Slash {
    Brainstorm(Start),
    Debate(Debate),
    Resume(Resume),
}

impl Slash {
    /// `line` is what followed `/brainstorm`, `/debate` or `/meeting resume`.
    pub fn read(command: &str, line: &str, places: &Places, ui: &Ui) -> Result<Self> {
        let (flags, mut prose) = split(command, line);
        refuse_slips(command, &prose)?;
        let mut feedback = None;
        if command == "resume" {
            let (name, rest) = resumed(&prose, places, ui)?;
            (prose, feedback) = (name, Some(rest));
        }
        let words = [command.to_owned()].into_iter().chain(flags).chain(["--".into(), prose.clone()]);
        let mut slash = Self::try_parse_from(words).map_err(|error| {
            Problem::new(
                "usage",
                error.to_string().lines().next().unwrap_or_default().trim_start_matches("error: "),
            )
        })?;
        match &mut slash {
            Self::Brainstorm(start) | Self::Debate(Debate { start, .. }) => {
                start.attach.extend(mentions(&prose, places, ui));
            }
            Self::Resume(resume) => resume.feedback = feedback,
        }
        Ok(slash)
    }
}

/// Takes a slash command's line apart: its flags, and the prose, which keeps its own spacing.
/// There is no quoting, and only the command's own flags count as flags: short ones only before the prose.
fn split(command: &str, line: &str) -> (Vec<String>, String) {
    let definition = Slash::command();
    let known: Vec<&clap::Arg> =
        definition.find_subcommand(command).into_iter().flat_map(clap::Command::get_arguments).collect();
    let (mut flags, mut prose, mut words) =
        (Vec::new(), String::new(), line.split_inclusive(char::is_whitespace));
    while let Some(word) = words.next() {
        let name = word.trim().strip_prefix("--").and_then(|flag| flag.split('=').next());
        let short =
            |arg: &clap::Arg| arg.get_short().is_some_and(|letter| word.trim() == format!("-{letter}"));
        let meant = |arg: &&&clap::Arg| {
            (name.is_some() && arg.get_long() == name) || (prose.trim().is_empty() && short(arg))
        };
        match known.iter().find(meant) {
            // Feedback is the prose itself.
            Some(arg) if arg.get_long() == Some("feedback") => {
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

/// A call for help, or a flag that is mistyped or another command's, must not be paid for as a topic.
fn refuse_slips(command: &str, prose: &str) -> Result<(), Problem> {
    let definition = Slash::command();
    let flags_of = |command: &clap::Command| -> Vec<String> {
        command.get_arguments().filter_map(clap::Arg::get_long).map(|name| format!("--{name}")).collect()
    };
    let all: Vec<String> = definition.get_subcommands().flat_map(flags_of).collect();
    let own = definition.find_subcommand(command).map(flags_of).unwrap_or_default().join(", ");
    if ["--help", "-h", "help"].contains(&prose) {
        let prose = if command == "resume" { "a meeting's name and feedback, if any" } else { "a topic" };
        return Err(Problem::new("usage", format!("{command} takes {prose}, and the flags {own}")));
    }
    // A word as short as `--mode` is more likely some other program's flag.
    let slip = prose.split_whitespace().filter_map(|word| word.split('=').next()).find(|word| {
        word.starts_with("--")
            && word.len() > "--mode".len()
            && all.iter().any(|flag| strsim::osa_distance(flag, text::head(word, 40)) <= 1)
    });
    slip.map_or(Ok(()), |word| {
        Err(Problem::new("usage", format!("{command} has no flag {word}"))
            .hint(format!("its flags are {own}; if the word is part of your text, put it in backticks")))
    })
}

/// The files that a topic mentions as Pi's editor writes them: `@path`, or `@"path with spaces"`.
fn mentions(topic: &str, places: &Places, ui: &Ui) -> Vec<std::path::PathBuf> {
    let starts =
        topic.match_indices('@').filter(|(at, _)| *at == 0 || topic[..*at].ends_with(char::is_whitespace));
    let file = |rest: &str| {
        let name = match rest.strip_prefix('"') {
            Some(quoted) => quoted.split('"').next()?,
            None => {
                rest.split(char::is_whitespace).next()?.trim_end_matches(|c| ",.?!:;)，。？）".contains(c))
            }
        };
        let found = Some(places.resolve(name)).filter(|path| path.is_file());
        // Not an error, since `@types/node` is written like a path.
        if found.is_none() && name.contains(['/', '.']) {
            ui.warn(&format!("@{} is not a file, so it is not attached", text::one_line(name, 200)));
        }
        found
    };
    starts.filter_map(|(at, _)| file(&topic[at + 1..])).collect()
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
        meeting::is_run(&record).then(|| Ok((record.about()?.last_update, record.name()))).transpose()
    })?;
    let none = || {
        Problem::new("notFound", "this project has no meeting to resume")
            .hint("start one with /brainstorm or /debate")
    };
    Ok((ours.into_iter().flatten().max().ok_or_else(none)?.1, prose.into()))
}
