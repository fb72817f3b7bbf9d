//! Ranking passages. A passage earns BM25 for the concepts that it holds, a part of that for those that
//! only its neighbours hold, and a little for what its session holds anywhere.
//!
//! Sessions are scored one at a time, in the order of the most that each could earn, and only until the
//! caller has enough. All statistics are of the searched sessions, so no score depends on the segments.

use std::collections::{BinaryHeap, HashMap};
use std::sync::OnceLock;

use shared::search::{BODY, Bm25f, Damaged, Postings, SegmentId};

use super::catalog::IndexedChunk;
use super::dates::{self, Period};
use super::index::HistoryIndex;
use super::query::HistoryQuery;
use super::segment_writer::{self, PassageFlags};

const FUNCTION: Bm25f = Bm25f { weights: [0.0, 0.0, 0.0, 1.0], b: [0.0, 0.0, 0.0, 0.4], k1: 1.0 };
/// The share of a match that counts for the passage two before, one before, one after and two after it.
const NEIGHBOURS: [f32; 4] = [0.35, 0.45, 0.45, 0.5];
/// The same for the passage after a question.
const ANSWER: f32 = 0.8;
const SESSION: f32 = 0.3;
/// Factors for a passage whose label the query names, for a question, and for routine output.
const LABELLED: f32 = 1.5;
const QUESTION: f32 = 0.9;
const ROUTINE: f32 = 0.85;
/// Factors for a passage of a time that the query names, and of the days around in which it was spoken of.
const AT_THE_TIME: f32 = 2.0;
const NEAR_THE_TIME: f32 = 1.5;
/// If this many files have not settled the order, the query is of common words and most files will be
/// needed. Two threads then share the rest.
const WEIGHED_ALONE: usize = 128;
/// So they do the reading of more lists than this, and the decoding of more bytes of them.
const READ_ALONE: usize = 40;
const DIVIDED_ALONE: usize = 64 << 10;
const DAY: u32 = 86_400;

/// The ranking function by count and length, worked out once: a common word has a million postings.
struct ScoreTable(Vec<[f32; 16]>);

impl ScoreTable {
    /// Lengths are rounded down to a multiple of this.
    const STEP: u16 = 2;
    const LONGEST: u16 = 1023;

    fn new(average_length: f32) -> Self {
        let slopes = FUNCTION.b.map(|b| b / average_length);
        let row =
            |length| std::array::from_fn(|count| FUNCTION.strength([count as u8; 4], [length; 4], slopes));
        Self((0..=Self::LONGEST).step_by(Self::STEP.into()).map(row).collect())
    }

    fn of(&self, count: u8, length: u16) -> f32 {
        self.0[usize::from(length.min(Self::LONGEST) / Self::STEP)][usize::from(count.min(15))]
    }
}

/// The postings of a query's terms, read once.
pub struct PostingLists(Vec<(SegmentId, usize, Vec<u8>)>);

impl PostingLists {
    pub fn read(index: &HistoryIndex, query: &HistoryQuery) -> Result<Self, Damaged> {
        let mut wanted = Vec::new();
        for (number, concept) in query.concepts.iter().enumerate() {
            for &id in index.segments.keys() {
                wanted.extend(concept.terms.iter().map(|&term| (id, number, term)));
            }
        }
        let read = |&(id, number, term): &_| Ok((id, number, index.segments[&id].list(term)?));
        shared_out(&wanted, wanted.len() > READ_ALONE, read).collect::<Result<_, _>>().map(Self)
    }
}

/// What `work` gives for each item, in order. If it `is_worth_it`, a second thread takes every other one.
fn shared_out<'i, T: Sync, R: Send, F: Fn(&'i T) -> R + Sync>(
    items: &'i [T],
    is_worth_it: bool,
    work: F,
) -> impl Iterator<Item = R> + use<T, R, F> {
    let step = 1 + usize::from(is_worth_it);
    let share =
        |first: usize| items.iter().skip(first).step_by(step).map(&work).collect::<Vec<R>>().into_iter();
    let mut shares = shared::threads::each(0..step, share);
    (0..items.len()).map_while(move |at| shares[at % step].next())
}

