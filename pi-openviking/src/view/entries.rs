//! Renders entries, for a session's screen and for its export.

use std::collections::HashMap;

use askama::Template;
use askama::filters::Safe;
use shared::text::one_line;

use super::links::{PageAnnotator, anchor, entry_link};
use super::tool_call::{self, CallBlock};
use crate::history::QueryMarker;
use crate::history::dates::local_time;
use crate::session::Session;
use crate::session::display::{DisplayedCall, DisplayedEntry, DisplayedPart};
use crate::session::entry::Speaker;

/// The screen cuts a longer text, and shows up to the second limit of it at the entry's own link.
const LONGEST_TEXT: usize = 32 << 10;
const LONGEST_LINKED_TEXT: usize = 2 << 20;

/// Where on the page entries are shown. An export has no such place, and links to nothing outside itself.
pub struct Place<'a> {
    pub session: &'a Session,
    pub project: &'a str,
    /// The id of the branch's last entry, or empty on the latest branch.
    pub leaf: &'a str,
    /// The id of the entry that was asked for, or empty.
    pub target: &'a str,
    pub marker: QueryMarker,
    pub forks: HashMap<usize, Vec<usize>>,
}

impl Place<'_> {
    pub fn link(&self, entry_id: &str) -> String {
        entry_link(self.session.id(), entry_id, &[("leaf", self.leaf)])
    }
}

#[derive(Template)]
#[template(path = "entries.html")]
pub struct EntryList<'a> {
    pub entries: &'a [DisplayedEntry],
    pub place: Option<&'a Place<'a>>,
}

/// Renders the texts of one entry.
pub struct EntryRenderer<'a> {
    annotator: PageAnnotator<'a>,
    limit: usize,
    link: String,
    is_target: bool,
}

impl EntryList<'_> {
    fn renderer(&self, entry_id: &str) -> EntryRenderer<'_> {
        let target = self.place.filter(|place| place.target == entry_id);
        let annotator =
            PageAnnotator { project: self.place.map(|it| it.project), marker: target.map(|it| &it.marker) };
        let (limit, link) = match self.place {
            None => (usize::MAX, format!("#{}", anchor(entry_id))),
            Some(place) => {
                (if target.is_some() { LONGEST_LINKED_TEXT } else { LONGEST_TEXT }, place.link(entry_id))
            }
        };
        EntryRenderer { annotator, limit, link, is_target: target.is_some() }
    }

    fn result_renderer(&self, entry: &DisplayedEntry, call: &DisplayedCall) -> EntryRenderer<'_> {
        self.renderer(call.result_id.as_ref().unwrap_or(&entry.id))
    }

    /// The date of the entry at `at`, if the entry or the heading above it has another.
    fn new_day(&self, at: usize) -> Option<String> {
        let day = |entry: &DisplayedEntry| Some(time(entry).split_once(' ')?.0.to_owned());
        let today = day(&self.entries[at])?;
        let before = match at.checked_sub(1) {
            Some(before) => day(&self.entries[before])?,
            None => local_time(self.place?.session.header.timestamp.as_deref()),
        };
        (!before.starts_with(&today)).then_some(today)
    }

    /// The link to each branch that begins where `entry` does, or `None` for its own.
    fn branches(&self, entry: &DisplayedEntry) -> Vec<Option<String>> {
        let Some(Place { session, forks, .. }) = self.place else { return Vec::new() };
        let link = |&index: &usize| {
            (index != entry.index).then(|| entry_link(session.id(), session.tree.id(index), &[]))
        };
        let is_attached = |index: &&usize| !session.follows_gap(**index);
        let links: Vec<_> =
            forks.get(&entry.index).into_iter().flatten().filter(is_attached).map(link).collect();
        if links.len() > 1 && !entry.follows_gap { links } else { Vec::new() }
    }
}

impl EntryRenderer<'_> {
    fn markdown(&self, text: &str) -> Safe<String> {
        self.within_limit(text, |text| shared_html::markdown(text, &self.annotator).0)
    }

    fn typed(&self, text: &str) -> Safe<String> {
        self.within_limit(text, |text| shared_html::typed(text, &self.annotator).0)
    }

    pub fn code(&self, text: &str, language: &str) -> Safe<String> {
        self.within_limit(text.trim_end(), |text| {
            format!("<pre>{}</pre>", shared_html::code(text, language, &self.annotator).0)
        })
    }

    pub fn patch(&self, text: &str) -> Safe<String> {
        self.within_limit(text, |text| format!("<pre>{}</pre>", shared_html::patch(text, &self.annotator).0))
    }

    pub fn diff(&self, old: &str, new: &str, language: &str) -> Safe<String> {
        let [kept_old, kept_new] = [old, new].map(|text| &text[..text.floor_char_boundary(self.limit)]);
        let html =
            format!("<pre>{}</pre>", shared_html::diff(kept_old, kept_new, language, &self.annotator).0);
        self.with_rest(html, old.len() - kept_old.len() + new.len() - kept_new.len())
    }

    fn within_limit(&self, text: &str, render: impl Fn(&str) -> String) -> Safe<String> {
        let kept = &text[..text.floor_char_boundary(self.limit)];
        self.with_rest(render(kept), text.len() - kept.len())
    }

    fn with_rest(&self, html: String, bytes_left: usize) -> Safe<String> {
        let rest =
            Rest { kilobytes: bytes_left.div_ceil(1000), link: (!self.is_target).then_some(&self.link) };
        Safe(if bytes_left == 0 { html } else { html + &rest.to_string() })
    }

    fn call_blocks(&self, call: &DisplayedCall) -> Vec<CallBlock> {
        tool_call::argument_blocks(call, self)
    }

    fn output(&self, call: &DisplayedCall, text: &str) -> Safe<String> {
        tool_call::output(call, text, self)
    }
}

#[derive(Template)]
#[template(
    ext = "html",
    source = r#"<p class="meta">{{ kilobytes }} kB more.
{% if let Some(link) = link %}<a href="{{ link }}">Show all</a>{% else %}Save the session as a page to read it all.{% endif %}</p>"#
)]
struct Rest<'a> {
    kilobytes: usize,
    link: Option<&'a String>,
}

fn class(speaker: Speaker) -> &'static str {
    match speaker {
        Speaker::User => "prompt",
        Speaker::Extension { is_shown: true } => "aside",
        _ => "",
    }
}

fn time(entry: &DisplayedEntry) -> String {
    local_time(entry.time.as_deref())
}

fn preview(text: &str) -> String {
    one_line(shared::text::head(text, 400), 140)
}

/// Says what a recall block is, and how much it gave.
fn recall_label(block: &str) -> (&'static str, String) {
    let label = if block.contains("source=\"session-start\"") { "Brief" } else { "Recalled" };
    let lines = block.lines().filter_map(|line| line.strip_prefix("- "));
    (label, preview(&lines.take(5).collect::<Vec<_>>().join(" · ")))
}
