//! Which files of a skill are left out: those that git would ignore. A file that git tracks is never ignored.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use shared::links::real;
use shared::{Observer, git};

use super::bundle::{Hashes, relative};
use super::git_tracked::Tracked;
use super::gitignore::{Excludes, Rules};

/// The ignore rules for one skill's folder. The default value ignores nothing.
#[derive(Default)]
pub struct Ignores<'a> {
    dir: PathBuf,
    /// The rules along the path by which the skill was found, and along its real path if that differs.
    rules: Vec<Rules>,
    /// For `.env` files only: every rule above the file, even those that are otherwise disregarded.
    env_rules: Option<Rules>,
    tracked: Option<Tracked<'a>>,
    pinned: BTreeSet<String>,
}

impl<'a> Ignores<'a> {
    /// All of git's rules for the skill file `file` in the library folder `root`.
    pub fn in_library(file: &Path, root: &Path, home: &Path, observer: &'a dyn Observer) -> Self {
        let env_rules = file.ancestors().last().map(|top| Rules::new(top, Excludes::Everywhere));
        Self { env_rules, ..Self::new(file, root, Some(home), Some(Tracked::new(observer))) }
    }

    /// Only the `.gitignore` rules for the skill file `file` below the folder `root`.
    pub fn in_folder(file: &Path, root: &Path, home: &Path) -> Self {
        Self::new(file, root, Some(home), None)
    }

    /// Only the `.gitignore` rules inside `root`, a fetched snapshot. The folders above it are ours.
    pub fn in_snapshot(file: &Path, root: &Path) -> Self {
        Self::new(file, root, None, None)
    }

    /// Without `home`, no rule above `root` applies.
    fn new(file: &Path, root: &Path, home: Option<&Path>, mut tracked: Option<Tracked<'a>>) -> Self {
        let excludes = if tracked.is_some() { Excludes::InRepositories } else { Excludes::Nowhere };
        let mut rules_for = |file: &Path, root: &Path| {
            let mut rules = Rules::new(home.map_or(root, |home| top_of(root, home)), excludes);
            // A pattern that ignores the whole skill is disregarded, since it would leave out every file
            // rather than the private ones.
            if rules.excluding(file, false).is_some() && !tracked.as_mut().is_some_and(|it| it.contains(file))
            {
                rules.spare(file);
            }
            rules
        };
        let dir = file.parent().unwrap_or(root);
        let mut rules = vec![rules_for(file, root)];
        let real_dir = real(dir);
        if real_dir != dir {
            let (real_root, file) = (real(root), real_dir.join(file.file_name().unwrap_or_default()));
            rules.push(rules_for(&file, &real_root));
            if !real_dir.starts_with(&real_root) {
                rules.push(rules_for(&file, &real_dir));
            }
        }
        Self { dir: dir.into(), rules, tracked, ..Self::default() }
    }

    /// Exempts the files that a manifest pins, as git exempts those that it tracks.
    #[must_use]
    pub fn except(mut self, pinned: &Hashes) -> Self {
        let with_folders = pinned.keys().flat_map(|path| Path::new(path).ancestors());
        self.pinned.extend(with_folders.map(|path| path.to_string_lossy().into_owned()));
        self
    }

    /// The ignore file that excludes `path`. With `is_linked`, the path's target is checked too.
    pub fn excluding(&mut self, path: &Path, is_dir: bool, is_linked: bool) -> Option<PathBuf> {
        if self.pinned.contains(&relative(&self.dir, path)) {
            return None;
        }
        let real = (is_linked || self.rules.len() > 1).then(|| dunce::canonicalize(path).ok()).flatten();
        std::iter::once(path).chain(real.as_deref()).find_map(|path| {
            let env_rules = self.env_rules.as_mut().filter(|_| !is_dir && is_env_file(path));
            let file =
                self.rules.iter_mut().chain(env_rules).find_map(|rules| rules.excluding(path, is_dir))?;
            (!self.tracked.as_mut().is_some_and(|tracked| tracked.contains(path))).then_some(file)
        })
    }
}

/// The highest folder whose rules apply in `dir`: its repository's root, or else the last one below `home`.
fn top_of<'d>(dir: &'d Path, home: &Path) -> &'d Path {
    let below_home = || dir.ancestors().take_while(|above| !git::holds_home(above, home)).last();
    git::repository_root(dir, home).or_else(below_home).unwrap_or(dir)
}

/// Whether `path` has a name such as `.env`, `.env.local` or `prod.env`, and is not a template for one.
fn is_env_file(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
    let last = name.rsplit('.').next().unwrap_or_default();
    (name.starts_with(".env.") || matches!(last, "env" | "envrc"))
        && !matches!(last, "example" | "sample" | "template")
}
