//! Renders a model's Markdown as HTML that has no markup of the model's own, no images and only web links.

use askama::Template;
use askama::filters::Safe;
use pulldown_cmark::{Event, HeadingLevel, Options, Parser, Tag, TagEnd, TextMergeStream};
use regex::regex;
use shared::text::printable;

/// Longer text is shown unformatted, since the parser takes some fifty times its size in memory.
const LONGEST: usize = 1 << 20;
/// Text that is nested deeper is shown unformatted, since the parser walks through every open list and quote
/// for each line.
const DEEPEST: usize = 200;

#[derive(Template)]
#[template(ext = "html", source = r#"<a href="{{ url }}" rel="noreferrer">"#)]
struct WebLink<'a> {
    url: &'a str,
}

/// Estimates how many lists and quotes a line is in: each needs a blank or a `>` before the words.
fn depth(line: &str) -> usize {
    let marks = line.bytes().take_while(|byte| b" \t>*+-.)0123456789".contains(byte));
    marks.filter(|byte| b" \t>".contains(byte)).count()
}

/// The model's words reach the HTML writer only as text events, which it escapes.
pub fn to_html(markdown: &str) -> Safe<String> {
    let (markdown, mut html) = (printable(markdown), String::new());
    if markdown.len() > LONGEST || markdown.lines().any(|line| depth(line) > DEEPEST) {
        let plain = [markup("<p class=\"plain\">"), Event::Text(markdown.into()), markup("</p>")];
        pulldown_cmark::html::push_html(&mut html, plain.into_iter());
        return Safe(html);
    }
    let parser = Parser::new_ext(&markdown, Options::ENABLE_TABLES | Options::ENABLE_STRIKETHROUGH);
    let mut in_code = false;
    let events = TextMergeStream::new(parser).flat_map(|event| match event {
        Event::Text(text) if !in_code => link_citations(&text),
        other => {
            in_code = matches!(other, Event::Start(Tag::CodeBlock(_)) | Event::Text(_));
            vec![sanitize(other)]
        }
    });
    pulldown_cmark::html::push_html(&mut html, events);
    Safe(html)
}

fn markup(html: impl Into<String>) -> Event<'static> {
    Event::InlineHtml(html.into().into())
}

fn sanitize(event: Event) -> Event {
    match event {
        Event::Html(text) | Event::InlineHtml(text) => Event::Text(text),
        Event::Start(Tag::HtmlBlock) => Event::Start(Tag::Paragraph),
        Event::End(TagEnd::HtmlBlock) => Event::End(TagEnd::Paragraph),
        // A browser would fetch an image as soon as the export is opened, so it becomes a link.
        Event::Start(Tag::Link { dest_url: url, .. } | Tag::Image { dest_url: url, .. }) => {
            let is_web = url.starts_with("https://") || url.starts_with("http://");
            markup(if is_web { WebLink { url: &url }.to_string() } else { "<a>".into() })
        }
        Event::End(TagEnd::Link | TagEnd::Image) => markup("</a>"),
        // An entry's headings rank below those of the export.
        Event::Start(Tag::Heading { .. }) => markup("<h4>"),
        Event::End(TagEnd::Heading(_)) => Event::End(TagEnd::Heading(HeadingLevel::H4)),
        Event::SoftBreak => Event::HardBreak,
        other => other,
    }
}

/// `text` with each citation, such as `[0003]`, as a link to that entry.
fn link_citations(text: &str) -> Vec<Event<'static>> {
    let (mut events, mut done) = (Vec::new(), 0);
    for citation in regex!(r"\[[0-9]{4,6}\]").find_iter(text) {
        let id = citation.as_str().trim_matches(['[', ']']);
        events.push(Event::Text(text[done..citation.start()].to_owned().into()));
        events.push(markup(format!("<a href=\"#entry-{id}\">[{id}]</a>")));
        done = citation.end();
    }
    events.push(Event::Text(text[done..].to_owned().into()));
    events
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn markup_stays_text() {
        let html = to_html(
            "<script>a</script>\n\nx <img src=a onerror=b> [a](javascript:b) ![c](https://e.test/\"c) `<i>`\n\n```\"><b>\n<b>[0001]\n```",
        ).0;
        for tag in ["<script", "<img", "javascript:", "<i>", "<b>", "/\"c", "#entry"] {
            assert!(!html.contains(tag), "{tag} in {html}");
        }
        assert_eq!(
            to_html("**a** [0003]").0,
            "<p><strong>a</strong> <a href=\"#entry-0003\">[0003]</a></p>\n"
        );
    }
}
