//! Commands on the skills installed in the project.

use anyhow::{Result, bail};
use clap::Subcommand;
use shared::Problem;
use shared::cli::{Answer, Ui};
use skill_hub::Hub;
use skill_hub::project::diff::Differences;
use skill_hub::project::install::InstallReport;
use skill_hub::project::list::Installed;
use skill_hub::project::remove::RemoveReport;
use skill_hub::project::update::{UpdateOptions, Updated};

#[derive(Debug, Subcommand)]
pub enum ProjectCommand {
    /// Copy skills into this project, all of them or none
    Pull {
        /// Names as `search` shows them, or paths of a library's skills
        #[arg(required = true, value_name = "NAME")]
        names: Vec<String>,
        /// Replace an edited or hand-made skill, another of the same name, or a pin that may be newer than your library
        #[arg(long)]
        force: bool,
    },
    /// List the skills installed in this project
    List,
    /// Take skills out of this project, all of them or none
    #[command(alias = "uninstall")]
    Remove {
        /// Names as `list` shows them
        #[arg(required = true, value_name = "NAME")]
        names: Vec<String>,
        /// Delete a skill that was edited or made by hand
        #[arg(long)]
        force: bool,
    },
    /// Install exactly the skills that this project's manifest pins, as after a clone
    Install {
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
    },
    /// Show your edits to installed skills, and what their libraries have changed
    Diff {
        /// [default: every installed skill]
        #[arg(value_name = "NAME")]
        names: Vec<String>,
    },
    /// Take the libraries' changes into installed skills, keeping your edits
    ///
    /// It reads the libraries as they are here. Run `skill-hub library update` first to fetch remote ones.
    Update {
        /// [default: every installed skill]
        #[arg(value_name = "NAME")]
        names: Vec<String>,
        /// Where both sides changed the same lines, keep your file and update the others
        #[arg(long)]
        keep_mine: bool,
        /// Take the library's version even if it may be older than the pin
        #[arg(long)]
        allow_older: bool,
    },
}

impl ProjectCommand {
    pub fn run(&self, hub: &Hub, ui: &Ui) -> Result<Answer> {
        let places = hub.places;
        match self {
            Self::Pull { names, force } => ui.report(&hub.pull(names, *force)?, |it| it.render(places))?,
            Self::List => ui.report(&hub.list()?, Installed::render)?,
            Self::Remove { names, force } => ui.report(&hub.remove(names, *force)?, RemoveReport::render)?,
            Self::Install { names, .. } if !names.is_empty() => {
                let message = "`install` takes no names: it restores what the manifest pins";
                bail!(Problem::new("usage", message).hint("to add a skill, run `skill-hub pull NAME`"));
            }
            Self::Install { check: true, .. } => {
                let installed = hub.list()?;
                ui.report(&installed, Installed::render_check)?;
                return Ok(installed.is_clean().into());
            }
            &Self::Install { yes, force, .. } => {
                let consent = |source: &str| Ok(yes || ui.confirm(&format!("Fetch skills from {source}?"))?);
                let report = hub.install(force, &consent)?;
                ui.report(&report, InstallReport::render)?;
                return Ok(report.is_complete().into());
            }
            Self::Diff { names } => ui.report(&hub.diff(names)?, Differences::render)?,
            &Self::Update { ref names, keep_mine, allow_older } => {
                let updated = hub.update(names, UpdateOptions { keep_mine, allow_older })?;
                ui.report(&updated, Updated::render)?;
                return Ok(updated.is_complete().into());
            }
        }
        Ok(Answer::Yes)
    }
}
