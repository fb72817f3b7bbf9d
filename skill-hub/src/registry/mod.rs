//! Adding, updating and removing libraries, with their snapshots and indexes.

pub mod contents;
mod fetched;
pub mod report;

use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use itertools::Itertools;
use shared::lock::Lock;
use shared::{Problem, clock};

use self::contents::{Contents, SkillListing};
pub use self::fetched::FetchedSource;
use self::report::{Libraries, LibraryRow};
use crate::library::libraries_file::{self, AddedLibrary, snapshots};
use crate::library::{Address, FetchRequest, LibrarySource, Snapshot, clear_abandoned, known_folders};
use crate::{Hub, index, skill};

/// The list of added libraries, locked so that it can be changed.
pub(crate) struct Registry<'a> {
    hub: &'a Hub<'a>,
    pub libraries: Vec<AddedLibrary>,
    /// The list as it was loaded.
    pub before: Vec<AddedLibrary>,
    _lock: Lock,
}

impl<'a> Registry<'a> {
    pub fn open(hub: &'a Hub) -> Result<Self> {
        let lock = Lock::acquire(&hub.data_dir().join("libraries.lock"), Duration::from_mins(10))?;
        let before = libraries_file::load(hub)?;
        Ok(Self { hub, libraries: before.clone(), before, _lock: lock })
    }

    /// Fetches `added` unless it is up to date, and returns whether it fetched.
    pub fn fetch(&self, added: &mut AddedLibrary) -> Result<bool> {
        added.fetched_at = clock::now();
        let FetchRequest { source, reference, subfolder } = &added.request;
        let current = added.revision.as_deref().filter(|_| added.library(self.hub).root.is_dir());
        let Some(snapshot) = Snapshot::fetch(source, reference.as_deref(), current, &snapshots(self.hub))?
        else {
            return Ok(false);
        };
        fetched::check_subfolder(source, &snapshot.files, subfolder)?;
        self.store(added, &snapshot).map(|()| true)
    }

    /// Makes `snapshot` the files of `added`.
    fn store(&self, added: &mut AddedLibrary, snapshot: &Snapshot) -> Result<()> {
        let time = clock::now().replace(|c: char| !c.is_ascii_digit(), "");
        let name = format!("{}-{time}", skill::folder_name(&added.name, "library"));
        snapshot.keep(&snapshots(self.hub).join(&name))?;
        (added.revision, added.snapshot) = (Some(snapshot.revision.clone()), Some(name));
        Ok(())
    }

    /// The name for `added`, which takes the place of the library at `same` if there is one.
    fn name_for(
        &self,
        added: &AddedLibrary,
        chosen: Option<&str>,
        same: Option<usize>,
    ) -> Result<String, Problem> {
        let is_free = |name: &String| {
            self.before
                .iter()
                .enumerate()
                .all(|(at, old)| old.name != *name || !old.searched || Some(at) == same)
        };
        let chosen =
            chosen.map(|name| name.split('/').map(|part| skill::folder_name(part, "library")).join("/"));
        let kept = same.map(|at| &self.before[at]).filter(|old| old.searched).map(|old| old.name.clone());
        let (long, subfolder) = (added.request.source.long_name(), &added.request.subfolder);
        let fuller = if subfolder.is_empty() { long } else { format!("{}/{subfolder}", added.name) };
        let numbered = (2..=self.before.len() + 1).map(|n| format!("{fuller}-{n}"));
        let default = [added.name.clone(), fuller.clone()].into_iter().chain(numbered).find(is_free);
        chosen.or(kept).or(default).filter(is_free).ok_or_else(|| {
            Problem::new("conflict", "another library has that name").hint("choose another --name")
        })
    }

    /// Indexes a library ahead of its first search, and counts its skills.
    fn count(&self, added: &AddedLibrary) -> Result<usize> {
        self.hub.with_index_of(&[added.library(self.hub)], |index| Ok(index.search.count()))
    }