/// A piece, and where its documents stand among those of its file.
#[derive(Clone, Copy)]
struct PlacedChunk<'a> {
    file: usize,
    base: usize,
    piece: &'a IndexedChunk,
}

/// The postings of one term in one piece.
#[derive(Clone)]
struct TermPostings<'a> {
    concept: usize,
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
    /// The concepts that it holds, and those that it or a neighbour holds.
    pub own: u64,
    pub near: u64,
}

impl Candidate {
    pub fn score(&self) -> f32 {
        f32::from_bits(self.score)
    }
}

/// The most that a file can earn, as [`Candidate`] holds a score, the file, and whether that is exact.
type FileUpperBound = (u32, usize, bool);

pub struct PassageRanking<'a> {
    index: &'a HistoryIndex,
    required: u64,
    period: Period,
    mentioned: Vec<Period>,
    /// How many passages hold each concept, and what it is worth.
    pub holders: Vec<usize>,
    pub worths: Vec<f32>,
    pub passages: usize,
    strengths: ScoreTable,
    /// By file, in the order of the concepts.
    runs: Vec<Vec<TermPostings<'a>>>,
    marks: HashMap<SegmentId, OnceLock<Result<Vec<PassageFlags>, Damaged>>>,
    /// How many files have been scored only to learn their best.
    weighed: usize,
    files: BinaryHeap<FileUpperBound>,
    ready: BinaryHeap<Candidate>,
}

fn placed(index: &HistoryIndex, file: usize) -> impl Iterator<Item = PlacedChunk<'_>> {
    index.files[file].pieces.iter().scan(0, move |next, piece| {
        Some(PlacedChunk { file, base: std::mem::replace(next, *next + piece.docs.len()), piece })
    })
}

impl<'a> PassageRanking<'a> {
    pub fn new(
        index: &'a HistoryIndex,
        lists: &'a PostingLists,
        query: &HistoryQuery,
        text: &str,
        period: Period,
    ) -> Self {
        let mut by_segment: HashMap<SegmentId, Vec<PlacedChunk>> = HashMap::new();
        let (mut passages, mut terms, mut earliest, mut latest) = (0, 0, u32::MAX, 0);
        for placed in (0..index.files.len()).flat_map(|file| placed(index, file)) {
            let piece = placed.piece;
            (passages, terms) = (passages + piece.docs.len(), terms + piece.terms);
            (earliest, latest) = (earliest.min(piece.earliest), latest.max(piece.latest));
            by_segment.entry(piece.segment).or_default().push(placed);
        }
        for pieces in by_segment.values_mut() {
            pieces.sort_unstable_by_key(|placed| (placed.piece.docs.start, placed.piece.docs.end));
        }
        let (mut runs, mut holders) = (vec![Vec::new(); index.files.len()], vec![0; query.concepts.len()]);
        let is_long = lists.0.iter().map(|list| list.2.len()).sum::<usize>() > DIVIDED_ALONE;
        let divided =
            shared_out(&lists.0, is_long, |(id, concept, list)| divide(list, *concept, &by_segment[id]));
        for run in divided.flatten() {
            holders[run.concept] = (holders[run.concept] + run.count).min(passages);
            runs[run.placed.file].push(run);
        }
        let worths = query.concepts.iter().zip(&holders);
        let worths =
            worths.map(|(concept, &docs)| concept.weight() * Bm25f::rarity(docs, passages)).collect();
        let average = (terms as f32 / passages.max(1) as f32).max(1.0);
        let mut ranking = Self {
            index,
            required: query.required,
            period,
            mentioned: dates::mentioned(text, dates::years(&(earliest..latest))),
            holders,
            worths,
            passages,
            strengths: ScoreTable::new(average),
            runs,
            marks: index.segments.keys().map(|&id| (id, OnceLock::new())).collect(),
            weighed: 0,
            files: BinaryHeap::new(),
            ready: BinaryHeap::new(),
        };
        let bounds = (0..index.files.len()).map(|file| (ranking.bound(file).to_bits(), file, false));
        ranking.files = bounds.filter(|file| file.0 > 0).collect();
        ranking
    }

