//! Finds the skills that are in the agents' folders, whoever put them there.

use std::path::{Path, PathBuf};

use shared::links;
use walkdir::WalkDir;

use super::SkillFolder;
use crate::Hub;
use crate::skill::{self, FILE_NAME, Skill, folder_name};

/// Agents look below a folder's own children too, but not without end.
const MAX_DEPTH: usize = 6;
const MAX_ENTRIES: usize = 100_000;
/// The markup around a skill in an agent's list.
const TOKENS_PER_ENTRY: usize = 20;

#[derive(Debug, Clone)]
pub struct FoundSkill {
    pub name: String,
    pub folder: SkillFolder,
    /// Where it lies in that folder. This may be a link.
    pub dir: PathBuf,
    /// Where its files are.
    pub real_dir: PathBuf,
    /// About what its name, description and path add to each request of an agent that lists it.
    pub tokens: usize,
}

/// Whether `wanted` means the skill `name` in `dir`: by that name in any letter case, or by its folder's.
pub fn is_named(name: &str, dir: &Path, wanted: &str) -> bool {
    name.to_lowercase() == wanted.to_lowercase()
        || dir.file_name().is_some_and(|folder| folder == wanted || *folder == *folder_name(wanted, "/"))
}

impl FoundSkill {
    pub fn is_named(&self, wanted: &str) -> bool {
        is_named(&self.name, &self.dir, wanted)
    }

    fn read(folder: &SkillFolder, dir: PathBuf) -> Option<Self> {
        let file = dir.join(FILE_NAME);
        let bytes = skill::read(&file).ok()?;
        let text = skill::text(&bytes);
        let Skill { name, description, is_listed, .. } = Skill::parse(&text, &file).ok()?;
        // A token is about four ASCII characters, or one of any other.
        let quarters = format!("{name}{description}{}", file.display())
            .chars()
            .map(|c| if c.is_ascii() { 1 } else { 4 })
            .sum::<usize>();
        let tokens = if is_listed { TOKENS_PER_ENTRY + quarters / 4 } else { 0 };
        Some(Self { name, folder: folder.clone(), real_dir: links::real(&dir), dir, tokens })
    }
}

impl SkillFolder {
    /// Its skills, in the order of their paths. Like the agents, this does not look inside a skill or a hidden folder.
    pub fn skills(&self) -> Vec<FoundSkill> {
        let walk =
            WalkDir::new(&self.dir).min_depth(1).max_depth(MAX_DEPTH).follow_links(true).sort_by_file_name();
        let is_hidden = |entry: &walkdir::DirEntry| entry.file_name().as_encoded_bytes().starts_with(b".");
        let mut entries = walk
            .into_iter()
            .filter_entry(|it| it.file_type().is_dir() && !is_hidden(it) && !skill::is_skipped(it));
        let mut found = Vec::new();
        for _ in 0..MAX_ENTRIES {
            let Some(entry) = entries.next() else { break };
            if let Some(entry) = entry.ok().filter(|entry| entry.path().join(FILE_NAME).is_file()) {
                entries.skip_current_dir();
                found.extend(FoundSkill::read(self, entry.into_path()));
            }
        }
        found
    }
}

impl Hub<'_> {
    /// The skills in the project's folders, then those in the user's.
    pub(crate) fn found_skills(&self) -> Vec<FoundSkill> {
        self.all_skill_folders().iter().flat_map(SkillFolder::skills).collect()
    }
}
