//! Writes a change with numbered lines for the seats, and reads those lines back.

use std::borrow::Cow;

use itertools::Itertools;
use shared::{invisible, text};

use super::diff::{DiffLine, FileChange};

const FILE: &str = "=== ";
/// Stands between two hunks.
pub const GAP: &str = "   ...\n";
/// A longer line, as of minified code, is shown in pieces under one number, so that a part can end within it.
const LONGEST_LINE: usize = 500;

/// `text` with its control codes and invisible characters spelled out, since a change can hide behind them.
pub fn visible(text: &str) -> Cow<'_, str> {
    if text.is_ascii() && !text.contains(|c: char| c.is_control() && c != '\t') {
        return text.into();
    }
    let mut hidden = invisible::runs(text).peekable();
    let mut shown = String::new();
    for (at, c) in text.char_indices() {
        while hidden.next_if(|run| run.end <= at).is_some() {}
        if hidden.peek().is_some_and(|run| run.contains(&at))
            || text::is_control_code(c)
            || "\n\u{2028}\u{2029}".contains(c)
        {
            shown.extend(c.escape_unicode());
        } else {
            shown.push(c);
        }
    }
    shown.into()
}

/// A file's name on one line, and what happened to it on the next.
pub fn heading(file: &FileChange) -> String {
    let renamed = file.old_path.iter().map(|old| format!("was {}", visible(old)));
    let notes = file.notes.iter().cloned().chain(renamed).join(", ");
    let notes = if notes.is_empty() { notes } else { format!("({notes})\n") };
    format!("{FILE}{}\n{notes}", visible(&file.path))
}

/// A removed line shows no number, so that every number is one of the new file.
pub fn lines(line: &DiffLine) -> Vec<String> {
    let number = if line.sign == '-' { String::new() } else { line.number.to_string() };
    let whole = visible(&line.text);
    let mut rest = Some(&*whole);
    let pieces = std::iter::from_fn(|| {
        let (piece, after) = rest?.split_at(text::head(rest?, LONGEST_LINE).len());
        rest = Some(after).filter(|after| !after.is_empty());
        Some(piece)
    });
    pieces.map(|piece| format!("{number:>4} {} {piece}\n", line.sign)).collect()
}

pub fn files(listing: &str) -> impl Iterator<Item = &str> {
    listing.lines().filter_map(|line| line.strip_prefix(FILE))
}

/// The lines that `listing` shows of `file`. A removed line takes the number of the line that follows it.
pub fn read(listing: &str, file: &str) -> Vec<DiffLine> {
    let (mut is_wanted, mut lines) = (false, Vec::new());
    for line in listing.lines() {
        if let Some(name) = line.strip_prefix(FILE) {
            is_wanted = name == file;
        } else if is_wanted && let Some(found) = regex::regex!(r"^ *([0-9]+ [+ ]|    -) (.*)").captures(line)
        {
            let (number, sign) = found[1].split_at(found[1].len() - 1);
            let sign = sign.chars().next().unwrap_or(' ');
            lines.push(DiffLine { sign, number: number.trim().parse().unwrap_or(0), text: found[2].into() });
        }
    }
    let mut following = lines.iter().map(|line| line.number).max().unwrap_or(0).max(1);
    for line in lines.iter_mut().rev() {
        if line.sign == '-' { line.number = following } else { following = line.number }
    }
    lines
}
