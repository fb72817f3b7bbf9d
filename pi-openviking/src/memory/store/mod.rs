//! The memory files below `~/.pi/openviking/memory`: a folder for each scope, and in it any number of `.md` files.
//!
//! One file for each memory would cost a prompt 10,000 system calls to notice an edit, and one file for all would
//! be rewritten whole at each change. So new memories fill small files, named by their month.

mod importance;
mod index;
mod list_items;
pub mod markdown;
mod matching;
mod segments;
mod vectors;

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Result, bail};
use itertools::Itertools;
use shared::files::{self, WriteMode};
use shared::lock::Lock;
use shared::{Observer, Problem, links};

pub use self::importance::Importance;
pub use self::index::{MemoryIndex, typed_alike};
use self::markdown::Item;
pub use self::matching::{Match, MatchFilter};
pub use self::vectors::{LEAST_FOR_SEARCH, least_for_prompt};
use super::edit_history::MemorySet;
use super::{Memory, Scope};
use crate::config::Env;
use crate::session::FileStamp;

/// A file that has reached this size gets no new memories.
const FULL_FILE: usize = 32 << 10;
/// The largest file that is read, which is some 200,000 memories.
const FILE_LIMIT: u64 = 64 << 20;
const LOCK_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Debug, Clone)]
pub struct MemoryStore {
    pub dir: PathBuf,
    cache_dir: PathBuf,
}

/// The memories of some files, tombstones included, and a message for each item that cannot be read.
#[derive(Default)]
pub struct StoredMemories {
    pub memories: Vec<Memory>,
    pub flaws: Vec<String>,
}

impl MemoryStore {
    pub fn new(env: &Env) -> Self {
        Self { dir: env.home.join("memory"), cache_dir: env.cache_dir().join("memory") }
    }

    /// Every scope that has a folder.
    pub fn scopes(&self) -> Result<Vec<Scope>> {
        let mut scopes = vec![Scope::preferences()];
        for group in ["projects", "sessions"] {
            let folders = entries(&self.dir.join(group))?.into_iter().filter(|path| !path.is_file());
            let names = folders.filter_map(|path| Some(format!("{group}/{}", path.file_name()?.to_str()?)));
            scopes.extend(names.filter_map(|name| Scope::try_from(name).ok()));
        }
        Ok(scopes)
    }

    /// The files of a scope, sorted by name.
    pub fn files(&self, scope: &Scope) -> Result<Vec<(PathBuf, FileStamp)>> {
        let mut files = Vec::new();
        for path in entries(&self.dir.join(scope.as_str()))? {
            // Editors keep their locks and backups in hidden files.
            let is_hidden = path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"."));
            if !is_hidden && path.extension().is_some_and(|it| it.eq_ignore_ascii_case("md")) {
                match path.metadata() {
                    Ok(found) => files.extend(found.is_file().then(|| (path, FileStamp::of(&found)))),
                    Err(_) => drop(links::exists(&path)?),
                }
            }
        }
        Ok(files)
    }

    pub fn load(&self, scopes: &[Scope]) -> Result<StoredMemories> {
        let mut all = StoredMemories::default();
        for scope in scopes {
            let mut file_of = std::collections::HashMap::new();
            for (path, stamp) in self.files(scope)? {
                for Item { memory, .. } in items(scope, &path, stamp, &read(&path)?, &mut all.flaws) {
                    if let Some(first) = file_of.insert(memory.id.clone(), path.clone()) {
                        let (first, second, id) = (first.display(), path.display(), &memory.id);
                        all.flaws
                            .push(format!("{first} and {second} both have {id}; delete one, or its comment"));
                    }
                    all.memories.push(memory);
                }
            }
        }
        Ok(all)
    }

    /// The memories of `scopes` that are not forgotten, newest first.
    pub fn list(&self, scopes: &[Scope], observer: &dyn Observer) -> Result<Vec<Memory>> {
        let StoredMemories { mut memories, flaws } = self.load(scopes)?;
        for flaw in &flaws {
            observer.warn(flaw);
        }
        memories.retain(|memory| !memory.forgotten);
        memories.reverse();
        memories.sort_by(|a, b| b.date.cmp(&a.date));
        Ok(memories)
    }

    /// Keeps other writers out. Take it before reading what is to be changed.
    pub fn lock(&self) -> Result<MemoryWriter<'_>> {
        links::exists(&self.dir)?;
        files::create_private_dir(&self.dir)?;
        // The lock file is outside the folder, which a user may keep in git.
        Ok(MemoryWriter {
            _lock: Lock::acquire(&self.dir.with_extension("lock"), LOCK_TIMEOUT)?,
            store: self,
        })
    }

    /// Deletes the search index, which holds hashes of words that are no longer in any file.
    pub fn erase_index(&self) -> Result<()> {
        files::remove(&self.cache_dir)
    }
}

