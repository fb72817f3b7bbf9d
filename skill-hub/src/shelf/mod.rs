//! Moves installed skills out of the agents' sight into a library of their own, and back.
//!
//! The shelf holds the only copy of each. So a skill's record is on disk before it moves, and every step can be
//! repeated: after a kill, running either command again finishes the job.

mod item;
mod record;
mod relocate;

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, bail};
use itertools::Itertools;
use serde::Serialize;
use shared::lock::Lock;
use shared::{Places, Problem, text};

use self::item::Item;
use self::record::ShelfRecord;
use crate::Hub;
use crate::agents::found::FoundSkill;
use crate::agents::{Scope, SkillFolder};
use crate::index::SkillIndex;
use crate::library::{Address, FetchRequest, LibrarySource, libraries_file};
use crate::project::skills_lock::SkillsLock;
use crate::project::transaction::Transaction;
use crate::project::{Installations, ManifestEntry};
use crate::skill::bundle::Bundle;

#[derive(Debug, Serialize)]
pub struct ShelfReport {
    pub skills: Vec<MovedSkill>,
    /// The shelf's folder.
    pub library: PathBuf,
}

#[derive(Debug, Serialize)]
pub struct MovedSkill {
    pub name: String,
    /// `shelved` or `restored`.
    pub status: &'static str,
    /// Its place in an agent's folder.
    pub place: PathBuf,
    /// Whether the agents had only a link to it, so that its files did not move.
    #[serde(skip)]
    is_link: bool,
    /// About what it adds to each request while it is there.
    pub tokens: usize,
}

