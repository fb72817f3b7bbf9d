//! A value that came from a `.env` file stays a secret wherever its session repeats it.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::ops::Range;

use super::{MASK, is_mixed, run};

/// Shorter words, and those without both letters and digits, are ordinary ones such as `production`.
const SHORTEST: usize = 8;

/// The words of `.env` values that could be a password or a key.
#[derive(Clone, Default)]
pub struct EnvWords(BTreeSet<String>);

impl std::fmt::Debug for EnvWords {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(MASK)
    }
}

impl EnvWords {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Takes in a text that is for [`super::env_file`]. Only names in capitals count, since a command
    /// that loads such a file prints much else.
    pub fn collect(&mut self, text: &str) {
        for (before, value) in
            text.lines().flat_map(|line| line.split("\\n")).filter_map(|it| it.split_once('='))
        {
            let name = before.trim_end().rsplit(|c: char| !c.is_ascii_alphanumeric() && c != '_').next();
            if name.is_some_and(|name| name.len() > 1 && !name.contains(char::is_lowercase)) {
                self.0.extend(words(value).map(|word| value[word].to_owned()));
            }
        }
    }

    pub fn add(&mut self, other: Self) {
        self.0.extend(other.0);
    }

    /// `text` without these words. Borrowed if it has none.
    pub fn mask<'t>(&self, text: &'t str) -> Cow<'t, str> {
        if self.is_empty() {
            return text.into();
        }
        let (mut masked, mut copied) = (String::new(), 0);
        for word in words(text).filter(|word| self.0.contains(&text[word.clone()])) {
            masked.extend([&text[copied..word.start], MASK]);
            copied = word.end;
        }
        if copied == 0 { text.into() } else { (masked + &text[copied..]).into() }
    }
}

fn words(text: &str) -> impl Iterator<Item = Range<usize>> {
    let (bytes, mut at) = (text.as_bytes(), 0);
    let runs = std::iter::from_fn(move || {
        let mut start = run(bytes, at, |byte| !byte.is_ascii_alphanumeric());
        // An escaped line end is no part of the word that follows it.
        start += usize::from(start > 0 && bytes[start - 1..].starts_with(b"\\n"));
        at = run(bytes, start, |byte| byte.is_ascii_alphanumeric());
        (start < bytes.len()).then_some(start..at)
    });
    runs.filter(|word| word.len() >= SHORTEST && is_mixed(&text[word.clone()]))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn telling_words_of_values_go_and_ordinary_ones_stay() {
        let mut words = EnvWords::default();
        words.collect(
            "MODE=production\r\nexport DB=\"pg://a:hunter2plum@h\"\\nZONE=us-east-1\ncommit=9fceb02d0ae5",
        );
        assert_eq!(
            words.mask("密hunter2plum, \\nhunter2plum in production us-east-1 at 9fceb02d0ae5 \\n"),
            "密[masked], \\n[masked] in production us-east-1 at 9fceb02d0ae5 \\n"
        );
    }
}
