//! Reads the query of an address, and makes the addresses that the screens link to.

use std::ops::Range;

use shared_html::{Annotator, Link};

use crate::history::QueryMarker;

/// The fields of a query or a form. An empty field counts as missing.
#[derive(Debug, Default)]
pub struct Query(Vec<(String, String)>);

impl Query {
    pub fn parse(bytes: &[u8]) -> Self {
        Self(
            form_urlencoded::parse(bytes)
                .into_owned()
                .filter(|(_, value)| !value.trim().is_empty())
                .collect(),
        )
    }

    pub fn all<'q>(&'q self, name: &'q str) -> impl Iterator<Item = &'q str> {
        self.0.iter().filter(move |field| field.0 == name).map(|field| &*field.1)
    }

    pub fn get(&self, name: &str) -> Option<&str> {
        self.0.iter().find(|field| field.0 == name).map(|field| &*field.1)
    }

    pub fn text(&self, name: &str) -> &str {
        self.get(name).unwrap_or_default()
    }

    /// A count that is at least 1.
    pub fn number(&self, name: &str) -> usize {
        self.text(name).parse::<u32>().unwrap_or(1).max(1) as usize
    }

    /// The address of `screen` with these fields, of which `changes` replace some.
    pub fn link(&self, screen: &str, changes: &[(&str, &str)]) -> String {
        let kept = self.0.iter().map(|(name, value)| (&**name, &**value));
        let kept = kept.filter(|field| changes.iter().all(|change| change.0 != field.0));
        link(screen, &kept.chain(changes.iter().copied()).collect::<Vec<_>>())
    }
}

/// The address of `screen`. It is relative, and so keeps the token.
pub fn link(screen: &str, fields: &[(&str, &str)]) -> String {
    let mut query = form_urlencoded::Serializer::new(String::new());
    let query = query.extend_pairs(fields.iter().filter(|field| !field.1.is_empty())).finish();
    if query.is_empty() { screen.into() } else { format!("{screen}?{query}") }
}

/// The `id` of an entry's element.
pub fn anchor(entry_id: &str) -> String {
    format!("e-{}", form_urlencoded::byte_serialize(entry_id.as_bytes()).collect::<String>())
}

/// The address of an entry. `more` may name the words to `mark`, and the `leaf` of the branch to stay on.
pub fn entry_link(session_id: &str, entry_id: &str, more: &[(&str, &str)]) -> String {
    let fields = [&[("id", session_id), ("entry", entry_id)], more].concat();
    format!("{}#{}", link("session", &fields), anchor(entry_id))
}

/// Links each `viking://` URI of a text, and marks the words of a search in it.
#[derive(Clone, Copy, Default)]
pub struct PageAnnotator<'a> {
    /// The folder of the project in whose memory a URI is looked up. `None` links nothing.
    pub project: Option<&'a str>,
    pub marker: Option<&'a QueryMarker>,
}

impl Annotator for PageAnnotator<'_> {
    fn links(&self, text: &str) -> Vec<Link> {
        let Some(project) = self.project else { return Vec::new() };
        let (mut links, mut done) = (Vec::new(), 0);
        while let Some(start) = text[done..].find("viking://").map(|at| done + at) {
            let is_end = |c: char| c.is_whitespace() || "<>()[]{}\"'`\\，。）".contains(c);
            let uri =
                text[start..].split(is_end).next().unwrap_or_default().trim_end_matches(['.', ',', ';', ':']);
            done = start + uri.len();
            links
                .push(Link { bytes: start..done, href: link("open", &[("uri", uri), ("project", project)]) });
        }
        links
    }

    fn marks(&self, text: &str) -> Vec<Range<usize>> {
        self.marker.map(|marker| marker.marks(text)).unwrap_or_default()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_uri_ends_before_its_punctuation() {
        let text = "see (viking://past/a/b), 或 viking://memory/1。";
        let links = PageAnnotator { project: Some("/a b"), marker: None }.links(text);
        assert_eq!(
            [0, 1].map(|at| &text[links[at].bytes.clone()]),
            ["viking://past/a/b", "viking://memory/1"]
        );
        assert_eq!(links[1].href, "open?uri=viking%3A%2F%2Fmemory%2F1&project=%2Fa+b");
    }
}
