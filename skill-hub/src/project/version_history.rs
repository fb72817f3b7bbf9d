//! Remembers the versions that each library skill has had, so that an update cannot be a downgrade.
//!
//! A pin may come from a teammate whose library is ahead of ours. A folder or a tarball has no history to ask,
//! and a stale copy made today has new file times. So the hashes seen are stored, in order, in the user's data
//! folder.

use std::fmt::Display;
use std::path::{Path, PathBuf};

use shared::files::{self, WriteMode};
use xxhash_rust::xxh3::xxh3_64;

use super::{ManifestEntry, origin};
use crate::Hub;
use crate::index::LibrarySkill;
use crate::library::{Library, LibrarySource, Pin, known_folders};

const VERSIONS_KEPT: usize = 200;

fn file(hub: &Hub, skill: &LibrarySkill) -> PathBuf {
    match &skill.library.pin {
        Some(pin) => snapshot_file(hub, pin, skill.folder()),
        None => history_file(hub, skill.library.root.display(), skill.folder()),
    }
}

fn snapshot_file(hub: &Hub, pin: &Pin, folder: &str) -> PathBuf {
    // The key is the source's full path, because two repositories on this machine can have the same public
    // name.
    history_file(hub, format_args!("{} {}", pin.source.shown(), pin.subfolder), folder)
}

fn location_file(hub: &Hub, entry: &ManifestEntry) -> Option<PathBuf> {
    let pin = format!("{} {}", entry.path.as_ref()?, entry.hash.as_ref()?);
    Some(history_file(hub, &entry.source, &pin).with_extension("from"))
}

fn history_file(hub: &Hub, library: impl Display, folder: &str) -> PathBuf {
    hub.data_dir().join("seen").join(format!("{:016x}", xxh3_64(format!("{library} {folder}").as_bytes())))
}

fn read(file: &Path) -> Vec<String> {
    let text = files::read_text(file, 1 << 20).ok().flatten().unwrap_or_default();
    text.lines().map(Into::into).collect()
}

/// The hashes seen at the library path of `skill`, oldest first.
fn history(hub: &Hub, skill: &LibrarySkill) -> Vec<String> {
    read(&file(hub, skill))
}

/// Whether a skill was ever pulled from `folder` of the library folder `root`.
pub fn was_pulled_from(hub: &Hub, root: &Path, folder: &str) -> bool {
    history_file(hub, root.display(), folder).exists()
}

/// Where on this machine the files that `entry` pins were last taken from.
pub fn last_location(hub: &Hub, entry: &ManifestEntry) -> Option<String> {
    files::read_text(&location_file(hub, entry)?, 1 << 20).ok()?
}

/// The hashes seen at the path of `entry` in `library`, under the source name that `entry` records. `None`
/// unless they include the pinned hash.
pub fn at_recorded_path(hub: &Hub, library: &Library, entry: &ManifestEntry) -> Option<Vec<String>> {
    let (path, hash) = entry.path.as_ref().zip(entry.hash.as_ref())?;
    let files = if let Some(pin) = &library.pin {
        let folder = path.strip_prefix(&pin.subfolder).filter(|_| pin.source.public() == entry.source)?;
        vec![snapshot_file(hub, pin, folder.trim_start_matches('/'))]
    } else {
        let roots = std::iter::once(library.root.clone()).chain(known_folders::paths_of(hub, &library.root));
        let named = roots.filter(|root| origin::folder_source(hub, root) == entry.source);
        named.map(|root| history_file(hub, root.display(), path)).collect()
    };
    files.iter().map(|file| read(file)).find(|hashes| hashes.contains(hash))
}

/// The hashes that `skill` has had, here or before it moved. `None` unless `entry` pins one of them.
fn history_with_pin(hub: &Hub, skill: &LibrarySkill, entry: &ManifestEntry) -> Option<Vec<String>> {
    let known_here =
        Some(history(hub, skill)).filter(|hashes| entry.hash.as_ref().is_some_and(|it| hashes.contains(it)));
    known_here.or_else(|| at_recorded_path(hub, skill.library, entry))
}

/// Records the hash and location that `entry` pins for `skill`. The history of `earlier`, its previous pin,
/// carries over if the skill has moved. Failures are ignored: a lost record only makes `update` ask for
/// --allow-older.
pub fn record(hub: &Hub, skill: &LibrarySkill, entry: &ManifestEntry, earlier: Option<&ManifestEntry>) {
    let location = origin::location(hub, skill);
    let has_moved = last_location(hub, entry).as_ref() != Some(&location);
    if let Some(file) = location_file(hub, entry).filter(|_| has_moved) {
        let _ = files::write_atomic(&file, location.as_bytes(), WriteMode::Disposable);
    }
    let known_here = history(hub, skill);
    if let Some(hash) = entry.hash.as_ref().filter(|&hash| known_here.last() != Some(hash)) {
        let mut hashes =
            earlier.and_then(|earlier| history_with_pin(hub, skill, earlier)).unwrap_or(known_here);
        hashes.retain(|old| old != hash);
        hashes.push(hash.clone());
        let kept = &hashes[hashes.len().saturating_sub(VERSIONS_KEPT)..];
        let _ = files::write_atomic(&file(hub, skill), kept.join("\n").as_bytes(), WriteMode::Disposable);
    }
}

/// Whether the hash that `entry` pins was ever seen at the library path of `skill`.
pub fn ever_held(hub: &Hub, skill: &LibrarySkill, entry: &ManifestEntry) -> bool {
    entry.hash.as_ref().is_some_and(|hash| history(hub, skill).contains(hash))
}

/// Whether `new`, which pins `skill` as it is now, may be an earlier version than the existing pin `old`.
pub fn may_be_downgrade(hub: &Hub, skill: &LibrarySkill, old: &ManifestEntry, new: &ManifestEntry) -> bool {
    // A library inside the project is versioned together with the manifest, so it cannot be behind.
    if old.hash.is_none() || old.hash == new.hash || old.source.starts_with("./") {
        return false;
    }
    // Two pins of one commit differ only in the files that were left out.
    let is_git = skill.library.pin.as_ref().is_some_and(|pin| matches!(pin.source, LibrarySource::Git(_)));
    if is_git && old.revision == new.revision {
        return false;
    }
    // If `new` lacks only files that are now ignored, it is still the pinned version.
    let dir = skill.library.root.join(skill.folder());
    let lacks_only_ignored = new.files.iter().all(|(path, hash)| old.files.get(path) == Some(hash))
        && old.files.keys().all(|path| new.files.contains_key(path) || dir.join(path).exists());
    if lacks_only_ignored {
        return false;
    }
    // A remote source that was fetched after the pull is up to date. A local one is known only by its name, and
    // may be an older copy.
    let is_fetched_since = skill.library.pin.as_ref().is_some_and(|pin| {
        LibrarySource::from_public(&old.source).is_some()
            && pin.reference == old.reference
            && (pin.fetched_at >= old.pulled_at || new.revision == old.revision)
    });
    let hashes = history_with_pin(hub, skill, old).unwrap_or_default();
    let position = |entry: &ManifestEntry| hashes.iter().position(|hash| Some(hash) == entry.hash.as_ref());
    !is_fetched_since && position(old).is_none_or(|old| position(new).is_some_and(|new| new < old))
}
