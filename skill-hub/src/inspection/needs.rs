//! Reads a skill's licence, and what it needs of the machine.

use std::path::Path;

use itertools::Itertools;
use serde_yaml::Value;
use shared::folder::Folder;
use shared::text;

use crate::skill::bundle::Bundle;
use crate::skill::{self, FILE_NAME, frontmatter};

const LICENSE_FILES: [&str; 5] = ["LICENSE", "LICENSE.txt", "LICENSE.md", "LICENCE", "COPYING"];
const RUNTIMES: [(&str, &[&str]); 5] = [
    ("Python", &["py"]),
    ("Node.js", &["js", "mjs", "cjs", "ts"]),
    ("Ruby", &["rb"]),
    ("a POSIX shell", &["sh", "bash"]),
    ("PowerShell", &["ps1"]),
];
const PACKAGE_LISTS: [&str; 4] = ["requirements.txt", "pyproject.toml", "package.json", "Gemfile"];

/// The licence is the one that the frontmatter, the skill's own file or the file at `root` names, in that order.
pub(super) fn license_and_needs(files: &Bundle, root: &Path) -> (Option<String>, Vec<String>) {
    let file = |name: &str| files.files.iter().find(|(path, _)| path.eq_ignore_ascii_case(name));
    let main = file(FILE_NAME).map(|(_, main)| skill::text(&main.bytes)).unwrap_or_default();
    let fields = frontmatter::parse(frontmatter::split(&main).unwrap_or_default().0);
    let stated = |key| skill::field(&fields, key).map(skill::prose).filter(|text| !text.is_empty());

    let title = |bytes: &[u8], place: &str| {
        let text = skill::text(bytes);
        Some(format!(
            "{} ({place})",
            text::head(text.lines().find(|line| !line.trim().is_empty())?.trim(), 80)
        ))
    };
    let own =
        || LICENSE_FILES.iter().find_map(|name| file(name).and_then(|(path, file)| title(&file.bytes, path)));
    let of_source = || {
        let read = |name: &&str| Folder::trusted(root).ok()?.read_bytes(name, 1 << 20).ok()?;
        title(&LICENSE_FILES.iter().find_map(read)?, "from its source")
    };
    let license = stated("license").or_else(own).or_else(of_source);

    // `requires` is not in the specification. Registries put it below `metadata`, or below their own name there.
    let metadata = skill::field(&fields, "metadata").and_then(Value::as_mapping);
    let nested = metadata.into_iter().flat_map(|metadata| metadata.values().filter_map(Value::as_mapping));
    let required =
        metadata.into_iter().chain(nested).filter_map(|fields| fields.get("requires").map(skill::prose));
    let has_ending = |endings: &[&str]| {
        files
            .files
            .keys()
            .any(|path| path.rsplit_once('.').is_some_and(|(_, ending)| endings.contains(&ending)))
    };
    let runtimes =
        RUNTIMES.iter().filter(|(_, endings)| has_ending(endings)).map(|(name, _)| name).join(", ");
    let lists = files
        .files
        .keys()
        .filter(|path| PACKAGE_LISTS.contains(&path.rsplit('/').next().unwrap_or(path)))
        .join(", ");
    let needs = (stated("compatibility").into_iter().chain(stated("requires")).chain(required))
        .chain((!runtimes.is_empty()).then(|| format!("{runtimes}, for its scripts")))
        .chain((!lists.is_empty()).then(|| format!("the packages in {lists}")));
    (license.map(|text| text::one_line(&text, 200)), needs.map(|need| text::one_line(&need, 500)).collect())
}
