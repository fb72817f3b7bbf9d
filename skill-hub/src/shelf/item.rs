//! One skill on the shelf: a folder with the skill's own folder in it, and its record.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use itertools::Itertools;
use shared::folder::Folder;
use shared::{Observer, Problem, files, links};

use super::record::{ShelfRecord, VERSION};
use super::relocate::{is_half_moved, relocate};
use crate::project::agent_links;
use crate::skill::folder_name;

const RECORD: &str = ".shelved.json";
const MOVING: &str = ".moving";

#[derive(Debug, Clone)]
pub struct Item {
    pub dir: PathBuf,
    pub record: ShelfRecord,
}

fn is_taken(path: &Path) -> bool {
    path.symlink_metadata().is_ok()
}

fn is_link_to(link: &Path, target: &Path) -> bool {
    link.read_link().is_ok_and(|now| now == target)
}

impl Item {
    /// Every item of the shelf in `shelf`, in the order of their folders.
    pub fn all(shelf: &Path, observer: &dyn Observer) -> Vec<Self> {
        let read = |file: &Path| -> Result<Option<ShelfRecord>> {
            let record: Option<ShelfRecord> =
                files::read_text(file, 64 << 20)?.map(|text| serde_json::from_str(&text)).transpose()?;
            ensure!(
                record.as_ref().is_none_or(|record| record.version == VERSION),
                "it is from a later release"
            );
            Ok(record)
        };
        let item = |dir: PathBuf| {
            let file = dir.join(RECORD);
            let warn = |error| {
                observer.warn(&format!(
                    "cannot read {}, so move that skill back yourself: {error:#}",
                    file.display()
                ));
            };
            Some(Self { record: read(&file).map_err(warn).ok()??, dir })
        };
        shelf
            .read_dir()
            .into_iter()
            .flatten()
            .flatten()
            .map(|entry| entry.path())
            .sorted()
            .filter_map(item)
            .collect()
    }

    /// The skill's folder keeps its name, since a skill without `name` takes that.
    fn skill_dir(&self) -> PathBuf {
        self.dir.join(self.record.place.file_name().unwrap_or_default())
    }

    /// False if a kill came before the move, or after the move back.
    pub fn is_on_shelf(&self) -> bool {
        is_taken(&self.skill_dir())
    }

    fn is_in_both_places(&self) -> bool {
        is_half_moved(&self.skill_dir(), &self.record.place, &self.dir.join(MOVING))
    }

    /// Whether the skill's place is empty or has only its link, rather than another skill that came later.
    pub fn has_left(&self) -> bool {
        let ShelfRecord { place, links, .. } = &self.record;
        !is_taken(place) || links.iter().any(|(link, target)| link == place && is_link_to(link, target))
    }

    /// Moves the skill of `record` to `shelf`. It takes up an item among `shelved` that a kill left unfinished.
    pub fn shelve(shelf: &Path, record: ShelfRecord, shelved: &[Self]) -> Result<Self> {
        let is_unfinished = |item: &&Self| {
            let is_same = || record.linked_to.is_some() || item.is_in_both_places();
            item.record.place == record.place
                && (!item.is_on_shelf() || (item.record.linked_to == record.linked_to && is_same()))
        };
        let stem = folder_name(&record.name, "skill");
        let mut dirs =
            (1..u32::MAX).map(|n| shelf.join(if n == 1 { stem.clone() } else { format!("{stem}-{n}") }));
        let item = match shelved.iter().find(is_unfinished) {
            // The interrupted run may have removed links and the pin, which only its record still has.
            Some(Self { dir, record: earlier }) => {
                let links =
                    record.links.iter().chain(&earlier.links).unique_by(|(link, _)| link).cloned().collect();
                let pin = record.pin.clone().or_else(|| earlier.pin.clone());
                Self { dir: dir.clone(), record: ShelfRecord { links, pin, ..record } }
            }
            None => Self { dir: dirs.find(|dir| !is_taken(dir)).expect("a free name"), record },
        };
        fs_err::create_dir_all(&item.dir)?;
        let write_and_move = || {
            Folder::trusted(&item.dir)?.replace(RECORD, [serde_json::to_vec_pretty(&item.record)?])?;
            files::sync_dir(&item.dir).and(files::sync_dir(shelf))?;
            match &item.record.linked_to {
                Some(_) if item.is_on_shelf() => Ok(()),
                Some(target) => agent_links::make(&item.skill_dir(), target),
                None => relocate(&item.record.place, &item.skill_dir(), &item.dir.join(MOVING)),
            }
        };
        let moved = write_and_move();
        if moved.is_err() && !item.is_on_shelf() {
            let _ = item.forget();
        }
        moved.map(|()| item)
    }

    pub fn remove_links(&self) -> Result<()> {
        let mut links = self.record.links.iter().filter(|(link, target)| is_link_to(link, target));
        Ok(links.try_for_each(|(link, _)| agent_links::remove(link))?)
    }

    /// Refuses to put the skill back over something else, or through a link that has come to lead out of the project.
    pub fn check_place(&self) -> Result<()> {
        let ShelfRecord { name, project, place, links, .. } = &self.record;
        let dirs = links.iter().map(|(link, _)| link).chain([place]).filter_map(|path| path.parent());
        for (project, dir) in
            project.iter().cartesian_product(dirs).filter(|(project, dir)| dir.starts_with(project))
        {
            let outside =
                Problem::new("unsafePath", format!("{} leads outside the project's files", dir.display()));
            ensure!(
                links::real_below(project, dir).is_some(),
                outside.hint("replace the link with a real folder")
            );
        }
        let is_free = !self.is_on_shelf() || self.has_left() || self.is_in_both_places();
        let problem =
            Problem::new("conflict", format!("{} is taken, so {name} stays on the shelf", place.display()));
        ensure!(
            is_free,
            problem
                .hint("move what is there, or `skill-hub remove` it if you pulled it; then run this again")
        );
        Ok(())
    }

    /// Moves the skill back, and makes its links again.
    pub fn put_back(&self, observer: &dyn Observer) -> Result<()> {
        let ShelfRecord { place, linked_to, links, .. } = &self.record;
        if self.is_on_shelf() && linked_to.is_none() {
            relocate(&self.skill_dir(), place, &self.dir.join(MOVING))?;
        }
        for (link, target) in links.iter().filter(|(link, target)| !is_link_to(link, target)) {
            if is_taken(link) {
                observer.warn(&format!("{} is taken, so its link is not made again", link.display()));
            } else {
                agent_links::make(link, target)?;
            }
        }
        if self.is_on_shelf() {
            agent_links::remove(&self.skill_dir())?;
        }
        Ok(())
    }

    /// Deletes the record, and the item's folder unless the user has put something else in it.
    pub fn forget(&self) -> Result<()> {
        files::remove(&self.dir.join(MOVING)).and(files::remove(&self.dir.join(RECORD)))?;
        let _ = std::fs::remove_dir(&self.dir);
        Ok(())
    }
}
