//! Paths that cannot leave their root.

use std::path::{Component, Path, PathBuf};

use crate::Problem;

/// A trusted folder, below which names and links may come from a stranger.
#[derive(Debug, Clone)]
pub struct Root(PathBuf);

impl Root {
    pub fn new(path: impl Into<PathBuf>) -> Self {
        Self(path.into())
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    /// The place of `relative`, strictly below the root. It need not exist yet.
    /// `..`, absolute paths and links at any step are refused.
    pub fn join(&self, relative: impl AsRef<Path>) -> Result<PathBuf, Problem> {
        let relative = relative.as_ref();
        let outside = || {
            let message = format!("\"{}\" is not a path inside {}", relative.display(), self.0.display());
            Problem::new("unsafePath", message).hint("use a relative path without `..`")
        };
        let mut path = self.0.clone();
        for part in relative.components().filter(|part| *part != Component::CurDir) {
            let Component::Normal(name) = part else { return Err(outside()) };
            path.push(name);
            if path.is_symlink() {
                let problem = Problem::new("unsafePath", format!("{} is a link", path.display()));
                return Err(problem.hint("replace the link with a real file or folder"));
            }
        }
        if path == self.0 { Err(outside()) } else { Ok(path) }
    }

    /// Where `path`, which need not exist yet, really is, if its links leave it strictly below the
    /// root. Both must be absolute, and the root free of links.
    pub fn follow(&self, path: &Path) -> Option<PathBuf> {
        let existing = path.ancestors().find(|ancestor| ancestor.symlink_metadata().is_ok())?;
        let mut real = dunce::canonicalize(existing).ok()?;
        for part in path.strip_prefix(existing).ok()?.components() {
            let Component::Normal(name) = part else { return None };
            real.push(name);
        }
        (real.starts_with(&self.0) && real != self.0).then_some(real)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]
        #[test]
        fn an_accepted_path_is_strictly_below_the_root(relative in "[a./]{0,8}") {
            if let Ok(path) = Root::new("/r/s").join(&relative) {
                prop_assert!(path.starts_with("/r/s") && path != Path::new("/r/s"));
                prop_assert!(path.components().all(|part| part != Component::ParentDir));
            }
        }
    }

    #[cfg(unix)]
    #[test]
    fn links_are_refused() {
        let dir = tempfile::tempdir().unwrap();
        std::os::unix::fs::symlink("elsewhere", dir.path().join("link")).unwrap();
        let root = Root::new(dir.path());
        assert!(root.join("link/file").unwrap_err().message.ends_with("is a link"));
        assert_eq!(root.join("./plain/file").unwrap(), dir.path().join("plain/file"));
    }
}
