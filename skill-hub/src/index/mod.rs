//! All libraries as one up-to-date index.

mod change_check;
mod file_status;
mod find_by_name;
mod folder_scan;
mod refresh;
mod skill_record;
mod variant;

use std::cell::RefCell;
use std::collections::hash_map::Entry;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use anyhow::Result;
use itertools::Itertools;
use shared::Observer;
use shared::search::{Damaged, SearchIndex, rebuild_if_damaged};

use self::folder_scan::TreeScan;
pub(crate) use self::refresh::{Freshness, dir_of as cache_dir_of};
pub use self::skill_record::SkillRecord;
pub use self::variant::Variant;
use crate::Hub;
use crate::inspection::Inspection;
use crate::library::{Library, LibrarySource};
use crate::skill::Ignores;
use crate::skill::bundle::{Bundle, Hashes};

#[derive(Default)]
pub struct SkillIndex {
    pub search: SearchIndex,
    pub libraries: Vec<Library>,
    /// Where each library's document numbers end.
    ends: Vec<u32>,
    /// How many skill files have no description.
    pub skipped: usize,
    /// A cache, since each stage of a search asks for the same few records.
    records: RefCell<foldhash::HashMap<u32, Rc<SkillRecord>>>,
}

/// A skill in a library.
#[derive(Debug, Clone)]
pub struct LibrarySkill<'a> {
    pub record: Rc<SkillRecord>,
    pub library: &'a Library,
    pub fingerprint: u64,
}

impl LibrarySkill<'_> {
    /// The skill's file.
    pub fn path(&self) -> PathBuf {
        self.record.file.split('/').fold(self.library.root.clone(), |path, part| path.join(part))
    }

    /// The skill's folder, from the library's root. Empty if it is the root.
    pub fn folder(&self) -> &str {
        self.record.file.rsplit_once('/').map_or("", |(folder, _)| folder)
    }

    /// The rules for which of the skill's files a pull leaves out.
    pub fn ignores<'h>(&self, hub: &Hub<'h>) -> Ignores<'h> {
        match self.library.pin.as_ref().map(|pin| &pin.source) {
            None => Ignores::in_library(&self.path(), &self.library.root, &hub.places.home, hub.observer),
            // A commit holds only tracked files.
            Some(LibrarySource::Git(_)) => Ignores::default(),
            Some(_) => Ignores::in_snapshot(&self.path(), self.library.source_root()),
        }
    }

    /// The files to leave out when comparing with the `pinned` ones, whatever git ignores on this machine.
    pub fn ignores_except(&self, hub: &Hub, pinned: &Hashes) -> Ignores<'static> {
        let (file, root) = (self.path(), self.library.source_root());
        let ignores = if self.library.is_snapshot() {
            Ignores::in_snapshot(&file, root)
        } else {
            Ignores::in_folder(&file, root, &hub.places.home)
        };
        ignores.except(pinned)
    }

    /// Looks inside `files`, which were read from this skill's folder.
    pub fn inspect(&self, files: &Bundle) -> Inspection {
        Inspection::of(files, &self.library.root.join(self.folder()), self.library.source_root())
    }

    /// A short hash that tells this skill file from others with the same name.
    pub fn id(&self) -> String {
        variant::short_id(self.fingerprint)
    }
}

/// Every skill file in a library, usable or not.
pub(crate) fn skill_files(library: &Library, observer: &dyn Observer) -> Vec<PathBuf> {
    let tree =
        TreeScan { root: &library.root, old: &[], changed: None, now: file_status::now(), observer }.run();
    let with_skill = (0..tree.len()).filter(|&at| tree[at].skill.is_some());
    with_skill.map(|at| library.root.join(folder_scan::skill_path(&tree, at))).collect()
}

