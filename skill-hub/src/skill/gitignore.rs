//! Git's ignore files in a folder and below it, matched as git matches them.

use std::path::{Path, PathBuf};

use foldhash::HashMap;
use ignore::Match;
use ignore::gitignore::{Gitignore, GitignoreBuilder, gitconfig_excludes_path};
use shared::git;

use super::bundle::relative;

/// Where a repository's `info/exclude` and the user's global ignore file apply.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Excludes {
    Nowhere,
    InRepositories,
    Everywhere,
}

/// An ignore file, and the text of one of its patterns.
type Pattern = (PathBuf, String);

/// The rules in the folders at and below `top`, each read once.
pub struct Rules {
    top: PathBuf,
    excludes: Excludes,
    by_folder: HashMap<PathBuf, Gitignore>,
    /// A file that is never ignored, together with the folders around it.
    spared: PathBuf,
    disregarded: Vec<Pattern>,
}

impl Rules {
    pub fn new(top: &Path, excludes: Excludes) -> Self {
        let (by_folder, spared, disregarded) = Default::default();
        Self { top: top.into(), excludes, by_folder, spared, disregarded }
    }

    /// Disregards the patterns that ignore `file` or a folder around it.
    pub fn spare(&mut self, file: &Path) {
        self.spared = file.into();
        while let Some(hider) = self.pattern_for(file, false).filter(|it| !self.disregarded.contains(it)) {
            self.by_folder.clear();
            self.disregarded.push(hider);
        }
    }

    /// The ignore file that names `path` or a folder around it.
    pub fn excluding(&mut self, path: &Path, is_dir: bool) -> Option<PathBuf> {
        let places: Vec<&Path> =
            path.ancestors().take_while(|place| !self.spared.starts_with(place)).collect();
        places.into_iter().find_map(|place| Some(self.pattern_for(place, is_dir || place != path)?.0))
    }

    /// The pattern that ignores `path` itself. The nearest folder with a match decides.
    fn pattern_for(&mut self, path: &Path, is_dir: bool) -> Option<Pattern> {
        for dir in path.ancestors().skip(1).take_while(|dir| dir.starts_with(&self.top)) {
            if !self.by_folder.contains_key(dir) {
                self.by_folder.insert(dir.into(), self.read(dir));
            }
            match self.by_folder[dir].matched(relative(dir, path), is_dir) {
                Match::Ignore(glob) => return Some((glob.from()?.into(), glob.original().trim_end().into())),
                Match::Whitelist(_) => return None,
                Match::None => {}
            }
        }
        None
    }

    /// The rules that start at `dir`. A later file overrides an earlier one.
    fn read(&self, dir: &Path) -> Gitignore {
        let has_excludes = (self.excludes != Excludes::Nowhere && dir.join(".git").exists())
            || (self.excludes == Excludes::Everywhere && dir == self.top);
        let local = || git::common_dir(dir).map(|git| git.join("info").join("exclude"));
        let excludes = has_excludes.then(|| [gitconfig_excludes_path(), local()]);
        let mut builder = GitignoreBuilder::new(".");
        for file in excludes.into_iter().flatten().flatten().chain([dir.join(".gitignore")]) {
            for line in git::read_file(&file).unwrap_or_default().lines() {
                if !self.disregarded.iter().any(|(from, text)| *from == file && text == line.trim_end()) {
                    // Git, too, skips a pattern that it cannot read.
                    let _ = builder.add_line(Some(file.clone()), line);
                }
            }
        }
        builder.build().unwrap_or_else(|_| Gitignore::empty())
    }
}
