//! The rules for frontmatter in the Agent Skills specification, <https://agentskills.io/specification>.
//!
//! Where readers differ, the stricter one counts: Pi allows only ASCII in a name, and counts UTF-16 units.
//! Fields that the specification does not define pass, since Pi and other agents have their own.

use serde_yaml::Value;

use super::frontmatter;

/// How the skill file that holds `text`, in a folder named `folder`, breaks the specification.
/// `folder` is `None` where its name is not the author's choice.
pub fn violations(text: &str, folder: Option<&str>) -> Vec<String> {
    let Ok((yaml, _)) = frontmatter::split(text) else { return Vec::new() };
    let fields = frontmatter::parse(yaml);
    let mut found = Vec::new();
    for (key, is_required, limit) in [
        ("name", true, Some(64)),
        ("description", true, Some(1024)),
        ("compatibility", false, Some(500)),
        ("license", false, None),
        ("allowed-tools", false, None),
    ] {
        match (fields.get(key), limit) {
            (None, _) if is_required => found.push(format!("`{key}` is missing")),
            (Some(Value::String(text)), Some(_)) if text.trim().is_empty() => {
                found.push(format!("`{key}` is empty"));
            }
            (Some(Value::String(text)), Some(limit)) if text.encode_utf16().count() > limit => {
                let length = text.encode_utf16().count();
                found.push(format!("`{key}` has {length} characters, and may have {limit}"));
            }
            (None | Some(Value::String(_)), _) => {}
            (Some(Value::Null), _) => found.push(format!("`{key}` is empty")),
            (Some(_), _) => found.push(format!("`{key}` must be one string")),
        }
    }
    if let Some(name) = fields.get("name").and_then(Value::as_str).filter(|name| !name.trim().is_empty()) {
        found.extend(name_violations(name, folder));
    }
    // The specification's validator, skills-ref, turns each value of `metadata` into a string, so `version: 1.0` passes.
    let is_scalar = |value: &Value| !value.is_mapping() && !value.is_sequence();
    let is_flat = |value: &Value| value.as_mapping().is_some_and(|map| map.values().all(is_scalar));
    if fields.get("metadata").is_some_and(|metadata| !is_flat(metadata)) {
        found.push("`metadata` must map keys to strings".into());
    }
    found
}

fn name_violations(name: &str, folder: Option<&str>) -> Vec<String> {
    let is_allowed = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-';
    let same_as_folder = format!("must be the same as its folder's, \"{}\"", folder.unwrap_or_default());
    let rules = [
        (name.chars().all(is_allowed), "may hold only a-z, 0-9 and hyphens"),
        (!name.starts_with('-') && !name.ends_with('-'), "may not start or end with a hyphen"),
        (!name.contains("--"), "may not hold two hyphens in a row"),
        (folder.is_none_or(|folder| folder == name), &same_as_folder),
    ];
    let broken = rules.into_iter().filter(|(holds, _)| !holds);
    broken.map(|(_, rule)| format!("the name \"{}\" {rule}", shared::text::one_line(name, 80))).collect()
}
