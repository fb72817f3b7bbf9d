//! Ranks the passages of past sessions. A passage scores BM25 for the query parts that it has, a share of its
//! neighbours' scores for those that it lacks, and a little for the best matches anywhere in its session.
//!
//! Sessions are scored lazily, in the order of their upper bounds, until the caller has its top k. All
//! statistics count only the searched sessions, so no score depends on the segments.

use std::collections::{BinaryHeap, HashMap};

use itertools::{Itertools, izip};
use shared::search::{BODY, Bm25f, Damaged, Posting, Postings, SegmentId};

use super::catalog::IndexedChunk;
use super::dates::{self, Period};
use super::index::HistoryIndex;
use super::passages::PassageKind;
use super::query::HistoryQuery;
use super::segment_writer::{self, PassageFlags};
use super::vectors::NearPassages;

const BM25: Bm25f = Bm25f { weights: [0.0, 0.0, 0.0, 1.0], b: [0.0, 0.0, 0.0, 0.4], k1: 1.0 };
/// The share of a passage's score that goes to its neighbours at -2, -1, +1 and +2.
const NEIGHBOUR_SHARES: [f32; 4] = [0.35, 0.45, 0.45, 0.5];
/// The share that a question passes to the next passage, which probably answers it.
const ANSWER_SHARE: f32 = 0.8;
const SESSION_SHARE: f32 = 0.3;
/// A passage that is near in meaning scores its margin of cosine times this share of the query's total weight.
const MEANING_SHARE: f32 = 0.5;
/// Multiplies the score of a passage whose label, such as `TypeError`, is in the query.
const LABEL_BOOST: f32 = 1.5;
const QUESTION_PENALTY: f32 = 0.9;

/// Multiplies the score of a passage from a date that the query names. The next constant is for a passage
/// from a day before that date to a week after it.
const DATE_BOOST: f32 = 2.0;
const NEAR_DATE_BOOST: f32 = 1.5;
/// If scoring this many files has not settled the top k, the query is of common words and most files will be
/// needed, so the rest are scored on two threads.
const MAX_SERIAL_FILES: usize = 128;
/// Above this many posting lists, two threads read them. Above `MAX_SERIAL_BYTES` in all, two threads decode
/// them.
const MAX_SERIAL_LISTS: usize = 40;
const MAX_SERIAL_BYTES: usize = 64 << 10;
/// What is said within this many passages of a hit is still about it.
const SOON: usize = 80;
const DAY: u32 = 86_400;

/// BM25's term frequency factor by passage length and frequency. It is precomputed because a common word has
/// a million postings.
struct ScoreTable(Vec<[f32; 16]>);

impl ScoreTable {
    /// Lengths are rounded down to a multiple of this.
    const STEP: u16 = 2;
    const MAX_LENGTH: u16 = 1023;

    fn new(average_length: f32) -> Self {
        let slopes = BM25.b.map(|b| b / average_length);
        let row =
            |length| std::array::from_fn(|count| BM25.saturated_tf([count as u8; 4], [length; 4], slopes));
        Self((0..=Self::MAX_LENGTH).step_by(Self::STEP.into()).map(row).collect())
    }

    fn of(&self, frequency: u8, length: u16) -> f32 {
        self.0[usize::from(length.min(Self::MAX_LENGTH) / Self::STEP)][usize::from(frequency.min(15))]
    }
}

/// The segment, the query part and the encoded postings, for each query term in each segment.
pub struct PostingLists(Vec<(SegmentId, usize, Vec<u8>)>);

impl PostingLists {
    pub fn read(index: &HistoryIndex, query: &HistoryQuery) -> Result<Self, Damaged> {
        let mut wanted = Vec::new();
        for ((number, part), &id) in query.parts.iter().enumerate().cartesian_product(index.segments.keys()) {
            wanted.extend(part.terms.iter().map(|&term| (id, number, term)));
        }
        let read = |&(id, number, term): &_| Ok((id, number, index.segments[&id].encoded_postings(term)?));
        map_on_two_threads(&wanted, wanted.len() > MAX_SERIAL_LISTS, read).collect::<Result<_, _>>().map(Self)
    }
}

