//! A session's file, which is read and never changed.
//!
//! A [`Session`] holds the tree in memory and leaves the content on disk, so its size follows the
//! number of entries, not their bytes.

use std::path::{Path, PathBuf};

use anyhow::Result;
use fs_err::File;
use serde::{Deserialize, Serialize};
use shared::Problem;
use xxhash_rust::xxh3::xxh3_64;

use super::entry::Entry;
use super::{Agent, FileStamp, LineDamage, SessionHeader, SessionTree, TreeEntry, lines, tree_cache};

/// The error kind for a file that was rewritten after it was opened. The caller can open it again.
pub const CHANGED: &str = "sessionChanged";

/// The entry that ends the current branch. The file does not show a move in the tree, so Pi reports it.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub enum Leaf {
    /// The last entry of the file, where Pi resumes.
    #[default]
    Last,
    /// An entry that the user named, which must exist.
    Named(String),
    /// The leaf that a running Pi reports. If it is `None` or not yet on disk, the branch is empty.
    Reported(Option<String>),
}

/// A line that is not an entry. Pi skips it too.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct DamagedLine {
    pub line: u64,
    pub reason: LineDamage,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(super) struct ScanProgress {
    pub end: u64,
    pub lines: u64,
    pub after_damage: bool,
    pub damaged: Vec<DamagedLine>,
}

#[derive(Debug)]
pub struct Session {
    pub path: PathBuf,
    pub header: SessionHeader,
    pub tree: SessionTree,
    /// The state of the file when it was opened. Later appends are not seen.
    pub stamp: FileStamp,
    pub(super) progress: ScanProgress,
    pub(super) file: File,
    pub(super) cache: Option<PathBuf>,
}

impl Session {
    /// Reads the tree of a Pi session that can be recorded, through a cache in `cache_dir` if one is given.
    pub fn open(path: &Path, cache_dir: Option<&Path>) -> Result<Self> {
        Self::open_with(path, SessionHeader::read(path)?, cache_dir)
    }

    /// As [`Self::open`], for any agent's session whose header the caller read.
    pub fn open_with(path: &Path, header: SessionHeader, cache_dir: Option<&Path>) -> Result<Self> {
        let mut session = Self::unscanned(path, header)?;
        session.cache = cache_dir.map(|dir| tree_cache::path(dir, path));
        session.load_cache();
        match session.header.agent {
            Agent::Pi => session.scan(&mut |_, _| Ok(()))?,
            _ => session.scan_other()?,
        }
        Ok(session)
    }

    pub(super) fn unscanned(path: &Path, header: SessionHeader) -> Result<Self> {
        let file = File::open(path)?;
        let stamp = FileStamp::of(&file.metadata()?);
        let progress = ScanProgress { end: header.end, lines: header.lines, ..ScanProgress::default() };
        let (path, tree) = (path.into(), SessionTree::default());
        Ok(Self { path, header, tree, stamp, progress, file, cache: None })
    }

    pub fn id(&self) -> &str {
        &self.header.id
    }

    pub fn entries(&self) -> &[TreeEntry] {
        self.tree.entries()
    }

    /// The first few lines that are not entries.
    pub fn damaged_lines(&self) -> &[DamagedLine] {
        &self.progress.damaged
    }

    /// The indices of the entries from a root to `leaf`.
    pub fn branch(&self, leaf: &Leaf) -> Result<Vec<usize>> {
        let leaf = match leaf {
            Leaf::Last => self.entries().len().checked_sub(1),
            Leaf::Reported(id) => id.as_deref().and_then(|id| self.tree.find(id)),
            Leaf::Named(id) => Some(self.tree.find(id).ok_or_else(|| {
                Problem::new("unknownLeaf", format!("{} has no entry `{id}`", self.path.display()))
                    .hint("give the `id` of one of its lines, or leave out --leaf to use the last")
            })?),
        };
        Ok(self.tree.branch(leaf))
    }

    /// The line of an entry, as it was written.
    pub fn line(&self, index: usize) -> Result<String> {
        Ok(lines::decode(&self.read_checked(&self.entries()[index])?).into_owned())
    }

    /// Calls `read` with the entry at `index`, which borrows from a line that lives only that long.
    pub fn with_entry<T>(&self, index: usize, read: impl FnOnce(&Entry) -> T) -> Result<T> {
        let node = &self.entries()[index];
        let bytes = self.read_checked(node)?;
        let record = lines::decode(&bytes);
        let mut entry =
            self.header.agent.entry(&record, node.number()).ok_or_else(|| self.changed_error())?;
        entry.id.get_or_insert(self.tree.id(index).into());
        // The earliest logs of Codex date only their header.
        entry.time = entry.time.or(self.header.timestamp.as_deref().map(Into::into));
        Ok(read(&entry))
    }

    /// The model that gave the last reply among the entries at `indices`, as `provider/id`. Another agent's
    /// model is reached through its program, so it has that agent's name.
    pub fn last_model(&self, indices: &[usize]) -> Result<Option<String>> {
        let Some(&reply) = indices.iter().rfind(|&&index| self.entries()[index].is_reply()) else {
            return Ok(None);
        };
        if self.header.agent != Agent::Pi {
            return Ok(Some(self.header.agent.name().into()));
        }
        self.with_json(reply, |entry| {
            let message = entry.get("message")?;
            Some(format!("{}/{}", message.text("provider")?, message.text("model")?))
        })
    }

    /// The index of the entry that the one at `index` replaces or removes, if it is an edit.
    pub fn edit_target(&self, index: usize) -> Result<Option<usize>> {
        if !self.entries()[index].is_edit() {
            return Ok(None);
        }
        self.with_entry(index, |edit| self.tree.find(edit.edit_target()?))
    }

    /// The lines of the edits among the entries at `indices`.
    pub fn edit_lines(&self, indices: &[usize]) -> Result<Vec<String>> {
        indices.iter().filter(|&&index| self.entries()[index].is_edit()).map(|&it| self.line(it)).collect()
    }

    pub(super) fn read_checked(&self, entry: &TreeEntry) -> Result<Vec<u8>> {
        let bytes = lines::read_at(&self.file, entry.offset, entry.length.into())?;
        if xxh3_64(&bytes) == entry.line_hash { Ok(bytes) } else { Err(self.changed_error().into()) }
    }

    pub(super) fn changed_error(&self) -> Problem {
        if let Some(file) = &self.cache {
            let _ = std::fs::remove_file(file);
        }
        Problem::new(CHANGED, format!("{} was rewritten while it was being read", self.path.display()))
            .hint("run the command again")
    }
}
