//! The `setup` command installs the local server and the extension.

mod models;

use anyhow::Result;
use pi_openviking::openviking::managed_server::setup::{SetupOptions, SetupReport};
use pi_openviking::openviking::managed_server::{self, ManagedServer, ServerChatModel, ServerConf, doctor};
use serde_json::json;
use shared::Observer;
use shared::cli::Answer;

use self::models::ModelArgs;
use super::server::{model, started};
use super::{Context, EXTENSION, confirm};

/// Install and start a local server, and install the Pi extension. It is safe to run again
#[derive(clap::Args)]
pub struct Args {
    /// The port on 127.0.0.1 [default: 1933]
    #[arg(long, value_parser = clap::value_parser!(u16).range(1..))]
    port: Option<u16>,
    /// Ask nothing. Models that no flag names stay as they are, which at first is none
    #[arg(long, short)]
    yes: bool,
    #[command(flatten)]
    models: ModelArgs,
}

impl Args {
    pub fn run(self, cx: &Context) -> Result<Answer> {
        let env = cx.env()?;
        let conf = ServerConf::read(&env.home)?;
        let asks = |is_set: fn(&ServerConf) -> bool| {
            cx.ui.can_prompt() && !self.yes && !conf.as_ref().is_some_and(is_set)
        };
        let options = SetupOptions {
            port: self.port,
            embedding: self.models.embedding(cx, asks(ServerConf::has_embedding))?,
            chat: self.models.chat(cx, asks(ServerConf::has_chat))?,
        };
        if matches!(options.chat, Some(ServerChatModel::Codex { .. }))
            && let Some(notice) = managed_server::codex_login::notice(&env.home, cx.places)
        {
            cx.ui.warn(&notice);
        }
        let managed = ManagedServer::lock(cx.places, cx.ui)?;
        let plan = managed.plan(&options)?;
        if plan.sets_an_index_aside() && !self.yes {
            let consequence = "another embedding model needs a new search index: \
                each memory so far is sent to it, and none is found without a model";
            confirm(cx.ui, consequence, "Change the model?")?;
        }
        let done = managed.set_up(&plan, &env.config.proxy)?;
        let extension = EXTENSION.install(cx.places)?;

        let original = doctor::original_package_warning(cx.places).inspect(|warning| cx.ui.warn(warning));
        let env = cx.env()?;
        if !managed_server::is_in_use(&env) {
            let url = env.credentials.shown_url();
            cx.ui
                .warn(&format!("sessions go to {url}, not to this server; `pi-openviking config` shows why"));
        } else if model(&done.models.embedding) != "none" {
            managed.fill_new_index(|| super::reindex::for_new_model(cx, &env))?;
        }
        if ServerConf::read(&env.home)?.is_some_and(|conf| conf.embeds_locally()) {
            cx.ui.warn(
                "the local embedding model is made for Chinese text only, and recalls other languages poorly; \
                 `pi-openviking setup --embedding ollama` or `--embedding openai` replaces it",
            );
        }
        let is_outdated = managed.outdated_version()?.is_some();
        let mut report = json!(done);
        report["extension"] = json!(extension);
        report["originalInstalled"] = original.is_some().into();
        report["upgradeAvailable"] = is_outdated.into();
        cx.ui.report(&report, |_| render(cx, &done, is_outdated))?;
        if !self.yes {
            embeddings::command::offer(cx.places, cx.ui);
        }
        Ok(Answer::Yes)
    }
}

fn render(cx: &Context, done: &SetupReport, is_outdated: bool) -> String {
    let (embedding, chat) = (model(&done.models.embedding), model(&done.models.vlm));
    let mut lines =
        vec![started(&done.started), format!("Embedding model: {embedding}. Chat model: {chat}.")];
    if embedding == "none" || chat == "none" {
        let advice = "Recording needs neither. To add them for recall and checkpoints, run `setup` again.";
        lines.push(advice.into());
    }
    let old_index = done.old_index.as_ref().map(|path| cx.places.show(path));
    lines.extend(old_index.map(|path| format!("The old search index is in {path}.")));
    if is_outdated {
        let upgrade = format!("`pi-openviking server upgrade` moves to {}", managed_server::VERSION);
        lines.push(upgrade + ", which records without model calls.");
    }
    lines.push("The Pi extension is installed: start Pi and look for `OV ✓`.".into());
    lines.push("`pi-openviking sync --all` imports your earlier sessions.".into());
    lines.join("\n")
}
