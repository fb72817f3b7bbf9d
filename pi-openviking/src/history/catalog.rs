//! The list of session files, with the segment that holds each byte range of them.

use std::collections::HashMap;
use std::ops::Range;
use std::path::PathBuf;

use anyhow::{Error, Result};
use itertools::Itertools;
use serde::{Deserialize, Serialize};
use shared::Observer;
use shared::search::{SegmentCache, SegmentId, SegmentSize};
use xxhash_rust::xxh3::xxh3_64;

use super::scope::Visibility;
use crate::config::Env;
use crate::session::discovery::{self, FoundFile, SessionFolder};
use crate::session::{Agent, FileStamp, SessionHeader, lines};

/// A file that has grown counts as appended to, rather than rewritten, if this many bytes before its old end
/// are unchanged.
const TAIL_BYTES: u64 = 4096;
/// The coarsest resolution of modification times in any file system (FAT's), in microseconds.
const MTIME_RESOLUTION: u64 = 2_000_000;
/// A file that is still no session this long after it was written, in microseconds, will not become one.
const SETTLED: u64 = 86_400_000_000;

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct SessionCatalog {
    /// The stamp of the catalog's own file when it was loaded.
    #[serde(skip)]
    loaded: Option<FileStamp>,
    /// When each agent's folders were last listed, in the unit of [`FileStamp::modified`].
    listed_at: HashMap<Agent, u64>,
    /// Sorted by the bytes of their paths.
    pub files: Vec<IndexedFile>,
    /// How many bytes of sessions each segment was built from, by its id.
    pub segments: HashMap<SegmentId, u64>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct IndexedFile {
    pub agent: Agent,
    pub path: PathBuf,
    pub stamp: FileStamp,
    /// The hash of the file's last bytes, or `None` if it ends in the middle of a line.
    tail_hash: Option<u64>,
    /// `None` if it is not a session.
    pub info: Option<SessionInfo>,
    /// In file order.
    pub chunks: Vec<IndexedChunk>,
    /// Set for each search by [`super::scope::SessionFilter`].
    #[serde(skip)]
    pub visibility: Visibility,
}

/// What a session's header says.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct SessionInfo {
    pub id: String,
    pub cwd: Option<PathBuf>,
    pub started: Option<String>,
    pub parent: Option<PathBuf>,
    pub is_subagent: bool,
    /// The offset of the first entry.
    pub body_offset: u64,
}

/// Whole lines of a file, and the documents of one segment that they became.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct IndexedChunk {
    pub bytes: Range<u64>,
    pub segment: SegmentId,
    pub docs: Range<u32>,
    /// The sum of the documents' lengths.
    pub terms: u64,
    /// In seconds since 1970.
    pub earliest: u32,
    pub latest: u32,
}

fn catalog_stamp(cache: &SegmentCache) -> Option<FileStamp> {
    cache.catalog_path().metadata().ok().as_ref().map(FileStamp::of)
}

impl SessionCatalog {
    /// A missing or damaged catalog is an empty one.
    pub fn load(cache: &SegmentCache) -> Self {
        let loaded = catalog_stamp(cache);
        let stored = cache.catalog().and_then(|file| postcard::from_bytes(&file.all::<u8>(0).ok()?).ok());
        Self { loaded, ..stored.unwrap_or_default() }
    }

    /// Whether no other process has saved a catalog since this one was loaded.
    pub fn is_latest(&self, cache: &SegmentCache) -> bool {
        self.loaded == catalog_stamp(cache)
    }

    /// The files in the search's scope, oldest session first.
    pub fn into_searched_files(mut self) -> Vec<IndexedFile> {
        self.files.retain(IndexedFile::is_searched);
        self.files.sort_by_cached_key(|file| file.info.as_ref()?.started.clone());
        self.files
    }

