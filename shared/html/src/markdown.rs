//! Renders Markdown.

use askama::filters::Safe;
use pulldown_cmark::{CodeBlockKind, Event, HeadingLevel, Options, Parser, Tag, TagEnd, TextMergeStream};
use shared::text::printable;

use crate::text::{Annotator, escaped};
use crate::{code, patch, plain};

/// Longer text is shown unformatted, since the parser takes some fifty times its size in memory.
const LONGEST: usize = 1 << 20;
/// Text that is nested deeper is shown unformatted, since the parser walks through every open list and quote
/// for each line.
const DEEPEST: usize = 200;

const LONG_CELL: usize = 30;

/// Estimates how many lists and quotes a line is in: each needs a blank or a `>` before the words.
fn depth(line: &str) -> usize {
    let marks = line.bytes().take_while(|byte| b" \t>*+-.)0123456789".contains(byte));
    marks.filter(|byte| b" \t>".contains(byte)).count()
}

/// HTML in `text` is shown as it was written, and an image becomes a link.
pub fn markdown(text: &str, annotator: &dyn Annotator) -> Safe<String> {
    let text = printable(text);
    if text.len() > LONGEST || text.lines().any(|line| depth(line) > DEEPEST) {
        return Safe(format!("<p class=\"plain\">{}</p>", plain(&text, annotator).0));
    }
    let parser = Parser::new_ext(&text, Options::ENABLE_TABLES | Options::ENABLE_STRIKETHROUGH);
    // `language` is `None` outside a code block.
    let (mut html, mut language) = (String::new(), None::<String>);
    let events = TextMergeStream::new(parser).map(|event| match event {
        Event::Start(Tag::CodeBlock(kind)) => {
            let info = if let CodeBlockKind::Fenced(info) = &kind { info } else { "" };
            language = info.split([' ', ',']).next().map(Into::into);
            markup("<pre><code>")
        }
        Event::End(TagEnd::CodeBlock) => {
            language = None;
            markup("</code></pre>")
        }
        Event::Text(text) | Event::InlineHtml(text) => markup(match language.as_deref() {
            Some("diff" | "patch") => patch(&text, annotator).0,
            Some(language) => code(&text, language, annotator).0,
            None => prose(&text, annotator),
        }),
        Event::Html(line) => markup(plain(&line, annotator).0),
        Event::Code(text) => markup(format!("<code>{}</code>", plain(&text, annotator).0)),
        Event::Start(Tag::HtmlBlock) => markup("<p class=\"plain\">"),
        Event::End(TagEnd::HtmlBlock) => markup("</p>"),
        // A browser would fetch an image as soon as the page is opened.
        Event::Start(Tag::Link { dest_url, .. } | Tag::Image { dest_url, .. }) => {
            markup(link(&dest_url, annotator))
        }
        Event::End(TagEnd::Link | TagEnd::Image) => markup("</a>"),
        // A text's headings rank below those of the page.
        Event::Start(Tag::Heading { .. }) => markup("<h4>"),
        Event::End(TagEnd::Heading(_)) => Event::End(TagEnd::Heading(HeadingLevel::H4)),
        Event::SoftBreak => Event::HardBreak,
        other => other,
    });
    pulldown_cmark::html::push_html(&mut html, with_long_cells_marked(events));
    // A strict content policy refuses the `style` attribute that aligns a cell. Only a tag has a bare quote.
    Safe(html.replace(" style=\"text-align: ", " class=\""))
}

/// Markdown takes no `**` between punctuation and a letter for bold. Chinese has no spaces, so it often stands there.
fn prose(text: &str, annotator: &dyn Annotator) -> String {
    let pieces: Vec<&str> = text.split("**").collect();
    let is_bold = |piece: &&str| !piece.is_ascii() && piece.trim() == *piece;
    if pieces.len().is_multiple_of(2) || !pieces.iter().skip(1).step_by(2).all(is_bold) {
        return plain(text, annotator).0;
    }
    let tags = [["", ""], ["<strong>", "</strong>"]].into_iter().cycle();
    pieces
        .iter()
        .zip(tags)
        .map(|(piece, [open, close])| [open, &plain(piece, annotator).0, close].concat())
        .collect()
}

/// Lets the style sheet keep a sentence's column wide, while a number's stays narrow.
fn with_long_cells_marked<'e>(events: impl Iterator<Item = Event<'e>>) -> impl Iterator<Item = Event<'e>> {
    let mut length = 0;
    events.flat_map(move |event| {
        match &event {
            Event::Start(Tag::TableCell) => length = 0,
            Event::InlineHtml(html) => length += html.len(),
            _ => {}
        }
        let is_long = event == Event::End(TagEnd::TableCell) && length > LONG_CELL;
        is_long.then(|| markup("<span class=\"long\"></span>")).into_iter().chain([event])
    })
}

fn markup(html: impl Into<String>) -> Event<'static> {
    Event::InlineHtml(html.into().into())
}

fn link(url: &str, annotator: &dyn Annotator) -> String {
    if url.starts_with("https://") || url.starts_with("http://") {
        return format!("<a href=\"{}\" rel=\"noreferrer\">", escaped(url));
    }
    let own = annotator.links(url).pop().filter(|link| link.bytes == (0..url.len()));
    own.map_or("<a>".into(), |link| format!("<a href=\"{}\">", escaped(&link.href)))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Unannotated;

    #[test]
    fn markup_stays_text() {
        let text = "<script>a</script>\n\nx <img src=a onerror=b> [a](javascript:b) ![c](https://e.test/\"c) `<i>`\n\n```\"><b>\n<b>\n```";
        let html = markdown(text, &Unannotated).0;
        for tag in ["<script", "<img", "javascript:", "<i>", "<b>", "/\"c"] {
            assert!(!html.contains(tag), "{tag} in {html}");
        }
    }

    #[test]
    fn chinese_is_bold_beside_its_punctuation() {
        assert_eq!(markdown("**注意：**别动", &Unannotated).0, "<p><strong>注意：</strong>别动</p>\n");
        assert_eq!(markdown("2 ** 3 ** 4", &Unannotated).0, "<p>2 ** 3 ** 4</p>\n");
    }

    #[test]
    fn code_is_coloured_and_cells_are_aligned_by_class() {
        let html = markdown("| a |\n|--:|\n| 1 |\n\n```rust,no_run\nfn\n```\nfn", &Unannotated).0;
        assert!(html.contains("<td class=\"right\">1</td>"), "{html}");
        assert_eq!(html.matches("<span class=\"keyword\">fn</span>").count(), 1);
    }
}
