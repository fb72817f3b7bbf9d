//! Guesses how a word that is being typed goes on. The index has only hashes, so it can confirm a guess but make none.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{Read, Seek, SeekFrom};

use itertools::Itertools;
use memchr::memmem;

use super::index::HistoryIndex;

/// This much of the latest sessions is read for the words that begin so, which takes some 10 ms.
const RECENT_BYTES: u64 = 32 << 20;
const BUFFER: u64 = 1 << 20;
const LONGEST_ENDING: usize = 40;
const MOST_RECENT_WORDS: usize = 30;

/// Words that start with `begun`, which is in lower-case ASCII letters.
pub fn guesses(index: &HistoryIndex, begun: &str) -> impl Iterator<Item = String> {
    two_letters_on(begun).chain(recent_words(index, begun))
}

/// `word` with one or two more letters. That reaches the stem of most words well before their last letter.
fn two_letters_on(word: &str) -> impl Iterator<Item = String> {
    ('a'..='z').flat_map(move |first| {
        ('a'..='z').map(move |second| format!("{word}{first}{second}")).chain([format!("{word}{first}")])
    })
}

fn recent_words(index: &HistoryIndex, begun: &str) -> BTreeSet<String> {
    let (mut words, mut bytes_left, mut buffer) = (BTreeSet::new(), RECENT_BYTES, Vec::new());
    for session in index.files.iter().sorted_by_key(|file| file.stamp.modified).rev() {
        let length = session.stamp.length.min(bytes_left);
        bytes_left -= length;
        let Ok(mut file) = File::open(&session.path) else { continue };
        let _ = file.seek(SeekFrom::Start(session.stamp.length - length));
        for _ in 0..length.div_ceil(BUFFER) {
            buffer.clear();
            let _ = (&mut file).take(BUFFER).read_to_end(&mut buffer);
            for start in memmem::find_iter(&buffer.to_ascii_lowercase(), begun) {
                // A change of case ends a word, as in `parseConfig`.
                let rest = &buffer[start + begun.len()..];
                let is_alike = |letter: &&u8| {
                    letter.is_ascii_alphabetic()
                        && letter.is_ascii_lowercase() == rest[0].is_ascii_lowercase()
                };
                let ending = rest.iter().take(LONGEST_ENDING).take_while(is_alike);
                words.insert(
                    begun.chars().chain(ending.map(|it| char::from(it.to_ascii_lowercase()))).collect(),
                );
                if words.len() == MOST_RECENT_WORDS {
                    return words;
                }
            }
        }
        if bytes_left == 0 {
            break;
        }
    }
    words
}
