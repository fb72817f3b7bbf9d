//! Moves installed skills out of the agents' sight into a library of their own, and back.
//!
//! The shelf holds the only copy of each. So a skill's origin is on disk before it moves, and every step can be
//! repeated: after a kill, running either command again finishes the job.

mod item;
mod relocate;

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use itertools::Itertools;
use serde::Serialize;
use shared::lock::Lock;
use shared::{Places, Problem, links, text};

use self::item::{Item, Origin};
use crate::Hub;
use crate::agents::Scope;
use crate::agents::found::FoundSkill;
use crate::library::{Address, FetchRequest, LibrarySource, libraries_file};
use crate::project::Installation;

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
    pub fn shelvable(&self, scope: Option<Scope>) -> Vec<FoundSkill> {
        let found = self
            .found_skills()
            .into_iter()
            .filter(|skill| scope.is_none_or(|scope| skill.folder.scope == scope));
        found
            .sorted_by_key(|skill| std::cmp::Reverse(skill.tokens))
            .unique_by(|skill| skill.name.clone())
            .collect()
    }

    /// The names of the skills that were shelved from `scope`, or from either.
    pub fn shelved(&self, scope: Option<Scope>) -> Vec<String> {
        self.shelf_items(scope).into_iter().map(|item| item.origin.name).unique().collect()
    }

    fn shelf_items(&self, scope: Option<Scope>) -> Vec<Item> {
        let mut items = Item::all(&self.shelf_dir(), self.observer);
        items.retain(|item| scope.is_none_or(|scope| item.origin.scope == scope));
        items
    }

    /// Moves every copy of the skills `names` in the agents' folders of `scope`, or of both scopes, to the shelf.
    pub fn shelve(&self, names: &[String], scope: Option<Scope>) -> Result<ShelfReport> {
        let (_lock, dir) = (self.lock_shelf()?, self.shelf_dir());
        let (found, mut items) = (self.found_skills(), self.shelf_items(scope));
        items.retain(|item| item.is_on_shelf() && names.iter().any(|name| item.is_named(name)));
        let in_scope =
            found.iter().filter(|skill| scope.is_none_or(|scope| skill.folder.scope == scope)).collect_vec();
        let is_known = |name: &&String| {
            in_scope.iter().any(|skill| skill.is_named(name)) || items.iter().any(|item| item.is_named(name))
        };
        if let Some(name) = names.iter().find(|name| !is_known(name)) {
            bail!(unknown(
                name,
                "in no agent's folder",
                in_scope.iter().map(|skill| &*skill.name),
                "`skill-hub list` shows what is there"
            ));
        }
        let wanted =
            in_scope.into_iter().filter(|skill| names.iter().any(|name| skill.is_named(name))).collect_vec();
        let copies = wanted.iter().unique_by(|skill| &skill.real_dir);
        let origins: Vec<Origin> =
            copies.map(|skill| self.origin_of(&skill.real_dir, &wanted, &found)).try_collect()?;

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
        items.retain(|item| origins.iter().all(|origin| origin.place != item.origin.place));
        items.iter().try_for_each(|item| item.detach(self))?;
        for origin in origins {
            items.push(Item::shelve(self, &dir, origin)?);
        }
        Ok(self.report(items, "shelved"))
    }

    /// What it takes to shelve the skill whose files are in `real_dir`, and to put it back.
    fn origin_of(&self, real_dir: &Path, wanted: &[&FoundSkill], found: &[FoundSkill]) -> Result<Origin> {
        let wanted = wanted.iter().copied().filter(|skill| skill.real_dir == real_dir).collect_vec();
        let is_in_folder = |skill: &&FoundSkill| {
            skill.dir.parent().is_some_and(|dir| links::real(dir).starts_with(links::real(&skill.folder.dir)))
        };
        if let Some(skill) = wanted.iter().find(|skill| !is_in_folder(skill)) {
            let message = format!(
                "{} lies behind a link to {}",
                skill.dir.display(),
                real_dir.parent().unwrap_or(real_dir).display()
            );
            bail!(
                Problem::new("conflict", message)
                    .hint("add that folder with `skill-hub library add`, then delete the link")
            );
        }
        // Of a skill that the agents only link to, the links go and the files stay where their owner keeps them.
        let copy = wanted.iter().find(|skill| !skill.dir.is_symlink());
        let reaching = if copy.is_some() {
            found.iter().filter(|skill| skill.real_dir == real_dir).collect()
        } else {
            wanted.clone()
        };
        let links = reaching
            .iter()
            .filter_map(|skill| Some((skill.dir.clone(), skill.dir.read_link().ok()?)))
            .collect();
        let first = copy.unwrap_or(&wanted[0]);
        let is_library = |root: PathBuf| {
            root.starts_with(real_dir)
                || (real_dir.starts_with(&root) && root.starts_with(links::real(&first.folder.dir)))
        };
        let hint = "no command changes a library; take that folder off your libraries first";
        let refusal =
            Problem::new("conflict", format!("{} belongs to a library", first.dir.display())).hint(hint);
        ensure!(
            copy.is_none()
                || !self.wanted_libraries()?.iter().any(|library| is_library(links::real(&library.root))),
            refusal
        );
        let installation = Installation::open(self, &first.folder)?;
        let pin = installation
            .manifest
            .skills
            .iter()
            .find(|entry| installation.skill_dir(entry).as_ref() == Some(&first.dir));
        Ok(Origin::new(first, copy.is_none(), links, pin.cloned()))
    }

    /// Puts the shelved skills `names` back where they were, with their links and their pins.
    pub fn unshelve(&self, names: &[String], scope: Option<Scope>) -> Result<ShelfReport> {
        let _lock = self.lock_shelf()?;
        let all = self.shelf_items(scope);
        let mut items = Vec::new();
        for name in names {
            let meant = all.iter().filter(|item| item.is_named(name)).collect_vec();
            if meant.is_empty() {
                bail!(unknown(
                    name,
                    "not on the shelf",
                    all.iter().map(|item| &*item.origin.name),
                    "`skill-hub library show shelf` lists it"
                ));
            }
            // What another project has shelved under this name is taken only if there is nothing else.
            let is_from_here = |item: &Item| {
                item.origin.scope == Scope::User || item.origin.place.starts_with(&self.places.project)
            };
            let has_own = meant.iter().any(|item| is_from_here(item));
            items.extend(meant.into_iter().filter(|item| !has_own || is_from_here(item)).cloned());
        }
        let items = items.into_iter().unique_by(|item| item.dir.clone()).collect_vec();
        items.iter().try_for_each(Item::check_place)?;
        items.iter().try_for_each(|item| item.restore(self))?;
        Ok(self.report(items, "restored"))
    }

    fn report(&self, items: Vec<Item>, status: &'static str) -> ShelfReport {
        let moved = |Item { origin: Origin { name, place, tokens, .. }, .. }| MovedSkill {
            name,
            status,
            place,
            tokens,
        };
        ShelfReport { skills: items.into_iter().map(moved).collect(), library: self.shelf_dir() }
    }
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
        let tokens: usize = self.skills.iter().unique_by(|skill| &skill.name).map(|skill| skill.tokens).sum();
        if !is_shelved {
            return if lines.is_empty() { "No skill was moved.".into() } else { lines };
        }
        let library = places.show(&self.library);
        format!(
            "{lines}That saves up to {tokens} tokens in each request. Search still finds what is shelved, and --undo puts it back.\nThe only copy is now in {library}."
        )
    }
}
