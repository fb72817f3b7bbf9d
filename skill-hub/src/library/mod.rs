//! The libraries in use: folders from the settings, then those added with `library add`.

mod address;
mod download;
mod fetch;
pub(crate) mod git;
pub(crate) mod known_folders;
pub(crate) mod libraries_file;
pub(crate) mod plugins;
mod source;
mod unpack;
mod web_address;

use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use itertools::Itertools;
use shared::{Places, Problem};

pub use self::address::Address;
pub use self::fetch::{Snapshot, clear_abandoned};
pub use self::source::{FetchRequest, LibrarySource};
pub use self::unpack::by_content;
use crate::Hub;
use crate::settings::{self, FoldersOrigin};

pub const MAX_DEPTH: usize = 12;

/// Public libraries to offer a user who has none, with what each holds. None is fetched unless it is chosen.
pub const SUGGESTED: [(&str, &str); 5] = [
    ("anthropics/skills", "documents, design and web testing"),
    ("obra/superpowers", "planning, debugging and test-first work"),
    ("badlogic/pi-skills", "search, browser and Google tools for Pi"),
    ("github/awesome-copilot", "hundreds, for many languages and clouds"),
    ("trailofbits/skills", "security review and testing"),
];

#[derive(Debug, Clone)]
pub struct Library {
    pub root: PathBuf,
    /// Set if the files are our own copy of a repository or package, which nothing changes.
    pub pin: Option<Pin>,
    /// False for a source that is kept only to update the skills pinned from it. Its index holds just names.
    pub searched: bool,
}

/// Where a snapshot came from.
#[derive(Debug, Clone)]
pub struct Pin {
    pub source: LibrarySource,
    /// The branch, tag or range that is followed.
    pub reference: Option<String>,
    /// A commit, or a package's version.
    pub revision: String,
    /// When the source was last asked for its newest revision.
    pub fetched_at: String,
    /// The library's root inside the source, with `/` for separators. Empty for all of it.
    pub subfolder: String,
}

impl Library {
    pub fn folder(root: PathBuf) -> Self {
        Self { root, pin: None, searched: true }
    }

    /// A folder whose skills are only looked up by name.
    pub fn unsearched(root: PathBuf) -> Self {
        Self { searched: false, ..Self::folder(root) }
    }

    pub fn is_snapshot(&self) -> bool {
        self.pin.is_some()
    }

    /// The folder that a manifest's `path` starts from: for a snapshot, that of the whole source.
    pub fn source_root(&self) -> &Path {
        let depth = self.pin.as_ref().map_or(0, |pin| Path::new(&pin.subfolder).components().count());
        self.root.ancestors().nth(depth).unwrap_or(&self.root)
    }

    /// The path from which the skill file `file` takes its name if it states none. We chose the name of a
    /// snapshot's folder, so the source's name stands in for it.
    pub fn naming_path(&self, file: &str) -> PathBuf {
        let pin = self.pin.as_ref().filter(|pin| pin.subfolder.is_empty() && !file.contains('/'));
        pin.map_or_else(|| self.root.join(file), |pin| Path::new(&pin.source.short_name()).join(file))
    }

    pub fn label(&self, places: &Places) -> String {
        self.pin.as_ref().map_or_else(|| places.show(&self.root), |pin| pin.source.shown())
    }
}

/// The [`SUGGESTED`] libraries, as a sentence.
pub fn suggestions() -> String {
    format!("Well-known libraries: {}", SUGGESTED.iter().map(|(name, _)| name).join(", "))
}

impl Hub<'_> {
    /// Every configured library, whether or not its folder exists, in order of precedence.
    pub(crate) fn wanted_libraries(&self) -> Result<Vec<Library>> {
        let mut libraries = self.settings.folders.iter().cloned().map(Library::folder).collect_vec();
        if self.settings.folders_origin == FoldersOrigin::Default {
            libraries.retain(|library| library.root.exists());
        }
        if self.settings.folders_origin != FoldersOrigin::Flag {
            libraries.extend(
                libraries_file::load(self)?
                    .iter()
                    .filter(|added| added.searched)
                    .map(|added| added.library(self)),
            );
        }
        Ok(libraries.into_iter().unique_by(|library| library.root.clone()).collect())
    }

    /// The libraries whose folders exist. A missing one gets a warning, and it is an error if none exists.
    pub(crate) fn libraries(&self) -> Result<Vec<Library>> {
        let (present, missing): (Vec<_>, Vec<_>) =
            self.wanted_libraries()?.into_iter().partition(|library| library.root.is_dir());
        if present.is_empty() {
            bail!(missing.first().map_or_else(|| self.no_library(), |library| self.missing(library)));
        }
        for library in &missing {
            self.observer.warn(&self.missing(library).with_hint());
        }
        Ok(present)
    }

    fn no_library(&self) -> Problem {
        let file = self.places.show(&settings::user_file(self.places));
        Problem::new("noLibrary", "there is no skill library yet").hint(format!(
            "run `skill-hub library add <folder, git URL or owner/repo>`, put skills in ~/.pi/skill-library, or set `library` in {file}\n{}", suggestions()
        ))
    }

    pub(crate) fn missing(&self, library: &Library) -> Problem {
        let hint = match &self.settings.folders_origin {
            FoldersOrigin::Flag => "give --library a folder that holds skills".into(),
            FoldersOrigin::File(file) if self.settings.folders.contains(&library.root) => {
                format!("create it, or correct `library` in {}", file.display())
            }
            _ if library.is_snapshot() => "run `skill-hub library update` to fetch it again".into(),
            _ => "create it, or drop it with `skill-hub library remove`".into(),
        };
        let message = format!("the library {} is not a folder", library.root.display());
        Problem::new("noLibrary", message).hint(hint)
    }
}
