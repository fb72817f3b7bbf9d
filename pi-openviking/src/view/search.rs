//! The first screen: a search box with filters, above the hits or, with no query, the list of sessions.

use std::ops::Range;

use anyhow::Result;
use askama::Template;
use askama::filters::Safe;
use itertools::Itertools;
use shared_html::Annotator;

use super::Reply;
use super::links::{PageAnnotator, entry_link, link};
use super::sessions::SessionList;
use super::visit::{ALL_PROJECTS, Frame, Visit};
use crate::history::dates::{self, local_time};
use crate::history::{HistoryHit, QueryMarker};
use crate::memory::server::TextHit;
use crate::session::Agent;
use crate::tools::search::SearchRequest;

const HITS: usize = 20;
const MOST_HITS: usize = 200;
/// Memories stand above the past entries, so only this share of the limit goes to them.
const HITS_PER_MEMORY: usize = 5;

const BAD_TIME: &str = "<p class=\"notice\">Give a time such as 2026-05-01, 2026-05, yesterday, 7d or 6mo, \
    with Since before Until.</p>";

#[derive(Template)]
#[template(path = "home.html")]
struct Home<'v> {
    frame: Frame,
    visit: &'v Visit<'v>,
    results: Safe<String>,
}

#[derive(Template)]
#[template(path = "hits.html")]
struct Hits<'v> {
    visit: &'v Visit<'v>,
    memories: Vec<TextHit>,
    past: Vec<HistoryHit>,
    marker: QueryMarker,
    /// The address of a longer list, if there may be more.
    more: Option<String>,
    notices: Vec<String>,
}

pub fn home(visit: &Visit) -> Result<Reply> {
    let query = visit.query.text("q").trim();
    if query.starts_with("viking://") {
        return Ok(Reply::Redirect(link("open", &[("uri", query), ("project", &visit.folder())])));
    }
    let results = Safe(render_results(visit)?);
    Reply::page(&Home { frame: visit.frame("./", "Sessions"), visit, results })
}

pub fn results(visit: &Visit) -> Result<Reply> {
    Ok(Reply::Html(render_results(visit)?))
}

fn render_results(visit: &Visit) -> Result<String> {
    let agent = Agent::ALL.into_iter().find(|agent| agent.name() == visit.query.text("agent"));
    let Ok(period) = dates::between(visit.query.get("since"), visit.query.get("until")) else {
        return Ok(BAD_TIME.into());
    };
    let Some(query) = visit.query.get("q") else {
        return Ok(SessionList::new(visit, agent, period.as_ref()).render()?);
    };
    let (limit, within) = (visit.query.number("limit").clamp(HITS, MOST_HITS), visit.query.get("session"));
    let all_projects = visit.is_all_projects() || within.is_some();
    let request = SearchRequest {
        query,
        limit,
        all_projects,
        period,
        agent,
        within,
        is_typing: true,
        ..Default::default()
    };
    visit.site.wait_for_index();
    let (mut memories, past) = request.run_here(&visit.caller())?;
    memories.truncate(limit / HITS_PER_MEMORY);
    let longer = || visit.query.link("./", &[("limit", &(limit * 3).to_string())]);
    let more = (past.len() == limit && limit < MOST_HITS).then(longer);
    let (marker, notices) = (QueryMarker::new(query), visit.notices.take());
    Ok(Hits { visit, memories, past, marker, more, notices }.render()?)
}

/// The byte ranges of a hit's text that matched.
struct Highlights(Vec<Range<usize>>);

impl Highlights {
    fn of(hit: &HistoryHit) -> Self {
        let bytes = |characters| shared::text::head(&hit.text, characters).len();
        Self(hit.highlights.iter().map(|&[start, end]| bytes(start)..bytes(end)).collect())
    }
}

impl Annotator for Highlights {
    fn marks(&self, _text: &str) -> Vec<Range<usize>> {
        self.0.clone()
    }
}

fn excerpt(hit: &HistoryHit) -> Safe<String> {
    shared_html::plain(&hit.text, &Highlights::of(hit))
}

impl Hits<'_> {
    /// The words that matched are marked there too, since the query may have misspelt them or stopped short.
    fn hit_link(&self, hit: &HistoryHit) -> String {
        let matched = Highlights::of(hit).0.into_iter().map(|bytes| &hit.text[bytes]).unique().take(10);
        let typed = shared::text::head(self.visit.query.text("q"), 200);
        let mark = std::iter::once(typed).chain(matched.filter(|word| !typed.contains(word))).join(" ");
        entry_link(&hit.session_id, &hit.entry_id, &[("mark", &mark)])
    }

    fn origin(&self, hit: &HistoryHit) -> String {
        let folder =
            hit.cwd.as_deref().and_then(|cwd| cwd.file_name()).filter(|_| self.visit.is_all_projects());
        let parts = [local_time(hit.timestamp.as_deref()), hit.role.to_string(), hit.agent.title().into()];
        parts.into_iter().chain(folder.map(|name| name.to_string_lossy().into())).join(" · ")
    }

    fn uri_link(&self, uri: &str) -> String {
        link("open", &[("uri", uri.trim()), ("project", &self.visit.project())])
    }

    fn memory_text(&self, hit: &TextHit) -> Safe<String> {
        let annotator = PageAnnotator { project: None, marker: Some(&self.marker) };
        shared_html::plain(&shared::text::one_line(&hit.text, 300), &annotator)
    }

    fn wider_link(&self) -> String {
        link("./", &[("q", self.visit.query.text("q")), ("project", ALL_PROJECTS)])
    }
}
