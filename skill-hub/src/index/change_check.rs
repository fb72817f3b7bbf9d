//! Finds quickly which folders of a library have changed. Nearly every search of a folder does this first.
//!
//! The paths and stamps of the tree are stored depth first, in batches. A thread opens the folder that a
//! batch's paths have in common and calls `stat` relative to it, so the kernel resolves few path components,
//! most of them just used, and the tree need not be decoded.

use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use foldhash::HashSet;
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use super::file_status::{self, ABSENT, Parent, TOO_RECENT};
use super::folder_scan::{LibraryFolder, Slot};

const BATCH_SIZE: usize = 64;
/// Starting threads takes longer than checking this many batches.
const MAX_SERIAL_BATCHES: usize = 8;

#[derive(Serialize, Deserialize)]
struct CheckBatch<'a> {
    common_folder: &'a str,
    #[serde(borrow)]
    checks: Vec<StampCheck<'a>>,
}

#[derive(Serialize, Deserialize)]
struct StampCheck<'a> {
    /// The folder's position in the tree.
    at: u32,
    /// Relative to the batch's common folder.
    path: &'a str,
    #[serde(with = "postcard::fixint::le")]
    stamp: u64,
    /// Empty if the folder has no skill file.
    file: &'a str,
    #[serde(with = "postcard::fixint::le")]
    file_stamp: u64,
}

pub fn encode(tree: &[LibraryFolder]) -> Result<Vec<u8>> {
    let mut pending = vec![(0, String::from("."))];
    let mut walk = std::iter::from_fn(|| {
        let (at, path): (u32, String) = pending.pop()?;
        let children = tree[at as usize].children.clone().rev();
        pending.extend(children.map(|child| (child, [&path, "/", &tree[child as usize].name].concat())));
        Some((at, path))
    });
    let mut batches = Vec::new();
    while let folders @ [(_, first), ..] = &walk.by_ref().take(BATCH_SIZE).collect::<Vec<_>>()[..] {
        let common_folder = (first.rmatch_indices('/').map(|(end, _)| &first[..=end]))
            .find(|start| folders.iter().all(|(_, path)| path.starts_with(start)))
            .unwrap_or_default();
        let checks = folders.iter().map(|(at, path)| {
            let LibraryFolder { stamp, skill, .. } = &tree[*at as usize];
            let (file, file_stamp) = skill.as_ref().map_or(("", TOO_RECENT), |file| {
                (&file.name, if file.slot == Slot::Failed { TOO_RECENT } else { file.stamp })
            });
            StampCheck { at: *at, path: &path[common_folder.len()..], stamp: *stamp, file, file_stamp }
        });
        batches.push(postcard::to_allocvec(&CheckBatch { common_folder, checks: checks.collect() })?);
    }
    Ok(postcard::to_allocvec(&batches)?)
}

/// The tree positions of the folders that may have changed, or `None` if `encoded` is not from [`encode`].
pub fn changed(encoded: &[u8], root: &Path) -> Option<HashSet<u32>> {
    let (batches, now): (Vec<&[u8]>, _) = (postcard::from_bytes(encoded).ok()?, file_status::now());
    let check = |batch: &[u8]| Some(postcard::from_bytes::<CheckBatch>(batch).ok()?.changed(root, now));
    let found: Option<Vec<_>> = if batches.len() <= MAX_SERIAL_BATCHES {
        batches.into_iter().map(check).collect()
    } else {
        batches.into_par_iter().with_max_len(1).map(check).collect()
    };
    Some(found?.into_iter().flatten().collect())
}

impl CheckBatch<'_> {
    fn changed(&self, root: &Path, now: Duration) -> Vec<u32> {
        let parent = Parent::open(&root.join(self.common_folder));
        let is_unchanged = |path: &str, stamp: u64| {
            let current = |parent: &Parent| parent.status(path, now).map_or(ABSENT, |status| status.stamp);
            stamp != TOO_RECENT && parent.as_ref().is_ok_and(|parent| current(parent) == stamp)
        };
        let mut file = String::new();
        let changed = self.checks.iter().filter(|check| {
            file.clear();
            file.extend([check.path, "/", check.file]);
            !(is_unchanged(check.path, check.stamp)
                && (check.file.is_empty() || is_unchanged(&file, check.file_stamp)))
        });
        changed.map(|check| check.at).collect()
    }
}
