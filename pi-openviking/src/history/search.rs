//! A search from end to end: rank, drop repeats, then read each hit from its session file.

use std::cell::LazyCell;
use std::collections::HashMap;

use shared::Observer;
use shared::search::Damaged;

use super::dates::Period;
use super::excerpt::Excerpter;
use super::hit_reader::{HistoryHit, HitReader, read_line};
use super::index::{HistoryIndex, IndexingBudget, OpenedIndex};
use super::query::{HistoryQuery, QueryPartKind, total_weight};
use super::rank::{Candidate, PassageRanking, PostingLists};
use super::scope::SearchScope;
use super::strong_match::MatchThreshold;
use super::{segment_writer, typos, vectors};
use crate::config::Env;
use crate::mask::EnvWords;
use crate::meaning::Meaning;

/// Multiplies the score of an entry that has the query word for word. Checking reads its line, so only the
/// first candidates are checked.
const PHRASE_BOOST: f32 = 1.5;
const MAX_PHRASE_CHECKS: usize = 100;
const MAX_PHRASE_BYTES: u32 = 2 << 20;
/// A search gives up after rejecting this many candidates. One that is rejected only after its line was read
/// counts as 20, since reading is slower.
const MAX_REJECTED: usize = 2000;
/// A passage with this share of the query's total weight is reported as 0.5. A full match then gets about
/// 0.7, as a close match by embeddings does.
const HALF_SCORE: f32 = 0.3;

/// The answer is usually in the first few hits, so only they get long excerpts.
const LONG_HITS: usize = 3;
const LONG_CHARS: usize = 700;
const SHORT_CHARS: usize = 240;

#[derive(Clone, Copy)]
pub enum ExcerptSize {
    /// Long for the first hits, where it goes on with what was said next, and short for the rest.
    ByRank,
    /// At most this many characters, all from the hit's own entry.
    Chars(usize),
}

pub struct HistorySearch<'a> {
    pub query: &'a str,
    /// The query's vector, with which what was said is also found in other words.
    pub meaning: Option<&'a Meaning<'a>>,
    pub limit: usize,
    pub scope: SearchScope<'a>,
    pub index: OpenedIndex,
    pub period: Period,
    pub budget: IndexingBudget,
    pub excerpt: ExcerptSize,
    /// Leave out the entries that the user took out of a model's context.
    pub for_model: bool,
    /// Return only the matches that meet [`MatchThreshold`], and correct no typo.
    pub strong_only: bool,
    /// The query's last word may be unfinished.
    pub is_typing: bool,
    /// A filter on the text around each passage. The passage is not shown if it returns false.
    pub admit: &'a dyn Fn(&str) -> bool,
}

