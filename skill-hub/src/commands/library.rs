//! The `library` commands, which add, list, update and remove libraries.

use anyhow::Result;
use clap::Subcommand;
use shared::cli::{Answer, Ui};
use skill_hub::Hub;
use skill_hub::library::FetchRequest;
use skill_hub::registry::report::Libraries;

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
            Self::Add { source, reference, subfolder, name } => {
                let request = FetchRequest::parse(source, hub.places)?;
                let request = request.with_flags(reference.as_deref(), subfolder.as_deref(), hub.places);
                hub.add_library(request, name.as_deref())
            }
            Self::List => hub.list_libraries(),
            Self::Update { names } => hub.update_libraries(names),
            Self::Remove { names } => hub.remove_libraries(names),
        }?;
        ui.report(&report, Libraries::render)?;
        Ok(report.libraries.iter().all(|row| row.error.is_none()).into())
    }
}
