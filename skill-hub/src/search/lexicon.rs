//! Word lists that are embedded in the binary, and cost nothing until a query needs them.
//!
//! Each file is sorted lines of `key<TAB>phrase,phrase`, and is binary-searched without being parsed.

use itertools::Itertools;
use shared::search::analysis;

macro_rules! lists {
    ($($name:literal),*) => { [$(include_str!(concat!("../../lexicon/", $name, ".txt"))),*] };
}

/// Chinese words and their English. A word without any, in `filler`, means nothing to a search. All are in
/// Simplified characters, even the words that are particular to Taiwan.
const CHINESE: [&str; 11] = lists!(
    "zh/general",
    "zh/software",
    "zh/operations",
    "zh/security",
    "zh/office",
    "zh/media",
    "zh/data",
    "zh/science",
    "zh/academia",
    "zh/taiwan",
    "zh/filler"
);
/// Everyday English words and phrases, with the technical terms for each.
pub const EVERYDAY: &str = include_str!("../../lexicon/everyday.txt");
/// Abbreviations and what they stand for, in both directions.
pub const ABBREVIATIONS: &str = include_str!("../../lexicon/abbreviations.txt");

type LexiconEntry = (&'static str, Vec<&'static str>);

pub fn chinese(word: &str) -> Option<Vec<&'static str>> {
    let mut nearest = CHINESE.iter().filter_map(|list| seek(list, word).lines().next()).map(parse_entry);
    nearest.find(|found| found.0 == word).map(|found| found.1)
}

/// Whether some Chinese word begins with `start`.
pub fn begins_chinese(start: &str) -> bool {
    CHINESE.iter().any(|list| seek(list, start).starts_with(start))
}

/// The entries whose key matches the first of `words`, in any inflection. Of keys with the same number of
/// words only one is kept, an exact match if there is one.
pub fn english(list: &'static str, words: &[String]) -> Vec<LexiconEntry> {
    let same = |key: &str, word: &str| {
        key == word
            || key.bytes().next() == word.bytes().next() && analysis::stem(key) == analysis::stem(word)
    };
    let stem = analysis::stem(&words[0]);
    let start = stem_prefix(&stem);
    let near = seek(list, start).lines().take_while(|line| line.starts_with(start));
    let matching = near.filter(|line| {
        let key = line.split('\t').next().unwrap_or_default();
        key.split(' ').enumerate().all(|(at, part)| words.get(at).is_some_and(|word| same(part, word)))
    });
    let length = |key: &str| key.split(' ').count();
    let is_inflected = |key: &str| key.split(' ').zip(words).any(|(part, word)| part != word);
    let found = matching.map(parse_entry).sorted_by_key(|(key, _)| (length(key), is_inflected(key)));
    found.dedup_by(|a, b| length(a.0) == length(b.0)).collect()
}

/// The prefix that all words with this stem share. The stemmer may have changed the last letter.
pub fn stem_prefix(stem: &str) -> &str {
    stem.strip_suffix(['e', 'i', 'l']).filter(|start| start.len() > 1).unwrap_or(stem)
}

fn parse_entry(line: &'static str) -> LexiconEntry {
    let (key, phrases) = line.split_once('\t').unwrap_or((line, ""));
    (key, phrases.split_terminator(',').collect())
}

/// The rest of `list`, from the first line whose key does not sort before `key`.
fn seek(list: &'static str, key: &str) -> &'static str {
    let (mut low, mut high) = (0, list.len());
    while low < high {
        let start = list[..list.floor_char_boundary(low.midpoint(high))].rfind('\n').map_or(0, |at| at + 1);
        let line = list[start..].split_inclusive('\n').next().unwrap_or_default();
        if line.split(['\t', '\n']).next() < Some(key) { low = start + line.len() } else { high = start }
    }
    &list[low..]
}

#[cfg(test)]
mod tests {
    use super::*;

    fn words(text: &str) -> Vec<String> {
        text.split(' ').map(String::from).collect()
    }

    #[test]
    fn every_entry_is_found_where_it_lies() {
        for (key, phrases) in CHINESE.iter().flat_map(|list| list.lines()).map(parse_entry) {
            assert_eq!(chinese(key), Some(phrases), "{key}");
        }
        for list in [EVERYDAY, ABBREVIATIONS] {
            for found in list.lines().map(parse_entry) {
                assert!(english(list, &words(found.0)).contains(&found), "{found:?}");
            }
        }
        assert_eq!(chinese("幕字"), None);
    }

    #[test]
    fn everyday_words_match_in_any_inflection() {
        assert_eq!(english(EVERYDAY, &words("hackers")), english(EVERYDAY, &words("hacker")));
    }
}