    /// The best passage that has not been given yet.
    pub fn next(&mut self) -> Result<Option<Candidate>, Damaged> {
        while let Some(&(most, file, is_exact)) = self.files.peek() {
            if self.ready.peek().is_some_and(|best| (best.score, best.file) > (most, file)) {
                break;
            }
            if is_exact {
                self.files.pop();
                let (scores, held) = self.score(file)?;
                self.offer(file, &scores, &held)?;
            } else {
                self.weigh()?;
            }
        }
        Ok(self.ready.pop())
    }

    /// Replaces the bounds of the next files by their best scores.
    fn weigh(&mut self) -> Result<(), Damaged> {
        let count = if self.weighed < WEIGHED_ALONE { 1 } else { self.weighed };
        let next: Vec<FileUpperBound> = std::iter::from_fn(|| self.files.pop()).take(count).collect();
        self.weighed += next.len();
        let exactly = |&(most, file, is_exact): &FileUpperBound| {
            let best = || Ok(self.score(file)?.0.iter().map(|score| score.to_bits()).max().unwrap_or(0));
            Ok((if is_exact { most } else { best()? }, file, true))
        };
        let weighed: Vec<FileUpperBound> =
            shared_out(&next, next.len() > 1, exactly).collect::<Result<_, _>>()?;
        self.files.extend(weighed.into_iter().filter(|file| file.0 > 0));
        Ok(())
    }

    fn bound(&self, file: usize) -> f32 {
        let (mut sum, mut label) = (0.0, 1.0);
        for runs in self.runs[file].chunk_by(|left, right| left.concept == right.concept) {
            let frequency = runs.iter().map(|run| run.max_frequency).max().unwrap_or(0);
            sum += self.worths[runs[0].concept] * self.strengths.of(frequency, 0);
            label = if runs.iter().any(|run| run.in_label) { LABELLED } else { label };
        }
        let pieces = self.index.files[file].pieces.iter();
        let time = pieces.map(|piece| self.time_factor(piece.earliest, piece.latest)).fold(0.0, f32::max);
        // The margin is for rounding.
        sum * (1.001 + SESSION) * label * time
    }

    /// The highest factor of any moment from `earliest` to `latest`.
    fn time_factor(&self, earliest: u32, latest: u32) -> f32 {
        let touches = |from: u32, to: u32| earliest < to && latest >= from;
        let mut named = self.mentioned.iter();
        if !touches(self.period.start, self.period.end) {
            0.0
        } else if named.clone().any(|time| touches(time.start, time.end)) {
            AT_THE_TIME
        } else if named.any(|time| touches(time.start.saturating_sub(DAY), time.end.saturating_add(7 * DAY)))
        {
            NEAR_THE_TIME
        } else {
            1.0
        }
    }

