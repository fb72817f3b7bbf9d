//! The memory screen: a project's memories by kind, and the changes that the user makes to them.

use std::collections::HashMap;

use anyhow::{Result, bail};
use askama::Template;
use askama::filters::Safe;
use itertools::Itertools;
use serde_json::json;
use shared::Problem;

use super::Reply;
use super::links::{PageAnnotator, link};
use super::visit::{Frame, ProjectChoice, Visit};
use crate::background::detached;
use crate::memory::{self, Actor, KINDS, Memory, NewMemory, Origin, ProjectMemory};

const PAGE_ROWS: usize = 400;
/// How many of the memories that one replaced, one after the other, are shown.
const LONGEST_HISTORY: usize = 5;

#[derive(Template)]
#[template(path = "memory.html")]
struct MemoryPage<'v> {
    frame: Frame,
    visit: &'v Visit<'v>,
    list: Safe<String>,
}

#[derive(Template)]
#[template(path = "memories.html")]
struct MemoryList<'a> {
    visit: &'a Visit<'a>,
    project: &'a ProjectMemory<'a>,
    by_id: HashMap<&'a str, &'a Memory>,
    /// The memory that replaced each retired one.
    successors: HashMap<&'a str, &'a Memory>,
    /// The kinds of the memories that pass the other filters, and how many each has.
    kinds: Vec<(&'a str, usize)>,
    rows: &'a [&'a Memory],
    page: usize,
    pages: usize,
    retired: usize,
    projects: Vec<ProjectChoice>,
    notices: Vec<String>,
}

pub fn page(visit: &Visit) -> Result<Reply> {
    detached::fetch_first(&visit.env, visit.caller().session.id.as_deref());
    let list = Safe(render_list(visit)?);
    Reply::page(&MemoryPage { frame: visit.frame("memory", "Memory"), visit, list })
}

pub fn list(visit: &Visit) -> Result<Reply> {
    Ok(Reply::Html(render_list(visit)?))
}

fn render_list(visit: &Visit) -> Result<String> {
    let (caller, query) = (visit.caller(), &visit.query);
    let project = &caller.memory_of(visit.is_all_projects())?;
    let mut all = project.store.list(&project.scopes, &visit.notices)?;
    all.retain(|memory| project.shows(memory));
    let filter = query.text("filter").to_lowercase();
    let passes = |memory: &&Memory| {
        let has_status = match query.text("status") {
            "all" => true,
            "pinned" => memory.pinned && !memory.retired,
            status => memory.retired == (status == "retired"),
        };
        has_status
            && filter
                .split_whitespace()
                .all(|word| memory.id == word || memory.text.to_lowercase().contains(word))
    };
    let order = |memory: &&Memory| {
        (KINDS.iter().take_while(|kind| **kind != memory.kind).count(), memory.kind.clone())
    };
    let mut rows = all.iter().filter(passes).sorted_by_cached_key(order).collect_vec();
    let kinds =
        rows.iter().map(|memory| &*memory.kind).dedup_with_count().map(|(n, kind)| (kind, n)).collect();
    rows.retain(|memory| query.get("kind").is_none_or(|kind| memory.kind == kind));
    let pages = rows.len().div_ceil(PAGE_ROWS).max(1);
    let page = query.number("page").min(pages);
    let list = MemoryList {
        visit,
        project,
        by_id: all.iter().map(|memory| (&*memory.id, memory)).collect(),
        successors: all.iter().filter_map(|memory| Some((memory.replaces.as_deref()?, memory))).collect(),
        kinds,
        rows: rows.chunks(PAGE_ROWS).nth(page - 1).unwrap_or_default(),
        page,
        pages,
        retired: all.iter().filter(|memory| memory.retired).count(),
        projects: if visit.is_all_projects() {
            visit.projects(&[&visit.env.places.project])
        } else {
            Vec::new()
        },
        notices: visit.notices.take(),
    };
    Ok(list.render()?)
}

