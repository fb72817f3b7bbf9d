//! The command layer that the three binaries share: flags, output and exit codes.

mod extension;
mod tool;
mod ui;

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::{CommandFactory, Parser};
use serde_json::json;

pub use self::extension::Extension;
pub use self::tool::ToolCommand;
pub use self::ui::{Ui, bold, dim, send_event, styled};
use crate::{Places, Problem, files};

/// More than any prompt that a model takes.
const STDIN_LIMIT: u64 = 32 << 20;

/// Flags that every command of every tool takes, before or after the subcommand.
#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Global options")]
pub struct Global {
    /// Act as if started in DIR, the project
    #[arg(short = 'C', value_name = "DIR", global = true)]
    pub directory: Option<PathBuf>,
    /// Print exactly one JSON document on stdout
    #[arg(long, global = true)]
    pub json: bool,
    /// Write progress and warnings to stderr as JSON lines
    #[arg(long, global = true)]
    pub json_progress: bool,
}

/// The outcome of a command that did not fail. `Yes` exits with 0 and `No` with 1; an error exits with 2.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Answer {
    Yes,
    /// Nothing was found, a check failed, or work is still pending.
    No,
}

impl From<bool> for Answer {
    fn from(yes: bool) -> Self {
        if yes { Self::Yes } else { Self::No }
    }
}

/// A tool's whole `main`: parse, run, and turn the result into an exit code.
pub fn main<Cli: Parser>(
    global: fn(&Cli) -> &Global,
    run: impl FnOnce(Cli, &Places, &Ui) -> Result<Answer>,
) -> ExitCode {
    let cli = match Cli::try_parse() {
        Ok(cli) => cli,
        Err(error) => return usage::<Cli>(&error, std::env::args_os().any(|arg| arg == "--json")),
    };
    let flags = global(&cli);
    let ui = Ui::new(flags.json, flags.json_progress);
    let result = places(flags).and_then(|places| {
        extension::check_version(&places, &ui);
        run(cli, &places, &ui)
    });
    match result.map_err(|error| Problem::describe(&error)) {
        Ok(Answer::Yes) => ExitCode::SUCCESS,
        Ok(Answer::No) => ExitCode::from(1),
        Err(problem) if problem.kind == ui::OUTPUT_CLOSED => ExitCode::SUCCESS,
        Err(problem) => {
            ui.fail(&problem);
            ExitCode::from(2)
        }
    }
}

/// Prints the help, the version or a mistake in the arguments. Under `--json` a mistake is printed as JSON.
fn usage<Cli: CommandFactory>(error: &clap::Error, json: bool) -> ExitCode {
    if error.use_stderr() && json {
        let text = error.render().to_string();
        let message = crate::text::one_line(text.split("\n\n").next().unwrap_or_default(), 500);
        let problem = Problem::new("usage", message.trim_start_matches("error: "));
        Ui::new(true, false).fail(&problem.hint(format!("see `{} --help`", Cli::command().get_name())));
    } else {
        let _ = error.print();
    }
    ExitCode::from(if error.use_stderr() { 2 } else { 0 })
}

fn places(flags: &Global) -> Result<Places> {
    let start = flags.directory.clone().unwrap_or_else(|| ".".into());
    let project = dunce::canonicalize(&start).ok().filter(|dir| dir.is_dir()).ok_or_else(|| {
        Problem::new("usage", format!("{} is not a folder", start.display()))
            .hint("give -C the project's folder")
    })?;
    let home = std::env::home_dir().context("cannot tell the home folder; set HOME")?;
    let variables = std::env::vars_os()
        .filter_map(|(name, value)| Some((name.into_string().ok()?, value.into_string().ok()?)));
    Ok(Places::new(home, project, variables.collect()))
}

/// All of stdin, as text.
pub fn read_stdin() -> Result<String> {
    Ok(files::decode(&files::read_limited(std::io::stdin(), STDIN_LIMIT, "the input")?).into_owned())
}

/// The subcommands that are the same in every binary.
#[derive(Debug, clap::Subcommand)]
pub enum CommonCommand {
    /// Print shell completions
    Completions { shell: clap_complete::Shell },
    /// Write the manual pages into a folder
    #[command(hide = true)]
    Manual { dir: PathBuf },
    /// Install this tool's Pi extension into Pi's agent folder
    InstallExtension,
}

impl CommonCommand {
    pub fn run<Cli: CommandFactory>(
        &self,
        extension: &Extension,
        places: &Places,
        ui: &Ui,
    ) -> Result<Answer> {
        match self {
            Self::Completions { shell } => {
                let mut script = Vec::new();
                clap_complete::generate(*shell, &mut Cli::command(), extension.tool, &mut script);
                let script = String::from_utf8(script)?;
                ui.report(&json!({ "script": script }), |_| script)?;
            }
            Self::Manual { dir } => {
                let dir = places.resolve(dir);
                fs_err::create_dir_all(&dir)?;
                clap_mangen::generate_to(Cli::command(), &dir)?;
                ui.report(&json!({ "path": dir }), |_| String::new())?;
            }
            Self::InstallExtension => extension.install_and_report(places, ui)?,
        }
        Ok(Answer::Yes)
    }
}
