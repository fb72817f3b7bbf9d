use anyhow::Result;
use serde_json::json;
use shared::Problem;
use shared::cli::Answer;

use super::Context;
use super::memory::{Paging, Whose, render_hits, words_or_stdin};

/// Search this project's memories and resources, and your preferences
#[derive(clap::Args)]
pub struct Args {
    /// What to look for; `-` reads it from stdin
    #[arg(required = true)]
    query: Vec<String>,
    /// Look only below this viking:// URI
    #[arg(long, value_name = "URI")]
    scope: Option<String>,
    /// How many results to give at most
    #[arg(long, value_name = "N", default_value_t = 10, value_parser = clap::value_parser!(u16).range(1..=1000))]
    limit: u16,
    #[command(flatten)]
    whose: Whose,
    #[command(flatten)]
    paging: Paging,
}

impl Args {
    pub fn run(self, cx: &Context) -> Result<Answer> {
        let (env, query) = (cx.env()?, words_or_stdin(&self.query)?);
        if query.trim().is_empty() {
            return Err(Problem::new("invalidInput", "the query is empty")
                .hint("say what to look for")
                .into());
        }
        let hits = self.whose.memory(&env)?.search(&query, self.scope.as_deref(), self.limit.into())?;
        let text = if hits.is_empty() { "Nothing found.".into() } else { render_hits(&hits, &env) };
        self.paging.report(cx, &json!({ "results": hits }), text)?;
        Ok((!hits.is_empty()).into())
    }
}
