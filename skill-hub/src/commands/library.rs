//! Commands for whoever keeps the libraries.

use std::path::PathBuf;

use anyhow::Result;
use clap::{Args, Subcommand};
use shared::cli::{Answer, Ui};
use skill_hub::registry::AddRequest;
use skill_hub::registry::report::Libraries;
use skill_hub::{Hub, usage};

#[derive(Debug, Subcommand)]
pub enum LibraryCommand {
    /// Add a folder, a git repository or an npm package; none of its scripts is run
    Add {
        /// A folder, `URL[#REF]`, `OWNER/REPO[/FOLDER][#REF]`, `npm:NAME[@VERSION]` or a .tgz file
        source: String,
        /// The branch, tag, commit or version to follow
        #[arg(long = "ref", value_name = "REF")]
        reference: Option<String>,
        /// Use only this folder of the source
        #[arg(long, value_name = "FOLDER")]
        subfolder: Option<String>,
        /// What to call it [default: the source's last part]
        #[arg(long)]
        name: Option<String>,
    },
    /// List the libraries in use, first the one that wins a tie
    List,
    /// Fetch added libraries again; one that fails keeps its old copy
    Update {
        /// [default: every added library]
        #[arg(value_name = "NAME")]
        names: Vec<String>,
    },
    /// Stop using added libraries; installed skills and your own folders stay
    Remove {
        /// Names as `library list` shows them
        #[arg(required = true, value_name = "NAME")]
        names: Vec<String>,
    },
}

impl LibraryCommand {
    pub fn run(&self, hub: &Hub, ui: &Ui) -> Result<Answer> {
        let report = match self {
            Self::Add { source, reference, subfolder, name } => hub.add_library(&AddRequest {
                source,
                name: name.as_deref(),
                reference: reference.as_deref(),
                subfolder: subfolder.as_deref(),
            }),
            Self::List => hub.list_libraries(),
            Self::Update { names } => hub.update_libraries(names),
            Self::Remove { names } => hub.remove_libraries(names),
        }?;
        ui.report(&report, Libraries::render)?;
        Ok(report.libraries.iter().all(|row| row.error.is_none()).into())
    }
}

/// Check a library for skills that Pi would drop or that break the specification, clashing names and weak descriptions
#[derive(Debug, Args)]
pub struct CheckArgs {
    /// [default: the libraries in use]
    dir: Option<PathBuf>,
}

impl CheckArgs {
    pub fn run(&self, hub: &Hub, ui: &Ui) -> Result<Answer> {
        let checked = hub.check(self.dir.as_deref())?;
        ui.report(&checked, |checked| checked.render(hub.places))?;
        Ok(checked.findings.is_empty().into())
    }
}

/// Show searches that found nothing, and skills that are shown but never pulled
#[derive(Debug, Args)]
pub struct StatsArgs {
    /// Delete the log
    #[arg(long)]
    clear: bool,
}

impl StatsArgs {
    pub fn run(&self, hub: &Hub, ui: &Ui) -> Result<()> {
        if self.clear {
            hub.clear_stats()?;
        }
        ui.report(&hub.stats()?, usage::UsageStats::render)
    }
}