/// Maps `items` in order. If `in_parallel`, a second thread takes every other item.
pub fn map_on_two_threads<'i, T: Sync, R: Send, F: Fn(&'i T) -> R + Sync>(
    items: &'i [T],
    in_parallel: bool,
    work: F,
) -> impl Iterator<Item = R> + use<T, R, F> {
    let step = 1 + usize::from(in_parallel);
    let share =
        |first: usize| items.iter().skip(first).step_by(step).map(&work).collect::<Vec<R>>().into_iter();
    let mut shares = shared::threads::each(0..step, share);
    (0..items.len()).map_while(move |at| shares[at % step].next())
}

/// A chunk, with the position (`base`) of its first passage among the passages of its file.
#[derive(Clone, Copy)]
struct PlacedChunk<'a> {
    file: usize,
    base: usize,
    chunk: &'a IndexedChunk,
}

/// The `count` postings of one term in one chunk.
#[derive(Clone)]
struct TermPostings<'a> {
    part: usize,
    placed: PlacedChunk<'a>,
    postings: Postings<'a>,
    count: usize,
    max_frequency: u8,
    in_label: bool,
}

/// A passage that matched. The order is by score, then newest first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Candidate {
    /// The bits of a positive float, which sort as it does.
    score: u32,
    pub file: usize,
    position: usize,
    pub segment: SegmentId,
    pub doc: u32,
    pub key: u64,
    /// Bit sets of the query parts that the passage has, and that it or a neighbour has.
    pub own_parts: u64,
    pub near_parts: u64,
}

impl Candidate {
    pub fn score(&self) -> f32 {
        f32::from_bits(self.score)
    }
}

/// The bits of an upper bound on a file's scores, the file, and whether the bound is its exact best score.
type FileUpperBound = (u32, usize, bool);

pub struct PassageRanking<'a> {
    index: &'a HistoryIndex,
    query: &'a HistoryQuery,
    /// The days and months that the query's text names.
    mentioned: Vec<Period>,
    /// For each query part, how many passages have it, and its weight with IDF.
    pub doc_frequencies: Vec<usize>,
    pub weights: Vec<f32>,
    pub passages: usize,
    score_table: ScoreTable,
    /// For each file, in the order of the query parts.
    postings: Vec<Vec<TermPostings<'a>>>,
    /// The score of each passage that is near the query in meaning, which counts as one more query part.
    near: NearPassages,
    /// How many bounds [`Self::tighten_bounds`] has handled.
    tightened: usize,
    bounds: BinaryHeap<FileUpperBound>,
    ready: BinaryHeap<Candidate>,
}

fn placed(index: &HistoryIndex, file: usize) -> impl Iterator<Item = PlacedChunk<'_>> {
    index.files[file].chunks.iter().scan(0, move |next, chunk| {
        Some(PlacedChunk { file, base: std::mem::replace(next, *next + chunk.docs.len()), chunk })
    })
}

