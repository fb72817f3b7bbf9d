use std::path::PathBuf;

use anyhow::Result;
use pi_openviking::config::env::Env;
use pi_openviking::context::takeover::archive_text;
use pi_openviking::memory::{DetailLevel, Memory};
use pi_openviking::session::{Leaf, discovery};
use serde_json::json;
use shared::Problem;
use shared::cli::Answer;

use super::memory::{PageArgs, SessionArg};
use super::{Context, past};

/// Read a memory, a resource, an archive or the turns around a hit in a past session, with credentials masked
#[derive(clap::Args)]
pub struct Args {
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
    whose: SessionArg,
    #[command(flatten)]
    paging: PageArgs,
}

impl Args {
    pub fn run(self, cx: &Context) -> Result<Answer> {
        let (env, named) = (cx.env()?, self.uri.trim());
        if past::is_hit(named) {
            let around = past::around(&env, named, self.whose.id(&env).is_some(), cx.ui)?;
            let fields = json!({ "uri": named, "session": around });
            return self.paging.report(cx, &fields, past::render_around(&around)).map(|()| Answer::Yes);
        }
        let (uri, text) = if named.starts_with("arc_") {
            (named.into(), self.archive(&env, named)?)
        } else {
            self.whose.memory(&env)?.read(named, self.level)?
        };
        self.paging.report(cx, &json!({ "uri": uri }), text)?;
        Ok(Answer::Yes)
    }

    fn archive(&self, env: &Env, archive_id: &str) -> Result<String> {
        Memory::check_active(env, &env.places.project)?;
        let file = self
            .file
            .as_ref()
            .map(|file| env.places.resolve(file))
            .or_else(|| discovery::latest(&env.places));
        let session = file.map(|file| env.open_session(&file)).transpose()?;
        let named = self.whose.id(env).filter(|_| self.file.is_none());
        let session = session.filter(|session| named.as_deref().is_none_or(|id| id == session.id()));
        let session_id =
            session.as_ref().map(|session| session.id().to_owned()).or(named).ok_or_else(|| {
                Problem::new("noSession", "this project has no session")
                    .hint("name one with --file or --session")
            })?;
        let leaf = self.leaf.clone().map_or(Leaf::Last, Leaf::Named);
        archive_text(env, &session_id, session.as_ref().map(|session| (session, &leaf)), archive_id)
    }
}
