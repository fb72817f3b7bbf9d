//! One skill: what its `SKILL.md` says, and the files of its folder.

pub mod bundle;
mod excluded_files;
pub(crate) mod frontmatter;
mod git_tracked;
mod gitignore;
mod name;
mod read_from_library;
mod read_installed;
mod repair_for_pi;
mod specification;

use std::fs::DirEntry;
use std::path::{Path, PathBuf};

use anyhow::Result;
use itertools::Itertools;
use serde_yaml::{Mapping, Value};
use shared::files;
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

pub use self::excluded_files::Ignores;
pub use self::name::folder_name;
pub use self::read_from_library::{hiding_ignore_file, hiding_rules};
pub use self::read_installed::WHOLE_FOLDER;
pub use self::repair_for_pi::{pi_would_drop, renamed, repaired};
pub use self::specification::violations;

/// The only name under which Pi loads a skill. Libraries also have it in other letter cases.
pub const FILE_NAME: &str = "SKILL.md";
pub const FILE_LIMIT: u64 = 4 << 20;
/// Folders that are neither searched for skills nor copied with one.
pub const SKIPPED_FOLDERS: [&str; 5] = ["node_modules", ".git", ".svn", ".hg", "__pycache__"];

const KEYWORD_KEYS: [&str; 3] = ["keywords", "tags", "triggers"];

#[derive(Debug)]
pub struct Skill<'a> {
    pub name: String,
    pub description: String,
    pub keywords: Vec<String>,
    /// Descriptions under other keys, such as `description_zh`.
    pub more_descriptions: Vec<String>,
    pub body: &'a str,
    /// False if agents leave it out of their requests, and load it only when the user names it.
    pub is_listed: bool,
    /// Whether its author keeps it out of a source's list of skills.
    pub is_internal: bool,
    /// A hash that is equal for exact copies of a skill, wherever they are.
    pub fingerprint: u64,
}

/// The text of a skill file, with line feeds for line ends.
pub fn text(bytes: &[u8]) -> std::borrow::Cow<'_, str> {
    let text = files::decode(bytes);
    if text.contains('\r') { text.replace("\r\n", "\n").replace('\r', "\n").into() } else { text }
}

/// Whether the file is UTF-16, which Pi cannot read.
pub fn is_utf16(bytes: &[u8]) -> bool {
    matches!(bytes, [0xff, 0xfe, ..] | [0xfe, 0xff, ..])
}

/// The name of the skill file among a folder's entries. Capitals sort first, so the exact name wins.
pub fn file_among(entries: &[DirEntry]) -> Option<String> {
    let files = entries.iter().filter(|entry| entry.file_type().is_ok_and(|kind| !kind.is_dir()));
    let names = files.map(DirEntry::file_name).filter(|name| name.eq_ignore_ascii_case(FILE_NAME));
    names.min()?.into_string().ok()
}

/// Whether `entry` has the name of one of the [`SKIPPED_FOLDERS`].
pub fn is_skipped(entry: &walkdir::DirEntry) -> bool {
    SKIPPED_FOLDERS.iter().any(|name| entry.file_name() == *name)
}

pub fn file_in(dir: &Path) -> Option<PathBuf> {
    file_among(&dir.read_dir().ok()?.flatten().collect::<Vec<_>>()).map(|name| dir.join(name))
}

pub fn read(path: &Path) -> Result<Vec<u8>> {
    files::read_limited(fs_err::File::open(path)?, FILE_LIMIT, path.display())
}