impl<'a> PassageRanking<'a> {
    pub fn new(
        index: &'a HistoryIndex,
        lists: &'a PostingLists,
        query: &'a HistoryQuery,
        mut near: NearPassages,
    ) -> Self {
        let mut by_segment: HashMap<SegmentId, Vec<PlacedChunk>> = HashMap::new();
        let (mut passages, mut terms, mut earliest, mut latest) = (0, 0, u32::MAX, 0);
        for placed in (0..index.files.len()).flat_map(|file| placed(index, file)) {
            let chunk = placed.chunk;
            (passages, terms) = (passages + chunk.docs.len(), terms + chunk.terms);
            (earliest, latest) = (earliest.min(chunk.earliest), latest.max(chunk.latest));
            by_segment.entry(chunk.segment).or_default().push(placed);
        }
        for chunks in by_segment.values_mut() {
            chunks.sort_unstable_by_key(|placed| (placed.chunk.docs.start, placed.chunk.docs.end));
        }
        let (mut postings, mut doc_frequencies) =
            (vec![Vec::new(); index.files.len()], vec![0; query.parts.len()]);
        let in_parallel = lists.0.iter().map(|list| list.2.len()).sum::<usize>() > MAX_SERIAL_BYTES;
        let split = |(id, part, list): &'a (_, _, Vec<u8>)| split_by_chunk(list, *part, &by_segment[id]);
        for list in map_on_two_threads(&lists.0, in_parallel, split).flatten() {
            doc_frequencies[list.part] = (doc_frequencies[list.part] + list.count).min(passages);
            postings[list.placed.file].push(list);
        }
        let weights = query.parts.iter().zip(&doc_frequencies);
        let weights = weights.map(|(part, &docs)| part.weight() * Bm25f::idf(docs, passages)).collect_vec();
        let scale = MEANING_SHARE * weights.iter().sum::<f32>();
        near.values_mut().flatten().for_each(|passage| passage.1 *= scale);
        let average = (terms as f32 / passages.max(1) as f32).max(1.0);
        let mut ranking = Self {
            index,
            query,
            mentioned: dates::mentioned(&query.text, dates::years(&(earliest..latest))),
            doc_frequencies,
            weights,
            passages,
            score_table: ScoreTable::new(average),
            postings,
            near,
            tightened: 0,
            bounds: BinaryHeap::new(),
            ready: BinaryHeap::new(),
        };
        let bounds = (0..index.files.len()).map(|file| (ranking.upper_bound(file).to_bits(), file, false));
        ranking.bounds = bounds.filter(|file| file.0 > 0).collect();
        ranking
    }

    /// The next best passage. A scored passage is returned once no other file's upper bound is higher.
    pub fn next(&mut self) -> Result<Option<Candidate>, Damaged> {
        while let Some(&(bound, file, is_exact)) = self.bounds.peek() {
            if self.ready.peek().is_some_and(|best| (best.score, best.file) > (bound, file)) {
                break;
            }
            if is_exact {
                self.bounds.pop();
                let (scores, matched) = self.score(file)?;
                self.queue_candidates(file, &scores, &matched)?;
            } else {
                self.tighten_bounds()?;
            }
        }
        Ok(self.ready.pop())
    }

    /// Replaces the highest upper bounds with their files' exact best scores.
    fn tighten_bounds(&mut self) -> Result<(), Damaged> {
        let count = if self.tightened < MAX_SERIAL_FILES { 1 } else { self.tightened };
        let next: Vec<FileUpperBound> = std::iter::from_fn(|| self.bounds.pop()).take(count).collect();
        self.tightened += next.len();
        let exact_bound = |&(bound, file, is_exact): &FileUpperBound| {
            let scores = if is_exact { vec![f32::from_bits(bound)] } else { self.score(file)?.0 };
            Ok((scores.iter().map(|score| score.to_bits()).max().unwrap_or(0), file, true))
        };
        let tightened = map_on_two_threads(&next, next.len() > 1, exact_bound);
        let tightened: Vec<FileUpperBound> = tightened.collect::<Result<_, Damaged>>()?;
        self.bounds.extend(tightened.into_iter().filter(|file| file.0 > 0));
        Ok(())
    }

    fn near_in(&self, file: usize) -> &[(usize, f32)] {
        self.near.get(&file).map_or(&[], Vec::as_slice)
    }

    fn upper_bound(&self, file: usize) -> f32 {
        let (mut sum, mut label) = (self.near_in(file).iter().map(|it| it.1).fold(0.0, f32::max), 1.0);
        for lists in self.postings[file].chunk_by(|left, right| left.part == right.part) {
            let frequency = lists.iter().map(|list| list.max_frequency).max().unwrap_or(0);
            sum += self.weights[lists[0].part] * self.score_table.of(frequency, 0);
            label = if lists.iter().any(|list| list.in_label) { LABEL_BOOST } else { label };
        }
        let chunks = self.index.files[file].chunks.iter();
        let time = chunks.map(|chunk| self.time_factor(chunk.earliest, chunk.latest)).fold(0.0, f32::max);
        // The extra 0.001 keeps this an upper bound despite float rounding.
        sum * (1.001 + SESSION_SHARE) * label * time * PassageKind::Prompt.weight()
    }

