//! The `reindex` command has the server index all memories and resources again.

use anyhow::Result;
use pi_openviking::config::Env;
use pi_openviking::openviking::client::{CONNECT_DEADLINE, Server};
use pi_openviking::openviking::reindex::{self, Reindexed};
use shared::Observer;
use shared::cli::Answer;
use shared::text::count;

use super::Context;

pub fn run(cx: &Context) -> Result<Answer> {
    let reindexed = reindex(cx, &cx.env()?)?;
    cx.ui.report(&reindexed, render)?;
    Ok((reindexed.failed == 0).into())
}

/// Reindexes for `setup`. A failure is only a warning, since the setup itself has succeeded.
pub fn for_new_model(cx: &Context, env: &Env) {
    match reindex(cx, env) {
        Ok(Reindexed { files: 0, .. }) => {}
        Ok(reindexed) if reindexed.failed == 0 => cx.ui.info(&render(&reindexed)),
        Ok(reindexed) => cx.ui.warn(&render(&reindexed)),
        Err(error) => cx.ui.warn(&format!(
            "earlier memories are not found until you run `pi-openviking reindex`: {error:#}"
        )),
    }
}

fn reindex(cx: &Context, env: &Env) -> Result<Reindexed> {
    reindex::reindex(env, &Server::connect(env, CONNECT_DEADLINE)?, cx.ui)
}

fn render(Reindexed { files, failed }: &Reindexed) -> String {
    let files = count(*files, "file");
    match failed {
        0 => format!("Indexed {files} of memories and resources."),
        _ => format!(
            "Of {files} of memories and resources, {failed} could not be indexed. \
             The server's log says why; then run `pi-openviking reindex`."
        ),
    }
}