    /// Stores the list, then deletes the snapshots and indexes that it no longer names.
    pub fn save(&self) -> Result<()> {
        libraries_file::save(self.hub, &self.libraries)?;
        for added in self.before.iter().chain(&self.libraries).filter(|added| added.searched) {
            if let LibrarySource::Folder(root) = &added.request.source {
                known_folders::remember(self.hub, root);
            }
        }
        let mut roots = [known_folders::current(self.hub)?, known_folders::remembered(self.hub)].concat();
        roots = roots.iter().filter_map(|root| dunce::canonicalize(root).ok()).collect();
        // The user may have put a folder here, or made a snapshot a library of their own.
        let is_ours = |entry: &std::fs::DirEntry| {
            is_snapshot_name(&entry.file_name().to_string_lossy())
                && dunce::canonicalize(entry.path())
                    .is_ok_and(|dir| roots.iter().all(|root| !root.starts_with(&dir)))
        };
        let is_kept =
            |name: Option<&str>| self.libraries.iter().any(|added| added.snapshot.as_deref() == name);
        let entries = snapshots(self.hub).read_dir().into_iter().flatten().flatten();
        for entry in entries.filter(|entry| !is_kept(entry.file_name().to_str()) && is_ours(entry)) {
            let _ = std::fs::remove_dir_all(entry.path());
        }
        clear_abandoned(&snapshots(self.hub));
        let fetched = self.before.iter().filter(|old| old.snapshot.is_some());
        for old in fetched.filter(|old| !is_kept(old.snapshot.as_deref())) {
            let _ =
                std::fs::remove_dir_all(index::cache_dir_of(&self.hub.cache_dir(), &old.library(self.hub)));
        }
        Ok(())
    }
}

/// The libraries that `name` means: by their name, else by their source, else by the last part of their name
/// if only one has it. An approved source can be there at several refs.
fn positions(hub: &Hub, libraries: &[AddedLibrary], name: &str) -> Result<Vec<usize>, Problem> {
    let typed = Address::parse(name, hub.places).ok().map(|address| address.request.source.shown());
    let those = |is_meant: &dyn Fn(&AddedLibrary) -> bool| {
        let found = libraries.iter().positions(is_meant).collect_vec();
        found.iter().map(|&at| &libraries[at].name).all_equal_value().is_ok().then_some(found)
    };
    let by_source = || those(&|added| Some(added.request.source.shown()) == typed);
    let by_last_part = || those(&|added| added.name.rsplit('/').next() == Some(name));
    those(&|added| added.name.eq_ignore_ascii_case(name)).or_else(by_source).or_else(by_last_part).ok_or_else(|| {
            Problem::new("unknownLibrary", format!("no added library is named \"{name}\""))
                .hint("`skill-hub library list` shows the names; a folder from the `library` setting is changed there")
        })
}

/// The deepest folder that holds all of `skills`.
fn folder_around(skills: &[index::LibrarySkill]) -> String {
    let holds_all = |folder: &&Path| skills.iter().all(|skill| Path::new(skill.folder()).starts_with(folder));
    Path::new(skills[0].folder())
        .ancestors()
        .find(holds_all)
        .unwrap_or(Path::new(""))
        .to_string_lossy()
        .into()
}

/// Whether `name` is a library's name with the time of its fetch.
fn is_snapshot_name(name: &str) -> bool {
    let time = name.rsplit_once('-').map_or("", |(_, time)| time);
    time.len() >= 14 && time.bytes().all(|b| b.is_ascii_digit())
}

