//! Adding, updating and removing libraries, with their snapshots and indexes.

pub mod report;

use std::time::Duration;

use anyhow::{Result, bail, ensure};
use itertools::Itertools;
use shared::folder::Folder;
use shared::lock::Lock;
use shared::{Problem, clock};

use self::report::{Libraries, LibraryRow};
use crate::library::libraries_file::{self, AddedLibrary, snapshots};
use crate::library::{FetchRequest, LibrarySource, Snapshot, WORK_PREFIX, known_folders};
use crate::{Hub, index, skill};

/// The list of added libraries, locked so that it can be changed.
struct Registry<'a> {
    hub: &'a Hub<'a>,
    libraries: Vec<AddedLibrary>,
    /// The list as it was loaded.
    before: Vec<AddedLibrary>,
    _lock: Lock,
}

impl<'a> Registry<'a> {
    fn open(hub: &'a Hub) -> Result<Self> {
        let lock = Lock::acquire(&hub.data_dir().join("libraries.lock"), Duration::from_mins(10))?;
        let before = libraries_file::load(hub)?;
        Ok(Self { hub, libraries: before.clone(), before, _lock: lock })
    }

    fn position(&self, name: &str) -> Result<usize, Problem> {
        let typed = FetchRequest::parse(name, self.hub.places).ok().map(|request| request.source);
        let found = self.libraries.iter().position(|added| added.name == name);
        let by_source =
            || self.libraries.iter().position(|added| Some(&added.request.source) == typed.as_ref());
        found.or_else(by_source).ok_or_else(|| {
            Problem::new("unknownLibrary", format!("no added library is named \"{name}\""))
                .hint("`skill-hub library list` shows the names; a folder from the `library` setting is changed there")
        })
    }

    /// Fetches `added` unless it is up to date, and returns whether it fetched.
    fn fetch(&self, added: &mut AddedLibrary) -> Result<bool> {
        added.fetched_at = clock::now();
        let FetchRequest { source, reference, subfolder } = &added.request;
        let current = added.revision.as_deref().filter(|_| added.library(self.hub).root.is_dir());
        let parent = snapshots(self.hub);
        let Some(snapshot) = Snapshot::fetch(source, reference.as_deref(), current, &parent)? else {
            return Ok(false);
        };
        if !subfolder.is_empty() && Folder::trusted(&snapshot.files)?.descendant(subfolder)?.is_none() {
            let message = format!("{} has no folder {subfolder}", source.shown());
            bail!(Problem::new("noLibrary", message).hint("check the subfolder"));
        }
        let name = format!("{}-{}", added.name, clock::now().replace(|c: char| !c.is_ascii_digit(), ""));
        snapshot.keep(&parent.join(&name))?;
        (added.revision, added.snapshot) = (Some(snapshot.revision.clone()), Some(name));
        Ok(true)
    }

    /// Indexes a library ahead of its first search, and counts its skills.
    fn count(&self, added: &AddedLibrary) -> Result<usize> {
        self.hub.with_index_of(&[added.library(self.hub)], |index| Ok(index.search.count()))
    }

    /// Stores the list, then deletes the snapshots and indexes that it no longer names.
    fn save(&self) -> Result<()> {
        libraries_file::save(self.hub, &self.libraries)?;
        for added in self.before.iter().chain(&self.libraries) {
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
        let fetched = self.before.iter().filter(|old| old.snapshot.is_some());
        for old in fetched.filter(|old| !is_kept(old.snapshot.as_deref())) {
            let root = old.library(self.hub).root;
            let _ = std::fs::remove_dir_all(index::cache_dir_of(&self.hub.cache_dir(), &root));
        }
        Ok(())
    }
}

/// Whether `name` is that of a fetch in progress, or a library's name with the time of its fetch.
fn is_snapshot_name(name: &str) -> bool {
    let time = name.rsplit_once('-').map_or("", |(_, time)| time);
    name.starts_with(WORK_PREFIX) || (time.len() >= 14 && time.bytes().all(|b| b.is_ascii_digit()))
}

impl Hub<'_> {
    pub fn list_libraries(&self) -> Result<Libraries> {
        self.with_any_index(|index| report::rows(self, index))
    }

    /// Adds a library. Adding the same source again replaces it, which is how its ref is changed.
    pub fn add_library(&self, request: FetchRequest, name: Option<&str>) -> Result<Libraries> {
        let mut registry = Registry::open(self)?;
        let before = &registry.before;
        let is_same = |old: &FetchRequest| old.source == request.source && old.subfolder == request.subfolder;
        let same = before.iter().position(|old| is_same(&old.request));
        let is_free =
            |name: &String| before.iter().enumerate().all(|(at, old)| old.name != *name || Some(at) == same);
        let chosen = name.map(|name| skill::folder_name(name, "library"));
        let chosen = chosen.or_else(|| same.map(|at| before[at].name.clone()));
        let stem = request.source.default_name();
        let numbered = (2..=before.len() + 1).map(|n| format!("{stem}-{n}"));
        let default = std::iter::once(stem.clone()).chain(numbered).find(is_free);
        let name = chosen.or(default).filter(is_free).ok_or_else(|| {
            Problem::new("conflict", "another library has that name").hint("choose another --name")
        })?;

        let mut added =
            AddedLibrary { name, request, revision: None, fetched_at: String::new(), snapshot: None };
        if let LibrarySource::Folder(path) = &added.request.source {
            let message = format!("{} is not a folder", path.display());
            ensure!(path.is_dir(), Problem::new("noLibrary", message).hint("check the subfolder"));
        } else {
            registry.fetch(&mut added)?;
        }
        let skills = registry.count(&added)?;
        if skills == 0 {
            self.observer.warn("it holds no SKILL.md with a description");
        }
        let row =
            LibraryRow::of(self, &added, Some(skills), if same.is_some() { "replaced" } else { "added" });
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
        let chosen: Vec<usize> = names.iter().map(|name| registry.position(name)).try_collect()?;
        let mut rows = Vec::new();
        let is_chosen = |at: &usize| chosen.is_empty() || chosen.contains(at);
        for (at, old) in registry.before.iter().enumerate().filter(|(at, _)| is_chosen(at)) {
            let mut new = old.clone();
            let fetched = if old.snapshot.is_some() { registry.fetch(&mut new) } else { Ok(false) };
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

    /// Forgets added libraries and deletes our snapshots of them. A user's own folder is left alone.
    pub fn remove_libraries(&self, names: &[String]) -> Result<Libraries> {
        let mut registry = Registry::open(self)?;
        let mut rows = Vec::new();
        for name in names {
            let at = registry.position(name)?;
            rows.push(LibraryRow::of(self, &registry.libraries.remove(at), None, "removed"));
        }
        registry.save()?;
        Ok(Libraries { libraries: rows })
    }
}
