//! The `reindex` command makes the installed model's vectors, and has the server index all memories and resources again.

use anyhow::Result;
use embeddings::Pace;
use pi_openviking::config::Env;
use pi_openviking::history::SearchScope;
use pi_openviking::meaning::{self, Embedded};
use pi_openviking::memory;
use pi_openviking::openviking::client::{CONNECT_DEADLINE, Server};
use pi_openviking::openviking::reindex::{self, Reindexed};
use serde_json::json;
use shared::Observer;
use shared::cli::Answer;
use shared::text::count;

use super::Context;

pub fn run(cx: &Context) -> Result<Answer> {
    let env = cx.env()?;
    let all = SearchScope { all_projects: true, all_agents: true, ..SearchScope::default() };
    let embedded = meaning::embed_missing(&env, all, Pace::Reindex, cx.ui)?;
    let on_server = match reindex(cx, &env) {
        Err(_) if !env.has_server() && embedded.is_none() => {
            let hint = "`pi-openviking model install` adds search by meaning; keywords need no `reindex`";
            return Err(shared::Problem::new("config", "there is neither a model nor a server to index for")
                .hint(hint)
                .into());
        }
        Err(_) if !env.has_server() => None,
        reindexed => Some(reindexed?),
    };
    let mut report = json!(on_server.as_ref().unwrap_or(&Reindexed { files: 0, failed: 0 }));
    if let Some(embedded) = &embedded {
        report["embedded"] = json!(embedded);
    }
    let lines = embedded.iter().map(render_embedded).chain(on_server.iter().map(render));
    cx.ui.report(&report, |_| lines.collect::<Vec<_>>().join("\n"))?;
    Ok(on_server.is_none_or(|it| it.failed == 0).into())
}

fn render_embedded(Embedded { model, memories, sessions }: &Embedded) -> String {
    format!("{model} has read {} and {}.", memory::count(*memories), count(*sessions, "session"))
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
