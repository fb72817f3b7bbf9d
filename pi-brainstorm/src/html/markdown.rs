//! A model's Markdown as HTML that can only be text: no markup of its own, no images, no odd links.

use pulldown_cmark::{Event, HeadingLevel, Options, Parser, Tag, TagEnd, TextMergeStream};
use regex::regex;
use shared::text::printable;

/// The parser takes some fifty times a text's size in memory. No model's reply is longer than this.
const LONGEST: usize = 1 << 20;
/// The parser walks through every open list and quote for each line of a paragraph inside them.
const DEEPEST: usize = 200;

/// About how many lists and quotes a line can be in: each takes a blank or a `>` before its words.
fn depth(line: &str) -> usize {
    let marks = line.bytes().take_while(|byte| b" \t>*+-.)0123456789".contains(byte));
    marks.filter(|byte| b" \t>".contains(byte)).count()
}

pub fn escape(text: &str) -> String {
    printable(text).replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace('"', "&quot;")
}

pub fn prose(markdown: &str) -> String {
    let markdown = printable(markdown);
    if markdown.len() > LONGEST || markdown.lines().any(|line| depth(line) > DEEPEST) {
        return format!("<p class=\"plain\">{}</p>", escape(&markdown));
    }
    let parser = Parser::new_ext(&markdown, Options::ENABLE_TABLES | Options::ENABLE_STRIKETHROUGH);
    let mut in_code = false;
    let events = TextMergeStream::new(parser).map(|event| match event {
        Event::Html(text) | Event::InlineHtml(text) => Event::Text(text),
        Event::Start(Tag::HtmlBlock) => Event::Start(Tag::Paragraph),
        Event::End(TagEnd::HtmlBlock) => Event::End(TagEnd::Paragraph),
        // An image would be fetched on opening the page, and so becomes a link.
        Event::Start(Tag::Link { dest_url, .. } | Tag::Image { dest_url, .. }) => {
            let is_web = dest_url.starts_with("https://") || dest_url.starts_with("http://");
            let target = if is_web {
                format!(" href=\"{}\" rel=\"noreferrer\"", escape(&dest_url))
            } else {
                String::new()
            };
            Event::InlineHtml(format!("<a{target}>").into())
        }
        Event::End(TagEnd::Link | TagEnd::Image) => Event::InlineHtml("</a>".into()),
        // The page's own headings stay above any in an entry.
        Event::Start(Tag::Heading { .. }) => Event::Html("<h4>".into()),
        Event::End(TagEnd::Heading(_)) => Event::End(TagEnd::Heading(HeadingLevel::H4)),
        Event::SoftBreak => Event::HardBreak,
        Event::Text(text) if !in_code => Event::InlineHtml(
            regex!(r"\[([0-9]{4,6})\]")
                .replace_all(&escape(&text), "<a href=\"#entry-$1\">[$1]</a>")
                .into_owned()
                .into(),
        ),
        other => {
            in_code = matches!(other, Event::Start(Tag::CodeBlock(_)))
                || (in_code && matches!(other, Event::Text(_)));
            other
        }
    });
    let mut html = String::new();
    pulldown_cmark::html::push_html(&mut html, events);
    html
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn markup_stays_text() {
        let html = prose(
            "<script>a</script>\n\nx <img src=a onerror=b> [a](javascript:b) ![c](https://e.test/\"c) `<i>`\n\n```\"><b>\n<b>[0001]\n```",
        );
        for tag in ["<script", "<img", "javascript:", "<i>", "<b>", "/\"c", "#entry"] {
            assert!(!html.contains(tag), "{tag} in {html}");
        }
        assert_eq!(prose("**a** [0003]"), "<p><strong>a</strong> <a href=\"#entry-0003\">[0003]</a></p>\n");
    }
}
