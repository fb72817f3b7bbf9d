//! Searches past sessions, memories and the server together, and words the hits.

use std::time::Duration;

use anyhow::{Result, bail};
use console::Style;
use serde::Serialize;
use shared::{Places, Problem, text};

use super::Caller;
use crate::config::Env;
use crate::history::dates::{self, Period, local_time};
use crate::history::{self, ExcerptSize, HistoryHit, HistorySearch, IndexingBudget, SearchScope};
use crate::meaning::Meaning;
use crate::memory::ForgottenList;
use crate::memory::search::{SearchResult, merge};
use crate::memory::server::{ServerContact, ServerMemory, TextHit};
use crate::openviking::client::PROBE_DEADLINE;
use crate::session::Agent;

pub const DEFAULT_LIMIT: u16 = 10;
/// The length of an excerpt in a list that changes at every key.
const GLANCE_CHARS: usize = 260;

#[derive(Default)]
pub struct SearchRequest<'a> {
    pub query: &'a str,
    /// The `viking://` folder to look below.
    pub scope: Option<&'a str>,
    pub limit: usize,
    /// Whether to search only past sessions.
    pub local: bool,
    pub all_projects: bool,
    pub period: Option<Period>,
    pub agent: Option<Agent>,
    /// The id of the only past session to search.
    pub within: Option<&'a str>,
    /// The query's last word may be unfinished, and the excerpts are short.
    pub is_typing: bool,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct MergedHits {
    /// Best first.
    pub results: Vec<SearchResult>,
    /// Why the server gave no hits.
    pub server_problem: Option<Problem>,
}

impl SearchRequest<'_> {
    pub fn run(&self, caller: &Caller) -> Result<MergedHits> {
        self.with_meaning(caller, |meaning| self.hits(caller, meaning))
    }

    /// The memories and the past entries on this machine, each best first. No server is asked, so it may run at
    /// every key. The period applies to memories too, and an agent or a session leaves them out.
    pub fn run_here(&self, caller: &Caller) -> Result<(Vec<TextHit>, Vec<HistoryHit>)> {
        self.with_meaning(caller, |meaning| {
            let mut memories = Vec::new();
            if self.agent.is_none()
                && self.within.is_none()
                && let Ok(project) = caller.memory_of(self.all_projects)
            {
                memories = project.search(Some(self.query), meaning, &[], self.limit)?;
                if let Some(period) = &self.period {
                    let date = |hit: &TextHit| dates::seconds_of(&project.get(&hit.uri).ok()?.date);
                    memories.retain(|hit| date(hit).is_some_and(|date| period.contains(&date)));
                }
            }
            Ok((memories, self.past_hits(caller, meaning)?))
        })
    }

    fn with_meaning<T>(
        &self,
        caller: &Caller,
        search: impl FnOnce(Option<&Meaning>) -> Result<T>,
    ) -> Result<T> {
        let env = &caller.env;
        if self.query.trim().is_empty() {
            bail!(Problem::new("invalidInput", "the query is empty").hint("say what to look for"));
        }
        if !self.all_projects || !env.config.enabled {
            caller.check_active()?;
        }
        let masked = || {
            caller
                .memory()
                .map_or_else(|_| crate::mask::secrets(self.query).into(), |it| it.masked(self.query))
        };
        let meaning = Meaning::of(env, masked, caller.observer);
        let hits = search(meaning.as_ref())?;
        if meaning.is_some_and(|meaning| meaning.is_partial.into_inner()) {
            caller.observer.info(
                "Some texts were searched by keywords alone, while the model reads them in the background.",
            );
        }
        Ok(hits)
    }

    fn hits(&self, caller: &Caller, meaning: Option<&Meaning>) -> Result<MergedHits> {
        let (env, scope) = (&caller.env, self.scope.map(str::trim));
        let asks_for_past = self.local || self.period.is_some() || self.agent.is_some();
        let is_past_only =
            asks_for_past || scope.map(|it| it.trim_end_matches('/')) == history::SCHEME.strip_suffix('/');
        let is_everywhere = scope.is_none_or(|it| it == "viking://");
        let is_isolated = env.isolates_sessions() && !asks_for_past;
        let past = if (is_past_only || is_everywhere) && !is_isolated {
            self.past_hits(caller, meaning)?
        } else {
            Vec::new()
        };
        // With `--all-projects`, a folder in which memory is off still searches the others' sessions.
        if is_past_only || env.inactive_in(&env.places.project).is_some() {
            return Ok(MergedHits { results: merge(Vec::new(), past, self.limit), server_problem: None });
        }

        let (project, is_memory_only) = (caller.memory()?, scope.is_some_and(super::read::is_memory_folder));
        let query = (is_everywhere || is_memory_only).then_some(self.query);
        let search = |server: ServerMemory| server.search(self.query, scope, self.limit);
        let on_server = if is_memory_only || (is_everywhere && !env.has_server()) {
            Ok(Vec::new())
        } else if past.is_empty() && project.search(query, meaning, &[], 1)?.is_empty() {
            caller.server().and_then(search)
        } else {
            // There are hits to show already, so a server that is slow to report its health is given up on.
            let deadline = PROBE_DEADLINE.max(Duration::from_millis(env.config.recall.timeout_ms));
            let contact = ServerContact::Within(deadline, None);
            ServerMemory::open(env, contact, &env.places.project, &caller.session).and_then(search)
        };
        let (on_server, server_problem) = match on_server {
            Err(error) if is_everywhere => (Vec::new(), Some(Problem::describe(&error))),
            hits => (hits?, None),
        };
        let memories = project.search(query, meaning, &on_server, self.limit)?;
        Ok(MergedHits { results: merge(memories, past, self.limit), server_problem })
    }

    /// A model's own session is left out.
    fn past_hits(&self, caller: &Caller, meaning: Option<&Meaning>) -> Result<Vec<HistoryHit>> {
        let Caller { env, session, .. } = caller;
        let forgotten = caller.is_model.then(|| ForgottenList::of_project(env)).transpose()?;
        let search = HistorySearch {
            query: self.query,
            meaning,
            limit: self.limit,
            scope: SearchScope {
                all_projects: self.all_projects,
                all_agents: !caller.is_model,
                agent: self.agent,
                except: session.id.as_deref().filter(|_| caller.is_model),
                only: self.within,
            },
            index: history::OpenedIndex::default(),
            period: self.period.clone().unwrap_or(dates::ALWAYS),
            budget: IndexingBudget::Complete,
            excerpt: if self.is_typing { ExcerptSize::Chars(GLANCE_CHARS) } else { ExcerptSize::ByRank },
            for_model: caller.is_model,
            strong_only: false,
            is_typing: self.is_typing,
            admit: &|passage| forgotten.as_ref().is_none_or(|forgotten| !forgotten.is_mentioned_in(passage)),
        };
        search.run(env, caller.observer)
    }
}

