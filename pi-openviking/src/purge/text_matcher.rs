//! Matching the text that a purge looks for, as typed and as JSON escapes it. It is never sent or stored.

use std::io::Read;
use std::path::Path;

use anyhow::{Result, ensure};
use itertools::Itertools;
use memchr::memmem::{self, Finder};
use shared::Problem;

use crate::canonical;
use crate::session::lines::{self, Lines};

/// A shorter text is in nearly every session.
const SHORTEST: usize = 4;
const BUFFER: usize = 1 << 20;

pub struct TextMatcher {
    /// The text as typed, escaped once for JSON, and escaped twice, for JSON inside a JSON string.
    forms: Vec<Finder<'static>>,
}

impl TextMatcher {
    pub fn new(text: &str) -> Result<Self> {
        let text = text.trim();
        let problem = Problem::new("invalidInput", format!("the text is shorter than {SHORTEST} bytes"));
        ensure!(text.len() >= SHORTEST, problem.hint("give more of it, or name the session"));
        let escaped = |text: &String| {
            let quoted = canonical::to_text(text);
            Some(quoted[1..quoted.len() - 1].to_owned())
        };
        // A pasted key block may have gained or lost carriage returns on its way.
        let plain = text.replace("\r\n", "\n");
        let endings = [text.into(), plain.replace('\n', "\r\n"), plain];
        let forms = endings.into_iter().flat_map(|text| std::iter::successors(Some(text), escaped).take(3));
        Ok(Self { forms: forms.unique().map(|form| Finder::new(&form).into_owned()).collect() })
    }

    pub fn is_in(&self, bytes: &[u8]) -> bool {
        self.forms.iter().any(|form| form.find(bytes).is_some())
    }

    /// Programs other than Pi escape more than JSON requires, so such lines are read as JSON too.
    pub fn is_in_session(&self, path: &Path) -> Result<bool> {
        let mut lines = Lines::open(path, 0..u64::MAX, BUFFER)?;
        let is_escaped = |line: &[u8]| [b"\\u", b"\\/"].iter().any(|it| memmem::find(line, *it).is_some());
        let in_json =
            |line: &str| canonical::parse(line).is_ok_and(|it| self.is_in(it.value.to_text().as_ref()));
        while let Some(line) = lines.next()? {
            if self.is_in(line.bytes) || (is_escaped(line.bytes) && in_json(&lines::decode(line.bytes))) {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Searches the next piece of a stream. `tail` keeps the end of the earlier pieces, for a match across two.
    pub fn is_in_next(&self, tail: &mut Vec<u8>, piece: &[u8]) -> bool {
        tail.extend(piece);
        let is_in = self.is_in(tail);
        let overlap = self.forms.iter().map(|form| form.needle().len()).max().unwrap_or(0);
        tail.drain(..tail.len().saturating_sub(overlap));
        is_in
    }

    /// Searches a file of any kind and size, a piece at a time.
    pub fn is_in_file(&self, path: &Path) -> std::io::Result<bool> {
        let (mut file, mut tail, mut piece) = (std::fs::File::open(path)?, Vec::new(), Vec::new());
        while file.by_ref().take(BUFFER as u64).read_to_end(&mut piece)? > 0 {
            if self.is_in_next(&mut tail, &piece) {
                return Ok(true);
            }
            piece.clear();
        }
        Ok(false)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_text_is_found_however_json_wrote_it_and_across_buffers() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let holds = |line: &str, text| {
            std::fs::write(file.path(), line).unwrap();
            TextMatcher::new(text).unwrap().is_in_session(file.path()).unwrap()
        };
        assert!(holds(r#"{"a":"p\"w\nd"}"#, "p\"w\r\nd\n"));
        assert!(holds(r#"{"a":"{\"b\":\"p\\\"wd\"}"}"#, "p\"wd"));
        assert!(holds(r#"{"a":"\u5bc6\u7801\/1"}"#, "密码/1") && !holds(r#"{"a":"pass word"}"#, "password"));
        assert!(holds(r#"{"a":"ab\r\ncd\nef"}"#, "ab\r\ncd\nef"));
        std::fs::write(file.path(), " ".repeat(BUFFER - 3) + "password").unwrap();
        assert!(TextMatcher::new("password").unwrap().is_in_file(file.path()).unwrap());
    }
}
