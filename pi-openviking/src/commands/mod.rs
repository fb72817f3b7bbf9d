//! The command line and what its commands share. Each other file holds the arguments and output of one
//! command, or of a family of small ones.

mod archive;
mod checkpoint;
mod connect;
mod credentials;
mod events;
mod extension;
mod hook;
mod learn;
mod mcp;
mod memory;
mod purge;
mod recall;
mod reindex;
mod restore;
mod search;
mod server;
mod setup;
mod status;
mod sync;
mod tools;
mod uninstall;
mod verify;
mod view;

use anyhow::{Result, ensure};
use embeddings::command::ModelCommand;
use itertools::Itertools;
use pi_openviking::config::Env;
use pi_openviking::config::observation_log::ObservationLog;
use pi_openviking::memory::Actor;
use pi_openviking::tools::{Caller, ToolReport, pagination};
use serde::Serialize;
use shared::cli::{Answer, CommonCommand, Extension, Global, ToolCommand, Ui, read_stdin};
use shared::tool_table::CallerSession;
use shared::{Places, Problem};

/// The variables in which agents name their session to the commands that their models run.
const SESSION_VARIABLES: [&str; 3] = ["PI_SESSION_ID", "CLAUDE_CODE_SESSION_ID", "CODEX_THREAD_ID"];

const EXTENSION: Extension = Extension {
    tool: "pi-openviking",
    files: &[
        ("index.ts", include_str!("../../extension/index.ts")),
        ("command.ts", include_str!("../../extension/command.ts")),
        ("memory-command.ts", include_str!("../../extension/memory-command.ts")),
        ("notes.ts", include_str!("../../extension/notes.ts")),
        ("chat.ts", chat::pi::bridge::CHAT_EXTENSION),
        ("recall.ts", include_str!("../../extension/recall.ts")),
        ("takeover.ts", include_str!("../../extension/takeover.ts")),
        ("guard.ts", include_str!("../../extension/guard.ts")),
        ("tools.json", include_str!("../../extension/tools.json")),
        ("recorder.ts", include_str!("../../extension/recorder.ts")),
        ("view-command.ts", include_str!("../../extension/view-command.ts")),
        ("viking.ts", include_str!("../../extension/viking.ts")),
    ],
};

/// Remember across Pi sessions, search past work, and record sessions in OpenViking
#[derive(clap::Parser)]
#[command(
    name = "pi-openviking",
    version,
    after_help = "Start with `pi-openviking install-extension`. `connect` adds other agents, and `setup` a server."
)]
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
    Memory(memory::Args),
    View(view::Args),
    Learn(learn::Args),
    #[command(flatten)]
    Connect(connect::Command),
    Mcp(mcp::Args),
    Hook(hook::Args),
    #[command(flatten)]
    Tools(tools::Command),
    /// Install or remove the model with which search and recall find things by meaning
    #[command(subcommand)]
    Model(ModelCommand),
    /// Make the model's vectors of all memories and sessions now, and have a server index its memories and resources again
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
    #[command(flatten)]
    Common(CommonCommand),
    Tool(ToolCommand),
    #[command(flatten)]
    Extension(extension::Command),
}

/// What every command is handed.
pub struct Context<'a> {
    pub places: &'a Places,
    pub ui: &'a Ui,
    log: ObservationLog,
}

impl Context<'_> {
    /// Loads settings and credentials. A command that must work with a broken config does not call this.
    pub fn env(&self) -> Result<Env> {
        Env::load(self.places, self.log.clone(), self.ui)
    }

    /// `AI_AGENT` does not count, since Pi sets it for the user's own commands too.
    fn actor(&self) -> Actor {
        let mut variables = SESSION_VARIABLES.iter().chain(&["CLAUDECODE", "GEMINI_CLI"]);
        if variables.any(|name| self.places.var(name).is_some()) { Actor::Model } else { Actor::User }
    }

    /// Prints `text`. The JSON has it as a field too, which is what `/viking` shows.
    fn print(&self, fields: &impl Serialize, text: &str) -> Result<()> {
        let mut json =
            if self.ui.is_json() { serde_json::to_value(fields)? } else { serde_json::Value::Null };
        json["text"] = shared::text::printable(text).into();
        self.ui.report(&json, |_| text.into())
    }

    /// Prints a tool's report: one page of its text, or all of it if `page` is `None`.
    fn print_page(&self, ToolReport { mut fields, text }: ToolReport, page: Option<usize>) -> Result<()> {
        let (text, pages) =
            if let Some(number) = page { pagination::page(&text, number)? } else { (text, 1) };
        fields["text"] = text.as_str().into();
        (fields["page"], fields["pages"]) = (page.unwrap_or(1).into(), pages.into());
        self.ui.report(&fields, |_| text)
    }
}

