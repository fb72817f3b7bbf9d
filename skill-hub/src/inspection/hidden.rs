//! Finds text that a model reads and a reader of the skill does not see.

use std::fmt::Write;

use itertools::Itertools;
use pulldown_cmark::{Event, Parser};
use shared::{invisible, text};

use super::{Notice, NoticeKind, TextFile};
use crate::skill::{self, frontmatter};

/// A form feed only parts pages, in licences and old source files.
fn is_hidden_control(c: char) -> bool {
    text::is_control_code(c) && c != '\x0c'
}

/// A notice at the byte `at` if `text` has invisible characters. It never spells them out, since a model may read it.
fn notice_of(file: &TextFile, at: usize, text: &str) -> Option<Notice> {
    let unseen = invisible::runs(text).flat_map(|run| text[run].chars());
    let unseen: String = unseen.chain(text.chars().filter(|&c| is_hidden_control(c))).collect();
    let first = u32::from(unseen.chars().next()?);
    let text = format!("{}, from U+{first:04X}", text::count(unseen.chars().count(), "invisible character"));
    let identity = file.notice(NoticeKind::Hidden, 0, &unseen).identity;
    Some(Notice { needs_approval: true, identity, ..file.notice(NoticeKind::Hidden, at, &text) })
}

pub(super) fn invisible_text<'a>(file: &'a TextFile) -> impl Iterator<Item = Notice> + 'a {
    file.lines().filter_map(|(at, line)| notice_of(file, at, line))
}

/// Invisible characters that a skill's frontmatter writes as escapes, which an agent's list then holds.
pub(super) fn escaped_text(file: &TextFile) -> Option<Notice> {
    let (yaml, _) = frontmatter::split(file.text)
        .ok()
        .filter(|(yaml, _)| file.is_named("skill.md") && yaml.contains('\\'))?;
    let values = skill::prose(&frontmatter::parse(&text::printable(yaml)).into());
    notice_of(file, file.text.find('\\')?, &values.replace('\r', ""))
}

/// Comments and hidden elements, which a Markdown viewer leaves out.
pub(super) fn unrendered<'a>(file: &'a TextFile) -> impl Iterator<Item = Notice> + 'a {
    unrendered_parts(file.text).map(|(at, text)| file.notice(NoticeKind::Hidden, at, text))
}

/// `markdown` with only what a reader of it sees.
pub fn as_rendered(markdown: &str) -> String {
    let (markdown, mut shown, mut done) = (text::printable(markdown), String::new(), 0);
    for (at, part) in unrendered_parts(&markdown).sorted_by_key(|(at, _)| *at) {
        shown += markdown.get(done..at).unwrap_or_default();
        done = done.max(at + part.len());
    }
    shown + &markdown[done..]
}

/// Each part of `markdown` that is not shown, with the byte at which it starts.
fn unrendered_parts(markdown: &str) -> impl Iterator<Item = (usize, &str)> {
    let body = frontmatter::split(markdown).map_or(markdown, |(_, body)| body);
    let offset = markdown.len() - body.len();
    let parser = Parser::new(body);
    // `[//]: # (TEXT)` defines a link that nothing uses, which is Markdown's own way to write a comment.
    let definitions = parser.reference_definitions().iter().map(|(_, link)| link);
    let definitions = definitions.filter(|link| link.title.is_some() && matches!(&*link.dest, "#" | ""));
    let definitions =
        definitions.map(|link| (link.span.start, &body[link.span.clone()])).sorted().collect_vec();
    let html =
        parser.into_offset_iter().filter(|(event, _)| matches!(event, Event::Html(_) | Event::InlineHtml(_)));
    let marks =
        ["display:none", "visibility:hidden", "font-size:0;", "font-size:0\"", " hidden>", " hidden="];
    // Each part is searched for its end only once, however many openings it holds.
    let mut done = 0;
    let elements = html.flat_map(move |(_, span)| {
        let mut parts = Vec::new();
        let tag = body[span.clone()].to_ascii_lowercase().replace(": ", ":");
        if span.start >= done && marks.iter().any(|mark| tag.contains(mark)) {
            let paragraph = body[span.start..].split("\n\n").next().unwrap_or_default();
            done = span.start + paragraph.len();
            parts.push((span.start, paragraph));
        }
        while let Some(at) = body.get(done.max(span.start)..span.end).and_then(|rest| rest.find("<!--")) {
            let at = at + done.max(span.start);
            done = body[at..].find("-->").map_or(body.len(), |end| at + end + 3);
            parts.push((at, &body[at..done]));
        }
        parts
    });
    elements.chain(definitions).map(move |(at, part)| (offset + at, part))
}

/// `text` with each invisible character written as `⟦U+200B⟧`, and tag characters as the words that they spell.
pub fn revealed(text: &str) -> String {
    let reveal = |out: &mut String, unseen: &str| {
        for (is_tag, run) in
            &unseen.chars().chunk_by(|&c| invisible::untagged(c).is_some_and(|c| !c.is_control()))
        {
            let _ = if is_tag {
                write!(out, "⟦invisible: {}⟧", run.filter_map(invisible::untagged).collect::<String>())
            } else {
                write!(out, "⟦{}⟧", run.map(|c| format!("U+{:04X}", u32::from(c))).join(" "))
            };
        }
    };
    let (mut out, mut done) = (String::new(), 0);
    for run in invisible::runs(text).chain(std::iter::once(text.len()..text.len())) {
        for c in text[done..run.start].chars() {
            if text::is_control_code(c) { reveal(&mut out, c.encode_utf8(&mut [0; 4])) } else { out.push(c) }
        }
        reveal(&mut out, &text[run.clone()]);
        done = run.end;
    }
    out
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_comment_counts_only_outside_code() {
        let text = "A <!-- one -->\n\n`<!-- code -->`\n\n```\n<!-- code -->\n```\n\n<!--\ntwo\n-->\n\n[//]: # (three)\n";
        assert_eq!(as_rendered(text).split_whitespace().join(" "), "A `<!-- code -->` ``` <!-- code --> ```");
        let file = TextFile { path: "SKILL.md", text };
        let found = unrendered(&file).map(|notice| (notice.line, notice.text)).collect_vec();
        assert_eq!(
            found,
            [(1, "<!-- one -->".into()), (9, "<!-- two -->".into()), (13, "[//]: # (three)".into())]
        );
    }

    #[test]
    fn nothing_stays_invisible_once_revealed() {
        assert_eq!(
            revealed("a\u{200b}\u{e0068}\u{e0069}\x1b ⚠\u{fe0f}"),
            "a⟦U+200B⟧⟦invisible: hi⟧⟦U+001B⟧ ⚠\u{fe0f}"
        );
    }
}