    /// Updates the list from `folders`, which are those of `agents`, and returns whether anything changed.
    pub fn reconcile(
        &mut self,
        env: &Env,
        agents: &[Agent],
        folders: &[SessionFolder],
        observer: &dyn Observer,
    ) -> bool {
        let now = jiff::Timestamp::now().as_microsecond() as u64;
        let (skipped, mut is_skipped) = self.skippable_folders();
        for (file, is_skipped) in self.files.iter().zip(&mut is_skipped) {
            *is_skipped |= !agents.contains(&file.agent);
        }
        let listed = discovery::stamped(folders, &skipped, observer);
        self.listed_at.extend(agents.iter().map(|&agent| (agent, now)));
        let checked = self.files.iter().zip(&is_skipped).filter(|(_, is_skipped)| !**is_skipped);
        let checked = checked.map(|(file, _)| (file.path.as_os_str(), file.stamp));
        if checked.eq(listed.iter().map(|found| (found.path.as_os_str(), found.stamp))) {
            return false;
        }
        let mut is_skipped = is_skipped.into_iter();
        let known = self.files.extract_if(.., |_| is_skipped.next() == Some(false));
        let mut known: HashMap<_, _> = known.map(|file| (file.path.clone().into_os_string(), file)).collect();
        let mut problems = Vec::new();
        for found in listed {
            match known.remove(found.path.as_os_str()) {
                Some(file) if file.stamp == found.stamp => self.files.push(file),
                before => match IndexedFile::read(env, found, before, &mut problems) {
                    Ok(file) => self.files.push(file),
                    Err(error) => problems.push(error),
                },
            }
        }
        self.files.sort_by(|left, right| left.path.as_os_str().cmp(right.path.as_os_str()));
        self.files.dedup_by(|left, right| left.path.as_os_str() == right.path.as_os_str());
        if let Some(first) = problems.first() {
            let count = shared::text::count(problems.len(), "file");
            observer.warn(&format!("{count} cannot be searched: {first:#}"));
        }
        true
    }

    /// The sorted folders that need no listing, and for each file whether it is in one. Such a folder holds
    /// only sessions outside the scope and has gained no file. Skipping them keeps a search of one project
    /// from growing with the number of other projects.
    fn skippable_folders(&self) -> (Vec<PathBuf>, Vec<bool>) {
        let (mut folders, mut is_skipped) = (Vec::new(), Vec::with_capacity(self.files.len()));
        while let Some(first) = self.files.get(is_skipped.len()) {
            let (at, folder) = (is_skipped.len(), first.path.parent().unwrap_or(&first.path));
            let prefix = folder.join("").into_os_string().into_encoded_bytes();
            // `None` for a file outside the folder, or else whether the file is in a subfolder.
            let is_nested = |file: &'_ IndexedFile| {
                let rest = file.path.as_os_str().as_encoded_bytes().strip_prefix(&prefix[..]);
                rest.map(|rest| rest.iter().any(|&byte| std::path::is_separator(byte.into())))
            };
            // Only the folders that an agent made are skipped, and none with sessions in a subfolder, which its
            // mtime does not cover.
            let is_pi_folder =
                folder.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"--"));
            if (first.agent == Agent::Pi && !is_pi_folder)
                || self.files[..at].last().and_then(is_nested).is_some()
            {
                is_skipped.push(false);
                continue;
            }
            let count = self.files[at..].partition_point(|file| is_nested(file).is_some());
            let listed_at = self.listed_at.get(&first.agent).copied().unwrap_or(0);
            let is_out_of_scope = |file: &IndexedFile| {
                let is_known = file.info.is_some() || file.stamp.modified + SETTLED < listed_at;
                !file.is_searched() && is_known && is_nested(file) == Some(false)
            };
            let is_unchanged =
                |found: std::fs::Metadata| FileStamp::of(&found).modified + MTIME_RESOLUTION < listed_at;
            let is_skippable = self.files[at..at + count].iter().all(is_out_of_scope)
                && folder.metadata().is_ok_and(is_unchanged);
            folders.extend(is_skippable.then(|| folder.to_owned()));
            is_skipped.resize(at + count, is_skippable);
        }
        folders.sort();
        (folders, is_skipped)
    }

    /// Adds the chunks of a new segment, each with the number of its file.
    pub fn add(&mut self, chunks: Vec<(usize, IndexedChunk)>) {
        for (file, chunk) in chunks {
            *self.segments.entry(chunk.segment).or_default() += chunk.bytes.end - chunk.bytes.start;
            let chunks = &mut self.files[file].chunks;
            chunks.insert(chunks.partition_point(|other| other.bytes.start < chunk.bytes.start), chunk);
        }
    }

    /// Forgets segments, so that what they held is indexed again when it is needed.
    pub fn drop_segments(&mut self, ids: &[SegmentId]) {
        self.segments.retain(|id, _| !ids.contains(id));
        for file in &mut self.files {
            file.chunks.retain(|chunk| !ids.contains(&chunk.segment));
        }
    }

    /// The live size of a segment is how many of its bytes are still part of a file.
    pub fn segment_sizes(&self) -> Vec<SegmentSize> {
        let chunks = self.files.iter().flat_map(|file| &file.chunks);
        let live = chunks.map(|it| (it.segment, it.bytes.end - it.bytes.start)).into_grouping_map().sum();
        let size = |(&id, &total)| SegmentSize { id, total, live: live.get(&id).copied().unwrap_or(0) };
        self.segments.iter().map(size).collect()
    }
}

