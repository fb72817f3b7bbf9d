//! Secrets in a table's column: CSV, Markdown, what database clients print, and SQL's `INSERT`.

use super::randomness;
use super::scan::{self, line_after, line_before, span_of};
use super::secret_names::Secrecy;
use super::value::SecretSpans;

/// Adds the cells below `name`, if that is the heading of a column.
pub(super) fn column(found: &mut SecretSpans, name: &str, secrecy: Secrecy) {
    let text = found.text;
    let span = span_of(text, name);
    if found.table_rows.contains(&span.start) {
        return;
    }
    let (before, after) = (line_before(text, span.start), line_after(text, span.end));
    if let Some((_, columns)) =
        before.split_once('(').filter(|split| split.0.to_uppercase().contains("INSERT INTO"))
    {
        return inserted(found, span.end, columns.matches(',').count(), secrecy);
    }
    let next = after.trim_start_matches([' ', '"']).chars().next();
    let last = || before.chars().rfind(|c| ",|│\t".contains(*c));
    let Some(separator) = next.or_else(last).filter(|c| ",|│\t".contains(*c)) else { return };
    let headings = || before.split(separator).chain(after.split(separator));
    // A list in code has brackets, dots or a comma at its end.
    let is_heading = |cell: &str| {
        cell.chars().all(|c| c.is_alphanumeric() || " _-\"".contains(c)) && !randomness::has_non_word(cell)
    };
    let is_whole_line = text[span.end + after.len()..].starts_with(['\n', '\r']);
    if !is_whole_line
        || !headings().all(is_heading)
        || (separator == ',' && (after.ends_with(',') || before.starts_with(' ')))
    {
        return;
    }
    let (index, width) = (before.matches(separator).count(), headings().count() - 1);
    let is_rule = |line: &&str| line.chars().all(|c| !c.is_alphanumeric());
    let rows = text[span.end..].lines().skip(1).take_while(|line| !line.trim().is_empty());
    for row in rows.filter(|line| !is_rule(line)).take_while(|row| row.split(separator).count() == width) {
        found.table_rows = span.end + after.len()..span_of(text, row).end;
        let cell = row.split(separator).nth(index).unwrap_or_default();
        found.check(cell.trim().trim_matches(['"', '`']), secrecy);
    }
}

/// Adds value number `index` of each row in the `VALUES` that follow `from`.
fn inserted(found: &mut SecretSpans, from: usize, index: usize, secrecy: Secrecy) {
    let text = found.text;
    let head = scan::ahead(text, from, scan::REACH).to_ascii_uppercase();
    let Some(mut at) = head.find("VALUES").map(|length| from + length) else { return };
    let (end, mut depth, mut column) = (text.floor_char_boundary(at + scan::LONGEST_VALUE), 0, 0);
    while at < end && text.as_bytes()[at] != b';' {
        if let Some(literal) =
            (text.as_bytes()[at] == b'\'').then(|| scan::literal(text, at, false)).flatten()
        {
            if column == index && depth > 0 {
                found.check(literal.inside, secrecy);
            }
            at = literal.end;
            continue;
        }
        match text.as_bytes()[at] {
            b'(' => (depth, column) = (depth + 1, if depth == 0 { 0 } else { column }),
            b')' => depth -= 1,
            b',' if depth == 1 => column += 1,
            // The next statement has begun.
            b'I' | b'i' if depth == 0 => return,
            _ => {}
        }
        at += 1;
    }
}
