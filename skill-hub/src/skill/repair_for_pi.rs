//! Whether Pi would load a skill file, and the smallest rewrite after which it would.
//!
//! Pi's YAML parser is stricter than ours about indentation, tabs and comments. Whatever the two
//! might read differently is rewritten as JSON, which every YAML parser reads the same way.

use serde_yaml::Value;

use super::{Skill, frontmatter};

/// Why Pi would drop the file that holds `text`, a skill that we can read.
pub fn pi_would_drop(text: &str) -> Option<&'static str> {
    let (yaml, _) = frontmatter::split(text).ok()?;
    if !text.starts_with("---") {
        return Some("something stands before the frontmatter");
    }
    if has_many_aliases(yaml) {
        return Some("the frontmatter has too many aliases");
    }
    let fields = frontmatter::strict(yaml).filter(|_| frontmatter::blocks(yaml).into_iter().all(is_indented));
    let Some(fields) = fields else { return Some("the frontmatter is not valid YAML") };
    (!fields.get("description").is_some_and(Value::is_string))
        .then_some("`description` is not a plain text value")
}

/// Pi's parser gives up once aliases repeat a value 100 times, which a dozen of them can do.
fn has_many_aliases(yaml: &str) -> bool {
    let count = |sign: char| {
        let starts_a_name = |&(at, _): &(usize, &str)| {
            yaml[at + 1..].starts_with(|c: char| c.is_ascii_alphanumeric() || "_-".contains(c))
                && !yaml[..at].ends_with(|c: char| c.is_alphanumeric() || c == sign)
        };
        yaml.match_indices(sign).filter(starts_a_name).count()
    };
    count('&') > 0 && count('*') > 10
}

/// `text` with frontmatter that Pi loads, or `None` if it has that already.
pub fn repaired(text: &str, skill: &Skill) -> Option<String> {
    let (yaml, body) = frontmatter::split(text).ok()?;
    let blocks = frontmatter::blocks(yaml);
    let fields = frontmatter::parse(yaml);
    let name_is_read = super::field(&fields, "name").is_none()
        || fields.get("name").and_then(Value::as_str).map(str::trim) == Some(&skill.name);
    if pi_would_drop(text).is_none() && name_is_read && blocks.iter().all(|block| is_portable(block)) {
        return None;
    }
    let mut kept: foldhash::HashMap<Value, (Value, &str)> = foldhash::HashMap::default();
    let is_aliased = has_many_aliases(yaml);
    // A block must start with a plain key to stay as written. A first block that is indented or in braces
    // would not be valid YAML beside the others.
    let can_stay = |block: &&str| {
        frontmatter::key_of(block).is_some()
            && is_indented(block)
            && is_portable(block)
            && !(is_aliased && block.contains('*'))
    };
    for block in blocks.into_iter().filter(can_stay) {
        if let Some(one) = frontmatter::strict(block).filter(|one| one.len() == 1) {
            kept.extend(one.into_iter().map(|(key, value)| (key, (value, block))));
        }
    }
    let mut out = String::from("---\n");
    let mut written = foldhash::HashSet::default();
    for (key, value) in &fields {
        let (key, value) = match super::prose(key) {
            key if key.eq_ignore_ascii_case("name") => ("name".into(), skill.name.as_str().into()),
            key if key.eq_ignore_ascii_case("description") => {
                ("description".into(), skill.description.as_str().into())
            }
            key => (key, value.clone()),
        };
        if !written.insert(key.clone()) {
            continue;
        }
        let same = |old: &Value| *old == value || old.as_str().is_some_and(|old| value == old.trim());
        match kept.get(&key.as_str().into()).filter(|(old, _)| same(old)) {
            Some((_, block)) => out += block,
            None if frontmatter::key_of(&format!("{key}: ")).is_some_and(|(bare, _)| bare == key) => {
                out.extend([&key, ": ", &json(&value), "\n"]);
            }
            None => out.extend([&json(&key.into()), ": ", &json(&value), "\n"]),
        }
    }
    Some(format!("{out}---\n{body}"))
}

/// `text`, a skill file that Pi loads, with `name` for its name. Agents list a skill by that, not by its folder.
pub fn renamed(text: &str, name: &str) -> Option<String> {
    let (yaml, body) = frontmatter::split(text).ok()?;
    // Frontmatter that is indented or in braces has no blocks to keep, so its keys are written anew.
    let blocks = frontmatter::blocks(yaml);
    let is_name = |block: &str| frontmatter::key_of(block).is_some_and(|(key, _)| key == "name");
    let line = format!("name: {}\n", serde_yaml::to_string(name).ok()?.trim_end());
    let kept = line + &blocks.into_iter().filter(|block| !is_name(block)).collect::<String>();
    if frontmatter::strict(&kept).is_some() {
        return Some(format!("---\n{kept}---\n{body}"));
    }
    let mut fields = frontmatter::parse(yaml);
    fields.insert("name".into(), name.into());
    let lines: String =
        fields.iter().flat_map(|(key, value)| [json(key), ": ".into(), json(value), "\n".into()]).collect();
    Some(format!("---\n{lines}---\n{body}"))
}

fn json(value: &Value) -> String {
    let text = serde_json::to_string(value)
        .unwrap_or_else(|_| serde_json::Value::from(super::prose(value)).to_string());
    // JSON allows these characters unescaped, but YAML refuses them or takes them for line ends.
    let escaped = |c: char| match c {
        '\u{7f}'..='\u{9f}' | '\u{2028}' | '\u{2029}' | '\u{feff}' | '\u{fffe}' | '\u{ffff}' => {
            format!("\\u{:04x}", u32::from(c))
        }
        _ => c.into(),
    };
    text.chars().map(escaped).collect()
}

