//! Reading an installed skill's folder, which may hold anything that its user put there.

use std::path::Path;

use walkdir::WalkDir;

use super::bundle::{BY_PRODUCTS, Bundle, WHOLE_SKILL, mode, relative};
use super::{Ignores, is_skipped};

/// The entry of [`Bundle::unread`] for a skill's folder that is a link or a file, or cannot be listed.
pub const WHOLE_FOLDER: &str = ".";

impl Bundle {
    /// Reads an installed folder without following links, or gives `None` if it is missing. Unreadable files
    /// are listed and not errors, so that one bad skill cannot stop a command on all skills.
    pub fn of_installed(dir: &Path, mut ignores: Option<Ignores>) -> Option<Self> {
        let kind = dir.symlink_metadata().ok()?;
        let (mut bundle, mut room) = (Self::default(), WHOLE_SKILL);
        if !kind.is_dir() || dir.read_dir().is_err() {
            bundle.unread.push(WHOLE_FOLDER.into());
            return Some(bundle);
        }
        bundle.usual_mode = dir.parent()?.metadata().map_or(0, |skills| mode::of(&skills));
        let mut entries = WalkDir::new(dir).min_depth(1).into_iter();
        while let Some(entry) = entries.next() {
            let entry = match entry {
                Ok(entry) => entry,
                Err(error) => {
                    bundle.unmanaged.push(relative(dir, error.path().unwrap_or(dir)));
                    continue;
                }
            };
            let (path, kind) = (entry.path(), entry.file_type());
            let mut is_ignored =
                || ignores.as_mut().and_then(|it| it.excluding(path, kind.is_dir(), false)).is_some();
            if BY_PRODUCTS.iter().any(|name| entry.file_name() == *name) {
                // These are neither the skill's files nor the user's.
            } else if !(kind.is_file() || kind.is_dir()) || is_skipped(&entry) || is_ignored() {
                bundle.unmanaged.push(relative(dir, path));
            } else {
                if kind.is_file() && bundle.read(dir, path, &mut room).is_err() {
                    bundle.unread.push(relative(dir, path));
                }
                continue;
            }
            if kind.is_dir() {
                entries.skip_current_dir();
            }
        }
        Some(bundle)
    }
}
