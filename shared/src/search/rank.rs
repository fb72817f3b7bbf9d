//! BM25F scores for every document of an index, for a query whose words may each have several alternatives.

use super::{Damaged, FIELDS, Posting, SearchIndex, Term};

/// The constants of the ranking function.
#[derive(Debug, Clone, Copy)]
pub struct Bm25f {
    /// The weight of an occurrence in each field.
    pub weights: [f32; FIELDS],
    /// The strength of length normalisation in each field, from 0 to 1.
    pub b: [f32; FIELDS],
    /// Term frequency saturation: the higher it is, the more a repeat adds.
    pub k1: f32,
}

impl Bm25f {
    /// The inverse document frequency of a term that is in `docs` of `all` documents.
    pub fn idf(docs: usize, all: usize) -> f32 {
        (((all - docs) as f32 + 0.5) / (docs as f32 + 0.5)).ln_1p()
    }

    /// The weighted, length-normalised term frequency, saturated to below 1. A slope is `b` over the field's
    /// average length.
    #[inline]
    pub fn saturated_tf(
        &self,
        frequencies: [u8; FIELDS],
        lengths: [u16; FIELDS],
        slopes: [f32; FIELDS],
    ) -> f32 {
        let parts: [f32; FIELDS] = std::array::from_fn(|field| {
            let length_norm = 1.0 - self.b[field] + slopes[field] * f32::from(lengths[field].max(1));
            self.weights[field] * f32::from(frequencies[field]) / length_norm
        });
        let count: f32 = parts.iter().sum();
        count / (self.k1 + count)
    }
}

/// One way to match a part of a query, such as the word itself, a correction or a translation.
#[derive(Debug, Clone, PartialEq)]
pub struct Alternative {
    pub terms: Vec<Term>,
    /// Multiplies the score of each of its terms.
    pub weight: f32,
}

/// One thing that a query asks for. A document scores its best alternative, so that a word with many
/// alternatives does not outweigh a word with one.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Concept {
    pub alternatives: Vec<Alternative>,
    pub weight: f32,
    /// The share of each alternative's score that is added to that of the best one. It is above zero for
    /// concepts where more matches mean more evidence.
    pub sum_share: f32,
    /// Whether a document that has only some of an alternative's terms scores for those.
    pub allows_partial_match: bool,
}

/// A score for each document number, zero where nothing matched.
pub struct Scores<'a> {
    index: &'a SearchIndex,
    function: Bm25f,
    /// `b` over the field's average length.
    slopes: [f32; FIELDS],
    /// How much of a term's IDF comes from counting heads only. A word that many bodies mention in passing
    /// may still be the subject of few documents.
    head_idf_share: f32,
    pub values: Vec<f32>,
    /// The score of a document that matched every concept fully.
    pub upper_bound: f32,
}

impl<'a> Scores<'a> {
    pub fn new(
        index: &'a SearchIndex,
        function: Bm25f,
        head_idf_share: f32,
        concepts: &[Concept],
    ) -> Result<Self, Damaged> {
        let averages = index.average_lengths();
        let slopes = std::array::from_fn(|field| function.b[field] / averages[field]);
        let values = vec![0.0; index.rows().len()];
        let mut scores = Self { index, function, slopes, head_idf_share, values, upper_bound: 0.0 };
        for concept in concepts {
            scores.upper_bound += scores.add(concept)?;
        }
        Ok(scores)
    }

    /// Adds each document's score for `concept`, and returns the upper bound of that score.
    fn add(&mut self, concept: &Concept) -> Result<f32, Damaged> {
        let (mut best, mut best_bound, mut summed_bound) = (Vec::new(), 0.0_f32, 0.0);
        for alternative in &concept.alternatives {
            let (matches, upper_bound) = self.score_alternative(alternative, concept)?;
            if concept.sum_share > 0.0 {
                for &(doc, score) in &matches {
                    self.values[doc as usize] += concept.sum_share * score;
                }
            }
            best_bound = best_bound.max(upper_bound);
            summed_bound += concept.sum_share * upper_bound;
            best = merge(best, matches, f32::max);
        }
        for (doc, score) in best {
            self.values[doc as usize] += score;
        }
        Ok(best_bound + summed_bound)
    }

    /// The documents that match `alternative` with their scores, and the upper bound of those scores.
    fn score_alternative(
        &self,
        alternative: &Alternative,
        concept: &Concept,
    ) -> Result<(Vec<(u32, f32)>, f32), Damaged> {
        let (mut sum, mut upper_bound) = (Vec::new(), 0.0);
        for (at, &term) in alternative.terms.iter().enumerate() {
            let postings = self.index.postings(term)?;
            let mut idf = Bm25f::idf(postings.len(), self.index.count());
            if self.head_idf_share > 0.0 {
                let heads = postings.iter().filter(|posting| posting.in_head()).count();
                idf += self.head_idf_share * (Bm25f::idf(heads, self.index.count()) - idf);
            }
            let term_weight = concept.weight * alternative.weight * idf;
            upper_bound += term_weight;
            let score_of = |posting: Posting| {
                let lengths = self.index.rows()[posting.doc as usize].lengths;
                term_weight * self.function.saturated_tf(posting.frequencies, lengths, self.slopes)
            };
            if at == 0 || concept.allows_partial_match {
                let matches = postings.iter().map(|&posting| (posting.doc, score_of(posting)));
                sum = merge(sum, matches.collect(), |a, b| a + b);
            } else {
                let mut rest = postings.iter().peekable();
                sum.retain_mut(|(doc, score)| {
                    while rest.next_if(|earlier| earlier.doc < *doc).is_some() {}
                    rest.next_if(|same| same.doc == *doc).map(|&same| *score += score_of(same)).is_some()
                });
            }
        }
        Ok((sum, upper_bound))
    }

