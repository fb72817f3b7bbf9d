//! The `library` commands, which add, list, show, update and remove libraries.

use anyhow::Result;
use clap::Subcommand;
use shared::cli::{Answer, Ui};
use skill_hub::Hub;
use skill_hub::library::Address;
use skill_hub::registry::report::Libraries;

#[derive(Debug, Subcommand)]
pub enum LibraryCommand {
    /// Add a source of skills to search; none of its scripts is run
    Add {
        /// A folder, `OWNER/REPO[/FOLDER][#REF]`, `URL[#REF]`, `npm:NAME[@VERSION]`, or anything else that `add` takes
        source: String,
        /// The branch, tag, commit or version to follow
        #[arg(long = "ref", value_name = "REF")]
        reference: Option<String>,
        /// Use only this folder of the source
        #[arg(long, value_name = "FOLDER")]
        subfolder: Option<String>,
        /// What to call it [default: OWNER/REPO, or the source's last part]
        #[arg(long)]
        name: Option<String>,
    },
    /// List the libraries in use, first the one that wins a tie
    List,
    /// List the skills of a library
    Show {
        /// A name or a folder as `library list` shows it
        name: String,
    },
    /// Fetch added libraries again; one that fails keeps its old copy
    Update {
        /// [default: every added library]
        #[arg(value_name = "NAME")]
        names: Vec<String>,
    },
    /// Stop using added libraries; installed skills, your own folders and the shelf stay
    Remove {
        /// Names as `library list` shows them
        #[arg(required = true, value_name = "NAME")]
        names: Vec<String>,
    },
}

impl LibraryCommand {
    pub fn run(&self, hub: &Hub, ui: &Ui) -> Result<Answer> {
        let report = match self {
            Self::Add { source, reference, subfolder, name } => {
                let address = Address::parse(source, hub.places)?;
                let address = address.with_flags(reference.as_deref(), subfolder.as_deref(), hub.places);
                let added = hub.add_library(&address, name.as_deref())?;
                if added.libraries[0].skills == Some(0) {
                    hub.observer.warn("it holds no SKILL.md with a description");
                }
                Ok(added)
            }
            Self::Show { name } => {
                return ui
                    .report(&hub.show_library(name)?, |listing| listing.render(false))
                    .map(|()| Answer::Yes);
            }
            Self::List => hub.list_libraries(),
            Self::Update { names } => hub.update_libraries(names),
            Self::Remove { names } => hub.remove_libraries(names),
        }?;
        ui.report(&report, Libraries::render)?;
        if matches!(self, Self::Add { .. } | Self::Update { .. }) {
            // If this fails, the next search starts it or says why it cannot.
            let _ = hub.start_embedding();
        }
        Ok(report.libraries.iter().all(|row| row.error.is_none()).into())
    }
}
