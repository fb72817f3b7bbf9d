//! The command line. Doc comments here and on each command's arguments are the help.

mod agents;
mod doctor;
mod export;
mod in_pi;
mod meet;
mod record;
mod show;
mod terminal;

use anyhow::Result;
use chat::pi::bridge::CHAT_EXTENSION;
use clap::{Parser, Subcommand};
use pi_brainstorm::config::{BrainstormConfig, READING_TOOLS};
use pi_brainstorm::seat::pi_agent::ToolOutput;
use pi_brainstorm::seat::project_view::ProjectView;
use pi_brainstorm::tools;
use serde_json::{Value, json};
use shared::cli::{Answer, CommonCommand, Extension, Global, ToolCommand, Ui};
use shared::config::{ShownSetting, ShownSettings};
use shared::{Places, Problem};

const EXTENSION: Extension = Extension {
    tool: "pi-brainstorm",
    files: &[
        ("index.ts", include_str!("../../extension/index.ts")),
        ("cards.ts", include_str!("../../extension/cards.ts")),
        ("meeting.ts", include_str!("../../extension/meeting.ts")),
        ("tools.json", include_str!("../../extension/tools.json")),
        ("chat.ts", CHAT_EXTENSION),
    ],
};

/// Brainstorms and debates between several models, run by code and kept on disk
#[derive(Debug, Parser)]
#[command(
    name = "pi-brainstorm",
    version,
    after_help = "Try: pi-brainstorm start \"Where should the thumbnail cache live?\""
)]
pub struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    pub global: Global,
}

#[derive(Debug, Subcommand)]
enum Command {
    #[command(flatten)]
    Meet(meet::Meet),
    /// List this project's meetings, newest first
    List,
    /// Print a whole meeting
    Show(record::MeetingArg),
    /// Write a meeting as one self-contained page
    Export(export::Export),
    /// Check the config and that every seat can be reached, without spending anything
    Doctor(doctor::Doctor),
    /// Create an empty meeting to fill with `append`; its folder is named after the time until a `rename`
    New(record::NewArgs),
    /// Give a meeting that has no entries a title and a matching folder name
    Rename(record::RenameArgs),
    /// Add an entry, whose body is read from stdin
    Append(record::AppendArgs),
    /// List a meeting's entries, newest first
    Index(record::IndexArgs),
    /// Print one entry
    Read(record::ReadArgs),
    /// Rebuild a meeting's index, blackboard and count from its stored entries
    Repair(record::MeetingArg),
    /// Manage the agent files that subagent extensions use
    #[command(subcommand)]
    Agents(agents::Agents),
    /// Print the settings in effect, and the file that each came from
    Config,
    #[command(flatten)]
    Common(CommonCommand),
    #[command(hide = true)]
    InPi(in_pi::InPi),
    Tool(ToolCommand),
    /// Shortens the output of a seat's tool, on behalf of the extension
    #[command(hide = true)]
    FitToolOutput,
}

impl Cli {
    pub fn run(self, places: &Places, ui: &Ui) -> Result<Answer> {
        match self.command {
            Command::Meet(meet) => terminal::hold(&meet, places, ui),
            Command::List => show::list(places, ui),
            Command::Show(meeting) => show::show(&meeting, places, ui),
            Command::Export(command) => command.run(places, ui),
            Command::Doctor(command) => command.run(places, ui),
            Command::New(command) => command.run(places, ui),
            Command::Rename(command) => command.run(places, ui),
            Command::Append(command) => command.run(places, ui),
            Command::Index(command) => command.run(places, ui),
            Command::Read(command) => command.run(places, ui),
            Command::Repair(meeting) => record::repair(&meeting, places, ui),
            Command::Agents(command) => command.run(places, ui),
            Command::Config => ui
                .report(&BrainstormConfig::load(places, ui)?.settings, render_settings)
                .map(|()| Answer::Yes),
            Command::Common(command) => command.run::<Self>(&EXTENSION, places, ui),
            Command::InPi(command) => command.run(places, ui),
            Command::Tool(command) => run_tool(&command, places, ui),
            Command::FitToolOutput => {
                let output: ToolOutput = serde_json::from_reader(std::io::stdin().lock())?;
                ui.report(&output.fitted(), |output| output.text.clone()).map(|()| Answer::Yes)
            }
        }
    }
}

/// A seat's tools are not in the table, since they have the names of Pi's own and would replace those.
fn run_tool(command: &ToolCommand, places: &Places, ui: &Ui) -> Result<Answer> {
    let Some(name) = command.name.as_deref().filter(|name| READING_TOOLS.contains(name)) else {
        return command.run(&tools::table(), places, ui);
    };
    let text = ProjectView::new(places).run_tool(name, &command.arguments()?.into());
    let text = text.map_err(|why| Problem::new("refused", why))?;
    ui.report(&json!({ "text": text }), |_| text).map(|()| Answer::Yes)
}

/// The settings with a line for each participant, since a whole roster is too long for one.
fn render_settings(settings: &ShownSettings) -> String {
    let rows = settings.settings.iter().flat_map(|row| match row.value.as_array() {
        Some(items) => {
            let item = |(value, n): (&Value, usize)| ShownSetting {
                key: format!("{}[{n}]", row.key),
                value: value.clone(),
                ..row.clone()
            };
            items.iter().zip(0..).map(item).collect()
        }
        None => vec![row.clone()],
    });
    ShownSettings { settings: rows.collect() }.render()
}
