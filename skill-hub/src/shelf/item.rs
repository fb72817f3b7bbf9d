//! One skill on the shelf: a folder with the skill's own folder in it, and a record of where that came from.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};
use shared::files::{self, WriteMode};
use shared::{Observer, Problem};

use super::relocate::relocate;
use crate::Hub;
use crate::agents::found::FoundSkill;
use crate::agents::{Scope, SkillFolder};
use crate::index::SkillIndex;
use crate::project::transaction::Transaction;
use crate::project::{ManifestEntry, agent_links};
use crate::skill::bundle::Bundle;
use crate::skill::folder_name;

const RECORD: &str = ".origin.json";
const VERSION: u32 = 1;

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Origin {
    version: u32,
    pub name: String,
    pub scope: Scope,
    /// The agent's folder of skills, and the skill's place in it.
    folder: PathBuf,
    pub place: PathBuf,
    /// Where the files stay, if the agents had only links to them. The shelf then holds a link too.
    linked_to: Option<PathBuf>,
    /// Each link to the skill, with its target as it was written.
    links: Vec<(PathBuf, PathBuf)>,
    /// Its entry in that folder's manifest, if it had one.
    pin: Option<ManifestEntry>,
    pub tokens: usize,
}

#[derive(Debug, Clone)]
pub struct Item {
    pub dir: PathBuf,
    pub origin: Origin,
}

impl Origin {
    pub fn new(
        skill: &FoundSkill,
        is_link: bool,
        links: Vec<(PathBuf, PathBuf)>,
        pin: Option<ManifestEntry>,
    ) -> Self {
        let FoundSkill { name, folder: SkillFolder { dir: folder, scope }, dir: place, real_dir, tokens } =
            skill.clone();
        Self {
            version: VERSION,
            name,
            scope,
            folder,
            place,
            linked_to: is_link.then_some(real_dir),
            links,
            pin,
            tokens,
        }
    }
}

fn is_taken(path: &Path) -> bool {
    path.symlink_metadata().is_ok()
}

impl Item {
    /// Every item of the shelf in `shelf`, in the order of their folders.
    pub fn all(shelf: &Path, observer: &dyn Observer) -> Vec<Self> {
        let mut dirs: Vec<PathBuf> =
            shelf.read_dir().into_iter().flatten().flatten().map(|entry| entry.path()).collect();
        dirs.sort();
        let read = |dir: &Path| -> Result<Option<Origin>> {
            let origin: Option<Origin> = files::read_text(&dir.join(RECORD), 64 << 20)?
                .map(|text| serde_json::from_str(&text))
                .transpose()?;
            ensure!(
                origin.as_ref().is_none_or(|origin| origin.version == VERSION),
                "it is from a later release"
            );
            Ok(origin)
        };
        let item = |dir: PathBuf| {
            let warn = |error| {
                observer.warn(&format!(
                    "cannot read {}, so move that skill back yourself: {error:#}",
                    dir.join(RECORD).display()
                ));
            };
            Some(Self { origin: read(&dir).map_err(warn).ok()??, dir })
        };
        dirs.into_iter().filter_map(item).collect()
    }

    pub fn is_named(&self, name: &str) -> bool {
        self.origin.name.to_lowercase() == name.to_lowercase()
            || self.origin.place.ends_with(folder_name(name, "/"))
    }

    /// The skill's folder keeps its name, since a skill without `name` takes that.
    fn skill_dir(&self) -> PathBuf {
        self.dir.join(self.origin.place.file_name().unwrap_or_default())
    }

    /// False if a kill came before the move, or after the move back.
    pub fn is_on_shelf(&self) -> bool {
        is_taken(&self.skill_dir())
    }

