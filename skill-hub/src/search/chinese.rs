//! A Chinese request as words, each of which a skill may have in Chinese or in English.

use shared::search::{Concept, Term, analysis};

use super::concept::{phrase, plain, renderings};
use super::lexicon;

/// A word as written, beside its English. In a mostly English library it is rarer than it deserves.
const AS_WRITTEN: f32 = 0.65;
const ONE_CHARACTER: f32 = 0.7;
const FILLER: f32 = 0.3;

/// A word, and its English if the glossary has it. A filler has an empty list.
type ChineseWord<'a> = (&'a str, Option<Vec<&'static str>>);

/// What a run of CJK characters asks for.
pub fn concepts(run: &str) -> Vec<Concept> {
    let concept = |readings, weight| Concept { readings, weight, each: 0.0, partial: true };
    let (mut concepts, mut at) = (Vec::new(), 0);
    // The offsets of characters that the glossary does not know.
    let mut unknown = Vec::new();
    for (word, english) in cut(run) {
        let pairs = || analysis::pairs(word).map(Term::literal).collect();
        let is_single = word.chars().count() == 1;
        match english.as_deref() {
            None => unknown.push(at),
            Some([]) if is_single && word.len() < run.len() => {}
            Some([]) => concepts.push(concept(vec![phrase(pairs(), 1.0)], FILLER)),
            Some(english) => {
                let readings = [vec![phrase(pairs(), AS_WRITTEN)], renderings(english)].concat();
                concepts.push(concept(readings, if is_single { ONE_CHARACTER } else { 1.0 }));
            }
        }
        at += word.len();
    }
    for ((start, _), pair) in run.char_indices().zip(analysis::pairs(run)) {
        if unknown.iter().any(|at| (start..start + pair.len()).contains(at)) {
            concepts.push(plain(Term::literal(pair), 1.0));
        }
    }
    concepts
}

/// `run` as the fewest words of the glossary, with single characters where it has none.
fn cut(run: &str) -> Vec<ChineseWord<'_>> {
    let bounds: Vec<usize> = run.char_indices().map(|(at, _)| at).chain([run.len()]).collect();
    let last = bounds.len() - 1;
    // For each start, the cost of the rest and where its first word ends.
    let mut best = vec![(0, 0); bounds.len()];
    for start in (0..last).rev() {
        let word = |end: usize| &run[bounds[start]..bounds[end]];
        let ends =
            (start + 1..=last).take_while(|&end| end == start + 1 || lexicon::begins_chinese(word(end)));
        let cost = |end: usize| match (lexicon::chinese(word(end)), end - start) {
            (Some(_), 1) => Some(11),
            (Some(_), _) => Some(10),
            (None, 1) => Some(14),
            (None, _) => None,
        };
        let choices = ends.filter_map(|end| Some((cost(end)? + best[end].0, end)));
        best[start] =
            choices.min_by_key(|&(cost, end)| (cost, last - end)).expect("one character always fits");
    }
    let starts = std::iter::successors(Some(0), |&start| Some(best[start].1).filter(|&end| end < last));
    let words = starts.map(|start| &run[bounds[start]..bounds[best[start].1]]);
    words.map(|word| (word, lexicon::chinese(word))).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_request_is_cut_into_whole_words() {
        let words: Vec<&str> = cut("帮我给视频加字幕饕餮").into_iter().map(|word| word.0).collect();
        assert!(words.contains(&"视频") && words.ends_with(&["饕", "餮"]), "{words:?}");
        assert_eq!(concepts("饕餮"), [plain(Term::literal("饕餮"), 1.0)]);
    }
}