impl Hub<'_> {
    fn shelf_dir(&self) -> PathBuf {
        self.data_dir().join("shelf")
    }

    fn lock_shelf(&self) -> Result<Lock> {
        Lock::acquire(&self.data_dir().join("shelf.lock"), Duration::from_mins(2))
    }

    /// The skills in the agents' folders of `scope`, or of both scopes, one of each name and the costliest first.
    /// One that cannot be shelved is left out with a warning.
    pub fn shelvable(&self, scope: Option<Scope>) -> Result<Vec<FoundSkill>> {
        let (mut found, libraries) = (self.found_skills(), self.wanted_libraries()?);
        found.retain(|skill| is_in(scope, skill.folder.scope));
        let refused = found
            .iter()
            .filter_map(|skill| Some((skill.name.clone(), record::check(skill, &libraries).err()?)))
            .collect_vec();
        for (name, problem) in &refused {
            self.observer.warn(&format!("{name} stays: {}", problem.with_hint()));
        }
        found.retain(|skill| refused.iter().all(|(name, _)| *name != skill.name));
        found.sort_by_key(|skill| std::cmp::Reverse(skill.tokens));
        Ok(found.into_iter().unique_by(|skill| skill.name.clone()).collect())
    }

    /// The names of the skills that were shelved from this project or from the user's folders, as `scope` says.
    pub fn shelved(&self, scope: Option<Scope>) -> Vec<String> {
        let records = Item::all(&self.shelf_dir(), self.observer).into_iter().map(|item| item.record);
        records
            .filter(|record| is_in(scope, record.scope()) && record.is_from(self.places))
            .map(|record| record.name)
            .unique()
            .collect()
    }

    /// Moves every copy of the skills `names` in the agents' folders of `scope`, or of both scopes, to the shelf.
    pub fn shelve(&self, names: &[String], scope: Option<Scope>) -> Result<ShelfReport> {
        let (_lock, dir) = (self.lock_shelf()?, self.shelf_dir());
        let installations = Installations::open_or_warn(self, None);
        let (found, shelved, libraries) =
            (self.found_skills(), Item::all(&dir, self.observer), self.wanted_libraries()?);
        let in_scope = found.iter().filter(|skill| is_in(scope, skill.folder.scope)).collect_vec();
        let (mut wanted, mut done): (Vec<&FoundSkill>, Vec<&Item>) = (Vec::new(), Vec::new());
        for name in names {
            let before = wanted.len() + done.len();
            wanted.extend(in_scope.iter().filter(|skill| skill.is_named(name)));
            done.extend(shelved.iter().filter(|item| {
                item.record.is_named(name)
                    && is_in(scope, item.record.scope())
                    && item.record.is_from(self.places)
                    && item.is_on_shelf()
            }));
            if wanted.len() + done.len() == before {
                bail!(unknown(
                    name,
                    "in no agent's folder",
                    in_scope.iter().map(|skill| &*skill.name),
                    "`skill-hub list` shows what is there"
                ));
            }
        }
        wanted.iter().try_for_each(|skill| record::check(skill, &libraries))?;
        let copies = wanted.iter().unique_by(|skill| &skill.real_dir);
        let records = copies
            .map(|skill| ShelfRecord::new(self.places, &skill.real_dir, &wanted, &found, &installations))
            .collect_vec();

        fs_err::create_dir_all(&dir)?;
        if libraries_file::load(self)?.iter().all(|added| !added.searched || added.library(self).root != dir)
        {
            let request = FetchRequest {
                source: LibrarySource::Folder(dir.clone()),
                reference: None,
                subfolder: String::new(),
            };
            self.add_library(&Address::of(request), None)?;
        }
        let mut moved = Vec::new();
        let result = records
            .into_iter()
            .try_for_each(|record| Item::shelve(&dir, record, &shelved).map(|item| moved.push(item)));
        // What an interrupted run has moved may still have its links and its pin.
        let gone = moved.iter().chain(done.iter().copied()).filter(|item| item.has_left()).collect_vec();
        gone.iter().try_for_each(|item| item.remove_links())?;
        self.edit_manifests(&gone, |change, pin| change.remove_entry(&pin.name))?;
        result?;
        let lock = SkillsLock::read(self.places, Scope::Project).unwrap_or_default();
        for ShelfRecord { name, .. } in
            moved.iter().map(|item| &item.record).filter(|it| it.pin.is_none() && it.project.is_some())
        {
            if lock.skills.contains_key(name) {
                self.observer
                    .warn(&format!("skills-lock.json lists {name}, so the next `install` brings it back"));
            }
        }
        done.retain(|item| moved.iter().all(|new| new.record.name != item.record.name));
        Ok(self.report(moved.iter().chain(done), "shelved"))
    }

    /// Puts the shelved skills `names` back where they were, with their links and their pins.
    pub fn unshelve(&self, names: &[String], scope: Option<Scope>) -> Result<ShelfReport> {
        let _lock = self.lock_shelf()?;
        let mut all = Item::all(&self.shelf_dir(), self.observer);
        all.retain(|item| is_in(scope, item.record.scope()));
        let items: Vec<Item> =
            names.iter().map(|name| self.items_to_restore(name, &all)).flatten_ok().try_collect()?;
        let newest_first =
            items.into_iter().sorted_by(|a, b| b.record.shelved_at.cmp(&a.record.shelved_at)).collect_vec();
        let items = newest_first.iter().unique_by(|item| &item.record.place).collect_vec();
        items.iter().try_for_each(|item| item.check_place())?;
        for older in newest_first.iter().filter(|older| items.iter().all(|item| item.dir != older.dir)) {
            self.observer.warn(&format!(
                "an earlier {} stays in {}",
                older.record.name,
                self.places.show(&older.dir)
            ));
        }
        items.iter().try_for_each(|item| item.put_back(self.observer))?;
        self.edit_manifests(&items, |change, pin| change.record(pin.clone(), &Bundle::default()))?;
        items.iter().try_for_each(|item| item.forget())?;
        Ok(self.report(items, "restored"))
    }

    /// The items that `name` means here. One from a project that is no longer where it was comes to this one.
    fn items_to_restore(&self, name: &str, all: &[Item]) -> Result<Vec<Item>, Problem> {
        let (own, others): (Vec<_>, Vec<_>) = all
            .iter()
            .filter(|item| item.record.is_named(name))
            .cloned()
            .partition(|item| item.record.is_from(self.places));
        if !own.is_empty() {
            return Ok(own);
        }
        let moved = others
            .iter()
            .filter_map(|item| Some(Item { record: item.record.moved_to(self.places)?, ..item.clone() }))
            .collect_vec();
        match others.first().and_then(|item| item.record.project.as_ref()).filter(|_| moved.is_empty()) {
            Some(project) => Err(Problem::new(
                "unknownSkill",
                format!("{name} was shelved from the project {}", project.display()),
            )
            .hint("run this there; `skill-hub pull` copies it to this one")),
            None if moved.is_empty() => Err(unknown(
                name,
                "not on the shelf",
                all.iter().map(|item| &*item.record.name),
                "`skill-hub library show shelf` lists it",
            )),
            None => Ok(moved),
        }
    }

    /// Applies `edit` to the pin of each of `items` that has one, in one transaction for each manifest.
    fn edit_manifests(&self, items: &[&Item], edit: impl Fn(&mut Transaction, &ManifestEntry)) -> Result<()> {
        let pins = items
            .iter()
            .filter_map(|item| Some((item.record.skill_folder(), item.record.pin.as_ref()?)))
            .collect_vec();
        let (index, folders) =
            (SkillIndex::default(), pins.iter().map(|(folder, _)| SkillFolder::clone(folder)).collect_vec());
        let mut changes = Transaction::begin_each(self, &index, &folders)?;
        for (folder, pin) in &pins {
            edit(Transaction::of(&mut changes, folder), pin);
        }
        changes.into_iter().try_for_each(Transaction::commit)
    }

    fn report<'i>(&self, items: impl IntoIterator<Item = &'i Item>, status: &'static str) -> ShelfReport {
        let moved = |Item { record, .. }: &Item| MovedSkill {
            name: record.name.clone(),
            status,
            place: record.place.clone(),
            tokens: record.tokens,
            is_link: record.linked_to.is_some(),
        };
        ShelfReport {
            skills: items.into_iter().unique_by(|item| &item.dir).map(moved).collect(),
            library: self.shelf_dir(),
        }
    }
}

