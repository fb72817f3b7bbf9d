//! The text of a memory file: a Markdown list, with a comment under each item that holds its other fields.
//!
//! People edit these files, so an item without a comment is a memory too, and a change rewrites its own item alone.

use std::collections::HashSet;
use std::ops::Range;

use itertools::Itertools;

use crate::memory::changes::guessed_kind;
use crate::memory::edit_history::EditHistory;
use crate::memory::record::{Memory, Scope, derived_id, is_id, kind_of, tidied};

const BULLETS: [&str; 3] = ["- ", "* ", "+ "];
const CONFLICT_MARKERS: [&str; 4] = ["<<<<<<<", "|||||||", "=======", ">>>>>>>"];

/// A memory and the bytes that it takes in its file.
#[derive(Debug)]
pub struct Item {
    pub memory: Memory,
    pub bytes: Range<usize>,
}

/// The line of an item that cannot be read, and why.
pub type Flaw = (usize, String);

#[derive(Default)]
struct RawItem<'t> {
    line: usize,
    bytes: Range<usize>,
    text: Vec<&'t str>,
    comment: Option<&'t str>,
    is_in_conflict: bool,
}

fn split(content: &str) -> Vec<RawItem<'_>> {
    let (mut items, mut offset, mut is_open) = (Vec::<RawItem>::new(), 0, false);
    for (index, whole) in content.split_inclusive('\n').enumerate() {
        let (line, bytes) = (whole.trim_end(), offset..offset + whole.len());
        let (bare, new) = (line.trim_start(), RawItem { line: index + 1, bytes, ..RawItem::default() });
        let (is_indented, open) = (bare.len() < line.len(), items.last_mut().filter(|_| is_open));
        offset += whole.len();
        if let Some(comment) = bare.strip_prefix("<!--").map(str::trim_start) {
            // Any other comment is the user's own note.
            if comment.starts_with('{') {
                match open.filter(|_| is_indented || !comment.contains("\"forgotten\"")) {
                    Some(item) => (item.comment, item.bytes.end) = (Some(comment), offset),
                    None => items.push(RawItem { comment: Some(comment), ..new }),
                }
                is_open = false;
            }
        } else if CONFLICT_MARKERS.iter().any(|marker| line.starts_with(marker)) {
            match open {
                Some(item) => item.is_in_conflict = true,
                None => items.push(RawItem { is_in_conflict: true, ..new }),
            }
            is_open = false;
        } else if line.starts_with('#') || line == "---" {
            is_open = false;
        } else if line.is_empty() {
            if let Some(item) = open {
                item.text.push("");
            }
        } else {
            let first = BULLETS.iter().find_map(|bullet| line.strip_prefix(bullet));
            let goes_on = |item: &&mut RawItem| is_indented || item.text.last() != Some(&"");
            match open.filter(goes_on).filter(|_| first.is_none()) {
                Some(item) => {
                    item.text.push(line.strip_prefix("  ").unwrap_or(bare));
                    item.bytes.end = offset;
                }
                None => items.push(RawItem { text: vec![first.unwrap_or(bare)], ..new }),
            }
            is_open = true;
        }
    }
    items
}

/// Whether a later line of a text needs a backslash before it, so that it is not taken for a comment.
fn needs_escape(line: &str) -> bool {
    line.trim_start_matches('\\').trim_start().starts_with("<!--")
}

impl RawItem<'_> {
    fn read(&self) -> Result<Memory, String> {
        if self.is_in_conflict {
            return Err("a merge conflict is not resolved".into());
        }
        let fields = self.comment.map_or("{}", |comment| comment.trim_end_matches("-->"));
        let mut memory: Memory = serde_json::from_str(fields).map_err(|error| {
            let cause = error.to_string();
            let cause = cause.split(", expected one of").next().unwrap_or_default();
            format!("its comment cannot be read: {}", cause.replace(" at line 1", " at"))
        })?;
        let unescaped = self.text.iter().enumerate().map(|(at, line)| {
            line.strip_prefix('\\').filter(|_| at > 0 && needs_escape(line)).unwrap_or(line)
        });
        memory.text = tidied(&{ unescaped }.join("\n"));
        if memory.text.is_empty() && !memory.forgotten {
            return Err("a comment has no memory above it; delete the comment too".into());
        } else if !memory.id.is_empty() && !is_id(&memory.id) {
            return Err("its `id` is not ten hex digits; delete the key to get a new one".into());
        }
        if !memory.forgotten && memory.kind.is_empty() {
            memory.kind = guessed_kind(&memory.text).into();
        } else if !memory.forgotten {
            memory.kind = kind_of(&memory.kind);
        }
        Ok(memory)
    }
}

