//! The command line. Each command calls the library and prints its report.

mod add;
mod find;
mod in_pi;
mod library;
mod project;
mod setup;
mod shelve;
mod target;

use std::path::PathBuf;

use anyhow::Result;
use clap::{Parser, Subcommand};
use embeddings::command::ModelCommand;
use shared::Places;
use shared::cli::{Answer, CommonCommand, Extension, Global, ToolCommand, Ui};
use skill_hub::project::find_project;
use skill_hub::{Hub, tool};

const EXTENSION: Extension = Extension {
    tool: "skill-hub",
    files: &[
        ("index.ts", include_str!("../../extension/index.ts")),
        ("tools.json", include_str!("../../extension/tools.json")),
    ],
};

/// Find the right agent skill among tens of thousands, and install it
#[derive(Debug, Parser)]
#[command(
    name = "skill-hub",
    version,
    after_help = "Install one skill:\n  skill-hub add OWNER/REPO@SKILL --agent claude-code --agent codex\nOr search a whole library:\n  skill-hub library add OWNER/REPO   (or a folder)\n  skill-hub search pdf extract\n  skill-hub pull NAME"
)]
pub struct Cli {
    #[command(subcommand)]
    command: Command,
    /// Use this library in place of the configured ones; may be repeated
    #[arg(long = "library", value_name = "DIR", global = true, help_heading = "Global options")]
    libraries: Vec<PathBuf>,
    #[command(flatten)]
    pub global: Global,
}

#[derive(Debug, Subcommand)]
enum Command {
    #[command(flatten)]
    Find(find::FindCommand),
    #[command(flatten)]
    Add(add::AddCommand),
    #[command(flatten)]
    Project(project::ProjectCommand),
    Shelve(shelve::ShelveArgs),
    Setup(setup::SetupArgs),
    /// Add, list, show, update and remove libraries
    #[command(subcommand)]
    Library(library::LibraryCommand),
    /// Install or remove the model with which search finds skills by meaning
    #[command(subcommand)]
    Model(ModelCommand),
    /// Check a library for skills that Pi would drop or that break the specification, clashing names and weak descriptions, and look inside each skill
    Check {
        /// [default: the libraries in use]
        dir: Option<PathBuf>,
    },
    /// Show searches that found nothing, and skills that are shown but never pulled
    Stats {
        /// Delete the log
        #[arg(long)]
        clear: bool,
    },
    /// Show the libraries, the index and what is installed
    #[command(alias = "doctor")]
    Status,
    /// Read every skill again and finish embedding them; a search is up to date without this
    Reindex,
    /// Serve the `skill_hub` tool to an MCP client, on stdin and stdout
    Mcp,
    /// Show the settings in effect and where each came from
    Config,
    #[command(flatten)]
    Common(CommonCommand),
    Tool(ToolCommand),
    #[command(subcommand, hide = true)]
    InPi(in_pi::InPi),
    /// Make the missing vectors, as a background process
    #[command(hide = true)]
    Embed,
}

impl Cli {
    pub fn run(self, places: &Places, ui: &Ui) -> Result<Answer> {
        // An agent reads skills where it runs, and -C names the project that new skills are for.
        let is_project_given = match self.command {
            Command::Mcp | Command::Tool(_) | Command::InPi(_) | Command::Common(_) | Command::Embed => true,
            Command::Add(_) | Command::Setup(_) => self.global.directory.is_some(),
            _ => false,
        };
        let places = &if is_project_given { places.clone() } else { find_project(places) };
        let hub = || Hub::open(places, &self.libraries, ui);
        match &self.command {
            Command::Find(command) => return command.run(&hub()?, ui),
            Command::Add(command) => command.run(hub()?, ui)?,
            Command::Project(command) => return command.run(hub()?, ui),
            Command::Shelve(command) => command.run(&hub()?, ui)?,
            Command::Library(command) => return command.run(&hub()?, ui),
            Command::Common(command) => return command.run::<Self>(&EXTENSION, places, ui),
            Command::Tool(command) => return command.run(&tool::table(&self.libraries), places, ui),
            Command::Check { dir } => {
                let checked = hub()?.check(dir.as_deref())?;
                ui.report(&checked, |checked| checked.render(places))?;
                return Ok(checked.findings.is_empty().into());
            }
            Command::Stats { clear } => {
                let hub = hub()?;
                if *clear {
                    hub.clear_stats()?;
                }
                ui.report(&hub.stats()?, skill_hub::usage::UsageStats::render)?;
            }
            Command::Setup(command) => command.run(hub()?, ui)?,
            Command::Model(command) => {
                command.run(places, ui)?;
                // If this fails, the next search starts it or says why it cannot.
                let _ = hub().and_then(|hub| hub.start_embedding());
            }
            Command::Embed => hub()?.embed_in_background()?,
            Command::Status => ui.report(&hub()?.status()?, |status| status.render(places))?,
            Command::Reindex => ui.report(&hub()?.reindex()?, skill_hub::status::IndexStatus::render)?,
            Command::Mcp => shared_mcp::serve("skill-hub", tool::table(&self.libraries), &[], places)?,
            Command::Config => ui.report(&hub()?.settings.shown, shared::config::ShownSettings::render)?,
            Command::InPi(command) => command.run(hub()?, ui)?,
        }
        Ok(Answer::Yes)
    }
}
