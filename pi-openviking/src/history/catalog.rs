//! Which session files there are, and which segment holds which stretch of each.

use std::collections::HashMap;
use std::io::{Read, Seek, SeekFrom};
use std::ops::Range;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use shared::search::{SegmentCache, SegmentId, SegmentSize};
use shared::{Observer, Places};
use xxhash_rust::xxh3::xxh3_64;

use super::scope::Visibility;
use crate::session::{FileStamp, SessionHeader, discovery};

/// How much of a file's end must be as it was for the file to count as appended to.
const TAIL_BYTES: u64 = 4096;
/// The coarsest times that a file system keeps, in microseconds.
const CLOCK_GRAIN: u64 = 2_000_000;

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct SessionCatalog {
    /// The catalog's own file, as it was when this was loaded.
    #[serde(skip)]
    loaded: Option<FileStamp>,
    /// When the folders were last listed, as [`FileStamp::modified`] has a time.
    listed_at: u64,
    /// Sorted by the bytes of their paths.
    pub files: Vec<IndexedFile>,
    /// How many bytes of sessions each segment was built from, by its id.
    pub segments: HashMap<SegmentId, u64>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct IndexedFile {
    pub path: PathBuf,
    pub stamp: FileStamp,
    /// The hash of its last bytes, if they end a line.
    tail: Option<u64>,
    /// `None` if it is not a session.
    pub about: Option<SessionInfo>,
    /// In file order.
    pub pieces: Vec<IndexedChunk>,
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
    /// Where its entries begin.
    pub body: u64,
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
        self.files.sort_by_cached_key(|file| file.about.as_ref()?.started.clone());
        self.files
    }

    /// Follows the files as they are now, and gives whether anything changed. Those that are `wanted` are
    /// always looked at.
    pub fn reconcile(&mut self, places: &Places, observer: &dyn Observer) -> bool {
        let now = jiff::Timestamp::now().as_microsecond() as u64;
        let (settled, is_kept) = self.settled_folders();
        let listed = discovery::stamped(places, &settled, observer);
        self.listed_at = now;
        let checked = self.files.iter().zip(&is_kept).filter(|(_, is_kept)| !**is_kept);
        let checked = checked.map(|(file, _)| (file.path.as_os_str(), file.stamp));
        if checked.eq(listed.iter().map(|(path, stamp)| (path.as_os_str(), *stamp))) {
            return false;
        }
        let mut is_kept = is_kept.into_iter();
        let known = self.files.extract_if(.., |_| is_kept.next() == Some(false));
        let mut known: HashMap<_, _> = known.map(|file| (file.path.clone().into_os_string(), file)).collect();
        let mut problems = Vec::new();
        for (path, stamp) in &listed {
            match known.remove(path.as_os_str()) {
                Some(file) if file.stamp == *stamp => self.files.push(file),
                before => match IndexedFile::read(path, *stamp, before, &mut problems) {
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

    /// Pi's folders that hold only unwanted sessions and have gained no file since they were listed, sorted,
    /// and which files are in them. A search of one project then costs the same however many others there are.
    fn settled_folders(&self) -> (Vec<PathBuf>, Vec<bool>) {
        let (mut folders, mut is_kept) = (Vec::new(), Vec::with_capacity(self.files.len()));
        while let Some(first) = self.files.get(is_kept.len()) {
            let (at, folder) = (is_kept.len(), first.path.parent().unwrap_or(&first.path));
            let prefix = folder.join("").into_os_string().into_encoded_bytes();
            let rest = |file: &'_ IndexedFile| {
                let rest = file.path.as_os_str().as_encoded_bytes().strip_prefix(&prefix[..]);
                rest.map(|rest| rest.iter().any(|&byte| std::path::is_separator(byte.into())))
            };
            // A folder with one below it is never settled, since its own time says nothing of that.
            let is_pi_s = folder.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"--"))
                && self.files[..at].last().is_none_or(|before| rest(before).is_none());
            let count =
                if is_pi_s { self.files[at..].partition_point(|file| rest(file).is_some()) } else { 1 };
            let is_foreign =
                |file: &IndexedFile| !file.is_searched() && file.about.is_some() && rest(file) == Some(false);
            let is_unchanged =
                |found: std::fs::Metadata| FileStamp::of(&found).modified + CLOCK_GRAIN < self.listed_at;
            let is_settled = is_pi_s
                && self.files[at..at + count].iter().all(is_foreign)
                && folder.metadata().is_ok_and(is_unchanged);
            folders.extend(is_settled.then(|| folder.to_owned()));
            is_kept.resize(at + count, is_settled);
        }
        folders.sort();
        (folders, is_kept)
    }

    /// Takes in a new segment. Each piece comes with the number of its file.
    pub fn add(&mut self, pieces: Vec<(usize, IndexedChunk)>) {
        for (file, piece) in pieces {
            *self.segments.entry(piece.segment).or_default() += piece.bytes.end - piece.bytes.start;
            let pieces = &mut self.files[file].pieces;
            pieces.insert(pieces.partition_point(|other| other.bytes.start < piece.bytes.start), piece);
        }
    }

    /// Forgets segments, so that what they held is indexed again when it is needed.
    pub fn drop_segments(&mut self, ids: &[SegmentId]) {
        self.segments.retain(|id, _| !ids.contains(id));
        for file in &mut self.files {
            file.pieces.retain(|piece| !ids.contains(&piece.segment));
        }
    }

    /// The live size of a segment is how many of its bytes are still part of a file.
    pub fn segment_sizes(&self) -> Vec<SegmentSize> {
        let mut live: HashMap<SegmentId, u64> = HashMap::new();
        for piece in self.files.iter().flat_map(|file| &file.pieces) {
            *live.entry(piece.segment).or_default() += piece.bytes.end - piece.bytes.start;
        }
        let size = |(&id, &total)| SegmentSize { id, total, live: live.remove(&id).unwrap_or(0) };
        self.segments.iter().map(size).collect()
    }
}

impl IndexedFile {
    /// A file that is not a session is added to `problems` when it is first seen.
    fn read(
        path: &Path,
        stamp: FileStamp,
        before: Option<Self>,
        problems: &mut Vec<anyhow::Error>,
    ) -> anyhow::Result<Self> {
        let about = match SessionHeader::read_any(path) {
            Ok(SessionHeader { id, cwd, timestamp, parent, end, .. }) => {
                Some(SessionInfo { id, cwd, started: timestamp, parent, body: end })
            }
            Err(error) if shared::error::io_kind(&error).is_some() => return Err(error),
            Err(error) => {
                problems.extend(Some(error).filter(|_| before.is_none() && stamp.length > 0));
                None
            }
        };
        let mut source = fs_err::File::open(path)?;
        let mut tail_at = |end: u64| {
            let mut bytes = vec![0; end.min(TAIL_BYTES) as usize];
            source.seek(SeekFrom::Start(end - bytes.len() as u64)).ok()?;
            source.read_exact(&mut bytes).ok()?;
            bytes.ends_with(b"\n").then(|| xxh3_64(&bytes))
        };
        let only_grew = |old: &Self| {
            (old.stamp.file, &old.about) == (stamp.file, &about)
                && old.stamp.length < stamp.length
                && old.tail.is_some()
                && old.tail == tail_at(old.stamp.length)
        };
        let pieces = before.filter(only_grew).map(|old| old.pieces).unwrap_or_default();
        let tail = tail_at(stamp.length);
        Ok(Self { path: path.into(), stamp, tail, about, pieces, visibility: Visibility::Excluded })
    }

    pub fn is_searched(&self) -> bool {
        self.visibility == Visibility::Searched
    }

    /// The segment of each chunk.
    pub fn segments(&self) -> impl Iterator<Item = SegmentId> {
        self.pieces.iter().map(|piece| piece.segment)
    }

    pub fn is_fork(&self) -> bool {
        self.about.as_ref().is_some_and(|about| about.parent.is_some())
    }

    /// The stretches that no piece covers.
    pub fn gaps(&self) -> impl Iterator<Item = Range<u64>> {
        let body = self.about.as_ref().map_or(u64::MAX, |about| about.body);
        let starts = std::iter::once(body).chain(self.pieces.iter().map(|piece| piece.bytes.end));
        let ends = self.pieces.iter().map(|piece| piece.bytes.start).chain([self.stamp.length]);
        starts.zip(ends).map(|(start, end)| start..end).filter(|gap| !gap.is_empty())
    }
}