/// Whether each quoted or bracketed value stays to the right of its key, as the standard demands.
fn is_indented(block: &str) -> bool {
    let indent = |line: &str| line.len() - line.trim_start_matches(' ').len();
    let is_key = |key: &str| match key.chars().next() {
        Some(quote @ ('"' | '\'')) => key[1..].ends_with(quote),
        first => first != Some('#') && !key.contains(" #"),
    };
    let lines: Vec<&str> = block.lines().filter(|line| !line.trim().is_empty()).collect();
    let mut at = 0;
    while let Some(line) = lines.get(at) {
        let item = line.trim_start_matches([' ', '-']);
        let (depth, value) = match item.split_once(": ").filter(|_| !item.starts_with(['[', '{'])) {
            Some((key, value)) if is_key(key) => (line.len() - item.len(), value.trim()),
            _ if line.trim_start().starts_with("- ") => (indent(line), item),
            _ => (0, item),
        };
        at += 1;
        if value.starts_with(['"', '\'', '[', '{', '|', '>']) {
            let closes = |next: &str| {
                value.starts_with(['[', '{'])
                    && indent(next) == depth
                    && next.trim_start().starts_with([']', '}'])
            };
            let more = lines[at..].iter().take_while(|next| indent(next) > depth || closes(next)).count();
            let whole = [&[value], &lines[at..at + more]].concat().join("\n ");
            if !value.starts_with(['|', '>']) && frontmatter::strict(&format!("key: {whole}")).is_none() {
                return false;
            }
            at += more;
        }
    }
    true
}

/// Whether a block avoids the corners of YAML where parsers disagree.
fn is_portable(block: &str) -> bool {
    let odd_character =
        |c: char| (c.is_control() && c != '\n') || matches!(c, '\u{2028}' | '\u{2029}' | '\u{feff}');
    let starts_oddly =
        |line: &str| line.starts_with("---") || line.starts_with("...") || line.starts_with(['%', '?']);
    let value = frontmatter::key_of(block).map_or("", |(_, rest)| rest.trim_start());
    let other_type = value.starts_with(['!', '&', '*'])
        || (value.starts_with('0') && value.trim_end().parse::<f64>().is_ok());
    let has_unspaced_comment = |line: &str| {
        let mut marks = ["\"#", "'#", "]#", "}#", "|#", ">#"].into_iter().filter_map(|mark| line.find(mark));
        marks.any(|at| at > 0 && !line[..at].ends_with([' ', '[']))
    };
    let is_odd_line = |line| starts_oddly(line) || has_unspaced_comment(line);
    !(block.contains(odd_character) || other_type || block.lines().any(is_odd_line))
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn repair(text: &str) -> Option<String> {
        repaired(text, &Skill::parse(text, Path::new("a/SKILL.md")).unwrap())
    }

    #[test]
    fn only_the_broken_key_is_rewritten() {
        let text = "---\nname: a # mine\ndescription: Use when: always\ntags:\n- x\n---\nBody\n";
        assert_eq!(repair(text).unwrap(), text.replace("Use when: always", "\"Use when: always\""));
        assert_eq!(repair("---\nname: a\ndescription: >\n  \"Fine\": yes\ntags: [\n  x\n]\n---\n"), None);
    }

    #[test]
    fn a_new_name_replaces_the_old_however_the_frontmatter_is_written() {
        for yaml in [
            "name: a\ndescription: d",
            "description: d",
            "  name: a\n  description: d",
            "{name: a, description: d}",
        ] {
            let text = renamed(&format!("---\n{yaml}\n---\nBody"), "007").unwrap();
            let skill = Skill::parse(&text, Path::new("a/SKILL.md")).unwrap();
            assert_eq!((&*skill.name, &*skill.description, skill.body), ("007", "d", "Body"));
            assert_eq!(pi_would_drop(&text), None, "{text}");
        }
    }

    #[test]
    fn under_indented_values_that_our_parser_forgives_are_noticed() {
        for yaml in ["description: \"a\nb\"", "description: a\nmetadata:\n  tags: [x,\n  y]"] {
            assert!(pi_would_drop(&format!("---\n{yaml}\n---\n")).is_some(), "{yaml}");
        }
    }

    #[test]
    fn odd_keys_and_characters_are_repaired_for_good() {
        for yaml in [
            " name: a\ndescription: b",
            "description: \"a\n] b\"",
            "description: a\nmy key: [a,\nb]",
            "description: a\u{7f}b\u{92}c",
        ] {
            let fixed = repair(&format!("---\n{yaml}\n---\n")).expect(yaml);
            assert_eq!(pi_would_drop(&fixed), None, "{fixed}");
        }
        assert_eq!(pi_would_drop("---\n\"my key\": v\ndescription: a\n---\n"), None);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]
        #[test]
        fn a_repair_keeps_the_meaning(yaml in r#"((name|description|tags): ?[a:#'"\[\]\-&* 中\t\n]{0,12}\n){1,4}"#) {
            let (text, path) = (format!("---\n{yaml}---\nBody"), Path::new("a/SKILL.md"));
            if let Ok(before) = Skill::parse(&text, path) && let Some(fixed) = repaired(&text, &before) {
                let after = Skill::parse(&fixed, path).unwrap();
                prop_assert_eq!(pi_would_drop(&fixed), None);
                prop_assert_eq!((after.name, after.description, after.body), (before.name, before.description, before.body));
            }
        }
    }
}
