//! Turns a skill file into a document of the index, with the record that a hit shows.

use anyhow::Result;
use serde::{Deserialize, Serialize};
use shared::search::{SegmentBuilder, Term};
use shared::text;

use crate::library::Library;
use crate::skill::{self, Skill};

const TITLE_LIMIT: usize = 200;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct SkillRecord {
    pub name: String,
    pub description: String,
    pub keywords: Vec<String>,
    /// The skill file's path from its library's root, with `/` for separators.
    pub file: String,
    pub is_internal: bool,
}

/// The term that finds every skill of a name, in any letter case.
pub fn name_label(name: &str) -> Term {
    Term::label(&name.to_lowercase())
}

/// Indexes the skill file at `file` below the library's root. `None` if it describes no skill.
pub fn add(builder: &mut SegmentBuilder, library: &Library, file: &str) -> Result<Option<u32>> {
    let bytes = skill::read(&library.root.join(file))?;
    let text = skill::text(&bytes);
    let Ok(skill) = Skill::parse(&text, &library.naming_path(file)) else { return Ok(None) };
    let Skill { name, description, keywords, more_descriptions, body, fingerprint, is_internal, .. } = skill;
    let descriptions = more_descriptions.iter().fold(description.clone(), |all, more| all + "\n" + more);
    let record = SkillRecord { name, description, keywords, file: file.into(), is_internal };
    // A name is often an abbreviation, and always English. The title spells it out in the skill's language.
    let title =
        body.lines().find(|line| line.starts_with('#')).map_or("", |line| text::head(line, TITLE_LIMIT));
    let keywords = record.keywords.join("\n") + "\n" + title;
    let fields = if library.searched { [&record.name, &keywords, &descriptions, body] } else { [""; 4] };
    Ok(Some(builder.add(fingerprint, fields, &[name_label(&record.name)], &postcard::to_allocvec(&record)?)))
}
