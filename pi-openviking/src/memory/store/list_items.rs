//! Splits the text of a Markdown file into its list items and paragraphs, each with the comment below it.

use std::ops::Range;

#[derive(Default)]
pub struct RawItem<'t> {
    /// The number of its first line.
    pub line: usize,
    pub bytes: Range<usize>,
    /// Its lines without the bullet and the indent.
    pub text: Vec<&'t str>,
    /// What follows `<!--`, if that is a JSON object.
    pub comment: Option<&'t str>,
    /// The heading above it, unless that is the file's title.
    pub heading: Option<&'t str>,
    pub is_listed: bool,
}

/// The rest of a line that begins with a bullet or a number.
fn after_bullet(line: &str) -> Option<&str> {
    let unnumbered = line.trim_start_matches(|c: char| c.is_ascii_digit());
    let marks: &[char] = if unnumbered.len() < line.len() { &['.', ')'] } else { &['-', '*', '+'] };
    unnumbered.strip_prefix(marks)?.strip_prefix(char::is_whitespace)
}

/// The items, and the line of each merge conflict. What is in a conflict or a block of code is no item.
pub fn split(content: &str) -> (Vec<RawItem<'_>>, Vec<usize>) {
    let (mut items, mut conflicts) = (Vec::<RawItem>::new(), Vec::new());
    let (mut offset, mut is_open, mut heading, mut skipped_until) = (0, false, None, None);
    for (number, whole) in (1..).zip(content.split_inclusive('\n')) {
        let (line, bytes) = (whole.trim_end(), offset..offset + whole.len());
        let (bare, new) = (line.trim_start(), RawItem { line: number, bytes, heading, ..RawItem::default() });
        let (is_indented, was_open) = (bare.len() < line.len(), std::mem::take(&mut is_open));
        let open = items.last_mut().filter(|_| was_open);
        offset += whole.len();
        if let Some(end) = skipped_until {
            skipped_until = Some(end).filter(|&end| !line.starts_with(end));
        } else if line.starts_with("<<<<<<<") {
            // The two sides may differ only in the comment of the item above.
            items.pop_if(|_| was_open);
            conflicts.push(number);
            skipped_until = Some(">>>>>>>");
        } else if line.starts_with("```") && content[offset..].contains("\n```") {
            skipped_until = Some("```");
        } else if let Some(comment) = bare.strip_prefix("<!--").map(str::trim_start) {
            match open.filter(|_| is_indented || !comment.contains("\"forgotten\"")) {
                // Any other comment is the user's own note.
                _ if !comment.starts_with('{') => is_open = was_open,
                Some(item) => (item.comment, item.bytes.end) = (Some(comment), offset),
                None => items.push(RawItem { comment: Some(comment), ..new }),
            }
        } else if line.starts_with('#') {
            let is_title = items.is_empty() && heading.is_none() && !line.starts_with("##");
            heading = Some(line.trim_matches(['#', ' ', ':'])).filter(|text| !is_title && !text.is_empty());
        } else if line.is_empty() {
            is_open = open.map(|item| item.text.push("")).is_some();
        } else if line != "---" {
            let first = after_bullet(line);
            let goes_on = |item: &&mut RawItem| is_indented || item.text.last() != Some(&"");
            if let Some(item) = open.filter(goes_on).filter(|_| first.is_none()) {
                item.text.push(line.strip_prefix("  ").unwrap_or(bare));
                item.bytes.end = offset;
            } else {
                let first = first.or_else(|| after_bullet(bare));
                items.push(RawItem { text: vec![first.unwrap_or(bare)], is_listed: first.is_some(), ..new });
            }
            is_open = true;
        }
    }
    (items, conflicts)
}