#[derive(clap::Args)]
pub struct SessionArg {
    /// Act as this Pi session [default: the one that runs the command, if any]
    #[arg(long, value_name = "ID", global = true)]
    session: Option<String>,
}

impl SessionArg {
    /// Pi's `bash` tool sets `PI_SESSION_ID` and `PI_SESSION_FILE`. A command that has a session id, or runs in
    /// another agent's shell, is assumed to be run by a model, and gets a model's restrictions.
    fn caller<'a>(&self, cx: &Context<'a>) -> Result<Caller<'a>> {
        let env = cx.env()?;
        let named = self
            .session
            .clone()
            .or_else(|| SESSION_VARIABLES.iter().find_map(|it| cx.places.var(it)).map(Into::into));
        let id = named.or_else(|| env.default_session_id());
        let file = cx.places.var("PI_SESSION_FILE").map(Into::into);
        let session = CallerSession { id, file, leaf: None };
        let is_model = session.id.is_some() || cx.actor() == Actor::Model;
        Ok(Caller { env, observer: cx.ui, is_model, actor: cx.actor(), session })
    }
}

#[derive(clap::Args)]
pub struct PageArgs {
    /// Which page of a long answer to print
    #[arg(long, value_name = "N", default_value_t = 1)]
    page: usize,
    /// Print all of a long answer
    #[arg(long, conflicts_with = "page")]
    all_pages: bool,
}

impl PageArgs {
    fn page(&self) -> Option<usize> {
        (!self.all_pages).then_some(self.page)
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
        Command::Memory(args) => args.run(&cx),
        Command::View(args) => args.run(&cx),
        Command::Learn(args) => args.run(&cx),
        Command::Connect(command) => command.run(&cx),
        Command::Mcp(args) => args.run(&cx),
        Command::Hook(args) => args.run(&cx),
        Command::Tools(command) => command.run(&cx),
        Command::Model(command) => model(&cx, &command),
        Command::Reindex => reindex::run(&cx),
        Command::Purge(args) => args.run(&cx),
        Command::Verify(args) => args.run(&cx),
        Command::Restore(args) => args.run(&cx),
        Command::Archive(command) => command.run(&cx),
        Command::Server(command) => command.run(&cx),
        Command::Credentials(args) => args.run(&cx),
        Command::Uninstall(args) => args.run(&cx),
        Command::Config => config(&cx),
        Command::Common(command) => command.run::<Cli>(&EXTENSION, places, ui),
        Command::Tool(args) => args.run(&pi_openviking::tools::table(&cx.log), places, ui),
        Command::Extension(command) => command.run(&cx),
    };
    cx.log.finish(false);
    answer
}

fn model(cx: &Context, command: &ModelCommand) -> Result<Answer> {
    command.run(cx.places, cx.ui)?;
    // Broken settings are for the next command to report, since the model is in place.
    if let Ok(env) = cx.env() {
        pi_openviking::meaning::start_embedding(&env, pi_openviking::history::SearchScope::default());
    }
    Ok(Answer::Yes)
}

fn config(cx: &Context) -> Result<Answer> {
    let env = cx.env()?;
    let mut settings = env.config.shown;
    settings.settings.extend(env.credentials.shown.settings);
    cx.ui.report(&settings, shared::config::ShownSettings::render)?;
    Ok(Answer::Yes)
}

/// Fails unless the user confirms. Without a terminal, the error tells them to add `--yes`.
fn confirm(ui: &Ui, consequence: &str, question: &str) -> Result<()> {
    ensure!(ui.can_prompt(), Problem::new("needsConfirmation", consequence).hint("add --yes to go ahead"));
    ui.info(&format!("{consequence}."));
    if ui.confirm(question)? { Ok(()) } else { Err(Problem::new("declined", "nothing was changed").into()) }
}

/// The words of an argument, or stdin for `-`.
fn words_or_stdin(words: &[String]) -> Result<String> {
    if words == ["-"] { read_stdin() } else { Ok(words.join(" ")) }
}

/// Labels in one column and their values in the next.
fn table(rows: &[(&str, String)]) -> String {
    let width = rows.iter().map(|row| row.0.len()).max().unwrap_or(0);
    rows.iter().map(|(label, value)| format!("{label:width$}  {value}")).join("\n")
}