    /// The highest factor of any moment from `earliest` to `latest`.
    fn time_factor(&self, earliest: u32, latest: u32) -> f32 {
        let touches = |from: u32, to: u32| earliest < to && latest >= from;
        let is_near = |it: &Period| touches(it.start.saturating_sub(DAY), it.end.saturating_add(7 * DAY));
        if !touches(self.query.period.start, self.query.period.end) {
            0.0
        } else if self.mentioned.iter().any(|time| touches(time.start, time.end)) {
            DATE_BOOST
        } else if self.mentioned.iter().any(is_near) {
            NEAR_DATE_BOOST
        } else {
            1.0
        }
    }

    /// The score of each passage of a file, and the bit set of the query parts that each has.
    fn score(&self, file: usize) -> Result<(Vec<f32>, Vec<u64>), Damaged> {
        let mut flags = Vec::new();
        for chunk in &self.index.files[file].chunks {
            flags.append(&mut self.flags_of(chunk)?);
        }
        let (count, required) = (flags.len(), self.query.required);
        let shares_to_next =
            flags.iter().map(|flag| if flag.is_question() { ANSWER_SHARE } else { NEIGHBOUR_SHARES[2] });
        let from_previous: Vec<f32> = std::iter::once(0.0).chain(shares_to_next).collect();
        let (mut scores, mut matched, mut factors) =
            (vec![0.0_f32; count], vec![0_u64; count], vec![1.0_f32; count]);
        // Each passage's own score for the current query part, padded with two zeroes at each end.
        let (mut own, mut session) = (vec![0.0_f32; count + 4], 0.0);
        for lists in self.postings[file].chunk_by(|left, right| left.part == right.part) {
            let (part, mut best) = (lists[0].part, 0.0);
            let weight = self.weights[part];
            for list in lists {
                for posting in list.postings.clone().take(list.count) {
                    let at = list.placed.base + (posting.doc - list.placed.chunk.docs.start) as usize;
                    let tf = self.score_table.of(posting.frequencies[BODY], flags[at].length());
                    let score = weight * tf;
                    (own[at + 2], best) = (fast_max(own[at + 2], score), fast_max(best, score));
                    matched[at] |= 1 << part;
                    if posting.frequencies[0] > 0 {
                        factors[at] = LABEL_BOOST;
                    }
                }
            }
            add_with_neighbours(&mut scores, &own, &from_previous);
            session += best * SESSION_SHARE;
            own.fill(0.0);
        }
        if let near @ [_, ..] = self.near_in(file) {
            for &(at, score) in near {
                own[at + 2] = score;
            }
            add_with_neighbours(&mut scores, &own, &from_previous);
        }
        if self.query.period != dates::ALWAYS || !self.mentioned.is_empty() {
            for (factor, key) in factors.iter_mut().zip(self.keys(file)?) {
                *factor *= self.time_factor(segment_writer::seconds_of(key), segment_writer::seconds_of(key));
            }
        }
        for (score, matched, near, factor, flag) in izip!(&mut scores, &matched, &own[2..], factors, flags) {
            // Indexing replaces branches here, which the CPU could not predict.
            let kind = [1.0, QUESTION_PENALTY][usize::from(flag.is_question())] * flag.kind().weight();
            *score = (*score + session)
                * factor
                * kind
                * f32::from(u8::from(matched & required != 0) | u8::from(*near > 0.0));
        }
        Ok((scores, matched))
    }

