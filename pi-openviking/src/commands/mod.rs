//! The command layer: one file for each command, holding its arguments and how its report reads.

mod add_resource;
mod archive;
mod attend;
mod browse;
mod checkpoint;
mod credentials;
mod events;
mod forget;
mod guard;
mod memory;
mod models;
mod past;
mod purge;
mod read;
mod recall;
mod reindex;
mod remember;
mod restore;
mod search;
mod server;
mod setup;
mod status;
mod sync;
mod takeover;
mod uninstall;
mod verify;

use anyhow::Result;
use pi_openviking::config::env::Env;
use pi_openviking::config::observation_log::ObservationLog;
use shared::cli::{Answer, Completions, Extension, Global, InstallExtension, Manual, Ui};
use shared::{Places, Problem};

const EXTENSION: Extension = Extension {
    tool: "pi-openviking",
    files: &[
        ("index.ts", include_str!("../../extension/index.ts")),
        ("command.ts", include_str!("../../extension/command.ts")),
        ("recall.ts", include_str!("../../extension/recall.ts")),
        ("takeover.ts", include_str!("../../extension/takeover.ts")),
        ("tools.ts", include_str!("../../extension/tools.ts")),
        ("recorder.ts", include_str!("../../extension/recorder.ts")),
        ("viking.ts", include_str!("../../extension/viking.ts")),
    ],
};

/// Record every Pi session in OpenViking, losslessly, and remember across them
#[derive(clap::Parser)]
#[command(name = "pi-openviking", version, after_help = "Start with `pi-openviking setup`.")]
pub struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    pub global: Global,
}

#[derive(clap::Subcommand)]
enum Command {
    Setup(setup::Args),
    #[command(alias = "doctor")]
    Status(status::Args),
    Sync(sync::Args),
    Verify(verify::Args),
    Restore(restore::Args),
    Events(events::Args),
    Checkpoint(checkpoint::Args),
    Recall(recall::Args),
    Search(search::Args),
    Read(read::Args),
    Browse(browse::Args),
    Remember(remember::Args),
    Forget(forget::Args),
    AddResource(add_resource::Args),
    /// Index all stored memories and resources again, as a new embedding model needs
    Reindex,
    #[command(subcommand)]
    Archive(archive::Command),
    #[command(subcommand)]
    Server(server::Command),
    Credentials(credentials::Args),
    Uninstall(uninstall::Args),
    Purge(purge::Args),
    /// Print the settings in effect and where each came from
    Config,
    InstallExtension(InstallExtension),
    Completions(Completions),
    Manual(Manual),
    #[command(hide = true)]
    Attend(attend::Args),
    #[command(hide = true)]
    Guard(guard::Args),
    /// For the extension: what a request or a compaction is to be made of. The question is JSON on stdin
    #[command(hide = true)]
    Takeover,
}

/// What every command is handed.
pub struct Context<'a> {
    pub places: &'a Places,
    pub ui: &'a Ui,
    log: ObservationLog,
}

impl Context<'_> {
    /// Settings and credentials. Commands that must work with a broken config do not ask.
    pub fn env(&self) -> Result<Env> {
        Env::load(self.places, self.log.clone(), self.ui)
    }
}

pub fn run(cli: Cli, places: &Places, ui: &Ui) -> Result<Answer> {
    let cx = Context { places, ui, log: ObservationLog::open(places) };
    let answer = match cli.command {
        Command::Setup(args) => args.run(&cx),
        Command::Status(args) => args.run(&cx),
        Command::Sync(args) => args.run(&cx),
        Command::Events(args) => args.run(&cx),
        Command::Checkpoint(args) => args.run(&cx),
        Command::Recall(args) => args.run(&cx),
        Command::Search(args) => args.run(&cx),
        Command::Read(args) => args.run(&cx),
        Command::Browse(args) => args.run(&cx),
        Command::Remember(args) => args.run(&cx),
        Command::Forget(args) => args.run(&cx),
        Command::AddResource(args) => args.run(&cx),
        Command::Reindex => reindex::run(&cx),
        Command::Purge(args) => args.run(&cx),
        Command::Takeover => takeover::run(&cx),
        Command::Guard(args) => args.run(&cx),
        Command::Verify(args) => args.run(&cx),
        Command::Restore(args) => args.run(&cx),
        Command::Archive(command) => command.run(&cx),
        Command::Server(command) => command.run(&cx),
        Command::Credentials(args) => args.run(&cx),
        Command::Uninstall(args) => args.run(&cx),
        Command::Config => config(&cx),
        Command::InstallExtension(args) => args.run(&EXTENSION, places, ui),
        Command::Completions(args) => args.run::<Cli>(ui),
        Command::Manual(args) => args.run::<Cli>(places, ui),
        Command::Attend(args) => args.run(&cx),
    };
    cx.log.finish(false);
    answer
}

fn config(cx: &Context) -> Result<Answer> {
    let env = cx.env()?;
    let mut settings = env.config.shown;
    settings.settings.extend(env.credentials.shown.settings);
    cx.ui.report(&settings, shared::config::ShownSettings::render)?;
    Ok(Answer::Yes)
}

/// Goes on only with the user's yes. Where nobody can be asked, the error names the flag for it.
fn confirm(ui: &Ui, consequence: &str, question: &str) -> Result<()> {
    if !ui.can_prompt() {
        return Err(Problem::new("needsConfirmation", consequence).hint("add --yes to go ahead").into());
    }
    ui.note(&format!("{consequence}."));
    if ui.confirm(question)? { Ok(()) } else { Err(Problem::new("declined", "nothing was changed").into()) }
}

/// Labels in one column and their values in the next.
fn table(rows: &[(&str, String)]) -> String {
    let width = rows.iter().map(|row| row.0.len()).max().unwrap_or(0);
    rows.iter().map(|(label, value)| format!("{label:width$}  {value}")).collect::<Vec<_>>().join("\n")
}
