//! A cache file of vectors, by the hash of what they were made from.
//!
//! It holds records of one size, appended batch by batch, so an interrupted run resumes. Each has a checksum, a key,
//! a scale, and one signed byte a dimension. It is read as a stream, so memory does not grow with it.

use std::io::{BufReader, Read, Write};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, ensure};
use shared::Problem;
use shared::files::{self, WriteMode};
use shared::lock::Lock;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::Vector;

const HEADER_SIZE: usize = 8 + 8 + 4;

/// Who waits for missing vectors.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Pace {
    /// A search, whose answer does not depend on whether they can be stored.
    Search,
    /// A user, who wants all of them stored, on every core.
    Reindex,
    /// Nobody, so one thread does the work.
    Background,
}

impl Pace {
    /// The name of the file without which a job at this pace must stop.
    pub(crate) fn marker(self) -> &'static str {
        if self == Self::Background { "background-job" } else { "reindex-job" }
    }
}

pub struct VectorFile {
    path: PathBuf,
    record_size: usize,
    /// Seeds the checksums, and stands for the model.
    seed: u64,
    needs_markers: bool,
}

impl VectorFile {
    pub fn new(path: PathBuf, dimensions: usize, seed: u64) -> Self {
        Self { path, record_size: HEADER_SIZE + dimensions, seed, needs_markers: false }
    }

    /// Refuses a job's writes unless the job's marker is beside the file.
    pub(crate) fn needing_markers(self) -> Self {
        Self { needs_markers: true, ..self }
    }

    /// Keeps other writers out.
    fn lock(&self, pace: Pace) -> Result<Lock> {
        let may_write = || {
            !self.needs_markers || pace == Pace::Search || self.path.with_file_name(pace.marker()).exists()
        };
        let stopped = Problem::new("busy", "the vectors were erased meanwhile").hint("run `reindex` again");
        // Checking first keeps a stopped job from making the erased folder again.
        ensure!(may_write(), stopped.clone());
        files::create_private_dir(self.path.parent().unwrap_or(&self.path))?;
        let lock = Lock::acquire(&self.path.with_file_name("lock"), Duration::from_secs(1))?;
        ensure!(may_write(), stopped);
        Ok(lock)
    }

    /// How many records the file has, whether or not they are valid.
    pub fn count(&self) -> usize {
        self.path.metadata().map_or(0, |file| file.len() as usize / self.record_size)
    }

    /// Visits the key and the vector of every record whose checksum is right.
    pub fn scan(&self, mut each: impl FnMut(u64, &Vector<&[i8]>)) {
        let Ok(file) = std::fs::File::open(&self.path) else { return };
        let (mut file, mut record) = (BufReader::with_capacity(64 << 10, file), vec![0; self.record_size]);
        while file.read_exact(&mut record).is_ok() {
            if bytemuck::pod_read_unaligned::<u64>(&record[..8]) == xxh3_64_with_seed(&record[8..], self.seed)
            {
                let stored = Vector {
                    scale: bytemuck::pod_read_unaligned(&record[16..HEADER_SIZE]),
                    values: bytemuck::cast_slice(&record[HEADER_SIZE..]),
                };
                each(bytemuck::pod_read_unaligned(&record[8..16]), &stored);
            }
        }
    }

    fn record(&self, key: u64, Vector { scale, values }: &Vector<impl AsRef<[i8]>>) -> Vec<u8> {
        let rest =
            [&key.to_ne_bytes(), &scale.to_ne_bytes()[..], bytemuck::cast_slice(values.as_ref())].concat();
        [&xxh3_64_with_seed(&rest, self.seed).to_ne_bytes(), &rest[..]].concat()
    }

    pub fn append(&self, vectors: &[(u64, Vector)], pace: Pace) -> Result<()> {
        let _lock = self.lock(pace)?;
        let mut writer = fs_err::OpenOptions::new().create(true).append(true).open(&self.path)?;
        // A record that was cut short is padded, and then fails its checksum.
        let length = writer.metadata()?.len() as usize;
        let mut bytes = vec![0; length.next_multiple_of(self.record_size) - length];
        bytes.extend(vectors.iter().flat_map(|(key, vector)| self.record(*key, vector)));
        Ok(writer.write_all(&bytes)?)
    }

    /// Keeps one valid record of each key that `is_wanted`, and rewrites the file if it has any others.
    pub fn retain(&self, pace: Pace, is_wanted: impl Fn(u64) -> bool) -> Result<foldhash::HashSet<u64>> {
        let mut kept = foldhash::HashSet::default();
        self.scan(|key, _| kept.extend(is_wanted(key).then_some(key)));
        if kept.len() < self.count() {
            let _lock = self.lock(pace)?;
            let (mut left, mut bytes) = (kept.clone(), Vec::new());
            self.scan(|key, vector| {
                bytes.extend(left.take(&key).map(|key| self.record(key, vector)).unwrap_or_default());
            });
            files::write_atomic(&self.path, &bytes, WriteMode::Disposable)?;
        }
        Ok(kept)
    }

    /// Makes and stores a vector for each key of `missing`. `embed` is given the items that are left and returns the
    /// vectors of one or more of the first, which then go to `each`.
    pub fn fill<T>(
        &self,
        mut missing: &[(u64, T)],
        pace: Pace,
        mut embed: impl FnMut(&[(u64, T)]) -> Result<Vec<Vector>>,
        mut each: impl FnMut(u64, &Vector),
    ) -> Result<()> {
        while !missing.is_empty() {
            let batch: Vec<_> = missing.iter().map(|item| item.0).zip(embed(missing)?).collect();
            self.append(&batch, pace)
                .or_else(|error| if pace == Pace::Search { Ok(()) } else { Err(error) })?;
            for (key, vector) in &batch {
                each(*key, vector);
            }
            missing = &missing[batch.len()..];
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn keys(file: &VectorFile) -> Vec<u64> {
        let mut keys = Vec::new();
        file.scan(|key, _| keys.push(key));
        keys
    }

    fn vectors(keys: &[u64]) -> Vec<(u64, Vector)> {
        keys.iter().map(|&key| (key, Vector::new(&[key as f32, 1.0]))).collect()
    }

    #[test]
    fn torn_repeated_foreign_and_unwanted_records_are_passed_over_and_then_dropped() {
        let dir = tempfile::tempdir().unwrap();
        let [ours, foreign] = [1, 2].map(|seed| VectorFile::new(dir.path().join("v"), 2, seed));
        ours.append(&vectors(&[1, 2, 3]), Pace::Search).unwrap();
        std::fs::File::options().write(true).open(&ours.path).unwrap().set_len(2 * 22 + 5).unwrap();
        foreign.append(&vectors(&[4]), Pace::Search).unwrap();
        ours.append(&vectors(&[5, 1]), Pace::Search).unwrap();
        assert_eq!(keys(&ours), [1, 2, 5, 1]);
        assert_eq!(ours.retain(Pace::Search, |key| key != 2).unwrap().len(), 2);
        assert_eq!((keys(&ours), ours.count()), (vec![1, 5], 2));
    }

    #[test]
    fn only_a_search_goes_on_if_nothing_can_be_stored() {
        let not_a_folder = tempfile::NamedTempFile::new().unwrap();
        let file = VectorFile::new(not_a_folder.path().join("v"), 2, 0);
        let store =
            |pace| file.fill(&[(1, ()), (2, ())], pace, |_| Ok(vec![Vector::new(&[1.0, 0.0])]), |_, _| {});
        assert_eq!(
            [Pace::Search, Pace::Reindex, Pace::Background].map(|pace| store(pace).is_ok()),
            [true, false, false]
        );
    }
}
