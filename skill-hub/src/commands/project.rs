//! Commands on the skills installed in the project.

use anyhow::Result;
use clap::Args;
use shared::Problem;
use shared::cli::{Answer, Ui};
use skill_hub::Hub;
use skill_hub::project::diff::Differences;
use skill_hub::project::install::InstallReport;
use skill_hub::project::list::Installed;
use skill_hub::project::remove::RemoveReport;
use skill_hub::project::update::{UpdateOptions, Updated};

/// Copy skills into this project, all of them or none
#[derive(Debug, Args)]
pub struct PullArgs {
    /// Names as `search` shows them, or paths of a library's skills
    #[arg(required = true, value_name = "NAME")]
    names: Vec<String>,
    /// Replace an edited or hand-made skill, another of the same name, or a pin that may be newer than your library
    #[arg(long)]
    force: bool,
}

impl PullArgs {
    pub fn run(&self, hub: &Hub, ui: &Ui) -> Result<()> {
        ui.report(&hub.pull(&self.names, self.force)?, |pulled| pulled.render(hub.places))
    }
}

/// Take skills out of this project, all of them or none
#[derive(Debug, Args)]
pub struct RemoveArgs {
    /// Names as `list` shows them
    #[arg(required = true, value_name = "NAME")]
    names: Vec<String>,
    /// Delete a skill that was edited or made by hand
    #[arg(long)]
    force: bool,
}

impl RemoveArgs {
    pub fn run(&self, hub: &Hub, ui: &Ui) -> Result<()> {
        ui.report(&hub.remove(&self.names, self.force)?, RemoveReport::render)
    }
}

/// Install exactly the skills that this project's manifest pins, as after a clone
#[derive(Debug, Args)]
pub struct InstallArgs {
    #[arg(hide = true)]
    names: Vec<String>,
    /// Change nothing; exit with 1 if a skill is missing or differs from its pin
    #[arg(long, conflicts_with = "force")]
    check: bool,
    /// Fetch from sources that you have not added, without asking
    #[arg(long, short)]
    yes: bool,
    /// Replace edited skills with their pinned version
    #[arg(long)]
    force: bool,
}

impl InstallArgs {
    pub fn run(&self, hub: &Hub, ui: &Ui) -> Result<Answer> {
        if !self.names.is_empty() {
            let problem =
                Problem::new("usage", "`install` takes no names: it restores what the manifest pins");
            return Err(problem.hint("to add a skill, run `skill-hub pull NAME`").into());
        }
        if self.check {
            let installed = hub.list()?;
            ui.report(&installed, Installed::render_check)?;
            return Ok(installed.is_clean().into());
        }
        let consent = |source: &str| Ok(self.yes || ui.confirm(&format!("Fetch skills from {source}?"))?);
        let restored = hub.install(self.force, &consent)?;
        ui.report(&restored, InstallReport::render)?;
        Ok(restored.is_complete().into())
    }
}

/// Show your edits to installed skills, and what their libraries have changed
#[derive(Debug, Args)]
pub struct DiffArgs {
    /// [default: every installed skill]
    #[arg(value_name = "NAME")]
    names: Vec<String>,
}

impl DiffArgs {
    pub fn run(&self, hub: &Hub, ui: &Ui) -> Result<()> {
        ui.report(&hub.diff(&self.names)?, Differences::render)
    }
}

/// Take the libraries' changes into installed skills, keeping your edits
///
/// It reads the libraries as they are here. Run `skill-hub library update` first to fetch remote ones.
#[derive(Debug, Args)]
pub struct UpdateArgs {
    /// [default: every installed skill]
    #[arg(value_name = "NAME")]
    names: Vec<String>,
    /// Where both sides changed the same lines, keep your file and update the others
    #[arg(long)]
    keep_mine: bool,
    /// Take the library's version even if it may be older than the pin
    #[arg(long)]
    allow_older: bool,
}

impl UpdateArgs {
    pub fn run(&self, hub: &Hub, ui: &Ui) -> Result<Answer> {
        let updated = hub.update(
            &self.names,
            UpdateOptions { keep_mine: self.keep_mine, allow_older: self.allow_older },
        )?;
        ui.report(&updated, Updated::render)?;
        Ok(updated.is_complete().into())
    }
}
