//! Finds text that a model reads and a reader of the skill does not see.

use std::fmt::Write;

use itertools::Itertools;
use pulldown_cmark::{Event, Parser};
use shared::{invisible, text};

use super::{Notice, NoticeKind, TextFile};
use crate::skill::frontmatter;

/// A form feed only parts pages, in licences and old source files.
fn is_hidden_control(c: char) -> bool {
    text::is_control_code(c) && c != '\x0c'
}

/// One notice for each line with invisible characters. It never spells them out, since a model may read it.
pub(super) fn invisible_text<'a>(file: &'a TextFile) -> impl Iterator<Item = Notice> + 'a {
    file.lines().filter_map(|(at, line)| {
        let unseen = invisible::runs(line).flat_map(|run| line[run].chars());
        let unseen: String = unseen.chain(line.chars().filter(|&c| is_hidden_control(c))).collect();
        let first = u32::from(unseen.chars().next()?);
        let text =
            format!("{}, from U+{first:04X}", text::count(unseen.chars().count(), "invisible character"));
        let identity = file.notice(NoticeKind::Hidden, 0, &unseen).identity;
        Some(Notice { needs_approval: true, identity, ..file.notice(NoticeKind::Hidden, at, &text) })
    })
}

/// Comments and hidden elements, which a Markdown viewer leaves out.
pub(super) fn unrendered<'a>(file: &'a TextFile) -> impl Iterator<Item = Notice> + 'a {
    let body = frontmatter::split(file.text).map_or(file.text, |(_, body)| body);
    let offset = file.text.len() - body.len();
    let parser = Parser::new(body);
    // `[//]: # (TEXT)` defines a link that nothing uses, which is Markdown's own way to write a comment.
    let definitions = parser.reference_definitions().iter().map(|(_, link)| link);
    let definitions = definitions.filter(|link| link.title.is_some() && matches!(&*link.dest, "#" | ""));
    let definitions =
        definitions.map(|link| (link.span.start, &body[link.span.clone()])).sorted().collect_vec();
    let html =
        parser.into_offset_iter().filter(|(event, _)| matches!(event, Event::Html(_) | Event::InlineHtml(_)));
    let elements = html.flat_map(move |(_, span)| {
        let comments = body[span.clone()].match_indices("<!--").map(move |(at, _)| {
            let rest = &body[span.start + at..];
            (span.start + at, rest.find("-->").map_or(rest, |end| &rest[..end + 3]))
        });
        let tag = body[span.clone()].to_ascii_lowercase().replace(": ", ":");
        let marks =
            ["display:none", "visibility:hidden", "font-size:0;", "font-size:0\"", " hidden>", " hidden="];
        let is_hidden = marks.iter().any(|mark| tag.contains(mark));
        let hidden =
            is_hidden.then(|| (span.start, body[span.start..].split("\n\n").next().unwrap_or_default()));
        comments.chain(hidden)
    });
    elements.chain(definitions).map(move |(at, text)| file.notice(NoticeKind::Hidden, offset + at, text))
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
