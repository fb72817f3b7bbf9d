//! Reads a JSON Lines file, with one line in memory at a time.

use std::borrow::Cow;
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom, Take};
use std::ops::Range;
use std::path::Path;

use anyhow::Result;
use fs_err::File;
use shared::Problem;

/// The longest line. Node cannot make a longer string, so no agent writes one.
pub const LINE_LIMIT: u64 = 512 << 20;

/// A line that is not blank.
pub struct Line<'a> {
    pub offset: u64,
    /// The bytes include the line ending, if there is one.
    pub bytes: &'a [u8],
    /// How many lines were read before it, including blank ones.
    pub index: u64,
}

impl<'a> Line<'a> {
    pub fn end(&self) -> u64 {
        self.offset + self.bytes.len() as u64
    }

    pub fn text(&self) -> Cow<'a, str> {
        decode(self.bytes)
    }
}

/// A line as Node reads it, without its ending or a byte order mark.
pub fn decode(bytes: &[u8]) -> Cow<'_, str> {
    let bytes = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes).trim_ascii();
    // Validating first is several times faster than always converting lossily.
    str::from_utf8(bytes).map_or_else(|_| String::from_utf8_lossy(bytes), Cow::Borrowed)
}

pub fn is_blank(bytes: &[u8]) -> bool {
    !bytes.starts_with(b"{") && decode(bytes).chars().all(|c| c.is_whitespace() || c == '\u{feff}')
}

/// The `length` bytes of a file at `offset`, or fewer if the file ends before them.
pub fn read_at(mut file: &File, offset: u64, length: u64) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::with_capacity(length as usize);
    file.seek(SeekFrom::Start(offset))?;
    file.take(length).read_to_end(&mut bytes)?;
    Ok(bytes)
}

pub struct Lines<'p> {
    reader: BufReader<Take<File>>,
    path: &'p Path,
    offset: u64,
    count: u64,
    buffer: Vec<u8>,
}

impl<'p> Lines<'p> {
    /// Reads the lines within `bytes` of a file, `capacity` bytes at a time.
    pub fn open(path: &'p Path, bytes: Range<u64>, capacity: usize) -> Result<Self> {
        let mut file = File::open(path)?;
        file.seek(SeekFrom::Start(bytes.start))?;
        let reader = BufReader::with_capacity(capacity, file.take(bytes.end.saturating_sub(bytes.start)));
        Ok(Self { reader, path, offset: bytes.start, count: 0, buffer: Vec::new() })
    }

    pub fn next(&mut self) -> Result<Option<Line<'_>>> {
        loop {
            self.buffer.clear();
            let length = (&mut self.reader).take(LINE_LIMIT + 1).read_until(b'\n', &mut self.buffer)? as u64;
            if length == 0 {
                return Ok(None);
            }
            if length > LINE_LIMIT {
                let message = format!("{} has a line longer than 512 MiB", self.path.display());
                return Err(Problem::new("tooLarge", message)
                    .hint("check that an agent wrote this file")
                    .into());
            }
            let (offset, index) = (self.offset, self.count);
            self.offset += length;
            self.count += 1;
            if !is_blank(&self.buffer) {
                return Ok(Some(Line { offset, bytes: &self.buffer, index }));
            }
        }
    }
}
