//! Escapes text, and wraps its links, marks and syntax colours in tags.

use std::fmt::Write;
use std::ops::Range;

use askama::filters::{Html, Safe, escape};
use shared::text::printable;

use crate::syntax::Syntax;

pub struct Link {
    pub bytes: Range<usize>,
    pub href: String,
}

/// What a page adds to a text. Each list is in order, and its ranges do not overlap.
pub trait Annotator {
    fn links(&self, _text: &str) -> Vec<Link> {
        Vec::new()
    }

    /// The byte ranges that match a search.
    fn marks(&self, _text: &str) -> Vec<Range<usize>> {
        Vec::new()
    }
}

pub struct Unannotated;

impl Annotator for Unannotated {}

/// Text that has no formatting.
pub fn plain(text: &str, annotator: &dyn Annotator) -> Safe<String> {
    code(text, "", annotator)
}

/// Highlighted code, without a tag around it. `language` is its name, or the path of its file.
pub fn code(text: &str, language: &str, annotator: &dyn Annotator) -> Safe<String> {
    let mut html = String::new();
    push_code(&mut html, &printable(text), Syntax::named(language), annotator);
    Safe(html)
}

pub(crate) fn escaped(text: &str) -> impl std::fmt::Display {
    let Ok(escaped) = escape(text, Html);
    escaped
}

/// A stretch of text, and the tags before and after it.
type Wrapped = (Range<usize>, String, &'static str);

pub(crate) fn push_code(html: &mut String, text: &str, syntax: Option<&Syntax>, annotator: &dyn Annotator) {
    let link = |Link { bytes, href }| (bytes, format!("<a href=\"{}\">", escaped(&href)), "</a>");
    let token = |(bytes, class)| (bytes, format!("<span class=\"{class}\">"), "</span>");
    let layers: [Vec<Wrapped>; 3] = [
        annotator.links(text).into_iter().map(link).collect(),
        syntax.iter().flat_map(|syntax| syntax.tokens(text)).map(token).collect(),
        annotator.marks(text).into_iter().map(|bytes| (bytes, "<mark>".into(), "</mark>")).collect(),
    ];
    push_layers(html, text, 0..text.len(), &layers);
}

/// Nests each layer's tags inside those of the layer before. A stretch that crosses an outer one is split there.
fn push_layers(html: &mut String, text: &str, bytes: Range<usize>, layers: &[Vec<Wrapped>]) {
    let Some((outer, inner)) = layers.split_first() else {
        let _ = write!(html, "{}", escaped(&text[bytes]));
        return;
    };
    let mut done = bytes.start;
    let from = &outer[outer.partition_point(|it| it.0.end <= bytes.start)..];
    for (stretch, opening, closing) in from.iter().take_while(|it| it.0.start.max(bytes.start) < bytes.end) {
        let stretch = stretch.start.max(done)..stretch.end.min(bytes.end);
        push_layers(html, text, done..stretch.start, inner);
        done = stretch.end;
        html.push_str(opening);
        push_layers(html, text, stretch, inner);
        html.push_str(closing);
    }
    push_layers(html, text, done..bytes.end, inner);
}

#[cfg(test)]
mod tests {
    use super::*;

    struct Fixed;

    impl Annotator for Fixed {
        fn links(&self, _: &str) -> Vec<Link> {
            vec![Link { bytes: 0..1, href: "a\"b".into() }]
        }

        fn marks(&self, _: &str) -> Vec<Range<usize>> {
            vec![2..5, 6..7]
        }
    }

    #[test]
    fn a_mark_that_crosses_a_token_is_split() {
        let expected = "<a href=\"a&#34;b\">x</a> <mark>&#60;</mark><span class=\"string\"><mark>&#39;a</mark>b<mark>&#39;</mark></span>";
        assert_eq!(code("x <'ab'", "py", &Fixed).0, expected);
    }
}
