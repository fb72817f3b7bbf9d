//! The quick answer to "has anything changed?", which nearly every search of a folder asks.
//!
//! It is the tree's paths and stamps in depth-first order, cut into runs. A thread opens the folder
//! that a run's paths share and looks each up from there, so the system walks few steps, most of
//! them just walked, and no tree is built.

use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use foldhash::HashSet;
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use super::file_status::{self, ABSENT, Parent, UNSETTLED};
use super::folder_scan::{LibraryFolder, Slot};

const RUN: usize = 64;
/// Starting threads costs more than this many runs do.
const FEW_RUNS: usize = 8;

#[derive(Serialize, Deserialize)]
struct CheckBatch<'a> {
    shared: &'a str,
    #[serde(borrow)]
    checks: Vec<StampCheck<'a>>,
}

#[derive(Serialize, Deserialize)]
struct StampCheck<'a> {
    /// The folder's position in the tree.
    at: u32,
    /// From the shared folder.
    path: &'a str,
    #[serde(with = "postcard::fixint::le")]
    stamp: u64,
    /// Empty if the folder has no skill file.
    file: &'a str,
    #[serde(with = "postcard::fixint::le")]
    file_stamp: u64,
}

pub fn of(tree: &[LibraryFolder]) -> Result<Vec<u8>> {
    let mut pending = vec![(0, String::from("."))];
    let mut walk = std::iter::from_fn(|| {
        let (at, path): (u32, String) = pending.pop()?;
        let children = tree[at as usize].children.clone().rev();
        pending.extend(children.map(|child| (child, [&path, "/", &tree[child as usize].name].concat())));
        Some((at, path))
    });
    let mut runs = Vec::new();
    while let folders @ [(_, first), ..] = &walk.by_ref().take(RUN).collect::<Vec<_>>()[..] {
        let shared = (first.rmatch_indices('/').map(|(end, _)| &first[..=end]))
            .find(|start| folders.iter().all(|(_, path)| path.starts_with(start)))
            .unwrap_or_default();
        let checks = folders.iter().map(|(at, path)| {
            let LibraryFolder { stamp, skill, .. } = &tree[*at as usize];
            let (file, file_stamp) = skill.as_ref().map_or(("", UNSETTLED), |file| {
                (&file.name, if file.slot == Slot::Failed { UNSETTLED } else { file.stamp })
            });
            StampCheck { at: *at, path: &path[shared.len()..], stamp: *stamp, file, file_stamp }
        });
        runs.push(postcard::to_allocvec(&CheckBatch { shared, checks: checks.collect() })?);
    }
    Ok(postcard::to_allocvec(&runs)?)
}

/// The positions of the folders that may have changed, or `None` if `list` is no checklist.
pub fn changed(list: &[u8], root: &Path) -> Option<HashSet<u32>> {
    let (runs, now): (Vec<&[u8]>, _) = (postcard::from_bytes(list).ok()?, file_status::now());
    let check = |run: &[u8]| Some(postcard::from_bytes::<CheckBatch>(run).ok()?.changed(root, now));
    let found: Option<Vec<_>> = if runs.len() <= FEW_RUNS {
        runs.into_iter().map(check).collect()
    } else {
        runs.into_par_iter().with_max_len(1).map(check).collect()
    };
    Some(found?.into_iter().flatten().collect())
}

impl CheckBatch<'_> {
    fn changed(&self, root: &Path, now: Duration) -> Vec<u32> {
        let parent = Parent::open(&root.join(self.shared));
        let holds = |path: &str, stamp: u64| {
            let current = |parent: &Parent| parent.status(path, now).map_or(ABSENT, |status| status.stamp);
            stamp != UNSETTLED && parent.as_ref().is_ok_and(|parent| current(parent) == stamp)
        };
        let mut file = String::new();
        let changed = self.checks.iter().filter(|check| {
            file.clear();
            file.extend([check.path, "/", check.file]);
            !(holds(check.path, check.stamp) && (check.file.is_empty() || holds(&file, check.file_stamp)))
        });
        changed.map(|check| check.at).collect()
    }
}
