//! `read`, `browse`, `remember`, `forget` and `add-resource`, which do for a user what the tools do for a model.

use std::path::PathBuf;

use anyhow::Result;
use pi_openviking::memory::{DEFAULT_CATEGORY, DetailLevel};
use shared::cli::Answer;

use super::{Context, PageArgs, SessionArg, words_or_stdin};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Read a memory, a resource, an archive or the turns around a hit in a past session, with credentials masked
    Read {
        /// A viking:// URI, or the id of an archive (arc_…); `arc_list` names the archives
        uri: String,
        /// How much of a resource to give
        #[arg(long, value_enum, default_value = "full")]
        level: DetailLevel,
        /// The Pi session file that an archive is of [default: this project's latest]
        #[arg(long)]
        file: Option<PathBuf>,
        /// The entry that ends the current branch [default: the last]
        #[arg(long, value_name = "ID")]
        leaf: Option<String>,
        #[command(flatten)]
        session: SessionArg,
        #[command(flatten)]
        paging: PageArgs,
    },
    /// List a folder of the memory, or describe one file
    Browse {
        /// A viking:// URI [default: the folders that this project uses]
        uri: Option<String>,
        /// Describe it instead of listing it
        #[arg(long)]
        stat: bool,
        #[command(flatten)]
        session: SessionArg,
        #[command(flatten)]
        paging: PageArgs,
    },
    /// Store a fact for later sessions of this repository
    Remember {
        /// The fact; `-` reads it from stdin
        #[arg(required = true)]
        content: Vec<String>,
        /// A word for its kind. A `preference` is remembered for all your projects
        #[arg(long, default_value = DEFAULT_CATEGORY)]
        category: String,
        #[command(flatten)]
        session: SessionArg,
    },
    /// Delete a memory or a resource of this project, or a preference. The raw record stays
    Forget {
        /// Its viking:// URI
        uri: Option<String>,
        /// Without a URI: delete the memory that has this text; `-` reads it from stdin
        #[arg(long, value_name = "TEXT")]
        query: Option<String>,
        #[command(flatten)]
        session: SessionArg,
    },
    /// Have the server fetch a page or repository and index it for this project
    AddResource {
        /// An http:// or https:// address
        url: String,
        /// Why it matters, which guides its summary; `-` reads it from stdin
        #[arg(long, value_name = "TEXT")]
        reason: Option<String>,
        /// Return only once a search can find it
        #[arg(long)]
        wait: bool,
        #[command(flatten)]
        session: SessionArg,
    },
}

impl Command {
    pub fn run(self, cx: &Context) -> Result<Answer> {
        let (report, page) = match self {
            Self::Read { uri, level, file, leaf, session, paging } => {
                let mut caller = session.caller(cx)?;
                caller.session.leaf = leaf;
                (caller.read(&uri, level, file.as_deref())?, paging.page())
            }
            Self::Browse { uri, stat, session, paging } => {
                (session.caller(cx)?.browse(uri.as_deref(), stat)?, paging.page())
            }
            Self::Remember { content, category, session } => {
                (session.caller(cx)?.remember(&words_or_stdin(&content)?, &category)?, None)
            }
            Self::Forget { uri, query, session } => {
                (session.caller(cx)?.forget(uri.as_deref(), &words_or_stdin(query.as_slice())?)?, None)
            }
            Self::AddResource { url, reason, wait, session } => {
                (session.caller(cx)?.add_resource(&url, &words_or_stdin(reason.as_slice())?, wait)?, None)
            }
        };
        let forgot_nothing = report.fields["forgotten"].as_array().is_some_and(Vec::is_empty);
        cx.print_page(report, page)?;
        Ok((!forgot_nothing).into())
    }
}
