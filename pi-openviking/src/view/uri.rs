//! Opens a `viking://` URI: an entry or a memory on its own screen, and anything else as `read` prints it.

use anyhow::{Result, ensure};
use askama::Template;
use askama::filters::Safe;
use shared::Problem;

use super::Reply;
use super::links::{PageAnnotator, entry_link, link};
use super::visit::{ALL_PROJECTS, Frame, Visit};
use crate::history::{self, EntryAddress};
use crate::memory::id_in_uri;
use crate::memory::server::DetailLevel;
use crate::tools::is_memory_folder;

#[derive(Template)]
#[template(
    ext = "html",
    source = r#"{% extends "frame.html" %}
{% block main %}<main id="main" class="reading"><h1>{{ frame.title }}</h1><div class="card">{{ html }}</div></main>{% endblock %}"#
)]
struct Document {
    frame: Frame,
    html: Safe<String>,
}

pub fn open(visit: &Visit) -> Result<Reply> {
    let (uri, caller) = (visit.query.text("uri").trim(), visit.caller());
    if let Some(EntryAddress { session_id, entry_id }) = EntryAddress::parse(uri) {
        return Ok(Reply::Redirect(entry_link(&session_id, &entry_id, &[])));
    } else if let Some(id) =
        format!("{uri}/").strip_prefix(history::SCHEME).map(|it| it.trim_end_matches('/'))
    {
        return Ok(Reply::Redirect(link(if id.is_empty() { "./" } else { "session" }, &[("id", id)])));
    }
    if is_memory_folder(uri) {
        return Ok(Reply::Redirect(link("memory", &[("project", &visit.project())])));
    }
    // A memory of another project is shown among those of all projects.
    for (all_projects, project) in [(false, &*visit.project()), (true, ALL_PROJECTS)] {
        let found = caller.memory_of(all_projects).and_then(|memory| memory.get(uri));
        if let Some(id) = id_in_uri(uri).filter(|_| found.is_ok()) {
            return Ok(Reply::Redirect(link(
                "memory",
                &[("project", project), ("status", "all"), ("filter", &id)],
            )));
        }
    }
    let unknown = Problem::new("notFound", "this machine has no session or memory of that URI");
    ensure!(visit.env.has_server(), unknown.hint("other URIs are a server's, and none is set up"));
    let report = caller
        .read(uri, DetailLevel::Full, None)
        .or_else(|error| caller.browse(Some(uri), false).map_err(|_| error))?;
    let annotator = PageAnnotator { project: Some(&visit.folder()), marker: None };
    let html = shared_html::markdown(&crate::mask::secrets(&report.text), &annotator);
    Reply::page(&Document { frame: visit.frame("", uri), html })
}
