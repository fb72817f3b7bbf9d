//! Guesses the topics of a query that describes them without using their technical terms.
//!
//! No one word of "criminals want money to unlock our files" means ransomware, but together they do. Each
//! line of `lexicon/topics/` is a topic: its technical terms, a tab, and everyday words that people use about
//! it. Any word of the line is a cue for the topic.

use foldhash::HashMap;
use itertools::Itertools;
use shared::search::analysis;

use super::lexicon;

const ENGLISH: &str = include_str!("../../lexicon/topics/en.txt");
const CHINESE: &str = include_str!("../../lexicon/topics/zh.txt");

const MAX_TOPICS: usize = 10;
/// A cue that this many topics share would have an IDF of zero.
const USELESS_CUE_TOPICS: f32 = 700.0;
/// One cue alone says little, so this share of a topic's best cue is subtracted, and then `CHANCE`.
const BEST_CUE_DISCOUNT: f32 = 0.7;
const CHANCE: f32 = 0.3;
const MAX_EVIDENCE: f32 = 2.5;

/// The terms of the topics that `cues` point to, and the evidence for each. A cue is a folded word or a
/// pair of Chinese characters.
pub fn find<'a>(cues: impl Iterator<Item = &'a str>) -> Vec<(&'static str, f32)> {
    let mut evidence: HashMap<&str, (f32, f32)> = HashMap::default();
    let mut seen = foldhash::HashSet::default();
    for cue in cues.filter(|cue| cue.chars().count() > 1 && !analysis::is_stop_word(cue)) {
        let stem = analysis::stem(cue);
        let topics = if seen.insert(stem.clone()) { with_cue(cue, &stem) } else { continue };
        let idf = (USELESS_CUE_TOPICS / (topics.len() + 1) as f32).ln() / 5.0;
        for topic in topics {
            let (sum, best) = evidence.entry(topic).or_default();
            (*sum, *best) = (*sum + idf, best.max(idf));
        }
    }
    let net = |(sum, best): (f32, f32)| (sum - BEST_CUE_DISCOUNT * best - CHANCE).min(MAX_EVIDENCE);
    let found = evidence.into_iter().map(|(terms, cues)| (terms, net(cues))).filter(|topic| topic.1 > 0.0);
    found.sorted_unstable_by(|a, b| b.1.total_cmp(&a.1).then(a.0.cmp(b.0))).take(MAX_TOPICS).collect()
}

/// The terms of each topic that has `cue`, in any inflection.
fn with_cue(cue: &str, stem: &str) -> Vec<&'static str> {
    let list = if cue.is_ascii() { ENGLISH } else { CHINESE };
    let is_cue = |&at: &usize| {
        let word = || list[at..].split(|c: char| !c.is_ascii_alphanumeric()).next().unwrap_or_default();
        let begins = !list[..at].ends_with(|c: char| c.is_ascii_alphanumeric());
        !cue.is_ascii() || begins && (word() == cue || analysis::stem(word()) == stem)
    };
    let terms_at = |at: usize| list[list[..at].rfind('\n').map_or(0, |end| end + 1)..].split('\t').next();
    let matches = memchr::memmem::find_iter(list.as_bytes(), lexicon::stem_prefix(stem));
    matches.filter(is_cue).filter_map(terms_at).dedup().collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn best(text: &str) -> Option<&'static str> {
        find(text.split(' ')).first().map(|topic| topic.0)
    }

    #[test]
    fn every_line_is_terms_and_cues() {
        for line in ENGLISH.lines().chain(CHINESE.lines()) {
            assert!(line.split('\t').count() == 2 && line == line.to_lowercase(), "{line}");
        }
    }

    #[test]
    fn cues_count_together_in_any_inflection_and_once_each() {
        assert!(best("a criminal demanded payments").unwrap().starts_with("ransomware,"));
        assert!(best("车间 交期").unwrap().contains("production scheduling"));
        assert_eq!(find(["files", "file", "locked"].into_iter()), find(["file", "lock"].into_iter()));
    }
}