impl IndexedFile {
    /// A file of Pi's that is not a session is added to `problems` when it is first seen. Other agents leave many
    /// logs without a message, which only `status` counts.
    fn read(
        env: &Env,
        FoundFile { agent, path, stamp }: FoundFile,
        before: Option<Self>,
        problems: &mut Vec<Error>,
    ) -> Result<Self> {
        let info = match SessionHeader::read_as(agent, &path) {
            Ok(SessionHeader { id, cwd, timestamp, parent, is_subagent, end, .. }) => {
                Some(SessionInfo { id, cwd, started: timestamp, parent, is_subagent, body_offset: end })
            }
            Err(error) if shared::error::io_kind(&error).is_some() => return Err(error),
            Err(error) => {
                problems.extend(
                    Some(error).filter(|_| agent == Agent::Pi && before.is_none() && stamp.length > 0),
                );
                None
            }
        };
        let source = fs_err::File::open(&path)?;
        let tail_hash_at = |end: u64| {
            let bytes = lines::read_at(&source, end.saturating_sub(TAIL_BYTES), end.min(TAIL_BYTES)).ok()?;
            bytes.ends_with(b"\n").then(|| xxh3_64(&bytes))
        };
        // What Gemini CLI appends may replace a message that is indexed already.
        let is_replaced = |old: &Self| {
            agent == Agent::GeminiCli
                && env.open_any_session(&path).map_or(true, |it| it.replaces_before(old.stamp.length))
        };
        let only_grew = |old: &Self| {
            (old.stamp.file, &old.info) == (stamp.file, &info)
                && old.stamp.length < stamp.length
                && old.tail_hash.is_some()
                && old.tail_hash == tail_hash_at(old.stamp.length)
        };
        let chunks = before
            .filter(|old| !old.chunks.is_empty() && only_grew(old) && !is_replaced(old))
            .map(|old| old.chunks)
            .unwrap_or_default();
        let tail_hash = tail_hash_at(stamp.length);
        Ok(Self { agent, path, stamp, tail_hash, info, chunks, visibility: Visibility::Excluded })
    }

    pub fn is_searched(&self) -> bool {
        self.visibility == Visibility::Searched
    }

    /// The segment of each chunk.
    pub fn segments(&self) -> impl Iterator<Item = SegmentId> {
        self.chunks.iter().map(|chunk| chunk.segment)
    }

    /// Whether it may hold copies of another file's entries. Claude Code's forks do not say that they are, and
    /// those of Codex copy nothing.
    pub fn is_fork(&self) -> bool {
        match self.agent {
            Agent::Pi => self.info.as_ref().is_some_and(|info| info.parent.is_some()),
            Agent::ClaudeCode | Agent::GeminiCli => true,
            Agent::Codex => false,
        }
    }

    /// The byte ranges that are not indexed yet.
    pub fn gaps(&self) -> impl Iterator<Item = Range<u64>> {
        let body_offset = self.info.as_ref().map_or(u64::MAX, |info| info.body_offset);
        let starts = std::iter::once(body_offset).chain(self.chunks.iter().map(|chunk| chunk.bytes.end));
        let ends = self.chunks.iter().map(|chunk| chunk.bytes.start).chain([self.stamp.length]);
        starts.zip(ends).map(|(start, end)| start..end).filter(|gap| !gap.is_empty())
    }
}
