//! Shows a change line by line, with what was added and what was removed.

use askama::filters::Safe;
use shared::text::printable;

use crate::syntax::Syntax;
use crate::text::{Annotator, push_code};

/// Texts with more lines are shown as removed and added whole, since comparing them may take quadratic time.
const MOST_COMPARED_LINES: usize = 4000;
/// How the lines of a patch begin that name a file or a place in it.
const HEADINGS: [&str; 6] = ["@@", "diff --git ", "index ", "--- ", "+++ ", "*** "];

/// The change from `old` to `new`, which are in `language`.
pub fn diff(old: &str, new: &str, language: &str, annotator: &dyn Annotator) -> Safe<String> {
    // With a final line feed on both, the last lines compare as the others do.
    let [old, new] =
        [old, new].map(|text| printable(text).lines().flat_map(|it| [it, "\n"]).collect::<String>());
    let (mut html, syntax) = (String::new(), Syntax::named(language));
    let mut push = |tag, line: &str| push_line(&mut html, tag, line, syntax, annotator);
    let lines = old.lines().count() + new.lines().count();
    if lines > MOST_COMPARED_LINES || old == new {
        old.lines().for_each(|line| push("del", line));
        new.lines().for_each(|line| push("ins", line));
    } else {
        let patch = diffy::DiffOptions::new().set_context_len(lines).create_patch(&old, &new);
        for line in patch.hunks().iter().flat_map(diffy::Hunk::lines) {
            match line {
                diffy::Line::Context(line) => push("span", line),
                diffy::Line::Delete(line) => push("del", line),
                diffy::Line::Insert(line) => push("ins", line),
            }
        }
    }
    Safe(html)
}

/// A change that is written as a patch already.
pub fn patch(text: &str, annotator: &dyn Annotator) -> Safe<String> {
    let mut html = String::new();
    for line in printable(text).lines() {
        let (tag, line) = match line.split_at_checked(1) {
            _ if HEADINGS.iter().any(|start| line.starts_with(start)) => ("b", line),
            Some(("+", rest)) => ("ins", rest),
            Some(("-", rest)) => ("del", rest),
            Some((" ", rest)) => ("span", rest),
            _ => ("span", line),
        };
        push_line(&mut html, tag, line, None, annotator);
    }
    Safe(html)
}

fn push_line(html: &mut String, tag: &str, line: &str, syntax: Option<&Syntax>, annotator: &dyn Annotator) {
    html.extend(["<", tag, " class=\"line\">"]);
    push_code(html, line.trim_end_matches('\n'), syntax, annotator);
    html.extend(["\n</", tag, ">"]);
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Unannotated;

    #[test]
    fn only_the_changed_line_is_marked() {
        let expected =
            "<span class=\"line\">a\n</span><del class=\"line\">&#60;b\n</del><ins class=\"line\">c\n</ins>";
        assert_eq!(diff("a\r\n<b", "a\nc\n", "", &Unannotated).0, expected);
        assert_eq!(patch(" a\n-<b\n+c", &Unannotated).0, expected);
    }
}
