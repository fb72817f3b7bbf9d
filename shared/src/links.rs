//! Decides what a symbolic link, such as a dotfiles repository makes, means for a read or a write.
//!
//! A broken link is an error, never a missing file: the settings behind it would silently stop applying. A
//! write goes through a link and keeps it, except that a project's link may not lead out of the project.

use std::path::{Component, Path, PathBuf};

use anyhow::Result;

use crate::Problem;

/// The kind of the error for a link that leads nowhere, or in a circle.
pub const BROKEN: &str = "brokenLink";

/// `path` with its links resolved, or as it is if nothing is there.
pub fn real(path: &Path) -> PathBuf {
    dunce::canonicalize(path).unwrap_or_else(|_| path.into())
}

/// `path` with its links resolved, if that is strictly below `root`. It need not exist yet.
/// Both must be absolute, and `root` free of links.
pub fn real_below(root: &Path, path: &Path) -> Option<PathBuf> {
    let existing = path.ancestors().find(|ancestor| ancestor.symlink_metadata().is_ok())?;
    let mut real = dunce::canonicalize(existing).ok()?;
    for part in path.strip_prefix(existing).ok()?.components() {
        let Component::Normal(name) = part else { return None };
        real.push(name);
    }
    (real.starts_with(root) && real != root).then_some(real)
}

/// Whether something is at `path`. It is an error if `path`, or a folder above it, is a broken link.
pub fn exists(path: &Path) -> Result<bool, Problem> {
    let nearest = path.ancestors().find_map(|ancestor| Some((ancestor, ancestor.symlink_metadata().ok()?)));
    let Some((ancestor, metadata)) = nearest else { return Ok(false) };
    if metadata.is_symlink()
        && let Err(why) = ancestor.metadata()
    {
        let target = ancestor.read_link().unwrap_or_default();
        let message = format!(
            "{} is a link to {}, which cannot be opened: {why}",
            ancestor.display(),
            target.display()
        );
        return Err(Problem::new(BROKEN, message).hint("restore what it points to, or remove the link"));
    }
    Ok(ancestor == path)
}

/// Refuses a folder that is, lies below or directly holds a broken link.
pub fn check_folder(dir: &Path) -> Result<(), Problem> {
    if !exists(dir)? {
        return Ok(());
    }
    let entries = dir.read_dir().into_iter().flatten().flatten();
    let mut links = entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_symlink()));
    links.try_for_each(|link| exists(&link.path()).map(drop))
}

/// The file to replace in order to write the user's own `path`: its target if it is a link.
pub fn destination(path: &Path) -> Result<PathBuf> {
    Ok(if exists(path)? && path.is_symlink() { dunce::canonicalize(path)? } else { path.into() })
}

/// As [`destination`], for a `path` that may lie in `project`, whose links may come from a stranger.
pub fn confined_destination(path: &Path, project: &Path) -> Result<PathBuf> {
    let target = destination(path)?;
    let real_folder = || dunce::canonicalize(path.parent()?).ok();
    let is_projects_link = target != path
        && (path.starts_with(project) || real_folder().is_some_and(|dir| dir.starts_with(project)));
    let is_ordinary = |inside: &Path| inside.iter().all(|part| !part.eq_ignore_ascii_case(".git"));
    if is_projects_link && !target.strip_prefix(project).is_ok_and(is_ordinary) {
        let message =
            format!("{} is a link to {}, outside the project's files", path.display(), target.display());
        return Err(Problem::new("unsafePath", message).hint("replace the link with a real file").into());
    }
    Ok(target)
}

#[cfg(all(test, unix))]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn a_broken_link_is_named_with_its_target_wherever_it_is_on_the_way() {
        let dir = tempfile::tempdir().unwrap();
        for (link, target) in [("dangling", "gone"), ("loop", "loop"), ("sound", ".")] {
            symlink(target, dir.path().join(link)).unwrap();
        }
        for (path, named) in [
            ("dangling", "dangling is a link to gone"),
            ("dangling/a/b", "dangling is a link to gone"),
            ("sound/loop/a", "loop is a link to loop"),
        ] {
            assert!(exists(&dir.path().join(path)).unwrap_err().message.contains(named), "{path}");
        }
        assert!(exists(&dir.path().join("sound")).unwrap());
        assert!(!exists(&dir.path().join("sound/absent")).unwrap());
        assert_eq!(check_folder(dir.path()).unwrap_err().kind, BROKEN);
    }
}
