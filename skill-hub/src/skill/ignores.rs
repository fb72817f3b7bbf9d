//! The `.gitignore` files that apply to a skill: its own, and those above it in its library and repository.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use foldhash::HashMap;
use ignore::Match;
use ignore::gitignore::{Gitignore, GitignoreBuilder};
use shared::files;

use super::bundle::{Hashes, relative};

const FILE_NAME: &str = ".gitignore";

/// Tells which files in a skill's folder are ignored.
pub struct Ignores {
    dir: PathBuf,
    /// The rules along the path that the skill was found by, and along its real path if links make that another.
    trees: Vec<Tree>,
    pinned: BTreeSet<String>,
}

impl Ignores {
    /// For the skill file `file` below the folder `root`, which may lie in a larger repository.
    pub fn in_folder(file: &Path, root: &Path) -> Self {
        Self::new(file, root, |dir| dir.ancestors().find(|dir| dir.join(".git").exists()).unwrap_or(dir))
    }

    /// For the skill file `file` in a fetched copy of a whole source, to which nothing above `root` belongs.
    pub fn in_snapshot(file: &Path, root: &Path) -> Self {
        Self::new(file, root, |dir| dir)
    }

    fn new(file: &Path, root: &Path, top_of: fn(&Path) -> &Path) -> Self {
        let real = |path: &Path| dunce::canonicalize(path).unwrap_or_else(|_| path.into());
        let dir = file.parent().unwrap_or(root);
        let mut trees = vec![Tree::new(file, top_of(root))];
        let real_dir = real(dir);
        if real_dir != dir {
            let (real_root, file) = (real(root), real_dir.join(file.file_name().unwrap_or_default()));
            trees.push(Tree::new(&file, top_of(&real_root)));
            if !real_dir.starts_with(&real_root) {
                trees.push(Tree::new(&file, top_of(&real_dir)));
            }
        }
        Self { dir: dir.into(), trees, pinned: BTreeSet::new() }
    }

    /// Exempts the files that a manifest pins, as git exempts those that it tracks.
    #[must_use]
    pub fn except(mut self, pinned: &Hashes) -> Self {
        let with_folders = pinned.keys().flat_map(|path| Path::new(path).ancestors());
        self.pinned.extend(with_folders.map(|path| path.to_string_lossy().into_owned()));
        self
    }

    /// The `.gitignore` that excludes `path`, or what it really is if `is_linked` says that a link may lead to it.
    pub fn excluding(&mut self, path: &Path, is_dir: bool, is_linked: bool) -> Option<PathBuf> {
        if self.pinned.contains(&relative(&self.dir, path)) {
            return None;
        }
        let real = (is_linked || self.trees.len() > 1).then(|| dunce::canonicalize(path).ok()).flatten();
        let mut paths = std::iter::once(path).chain(real.as_deref());
        paths.find_map(|path| self.trees.iter_mut().find_map(|tree| tree.excluding(path, is_dir)))
    }
}

/// The rules in the folders at and below `top`, each read once.
struct Tree {
    skill_file: PathBuf,
    top: PathBuf,
    rules: HashMap<PathBuf, Gitignore>,
    /// The patterns that name the skill file, such as `*`, with their folders. They keep the whole skill out of
    /// git, and so say nothing about which of its files are private.
    disregarded: Vec<(PathBuf, String)>,
}

impl Tree {
    fn new(file: &Path, top: &Path) -> Self {
        let mut tree = Self {
            skill_file: file.into(),
            top: top.into(),
            rules: HashMap::default(),
            disregarded: Vec::new(),
        };
        while let Some(hider) = tree.pattern_for(file, false).filter(|it| !tree.disregarded.contains(it)) {
            tree.rules.remove(&hider.0);
            tree.disregarded.push(hider);
        }
        tree
    }

    fn excluding(&mut self, path: &Path, is_dir: bool) -> Option<PathBuf> {
        for place in path.ancestors() {
            if self.skill_file.starts_with(place) {
                break;
            }
            if let Some((dir, _)) = self.pattern_for(place, is_dir || place != path) {
                return Some(dir.join(FILE_NAME));
            }
        }
        None
    }

    /// The folder and the text of the pattern that ignores `path` itself. The nearest file with a match decides.
    fn pattern_for(&mut self, path: &Path, is_dir: bool) -> Option<(PathBuf, String)> {
        for dir in path.ancestors().skip(1).take_while(|dir| dir.starts_with(&self.top)) {
            let rules = self.rules.entry(dir.into()).or_insert_with(|| read(dir, &self.disregarded));
            match rules.matched(relative(dir, path), is_dir) {
                Match::Ignore(pattern) => return Some((dir.into(), pattern.original().trim_end().into())),
                Match::Whitelist(_) => return None,
                Match::None => {}
            }
        }
        None
    }
}

fn read(dir: &Path, disregarded: &[(PathBuf, String)]) -> Gitignore {
    let file = dir.join(FILE_NAME);
    let Some(text) = file.is_file().then(|| files::read_text(&file, 16 << 20).ok()).flatten().flatten()
    else {
        return Gitignore::empty();
    };
    let mut builder = GitignoreBuilder::new(".");
    for line in text.lines() {
        if disregarded.iter().all(|(place, pattern)| place != dir || pattern != line.trim_end()) {
            // Git, too, skips a pattern that it cannot read.
            let _ = builder.add_line(None, line);
        }
    }
    builder.build().unwrap_or_else(|_| Gitignore::empty())
}
