//! Cached vectors of one endpoint and model, by the fingerprint of their skill.
//!
//! The file holds records of one size, appended batch by batch, so an interrupted run resumes. Each
//! has a checksum, a fingerprint, a scale, and one signed byte a dimension. It is read as a stream,
//! so memory does not grow with the library.

use std::io::{BufReader, Read, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Result;
use shared::lock::Lock;
use xxhash_rust::xxh3::xxh3_64;

const HEADER_SIZE: usize = 8 + 8 + 4;

/// A unit vector, quantised to one byte for each dimension and a scale. A scan borrows the bytes.
pub struct Vector<Values = Vec<i8>> {
    scale: f32,
    values: Values,
}

impl Vector {
    pub fn new(floats: &[f32]) -> Self {
        let largest = floats.iter().fold(f32::MIN_POSITIVE, |largest, value| largest.max(value.abs()));
        let values: Vec<i8> = floats.iter().map(|value| (value / largest * 127.0).round() as i8).collect();
        Self { scale: 1.0 / (dot(&values, &values).max(1) as f32).sqrt(), values }
    }

    pub fn dimensions(&self) -> usize {
        self.values.len()
    }

    pub fn cosine(&self, other: &Vector<impl AsRef<[i8]>>) -> f32 {
        dot(&self.values, other.values.as_ref()) as f32 * self.scale * other.scale
    }
}

fn dot(a: &[i8], b: &[i8]) -> i32 {
    a.iter().zip(b).map(|(&a, &b)| i32::from(i16::from(a) * i16::from(b))).sum()
}

pub struct VectorFile {
    path: PathBuf,
    record_size: usize,
}

impl VectorFile {
    /// A model that changes its dimensions gets another file.
    pub fn new(dir: &Path, dimensions: usize) -> Self {
        Self { path: dir.join(dimensions.to_string()), record_size: HEADER_SIZE + dimensions }
    }

    /// The file in `dir` that was written last.
    pub fn newest(dir: &Path) -> Option<Self> {
        let files = dir.read_dir().ok()?.flatten().filter_map(|file| {
            Some((file.metadata().ok()?.modified().ok()?, file.file_name().to_str()?.parse().ok()?))
        });
        files.max().map(|(_, dimensions)| Self::new(dir, dimensions))
    }

    /// Visits every record whose checksum is right.
    pub fn scan(&self, mut each: impl FnMut(u64, &Vector<&[i8]>)) {
        let Ok(file) = std::fs::File::open(&self.path) else { return };
        let (mut file, mut record) = (BufReader::with_capacity(128 << 10, file), vec![0; self.record_size]);
        while file.read_exact(&mut record).is_ok() {
            if bytemuck::pod_read_unaligned::<u64>(&record[..8]) == xxh3_64(&record[8..]) {
                let stored = Vector {
                    scale: bytemuck::pod_read_unaligned(&record[16..HEADER_SIZE]),
                    values: bytemuck::cast_slice(&record[HEADER_SIZE..]),
                };
                each(bytemuck::pod_read_unaligned(&record[8..16]), &stored);
            }
        }
    }

    pub fn append(&self, vectors: &[(u64, Vector)]) -> Result<()> {
        let _lock = Lock::acquire(&self.path.with_file_name("lock"), Duration::from_secs(1))?;
        let mut file = fs_err::OpenOptions::new().create(true).append(true).open(&self.path)?;
        // A record that was cut short is padded, and then fails its checksum.
        let length = file.metadata()?.len() as usize;
        let mut bytes = vec![0; length.next_multiple_of(self.record_size) - length];
        for (fingerprint, Vector { scale, values }) in vectors {
            let rest =
                [&fingerprint.to_ne_bytes(), &scale.to_ne_bytes()[..], bytemuck::cast_slice(values)].concat();
            bytes.extend(xxh3_64(&rest).to_ne_bytes());
            bytes.extend(rest);
        }
        Ok(file.write_all(&bytes)?)
    }
}
