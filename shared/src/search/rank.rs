//! BM25F over a query whose words may each be read in several ways.

use super::{Damaged, FIELDS, Posting, SearchIndex, Term};

/// The constants of the ranking function.
#[derive(Debug, Clone, Copy)]
pub struct Bm25f {
    /// What an occurrence counts in each field.
    pub weights: [f32; FIELDS],
    /// How much a long field dilutes an occurrence, from 0 to 1.
    pub b: [f32; FIELDS],
    /// How slowly repeats stop adding.
    pub k1: f32,
}

impl Bm25f {
    /// What a term that `docs` of `all` documents hold is worth.
    pub fn rarity(docs: usize, all: usize) -> f32 {
        (((all - docs) as f32 + 0.5) / (docs as f32 + 0.5)).ln_1p()
    }

    /// How fully a document matches a term, from 0 towards 1. A slope is `b` over the field's average length.
    #[inline]
    pub fn strength(&self, counts: [u8; FIELDS], lengths: [u16; FIELDS], slopes: [f32; FIELDS]) -> f32 {
        let parts: [f32; FIELDS] = std::array::from_fn(|field| {
            let dilution = 1.0 - self.b[field] + slopes[field] * f32::from(lengths[field].max(1));
            self.weights[field] * f32::from(counts[field]) / dilution
        });
        let count: f32 = parts.iter().sum();
        count / (self.k1 + count)
    }
}

/// One way to read a part of a query: the word itself, a correction, a translation.
#[derive(Debug, Clone, PartialEq)]
pub struct Alternative {
    pub terms: Vec<Term>,
    /// The share of a full match that each of its terms earns.
    pub weight: f32,
}

/// One thing that a query asks for. A document earns its best reading, so that a word with
/// many readings does not outweigh a word with one.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Concept {
    pub readings: Vec<Alternative>,
    pub weight: f32,
    /// The share that every reading earns besides, where more of them are more evidence.
    pub each: f32,
    /// Whether some of a reading's terms earn their share without the rest.
    pub partial: bool,
}

/// A score for each document number, zero where nothing matched.
pub struct Scores<'a> {
    index: &'a SearchIndex,
    function: Bm25f,
    /// `b` over the field's average length.
    slopes: [f32; FIELDS],
    /// How much of a term's rarity is its rarity in heads. A word that many bodies mention in passing
    /// may still be the subject of few documents.
    by_heads: f32,
    pub values: Vec<f32>,
    /// The score of a document that matched every concept fully.
    pub upper_bound: f32,
}

impl<'a> Scores<'a> {
    pub fn new(
        index: &'a SearchIndex,
        function: Bm25f,
        by_heads: f32,
        concepts: &[Concept],
    ) -> Result<Self, Damaged> {
        let averages = index.average_lengths();
        let slopes = std::array::from_fn(|field| function.b[field] / averages[field]);
        let values = vec![0.0; index.rows().len()];
        let mut scores = Self { index, function, slopes, by_heads, values, upper_bound: 0.0 };
        for concept in concepts {
            scores.upper_bound += scores.add(concept)?;
        }
        Ok(scores)
    }

    /// Adds what each document earns from `concept`, and gives the most that one could.
    fn add(&mut self, concept: &Concept) -> Result<f32, Damaged> {
        let (mut best, mut ceiling, mut further) = (Vec::new(), 0.0_f32, 0.0);
        for reading in &concept.readings {
            let (earned, most) = self.read(reading, concept)?;
            if concept.each > 0.0 {
                for &(doc, score) in &earned {
                    self.values[doc as usize] += concept.each * score;
                }
            }
            (ceiling, further) = (ceiling.max(most), further + concept.each * most);
            best = merge(best, earned, f32::max);
        }
        for (doc, score) in best {
            self.values[doc as usize] += score;
        }
        Ok(ceiling + further)
    }

