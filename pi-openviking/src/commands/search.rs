use std::sync::mpsc;
use std::time::Duration;

use anyhow::Result;
use pi_openviking::env::Env;
use pi_openviking::memory::Memory;
use pi_openviking::{past, recall, remote};
use serde::Serialize;
use serde_json::json;
use shared::cli::Answer;
use shared::{Observer, Problem};

use super::Context;
use super::memory::{Paging, Whose, render_hits, words_or_stdin};
use super::past::{Narrowing, render_advice, render_hit};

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
    narrowing: Narrowing,
    #[command(flatten)]
    whose: Whose,
    #[command(flatten)]
    paging: Paging,
}

#[derive(Serialize)]
#[serde(untagged)]
enum Found {
    Memory(remote::Hit),
    Past(Box<past::Hit>),
}

impl Found {
    fn score(&self) -> f64 {
        match self {
            Self::Memory(hit) => hit.score,
            Self::Past(hit) => hit.score,
        }
    }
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
        let render = |found: &Found| match found {
            Found::Memory(hit) => render_hits(std::slice::from_ref(hit), &env),
            Found::Past(hit) => render_hit(hit, cx.places, is_styled),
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
        let best = found.iter().find_map(|found| if let Found::Past(hit) = found { Some(hit) } else { None });
        lines.extend(best.filter(|_| is_styled).map(|hit| render_advice(hit)));
        self.paging.report(cx, &json!({ "results": found, "serverProblem": miss }), lines.join("\n"))?;
        Ok((!found.is_empty()).into())
    }

    /// Both kinds of hit, best first, and why the server gave none.
    fn find(&self, cx: &Context, env: &Env, query: &str) -> Result<(Vec<Found>, Option<Problem>)> {
        let (limit, session) = (usize::from(self.limit), self.whose.id(env));
        let scope = self.scope.as_deref().map(str::trim);
        let is_local = self.narrowing.is_local()
            || scope.map(|it| it.trim_end_matches('/')) == past::SCHEME.strip_suffix('/');
        let is_isolated = env.config.session_scoped_memory == Some(true) && !self.narrowing.is_local();
        let in_past = (is_local || scope.is_none_or(|it| it == "viking://")) && !is_isolated;
        let local = || self.narrowing.search(env, query, limit, session.as_deref(), cx.ui);
        let ask = {
            let (env, whose, query, scope) =
                (env.clone(), self.whose.clone(), query.to_owned(), scope.map(String::from));
            move || whose.memory(&env)?.search(&query, scope.as_deref(), limit)
        };
        let (hits, memories) = match (in_past, is_local) {
            (false, true) => (Vec::new(), Ok(Vec::new())),
            (false, false) => (Vec::new(), Ok(ask()?)),
            (true, true) => (local()?, Ok(Vec::new())),
            (true, false) => {
                let (sender, answer) = mpsc::channel();
                std::thread::spawn(move || sender.send(ask()));
                let hits = local()?;
                // With something to show, the server gets only as long as a prompt gives it.
                let millis = if hits.is_empty() { u64::MAX } else { env.config.recall.timeout_ms };
                let answer = answer.recv_timeout(Duration::from_millis(millis));
                (hits, answer.unwrap_or_else(|_| Err(recall::too_late(env).into())))
            }
        };
        let miss = memories.as_ref().err().map(Problem::describe);
        let (mut memories, mut hits) = (memories.unwrap_or_default(), hits);
        // The two scores are alike but not the same, so neither kind may crowd the other out.
        hits.truncate(limit - memories.len().min(limit.div_ceil(2)));
        memories.truncate(limit - hits.len());
        let mut found: Vec<Found> = memories.into_iter().map(Found::Memory).collect();
        found.extend(hits.into_iter().map(|hit| Found::Past(hit.into())));
        found.sort_by(|left, right| right.score().total_cmp(&left.score()));
        Ok((found, miss))
    }
}
