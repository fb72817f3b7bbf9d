//! A search from end to end: rank, drop repeats, then read each hit from its session file.

use std::cell::LazyCell;
use std::collections::HashMap;
use std::path::{Path, PathBuf};

use serde::Serialize;
use shared::Observer;
use shared::search::{Damaged, SegmentId, rebuild_if_damaged};
use xxhash_rust::xxh3::xxh3_64;

use super::EntryAddress;
use super::dates::Period;
use super::excerpt::Excerpter;
use super::index::{HistoryIndex, IndexingBudget};
use super::query::{HistoryQuery, QueryPartKind, total_weight};
use super::rank::{Candidate, PassageRanking, PostingLists};
use super::scope::SearchScope;
use super::searchable_text::{SearchableText, TextRole};
use super::segment_writer::{self, PassageLocation};
use super::strong_match::MatchThreshold;
use crate::config::Env;
use crate::mask::EnvWords;
use crate::session::entry::OutputSource;
use crate::session::{self, lines};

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

pub struct HistorySearch<'a> {
    pub query: &'a str,
    pub limit: usize,
    pub scope: SearchScope<'a>,
    pub period: Period,
    pub budget: IndexingBudget,
    /// About how many characters an excerpt has.
    pub width: usize,
    /// Leave out the entries that the user took out of a model's context.
    pub for_model: bool,
    /// Return only the matches that meet [`MatchThreshold`].
    pub strong_only: bool,
    /// A filter on each hit's whole passage. The hit is dropped if it returns false.
    pub admit: &'a dyn Fn(&str) -> bool,
}

#[derive(Debug, Clone, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct HistoryHit {
    pub uri: String,
    /// From 0 to 1.
    pub score: f64,
    pub text: String,
    /// Where `text` matched, in characters: each a start and an end.
    pub highlights: Vec<[usize; 2]>,
    pub session_id: String,
    pub entry_id: String,
    pub timestamp: Option<String>,
    pub role: TextRole,
    /// How the session's first prompt begins.
    pub title: String,
    pub cwd: Option<PathBuf>,
    pub file: PathBuf,
    /// The `.env` values of the hit's session, for masking any more of it that the caller shows.
    #[serde(skip)]
    pub env_words: EnvWords,
}