    /// What documents earn from one reading of `concept`, and the most that one could.
    fn read(&self, reading: &Alternative, concept: &Concept) -> Result<(Vec<(u32, f32)>, f32), Damaged> {
        let (mut sum, mut most) = (Vec::new(), 0.0);
        for (at, &term) in reading.terms.iter().enumerate() {
            let postings = self.index.postings(term)?;
            let mut rarity = Bm25f::rarity(postings.len(), self.index.count());
            if self.by_heads > 0.0 {
                let heads = postings.iter().filter(|posting| posting.in_head()).count();
                rarity += self.by_heads * (Bm25f::rarity(heads, self.index.count()) - rarity);
            }
            let worth = concept.weight * reading.weight * rarity;
            most += worth;
            let earned = |posting: Posting| {
                let lengths = self.index.rows()[posting.doc as usize].lengths;
                worth * self.function.strength(posting.counts, lengths, self.slopes)
            };
            if at == 0 || concept.partial {
                let earned = postings.iter().map(|&posting| (posting.doc, earned(posting)));
                sum = merge(sum, earned.collect(), |a, b| a + b);
            } else {
                let mut rest = postings.iter().peekable();
                sum.retain_mut(|(doc, score)| {
                    while rest.next_if(|earlier| earlier.doc < *doc).is_some() {}
                    rest.next_if(|same| same.doc == *doc).map(|&same| *score += earned(same)).is_some()
                });
            }
        }
        Ok((sum, most))
    }

    /// The `limit` best documents that matched, best first; of those with one key, only the first.
    /// Ties go by key, so that the order does not depend on document numbers.
    pub fn best(&self, limit: usize) -> Vec<(u32, f32)> {
        let key = |doc: u32| self.index.rows()[doc as usize].key;
        let trim = |best: &mut Vec<(u32, f32)>| {
            best.sort_unstable_by(|a, b| b.1.total_cmp(&a.1).then_with(|| key(a.0).cmp(&key(b.0))));
            best.dedup_by_key(|hit| key(hit.0));
            best.truncate(limit);
        };
        let (mut best, mut floor) = (Vec::new(), f32::MIN_POSITIVE);
        for (doc, &score) in (0..).zip(&self.values) {
            if score >= floor {
                best.push((doc, score));
                if best.len() > limit.saturating_mul(2) {
                    trim(&mut best);
                    floor = best.get(limit.wrapping_sub(1)).map_or(floor, |last| last.1);
                }
            }
        }
        trim(&mut best);
        best
    }
}

/// Two lists in document order as one, with `both` deciding where they meet.
fn merge(left: Vec<(u32, f32)>, right: Vec<(u32, f32)>, both: fn(f32, f32) -> f32) -> Vec<(u32, f32)> {
    if left.is_empty() {
        return right;
    }
    let mut merged = Vec::with_capacity(left.len() + right.len());
    let mut left = left.into_iter().peekable();
    for (doc, score) in right {
        merged.extend(std::iter::from_fn(|| left.next_if(|earlier| earlier.0 < doc)));
        merged.push((doc, left.next_if(|same| same.0 == doc).map_or(score, |same| both(same.1, score))));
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

    fn search(index: &SearchIndex, readings: &[&str]) -> Vec<(String, f32)> {
        let function = Bm25f { weights: [4.0, 2.0, 2.0, 0.3], b: [0.75; 4], k1: 4.0 };
        let readings =
            readings.iter().map(|text| Alternative { terms: analysis::terms(text), weight: 1.0 }).collect();
        let concept = Concept { readings, weight: 1.0, ..Concept::default() };
        let scores = Scores::new(index, function, 0.0, &[concept]).unwrap();
        let head = |doc| String::from_utf8(index.record(doc).unwrap()).unwrap();
        scores.best(3).into_iter().map(|(doc, score)| (head(doc), score)).collect()
    }

    #[test]
    fn the_head_outranks_the_body_and_readings_do_not_add_up() {
        let docs = [("notes", "kiln"), ("kiln oven", "x"), ("other", "y")].map(|(a, b)| (a.into(), b.into()));
        let mut index = SearchIndex::default();
        index.push(segment((0..).zip(&docs)), &[]);
        assert_eq!(
            search(&index, &["kilns"]).iter().map(|hit| &hit.0).collect::<Vec<_>>(),
            ["kiln oven", "notes"]
        );
        assert_eq!(search(&index, &["kiln", "oven"])[0], search(&index, &["oven"])[0]);
        assert_eq!(search(&index, &["kiln oven"]).len(), 1, "a reading needs all of its terms");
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
