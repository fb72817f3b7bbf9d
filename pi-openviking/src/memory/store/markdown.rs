//! The text of a memory file: a Markdown list, with a comment under each item that holds its other fields.
//!
//! People edit these files, so an item without a comment is a memory too, and a change rewrites its own item alone.

use std::collections::HashMap;
use std::ops::Range;

use itertools::Itertools;

use super::list_items::{RawItem, split};
use crate::memory::changes::guessed_kind;
use crate::memory::edit_history::EditHistory;
use crate::memory::record::{Memory, RULE, Scope, derived_id, is_id, kind_of, tidied};

/// A memory and the bytes that it takes in its file.
#[derive(Debug)]
pub struct Item {
    pub memory: Memory,
    pub bytes: Range<usize>,
    /// It is an item of a list, and not a paragraph.
    pub is_listed: bool,
}

/// The line of an item that cannot be read, and why.
pub type Flaw = (usize, String);

/// Whether a later line of a text needs a backslash before it, so that it is not taken for a comment.
fn needs_escape(line: &str) -> bool {
    line.trim_start_matches('\\').trim_start().starts_with("<!--")
}

impl RawItem<'_> {
    fn read(&self) -> Result<Memory, String> {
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
            // An item under "Never do these" says the opposite without its heading.
            if let Some(heading) = self.heading.filter(|_| self.comment.is_none()) {
                memory.text = tidied(&format!("{heading}: {}", memory.text));
                memory.kind = guessed_kind(if memory.kind == RULE { self.text[0] } else { heading }).into();
            }
        } else if !memory.forgotten {
            memory.kind = kind_of(&memory.kind);
        }
        Ok(memory)
    }
}

/// Why none of a file can be read or rewritten, if so. Its bytes would be lost in writing it back.
pub fn unreadable(content: &str) -> Option<Flaw> {
    let flaw = |line: &str| {
        let not_unicode =
            line.contains(char::REPLACEMENT_CHARACTER).then_some("it is not Unicode; save the file as UTF-8");
        not_unicode.or(line
            .trim_end()
            .contains('\r')
            .then_some("its lines end in CR alone; save the file with LF or CRLF"))
    };
    (1..).zip(content.lines()).find_map(|(number, line)| Some((number, flaw(line)?.into())))
}

/// The memories of a file, and the items that cannot be read.
pub fn parse(content: &str) -> (Vec<Item>, Vec<Flaw>) {
    if let Some(flaw) = unreadable(content) {
        return (Vec::new(), vec![flaw]);
    }
    let (raw_items, conflicts) = split(content);
    let mut flaws =
        conflicts.into_iter().map(|line| (line, "a merge conflict is not resolved".into())).collect_vec();
    let (mut items, mut ids, mut uncommented) = (Vec::<Item>::new(), HashMap::new(), 0);
    for raw in raw_items {
        let before = items.len() - std::mem::take(&mut uncommented);
        match raw.read() {
            Err(why) => flaws.push((raw.line, why)),
            // A line that was typed between a memory and its comment would take over its id and its pin.
            Ok(memory)
                if raw.comment.is_some()
                    && items[before..].iter().any(|it| memory.was_edited_from(&it.memory.text)) =>
            {
                flaws.push((
                    raw.line,
                    "it stands between another memory and that one's comment; move it below".into(),
                ));
            }
            Ok(mut memory) => {
                uncommented = if raw.comment.is_none() { items.len() - before + 1 } else { 0 };
                // An item that was typed in has no id, and one that was copied has its model's.
                loop {
                    let uses = *ids.entry(memory.id.clone()).and_modify(|uses| *uses += 1).or_insert(1);
                    let seed = match uses {
                        _ if memory.id.is_empty() => format!(" {}", memory.text),
                        1 => break,
                        _ => format!("{} {uses} {}", memory.id, memory.text),
                    };
                    memory = Memory {
                        id: derived_id(&seed),
                        edits: EditHistory::default(),
                        server_uri: None,
                        ..memory
                    };
                }
                items.push(Item { memory, bytes: raw.bytes, is_listed: raw.is_listed });
            }
        }
    }
    (items, flaws)
}

pub fn render(memory: &Memory) -> String {
    let fields = Memory { text: String::new(), scope: Scope::default(), ..memory.clone() };
    let json = serde_json::to_string(&fields).unwrap_or_default().replace("-->", "--\\u003e");
    let json = json.replace(char::REPLACEMENT_CHARACTER, "\\ufffd");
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
    let ending = if content.contains("\r\n") { "\r\n" } else { "\n" };
    let rendered = |memory| render(memory).replace('\n', ending);
    let mut left: HashMap<_, _> = memories.iter().map(|&it| (&it.id, it)).collect();
    let (mut changed, mut copied) = (String::new(), 0);
    for Item { memory, bytes, .. } in parse(content).0 {
        if let Some(new) = left.remove(&memory.id) {
            changed.extend([&content[copied..bytes.start], &rendered(new)]);
            copied = bytes.end;
        }
    }
    changed += &content[copied..];
    if !changed.is_empty() && !changed.ends_with('\n') {
        changed += ending;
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
    fn a_heading_stays_with_its_items_and_code_is_no_list() {
        let typed = "# Title\n1. One\n2) Two\n## Never do these\n-\u{a0}Commit to main\n\n```yaml\n- run: make\n```\n";
        assert_eq!(texts(typed), ["One", "Two", "Never do these: Commit to main"]);
        assert_eq!(parse(typed).0[2].memory.kind, RULE);
    }

    #[test]
    fn what_is_ambiguous_is_named_and_left_out() {
        let mut pinned = Memory { pinned: true, ..parse("- Use pnpm").0.remove(0).memory };
        pinned.record_edits();
        let (items, flaws) = parse(&render(&pinned).replace("pnpm\n", "pnpm\n- Lunch is at noon\n"));
        assert!(items.iter().all(|it| it.memory.text == "Use pnpm") && flaws[0].1.contains("between"));
        let conflict =
            "- Kept\n  <!-- {} -->\n<<<<<<< HEAD\n- Port 80\n=======\n- Port 70\n>>>>>>> other\n- Also";
        assert_eq!((texts(conflict), parse(conflict).1.len()), (vec!["Kept".into(), "Also".into()], 1));
        for content in ["- Caf\u{fffd}\n- Tea", "- One\r- Two"] {
            assert!(texts(content).is_empty() && unreadable(content).is_some());
        }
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
