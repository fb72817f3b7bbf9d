//! What a library's skill becomes when it is pulled: which files come along, and what Pi needs changed.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use ignore::gitignore::Gitignore;
use shared::observer::Silent;
use shared::{Observer, Problem};
use walkdir::WalkDir;

use super::bundle::{BY_PRODUCTS, Bundle, ReadAllowance, WHOLE_SKILL, relative, too_large};
use super::{FILE_NAME, Ignores, Skill, is_skipped};

/// The rules of an ignore file in `dir`; none if it is not a file.
fn rules(dir: &Path, name: &str) -> Gitignore {
    let path = dir.join(name);
    if path.is_file() { Gitignore::new(path).0 } else { Gitignore::empty() }
}

/// Pi skips whatever one of these names, in a folder of skills or below it.
const IGNORE_FILES: [&str; 3] = [".gitignore", ".ignore", ".fdignore"];

/// The ignore file in the install folder `dir` that hides the skill in `folder` from Pi.
pub fn hiding_ignore_file(dir: &Path, folder: &str) -> Option<PathBuf> {
    let file = Path::new(folder).join(FILE_NAME);
    let hides = |name: &&str| {
        let rules = rules(dir, name);
        rules.matched(folder, true).is_ignore() || rules.matched(&file, false).is_ignore()
    };
    IGNORE_FILES.into_iter().find(hides).map(|name| dir.join(name))
}

/// The ignore files beside a skill file that hide it from Pi.
pub fn hiding_rules(file: &Path) -> impl Iterator<Item = &'static str> {
    let hides = move |name: &&str| {
        file.parent().is_some_and(|dir| rules(dir, name).matched(FILE_NAME, false).is_ignore())
    };
    IGNORE_FILES.into_iter().filter(hides)
}

impl Bundle {
    /// Reads the library skill whose skill file is `file`. A link is replaced by its target if that is an
    /// ordinary part of the skill or of `library`, and is otherwise left out. Ignored files are left out too,
    /// because they may hold secrets and a clone of the project would lack them.
    pub fn of_library(
        file: &Path,
        library: &Path,
        mut ignores: Ignores,
        observer: &dyn Observer,
    ) -> Result<Self> {
        let excluding = |path: &Path, is_dir, is_linked| ignores.excluding(path, is_dir, is_linked);
        Self::within(WHOLE_SKILL, file, library, excluding, observer)
    }

    /// Reads the other files of the skill at `file`, during a search. To stay quick it has small limits, and
    /// reads no ignore file but the skill's own `.gitignore`.
    pub fn beside(file: &Path, library: &Path) -> Result<Self> {
        let dir = file.parent().context("a skill file has a folder")?;
        let own = Some(rules(dir, ".gitignore")).filter(|own| !own.matched(FILE_NAME, false).is_ignore());
        let excluding = |path: &Path, is_dir, _| {
            own.as_ref()?.matched(relative(dir, path), is_dir).is_ignore().then(|| dir.join(".gitignore"))
        };
        let mut bundle =
            Self::within(ReadAllowance { bytes: 8 << 20, files: 1000 }, file, library, excluding, &Silent)?;
        bundle.files.remove(&*file.file_name().unwrap_or_default().to_string_lossy());
        Ok(bundle)
    }

    fn within(
        mut allowance: ReadAllowance,
        file: &Path,
        library: &Path,
        mut excluding: impl FnMut(&Path, bool, bool) -> Option<PathBuf>,
        observer: &dyn Observer,
    ) -> Result<Self> {
        let dir = file.parent().context("a skill file has a folder")?;
        let (real_dir, library) = (dunce::canonicalize(dir)?, dunce::canonicalize(library)?);
        let is_ordinary = |target: PathBuf| {
            let shared = target.iter().zip(&real_dir).take_while(|(a, b)| a == b).count();
            let is_hidden = target.iter().skip(shared).any(|part| part.as_encoded_bytes().starts_with(b"."));
            let is_inside = target.starts_with(&real_dir) || target.starts_with(&library);
            is_inside && !is_hidden && !real_dir.starts_with(&target)
        };
        let may_follow = |link: &Path| link == file || dunce::canonicalize(link).is_ok_and(is_ordinary);
        let mut bundle = Self::default();
        let mut entries = WalkDir::new(dir).min_depth(1).follow_links(true).into_iter();
        let leave_out = |path: &Path| {
            observer.warn(&format!("left out {}: the link leads outside the skill", path.display()));
        };
        let mut has_links = false;
        let (mut steps, most_steps) = (0, 4 * allowance.files);
        while let Some(entry) = entries.next() {
            steps += 1;
            ensure!(steps <= most_steps, too_large(dir));
            let entry = match entry {
                Err(error) if error.path().is_some_and(Path::is_symlink) => {
                    error.path().map(leave_out);
                    continue;
                }
                other => other?,
            };
            has_links |= entry.path_is_symlink();
            if is_skipped(&entry) || BY_PRODUCTS.iter().any(|name| entry.file_name() == *name) {
                // Nobody expects these to be copied, so they get no warning.
            } else if entry.path_is_symlink() && !may_follow(entry.path()) {
                leave_out(entry.path());
            } else if entry.path() != file
                && let Some(rules) = excluding(entry.path(), entry.file_type().is_dir(), has_links)
            {
                observer.warn(&format!("left out {}: {} names it", entry.path().display(), rules.display()));
            } else {
                if entry.file_type().is_file() {
                    bundle.read(dir, entry.path(), &mut allowance)?;
                }
                continue;
            }
            if entry.file_type().is_dir() {
                entries.skip_current_dir();
            }
        }
        Ok(bundle)
    }

    /// Changes what would keep Pi from loading the skill at `file`, and says whether anything did.
    pub fn make_loadable(&mut self, file: &Path) -> Result<bool> {
        let gone = || {
            Problem::new("changed", format!("{} changed while it was read", file.display())).hint("try again")
        };
        let name = file.file_name().unwrap_or_default().to_string_lossy();
        let mut main = self.files.remove(&*name).ok_or_else(gone)?;
        let text = super::text(&main.bytes).into_owned();
        let fixed = super::repaired(&text, &Skill::parse(&text, file).map_err(|_| gone())?);
        let fixed = fixed.or_else(|| super::is_utf16(&main.bytes).then_some(text));
        let mut changed = name != FILE_NAME || fixed.is_some();
        main.bytes = fixed.map_or(main.bytes, String::into_bytes);
        self.files.insert(FILE_NAME.into(), main);
        for name in hiding_rules(file) {
            if let Some(rules) = self.files.get_mut(name) {
                rules.bytes.extend(b"\n!SKILL.md\n");
                changed = true;
            }
        }
        Ok(changed)
    }
}
