//! Whether a library's version of a skill is later than the one that a project pins.
//!
//! A pin may come from a teammate whose copy of the library is ahead of this machine's, and a folder
//! or a tarball has no history to ask. File times do not help: a stale copy made today looks new.
//! So the versions that each place was seen to hold are noted, in order, in the user's own folder.

use std::fmt::Display;
use std::path::{Path, PathBuf};

use shared::files::{self, Care};
use xxhash_rust::xxh3::xxh3_64;

use super::Entry;
use crate::Hub;
use crate::index::Found;
use crate::library::Source;

const VERSIONS_KEPT: usize = 200;

fn file(hub: &Hub, skill: &Found) -> PathBuf {
    match &skill.library.pin {
        // Not by its public name, which two repositories on this machine can share.
        Some(pin) => file_of(hub, format_args!("{} {}", pin.source.shown(), pin.subfolder), skill.folder()),
        None => file_of(hub, skill.library.root.display(), skill.folder()),
    }
}

fn file_of(hub: &Hub, library: impl Display, folder: &str) -> PathBuf {
    hub.data_dir().join("seen").join(format!("{:016x}", xxh3_64(format!("{library} {folder}").as_bytes())))
}

fn read(file: &Path) -> Vec<String> {
    let text = files::read_text(file, 1 << 20).ok().flatten().unwrap_or_default();
    text.lines().map(Into::into).collect()
}

/// The hashes that the place of `skill` has held, oldest first.
fn seen(hub: &Hub, skill: &Found) -> Vec<String> {
    read(&file(hub, skill))
}

/// Whether a skill was ever pulled from `folder` of the library folder `root`.
pub fn knows(hub: &Hub, root: &Path, folder: &str) -> bool {
    file_of(hub, root.display(), folder).exists()
}

/// Whether `folder` of the library folder `root` ever held what `entry` pins.
pub fn folder_held(hub: &Hub, root: &Path, folder: &str, entry: &Entry) -> bool {
    entry.hash.as_ref().is_some_and(|hash| read(&file_of(hub, root.display(), folder)).contains(hash))
}

/// Notes that `skill` is now as `entry` pins it. A note that is lost only makes an update ask.
pub fn note(hub: &Hub, skill: &Found, entry: &Entry) {
    let mut hashes = seen(hub, skill);
    if let Some(hash) = entry.hash.as_ref().filter(|&hash| hashes.last() != Some(hash)) {
        hashes.retain(|old| old != hash);
        hashes.push(hash.clone());
        let kept = &hashes[hashes.len().saturating_sub(VERSIONS_KEPT)..];
        let _ = files::write_atomic(&file(hub, skill), kept.join("\n").as_bytes(), Care::Disposable);
    }
}

/// Whether the place of `skill` ever held what `entry` pins.
pub fn held(hub: &Hub, skill: &Found, entry: &Entry) -> bool {
    entry.hash.as_ref().is_some_and(|hash| seen(hub, skill).contains(hash))
}

/// Whether going from `pinned` to `next`, which is `skill` as it is now, could be a step back.
pub fn may_go_back(hub: &Hub, skill: &Found, pinned: &Entry, next: &Entry) -> bool {
    // A folder inside the project travels with the manifest.
    if pinned.hash.is_none() || pinned.hash == next.hash || pinned.source.starts_with("./") {
        return false;
    }
    // The pinned version is still there if all that `next` lacks of it is files that a `.gitignore` names.
    let dir = skill.library.root.join(skill.folder());
    let lacks_only_ignored = next.files.iter().all(|(path, hash)| pinned.files.get(path) == Some(hash))
        && pinned.files.keys().all(|path| next.files.contains_key(path) || dir.join(path).exists());
    if lacks_only_ignored {
        return false;
    }
    // A source that is known only by a name may be another of that name, or an older copy.
    let is_fetched_since = skill.library.pin.as_ref().is_some_and(|pin| {
        Source::from_public(&pinned.source).is_some()
            && pin.reference == pinned.reference
            && (pin.fetched_at >= pinned.pulled_at || next.revision == pinned.revision)
    });
    let hashes = seen(hub, skill);
    let when = |entry: &Entry| hashes.iter().position(|hash| Some(hash) == entry.hash.as_ref());
    !is_fetched_since && when(pinned).is_none_or(|pinned| when(next).is_some_and(|next| next < pinned))
}