impl HistorySearch<'_> {
    /// The best entries, best first.
    pub fn run(&self, env: &Env, observer: &dyn Observer) -> anyhow::Result<Vec<HistoryHit>> {
        let query = HistoryQuery::parse(self.query, self.period.clone());
        if query.parts.is_empty() || self.limit == 0 || !env.config.enabled {
            return Ok(Vec::new());
        }
        let attempt = |rebuild| self.attempt(env, &query, rebuild, observer);
        // A failure may only mean that another process replaced a segment, so retry before rebuilding.
        rebuild_if_damaged(|rebuild| {
            Ok(attempt(rebuild).or_else(|error| if rebuild { Err(error) } else { attempt(false) })?)
        })
    }

    fn attempt(
        &self,
        env: &Env,
        query: &HistoryQuery,
        rebuild: bool,
        observer: &dyn Observer,
    ) -> Result<Vec<HistoryHit>, Damaged> {
        let index = &HistoryIndex::open(env, self.scope, self.budget, rebuild, observer)?;
        let lists = PostingLists::read(index, query)?;
        let mut ranking = PassageRanking::new(index, &lists, query);
        let (weights, threshold) = (ranking.weights.clone(), MatchThreshold::new(query, &ranking));
        let main_parts = query.parts_of_kind(|kind| kind != QueryPartKind::Adjacent);
        let query_weight = total_weight(&weights, main_parts);
        let excerpter = Excerpter::new(query, &weights);
        let mut reader = HitReader { index, excerpter, width: self.width, sessions: HashMap::new() };
        let phrase = query.phrase.as_deref();
        let (seen, best, added, bytes_read) = Default::default();
        let mut top = TopCandidates { index, phrase, main_parts, seen, best, added, bytes_read };
        // A fork has its parent's entries, under the same ids.
        let current = LazyCell::new(|| env.open_session(&index.current_session.as_ref()?.0).ok());
        let is_in_current_session = |file: usize, entry_id: &str| {
            index.current_session.as_ref().is_some_and(|(_, is_fork)| *is_fork || index.files[file].is_fork())
                && current.as_ref().is_some_and(|session| session.tree.find(entry_id).is_some())
        };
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
            let (hit, passage) = reader.hit(&candidate, (share * 1e4).round() / 1e4)?;
            // A hit that matched only a masked value would confirm a guess at that secret.
            let confirms_secret =
                || hit.highlights.is_empty() && hit.env_words.mask(self.query) != self.query;
            let edits = || index.labelled_docs(candidate.file, segment_writer::edit_label(&hit.entry_id));
            if is_in_current_session(candidate.file, &hit.entry_id)
                || (self.for_model && !edits()?.is_empty())
                || confirms_secret()
                || !(self.admit)(&passage)
            {
                rejected += MAX_REJECTED / 100;
            } else {
                hits.push(hit);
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

/// Reads a document's line from the session file. If it is not the line that was indexed, the index is stale.
fn read_line(
    index: &HistoryIndex,
    file: usize,
    segment: SegmentId,
    doc: u32,
) -> Result<(PassageLocation, Vec<u8>), Damaged> {
    let record = index.segments[&segment].record(doc as usize)?;
    let location: PassageLocation = bytemuck::try_pod_read_unaligned(&record).map_err(|_| Damaged)?;
    let file = fs_err::File::open(&index.files[file].path)?;
    let line = lines::read_at(&file, location.offset, location.length.into())?;
    if xxh3_64(&line) as u32 == location.line_hash { Ok((location, line)) } else { Err(Damaged) }
}

struct HitReader<'a> {
    index: &'a HistoryIndex,
    excerpter: Excerpter<'a>,
    width: usize,
    /// The title and the `.env` words of each file that has had a hit.
    sessions: HashMap<usize, (String, EnvWords)>,
}

impl HitReader<'_> {
    fn hit(&mut self, candidate: &Candidate, score: f64) -> Result<(HistoryHit, String), Damaged> {
        let (location, line) = read_line(self.index, candidate.file, candidate.segment, candidate.doc)?;
        let line = lines::decode(&line);
        let entry = session::read_entry(&line).ok_or(Damaged)?;
        let searchable = SearchableText::of(&entry, location.source()).ok_or(Damaged)?;
        let passage = searchable.passages().nth(location.passage as usize).ok_or(Damaged)?;
        let file = &self.index.files[candidate.file];
        let info = file.info.as_ref().ok_or(Damaged)?;
        let address = EntryAddress { session_id: info.id.clone(), entry_id: entry.id.ok_or(Damaged)?.into() };
        if !self.sessions.contains_key(&candidate.file) {
            let env_words = self.env_words(candidate.file)?;
            let title = title(&file.path, info.body_offset, &env_words).unwrap_or_default();
            self.sessions.insert(candidate.file, (title, env_words));
        }
        let (title, env_words) = &self.sessions[&candidate.file];
        let passage = env_words.mask(passage);
        let excerpt = self.excerpter.cut(&passage, self.width);
        let characters = |bytes: usize| excerpt.text[..bytes].chars().count();
        let hit = HistoryHit {
            uri: address.to_string(),
            score,
            highlights: excerpt.matches.iter().map(|at| [at.start, at.end].map(characters)).collect(),
            text: excerpt.text,
            session_id: address.session_id,
            entry_id: address.entry_id,
            timestamp: entry.time.map(Into::into),
            role: searchable.role,
            title: title.clone(),
            cwd: info.cwd.clone(),
            file: file.path.clone(),
            env_words: env_words.clone(),
        };
        Ok((hit, passage.into()))
    }

    fn env_words(&self, file: usize) -> Result<EnvWords, Damaged> {
        let info = self.index.files[file].info.as_ref();
        let mut words = EnvWords::of_folder(info.and_then(|info| info.cwd.as_deref()));
        for (segment, doc) in self.index.labelled_docs(file, segment_writer::env_label())? {
            let (location, line) = read_line(self.index, file, segment, doc)?;
            let line = lines::decode(&line);
            let entry = session::read_entry(&line).ok_or(Damaged)?;
            let searchable = SearchableText::of(&entry, location.source()).ok_or(Damaged)?;
            words.recognise(&searchable.text);
            words.add(searchable.env_words);
        }
        Ok(words)
    }
}

/// How the first prompt of a session begins, if it comes early in the file.
fn title(path: &Path, body_offset: u64, env_words: &EnvWords) -> Option<String> {
    let mut lines = lines::Lines::open(path, body_offset..body_offset + (1 << 20), 16 << 10).ok()?;
    loop {
        let text = lines.next().ok()??.text();
        let entry = session::may_be_prompt(&text).then(|| session::read_entry(&text)).flatten();
        let searchable = entry.and_then(|entry| SearchableText::of(&entry, OutputSource::default()));
        if let Some(SearchableText { role: TextRole::User, text, .. }) = searchable {
            return Some(shared::text::one_line(shared::text::head(&env_words.mask(&text), 200), 60));
        }
    }
}
