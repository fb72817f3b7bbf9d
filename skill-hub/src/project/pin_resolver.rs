//! Finds the exact files that a manifest's entry pins, in a library or else at its source's pinned revision.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use anyhow::Result;
use itertools::Itertools;
use shared::{Problem, links, text};

use super::pinned_sources::Consent;
use super::{ManifestEntry, library_guard, origin, version_history};
use crate::Hub;
use crate::index::{LibrarySkill, SkillIndex};
use crate::library::libraries_file::snapshots;
use crate::library::{LibrarySource, Snapshot};
use crate::skill::bundle::{self, Bundle};
use crate::skill::{self, Ignores};

/// Fetches each source once, and asks about each once.
pub(super) struct PinResolver<'a> {
    hub: &'a Hub<'a>,
    index: &'a SkillIndex,
    consent: Consent<'a>,
    /// The user's answer for each source that they were asked about.
    allowed: HashMap<String, bool>,
    fetched: HashMap<(String, Option<String>), Result<Option<Snapshot>, Problem>>,
}

impl<'a> PinResolver<'a> {
    pub fn new(hub: &'a Hub, index: &'a SkillIndex, consent: Consent<'a>) -> Self {
        Self { hub, index, consent, allowed: HashMap::new(), fetched: HashMap::new() }
    }

    /// Finds a skill in the current libraries whose files match the pin of `entry`.
    fn in_libraries(&self, entry: &ManifestEntry) -> Result<Option<(LibrarySkill<'a>, Bundle)>> {
        let upstream = entry.upstream(self.hub, self.index)?;
        let mut failure = None;
        for skill in upstream.into_iter().chain(self.index.named(entry.library_name())?) {
            let by_pin = entry.hash.is_some().then(|| skill.ignores_except(self.hub, &entry.files));
            for ignores in by_pin.into_iter().chain(std::iter::once_with(|| skill.ignores(self.hub))) {
                match origin::prepare_at(self.hub, &skill.path(), &skill.library.root, ignores, entry) {
                    Ok((files, _)) if is_pinned(entry, &files) => return Ok(Some((skill, files))),
                    Ok(_) => {}
                    Err(error) => failure = failure.or(Some(error)),
                }
            }
        }
        // A copy that cannot be read matters only if the pinned revision cannot be fetched either.
        failure.filter(|_| entry.revision.is_none()).map_or(Ok(None), Err)
    }

    /// Asks and fetches for `entry` ahead of [`Self::files`], which then reports any failure.
    pub fn prefetch(&mut self, entry: &ManifestEntry) {
        if LibrarySource::from_public(&entry.source).is_some()
            && !matches!(self.in_libraries(entry), Ok(Some(_)))
        {
            let _ = self.source_root(entry);
        }
    }

    /// Whether the user said yes to `source`, and it could be fetched.
    pub fn has_fetched(&self, source: &str) -> bool {
        self.fetched.iter().any(|((fetched, _), snapshot)| fetched == source && snapshot.is_ok())
    }

    /// The files of `entry`, and the entry to record for them.
    pub fn files(&mut self, entry: &ManifestEntry) -> Result<(ManifestEntry, Bundle)> {
        let hub = self.hub;
        if let Some((skill, files)) = self.in_libraries(entry)? {
            origin::refuse_lfs_pointers(&entry.name, &files, Some(entry))?;
            let pinned = match entry.hash {
                Some(_) => entry.clone(),
                None => ManifestEntry::pin(hub, &skill, &files, Some(entry)),
            };
            version_history::record(hub, &skill, &pinned, None);
            library_guard::remember_source(hub, &skill);
            return Ok((pinned, files));
        }
        let source = text::one_line(&entry.source, 300);
        let missing = |why: &str, hint: &str| {
            let message = format!("cannot install {} from {source}: {why}", entry.name);
            anyhow::Error::from(Problem::new("unavailable", message).hint(hint))
        };
        let Some(root) = self.source_root(entry)? else {
            let named = self.index.named(entry.library_name())?;
            for skill in &named {
                let files = origin::read(hub, &skill.path(), &skill.library.root, skill.ignores(hub))?;
                origin::refuse_lfs_pointers(&entry.name, &files, Some(entry))?;
            }
            if named.is_empty() {
                let hint = "add that library with `skill-hub library add`, then run this again";
                return Err(missing("none of your libraries has it", hint));
            }
            let hint =
                "bring the library up to date; or `skill-hub pull --force` takes its version and pins it";
            return Err(missing("your libraries have another version", hint));
        };
        let Some(files) = read_pinned(hub, &root, entry)?.filter(|files| is_pinned(entry, files)) else {
            let hint = "`skill-hub update` takes today's version and pins it";
            return Err(missing("what is there does not match the pinned hash", hint));
        };
        Ok((entry.clone(), files))
    }

    /// Fetches an entry's source at its pinned revision, and gives its folder. `None` if it cannot be fetched.
    fn source_root(&mut self, entry: &ManifestEntry) -> Result<Option<PathBuf>> {
        let key = (entry.source.clone(), entry.revision.clone());
        if !self.fetched.contains_key(&key) {
            let snapshot = self.fetch(entry).map_err(|error| Problem::describe(&error));
            self.fetched.insert(key.clone(), snapshot);
        }
        Ok(self.fetched[&key].as_ref().map_err(Problem::clone)?.as_ref().map(|it| it.files.clone()))
    }

    fn fetch(&mut self, entry: &ManifestEntry) -> Result<Option<Snapshot>> {
        let (sources, revision) =
            (self.permitted(entry)?, entry.revision.as_deref().or(entry.reference.as_deref()));
        let attempts = sources.iter().map(|it| Snapshot::fetch(it, revision, None, &snapshots(self.hub)));
        attempts.find_or_last(Result::is_ok).unwrap_or(Ok(None))
    }

    /// The sources that may be fetched for an entry. There can be several, since local repositories may share a
    /// name.
    fn permitted(&mut self, entry: &ManifestEntry) -> Result<Vec<LibrarySource>> {
        if entry.hash.is_none() {
            return Ok(Vec::new());
        }
        let mut own = self.hub.approved_sources(&entry.source)?;
        own.retain(|source| {
            matches!(source, LibrarySource::Git(_) | LibrarySource::Npm(_) | LibrarySource::Download(_))
        });
        let Some(source) = LibrarySource::from_public(&entry.source).filter(|_| own.is_empty()) else {
            return Ok(own);
        };
        let shown = text::one_line(&entry.source, 300);
        if !self.allowed.contains_key(&entry.source) {
            self.allowed.insert(entry.source.clone(), (self.consent)(&shown)?);
        }
        if !self.allowed[&entry.source] {
            return Err(self.hub.unapproved(&format!("{} comes from", entry.name), &shown).into());
        }
        Ok(vec![source])
    }
}

fn is_pinned(entry: &ManifestEntry, files: &Bundle) -> bool {
    entry.hash.as_ref().is_none_or(|hash| *hash == bundle::folder_hash(&files.hashes()))
}

/// The skill at an entry's `path` below `root`, if one is there.
fn read_pinned(hub: &Hub, root: &Path, entry: &ManifestEntry) -> Result<Option<Bundle>> {
    let root = dunce::canonicalize(root)?;
    let file = skill::file_in(&root.join(entry.path.as_deref().unwrap_or_default()));
    let file = file.filter(|file| links::real_below(&root, file).is_some());
    let ignores = |file: &Path| Ignores::in_snapshot(file, &root).except(&entry.files);
    file.map(|file| Ok(origin::prepare_at(hub, &file, &root, ignores(&file), entry)?.0)).transpose()
}