impl Hub<'_> {
    pub fn list_libraries(&self) -> Result<Libraries> {
        self.with_any_index(|index| report::rows(self, index))
    }

    /// Lists the skills of the library that `name` means: an added one, or a folder from the settings.
    pub fn show_library(&self, name: &str) -> Result<SkillListing> {
        let folder = self.places.resolve_typed(name);
        let library = if let Some(library) = self.wanted_libraries()?.into_iter().find(|it| it.root == folder)
        {
            library
        } else {
            let added = libraries_file::load(self)?;
            let meant = positions(self, &added, name)?.into_iter().map(|at| &added[at]);
            meant.find_or_first(|added| added.searched).expect("at least one").library(self)
        };
        anyhow::ensure!(library.root.is_dir(), self.missing(&library));
        self.with_index_of(&[library], |index| {
            let contents = Contents::new(self, index, "")?;
            Ok(contents.listing(&contents.offered(), false))
        })
    }

    /// Adds a library. Adding the same source again replaces it, which is how its ref is changed.
    pub fn add_library(&self, address: &Address, name: Option<&str>) -> Result<Libraries> {
        let fetched = self.fetch_source(address, false)?;
        let subfolder = match &fetched.skill {
            Some(skill) => fetched.with_index(self, &[], |index| {
                Ok(folder_around(&Contents::new(self, index, &fetched.subfolder)?.named(skill)?))
            })?,
            None => fetched.subfolder.clone(),
        };
        let mut added = AddedLibrary { searched: true, ..fetched.added.clone() };
        match &mut added.request.source {
            LibrarySource::Folder(root) => root.extend(Path::new(&subfolder)),
            _ => added.request.subfolder = subfolder,
        }
        let mut registry = Registry::open(self)?;
        let FetchRequest { source, reference, subfolder } = &added.request;
        // An approved source at another ref stays, since skills are pinned from that ref.
        let is_same = |old: &AddedLibrary| {
            old.request.source == *source
                && old.request.subfolder == *subfolder
                && (old.searched || old.request.reference == *reference)
        };
        let same =
            registry.before.iter().positions(is_same).find_or_first(|&at| registry.before[at].searched);
        let outcome = if same.is_some_and(|at| registry.before[at].searched) { "replaced" } else { "added" };
        added.name = registry.name_for(&added, name, same)?;
        if let Some(snapshot) = &fetched.snapshot {
            registry.store(&mut added, snapshot)?;
        }
        let skills = registry.count(&added)?;
        let row = LibraryRow::of(self, &added, Some(skills), outcome);
        match same {
            Some(at) => registry.libraries[at] = added,
            None => registry.libraries.push(added),
        }
        registry.save()?;
        Ok(Libraries { libraries: vec![row] })
    }

    /// Fetches the named libraries again, or all. One that fails keeps its old copy.
    pub fn update_libraries(&self, names: &[String]) -> Result<Libraries> {
        let mut registry = Registry::open(self)?;
        let chosen: Vec<usize> =
            names.iter().map(|name| positions(self, &registry.before, name)).flatten_ok().try_collect()?;
        let mut rows = Vec::new();
        let is_chosen = |at: &usize| chosen.is_empty() || chosen.contains(at);
        for (at, old) in registry.before.iter().enumerate().filter(|(at, _)| is_chosen(at)) {
            let mut new = old.clone();
            let fetched = if old.can_be_fetched() { registry.fetch(&mut new) } else { Ok(false) };
            rows.push(match fetched.and_then(|changed| Ok((changed, registry.count(&new)?))) {
                Ok((changed, skills)) => {
                    registry.libraries[at] = new;
                    let outcome = if changed { "updated" } else { "unchanged" };
                    LibraryRow::of(self, &registry.libraries[at], Some(skills), outcome)
                }
                Err(error) => LibraryRow {
                    error: Some(Problem::describe(&error)),
                    ..LibraryRow::of(self, old, None, "failed")
                },
            });
        }
        registry.save()?;
        Ok(Libraries { libraries: rows })
    }

    /// Forgets added libraries and deletes our snapshots of them. A user's own folder and the shelf are left alone.
    pub fn remove_libraries(&self, names: &[String]) -> Result<Libraries> {
        let mut registry = Registry::open(self)?;
        let mut rows = Vec::new();
        for name in names {
            for at in positions(self, &registry.libraries, name)?.into_iter().rev() {
                rows.push(LibraryRow::of(self, &registry.libraries.remove(at), None, "removed"));
            }
        }
        registry.save()?;
        Ok(Libraries { libraries: rows })
    }
}
