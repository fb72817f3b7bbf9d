//! What is written down about a shelved skill, so that it can be put back exactly as it was.

use std::path::{Path, PathBuf};

use itertools::Itertools;
use serde::{Deserialize, Serialize};
use shared::{Places, Problem, clock, links};

use crate::agents::found::{FoundSkill, is_named};
use crate::agents::{Scope, SkillFolder};
use crate::library::Library;
use crate::project::{Installations, ManifestEntry};

pub const VERSION: u32 = 1;

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ShelfRecord {
    pub version: u32,
    pub name: String,
    pub shelved_at: String,
    /// The project that had it, or `None` if it was one of the user's.
    pub project: Option<PathBuf>,
    /// The agent's folder of skills, and the skill's place in it.
    pub folder: PathBuf,
    pub place: PathBuf,
    /// Where the files stay, if the agents had only links to them. The shelf then holds a link too.
    pub linked_to: Option<PathBuf>,
    /// Each link to the skill, with its target as it was written.
    pub links: Vec<(PathBuf, PathBuf)>,
    /// Its entry in that folder's manifest, if it had one.
    pub pin: Option<ManifestEntry>,
    pub tokens: usize,
}

/// Refuses a skill whose move would change something besides an agent's folder.
pub fn check(skill: &FoundSkill, libraries: &[Library]) -> Result<(), Problem> {
    let (folder, parent) =
        (links::real(&skill.folder.dir), links::real(skill.dir.parent().unwrap_or(&skill.dir)));
    if !parent.starts_with(&folder) {
        let message = format!("{} lies behind a link to {}", skill.dir.display(), parent.display());
        return Err(Problem::new("conflict", message)
            .hint("add that folder with `skill-hub library add`, then delete the link"));
    }
    let owns_it = |root: PathBuf| {
        root.starts_with(&skill.real_dir) || (skill.real_dir.starts_with(&root) && root.starts_with(&folder))
    };
    if !skill.dir.is_symlink() && libraries.iter().any(|library| owns_it(links::real(&library.root))) {
        let hint = "no command changes a library; take that folder off your libraries first";
        return Err(
            Problem::new("conflict", format!("{} belongs to a library", skill.dir.display())).hint(hint)
        );
    }
    Ok(())
}

impl ShelfRecord {
    /// The record for the skill whose files are in `real_dir`. `wanted` has it, and `found` has all links to it.
    pub fn new(
        places: &Places,
        real_dir: &Path,
        wanted: &[&FoundSkill],
        found: &[FoundSkill],
        installations: &Installations,
    ) -> Self {
        let wanted = wanted.iter().copied().filter(|skill| skill.real_dir == real_dir).collect_vec();
        // Of a skill that the agents only link to, the links go and the files stay where their owner keeps them.
        let copy = wanted.iter().find(|skill| !skill.dir.is_symlink());
        let leaving = if copy.is_some() {
            found.iter().filter(|skill| skill.real_dir == real_dir).collect()
        } else {
            wanted.clone()
        };
        let FoundSkill { name, folder, dir: place, tokens, .. } =
            FoundSkill::clone(copy.unwrap_or(&wanted[0]));
        let installation = installations.0.iter().find(|it| it.folder == folder);
        let pin = installation
            .and_then(|it| it.manifest.skills.iter().find(|entry| folder.dir.join(entry.folder()) == place));
        Self {
            version: VERSION,
            shelved_at: clock::now(),
            project: (folder.scope == Scope::Project && places.project != links::real(&places.home))
                .then(|| places.project.clone()),
            linked_to: copy.is_none().then(|| real_dir.into()),
            links: leaving
                .iter()
                .filter_map(|skill| Some((skill.dir.clone(), skill.dir.read_link().ok()?)))
                .unique()
                .collect(),
            pin: pin.cloned(),
            folder: folder.dir,
            name,
            place,
            tokens,
        }
    }

    pub fn scope(&self) -> Scope {
        if self.project.is_some() { Scope::Project } else { Scope::User }
    }

    pub fn skill_folder(&self) -> SkillFolder {
        SkillFolder { dir: self.folder.clone(), scope: self.scope() }
    }

    pub fn is_named(&self, name: &str) -> bool {
        is_named(&self.name, &self.place, name)
    }

    /// Whether it came from the user's folders, or from the project that we are in.
    pub fn is_from(&self, places: &Places) -> bool {
        self.project
            .as_ref()
            .is_none_or(|project| places.project.starts_with(project) || !self.place.starts_with(project))
    }

    /// The record with its paths in this project, if its own project's folder is gone.
    pub fn moved_to(&self, places: &Places) -> Option<Self> {
        let old = self.project.as_ref().filter(|project| !project.exists())?;
        let moved = |path: &PathBuf| {
            path.strip_prefix(old).map_or_else(|_| path.clone(), |rest| places.project.join(rest))
        };
        Some(Self {
            project: Some(places.project.clone()),
            folder: moved(&self.folder),
            place: moved(&self.place),
            links: self.links.iter().map(|(link, target)| (moved(link), moved(target))).collect(),
            ..self.clone()
        })
    }
}
