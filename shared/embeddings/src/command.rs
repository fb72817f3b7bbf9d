//! The `model` command of both tools, and the offer that their `setup` makes.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use serde_json::json;
use shared::cli::Ui;
use shared::{Places, Problem, http};

use crate::catalog::{ENGLISH, HubModel, MULTILINGUAL};
use crate::download::hub_address;
use crate::install::{self, ModelSource, ModelStatus};

#[derive(Debug, clap::Subcommand)]
pub enum ModelCommand {
    /// Download the model, once for skill-hub and pi-openviking (91 MB; `HF_ENDPOINT` names a mirror)
    Install {
        /// Take the model for some 50 languages (480 MB) in place of the English one
        #[arg(long, conflicts_with = "from")]
        multilingual: bool,
        /// Download nothing, and read the model's tokenizer.json and model.safetensors from this folder
        #[arg(long, value_name = "DIR")]
        from: Option<PathBuf>,
        /// Download without asking
        #[arg(long, short = 'y')]
        yes: bool,
    },
    /// Delete the model and its vectors, for both tools; search goes on by keywords
    Remove,
}

impl ModelCommand {
    pub fn run(&self, places: &Places, ui: &Ui) -> Result<()> {
        let Self::Install { multilingual, from, yes } = self else {
            let removed = install::remove(places)?;
            let text =
                if removed { "Removed the model. Search is by keywords." } else { "No model is installed." };
            return ui.report(&json!({ "removed": removed }), |_| text.into());
        };
        let folder = from.as_ref().map(|folder| places.resolve_typed(folder));
        let wanted = if *multilingual { &MULTILINGUAL } else { &ENGLISH };
        let model = folder.as_deref().map_or(Ok(wanted), install::model_in)?;
        let earlier = ModelStatus::check(places);
        let is_new = earlier.name != Some(model.name);
        if is_new && let Some(folder) = &folder {
            install::install(places, model, &ModelSource::Folder(folder), ui)?;
        } else if is_new {
            let replacing = earlier.name.map(|name| format!(", in place of {name}")).unwrap_or_default();
            let what = description(places, model)? + &replacing;
            let unasked = Problem::new("needsConfirmation", format!("this would download {what}"));
            ensure!(*yes || ui.can_prompt(), unasked.hint("add --yes to go ahead"));
            ensure!(
                *yes || ui.confirm(&format!("Download {what}?"))?,
                Problem::new("declined", "nothing was changed")
            );
            install::install(places, model, &ModelSource::Hub(&hub_address(places)?), ui)?;
        }
        let (name, shown) = (model.name, places.show(&earlier.path));
        ui.report(&json!({ "name": name, "path": earlier.path, "changed": is_new }), |_| {
            let state = if is_new { format!("Installed {name}") } else { format!("{name} is installed already") };
            format!("{state}, in {shown}.\nBoth skill-hub and pi-openviking use it. A search starts on its vectors in the background; `reindex` makes them now.")
        })
    }
}

fn description(places: &Places, model: &HubModel) -> Result<String> {
    let hub = http::without_credentials(hub_address(places)?.as_str());
    Ok(format!(
        "{} ({:.0} MB) from {}",
        model.name,
        model.download_size() as f64 / 1e6,
        hub.trim_end_matches('/')
    ))
}

/// Offers the default model to a person at a terminal, unless one is installed. A failure is only a warning, since
/// the rest of the setup has succeeded.
pub fn offer(places: &Places, ui: &Ui) {
    let ask_and_install = || {
        ui.info("A small English model lets search find things by meaning. It runs on this machine.");
        if ui.confirm(&format!("Download {}?", description(places, &ENGLISH)?))? {
            return ModelCommand::Install { multilingual: false, from: None, yes: true }.run(places, ui);
        }
        ui.info("`model install` does it later, and has a multilingual model too.");
        Ok(())
    };
    if ui.can_prompt()
        && ModelStatus::check(places).name.is_none()
        && let Err(error) = ask_and_install()
    {
        shared::Observer::warn(ui, &Problem::describe(&error).with_hint());
    }
}
