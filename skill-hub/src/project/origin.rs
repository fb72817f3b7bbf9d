//! The link between a library's skill and a manifest's entry, in terms that hold on any machine.

use std::path::Path;

use anyhow::Result;
use shared::clock;
use shared::observer::Silent;

use super::{Entry, folder_name};
use crate::Hub;
use crate::index::{Catalog, Found};
use crate::library::Source;
use crate::skill::FILE_NAME;
use crate::skill::bundle::{self, Bundle};

/// A skill's `source` and `path` as a manifest has them.
fn origin(hub: &Hub, skill: &Found) -> (String, String) {
    let root = &skill.library.root;
    match &skill.library.pin {
        Some(pin) => {
            (pin.source.public(), format!("{}/{}", pin.subfolder, skill.folder()).trim_matches('/').into())
        }
        None if root.starts_with(&hub.places.project) => {
            (format!("./{}", bundle::relative(&hub.places.project, root)), skill.folder().into())
        }
        None => (Source::Folder(root.clone()).public(), skill.folder().into()),
    }
}

impl Entry {
    /// The entry for `skill`, whose files as installed are `files`, in place of `old` if there is one.
    pub(super) fn pin(hub: &Hub, skill: &Found, files: &Bundle, old: Option<&Entry>) -> Self {
        let ((source, path), name, files) = (origin(hub, skill), skill.record.name.clone(), files.hashes());
        let dir = old.map_or_else(|| folder_name(&name, "skill"), |old| old.folder().into());
        let entry = Self {
            source,
            pulled_at: old.map(|old| old.pulled_at.clone()).unwrap_or_default(),
            path: Some(path),
            revision: skill.library.pin.as_ref().map(|pin| pin.revision.clone()),
            dir: (dir != name).then_some(dir),
            hash: Some(bundle::digest(&files)),
            other: old.map(|old| old.other.clone()).unwrap_or_default(),
            files,
            name,
        };
        if Some(&entry) == old { entry } else { Self { pulled_at: clock::now(), ..entry } }
    }

    /// Whether this was pulled from the place where `skill` is.
    pub fn is_from(&self, hub: &Hub, skill: &Found) -> bool {
        let (source, path) = origin(hub, skill);
        // A teammate's copy of a library folder may have another name.
        let both_folders = self.source.starts_with("folder:") && !skill.library.is_snapshot();
        match &self.path {
            Some(own) => *own == path && (self.source == source || both_folders),
            None => skill.path().parent() == Some(Path::new(&self.source)),
        }
    }

    /// The skill that this was pulled from, as its library has it now, even if it moved there.
    pub(super) fn upstream<'a>(&self, hub: &Hub, catalog: &'a Catalog) -> Result<Option<Found<'a>>> {
        let (mut same_source, others): (Vec<_>, Vec<_>) = catalog
            .ranked(catalog.docs_named(&self.name)?)?
            .into_iter()
            .partition(|skill| origin(hub, skill).0 == self.source);
        let in_place = same_source.iter().chain(&others).find(|skill| self.is_from(hub, skill)).cloned();
        Ok(in_place.or_else(|| same_source.pop().filter(|_| same_source.is_empty())))
    }
}

/// A library's skill as it would be installed, and whether Pi needed it repaired.
pub fn prepare(hub: &Hub, file: &Path, library: &Path) -> Result<(Bundle, bool)> {
    let mut files = Bundle::of_library(file, library, hub.observer)?;
    let repaired = files.make_loadable(file)?;
    Ok((files, repaired))
}

/// The folder that pi-skill-hub copied for `entry`, as it is now. Only to compare with.
pub fn unpinned_source(entry: &Entry) -> Option<Bundle> {
    let dir = Path::new(&entry.source);
    let file = Some(dir.join(FILE_NAME)).filter(|file| dir.is_absolute() && file.is_file())?;
    Bundle::of_library(&file, dir, &Silent).ok()
}