impl Hub<'_> {
    /// Runs `work` on the index of the libraries in use.
    pub(crate) fn with_index<T>(&self, work: impl Fn(&SkillIndex) -> Result<T>) -> Result<T> {
        self.with_index_of(&self.libraries()?, work)
    }

    /// As [`Self::with_index`], but having no library is not an error.
    pub(crate) fn with_any_index<T>(&self, work: impl Fn(&SkillIndex) -> Result<T>) -> Result<T> {
        let mut libraries = self.wanted_libraries()?;
        libraries.retain(|library| library.root.is_dir());
        self.with_index_of(&libraries, work)
    }

    /// If `work` finds the index damaged, it is built anew and `work` runs again.
    pub(crate) fn with_index_of<T>(
        &self,
        libraries: &[Library],
        work: impl Fn(&SkillIndex) -> Result<T>,
    ) -> Result<T> {
        rebuild_if_damaged(|rebuild| {
            let freshness = if rebuild { Freshness::Rebuilt } else { Freshness::Checked };
            work(&SkillIndex::open(&self.cache_dir(), libraries, freshness, self.observer)?)
        })
    }

    /// As [`Self::with_index_of`], for work on the skills that `names` mean. If the stored index is right about
    /// each of them, the rest of a large library is not checked for changes. Work that may destroy the user's
    /// files gives no names, since any library could have a new link to those.
    pub(crate) fn with_index_for<T>(
        &self,
        libraries: &[Library],
        names: Option<&[String]>,
        work: impl Fn(&SkillIndex) -> Result<T>,
    ) -> Result<T> {
        let Some(names) = names else { return self.with_index_of(libraries, work) };
        let stored = SkillIndex::open(&self.cache_dir(), libraries, Freshness::Stored, self.observer).ok();
        let is_right = |index: &SkillIndex| names.iter().all(|name| index.is_right_about(name, self));
        self.with_known_index(stored.filter(is_right).as_ref(), libraries, work)
    }

    /// Runs `work` on the `known` index of `libraries`, or on a fresh one if there is none or it proves damaged.
    pub(crate) fn with_known_index<T>(
        &self,
        known: Option<&SkillIndex>,
        libraries: &[Library],
        work: impl Fn(&SkillIndex) -> Result<T>,
    ) -> Result<T> {
        match known.map(&work) {
            Some(result) if !result.as_ref().is_err_and(anyhow::Error::is::<Damaged>) => result,
            _ => self.with_index_of(libraries, work),
        }
    }
}

impl SkillIndex {
    pub(crate) fn open(
        cache: &Path,
        libraries: &[Library],
        freshness: Freshness,
        observer: &dyn Observer,
    ) -> Result<Self> {
        let mut index = Self { libraries: libraries.to_vec(), ..Self::default() };
        for library in libraries {
            let (summary, mut segments) = refresh::refresh(cache, library, freshness, observer)?;
            for (id, tombstones) in summary.tombstones {
                index.search.push(segments.remove(&id).expect("an open segment"), &tombstones);
            }
            index.ends.push(index.search.rows().len() as u32);
            index.skipped += summary.skipped;
        }
        Ok(index)
    }

    pub fn fingerprint(&self, doc: u32) -> u64 {
        self.search.rows()[doc as usize].key
    }

    fn library_of(&self, doc: u32) -> usize {
        self.ends.partition_point(|&end| end <= doc)
    }

    /// Reads a record without caching it, for a caller that goes through many.
    pub fn read(&self, doc: u32) -> Result<SkillRecord> {
        Ok(postcard::from_bytes(&self.search.record(doc)?).map_err(|_| Damaged)?)
    }

    pub fn get(&self, doc: u32) -> Result<LibrarySkill<'_>> {
        let record = match self.records.borrow_mut().entry(doc) {
            Entry::Occupied(known) => known.get().clone(),
            Entry::Vacant(slot) => slot.insert(self.read(doc)?.into()).clone(),
        };
        let library = &self.libraries[self.library_of(doc)];
        Ok(LibrarySkill { record, library, fingerprint: self.fingerprint(doc) })
    }

    /// How many skills each library holds.
    pub fn counts(&self) -> Vec<usize> {
        let mut counts = vec![0; self.libraries.len()];
        self.search.docs().for_each(|doc| counts[self.library_of(doc)] += 1);
        counts
    }

    /// The documents with this name, in any letter case.
    pub fn docs_named(&self, name: &str) -> Result<Vec<u32>> {
        Ok(self.search.postings(skill_record::name_label(name))?.iter().map(|posting| posting.doc).collect())
    }

    /// The documents with the same skill file as `doc`, itself among them.
    pub fn copies(&self, doc: u32) -> Result<Vec<u32>> {
        let mut docs = self.docs_named(&self.get(doc)?.record.name)?;
        docs.retain(|&other| self.fingerprint(other) == self.fingerprint(doc));
        Ok(docs)
    }

    /// `docs` in order of precedence: by library, then the shallowest, then by path.
    pub fn by_precedence(&self, docs: &[u32]) -> Result<Vec<LibrarySkill<'_>>> {
        let found: Vec<_> = docs.iter().map(|&doc| self.get(doc).map(|skill| (doc, skill))).try_collect()?;
        let sorted = found.into_iter().sorted_by_cached_key(|(doc, LibrarySkill { record, .. })| {
            (self.library_of(*doc), record.file.matches('/').count(), record.file.clone())
        });
        Ok(sorted.map(|(_, skill)| skill).collect())
    }

    /// The skills with this name in any letter case, in order of precedence.
    pub fn named(&self, name: &str) -> Result<Vec<LibrarySkill<'_>>> {
        self.by_precedence(&self.docs_named(name)?)
    }

    /// Every skill, in order of precedence.
    pub fn all(&self) -> Result<Vec<LibrarySkill<'_>>> {
        self.by_precedence(&self.search.docs().collect_vec())
    }

    /// The libraries, for a message.
    pub fn describe(&self, hub: &Hub) -> String {
        self.libraries.iter().map(|library| library.label(hub.places)).join(", ")
    }
}
