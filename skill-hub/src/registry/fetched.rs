//! Fetches what an address names, before anything is decided or stored.

use std::cell::OnceCell;

use anyhow::{Result, ensure};
use shared::folder::Folder;
use shared::{Problem, clock};

use super::Registry;
use crate::Hub;
use crate::index::{self, Freshness, SkillIndex};
use crate::library::libraries_file::{self, AddedLibrary};
use crate::library::{Address, FetchRequest, Library, LibrarySource, Snapshot, git};

/// A whole source as it is now.
pub struct FetchedSource {
    pub(super) added: AddedLibrary,
    /// `None` for a folder, and for a source whose stored snapshot is current.
    pub(super) snapshot: Option<Snapshot>,
    /// The part of it that the address names.
    pub subfolder: String,
    /// The skill or plugin that the address names.
    pub skill: Option<String>,
    index: OnceCell<Option<SkillIndex>>,
}

impl Hub<'_> {
    /// Fetches `address`. With `may_reuse`, a stored snapshot of it that is still current is not fetched again.
    pub(crate) fn fetch_source(&self, address: &Address, may_reuse: bool) -> Result<FetchedSource> {
        let (request, skill) = settled(address)?;
        Ok(FetchedSource { skill, ..self.fetch_any_way(request, address.may_be_download, may_reuse)? })
    }

    fn fetch_any_way(
        &self,
        request: FetchRequest,
        may_be_download: bool,
        may_reuse: bool,
    ) -> Result<FetchedSource> {
        let error = match self.fetch_request(request.clone(), may_reuse) {
            Err(error) if may_be_download => error,
            fetched => return fetched,
        };
        let LibrarySource::Git(url) = request.source else { return Err(error) };
        let download = FetchRequest { source: LibrarySource::Download(url), reference: None, ..request };
        self.fetch_request(download, may_reuse).map_err(|second| {
            let (first, second) = (Problem::describe(&error), Problem::describe(&second));
            Problem {
                message: format!("{}\nand as a site or a file: {}", first.message, second.message),
                ..first
            }
            .into()
        })
    }

    fn fetch_request(&self, mut request: FetchRequest, may_reuse: bool) -> Result<FetchedSource> {
        let subfolder = std::mem::take(&mut request.subfolder);
        let stored = libraries_file::load(self)?.into_iter().find(|old| may_reuse && old.request == request);
        let mut added = stored.unwrap_or_else(|| AddedLibrary::unsearched(request));
        let FetchRequest { source, reference, .. } = &added.request;
        if let LibrarySource::Folder(path) = source {
            let message = format!("{} is not a folder", path.display());
            ensure!(path.is_dir(), Problem::new("noLibrary", message).hint("check the subfolder"));
            return Ok(FetchedSource {
                added,
                snapshot: None,
                subfolder,
                skill: None,
                index: OnceCell::new(),
            });
        }
        let current = added.revision.as_deref().filter(|_| added.library(self).root.is_dir());
        let fetched_at = clock::now();
        let snapshot =
            Snapshot::fetch(source, reference.as_deref(), current, &libraries_file::snapshots(self))?;
        added.fetched_at = fetched_at;
        let fetched = FetchedSource { added, snapshot, subfolder, skill: None, index: OnceCell::new() };
        check_subfolder(&fetched.added.request.source, &fetched.library(self).root, &fetched.subfolder)?;
        Ok(fetched)
    }
}

/// The request and the skill of `address`, once the repository has said which refs it has.
fn settled(address: &Address) -> Result<(FetchRequest, Option<String>)> {
    let (mut request, mut skill) = (address.request.clone(), address.skill.clone());
    if let (true, LibrarySource::Git(url), Some(name)) =
        (address.is_ref_unsure, &request.source, &request.reference)
        && !name.bytes().all(|b| b.is_ascii_hexdigit())
        && git::ref_at_start(url, name).is_ok_and(|found| found != Some(name))
    {
        skill = request.reference.take();
    }
    if let (true, LibrarySource::Git(url), Some(first)) =
        (address.is_ref_open, &request.source, &request.reference)
    {
        let path = format!("{first}/{}", request.subfolder);
        if let Some(reference) = git::ref_at_start(url, &path)? {
            request.subfolder = path[reference.len()..].trim_start_matches('/').into();
            request.reference = Some(reference.into());
        }
    }
    Ok((
        FetchRequest { reference: request.reference.filter(|reference| reference != "HEAD"), ..request },
        skill,
    ))
}

pub(super) fn check_subfolder(
    source: &LibrarySource,
    files: &std::path::Path,
    subfolder: &str,
) -> Result<()> {
    let is_there = subfolder.is_empty() || Folder::trusted(files)?.descendant(subfolder)?.is_some();
    let message = format!("{} has no folder {subfolder}", source.shown());
    ensure!(is_there, Problem::new("noLibrary", message).hint("check the subfolder"));
    Ok(())
}

impl FetchedSource {
    pub fn request(&self) -> &FetchRequest {
        &self.added.request
    }

    /// The source's files, where they are for now.
    pub fn library(&self, hub: &Hub) -> Library {
        let mut library = self.added.library(hub);
        if let Some((snapshot, pin)) = self.snapshot.as_ref().zip(library.pin.as_mut()) {
            pin.revision.clone_from(&snapshot.revision);
            (library.root, library.searched) = (snapshot.files.clone(), false);
        }
        library
    }

    /// Runs `work` on the index of the source's skills, followed by those of `others`. The source alone is
    /// scanned only once, however many steps look at it.
    pub fn with_index<T>(
        &self,
        hub: &Hub,
        others: &[Library],
        work: impl Fn(&SkillIndex) -> Result<T>,
    ) -> Result<T> {
        let libraries = [&[self.library(hub)], others].concat();
        let open = || SkillIndex::open(&hub.cache_dir(), &libraries, Freshness::Checked, hub.observer).ok();
        let known = others.is_empty().then(|| self.index.get_or_init(open).as_ref()).flatten();
        let result = hub.with_known_index(known, &libraries, work);
        if self.snapshot.is_some() {
            let _ = std::fs::remove_dir_all(index::cache_dir_of(&hub.cache_dir(), &libraries[0]));
        }
        result
    }

    /// Keeps the source for later updates of the skills that are pinned from it, and gives its library.
    pub fn keep(mut self, hub: &Hub) -> Result<Library> {
        if let LibrarySource::Folder(root) = &self.added.request.source {
            let is_known = libraries_file::load(hub)?.iter().any(|old| old.request == self.added.request);
            if is_known || hub.is_versioned_with_manifest(root) {
                return Ok(self.added.library(hub));
            }
        }
        let mut registry = Registry::open(hub)?;
        if let Some(snapshot) = &self.snapshot {
            registry.store(&mut self.added, snapshot)?;
        }
        let library = self.added.library(hub);
        match registry.libraries.iter_mut().find(|old| old.request == self.added.request) {
            // Another process may have replaced the snapshot that was found to be current.
            Some(old) if self.snapshot.is_none() && old.snapshot != self.added.snapshot => {
                return Ok(old.library(hub));
            }
            Some(old) => *old = AddedLibrary { name: old.name.clone(), searched: old.searched, ..self.added },
            None => registry.libraries.push(self.added),
        }
        registry.save().map(|()| library)
    }
}
