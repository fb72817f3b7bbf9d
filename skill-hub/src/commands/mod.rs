//! The command line: arguments in, one call to the library, a report out.

mod find;
mod in_pi;
mod library;
mod project;
mod setup;

use std::path::PathBuf;

use anyhow::Result;
use clap::{Parser, Subcommand};
use shared::Places;
use shared::cli::{Answer, Completions, Extension, Global, InstallExtension, Manual, ToolCommand, Ui};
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
    after_help = "Start with:\n  skill-hub library add OWNER/REPO   (or a folder)\n  skill-hub search pdf extract\n  skill-hub pull NAME"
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
    Search(find::SearchArgs),
    Suggest(find::SuggestArgs),
    Info(find::InfoArgs),
    Pull(project::PullArgs),
    /// List the skills installed in this project
    List,
    #[command(alias = "uninstall")]
    Remove(project::RemoveArgs),
    Install(project::InstallArgs),
    Diff(project::DiffArgs),
    Update(project::UpdateArgs),
    Setup(setup::SetupArgs),
    /// Add, list, update and remove libraries
    #[command(subcommand)]
    Library(library::LibraryCommand),
    Check(library::CheckArgs),
    Stats(library::StatsArgs),
    /// Show the libraries, the index and what is installed
    #[command(alias = "doctor")]
    Status,
    /// Read every skill again and finish embedding them; a search is up to date without this
    Reindex,
    /// Serve the `skill_hub` tool to an MCP client, on stdin and stdout
    Mcp,
    /// Show the settings in effect and where each came from
    Config,
    Completions(Completions),
    Manual(Manual),
    InstallExtension(InstallExtension),
    Tool(ToolCommand),
    #[command(subcommand, hide = true)]
    InPi(in_pi::InPi),
}

impl Cli {
    pub fn run(self, places: &Places, ui: &Ui) -> Result<Answer> {
        let hub = || Hub::open(places, &self.libraries, ui);
        let yes = |reported: Result<()>| reported.map(|()| Answer::Yes);
        match &self.command {
            Command::Search(command) => command.run(&hub()?, ui),
            Command::Suggest(command) => command.run(&hub()?, ui),
            Command::Info(command) => yes(command.run(&hub()?, ui)),
            Command::Pull(command) => yes(command.run(&hub()?, ui)),
            Command::List => yes(ui.report(&hub()?.list()?, skill_hub::project::list::Installed::render)),
            Command::Remove(command) => yes(command.run(&hub()?, ui)),
            Command::Install(command) => command.run(&hub()?, ui),
            Command::Diff(command) => yes(command.run(&hub()?, ui)),
            Command::Update(command) => command.run(&hub()?, ui),
            Command::Setup(command) => yes(command.run(&hub()?, ui)),
            Command::Library(command) => command.run(&hub()?, ui),
            Command::Check(command) => command.run(&hub()?, ui),
            Command::Stats(command) => yes(command.run(&hub()?, ui)),
            Command::Status => yes(ui.report(&hub()?.status()?, |status| status.render(places))),
            Command::Reindex => yes(ui.report(&hub()?.reindex()?, skill_hub::status::IndexStatus::render)),
            Command::Mcp => yes(shared_mcp::serve("skill-hub", tool::table(&self.libraries), places)),
            Command::Config => yes(ui.report(&hub()?.settings.shown, shared::config::ShownSettings::render)),
            Command::Completions(command) => command.run::<Self>(ui),
            Command::Manual(command) => command.run::<Self>(places, ui),
            Command::InstallExtension(command) => command.run(&EXTENSION, places, ui),
            Command::Tool(command) => command.run(&tool::table(&self.libraries), places, ui),
            Command::InPi(command) => yes(command.run(places, ui)),
        }
    }
}