    fn flags_of(
        &self,
        IndexedChunk { segment, docs, .. }: &IndexedChunk,
    ) -> Result<Vec<PassageFlags>, Damaged> {
        self.index.segments[segment].doc_values(docs.start as usize..docs.end as usize)
    }

    /// The prompts and replies among the passages that soon follow a candidate on its branch.
    pub fn conversation_after(&self, candidate: &Candidate) -> Result<Vec<(SegmentId, u32)>, Damaged> {
        let mut next = Vec::new();
        for PlacedChunk { base, chunk, .. } in placed(self.index, candidate.file) {
            let docs = chunk.docs.clone().zip(self.flags_of(chunk)?);
            let later = docs.skip((candidate.position + 1).saturating_sub(base)).take(SOON - next.len());
            next.extend(later.map(|(doc, flag)| (flag.kind(), (chunk.segment, doc))));
        }
        let on_branch = next.into_iter().take_while(|it| it.0 != PassageKind::Branch);
        Ok(on_branch.filter(|it| it.0.is_conversation()).map(|it| it.1).collect())
    }

    fn keys(&self, file: usize) -> Result<Vec<u64>, Damaged> {
        let mut keys = Vec::new();
        for IndexedChunk { segment, docs, .. } in &self.index.files[file].chunks {
            let rows = self.index.segments[segment].read_rows(docs.start as usize..docs.end as usize)?;
            keys.extend(rows.iter().map(|row| row.key));
        }
        Ok(keys)
    }

    fn queue_candidates(&mut self, file: usize, scores: &[f32], matched: &[u64]) -> Result<(), Damaged> {
        let keys = self.keys(file)?;
        for PlacedChunk { base, chunk, .. } in placed(self.index, file) {
            for (position, doc) in (base..).zip(chunk.docs.clone()).filter(|(at, _)| scores[*at] > 0.0) {
                let around = &matched[position.saturating_sub(2)..matched.len().min(position + 3)];
                self.ready.push(Candidate {
                    score: scores[position].to_bits(),
                    file,
                    position,
                    segment: chunk.segment,
                    doc,
                    key: keys[position],
                    own_parts: matched[position],
                    near_parts: around.iter().fold(0, |all, matched| all | matched),
                });
            }
        }
        Ok(())
    }
}

/// Adds to each passage the best of its `own` score for a query part and its shares of its neighbours'.
fn add_with_neighbours(scores: &mut [f32], own: &[f32], from_previous: &[f32]) {
    for (score, window, from_previous) in izip!(scores, own.windows(5), from_previous) {
        let earlier = fast_max(window[0] * NEIGHBOUR_SHARES[3], window[1] * from_previous);
        let later = fast_max(window[3] * NEIGHBOUR_SHARES[1], window[4] * NEIGHBOUR_SHARES[0]);
        *score += fast_max(window[2], fast_max(earlier, later));
    }
}

/// `f32::max` without its handling of NaN, so that the compiler can vectorise the loops that use it.
fn fast_max(left: f32, right: f32) -> f32 {
    if left > right { left } else { right }
}

/// Splits a segment's posting list among `chunks`, which must be in document order.
fn split_by_chunk<'a>(encoded: &'a [u8], part: usize, chunks: &[PlacedChunk<'a>]) -> Vec<TermPostings<'a>> {
    let (mut cursor, mut lists) = (Postings::new(encoded), Vec::new());
    for &placed in chunks.iter().filter(|_| !encoded.is_empty()) {
        // Skip the documents of files that are deleted or outside the scope.
        while cursor.next_before(placed.chunk.docs.start).is_some() {}
        let (postings, mut count, mut max_frequency, mut in_label) = (cursor.clone(), 0, 0, false);
        while let Some(Posting { frequencies, .. }) = cursor.next_before(placed.chunk.docs.end) {
            count += 1;
            max_frequency = frequencies[BODY].max(max_frequency);
            in_label |= frequencies[0] > 0;
        }
        if count > 0 {
            lists.push(TermPostings { part, placed, postings, count, max_frequency, in_label });
        }
    }
    lists
}