    /// The `limit` best matches, best first. Documents with the same key and score count once. Ties go by
    /// key, so that the order does not depend on document numbers.
    pub fn top_k(&self, limit: usize) -> Vec<(u32, f32)> {
        let key = |doc: u32| self.index.rows()[doc as usize].key;
        let trim = |best: &mut Vec<(u32, f32)>| {
            best.sort_unstable_by(|a, b| b.1.total_cmp(&a.1).then_with(|| key(a.0).cmp(&key(b.0))));
            best.dedup_by_key(|hit| key(hit.0));
            best.truncate(limit);
        };
        let (mut best, mut threshold) = (Vec::new(), f32::MIN_POSITIVE);
        for (doc, &score) in (0..).zip(&self.values) {
            if score >= threshold {
                best.push((doc, score));
                if best.len() > limit.saturating_mul(2) {
                    trim(&mut best);
                    threshold = best.get(limit.wrapping_sub(1)).map_or(threshold, |last| last.1);
                }
            }
        }
        trim(&mut best);
        best
    }
}

/// The union of two score lists in document order. `combine` gives the score of a document that is in both.
fn merge(left: Vec<(u32, f32)>, right: Vec<(u32, f32)>, combine: fn(f32, f32) -> f32) -> Vec<(u32, f32)> {
    if left.is_empty() {
        return right;
    }
    let mut merged = Vec::with_capacity(left.len() + right.len());
    let mut left = left.into_iter().peekable();
    for (doc, score) in right {
        merged.extend(std::iter::from_fn(|| left.next_if(|earlier| earlier.0 < doc)));
        merged.push((doc, left.next_if(|same| same.0 == doc).map_or(score, |same| combine(same.1, score))));
    }
    merged.extend(left);
    merged
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::super::checksummed_file::ChecksummedFile;
    use super::super::{Segment, SegmentBuilder, analysis};
    use super::*;

    fn segment<'a>(docs: impl IntoIterator<Item = (u64, &'a (String, String))>) -> Segment {
        let mut builder = SegmentBuilder::default();
        for (key, (head, body)) in docs {
            builder.add(key, [head, "", "", body], &[], head.as_bytes());
        }
        Segment::open(ChecksummedFile::in_memory(builder.finish(1), 1).unwrap()).unwrap()
    }

    fn search(index: &SearchIndex, alternatives: &[&str]) -> Vec<(String, f32)> {
        let function = Bm25f { weights: [4.0, 2.0, 2.0, 0.3], b: [0.75; 4], k1: 4.0 };
        let alternatives = alternatives
            .iter()
            .map(|text| Alternative { terms: analysis::terms(text), weight: 1.0 })
            .collect();
        let concept = Concept { alternatives, weight: 1.0, ..Concept::default() };
        let scores = Scores::new(index, function, 0.0, &[concept]).unwrap();
        let head = |doc| String::from_utf8(index.record(doc).unwrap()).unwrap();
        scores.top_k(3).into_iter().map(|(doc, score)| (head(doc), score)).collect()
    }

    #[test]
    fn the_head_outranks_the_body_and_alternatives_do_not_add_up() {
        let docs = [("notes", "kiln"), ("kiln oven", "x"), ("other", "y")].map(|(a, b)| (a.into(), b.into()));
        let mut index = SearchIndex::default();
        index.push(segment((0..).zip(&docs)), &[]);
        assert_eq!(
            search(&index, &["kilns"]).iter().map(|hit| &hit.0).collect::<Vec<_>>(),
            ["kiln oven", "notes"]
        );
        assert_eq!(search(&index, &["kiln", "oven"])[0], search(&index, &["oven"])[0]);
        assert_eq!(search(&index, &["kiln oven"]).len(), 1, "an alternative needs all of its terms");
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 64, rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]
        #[test]
        fn removals_and_segments_change_no_score(
            docs in prop::collection::vec(("[xyz ]{0,6}", "[xyz 视频]{0,20}"), 1..40),
            cut: prop::sample::Index,
        ) {
            let keyed = || (0..).zip(&docs);
            let cut = cut.index(docs.len());
            let removed: Vec<u32> = (0..cut as u32).step_by(3).collect();
            let (mut grown, mut fresh) = (SearchIndex::default(), SearchIndex::default());
            grown.push(segment(keyed().skip(cut)), &[]);
            grown.push(segment(keyed().take(cut)), &removed);
            fresh.push(segment(keyed().filter(|doc| !removed.contains(&(doc.0 as u32)))), &[]);
            prop_assert_eq!(search(&grown, &["x 视频", "yz"]), search(&fresh, &["x 视频", "yz"]));
        }
    }
}
