//! A search from end to end: rank, drop repeats, then read each hit from Pi's own file.

use std::cell::LazyCell;
use std::collections::HashMap;
use std::io::{Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};

use serde::Serialize;
use shared::Observer;
use shared::search::{Damaged, SegmentId, rebuild_if_damaged};
use xxhash_rust::xxh3::xxh3_64;

use super::dates::Period;
use super::excerpt::Excerpter;
use super::index::{HistoryIndex, IndexingBudget};
use super::query::{HistoryQuery, QueryPartKind, total_weight};
use super::rank::{Candidate, PassageRanking, PostingLists};
use super::scope::SearchScope;
use super::searchable_text::{SearchableText, TextRole};
use super::segment_writer::{self, PassageLocation};
use super::{EntryAddress, strong_match};
use crate::config::env::Env;
use crate::mask::EnvWords;
use crate::session::entry::OutputSource;
use crate::session::{lines, pi};

/// The factor for an entry that has the query word for word, and how far to look for one.
const PHRASE: f32 = 1.5;
const PHRASE_CANDIDATES: usize = 100;
const PHRASE_BYTES: u32 = 2 << 20;
/// A search gives up on finding more once it has passed over this many passages.
const MOST_PASSED_OVER: usize = 2000;
/// The share of a query's worth that scores 0.5. A full match comes to about 0.7, as a close cosine does.
const HALF_SCORE: f32 = 0.3;

pub struct HistorySearch<'a> {
    pub query: &'a str,
    pub limit: usize,
    pub scope: SearchScope<'a>,
    pub period: Period,
    pub effort: IndexingBudget,
    /// About how many characters an excerpt has.
    pub width: usize,
    /// Leave out the entries that the user took out of a model's context.
    pub for_model: bool,
    /// Give only what is surely about the query.
    pub strong_only: bool,
    /// Says of a hit's whole passage whether it may be shown.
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
    /// Those of its session, for whoever shows more of that.
    #[serde(skip)]
    pub env_words: EnvWords,
}

impl HistorySearch<'_> {
    /// The best entries, best first.
    pub fn run(&self, env: &Env, observer: &dyn Observer) -> anyhow::Result<Vec<HistoryHit>> {
        let query = HistoryQuery::parse(self.query);
        if query.concepts.is_empty() || self.limit == 0 || !env.config.enabled {
            return Ok(Vec::new());
        }
        let attempt = |rebuild| {
            self.within(env, &HistoryIndex::open(env, self.scope, self.effort, rebuild, observer)?, &query)
        };
        // A failure may only mean that another process replaced a segment, so retry before rebuilding.
        rebuild_if_damaged(|rebuild| Ok(attempt(rebuild).or_else(|_| attempt(rebuild))?))
    }

    fn within(
        &self,
        env: &Env,
        index: &HistoryIndex,
        query: &HistoryQuery,
    ) -> Result<Vec<HistoryHit>, Damaged> {
        let lists = PostingLists::read(index, query)?;
        let mut ranking = PassageRanking::new(index, &lists, query, self.query, self.period.clone());
        let (worths, standard) = (ranking.worths.clone(), strong_match::MatchThreshold::new(query, &ranking));
        let asked = query.set_of(|kind| kind != QueryPartKind::Adjacent);
        let worth = total_weight(&worths, asked);
        let mut reader =
            HitReader { index, cutter: Excerpter::new(query, &worths), sessions: HashMap::new() };
        let mut pool =
            TopCandidates { index, query, asked, seen: HashMap::new(), best: Vec::new(), read: (0, 0) };
        // A fork has its parent's entries, under the same ids.
        let own = LazyCell::new(|| env.open_session(&index.current_session.as_ref()?.0).ok());
        let is_own = |file: usize, entry_id: &str| {
            index.current_session.as_ref().is_some_and(|own| own.1 || index.files[file].is_fork())
                && own.as_ref().is_some_and(|session| session.tree.find(entry_id).is_some())
        };
        let (mut hits, mut ahead, mut passed) = (Vec::new(), ranking.next()?, 0);
        while hits.len() < self.limit {
            // Take candidates for as long as one could still overtake the best in the pool.
            while let Some(next) = ahead.filter(|next| passed < MOST_PASSED_OVER && pool.may_lead(next)) {
                let is_taken = (!self.strong_only || standard.is_met(&next)) && pool.add(next)?;
                passed += usize::from(!is_taken);
                ahead = ranking.next()?;
            }
            let Some((score, candidate)) = pool.best.pop() else { break };
            let share = f64::from(score / (score + HALF_SCORE * worth));
            let (hit, passage) = reader.hit(&candidate, (share * 1e4).round() / 1e4, self.width)?;
            let edits = || index.labelled_docs(candidate.file, segment_writer::edit_label(&hit.entry_id));
            if is_own(candidate.file, &hit.entry_id)
                || (self.for_model && !edits()?.is_empty())
                || (hit.highlights.is_empty() && hit.env_words.mask(self.query) != self.query)
                || !(self.admit)(&passage)
            {
                passed += MOST_PASSED_OVER / 100;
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
    query: &'a HistoryQuery,
    asked: u64,
    /// The file and time of each candidate so far, by the hash of its text.
    seen: HashMap<u32, Vec<(usize, u32)>>,
    best: Vec<(f32, Candidate)>,
    /// How many candidates, and how many bytes of them, were searched for the phrase.
    read: (usize, u32),
}

impl TopCandidates<'_> {
    fn phrase(&self) -> Option<&str> {
        self.query.phrase.as_deref().filter(|_| self.read.0 < PHRASE_CANDIDATES && self.read.1 < PHRASE_BYTES)
    }

    fn may_lead(&self, next: &Candidate) -> bool {
        let most = next.score() * if self.phrase().is_some() { PHRASE } else { 1.0 };
        self.best.last().is_none_or(|best| most > best.0)
    }

    /// Declines a text that its session repeats, and the copy of an entry in a fork.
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
        if let Some(phrase) = self.phrase().filter(|_| candidate.own & self.asked == self.asked) {
            let (place, mut line) = read_line(self.index, file, candidate.segment, candidate.doc)?;
            line.make_ascii_lowercase();
            score *= if memchr::memmem::find(&line, phrase.as_bytes()).is_some() { PHRASE } else { 1.0 };
            self.read.1 += place.length;
        }
        self.read.0 += 1;
        self.best.insert(self.best.partition_point(|other| other.0 < score), (score, candidate));
        Ok(true)
    }
}

