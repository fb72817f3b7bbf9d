//! Splits a Chinese query into words, each of which a skill may match in Chinese or in English.

use itertools::Itertools;
use shared::search::analysis::Token;
use shared::search::{Concept, Term, analysis};

use super::concept::{phrase, single_term, weighted_phrases};
use super::lexicon;

/// The weight of a Chinese word beside its translation. A mostly English library inflates its IDF.
const AS_WRITTEN: f32 = 0.65;
const ONE_CHARACTER: f32 = 0.7;
const FILLER: f32 = 0.3;

/// A word, and its English if the glossary has it. A filler has an empty list.
type ChineseWord<'a> = (&'a str, Option<Vec<&'static str>>);

/// A concept for each glossary word in `run`, and for each bigram that has a character outside those words.
pub fn concepts(run: &str) -> Vec<Concept> {
    let concept =
        |alternatives, weight| Concept { alternatives, weight, sum_share: 0.0, allows_partial_match: true };
    let (mut concepts, mut at) = (Vec::new(), 0);
    // The offsets of characters that the glossary does not know.
    let mut unknown = Vec::new();
    for (word, english) in split_words(run) {
        let pairs = || analysis::pairs(word).map(Term::cjk).collect();
        let is_single = word.chars().count() == 1;
        match english.as_deref() {
            None => unknown.push(at),
            Some([]) if is_single && word.len() < run.len() => {}
            Some([]) => concepts.push(concept(vec![phrase(pairs(), 1.0)], FILLER)),
            Some(english) => {
                let alternatives = [vec![phrase(pairs(), AS_WRITTEN)], weighted_phrases(english)].concat();
                concepts.push(concept(alternatives, if is_single { ONE_CHARACTER } else { 1.0 }));
            }
        }
        at += word.len();
    }
    for ((start, _), pair) in run.char_indices().zip(analysis::pairs(run)) {
        if unknown.iter().any(|at| (start..start + pair.len()).contains(at)) {
            concepts.push(single_term(Term::cjk(pair), 1.0));
        }
    }
    concepts
}

/// `text` with the first English of each Chinese word that the glossary has.
pub fn in_english(text: &str) -> String {
    let text = analysis::simplified(text);
    let (mut english, mut rest) = (String::new(), &*text);
    for token in analysis::tokens(&text) {
        // Japanese and Korean stay as they are, so that they are seen not to be English.
        let Token::Cjk(run) = token else { continue };
        if run.chars().all(|c| matches!(c, '\u{3400}'..='\u{9fff}'))
            && let Some((before, after)) = rest.split_once(run)
        {
            let words = split_words(run)
                .into_iter()
                .filter_map(|(word, english)| english.map_or(Some(word), |all| all.first().copied()))
                .join(" ");
            english.extend([before, " ", &words, " "]);
            rest = after;
        }
    }
    english + rest
}

/// Splits `run` into the fewest glossary words, with single characters where the glossary has none.
fn split_words(run: &str) -> Vec<ChineseWord<'_>> {
    let bounds: Vec<usize> = run.char_indices().map(|(at, _)| at).chain([run.len()]).collect();
    let last = bounds.len() - 1;
    // For each start, the lowest cost of splitting the rest of the run, and where the first word then ends.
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
        let words: Vec<&str> = split_words("帮我给视频加字幕饕餮").into_iter().map(|word| word.0).collect();
        assert!(words.contains(&"视频") && words.ends_with(&["饕", "餮"]), "{words:?}");
        assert_eq!(concepts("饕餮"), [single_term(Term::cjk("饕餮"), 1.0)]);
    }

    #[test]
    fn chinese_of_either_script_is_glossed_and_the_rest_kept() {
        assert!(in_english("ffmpeg 視頻饕, x").split_whitespace().eq(["ffmpeg", "video", "饕", ",", "x"]));
        assert_eq!(in_english("ビデオ"), "ビデオ");
    }
}