/// What is in a folder, sorted. A missing folder is empty, and a broken link to one is an error.
fn entries(dir: &Path) -> Result<Vec<PathBuf>> {
    if !links::exists(dir)? {
        return Ok(Vec::new());
    }
    Ok(fs_err::read_dir(dir)?.flatten().map(|entry| entry.path()).sorted().collect())
}

fn read(path: &Path) -> Result<String> {
    Ok(files::read_text(path, FILE_LIMIT)?.unwrap_or_default())
}

/// The items of a file's `content`. One that was typed in without a date gets the file's.
fn items(scope: &Scope, path: &Path, stamp: FileStamp, content: &str, flaws: &mut Vec<String>) -> Vec<Item> {
    let (mut items, found) = markdown::parse(content);
    flaws.extend(found.iter().map(|(line, why)| format!("{}:{line}: {why}", path.display())));
    for Item { memory, .. } in &mut items {
        (memory.scope, memory.file) = (scope.clone(), Some(path.into()));
        if memory.date.is_empty() && !memory.forgotten {
            let modified =
                jiff::Timestamp::from_microsecond(stamp.modified.cast_signed()).unwrap_or_default();
            memory.date = format!("{modified:.3}");
        }
    }
    items
}

pub struct MemoryWriter<'s> {
    store: &'s MemoryStore,
    _lock: Lock,
}

impl MemoryWriter<'_> {
    /// Writes each memory into its `file`, or into the newest file if it has none. The changes to one file are
    /// atomic, and new memories are written first, so that an interruption retires nothing without its successor.
    pub fn save(&self, memories: &mut [Memory]) -> Result<()> {
        let mut newest = std::collections::HashMap::new();
        for memory in memories.iter_mut() {
            memory.record_edits();
            if memory.file.is_none() {
                let room = newest.entry(memory.scope.clone()).or_insert_with(FileWithRoom::default);
                memory.file = Some(room.take(self.store, memory));
            }
        }
        let mut by_file = memories.iter().into_group_map_by(|it| it.file.clone()).into_iter().collect_vec();
        by_file.sort_by_key(|(file, memories)| (memories.iter().all(|it| it.retired), file.clone()));
        for (path, memories) in by_file.iter().filter_map(|(path, memories)| Some((path.as_ref()?, memories)))
        {
            let dir = path.parent().unwrap_or(&self.store.dir);
            files::create_private_dir(dir)?;
            let content = read(path)?;
            if let Some((line, why)) = markdown::unreadable(&content) {
                bail!(
                    Problem::new("damaged", format!("{}:{line}: {why}", path.display()))
                        .hint("then run this again")
                );
            }
            let content = markdown::with_changes(&content, memories);
            files::write_through_link(path, content.as_bytes(), WriteMode::Secret)?;
        }
        // A writer that was killed leaves a temporary file, which would keep a text after it is forgotten.
        for scope in memories.iter().filter(|it| it.forgotten).map(|it| &it.scope).unique() {
            let is_temporary = |path: &PathBuf| {
                path.file_name().is_some_and(|it| it.as_encoded_bytes().starts_with(b".tmp"))
            };
            let leftovers = entries(&self.store.dir.join(scope.as_str()))?.into_iter().filter(is_temporary);
            leftovers.into_iter().try_for_each(|path| files::remove(&path))?;
        }
        Ok(())
    }

    /// Merges copies from elsewhere with the stored memories. Gives those that changed, each after its old state.
    pub fn merge(&self, incoming: Vec<Memory>) -> Result<Vec<(Option<Memory>, Memory)>> {
        let scopes = incoming.iter().map(|memory| memory.scope.clone()).unique().collect_vec();
        let with_edits = |mut memory: Memory| {
            memory.record_edits();
            memory
        };
        let stored: MemorySet = self.store.load(&scopes)?.memories.into_iter().map(with_edits).collect();
        let merged: MemorySet = stored.iter().cloned().chain(incoming.into_iter().map(with_edits)).collect();
        let changed = merged.iter().filter(|memory| stored.copy_of(memory) != Some(memory));
        let mut changed = changed.cloned().sorted_by(|a, b| a.date.cmp(&b.date)).collect_vec();
        self.save(&mut changed)?;
        Ok(changed.into_iter().map(|memory| (stored.copy_of(&memory).cloned(), memory)).collect())
    }
}

/// The file of this month that new memories of a scope go to.
#[derive(Default)]
struct FileWithRoom {
    number: usize,
    path: PathBuf,
    room: usize,
}

impl FileWithRoom {
    /// The file for `memory`, which then has that much less room.
    fn take(&mut self, store: &MemoryStore, memory: &Memory) -> PathBuf {
        while self.room == 0 {
            self.number += 1;
            let suffix = if self.number == 1 { String::new() } else { format!("_{:03}", self.number) };
            let name = format!("{}{suffix}.md", &shared::clock::now()[..7]);
            self.path = store.dir.join(memory.scope.as_str()).join(name);
            self.room = FULL_FILE.saturating_sub(self.path.metadata().map_or(0, |it| it.len() as usize));
        }
        self.room = self.room.saturating_sub(markdown::render(memory).len());
        self.path.clone()
    }
}