fn is_in(wanted: Option<Scope>, scope: Scope) -> bool {
    wanted.is_none_or(|wanted| wanted == scope)
}

fn unknown<'n>(name: &str, place: &str, known: impl Iterator<Item = &'n str>, hint: &str) -> Problem {
    let near = text::nearest(name, known, 3).join(", ");
    let hint = if near.is_empty() { hint.into() } else { format!("did you mean {near}?") };
    Problem::new("unknownSkill", format!("\"{}\" is {place}", text::one_line(name, 100))).hint(hint)
}

impl ShelfReport {
    pub fn render(&self, places: &Places) -> String {
        let is_shelved = self.skills.iter().any(|skill| skill.status == "shelved");
        let line = |MovedSkill { name, status, place, .. }: &MovedSkill| {
            format!(
                "{status} {} {} {}\n",
                text::one_line(name, 100),
                if is_shelved { "from" } else { "to" },
                places.show(place)
            )
        };
        let lines: String = self.skills.iter().map(line).collect();
        if !is_shelved {
            return if lines.is_empty() { "No skill was moved.".into() } else { lines };
        }
        let tokens: usize = self.skills.iter().unique_by(|skill| &skill.name).map(|skill| skill.tokens).sum();
        let has_moved_files = self.skills.iter().any(|skill| !skill.is_link);
        let only_copy = if has_moved_files {
            format!("The only copy is now in {}.", places.show(&self.library))
        } else {
            String::new()
        };
        format!(
            "{lines}That saves up to {tokens} tokens in each request. Search still finds what is shelved, and --undo puts it back.\n{only_copy}"
        )
    }
}
