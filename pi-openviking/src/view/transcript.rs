//! The screen of one session: a page of one of its branches, beside a list of its prompts.

use std::ops::Range;

use anyhow::Result;
use askama::Template;
use askama::filters::Safe;
use shared::Observer;

use super::entries::{EntryList, Place};
use super::links::{anchor, entry_link, link};
use super::visit::{Frame, Visit};
use super::{Reply, sessions};
use crate::history::QueryMarker;
use crate::history::dates::local_time;
use crate::history::session_list::{self, SessionSummary};
use crate::session::Session;
use crate::session::display::{DisplayReader, Extras};

/// The outline lists this many prompts on each side of the page, besides the page's own.
const OUTLINE_SIDE: usize = 50;
/// A larger session that is not summed up yet has its model and cost filled in by a second request.
const SUMMED_AT_ONCE: u64 = 8 << 20;

#[derive(Template)]
#[template(path = "session.html")]
struct SessionPage<'a> {
    frame: Frame,
    session: &'a Session,
    summary: Option<SessionSummary>,
    place: &'a Place<'a>,
    branch: &'a [usize],
    pages: &'a [Range<usize>],
    /// The index of the page that is shown.
    page: usize,
    outline: Vec<OutlineItem>,
    entries: Safe<String>,
}

struct OutlineItem {
    link: String,
    text: String,
    is_on_page: bool,
}

/// The branch that the query asks for: the one to its `leaf`, or else the latest through its `entry`.
pub fn chosen_branch(visit: &Visit, session: &Session) -> Vec<usize> {
    let [entry, leaf] = ["entry", "leaf"].map(|name| session.tree.find(visit.query.text(name)));
    match (session.whole_branch(leaf.or(session.entries().len().checked_sub(1))), entry) {
        (branch, Some(entry)) if !branch.contains(&entry) => {
            session.whole_branch(session.tree.last_below(entry))
        }
        (branch, _) => branch,
    }
}

pub fn page(visit: &Visit) -> Result<Reply> {
    let (id, entry_id) = (visit.query.text("id"), visit.query.get("entry"));
    let session =
        &session_list::open(&visit.env, visit.sessions(), id, entry_id.or(visit.query.get("leaf")))?;
    let target = entry_id.and_then(|id| session.tree.find(id));
    if entry_id.is_some() && target.is_none() {
        visit
            .notices
            .warn("This session no longer has the entry that the link names, so it opens at its start.");
    }
    for damaged in session.damaged_lines().iter().take(3) {
        visit.notices.warn(&format!("Line {} of the file is left out: {}.", damaged.line, damaged.reason));
    }
    let branch = &chosen_branch(visit, session);
    let pages = &session.tree.pages(branch);
    let page = match branch.iter().position(|&index| Some(index) == target) {
        Some(at) => pages.partition_point(|page| page.end <= at),
        None => visit.query.number("page").min(pages.len()) - 1,
    };
    let folder = session.header.cwd.as_deref().unwrap_or(&visit.env.places.project);
    let other_leaf = branch.last().filter(|&&leaf| leaf + 1 != session.entries().len());
    let place = &Place {
        session,
        project: &folder.to_string_lossy(),
        leaf: other_leaf.map_or("", |&leaf| session.tree.id(leaf)),
        target: entry_id.unwrap_or_default(),
        marker: QueryMarker::new(visit.query.text("mark")),
        forks: session.tree.forks(&branch[pages[page].clone()]),
    };
    let mut reader = DisplayReader::new(session, branch, Extras::ALL)?;
    let entries = reader.read(&branch[pages[page].clone()])?;
    let entries = Safe(EntryList { entries: &entries, place: Some(place) }.render()?);
    let outline = outline(place, &mut reader, branch, &pages[page])?;

    let summary = sessions::summary(visit, sessions::listed(visit, &session.path)?, &mut { SUMMED_AT_ONCE });
    let first_prompt = branch.iter().find(|&&index| session.entries()[index].is_prompt());
    let title = match (&summary, first_prompt) {
        (Some(summary), _) => Some(summary.title.clone()).filter(|title| !title.is_empty()),
        (_, prompt) => prompt.map(|&index| reader.headline(index)).transpose()?.flatten(),
    };
    let frame = visit.frame_in(folder, "./", title.as_deref().unwrap_or("Untitled session"));
    Reply::page(&SessionPage { frame, session, summary, place, branch, pages, page, outline, entries })
}

fn outline(
    place: &Place,
    reader: &mut DisplayReader,
    branch: &[usize],
    page: &Range<usize>,
) -> Result<Vec<OutlineItem>> {
    let (session, mut items) = (place.session, Vec::new());
    let prompts: Vec<usize> =
        (0..branch.len()).filter(|&at| session.entries()[branch[at]].is_prompt()).collect();
    let [first, end] = [page.start, page.end].map(|edge| prompts.partition_point(|&at| at < edge));
    for &at in &prompts[first.saturating_sub(OUTLINE_SIDE)..prompts.len().min(end + OUTLINE_SIDE)] {
        let (id, is_on_page) = (session.tree.id(branch[at]), page.contains(&at));
        items.push(OutlineItem {
            link: if is_on_page { format!("#{}", anchor(id)) } else { place.link(id) },
            text: reader.headline(branch[at])?.unwrap_or("(removed, or without text)".into()),
            is_on_page,
        });
    }
    Ok(items)
}

impl SessionPage<'_> {
    fn page_link(&self, page: usize) -> String {
        link(
            "session",
            &[("id", self.session.id()), ("leaf", self.place.leaf), ("page", &(page + 1).to_string())],
        )
    }

    fn end_link(&self) -> String {
        format!("{}#end", self.page_link(self.pages.len() - 1))
    }

    fn latest_branch_link(&self) -> String {
        entry_link(self.session.id(), self.session.tree.id(self.session.entries().len() - 1), &[])
    }

    fn totals(&self) -> Option<Safe<String>> {
        Some(Safe(sessions::Totals { totals: &self.summary.as_ref()?.totals }.to_string()))
    }

    fn totals_link(&self) -> String {
        link("totals", &[("file", &self.session.path.to_string_lossy())])
    }

    fn started(&self) -> String {
        local_time(self.session.header.timestamp.as_deref())
    }

    fn resume(&self) -> String {
        let Session { header, path, .. } = self.session;
        header.agent.resume_command(&header.id, path, header.cwd.as_deref())
    }
}
