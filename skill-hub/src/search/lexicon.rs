//! Word lists that are embedded in the binary, and cost nothing until a query needs them.
//!
//! Each of these files is sorted lines of `key<TAB>rendering,rendering`, searched where it lies.

use shared::search::analysis;

macro_rules! lists {
    ($($name:literal),*) => { [$(include_str!(concat!("../../lexicon/", $name, ".txt"))),*] };
}

/// Chinese words and their English. A word without any, in `filler`, means nothing to a search.
const CHINESE: [&str; 10] = lists!(
    "zh/general",
    "zh/software",
    "zh/operations",
    "zh/security",
    "zh/office",
    "zh/media",
    "zh/data",
    "zh/science",
    "zh/academia",
    "zh/filler"
);
/// Everyday English, and the words of the trade for it.
pub const EVERYDAY: &str = include_str!("../../lexicon/everyday.txt");
/// Abbreviations and what they stand for, in both directions.
pub const ABBREVIATIONS: &str = include_str!("../../lexicon/abbreviations.txt");

type LexiconEntry = (&'static str, Vec<&'static str>);

pub fn chinese(word: &str) -> Option<Vec<&'static str>> {
    let mut nearest = CHINESE.iter().filter_map(|list| from(list, word).lines().next()).map(entry);
    nearest.find(|found| found.0 == word).map(|found| found.1)
}

/// Whether some Chinese word begins with `start`.
pub fn begins_chinese(start: &str) -> bool {
    CHINESE.iter().any(|list| from(list, start).starts_with(start))
}

/// The entries whose key is how `words` begin, in any inflection. Of those with one meaning, the nearest in form.
pub fn english(list: &'static str, words: &[String]) -> Vec<LexiconEntry> {
    let same = |key: &str, word: &str| {
        key == word
            || key.bytes().next() == word.bytes().next() && analysis::stem(key) == analysis::stem(word)
    };
    let stem = analysis::stem(&words[0]);
    let start = beginning(&stem);
    let near = from(list, start).lines().take_while(|line| line.starts_with(start));
    let mut found: Vec<LexiconEntry> = near
        .filter(|line| {
            let key = line.split('\t').next().unwrap_or_default();
            key.split(' ').enumerate().all(|(at, part)| words.get(at).is_some_and(|word| same(part, word)))
        })
        .map(entry)
        .collect();
    found.sort_by_key(|(key, _)| {
        (key.split(' ').count(), key.split(' ').zip(words).any(|(part, word)| part != word))
    });
    found.dedup_by_key(|(key, _)| key.split(' ').count());
    found
}

/// How the words of a stem begin: the stemmer may have changed its last letter.
pub fn beginning(stem: &str) -> &str {
    stem.strip_suffix(['e', 'i', 'l']).filter(|start| start.len() > 1).unwrap_or(stem)
}

fn entry(line: &'static str) -> LexiconEntry {
    let (key, renderings) = line.split_once('\t').unwrap_or((line, ""));
    (key, renderings.split_terminator(',').collect())
}

/// `list` from its first line whose key is not before `key`.
fn from(list: &'static str, key: &str) -> &'static str {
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
        for (key, renderings) in CHINESE.iter().flat_map(|list| list.lines()).map(entry) {
            assert_eq!(chinese(key), Some(renderings), "{key}");
        }
        for list in [EVERYDAY, ABBREVIATIONS] {
            for found in list.lines().map(entry) {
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
