//! A cache file of numbered sections, stored in 4 KiB blocks that each end in a checksum.
//!
//! The checksum is seeded with the block's number and with a tag that the reader must know, so a block that
//! is torn, moved, or from another file or format reads as [`Damaged`].

use std::fs::File;
use std::io::{self, Cursor, Read, Seek, SeekFrom};
use std::ops::Range;
use std::path::Path;
use std::sync::Mutex;

use xxhash_rust::xxh3::xxh3_64_with_seed;

const BLOCK: usize = 4096;
const PAYLOAD: usize = BLOCK - size_of::<u64>();
const MAX_SECTIONS: usize = 8;
const HEADER: usize = MAX_SECTIONS * size_of::<u64>();

/// A cache file is missing, unreadable or not what was written. Build it again.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Damaged;

impl std::fmt::Display for Damaged {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("the search index is damaged")
    }
}

impl std::error::Error for Damaged {}

impl From<io::Error> for Damaged {
    fn from(_: io::Error) -> Self {
        Self
    }
}

fn checksum(data: &[u8], tag: u64, block: usize) -> [u8; 8] {
    xxh3_64_with_seed(data, tag.wrapping_add(block as u64)).to_le_bytes()
}

/// The bytes of a file that holds `sections`.
pub fn pack(tag: u64, sections: &[&[u8]]) -> Vec<u8> {
    let mut ends = [0_u64; MAX_SECTIONS];
    let mut end = HEADER;
    for (slot, section) in sections.iter().enumerate() {
        end += section.len();
        ends[slot] = end as u64;
    }
    let mut file = Vec::with_capacity(end.div_ceil(PAYLOAD) * BLOCK);
    let padding = vec![0; end.next_multiple_of(PAYLOAD) - end];
    for mut rest in [&[bytemuck::cast_slice(&ends)], sections, &[&padding]].concat() {
        while !rest.is_empty() {
            let (part, later) = rest.split_at(rest.len().min(PAYLOAD - file.len() % BLOCK));
            file.extend_from_slice(part);
            rest = later;
            if file.len() % BLOCK == PAYLOAD {
                file.extend(checksum(&file[file.len() - PAYLOAD..], tag, file.len() / BLOCK));
            }
        }
    }
    file
}

trait ReadSeek: Read + Seek + Send {}
impl<T: Read + Seek + Send> ReadSeek for T {}

/// An open file made by [`pack`].
pub struct ChecksummedFile {
    source: Mutex<Box<dyn ReadSeek>>,
    tag: u64,
    ends: [u64; MAX_SECTIONS],
}

impl ChecksummedFile {
    pub fn open(path: &Path, tag: u64) -> Result<Self, Damaged> {
        Self::new(File::open(path)?, tag)
    }

    /// Reads `bytes` as if they were a file, for when the cache cannot be written.
    pub fn in_memory(bytes: Vec<u8>, tag: u64) -> Result<Self, Damaged> {
        Self::new(Cursor::new(bytes), tag)
    }

    fn new(source: impl ReadSeek + 'static, tag: u64) -> Result<Self, Damaged> {
        let mut ends = [0; MAX_SECTIONS];
        let file = Self { source: Mutex::new(Box::new(source)), tag, ends };
        file.read_at(0, bytemuck::cast_slice_mut(&mut ends))?;
        Ok(Self { ends, ..file })
    }

    fn byte_range(&self, section: usize) -> Range<usize> {
        section.checked_sub(1).map_or(HEADER, |before| self.ends[before] as usize)
            ..self.ends[section] as usize
    }

    /// How many items a section holds.
    pub fn count<T>(&self, section: usize) -> usize {
        self.byte_range(section).len() / size_of::<T>()
    }

    pub fn all<T: bytemuck::Pod>(&self, section: usize) -> Result<Vec<T>, Damaged> {
        self.read(section, 0..self.count::<T>(section))
    }

    /// Only the blocks that hold `items` are read and verified.
    pub fn read<T: bytemuck::Pod>(&self, section: usize, items: Range<usize>) -> Result<Vec<T>, Damaged> {
        if items.end > self.count::<T>(section) {
            return Err(Damaged);
        }
        let mut out = bytemuck::zeroed_vec(items.len());
        self.read_into(section, items.start, &mut out).map(|()| out)
    }

    /// Fills `out` with the items from `first` on, for a caller that uses one buffer again and again.
    pub fn read_into<T: bytemuck::Pod>(
        &self,
        section: usize,
        first: usize,
        out: &mut [T],
    ) -> Result<(), Damaged> {
        if first + out.len() > self.count::<T>(section) {
            return Err(Damaged);
        }
        self.read_at(self.byte_range(section).start + first * size_of::<T>(), bytemuck::cast_slice_mut(out))
    }

    /// Reads every block of the file.
    pub fn verify(&self) -> Result<(), Damaged> {
        let (end, mut buffer) = (self.ends.into_iter().max().unwrap_or(0) as usize, vec![0; 16 * PAYLOAD]);
        (0..end)
            .step_by(buffer.len())
            .try_for_each(|start| self.read_at(start, &mut buffer[..(end - start).min(16 * PAYLOAD)]))
    }

    fn read_at(&self, start: usize, mut out: &mut [u8]) -> Result<(), Damaged> {
        let (mut block, mut skip) = (start / PAYLOAD, start % PAYLOAD);
        let mut buffer = Vec::new();
        while !out.is_empty() {
            buffer.resize((skip + out.len()).div_ceil(PAYLOAD).min(16) * BLOCK, 0);
            let mut source = self.source.lock().unwrap();
            source.seek(SeekFrom::Start((block * BLOCK) as u64))?;
            source.read_exact(&mut buffer)?;
            drop(source);
            for (data, sum) in buffer.chunks(BLOCK).map(|bytes| bytes.split_at(PAYLOAD)) {
                if sum != checksum(data, self.tag, block) {
                    return Err(Damaged);
                }
                let (part, later) = out.split_at_mut(out.len().min(PAYLOAD - skip));
                part.copy_from_slice(&data[skip..skip + part.len()]);
                (out, block, skip) = (later, block + 1, 0);
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { cases: 64, rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]
        #[test]
        fn a_read_is_right_or_damaged(length in 0..80_000_usize, from: prop::sample::Index, flip: prop::sample::Index) {
            let data: Vec<u8> = (0..length).map(|n| (n % 251) as u8).collect();
            let mut file = pack(7, &[b"first", &data]);
            let from = from.index(length + 1);
            let read = |file: &[u8], tag| ChecksummedFile::in_memory(file.to_vec(), tag)?.read::<u8>(1, from..length);
            prop_assert_eq!(read(&file, 7).unwrap(), &data[from..]);
            prop_assert_eq!(read(&file, 8), Err(Damaged));
            *flip.get_mut(&mut file) ^= 1;
            prop_assert!(read(&file, 7).is_err() || read(&file, 7).unwrap() == data[from..]);
        }
    }
}
