//! A temporary file for bytes that are read back in another order, so that memory does not grow with them.

use std::io::{Read, Result, Seek, SeekFrom, Write};

use tempfile::SpooledTempFile;

/// Beyond this size, the bytes move to a private, unnamed file that disappears with the process.
const IN_MEMORY: usize = 2 << 20;

pub struct Spool(SpooledTempFile);

/// Where some bytes are in a [`Spool`].
#[derive(Clone, Copy)]
pub struct Span {
    start: u64,
    length: usize,
}

impl Default for Spool {
    fn default() -> Self {
        Self(SpooledTempFile::new(IN_MEMORY))
    }
}

impl Spool {
    pub fn put(&mut self, bytes: &[u8]) -> Result<Span> {
        let start = self.0.seek(SeekFrom::End(0))?;
        self.0.write_all(bytes)?;
        Ok(Span { start, length: bytes.len() })
    }

    pub fn get(&mut self, span: Span) -> Result<Vec<u8>> {
        let mut bytes = vec![0; span.length];
        self.0.seek(SeekFrom::Start(span.start))?;
        self.0.read_exact(&mut bytes)?;
        Ok(bytes)
    }
}