impl HistorySearch<'_> {
    /// The best entries, best first.
    pub fn run(&self, env: &Env, observer: &dyn Observer) -> anyhow::Result<Vec<HistoryHit>> {
        let query = HistoryQuery::parse(self.query, self.period.clone());
        if query.parts.is_empty() || self.limit == 0 || !env.config.enabled {
            return Ok(Vec::new());
        }
        self.index.with((env, self.scope, self.budget), observer, |index| self.attempt(env, index, &query))
    }

    fn attempt(
        &self,
        env: &Env,
        index: &HistoryIndex,
        query: &HistoryQuery,
    ) -> Result<Vec<HistoryHit>, Damaged> {
        let lists = PostingLists::read(index, query)?;
        // An identifier or a path is looked for as it is written.
        let meaning = self.meaning.filter(|_| query.required == u64::MAX);
        let near = meaning.map(|meaning| vectors::near_passages(index, meaning, self.scope));
        let near = near.transpose()?.unwrap_or_default();
        let ranking = PassageRanking::new(index, &lists, query, near.clone());
        if !self.strong_only
            && let Some(query) = &typos::corrected(index, query, &ranking.doc_frequencies, self.is_typing)?
        {
            return self.hits(
                env,
                index,
                query,
                PassageRanking::new(index, &PostingLists::read(index, query)?, query, near),
            );
        }
        self.hits(env, index, query, ranking)
    }

    fn hits(
        &self,
        env: &Env,
        index: &HistoryIndex,
        query: &HistoryQuery,
        mut ranking: PassageRanking,
    ) -> Result<Vec<HistoryHit>, Damaged> {
        let (weights, threshold) = (ranking.weights.clone(), MatchThreshold::new(query, &ranking));
        let main_parts = query.parts_of_kind(|kind| kind != QueryPartKind::Adjacent);
        let query_weight = total_weight(&weights, main_parts);
        let phrase = query.phrase.as_deref();
        let (seen, best, added, bytes_read) = Default::default();
        let mut top = TopCandidates { index, phrase, main_parts, seen, best, added, bytes_read };
        // A fork has its parent's entries, under the same ids.
        let current = LazyCell::new(|| env.open_any_session(&index.current_session.as_ref()?.0).ok());
        let is_in_current_session = |file: usize, entry_id: &str| {
            index.current_session.as_ref().is_some_and(|&(_, agent, is_fork)| {
                agent == index.files[file].agent && (is_fork || index.files[file].is_fork())
            }) && current.as_ref().is_some_and(|session| session.tree.find(entry_id).is_some())
        };
        let admit = |file: usize, entry_id: &str, around: &[String]| {
            let edits = || index.labelled_docs(file, segment_writer::edit_label(entry_id));
            Ok(!is_in_current_session(file, entry_id)
                && (!self.for_model || edits()?.is_empty())
                && around.iter().all(|text| (self.admit)(text)))
        };
        let mut reader = HitReader::new(index, Excerpter::new(query, &weights), &admit);
        let (mut hits, mut upcoming, mut rejected) = (Vec::new(), ranking.next()?, 0);
        while hits.len() < self.limit {
            // The phrase boost can reorder candidates, so take them while one could still overtake the best.
            while let Some(next) = upcoming.filter(|next| rejected < MAX_REJECTED && top.may_overtake(next)) {
                let is_taken = (!self.strong_only || threshold.is_met(&next)) && top.add(next)?;
                rejected += usize::from(!is_taken);
                upcoming = ranking.next()?;
            }
            let Some((score, candidate)) = top.best.pop() else { break };
            let share = f64::from(score / (score + HALF_SCORE * query_weight));
            let (width, sequel) = match self.excerpt {
                ExcerptSize::ByRank if hits.len() < LONG_HITS => {
                    (LONG_CHARS, ranking.conversation_after(&candidate)?)
                }
                ExcerptSize::ByRank => (SHORT_CHARS, Vec::new()),
                ExcerptSize::Chars(width) => (width, Vec::new()),
            };
            // A hit that matched only a masked value would confirm a guess at that secret, or a near miss.
            let may_be_guess = |env_words: &EnvWords| {
                candidate.own_parts != 0 && (query.is_corrected() || env_words.mask(self.query) != self.query)
            };
            match reader.hit(&candidate, (share * 1e4).round() / 1e4, width, &sequel, may_be_guess)? {
                Some(hit) => hits.push(hit),
                None => rejected += MAX_REJECTED / 100,
            }
        }
        Ok(hits)
    }
}

/// Candidates with their final scores, the best last.
struct TopCandidates<'a> {
    index: &'a HistoryIndex,
    /// Becomes `None` once enough candidates have been checked for it.
    phrase: Option<&'a str>,
    main_parts: u64,
    /// The file and time of each candidate so far, by the hash of its text.
    seen: HashMap<u32, Vec<(usize, u32)>>,
    best: Vec<(f32, Candidate)>,
    added: usize,
    bytes_read: u32,
}

impl TopCandidates<'_> {
    fn may_overtake(&self, next: &Candidate) -> bool {
        let bound = next.score() * if self.phrase.is_some() { PHRASE_BOOST } else { 1.0 };
        self.best.last().is_none_or(|best| bound > best.0)
    }

    /// Returns false for a duplicate: a text that its session repeats, or a fork's copy of an entry.
    fn add(&mut self, candidate: Candidate) -> Result<bool, Damaged> {
        let (file, time) = (candidate.file, segment_writer::seconds_of(candidate.key));
        let is_fork = |file: usize| self.index.files[file].is_fork();
        let same = self.seen.entry(segment_writer::text_hash_of(candidate.key)).or_default();
        if same.iter().any(|&(other, at)| other == file || (at == time && (is_fork(file) || is_fork(other))))
        {
            return Ok(false);
        }
        same.push((file, time));
        let mut score = candidate.score();
        if let Some(phrase) = self.phrase.filter(|_| candidate.own_parts & self.main_parts == self.main_parts)
        {
            let (location, mut line) = read_line(self.index, file, candidate.segment, candidate.doc)?;
            line.make_ascii_lowercase();
            let has_phrase = memchr::memmem::find(&line, phrase.as_bytes()).is_some();
            score *= if has_phrase { PHRASE_BOOST } else { 1.0 };
            self.bytes_read += location.length;
        }
        self.added += 1;
        self.phrase.take_if(|_| self.added >= MAX_PHRASE_CHECKS || self.bytes_read >= MAX_PHRASE_BYTES);
        self.best.insert(self.best.partition_point(|other| other.0 < score), (score, candidate));
        Ok(true)
    }
}