type Paint = fn(&str, &Style) -> String;

impl MergedHits {
    /// The hits as text. `paint` applies a style, or ignores it.
    pub fn render(&self, env: &Env, paint: Paint) -> String {
        let render = |result: &SearchResult| match result {
            SearchResult::Memory(hit) => render_memory_hit(hit, env),
            SearchResult::Past(hit) => render_past_hit(hit, &env.places, paint),
        };
        let hits: Vec<_> = self.results.iter().map(render).collect();
        if hits.is_empty() { "Nothing found. Try other words.".into() } else { hits.join("\n") }
    }

    pub fn warning(&self) -> Option<String> {
        Some(format!("only this machine was searched: {}", self.server_problem.as_ref()?.message))
    }

    /// A model does not see stderr, so the warning is part of its text.
    pub fn render_for_model(&self, env: &Env) -> String {
        let warning = self.warning().map(|warning| format!("\n({warning})"));
        self.render(env, |text, _| text.into()) + &warning.unwrap_or_default()
    }
}

pub(super) fn render_memory_hit(hit: &TextHit, env: &Env) -> String {
    let excerpt = text::one_line(&hit.text, env.config.recall.max_content_chars as usize);
    format!("[{:.2}] {}\n  {excerpt}", hit.score, hit.uri)
}

fn render_past_hit(hit: &HistoryHit, places: &Places, paint: Paint) -> String {
    let folder = hit.cwd.as_deref().filter(|cwd| *cwd != places.project);
    let folder = folder.map(|cwd| format!(" in {}", places.show(cwd))).unwrap_or_default();
    let (mut excerpt, mut rest, mut offset) = (String::new(), &hit.text[..], 0);
    for &[start, end] in &hit.highlights {
        let plain = text::head(rest, start - offset);
        let marked = text::head(&rest[plain.len()..], end - start);
        excerpt.extend([plain, &paint(marked, &Style::new().bold().yellow())]);
        (rest, offset) = (&rest[plain.len() + marked.len()..], end);
    }
    let time = local_time(hit.timestamp.as_deref());
    let mut origin = format!("{time}, {} in \"{}\"{folder}", hit.role, hit.title);
    // Pi's command has a long path, and is shown for the best hit alone.
    if hit.agent != Agent::Pi {
        origin = format!("{origin}, {}: {}", hit.agent.title(), hit.resume);
    }
    format!("[{:.2}] {}\n  {}\n  {excerpt}{rest}", hit.score, hit.uri, paint(&origin, &Style::new().dim()))
}
