//! Whether a library's version of a skill is later than the one that a project pins.
//!
//! A pin may come from a teammate whose copy of the library is ahead of this machine's, and a folder
//! or a tarball has no history to ask. File times do not help: a stale copy made today looks new.
//! So the versions that each place was seen to hold are noted, in order, in the user's own folder.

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
        None => file_of(hub, skill.library.root.display(), skill.folder()),
    }
}

fn snapshot_file(hub: &Hub, pin: &Pin, folder: &str) -> PathBuf {
    // Not by its public name, which two repositories on this machine can share.
    file_of(hub, format_args!("{} {}", pin.source.shown(), pin.subfolder), folder)
}

fn location_file(hub: &Hub, entry: &ManifestEntry) -> Option<PathBuf> {
    let pin = format!("{} {}", entry.path.as_ref()?, entry.hash.as_ref()?);
    Some(file_of(hub, &entry.source, &pin).with_extension("from"))
}

fn file_of(hub: &Hub, library: impl Display, folder: &str) -> PathBuf {
    hub.data_dir().join("seen").join(format!("{:016x}", xxh3_64(format!("{library} {folder}").as_bytes())))
}

fn read(file: &Path) -> Vec<String> {
    let text = files::read_text(file, 1 << 20).ok().flatten().unwrap_or_default();
    text.lines().map(Into::into).collect()
}

/// The hashes that the place of `skill` has held, oldest first.
fn seen(hub: &Hub, skill: &LibrarySkill) -> Vec<String> {
    read(&file(hub, skill))
}

/// Whether a skill was ever pulled from `folder` of the library folder `root`.
pub fn knows(hub: &Hub, root: &Path, folder: &str) -> bool {
    file_of(hub, root.display(), folder).exists()
}

/// Where on this machine the files that `entry` pins were last taken from.
pub fn last_location(hub: &Hub, entry: &ManifestEntry) -> Option<String> {
    files::read_text(&location_file(hub, entry)?, 1 << 20).ok()?
}

/// The hashes that `library` has held at the path of `entry`, while it was named as that entry's source.
/// `None` unless the pinned one is among them.
pub fn at_recorded_path(hub: &Hub, library: &Library, entry: &ManifestEntry) -> Option<Vec<String>> {
    let (path, hash) = entry.path.as_ref().zip(entry.hash.as_ref())?;
    let files = if let Some(pin) = &library.pin {
        let folder = path.strip_prefix(&pin.subfolder).filter(|_| pin.source.public() == entry.source)?;
        vec![snapshot_file(hub, pin, folder.trim_start_matches('/'))]
    } else {
        let roots = std::iter::once(library.root.clone()).chain(known_folders::paths_of(hub, &library.root));
        let named = roots.filter(|root| origin::folder_source(hub, root) == entry.source);
        named.map(|root| file_of(hub, root.display(), path)).collect()
    };
    files.iter().map(|file| read(file)).find(|hashes| hashes.contains(hash))
}

/// The hashes that `skill` has had, here or before it moved. `None` unless `entry` pins one of them.
fn including(hub: &Hub, skill: &LibrarySkill, entry: &ManifestEntry) -> Option<Vec<String>> {
    let here =
        Some(seen(hub, skill)).filter(|hashes| entry.hash.as_ref().is_some_and(|it| hashes.contains(it)));
    here.or_else(|| at_recorded_path(hub, skill.library, entry))
}

/// Notes that `skill` is now as `entry` pins it, and was as `earlier` pins it if that is the same skill.
/// A note that is lost only makes an update ask.
pub fn note(hub: &Hub, skill: &LibrarySkill, entry: &ManifestEntry, earlier: Option<&ManifestEntry>) {
    let location = origin::location(hub, skill);
    if let Some(file) =
        location_file(hub, entry).filter(|_| last_location(hub, entry).as_ref() != Some(&location))
    {
        let _ = files::write_atomic(&file, location.as_bytes(), WriteMode::Disposable);
    }
    let here = seen(hub, skill);
    if let Some(hash) = entry.hash.as_ref().filter(|&hash| here.last() != Some(hash)) {
        let mut hashes = earlier.and_then(|earlier| including(hub, skill, earlier)).unwrap_or(here);
        hashes.retain(|old| old != hash);
        hashes.push(hash.clone());
        let kept = &hashes[hashes.len().saturating_sub(VERSIONS_KEPT)..];
        let _ = files::write_atomic(&file(hub, skill), kept.join("\n").as_bytes(), WriteMode::Disposable);
    }
}

/// Whether the place of `skill` ever held what `entry` pins.
pub fn held(hub: &Hub, skill: &LibrarySkill, entry: &ManifestEntry) -> bool {
    entry.hash.as_ref().is_some_and(|hash| seen(hub, skill).contains(hash))
}

/// Whether going from `pinned` to `next`, which is `skill` as it is now, could be a step back.
pub fn may_go_back(hub: &Hub, skill: &LibrarySkill, pinned: &ManifestEntry, next: &ManifestEntry) -> bool {
    // A folder inside the project travels with the manifest.
    if pinned.hash.is_none() || pinned.hash == next.hash || pinned.source.starts_with("./") {
        return false;
    }
    // Two pins of one commit differ only in the files that were left out.
    let is_git = skill.library.pin.as_ref().is_some_and(|pin| matches!(pin.source, LibrarySource::Git(_)));
    if is_git && pinned.revision == next.revision {
        return false;
    }
    // The pinned version is still there if all that `next` lacks of it is ignored files.
    let dir = skill.library.root.join(skill.folder());
    let lacks_only_ignored = next.files.iter().all(|(path, hash)| pinned.files.get(path) == Some(hash))
        && pinned.files.keys().all(|path| next.files.contains_key(path) || dir.join(path).exists());
    if lacks_only_ignored {
        return false;
    }
    // A source that is known only by a name may be another of that name, or an older copy.
    let is_fetched_since = skill.library.pin.as_ref().is_some_and(|pin| {
        LibrarySource::from_public(&pinned.source).is_some()
            && pin.reference == pinned.reference
            && (pin.fetched_at >= pinned.pulled_at || next.revision == pinned.revision)
    });
    let hashes = including(hub, skill, pinned).unwrap_or_default();
    let when = |entry: &ManifestEntry| hashes.iter().position(|hash| Some(hash) == entry.hash.as_ref());
    !is_fetched_since && when(pinned).is_none_or(|pinned| when(next).is_some_and(|next| next < pinned))
}