/// A line that is not the one that was indexed means that the index is out of date.
fn read_line(
    index: &HistoryIndex,
    file: usize,
    segment: SegmentId,
    doc: u32,
) -> Result<(PassageLocation, Vec<u8>), Damaged> {
    let record = index.segments[&segment].record(doc as usize)?;
    let place: PassageLocation = bytemuck::try_pod_read_unaligned(&record).map_err(|_| Damaged)?;
    let mut line = vec![0; place.length as usize];
    let mut file = std::fs::File::open(&index.files[file].path).map_err(|_| Damaged)?;
    file.seek(SeekFrom::Start(place.offset)).and_then(|_| file.read_exact(&mut line)).map_err(|_| Damaged)?;
    if xxh3_64(&line) as u32 == place.line_hash { Ok((place, line)) } else { Err(Damaged) }
}

struct HitReader<'a> {
    index: &'a HistoryIndex,
    cutter: Excerpter<'a>,
    /// The title and the `.env` words of each file that has had a hit.
    sessions: HashMap<usize, (String, EnvWords)>,
}

impl HitReader<'_> {
    fn hit(
        &mut self,
        candidate: &Candidate,
        score: f64,
        width: usize,
    ) -> Result<(HistoryHit, String), Damaged> {
        let (place, line) = read_line(self.index, candidate.file, candidate.segment, candidate.doc)?;
        let line = lines::decode(&line);
        let entry = pi::read_entry(&line).ok_or(Damaged)?;
        let said = SearchableText::of(&entry, place.source()).ok_or(Damaged)?;
        let passage = said.passages().nth(place.passage as usize).ok_or(Damaged)?;
        let file = &self.index.files[candidate.file];
        let about = file.about.as_ref().ok_or(Damaged)?;
        let address =
            EntryAddress { session_id: about.id.clone(), entry_id: entry.id.ok_or(Damaged)?.into() };
        if !self.sessions.contains_key(&candidate.file) {
            let env_words = self.env_words(candidate.file)?;
            let title = title(&file.path, about.body, &env_words).unwrap_or_default();
            self.sessions.insert(candidate.file, (title, env_words));
        }
        let (title, env_words) = &self.sessions[&candidate.file];
        let passage = env_words.mask(passage);
        let excerpt = self.cutter.cut(&passage, width);
        let characters = |bytes: usize| excerpt.text[..bytes].chars().count();
        let hit = HistoryHit {
            uri: address.to_string(),
            score,
            highlights: excerpt.matches.iter().map(|at| [at.start, at.end].map(characters)).collect(),
            text: excerpt.text,
            session_id: address.session_id,
            entry_id: address.entry_id,
            timestamp: entry.time.map(Into::into),
            role: said.role,
            title: title.clone(),
            cwd: about.cwd.clone(),
            file: file.path.clone(),
            env_words: env_words.clone(),
        };
        Ok((hit, passage.into()))
    }

    fn env_words(&self, file: usize) -> Result<EnvWords, Damaged> {
        let about = self.index.files[file].about.as_ref();
        let mut words = EnvWords::of_folder(about.and_then(|about| about.cwd.as_deref()));
        for (segment, doc) in self.index.labelled_docs(file, segment_writer::env_label())? {
            let (place, line) = read_line(self.index, file, segment, doc)?;
            let line = lines::decode(&line);
            let entry = pi::read_entry(&line).ok_or(Damaged)?;
            let said = SearchableText::of(&entry, place.source()).ok_or(Damaged)?;
            words.recognise(&said.text);
            words.add(said.env_words);
        }
        Ok(words)
    }
}

/// How the first prompt of a session begins, if it comes early in the file.
fn title(path: &Path, body: u64, env_words: &EnvWords) -> Option<String> {
    let mut lines = lines::Lines::open(path, body..body + (1 << 20), 16 << 10).ok()?;
    loop {
        let text = lines.next().ok()??.text();
        let entry = text.contains("\"user\"").then(|| pi::read_entry(&text)).flatten();
        let said = entry.and_then(|entry| SearchableText::of(&entry, OutputSource::default()));
        if let Some(said) = said.filter(|said| said.role == TextRole::User) {
            return Some(shared::text::one_line(shared::text::head(&env_words.mask(&said.text), 200), 60));
        }
    }
}
