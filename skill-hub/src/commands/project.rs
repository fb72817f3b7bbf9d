//! Commands on the skills that are installed.

use anyhow::{Result, bail};
use clap::{Args, Subcommand};
use shared::Problem;
use shared::cli::{Answer, Ui};
use skill_hub::Hub;
use skill_hub::project::diff::Differences;
use skill_hub::project::install::{InstallOptions, InstallReport};
use skill_hub::project::list_report::Installed;
use skill_hub::project::remove::RemoveReport;
use skill_hub::project::update::UpdateOptions;
use skill_hub::project::update_report::Updated;

use super::target::TargetArgs;

#[derive(Debug, Subcommand)]
pub enum ProjectCommand {
    /// List the skills in every agent's folders, and what they cost in each request
    #[command(alias = "ls")]
    List {
        #[command(flatten)]
        target: TargetArgs,
    },
    /// Take skills out, all of them or none
    #[command(aliases = ["uninstall", "rm"])]
    Remove {
        /// Names as `list` shows them
        #[arg(required = true, value_name = "NAME")]
        names: Vec<String>,
        /// Delete a skill that was edited, or made by hand in `installDir`
        #[arg(long)]
        force: bool,
        #[command(flatten)]
        target: TargetArgs,
    },
    /// Install exactly the skills that the manifests or a skills-lock.json pin, as after a clone
    Install {
        #[arg(hide = true)]
        names: Vec<String>,
        /// Change nothing; exit with 1 if a skill is missing or differs from its pin
        #[arg(long, conflicts_with = "force")]
        check: bool,
        /// Approve the sources that you have not added, without asking
        #[arg(long, short)]
        yes: bool,
        /// Replace edited skills with their pinned version
        #[arg(long)]
        force: bool,
        #[command(flatten)]
        target: TargetArgs,
    },
    /// Show your edits to installed skills, and what their sources had changed when last fetched
    Diff {
        /// [default: every installed skill]
        #[arg(value_name = "NAME")]
        names: Vec<String>,
        #[command(flatten)]
        target: TargetArgs,
    },
    /// Fetch the sources of installed skills, and show what `update` would take; exit with 1 if there is anything
    Outdated(UpdateArgs),
    /// Take the sources' changes into installed skills, keeping your edits
    ///
    /// It fetches the sources that you approved with `add` or `install`. A library is read as it is here, so run `skill-hub outdated` or `skill-hub library update` first.
    Update {
        #[command(flatten)]
        args: UpdateArgs,
        /// Where both sides changed the same lines, keep your file and update the others
        #[arg(long)]
        keep_mine: bool,
        /// Take the library's version even if it may be older than the pin
        #[arg(long)]
        allow_older: bool,
    },
}

#[derive(Debug, Args)]
pub struct UpdateArgs {
    /// [default: every installed skill]
    #[arg(value_name = "NAME")]
    names: Vec<String>,
    /// Fetch nothing, and read the sources as they are here
    #[arg(long)]
    offline: bool,
    /// Approve the sources that you have not added, without asking
    #[arg(long, short)]
    yes: bool,
    #[command(flatten)]
    target: TargetArgs,
}

impl ProjectCommand {
    pub fn run(&self, hub: Hub, ui: &Ui) -> Result<Answer> {
        let ask = |source: &str| ui.confirm(&format!("Fetch skills from {source}?"));
        match self {
            Self::List { target } => {
                let hub = hub.for_target(&target.target());
                ui.report(&hub.list(target.target().scope.is_none())?, |it| it.render(hub.places))?;
            }
            Self::Remove { names, force, target } => {
                ui.report(
                    &hub.for_installed(&target.target(), names).remove(names, *force)?,
                    RemoveReport::render,
                )?;
            }
            Self::Install { names, .. } if !names.is_empty() => {
                let message = "`install` takes no names: it restores what the manifest pins";
                bail!(
                    Problem::new("usage", message)
                        .hint("to add a skill, run `skill-hub pull NAME` or `skill-hub add SOURCE`")
                );
            }
            Self::Install { check: true, target, .. } => {
                let installed = hub.for_target(&target.target()).check_installed()?;
                ui.report(&installed, Installed::render_check)?;
                return Ok(installed.is_clean().into());
            }
            &Self::Install { yes, force, ref target, .. } => {
                let report = hub.for_target(&target.target()).install(InstallOptions { force, yes }, &ask)?;
                ui.report(&report, InstallReport::render)?;
                return Ok(report.is_complete().into());
            }
            Self::Diff { names, target } => {
                ui.report(&hub.for_installed(&target.target(), names).diff(names)?, Differences::render)?;
            }
            Self::Outdated(UpdateArgs { names, offline, yes, target }) => {
                let options = UpdateOptions { offline: *offline, ..UpdateOptions::default() };
                let hub = hub.for_installed(&target.target(), names);
                let planned = hub.outdated(names, options, &|source| Ok(*yes || ask(source)?))?;
                ui.report(&planned, Updated::render_planned)?;
                return Ok(planned.skills.is_empty().into());
            }
            &Self::Update {
                args: UpdateArgs { ref names, offline, yes, ref target },
                keep_mine,
                allow_older,
            } => {
                let (hub, options) = (
                    hub.for_installed(&target.target(), names),
                    UpdateOptions { keep_mine, allow_older, offline },
                );
                let updated = hub.update(names, options, &|source| Ok(yes || ask(source)?))?;
                ui.report(&updated, Updated::render)?;
                return Ok(updated.is_complete().into());
            }
        }
        Ok(Answer::Yes)
    }
}
