//! The tree of a long session, kept between runs so that a turn costs only what it added.
//!
//! An offset alone is no safe cursor, because Pi may rewrite a file in place. So a cached tree counts
//! only while its header and a spread of its lines are still where they were, and each line that is
//! later read through it is checked against its hash again.

use std::io::Read;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use shared::files::{self, WriteMode};
use xxhash_rust::xxh3::{Xxh3, xxh3_64};

use super::tree::Orphans;
use super::{FileStamp, Scanned, Session, SessionTree, TreeEntry};
use crate::recording::identity::sha256_hex;

/// Raise it whenever [`TreeEntry`], or what is computed into it, changes.
const FORMAT: u32 = 5;
const SAMPLES: usize = 16;
/// Room for the entries that follow the cached ones, so that adding them moves nothing.
const HEADROOM: usize = 1024;

/// A file is: the checksum of the rest, the length of this as JSON, this, the ids, the entries.
#[derive(Serialize, Deserialize)]
struct CacheHeader {
    format: u32,
    header: u64,
    stamp: FileStamp,
    scanned: Scanned,
    part_types: Vec<String>,
    orphans: Orphans,
    id_bytes: usize,
    entries: usize,
}

pub(super) fn path(dir: &Path, session_file: &Path) -> PathBuf {
    dir.join(format!("{}.tree", sha256_hex(session_file.as_os_str().as_encoded_bytes())))
}

/// Gives `session` the cached tree if that still describes its file.
pub(super) fn load(path: &Path, session: &mut Session) {
    let Some((contents, tree)) = read(path) else { return };
    let now = session.stamp;
    let only_grew =
        now == contents.stamp || (now.length > contents.stamp.length && now.file == contents.stamp.file);
    let step = tree.entries.len().div_ceil(SAMPLES).max(1);
    if only_grew
        && contents.header == xxh3_64(session.header.line.as_bytes())
        && tree.entries.iter().rev().step_by(step).all(|entry| session.read_checked(entry).is_ok())
    {
        (session.tree, session.scanned) = (tree, contents.scanned);
    }
}

fn read(path: &Path) -> Option<(CacheHeader, SessionTree)> {
    let mut file = std::fs::File::open(path).ok()?;
    let size = usize::try_from(file.metadata().ok()?.len()).ok()?;
    let mut words = [[0; 8]; 2];
    file.read_exact(words.as_flattened_mut()).ok()?;
    let [checksum, json_bytes] = words.map(u64::from_le_bytes);
    let mut hasher = Xxh3::new();
    let mut take = |bytes: &mut [u8]| file.read_exact(bytes).ok().map(|()| hasher.update(bytes));
    let plausible = |count: usize| (count <= size).then_some(count);

    let mut json = vec![0; plausible(json_bytes as usize)?];
    take(&mut json)?;
    let mut contents: CacheHeader = serde_json::from_slice(&json).ok()?;
    let mut ids = vec![0; plausible(contents.id_bytes)?];
    take(&mut ids)?;
    plausible(contents.entries.checked_mul(size_of::<TreeEntry>())?)?;
    let mut entries: Vec<TreeEntry> = bytemuck::zeroed_vec(contents.entries + HEADROOM);
    entries.truncate(contents.entries);
    take(bytemuck::cast_slice_mut(&mut entries))?;

    (hasher.digest() == checksum && contents.format == FORMAT).then_some(())?;
    let tree = SessionTree::from_parts(
        entries,
        String::from_utf8(ids).ok()?,
        std::mem::take(&mut contents.part_types),
        std::mem::take(&mut contents.orphans),
    );
    Some((contents, tree))
}

/// A cache that cannot be written costs only time.
pub(super) fn save(path: &Path, session: &Session) {
    let tree = &session.tree;
    let contents = CacheHeader {
        format: FORMAT,
        header: xxh3_64(session.header.line.as_bytes()),
        stamp: session.stamp,
        scanned: session.scanned.clone(),
        part_types: tree.part_types.clone(),
        orphans: tree.orphans.clone(),
        id_bytes: tree.ids.len(),
        entries: tree.entries.len(),
    };
    let Ok(json) = serde_json::to_vec(&contents) else { return };
    let length = (json.len() as u64).to_le_bytes();
    let mut bytes =
        [&[0; 8][..], &length, &json, tree.ids.as_bytes(), bytemuck::cast_slice(&tree.entries)].concat();
    let checksum = xxh3_64(&bytes[16..]);
    bytes[..8].copy_from_slice(&checksum.to_le_bytes());
    let _ = files::write_atomic(path, &bytes, WriteMode::Disposable);
}
