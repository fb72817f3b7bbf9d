//! Finds the skill that a user means by a name, an id or a path.

use std::path::Path;

use anyhow::Result;
use shared::{Problem, text};

use super::{LibrarySkill, SkillIndex, Variant};
use crate::Hub;
use crate::skill::{self, Skill};

impl SkillIndex {
    /// The skills that `wanted` can mean: a name, `name@id`, or the path of a skill's file or folder.
    fn matching(&self, wanted: &str, hub: &Hub) -> Result<Vec<Variant<'_>>> {
        let wanted = wanted.trim();
        let mut found = Variant::among(self.named(wanted)?);
        found.sort_by_key(|variant| variant.first().record.name != wanted);
        if let Some((name, _)) = wanted.rsplit_once('@').filter(|_| found.is_empty()) {
            found = Variant::among(self.named(name)?);
            found.retain(|variant| variant.id().to_lowercase() == wanted.to_lowercase());
        }
        if found.is_empty() && wanted.contains(['/', '\\']) {
            found = Variant::among(self.at_path(&hub.places.resolve_typed(wanted))?);
        }
        Ok(found)
    }

    /// Whether the index has `wanted`, and each skill file of that name is still as it was indexed.
    pub(super) fn is_right_about(&self, wanted: &str, hub: &Hub) -> bool {
        let is_unchanged = |skill: &LibrarySkill| {
            let bytes =
                skill.path().is_file().then(|| skill::read(&skill.path()).ok()).flatten().unwrap_or_default();
            let path = skill.library.naming_path(&skill.record.file);
            Skill::parse(&skill::text(&bytes), &path).is_ok_and(|now| now.fingerprint == skill.fingerprint)
        };
        let found = self.matching(wanted, hub).unwrap_or_default();
        let namesakes = found.first().and_then(|variant| self.named(&variant.first().record.name).ok());
        namesakes.is_some_and(|namesakes| namesakes.iter().all(is_unchanged))
    }

    /// As [`Self::matching`], with an error in place of an empty list.
    pub fn resolve(&self, wanted: &str, hub: &Hub) -> Result<Vec<Variant<'_>>> {
        let (found, wanted) = (self.matching(wanted, hub)?, wanted.trim());
        if !found.is_empty() {
            return Ok(found);
        }
        let names = self.search.docs().map(|doc| Ok(self.read(doc)?.name)).collect::<Result<Vec<_>>>()?;
        let name = wanted.rsplit_once('@').map_or(wanted, |(name, _)| name);
        let near = text::nearest(name, names.iter().map(String::as_str), 3);
        let hint = match (near.is_empty(), self.skipped) {
            (false, _) => format!("did you mean {}?", near.join(", ")),
            (true, 0) => "search for it by what it does".into(),
            (true, _) => {
                "search for it by what it does; if its file is there, `skill-hub check` says why it \
                          was skipped"
                    .into()
            }
        };
        let message =
            format!("no skill is named \"{}\" in {}", text::one_line(wanted, 100), self.describe(hub));
        Err(Problem::new("unknownSkill", message).hint(hint).into())
    }

    /// The skill whose file or folder is `path`, if a library has it.
    fn at_path(&self, path: &Path) -> Result<Vec<LibrarySkill<'_>>> {
        let file = skill::file_in(path).unwrap_or_else(|| path.into());
        let bytes = if file.is_file() { skill::read(&file).unwrap_or_default() } else { Vec::new() };
        let text = skill::text(&bytes);
        let Ok(Skill { name, .. }) = Skill::parse(&text, &file) else { return Ok(Vec::new()) };
        let mut found = self.named(&name)?;
        found.retain(|skill| skill.path() == file);
        Ok(found)
    }
}
