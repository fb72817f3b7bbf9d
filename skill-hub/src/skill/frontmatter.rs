//! Frontmatter as people write it: YAML where it is valid, and each key recovered where it is not.

use serde_yaml::{Mapping, Value};

const SIZE_LIMIT: usize = 256 << 10;

/// The YAML between the fences, and the body after them.
pub fn split(text: &str) -> Result<(&str, &str), &'static str> {
    let is_fence = |line: &str| line.trim_end() == "---";
    let (_, rest) =
        text.trim_start().split_once('\n').filter(|(first, _)| is_fence(first)).ok_or("no frontmatter")?;
    let mut end = 0;
    for line in rest.split_inclusive('\n') {
        if is_fence(line) {
            return Ok((&rest[..end], &rest[end + line.len()..]));
        }
        end += line.len();
        if end > SIZE_LIMIT {
            return Err("frontmatter over 256 KiB");
        }
    }
    Err("no `---` closes the frontmatter")
}

/// The fields of `yaml`. If a key is repeated, the first one wins.
pub fn parse(yaml: &str) -> Mapping {
    strict(yaml).unwrap_or_else(|| {
        let mut fields = Mapping::new();
        for (key, value) in blocks(yaml).into_iter().filter_map(recover) {
            fields.entry(key).or_insert(value);
        }
        fields
    })
}

/// The fields of `yaml`, if it is a valid mapping that is safe to expand.
pub fn strict(yaml: &str) -> Option<Mapping> {
    shared::yaml::parse(yaml).ok()
}

/// The key that a line starts with, and what follows its colon.
pub fn key_of(line: &str) -> Option<(&str, &str)> {
    let (key, rest) = line.split_once([':', '：'])?;
    let name = key.trim_end().trim_matches(['"', '\'']);
    let is_word = name.starts_with(|c: char| c.is_alphabetic() || c == '_')
        && name.chars().all(|c| c.is_alphanumeric() || "_-.".contains(c));
    // Without a space this is a URL or a time, unless the key is one that every skill has.
    let separated = line[key.len()..].starts_with(':') && rest.chars().next().is_none_or(char::is_whitespace);
    (is_word && (separated || matches!(name, "name" | "description"))).then_some((name, rest))
}

/// `yaml` cut before each line that starts with a key.
pub fn blocks(yaml: &str) -> Vec<&str> {
    let (mut blocks, mut start, mut at) = (Vec::new(), 0, 0);
    for line in yaml.split_inclusive('\n') {
        if at > start && key_of(line).is_some() {
            blocks.push(&yaml[start..at]);
            start = at;
        }
        at += line.len();
    }
    blocks.push(&yaml[start..]);
    blocks
}

/// One block's key and value. If it is not YAML, its value is its text on one line.
fn recover(block: &str) -> Option<(Value, Value)> {
    let valid = |yaml: &str| strict(yaml)?.into_iter().next();
    valid(block).or_else(|| valid(&block.replace("\n\t", "\n  "))).or_else(|| {
        let (key, rest) = key_of(block)?;
        let mut lines: Vec<&str> =
            rest.lines().filter(|line| !line.starts_with('#')).map(str::trim).collect();
        lines.retain(|line| !matches!(*line, "" | "|" | "|-" | "|+" | ">" | ">-" | ">+"));
        if let Some(items) = lines.iter().map(|line| line.strip_prefix("- ")).collect::<Option<Vec<_>>>() {
            return Some((key.into(), items.into_iter().map(unquoted).collect()));
        }
        Some((key.into(), unquoted(&lines.join(" ")).into()))
    })
}

fn unquoted(text: &str) -> String {
    let inside = |quote: char| text.strip_prefix(quote)?.strip_suffix(quote);
    let double = inside('"').map(|inner| inner.replace("\\\"", "\""));
    double.or_else(|| inside('\'').map(|inner| inner.replace("''", "'"))).unwrap_or_else(|| text.into())
}