/// Does the form's `action` to each memory `id`, and says how that went.
pub fn change(visit: &Visit) -> Result<Reply> {
    let (caller, form) = (visit.caller(), &visit.query);
    let ids = &form.all("id").unique().collect_vec();
    let chosen = || caller.memory_of(visit.is_all_projects());
    let done = |verb: &str, memories: Vec<Memory>| format!("{verb} {}.", memory::count(memories.len()));
    let message = match form.text("action") {
        "remember" => {
            let new =
                NewMemory { text: form.text("text"), category: form.text("kind"), ..NewMemory::default() };
            done("Remembered", vec![caller.memory()?.remember(&new, Actor::User)?.memory])
        }
        "edit" => {
            let (project, id) = (caller.memory()?, form.text("id"));
            // The editor starts from the masked text, which must not replace the real one unless it was changed.
            let shown = project.masked(&project.get(id)?.text);
            let text = Some(form.text("text")).filter(|text| !text.lines().eq(shown.lines()));
            match project.edit(id, text, form.get("kind"), Actor::User)? {
                new if new.id == id => done("Changed", vec![new]),
                new => format!("Retired it, and remembered it for {}.", new.scope.audience()),
            }
        }
        "pin" => done("Pinned", chosen()?.set_pinned(ids, true, Actor::User)?),
        "unpin" => done("Unpinned", chosen()?.set_pinned(ids, false, Actor::User)?),
        "retire" => done("Retired", chosen()?.set_retired(ids, true, Actor::User)?),
        "restore" => done("Brought back", chosen()?.set_retired(ids, false, Actor::User)?),
        "forget" => {
            let report = caller.forget_memories(&chosen()?, ids)?;
            let kept = report
                .candidates
                .iter()
                .map(|hit| format!("\nMuch the same, and kept: {}", hit.text))
                .join("");
            format!("Forgot {}.{kept}", memory::count(report.forgotten.len()))
        }
        _ => bail!(Problem::new("usage", "the form names no action")),
    };
    detached::copy_later(&visit.env, caller.session.id.as_deref(), true);
    Ok(Reply::Text("application/json", json!({ "message": message }).to_string()))
}

/// The day of a time in ISO 8601, as [`Memory::day`] gives it.
fn day(timestamp: &str) -> &str {
    shared::text::head(timestamp, 10)
}

fn origin(memory: &Memory) -> &'static str {
    match memory.origin {
        Origin::User => "from you",
        Origin::Learned => "learned",
        Origin::Agent => "stored by a model",
        Origin::Unchecked => "unchecked",
    }
}

fn heading(kind: &str) -> String {
    let known =
        KINDS.iter().zip(["Rules", "Preferences", "Decisions", "Facts", "Fixes"]).find(|it| *it.0 == kind);
    known.map_or(kind, |it| it.1).into()
}

impl<'a> MemoryList<'a> {
    fn link(&self, name: &str, value: &str) -> String {
        self.visit.query.link("memory", &[("page", ""), (name, value)])
    }

    fn unfiltered_link(&self) -> String {
        link("memory", &[("project", &self.visit.project()), ("status", "all")])
    }

    fn groups(&self) -> impl Iterator<Item = &'a [&'a Memory]> {
        self.rows.chunk_by(|a, b| a.kind == b.kind)
    }

    fn text(&self, memory: &Memory) -> Safe<String> {
        let annotator = PageAnnotator { project: Some(&self.visit.folder()), marker: None };
        shared_html::plain(&self.project.masked_in(memory, &memory.text), &annotator)
    }

    fn uri_link(&self, uri: &str) -> String {
        link("open", &[("uri", uri), ("project", &self.visit.project())])
    }

    /// The name of the memory's project, when all projects are listed.
    fn project_name(&self, memory: &'a Memory) -> Option<&str> {
        let key = memory.scope.project_key().filter(|_| self.visit.is_all_projects())?;
        Some(self.projects.iter().find(|project| project.key == key).map_or(key, |project| &project.name))
    }

    /// Where a memory is edited, which is in its own project, since that decides its scope and what is masked.
    fn editing_link(&self, memory: &Memory) -> String {
        let listed = self.projects.iter().find(|project| Some(&*project.key) == memory.scope.project_key());
        let folder = listed
            .map(|it| it.folder.clone())
            .or_else(|| Some(memory.folder.as_ref()?.to_string_lossy().into()));
        link("memory", &[("project", &folder.unwrap_or_default()), ("status", "all"), ("filter", &memory.id)])
    }

    /// What the memory replaced, what that one replaced, and so on, each with the day on which it was replaced.
    fn history(&self, memory: &'a Memory) -> Vec<(&'a Memory, &'a str)> {
        let chain =
            std::iter::successors(Some(memory), |new| self.by_id.get(new.replaces.as_deref()?).copied());
        let step =
            |(new, old): (&'a Memory, &'a Memory)| (old, day(old.retired_at.as_ref().unwrap_or(&new.date)));
        chain
            .tuple_windows()
            .take_while(|(_, old): &(_, &Memory)| old.retired)
            .map(step)
            .take(LONGEST_HISTORY)
            .collect()
    }
}
