//! The command line. Doc comments here and on each command's arguments are the help.

mod agents;
mod doctor;
mod export;
mod in_pi;
mod meet;
mod panel;
mod record;
mod resume;
mod review;
mod show;
mod start;
mod stdin;
mod terminal;

use anyhow::Result;
use chat::pi::bridge::CHAT_EXTENSION;
use clap::{Parser, Subcommand};
use pi_brainstorm::config::{BrainstormConfig, READING_TOOLS};
use pi_brainstorm::seat::pi_agent::ToolOutput;
use pi_brainstorm::seat::project_view::ProjectView;
use pi_brainstorm::{mcp_tools, tools};
use serde_json::json;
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

/// Second opinions, code reviews, brainstorms and debates from several models, run by code and kept on disk
#[derive(Debug, Parser)]
#[command(
    name = "pi-brainstorm",
    version,
    after_help = "Try: pi-brainstorm ask \"Where should the thumbnail cache live?\""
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
    Meet(Box<meet::Meet>),
    /// List this project's meetings, newest first
    List,
    /// Print a whole meeting
    Show(record::MeetingArg),
    /// Write a meeting as one self-contained page
    Export(export::Export),
    /// Check the config and that every seat can be reached, without spending anything
    Doctor {
        /// Check the seats that these would give `start`
        #[arg(long, short)]
        model: Vec<String>,
    },
    #[command(flatten)]
    Record(record::RecordCommand),
    /// Manage the agent files that subagent extensions use
    #[command(subcommand)]
    Agents(agents::Agents),
    /// Offer `ask` and `review` to other agents, over MCP on stdin and stdout
    Mcp,
    /// Print the settings in effect, and the file that each came from
    Config,
    #[command(flatten)]
    Common(CommonCommand),
    #[command(hide = true)]
    InPi {
        #[arg(value_parser = ["ask", "review", "brainstorm", "debate", "resume", "list"])]
        command: String,
    },
    Tool(ToolCommand),
    /// Shortens the output of a seat's tool, on behalf of the extension
    #[command(hide = true)]
    FitToolOutput,
    /// Serves a seat's reading tools over MCP, to Claude Code, Codex or Gemini CLI
    #[command(hide = true)]
    SeatTools {
        input: std::path::PathBuf,
    },
}

impl Cli {
    pub fn run(self, places: &Places, ui: &Ui) -> Result<Answer> {
        match self.command {
            Command::Meet(meet) => terminal::hold(&meet, places, ui),
            Command::List => show::list(places, ui),
            Command::Show(meeting) => show::show(&meeting, places, ui),
            Command::Export(command) => command.run(places, ui),
            Command::Doctor { model } => doctor::run(&model, places, ui),
            Command::Record(command) => command.run(places, ui),
            Command::Agents(command) => command.run(places, ui),
            Command::Config => ui
                .report(&BrainstormConfig::load(places, ui)?.settings, render_settings)
                .map(|()| Answer::Yes),
            Command::Common(command) => command.run::<Self>(&EXTENSION, places, ui),
            Command::Mcp => {
                shared_mcp::serve("pi-brainstorm", mcp_tools::table(), &[], places).map(|()| Answer::Yes)
            }
            Command::InPi { command } if command == "list" => in_pi::list(places, ui),
            Command::InPi { command } => in_pi::hold(&command, places, ui),
            Command::Tool(command) => run_tool(&command, places, ui),
            Command::SeatTools { input } => {
                let table = pi_brainstorm::seat::tool_server::table(&input, places)?;
                shared_mcp::serve("pi-brainstorm", table, &[], places).map(|()| Answer::Yes)
            }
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
    let mut rows = Vec::new();
    for row in &settings.settings {
        let Some(items) = row.value.as_array() else {
            rows.push(row.clone());
            continue;
        };
        for (n, item) in items.iter().enumerate() {
            rows.push(ShownSetting { key: format!("{}[{n}]", row.key), value: item.clone(), ..row.clone() });
        }
    }
    ShownSettings { settings: rows }.render()
}
