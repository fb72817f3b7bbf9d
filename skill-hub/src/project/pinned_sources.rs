//! Finds, approves and fetches the sources that a manifest's entries are pinned from.

use std::collections::HashMap;
use std::path::Path;

use anyhow::Result;
use itertools::Itertools;
use shared::{Problem, text};

use super::ManifestEntry;
use crate::Hub;
use crate::library::libraries_file::{self, AddedLibrary};
use crate::library::{FetchRequest, Library, LibrarySource};
use crate::registry::Registry;
use crate::settings::FoldersOrigin;

/// Asks whether a source that the user never approved may be fetched.
pub type Consent<'a> = &'a dyn Fn(&str) -> Result<bool>;

/// Which of the sources that skills are pinned from are fetched.
#[derive(Debug, Clone, Copy)]
pub enum Refetch {
    /// Those without a snapshot.
    Missing,
    /// Those that are no library. A library stays as it is until the user fetches it.
    Approved,
    All,
}

impl AddedLibrary {
    /// Whether updates of `entry` come from here. A library's own ref is the user's choice for all of its skills.
    fn serves(&self, entry: &ManifestEntry) -> bool {
        let FetchRequest { source, reference, subfolder } = &self.request;
        source.public() == entry.source
            && Path::new(entry.path.as_deref().unwrap_or_default()).starts_with(subfolder)
            && (self.searched || *reference == entry.reference)
    }
}

impl Hub<'_> {
    /// The libraries in use that exist, followed by the other sources of `entries` that are on this machine.
    pub(crate) fn libraries_for(&self, entries: &[ManifestEntry]) -> Result<Vec<Library>> {
        let mut libraries = self.wanted_libraries()?;
        if self.settings.folders_origin != FoldersOrigin::Flag && !entries.is_empty() {
            let is_needed =
                |added: &AddedLibrary| !added.searched && entries.iter().any(|entry| added.serves(entry));
            libraries.extend(
                libraries_file::load(self)?.into_iter().filter(is_needed).map(|added| added.library(self)),
            );
        }
        for entry in entries.iter().filter(|entry| entry.source.starts_with("./")) {
            let root = self.places.resolve(&entry.source);
            if self.is_in_project(&root) {
                libraries.push(Library::unsearched(root));
            }
        }
        Ok(libraries
            .into_iter()
            .unique_by(|library| library.root.clone())
            .filter(|library| library.root.is_dir())
            .collect())
    }

    /// The sources that the user has added or approved under the public name `source`, with their logins.
    pub(crate) fn approved_sources(&self, source: &str) -> Result<Vec<LibrarySource>> {
        let sources = libraries_file::load(self)?.into_iter().map(|added| added.request.source);
        Ok(sources.filter(|known| known.public() == source).dedup().collect())
    }

    /// The refusal to fetch `source` without the user's yes. `lead_in` starts the sentence that names it.
    pub(super) fn unapproved(&self, lead_in: &str, source: &str) -> Problem {
        Problem::new("consent", format!("{lead_in} {source}, which you have not added"))
            .hint(format!("if you trust that source, run `skill-hub install --yes{}`", self.scope.flag()))
    }

    /// Makes sure that each remote source of `entries` is kept for updates, if the user approves of it.
    pub(crate) fn approve_sources(&self, entries: &[ManifestEntry], consent: Consent) -> Result<()> {
        let known = libraries_file::load(self)?;
        let (mut new, mut answers) = (Vec::new(), HashMap::new());
        for entry in entries.iter().filter(|entry| known.iter().all(|added| !added.serves(entry))) {
            let Some(public) = LibrarySource::from_public(&entry.source) else { continue };
            let own = known.iter().map(|added| &added.request.source).find(|it| it.public() == entry.source);
            if !answers.contains_key(&entry.source) {
                answers.insert(&entry.source, own.is_some() || consent(&text::one_line(&entry.source, 300))?);
            }
            if answers[&entry.source] {
                new.push(FetchRequest {
                    source: own.cloned().unwrap_or(public),
                    reference: entry.reference.clone(),
                    subfolder: String::new(),
                });
            }
        }
        if new.is_empty() {
            return Ok(());
        }
        let mut registry = Registry::open(self)?;
        for request in new {
            if registry.libraries.iter().all(|old| old.request != request) {
                registry.libraries.push(AddedLibrary::unsearched(request));
            }
        }
        registry.save()
    }

    /// Fetches those sources of `entries` that `which` covers. For each entry whose source could not be
    /// fetched, it gives the error under the entry's name.
    pub(crate) fn fetch_sources(
        &self,
        entries: &[ManifestEntry],
        which: Refetch,
    ) -> Result<HashMap<String, Problem>> {
        let is_wanted = |added: &AddedLibrary| {
            added.can_be_fetched()
                && entries.iter().any(|entry| added.serves(entry))
                && match which {
                    Refetch::Missing => !added.library(self).root.is_dir(),
                    Refetch::Approved => !added.searched,
                    Refetch::All => true,
                }
        };
        let mut failures = HashMap::new();
        if self.settings.folders_origin == FoldersOrigin::Flag
            || !libraries_file::load(self)?.iter().any(is_wanted)
        {
            return Ok(failures);
        }
        let mut registry = Registry::open(self)?;
        for at in registry.before.iter().positions(is_wanted).collect_vec() {
            let mut added = registry.before[at].clone();
            match registry.fetch(&mut added) {
                Ok(_) => registry.libraries[at] = added,
                Err(error) => {
                    let served = entries.iter().filter(|entry| added.serves(entry));
                    failures.extend(served.map(|entry| (entry.name.clone(), Problem::describe(&error))));
                }
            }
        }
        registry.save().map(|()| failures)
    }
}
