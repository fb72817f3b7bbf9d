//! Parses `index.jsonl` and the entry files that its rows describe.

use std::collections::HashSet;

use anyhow::Result;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use shared::folder::Folder;

use super::names::slug;

/// One line of the index. The original can give two rows the same id, so `path` is the key.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct IndexRow {
    pub id: String,
    pub speaker: String,
    pub phase: String,
    #[serde(default)]
    pub title: Option<String>,
    #[serde(default)]
    pub summary: String,
    pub path: String,
    #[serde(default)]
    pub timestamp: String,
    #[serde(flatten)]
    pub other: Map<String, Value>,
}

/// The file name in `path`, if that is a Markdown file directly in `entries/`.
pub fn entry_file(path: &str) -> Option<&str> {
    let name = path.strip_prefix("entries")?.strip_prefix(['/', '\\'])?;
    (name.strip_suffix(".md").is_some() && !name.contains(['/', '\\', ':'])).then_some(name)
}

/// The text of an entry's file, or `None` if it is missing or blank. Even an entry without a body has a
/// heading.
pub(super) fn entry_text(entries: &Folder, name: &str) -> Result<Option<String>> {
    Ok(entries.read(name)?.filter(|text| text.contains(|c: char| c != '\0' && !c.is_whitespace())))
}

/// The number that an entry file's name begins with.
pub fn file_number(name: &str) -> Option<u64> {
    name.strip_suffix(".md")?.split_once('-')?.0.parse::<u32>().ok().map(u64::from)
}

/// The file name for an entry. It is truncated, since two long Chinese slugs would exceed the limit of 255
/// bytes.
pub fn file_name(id: &str, speaker: &str, phase: &str) -> String {
    let stem = format!("{id}-{}-{}", slug(speaker), slug(phase));
    format!("{}.md", &stem[..stem.floor_char_boundary(252)])
}

impl IndexRow {
    pub fn parse(line: &str) -> Option<Self> {
        serde_json::from_str(line).ok()
    }

    pub fn to_line(&self) -> String {
        serde_json::to_string(self).expect("strings serialize") + "\n"
    }

    /// The title, or else the summary.
    pub fn headline(&self) -> &str {
        self.title.as_deref().filter(|title| !title.is_empty()).unwrap_or(&self.summary)
    }

    /// What an entry's file begins with.
    pub fn heading(&self) -> String {
        format!("# {} ({}): {}\n\n", self.speaker, self.phase, self.headline())
    }

    /// This row's file without its heading, or `None` if the file is lost.
    pub(super) fn body(&self, entries: &Folder) -> Result<Option<String>> {
        let Some(name) = entry_file(&self.path) else { return Ok(None) };
        let Some(file) = entry_text(entries, name)? else { return Ok(None) };
        let after_first_line = || {
            let rest = file.strip_prefix("# ")?.split_once('\n')?.1;
            Some(rest.strip_prefix("\r\n").or_else(|| rest.strip_prefix('\n')).unwrap_or(rest))
        };
        Ok(Some(file.strip_prefix(&self.heading()).or_else(after_first_line).unwrap_or(&file).into()))
    }

    /// Rebuilds a missing row from its file's heading. Speakers and phases may hold brackets, so the heading
    /// can be parsed in several ways; the one that gives the file's name wins.
    pub fn recover(name: &str, file: &str, timestamp: String) -> Self {
        let id = name.split('-').next().unwrap_or_default();
        let heading = shared::text::head(file.lines().next().unwrap_or_default(), 2500);
        let heading = heading.strip_prefix("# ").unwrap_or_default();
        let mut parses = heading.match_indices(" (").take(8).flat_map(|(open, _)| {
            let rest = &heading[open + 2..];
            rest.match_indices("): ")
                .take(8)
                .map(move |(close, _)| (&heading[..open], &rest[..close], &rest[close + 3..]))
        });
        let exact = parses.clone().find(|(speaker, phase, _)| file_name(id, speaker, phase) == name);
        let (speaker, phase, summary) =
            exact.or_else(|| parses.next()).unwrap_or(("unknown", "unknown", name));
        Self {
            id: id.into(),
            speaker: speaker.into(),
            phase: phase.into(),
            summary: summary.into(),
            path: format!("entries/{name}"),
            timestamp,
            ..Self::default()
        }
    }
}

/// The readable rows of an index.
#[derive(Debug, Default)]
pub struct EntryIndex {
    /// Oldest first.
    pub rows: Vec<IndexRow>,
    /// Lines that are torn, or that repeat a path.
    pub damaged: usize,
    /// The number of all entries, including those beyond the limit.
    pub total: usize,
}

impl EntryIndex {
    /// The newest `limit` rows of `text`. Older lines are counted but not parsed.
    pub fn parse(text: &str, limit: usize) -> Self {
        let mut index = Self::default();
        let mut seen = HashSet::new();
        let mut lines = text.lines().rev().filter(|line| !line.trim().is_empty());
        while index.rows.len() < limit
            && let Some(line) = lines.next()
        {
            match IndexRow::parse(line).filter(|row| seen.insert(row.path.clone())) {
                Some(row) => index.rows.push(row),
                None => index.damaged += 1,
            }
        }
        index.rows.reverse();
        index.total = index.rows.len() + lines.count();
        index
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_heading_with_brackets_is_read_by_its_file_name() {
        let row = IndexRow::recover(
            "0007-gpt_fast-round_2_late.md",
            "# GPT (fast) (Round 2 (late)): a (b): c\n\nx",
            String::new(),
        );
        assert_eq!(
            [row.id, row.speaker, row.phase, row.summary],
            ["0007", "GPT (fast)", "Round 2 (late)", "a (b): c"]
        );
    }

    #[test]
    fn only_markdown_files_directly_in_entries_are_entries() {
        assert_eq!(entry_file("entries\\0001-a-b.md"), Some("0001-a-b.md"));
        for path in
            ["manifest.json", "blackboard.md", "entries/../blackboard.md", "entries/", "/entries/a.md"]
        {
            assert_eq!(entry_file(path), None, "{path}");
        }
        assert!(file_name("0001", &"缓".repeat(60), &"存".repeat(60)).len() <= 255);
    }
}
