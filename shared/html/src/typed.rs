//! Renders what a person typed. Prompts hold paths, logs and code with no marks around them, which Markdown would alter.

use askama::filters::Safe;

use crate::text::Annotator;
use crate::{markdown, plain};

const FENCE: &str = "```";

/// `text` as it is, apart from its fenced code, which is highlighted.
pub fn typed(text: &str, annotator: &dyn Annotator) -> Safe<String> {
    let (mut html, mut lines) = (String::new(), text.split_inclusive('\n').peekable());
    while let Some(first) = lines.next() {
        let mut block = String::from(first);
        block.extend(std::iter::from_fn(|| lines.next_if(|line| !line.starts_with(FENCE))));
        if first.starts_with(FENCE) {
            block.extend(lines.next());
            html += &markdown(&block, annotator).0;
        } else if !block.trim().is_empty() {
            html.extend([
                "<p class=\"plain\">",
                &plain(block.trim_matches(['\r', '\n']), annotator).0,
                "</p>",
            ]);
        }
    }
    Safe(html)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_fence_is_markup() {
        let html = typed("# __init__.py\n  a*b*c\n```py\npass\n```\n\n<b>", &crate::Unannotated).0;
        let code = "<pre><code><span class=\"keyword\">pass</span>\n</code></pre>";
        assert_eq!(
            html,
            format!("<p class=\"plain\"># __init__.py\n  a*b*c</p>{code}<p class=\"plain\">&#60;b&#62;</p>")
        );
    }
}