    /// The score of each passage of a file, and the concepts that each holds.
    fn score(&self, file: usize) -> Result<(Vec<f32>, Vec<u64>), Damaged> {
        let mut marks = Vec::new();
        for piece in &self.index.files[file].pieces {
            let all = self.marks[&piece.segment].get_or_init(|| self.index.segments[&piece.segment].annex());
            let all = all.as_ref().map_err(|_| Damaged)?;
            marks.extend_from_slice(
                all.get(piece.docs.start as usize..piece.docs.end as usize).ok_or(Damaged)?,
            );
        }
        let count = marks.len();
        let passes_on = marks.iter().map(|mark| if mark.asks() { ANSWER } else { NEIGHBOURS[2] });
        let from_previous: Vec<f32> = std::iter::once(0.0).chain(passes_on).collect();
        let (mut scores, mut held, mut factors) =
            (vec![0.0_f32; count], vec![0_u64; count], vec![1.0_f32; count]);
        // What each passage earns itself from one concept, with two empty places at each end.
        let (mut own, mut session) = (vec![0.0_f32; count + 4], 0.0);
        for runs in self.runs[file].chunk_by(|left, right| left.concept == right.concept) {
            let (concept, mut best) = (runs[0].concept, 0.0);
            let worth = self.worths[concept];
            for run in runs {
                for posting in run.postings.clone().take(run.count) {
                    let at = run.placed.base + (posting.doc - run.placed.piece.docs.start) as usize;
                    let strength = self.strengths.of(posting.counts[BODY], marks[at].length());
                    let earned = worth * strength;
                    (own[at + 2], best) = (larger(own[at + 2], earned), larger(best, earned));
                    held[at] |= 1 << concept;
                    if posting.counts[0] > 0 {
                        factors[at] = LABELLED;
                    }
                }
            }
            for ((score, near), from_previous) in scores.iter_mut().zip(own.windows(5)).zip(&from_previous) {
                let earlier = larger(near[0] * NEIGHBOURS[3], near[1] * from_previous);
                let later = larger(near[3] * NEIGHBOURS[1], near[4] * NEIGHBOURS[0]);
                *score += larger(near[2], larger(earlier, later));
            }
            session += best * SESSION;
            own.fill(0.0);
        }
        if self.period != dates::ALWAYS || !self.mentioned.is_empty() {
            for (factor, key) in factors.iter_mut().zip(self.keys(file)?) {
                *factor *= self.time_factor(segment_writer::seconds_of(key), segment_writer::seconds_of(key));
            }
        }
        for (((score, held), factor), mark) in scores.iter_mut().zip(&held).zip(factors).zip(marks) {
            // Tables, since the processor could not predict branches here.
            let kind =
                [1.0, QUESTION][usize::from(mark.asks())] * [1.0, ROUTINE][usize::from(mark.is_routine())];
            *score = (*score + session) * factor * kind * f32::from(u8::from(held & self.required != 0));
        }
        Ok((scores, held))
    }

    fn keys(&self, file: usize) -> Result<Vec<u64>, Damaged> {
        let mut keys = Vec::new();
        for IndexedChunk { segment, docs, .. } in &self.index.files[file].pieces {
            let rows = self.index.segments[segment].read_rows(docs.start as usize..docs.end as usize)?;
            keys.extend(rows.iter().map(|row| row.key));
        }
        Ok(keys)
    }

    fn offer(&mut self, file: usize, scores: &[f32], held: &[u64]) -> Result<(), Damaged> {
        let keys = self.keys(file)?;
        for PlacedChunk { base, piece, .. } in placed(self.index, file) {
            for (position, doc) in (base..).zip(piece.docs.clone()).filter(|(at, _)| scores[*at] > 0.0) {
                let around = &held[position.saturating_sub(2)..held.len().min(position + 3)];
                self.ready.push(Candidate {
                    score: scores[position].to_bits(),
                    file,
                    position,
                    segment: piece.segment,
                    doc,
                    key: keys[position],
                    own: held[position],
                    near: around.iter().fold(0, |all, held| all | held),
                });
            }
        }
        Ok(())
    }
}

/// `f32::max` without its care for NaN, so that loops over it become vector code.
fn larger(left: f32, right: f32) -> f32 {
    if left > right { left } else { right }
}

/// Divides a list among `pieces`, which are in the order of their documents.
fn divide<'a>(list: &'a [u8], concept: usize, pieces: &[PlacedChunk<'a>]) -> Vec<TermPostings<'a>> {
    let (mut cursor, mut runs) = (Postings::new(list), Vec::new());
    for &placed in pieces.iter().filter(|_| !list.is_empty()) {
        let mut run = TermPostings {
            concept,
            placed,
            postings: cursor.clone(),
            count: 0,
            max_frequency: 0,
            in_label: false,
        };
        loop {
            let mut ahead = cursor.clone();
            let Some(posting) = ahead.next().filter(|posting| posting.doc < placed.piece.docs.end) else {
                break;
            };
            cursor = ahead;
            if posting.doc < placed.piece.docs.start {
                run.postings = cursor.clone();
            } else {
                run.count += 1;
                run.in_label |= posting.counts[0] > 0;
                run.max_frequency = run.max_frequency.max(posting.counts[BODY]);
            }
        }
        if run.count > 0 {
            runs.push(run);
        }
    }
    runs
}