impl<'a> Skill<'a> {
    /// Reads the [`text`] of the skill file at `path`. The error says why it is no skill.
    pub fn parse(text: &'a str, path: &Path) -> Result<Self, &'static str> {
        let (yaml, body) = frontmatter::split(text)?;
        let fields = frontmatter::parse(yaml);
        let description = field(&fields, "description").map(prose).filter(|text| !text.is_empty());
        let name = field(&fields, "name").map(prose).filter(|name| !name.is_empty()).unwrap_or_else(|| {
            path.parent().and_then(Path::file_name).unwrap_or_default().to_string_lossy().into_owned()
        });
        let mut keywords = Vec::new();
        collect_keywords(&fields, &mut keywords);
        if let Some(Value::Mapping(metadata)) = field(&fields, "metadata") {
            for fields in std::iter::once(metadata).chain(metadata.values().filter_map(Value::as_mapping)) {
                collect_keywords(fields, &mut keywords);
            }
        }
        let mut seen = foldhash::HashSet::default();
        keywords.retain(|keyword| !keyword.is_empty() && seen.insert(keyword.clone()));
        let is_more = |key: &str| {
            key.starts_with("description_") || key.starts_with("description-") || key == "when_to_use"
        };
        let more = fields.iter().filter(|(key, _)| key.as_str().is_some_and(is_more));
        let is_true = |value: Option<&Value>| value.is_some_and(|value| prose(value) == "true");
        Ok(Self {
            description: description.ok_or("no description")?,
            more_descriptions: more.map(|(_, value)| prose(value)).collect(),
            fingerprint: xxh3_64_with_seed(text.as_bytes(), xxh3_64(name.as_bytes())),
            is_listed: !is_true(field(&fields, "disable-model-invocation")),
            is_internal: is_true(field(&fields, "metadata").and_then(|metadata| metadata.get("internal"))),
            name,
            keywords,
            body,
        })
    }
}

pub(crate) fn field<'a>(fields: &'a Mapping, name: &str) -> Option<&'a Value> {
    let any_case =
        || fields.iter().find(|(key, _)| key.as_str().is_some_and(|key| key.eq_ignore_ascii_case(name)));
    fields.get(name).or_else(|| any_case().map(|(_, value)| value))
}

/// A value as the words that its writer meant, even where YAML took them for a list or a mapping.
pub(crate) fn prose(value: &Value) -> String {
    match value {
        Value::String(text) => text.trim().into(),
        Value::Number(number) => number.to_string(),
        Value::Bool(flag) => flag.to_string(),
        Value::Null => String::new(),
        Value::Sequence(items) => items.iter().map(prose).join(", ").trim().into(),
        Value::Mapping(pairs) => pairs
            .iter()
            .map(|(key, value)| format!("{}: {}", prose(key), prose(value)).trim_end().to_owned())
            .join(", "),
        Value::Tagged(tagged) => prose(&tagged.value),
    }
}

fn collect_keywords(fields: &Mapping, keywords: &mut Vec<String>) {
    for value in KEYWORD_KEYS.iter().filter_map(|key| field(fields, key)) {
        let word = |text: &str| text.trim_matches([' ', '[', ']']).to_owned();
        match value {
            Value::Sequence(items) => keywords.extend(items.iter().map(prose)),
            other => keywords.extend(prose(other).split([',', '，', '、', '\n']).map(word)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn frontmatter_reads_as_its_writers_meant() {
        let cases: Vec<serde_json::Value> =
            serde_json::from_str(include_str!("../../../tests/skill-hub/frontmatter-cases.json")).unwrap();
        assert_eq!(cases.len(), 31);
        for case in cases {
            let text = text(case["text"].as_str().unwrap().as_bytes());
            let path = Path::new(case["folder"].as_str().unwrap()).join(FILE_NAME);
            match Skill::parse(&text, &path) {
                Ok(Skill { name, description, keywords, .. }) => {
                    let found =
                        serde_json::json!({ "name": name, "description": description, "keywords": keywords });
                    assert_eq!(found, case["expect"], "{}", case["case"]);
                }
                Err(why) => {
                    assert!(case["expect_skip"].as_str().unwrap().starts_with(why), "{}", case["case"]);
                }
            }
        }
    }

    #[test]
    fn yaml_that_would_explode_is_read_as_text() {
        let bomb = (1..30).fold("a0: &a0 [x, x]\n".to_owned(), |yaml, n| {
            yaml + &format!("a{n}: &a{n} [{}]\n", format!("*a{},", n - 1).repeat(9))
        });
        for yaml in [bomb, format!("deep: {}\n", "[\"]\",".repeat(40_000))] {
            let text = format!("---\n{yaml}description: Still found.\n---\n");
            assert_eq!(Skill::parse(&text, Path::new("a/SKILL.md")).unwrap().description, "Still found.");
        }
    }
}
