//! `read`, `browse`, `remember`, `forget` and `add-resource`, which do for a user what the tools do for a model.

use std::path::PathBuf;

use anyhow::Result;
use pi_openviking::background::detached;
use pi_openviking::memory::NewMemory;
use pi_openviking::memory::server::DetailLevel;
use shared::cli::Answer;

use super::{Context, PageArgs, SessionArg, words_or_stdin};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Read a memory, a resource, an archive or the turns around a hit in a past session, with credentials masked
    Read {
        /// A viking:// URI, or the id of a memory or of an archive (arc_…); `arc_list` names the archives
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
        /// Its kind: rule, decision, fact, fix, or preference, which is remembered for all your projects
        #[arg(long, value_name = "WORD")]
        category: Option<String>,
        /// Give it to every session first, and let only you change it
        #[arg(long)]
        pin: bool,
        /// Retire the memory that this one contradicts
        #[arg(long, value_name = "ID")]
        replaces: Option<String>,
        #[command(flatten)]
        session: SessionArg,
    },
    /// Delete a memory or a resource of this project, or a preference. The raw record stays
    Forget {
        /// Its id or viking:// URI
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
        let (Self::Read { session, .. }
        | Self::Browse { session, .. }
        | Self::Remember { session, .. }
        | Self::Forget { session, .. }
        | Self::AddResource { session, .. }) = &self;
        let (mut caller, changes) =
            (session.caller(cx)?, matches!(self, Self::Remember { .. } | Self::Forget { .. }));
        if matches!(self, Self::Forget { .. } | Self::Remember { replaces: Some(_), .. }) {
            detached::fetch_first(&caller.env, caller.session.id.as_deref());
        }
        let (report, page) = match self {
            Self::Read { uri, level, file, leaf, paging, .. } => {
                caller.session.leaf = leaf;
                (caller.read(&uri, level, file.as_deref())?, paging.page())
            }
            Self::Browse { uri, stat, paging, .. } => (caller.browse(uri.as_deref(), stat)?, paging.page()),
            Self::Remember { content, category, pin, replaces, .. } => {
                let (text, category) = (&words_or_stdin(&content)?, category.as_deref().unwrap_or_default());
                (caller.remember(&NewMemory { text, category, pin, replaces: replaces.as_deref() })?, None)
            }
            Self::Forget { uri, query, .. } => {
                (caller.forget(uri.as_deref(), &words_or_stdin(query.as_slice())?)?, None)
            }
            Self::AddResource { url, reason, wait, .. } => {
                (caller.add_resource(&url, &words_or_stdin(reason.as_slice())?, wait)?, None)
            }
        };
        if changes {
            detached::copy_later(&caller.env, caller.session.id.as_deref(), true);
        }
        let forgot_nothing = report.fields["forgotten"].as_array().is_some_and(Vec::is_empty);
        cx.print_page(report, page)?;
        Ok((!forgot_nothing).into())
    }
}
