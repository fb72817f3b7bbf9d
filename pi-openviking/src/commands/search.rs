//! The `search` command searches past sessions and memories.

use anyhow::Result;
use pi_openviking::config::Env;
use pi_openviking::history::dates;
use pi_openviking::memory::search::SearchResult;
use pi_openviking::session::Agent;
use pi_openviking::tools::ToolReport;
use pi_openviking::tools::search::{DEFAULT_LIMIT, MergedHits, SearchRequest};
use serde_json::json;
use shared::Observer;
use shared::cli::{Answer, styled};

use super::{Context, PageArgs, SessionArg, words_or_stdin};

/// Search this project's past sessions, memories and resources, and your preferences
#[derive(clap::Args)]
pub struct Args {
    /// What to look for; `-` reads it from stdin
    #[arg(required = true)]
    query: Vec<String>,
    /// Look only below this viking:// URI
    #[arg(long, value_name = "URI", conflicts_with_all = ["local", "all_projects", "since", "until", "agent"])]
    scope: Option<String>,
    /// How many results to give at most
    #[arg(long, short = 'n', value_name = "N", default_value_t = DEFAULT_LIMIT, value_parser = clap::value_parser!(u16).range(1..=1000))]
    limit: u16,
    /// Search only the session files on this machine: no server, model or key is needed
    #[arg(long)]
    local: bool,
    /// Search the past sessions of every project, not only this repository's
    #[arg(long)]
    all_projects: bool,
    /// Only the past sessions of this agent
    #[arg(long, ignore_case = true)]
    agent: Option<Agent>,
    /// Only past sessions from this time on: 2026-05-01, 2026-05, yesterday, or a time ago such as 3d or 2w
    #[arg(long, value_name = "WHEN")]
    since: Option<String>,
    /// Only past sessions up to and including this time
    #[arg(long, value_name = "WHEN")]
    until: Option<String>,
    #[command(flatten)]
    session: SessionArg,
    #[command(flatten)]
    paging: PageArgs,
}

impl Args {
    pub fn run(self, cx: &Context) -> Result<Answer> {
        let caller = self.session.caller(cx)?;
        let request = SearchRequest {
            query: &words_or_stdin(&self.query)?,
            scope: self.scope.as_deref(),
            limit: self.limit.into(),
            local: self.local,
            all_projects: self.all_projects,
            period: dates::between(self.since.as_deref(), self.until.as_deref())?,
            agent: self.agent,
            ..SearchRequest::default()
        };
        let hits = request.run(&caller)?;
        let text = if cx.ui.is_json() {
            hits.render_for_model(&caller.env)
        } else {
            hits.warning().inspect(|warning| cx.ui.warn(warning));
            self.render(&hits, &caller.env)
        };
        cx.print_page(ToolReport { fields: json!(hits), text }, self.paging.page())?;
        Ok((!hits.results.is_empty()).into())
    }

    /// The hits in colour, followed by the command to try next.
    fn render(&self, hits: &MergedHits, env: &Env) -> String {
        let text = hits.render(env, |text, style| styled(text, style));
        match hits.results.iter().find(|result| matches!(result, SearchResult::Past(_))) {
            Some(SearchResult::Past(best)) => format!(
                "{text}\n\nRead around a hit:  pi-openviking read {}\nResume its session: {}",
                best.uri, best.resume
            ),
            _ if hits.results.is_empty() && !self.all_projects && self.scope.is_none() => {
                text + "\n`--all-projects` also searches the sessions of other folders."
            }
            _ => text,
        }
    }
}
