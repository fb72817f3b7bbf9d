//! The list of sessions.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use anyhow::Result;
use askama::Template;
use shared::Problem;

use super::links::link;
use super::visit::{ProjectChoice, Visit};
use super::{Reply, short_number};
use crate::history::SearchScope;
use crate::history::dates::{Period, local_time};
use crate::history::session_list::{self, EVERYWHERE, ListedSession, SessionSummary};
use crate::session::{Agent, FileStamp, SessionTotals};

const PAGE_ROWS: usize = 50;
/// A list reads about this much of its sessions before it answers. The browser then asks for the other rows.
const BYTES_AT_ONCE: u64 = 8 << 20;

pub type SummaryCache = HashMap<PathBuf, (FileStamp, SessionSummary)>;

#[derive(Template)]
#[template(path = "sessions.html")]
pub struct SessionList<'v> {
    visit: &'v Visit<'v>,
    rows: Vec<SessionRow>,
    total: usize,
    page: usize,
    /// The projects to choose from, when all are listed.
    projects: Vec<ProjectChoice>,
}

#[derive(Template)]
#[template(path = "session_row.html")]
struct SessionRow {
    session: ListedSession,
    folder: Option<String>,
    /// `None` until the browser asks for it.
    summary: Option<SessionSummary>,
    load: String,
}

impl<'v> SessionList<'v> {
    pub fn new(visit: &'v Visit<'v>, agent: Option<Agent>, period: Option<&Period>) -> Self {
        let scope = SearchScope { all_projects: visit.is_all_projects(), agent, ..EVERYWHERE };
        let mut sessions = session_list::list(&visit.env, scope, &visit.notices);
        sessions.retain(|session| period.is_none_or(|period| session.overlaps(period)));
        let total = sessions.len();
        let page = visit.query.number("page").min(total.div_ceil(PAGE_ROWS).max(1));
        let mut budget = BYTES_AT_ONCE;
        let listed = sessions.into_iter().skip((page - 1) * PAGE_ROWS).take(PAGE_ROWS);
        let rows = listed.map(|session| SessionRow::new(visit, session, &mut budget)).collect();
        let projects = if visit.is_all_projects() { visit.projects(&[]) } else { Vec::new() };
        Self { visit, rows, total, page, projects }
    }

    fn page_link(&self, page: usize) -> String {
        self.visit.query.link("./", &[("page", &page.to_string())])
    }

    fn project_link(&self, folder: &str) -> String {
        self.visit.query.link("./", &[("project", folder), ("page", "")])
    }
}

/// The model and the cost, for the heading of a session.
#[derive(Template)]
#[template(
    ext = "html",
    source = r#"<span>{% if let Some(model) = totals.model %} · {{ model }}{% endif %}
{%- let cost = self::cost(totals) %}{% if !cost.is_empty() %} · {{ cost }}{% endif %}</span>"#
)]
pub struct Totals<'a> {
    pub totals: &'a SessionTotals,
}

/// One row of the list, however long it takes to read.
pub fn row(visit: &Visit) -> Result<Reply> {
    let session = listed(visit, visit.query.text("file").as_ref())?;
    Reply::page(&SessionRow::new(visit, session.clone(), &mut { u64::MAX }))
}

pub fn totals(visit: &Visit) -> Result<Reply> {
    let summary = summary(visit, listed(visit, visit.query.text("file").as_ref())?, &mut { u64::MAX });
    Reply::page(&Totals { totals: &summary.map(|it| it.totals).unwrap_or_default() })
}

pub fn listed<'v>(visit: &'v Visit, file: &Path) -> Result<&'v ListedSession, Problem> {
    let session = visit.sessions().iter().find(|session| session.path == file);
    session.ok_or_else(|| Problem::new("notFound", "this session is gone"))
}

/// The summary of a session, if it is known or reading it fits in `budget` bytes.
pub fn summary(visit: &Visit, session: &ListedSession, budget: &mut u64) -> Option<SessionSummary> {
    let cache = || visit.site.summaries.lock().unwrap();
    if let Some((_, known)) = cache().get(&session.path).filter(|known| known.0 == session.stamp) {
        return Some(known.clone());
    }
    *budget = budget.checked_sub(session.stamp.length)?;
    Some(match session.summary(&visit.env) {
        Ok(summary) => {
            cache().entry(session.path.clone()).insert_entry((session.stamp, summary)).get().1.clone()
        }
        Err(error) => {
            SessionSummary { title: format!("Cannot be read: {error:#}"), totals: SessionTotals::default() }
        }
    })
}

/// The price of a session, or its tokens where the agent logs no price.
fn cost(totals: &SessionTotals) -> String {
    match (totals.cost, totals.tokens) {
        (0.005.., _) => format!("${:.2}", totals.cost),
        (cost, _) if cost > 0.0 => "<$0.01".into(),
        (_, 0) => String::new(),
        (_, tokens) => format!("{} tokens", short_number(tokens)),
    }
}

impl SessionRow {
    fn new(visit: &Visit, session: ListedSession, budget: &mut u64) -> Self {
        let name = session.cwd.as_deref().and_then(|cwd| cwd.file_name()).filter(|_| visit.is_all_projects());
        let fields = [("file", &*session.path.to_string_lossy()), ("project", visit.query.text("project"))];
        Self {
            folder: name.map(|name| name.to_string_lossy().into()),
            summary: summary(visit, &session, budget),
            load: link("summary", &fields),
            session,
        }
    }

    fn link(&self) -> String {
        link("session", &[("id", &self.session.id)])
    }

    fn started(&self) -> String {
        local_time(self.session.started.as_deref())
    }
}
