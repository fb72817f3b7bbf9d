use anyhow::Result;
use pi_openviking::config::env::Env;
use pi_openviking::history;
use pi_openviking::memory::Memory;
use pi_openviking::memory::search::{self, SearchResult};
use serde_json::json;
use shared::cli::Answer;
use shared::{Observer, Problem};

use super::Context;
use super::memory::{PageArgs, SessionArg, render_hits, words_or_stdin};
use super::past::{SearchFilters, render_advice, render_hit};

/// Search this project's past sessions, memories and resources, and your preferences
#[derive(clap::Args)]
pub struct Args {
    /// What to look for; `-` reads it from stdin
    #[arg(required = true)]
    query: Vec<String>,
    /// Look only below this viking:// URI
    #[arg(long, value_name = "URI", conflicts_with_all = ["local", "all_projects", "since", "until"])]
    scope: Option<String>,
    /// How many results to give at most
    #[arg(long, short = 'n', value_name = "N", default_value_t = 10, value_parser = clap::value_parser!(u16).range(1..=1000))]
    limit: u16,
    #[command(flatten)]
    narrowing: SearchFilters,
    #[command(flatten)]
    whose: SessionArg,
    #[command(flatten)]
    paging: PageArgs,
}

impl Args {
    pub fn run(self, cx: &Context) -> Result<Answer> {
        let (env, query) = (cx.env()?, words_or_stdin(&self.query)?);
        if query.trim().is_empty() {
            return Err(Problem::new("invalidInput", "the query is empty")
                .hint("say what to look for")
                .into());
        }
        if !self.narrowing.all_projects || !env.config.enabled {
            Memory::check_active(&env, &env.places.project)?;
        }
        let (found, miss) = self.find(cx, &env, &query)?;
        let is_styled = !cx.ui.is_json();
        let render = |found: &SearchResult| match found {
            SearchResult::Memory(hit) => render_hits(std::slice::from_ref(hit), &env),
            SearchResult::Past(hit) => render_hit(hit, cx.places, is_styled),
        };
        let mut lines: Vec<String> = found.iter().map(render).collect();
        lines.extend(found.is_empty().then(|| "Nothing found. Try other words.".into()));
        if found.is_empty() && is_styled && !self.narrowing.all_projects && self.scope.is_none() {
            lines.push("`--all-projects` also searches the sessions of other folders.".into());
        }
        if let Some(miss) = &miss {
            let note = format!("only past sessions were searched: {}", miss.message);
            if is_styled { cx.ui.warn(&note) } else { lines.push(format!("({note})")) }
        }
        let best =
            found.iter().find_map(|found| if let SearchResult::Past(hit) = found { Some(hit) } else { None });
        lines.extend(best.filter(|_| is_styled).map(|hit| render_advice(hit)));
        self.paging.report(cx, &json!({ "results": found, "serverProblem": miss }), lines.join("\n"))?;
        Ok((!found.is_empty()).into())
    }

    /// Both kinds of hit, best first, and why the server gave none.
    fn find(&self, cx: &Context, env: &Env, query: &str) -> Result<(Vec<SearchResult>, Option<Problem>)> {
        let (limit, session) = (usize::from(self.limit), self.whose.id(env));
        let scope = self.scope.as_deref().map(str::trim);
        let is_local = self.narrowing.is_local()
            || scope.map(|it| it.trim_end_matches('/')) == history::SCHEME.strip_suffix('/');
        let is_isolated = env.config.session_scoped_memory == Some(true) && !self.narrowing.is_local();
        let in_past = (is_local || scope.is_none_or(|it| it == "viking://")) && !is_isolated;
        let hits = if in_past {
            self.narrowing.search(env, query, limit, session.as_deref(), cx.ui)?
        } else {
            Vec::new()
        };
        let ask = |memory: Memory| memory.search(query, scope, limit);
        let memories = if is_local {
            Ok(Vec::new())
        } else if hits.is_empty() {
            self.whose.memory(env).and_then(ask)
        } else {
            search::memory_if_prompt(env, session.as_deref()).and_then(ask)
        };
        let (memories, miss) = match memories {
            Err(error) if in_past => (Vec::new(), Some(Problem::describe(&error))),
            memories => (memories?, None),
        };
        Ok((search::merge(memories, hits, limit), miss))
    }
}