/// The memories of a file, and the items that cannot be read.
pub fn parse(content: &str) -> (Vec<Item>, Vec<Flaw>) {
    let (mut items, mut flaws, mut ids) = (Vec::new(), Vec::new(), HashSet::new());
    for raw in split(content) {
        match raw.read() {
            Err(why) => flaws.push((raw.line, why)),
            Ok(mut memory) => {
                // An item that was typed in has no id, and one that was copied has its model's.
                while memory.id.is_empty() || !ids.insert(memory.id.clone()) {
                    let id = derived_id(&format!("{} {}", memory.id, memory.text));
                    memory = Memory { id, edits: EditHistory::default(), server_uri: None, ..memory };
                }
                items.push(Item { memory, bytes: raw.bytes });
            }
        }
    }
    (items, flaws)
}

pub fn render(memory: &Memory) -> String {
    let fields = Memory { text: String::new(), scope: Scope::default(), ..memory.clone() };
    let json = serde_json::to_string(&fields).unwrap_or_default().replace("-->", "--\\u003e");
    let mut lines = memory.text.lines();
    let Some(first) = lines.next() else { return format!("<!-- {json} -->\n") };
    let indented = |line: &str| match line {
        "" => "\n".into(),
        _ if needs_escape(line) => format!("  \\{line}\n"),
        _ => format!("  {line}\n"),
    };
    format!("- {first}\n{}  <!-- {json} -->\n", lines.map(indented).collect::<String>())
}

/// `content` with each of `memories` in the place of the item that has its id, or else at the end.
pub fn with_changes(content: &str, memories: &[&Memory]) -> String {
    let rendered =
        |memory| if content.contains("\r\n") { render(memory).replace('\n', "\r\n") } else { render(memory) };
    let mut left: std::collections::HashMap<_, _> = memories.iter().map(|&it| (&it.id, it)).collect();
    let (mut changed, mut copied) = (String::new(), 0);
    for Item { memory, bytes } in parse(content).0 {
        if let Some(new) = left.remove(&memory.id) {
            changed.extend([&content[copied..bytes.start], &rendered(new)]);
            copied = bytes.end;
        }
    }
    changed += &content[copied..];
    if !changed.is_empty() && !changed.ends_with('\n') {
        changed.push('\n');
    }
    changed.extend(memories.iter().filter_map(|it| left.remove(&it.id)).map(rendered));
    changed
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn texts(content: &str) -> Vec<String> {
        parse(content).0.into_iter().map(|item| item.memory.text).collect()
    }

    #[test]
    fn what_a_person_types_is_read_and_kept() {
        let typed =
            "# Notes\r\n\r\n* Use pnpm\r\n- A line that was\r\nwrapped\r\n\r\nNo bullet\r\n<!-- mine -->";
        assert_eq!(texts(typed), ["Use pnpm", "A line that was\nwrapped", "No bullet"]);
        let first = Memory { pinned: true, ..parse(typed).0.remove(0).memory };
        let changed = with_changes(typed, &[&first]);
        assert!(changed.starts_with("# Notes\r\n\r\n- Use pnpm\r\n  <!-- {") && changed.contains("mine"));
        assert_eq!((texts(&changed), &parse(&changed).0[0].memory), (texts(typed), &first));
    }

    #[test]
    fn a_copied_item_is_a_new_memory_and_a_damaged_one_is_named() {
        let item = "- One\n  <!-- {\"id\":\"0123456789\"} -->\n";
        let ids = parse(&format!("{item}{}", item.replace("One", "Two"))).0;
        assert!(ids[0].memory.id == "0123456789" && ids[1].memory.id != "0123456789");
        for (content, cause) in [
            (item.replace("\"id\"", "\"Retired\""), "unknown field `Retired`"),
            (item.replace("One\n", "One\n<<<<<<< HEAD\n"), "merge conflict"),
            (item.replace("- One", ""), "no memory above"),
        ] {
            let (items, flaws) = parse(&content);
            assert!(items.is_empty() && flaws[0].1.contains(cause), "{flaws:?}");
            assert!(with_changes(&content, &[&ids[1].memory]).starts_with(&content));
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]
        #[test]
        fn any_text_is_read_back(text in r"(a|潮|- |# | |\t|\n|\r\n|\\|<!--|\{|-->|=======|---){0,12}") {
            let text = tidied(&text);
            prop_assume!(!text.is_empty());
            let (id, kind, quote) = ("0123456789".into(), "fact".into(), text.clone());
            let memory = Memory { id, text, kind, quote, ..Memory::default() };
            let gone = Memory { id: "aaaaaaaaaa".into(), ..memory.tombstone() };
            let (items, flaws) = parse(&with_changes("- typed", &[&gone, &memory]));
            prop_assert_eq!((items.len(), flaws.len()), (3, 0));
            prop_assert_eq!((&items[1].memory, &items[2].memory), (&gone, &memory));
        }
    }
}
