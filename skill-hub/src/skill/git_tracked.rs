//! Which files git tracks.

use std::path::{Path, PathBuf};

use anyhow::Result;
use foldhash::{HashMap, HashSet};
use shared::Observer;

/// The files that git tracks, listed once for each folder and cached.
pub struct Tracked<'a> {
    observer: &'a dyn Observer,
    names: HashMap<PathBuf, HashSet<Vec<u8>>>,
}

impl<'a> Tracked<'a> {
    pub fn new(observer: &'a dyn Observer) -> Self {
        Self { observer, names: HashMap::default() }
    }

    /// Whether `path` is a tracked file, or a folder that holds one.
    pub fn contains(&mut self, path: &Path) -> bool {
        let Some((dir, name)) = path.parent().zip(path.file_name()) else { return false };
        let names = self.names.entry(dir.into()).or_insert_with(|| {
            names_in(dir).unwrap_or_else(|error| {
                self.observer.warn(&format!("cannot tell what git tracks in {}: {error}", dir.display()));
                HashSet::default()
            })
        });
        names.contains(name.as_encoded_bytes())
    }
}

fn names_in(dir: &Path) -> Result<HashSet<Vec<u8>>> {
    if !dunce::canonicalize(dir)?.ancestors().any(|above| above.join(".git").exists()) {
        return Ok(HashSet::default());
    }
    let listing = shared::git::read_only(dir, &["ls-files", "-z"])?;
    let paths = listing.split(|&byte| byte == 0);
    Ok(paths.filter_map(|path| path.split(|&byte| byte == b'/').next()).map(Into::into).collect())
}
