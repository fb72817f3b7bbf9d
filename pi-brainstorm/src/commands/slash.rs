//! What the user typed after a slash command, as the arguments of `start`, `debate` or `resume`.

use anyhow::Result;
use clap::{CommandFactory, Parser};
use pi_brainstorm::meeting;
use pi_brainstorm::record::Shelf;
use shared::cli::Ui;
use shared::{Places, Problem};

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
                start.attach.extend(mentions(&prose, places));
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
        meeting::is_run(&record).then(|| Ok((record.about()?.last_update, record.name()))).transpose()
    })?;
    let none = || {
        Problem::new("notFound", "this project has no meeting to resume")
            .hint("start one with /brainstorm or /debate")
    };
    Ok((ours.into_iter().flatten().max().ok_or_else(none)?.1, prose.into()))
}