    pub fn shelve(hub: &Hub, shelf: &Path, origin: Origin) -> Result<Self> {
        let stem = folder_name(&origin.name, "skill");
        let is_unfinished = |item: &Self| {
            item.origin.place == origin.place && (!item.is_on_shelf() || item.origin.linked_to.is_some())
        };
        let unfinished = Self::all(shelf, &shared::observer::Silent).into_iter().find(is_unfinished);
        let dirs =
            (1..u32::MAX).map(|n| shelf.join(if n == 1 { stem.clone() } else { format!("{stem}-{n}") }));
        let dir = unfinished
            .map(|item| item.dir)
            .or_else(|| dirs.into_iter().find(|dir| !is_taken(dir)))
            .expect("a free name");
        let item = Self { dir, origin };
        files::write_atomic(
            &item.dir.join(RECORD),
            &serde_json::to_vec_pretty(&item.origin)?,
            WriteMode::Durable,
        )?;
        files::sync_dir(shelf)?;
        if item.is_on_shelf() {
            agent_links::remove(&item.skill_dir())?;
        }
        let moved = match &item.origin.linked_to {
            Some(target) => agent_links::make(&item.skill_dir(), target),
            None => relocate(&item.origin.place, &item.skill_dir()),
        };
        if moved.is_err() && !item.is_on_shelf() {
            let _ = item.forget();
        }
        moved.and_then(|()| item.detach(hub)).map(|()| item)
    }

    /// Removes the links and the pin that the skill has left behind, unless another has taken its place.
    pub fn detach(&self, hub: &Hub) -> Result<()> {
        let Origin { place, linked_to, links, pin, .. } = &self.origin;
        if linked_to.is_none() && is_taken(place) {
            return Ok(());
        }
        for (link, _) in
            links.iter().filter(|(link, target)| link.read_link().is_ok_and(|now| now == *target))
        {
            agent_links::remove(link)?;
        }
        let Some(pin) = pin else { return Ok(()) };
        self.change_manifest(hub, |change| change.remove_entry(&pin.name))
    }

    fn change_manifest(&self, hub: &Hub, edit: impl FnOnce(&mut Transaction)) -> Result<()> {
        let (index, folder) = (
            SkillIndex::default(),
            SkillFolder { dir: self.origin.folder.clone(), scope: self.origin.scope },
        );
        let mut change = Transaction::begin(hub, &index, &folder)?;
        edit(&mut change);
        change.commit()
    }

    /// Refuses to put the skill back over something else.
    pub fn check_place(&self) -> Result<()> {
        let Origin { name, place, links, .. } = &self.origin;
        let is_own_link = || {
            links
                .iter()
                .any(|(link, target)| link == place && link.read_link().is_ok_and(|now| now == *target))
        };
        let problem =
            Problem::new("conflict", format!("{} is taken, so {name} stays on the shelf", place.display()));
        let hint = "move what is there, or `skill-hub remove` it; then run this again";
        ensure!(!self.is_on_shelf() || !is_taken(place) || is_own_link(), problem.hint(hint));
        Ok(())
    }

    pub fn restore(&self, hub: &Hub) -> Result<()> {
        let Origin { place, linked_to, links, pin, .. } = &self.origin;
        self.check_place()?;
        if self.is_on_shelf() && linked_to.is_none() {
            relocate(&self.skill_dir(), place)?;
        }
        for (link, target) in links {
            match link.read_link() {
                Ok(now) if now == *target => {}
                _ if is_taken(link) => {
                    hub.observer.warn(&format!("{} is taken, so its link is not made again", link.display()));
                }
                _ => agent_links::make(link, target)?,
            }
        }
        if let Some(pin) = pin {
            self.change_manifest(hub, |change| change.record(pin.clone(), &Bundle::default()))?;
        }
        if self.is_on_shelf() {
            agent_links::remove(&self.skill_dir())?;
        }
        self.forget()
    }

    /// Deletes the record, and the item's folder unless the user has put something else in it.
    fn forget(&self) -> Result<()> {
        fs_err::remove_file(self.dir.join(RECORD))?;
        let _ = std::fs::remove_dir(&self.dir);
        Ok(())
    }
}
