//! Reads a hit from its session file: its excerpt, what was said after it, and where it is from.

use std::collections::hash_map::Entry;
use std::collections::{HashMap, HashSet};
use std::path::PathBuf;

use serde::Serialize;
use shared::search::{Damaged, SegmentId};
use xxhash_rust::xxh3::xxh3_64;

use super::EntryAddress;
use super::catalog::IndexedFile;
use super::excerpt::{Excerpt, Excerpter};
use super::index::HistoryIndex;
use super::passages::{Passage, PassageKind, forgettable_parts};
use super::rank::Candidate;
use super::searchable_text::{SearchableText, TextRole};
use super::segment_writer::{self, PassageLocation};
use super::session_list::first_prompt;
use crate::mask::EnvWords;
use crate::session::{self, Agent, lines};

/// An error or other output gets at most this many characters, which leaves room for what was done about it.
const RESULT_CHARS: usize = 250;
/// Nothing more is appended to an excerpt that has less room than this.
const LEAST_ROOM: usize = 60;

#[derive(Debug, Clone, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct HistoryHit {
    pub uri: String,
    /// From 0 to 1.
    pub score: f64,
    pub text: String,
    /// Where `text` matched, in characters: each a start and an end.
    pub highlights: Vec<[usize; 2]>,
    pub agent: Agent,
    pub session_id: String,
    pub entry_id: String,
    pub timestamp: Option<String>,
    pub role: TextRole,
    /// How the session's first prompt begins.
    pub title: String,
    pub cwd: Option<PathBuf>,
    pub file: PathBuf,
    /// The shell command that opens the session again.
    pub resume: String,
    /// The `.env` values of the hit's session, for masking any more of it that the caller shows.
    #[serde(skip)]
    pub env_words: EnvWords,
}

/// Reads a document's line from the session file. If it is not the line that was indexed, the index is stale.
pub fn read_line(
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

/// A passage and its entry, in which the values of `.env` files are not masked yet.
pub struct StoredPassage {
    pub searchable: SearchableText,
    pub passage: Passage,
    entry_id: String,
    time: Option<String>,
}

pub fn read_passage(
    index: &HistoryIndex,
    file: usize,
    (segment, doc): (SegmentId, u32),
) -> Result<StoredPassage, Damaged> {
    let (location, line) = read_line(index, file, segment, doc)?;
    let line = lines::decode(&line);
    let entry = index.files[file].agent.entry(&line, location.number.into()).ok_or(Damaged)?;
    let searchable = SearchableText::of(&entry, location.source()).ok_or(Damaged)?;
    let passage = searchable.passages().nth(location.passage as usize).ok_or(Damaged)?;
    let entry_id = entry.id.map_or_else(|| session::id_from_offset(location.offset), Into::into);
    Ok(StoredPassage { searchable, passage, entry_id, time: entry.time.map(Into::into) })
}

/// Whether an entry may be shown, given its file, its id, and each part of its text that the passage is in.
pub type Admit<'a> = dyn Fn(usize, &str, &[String]) -> Result<bool, Damaged> + 'a;

/// A masked passage, and the entry that it is from.
struct ReadPassage {
    text: String,
    kind: PassageKind,
    role: TextRole,
    entry_id: String,
    time: Option<String>,
}

pub struct HitReader<'a> {
    index: &'a HistoryIndex,
    excerpter: Excerpter<'a>,
    admit: &'a Admit<'a>,
    /// The title and the `.env` words of each file that has had a hit.
    sessions: HashMap<usize, (String, EnvWords)>,
    /// The documents that some excerpt has in full.
    shown: HashSet<(SegmentId, u32)>,
}

impl<'a> HitReader<'a> {
    pub fn new(index: &'a HistoryIndex, excerpter: Excerpter<'a>, admit: &'a Admit<'a>) -> Self {
        Self { index, excerpter, admit, sessions: HashMap::new(), shown: HashSet::new() }
    }

    /// The hit, with an excerpt of at most `width` characters that goes on with the documents of `sequel` while
    /// there is room. `None` if it is not admitted, or if nothing of it matches and `needs_match` holds.
    pub fn hit(
        &mut self,
        candidate: &Candidate,
        score: f64,
        width: usize,
        sequel: &[(SegmentId, u32)],
        needs_match: impl Fn(&EnvWords) -> bool,
    ) -> Result<Option<HistoryHit>, Damaged> {
        let (file, doc) = (&self.index.files[candidate.file], (candidate.segment, candidate.doc));
        let info = file.info.as_ref().ok_or(Damaged)?;
        if let Entry::Vacant(vacant) = self.sessions.entry(candidate.file) {
            let env_words = env_words(self.index, candidate.file)?;
            let title = first_prompt(file.agent, &file.path, info.body_offset, &env_words, 60);
            vacant.insert((title.unwrap_or_default(), env_words));
        }
        let Some(own) = self.passage(candidate.file, doc)? else { return Ok(None) };
        let own_width =
            if own.kind.is_result() && !sequel.is_empty() { width.min(RESULT_CHARS) } else { width };
        let mut excerpt = self.excerpter.cut(&own.text, own_width.saturating_sub(2));
        let (title, env_words) = self.sessions[&candidate.file].clone();
        if excerpt.matches.is_empty() && needs_match(&env_words) {
            return Ok(None);
        }
        self.shown.insert(doc);
        self.append_sequel(&mut excerpt, candidate.file, &own, sequel, width)?;
        let address = EntryAddress { session_id: info.id.clone(), entry_id: own.entry_id };
        let characters = |bytes: usize| excerpt.text[..bytes].chars().count();
        Ok(Some(HistoryHit {
            uri: address.to_string(),
            score,
            highlights: excerpt.matches.iter().map(|at| [at.start, at.end].map(characters)).collect(),
            text: excerpt.text,
            agent: file.agent,
            resume: file.agent.resume_command(&info.id, &file.path, info.cwd.as_deref()),
            session_id: address.session_id,
            entry_id: address.entry_id,
            timestamp: own.time.or_else(|| info.started.clone()),
            role: own.role,
            title,
            cwd: info.cwd.clone(),
            file: file.path.clone(),
            env_words,
        }))
    }

    fn append_sequel(
        &mut self,
        excerpt: &mut Excerpt,
        file: usize,
        own: &ReadPassage,
        sequel: &[(SegmentId, u32)],
        width: usize,
    ) -> Result<(), Damaged> {
        let (mut role, mut entry_id) = (own.role, own.entry_id.clone());
        for &doc in sequel {
            let room = width.saturating_sub(excerpt.text.chars().count());
            if room < LEAST_ROOM {
                break;
            } else if self.shown.contains(&doc) {
                continue;
            }
            let Some(next) = self.passage(file, doc)? else { continue };
            let joint = match () {
                () if next.entry_id == entry_id => " ".into(),
                () if next.role == role => " → ".into(),
                () => format!(" → {}: ", next.role),
            };
            let start = shared::text::one_line(&next.text, room - joint.chars().count());
            if !start.ends_with('…') {
                self.shown.insert(doc);
            }
            excerpt.append(&joint, &self.excerpter.cut(&start, room));
            (role, entry_id) = (next.role, next.entry_id);
        }
        Ok(())
    }

    /// `None` if it is not admitted.
    fn passage(&self, file: usize, doc: (SegmentId, u32)) -> Result<Option<ReadPassage>, Damaged> {
        let StoredPassage { searchable, passage, entry_id, time } = read_passage(self.index, file, doc)?;
        let masked = |part| self.sessions[&file].1.mask_part(&searchable.text, part);
        let around = forgettable_parts(&searchable.text).skip_while(|part| part.end <= passage.bytes.start);
        let around: Vec<_> = around.take_while(|part| part.start < passage.bytes.end).map(masked).collect();
        let is_admitted = (self.admit)(file, &entry_id, &around)?;
        let (kind, role) = (passage.kind, searchable.role);
        Ok(is_admitted.then(|| ReadPassage { text: masked(passage.bytes), kind, role, entry_id, time }))
    }
}

pub fn env_words(index: &HistoryIndex, file: usize) -> Result<EnvWords, Damaged> {
    let IndexedFile { agent, path, info, .. } = &index.files[file];
    let info = info.as_ref().ok_or(Damaged)?;
    let mut words = EnvWords::of_folder(info.cwd.as_deref());
    session::masking::collect_inherited(*agent, path, &info.id, info.parent.as_deref(), &mut words);
    for (segment, doc) in index.labelled_docs(file, segment_writer::env_label())? {
        let (location, line) = read_line(index, file, segment, doc)?;
        let line = lines::decode(&line);
        let entry = index.files[file].agent.entry(&line, location.number.into()).ok_or(Damaged)?;
        let searchable = SearchableText::of(&entry, location.source()).ok_or(Damaged)?;
        words.recognise(&searchable.text);
        words.add(searchable.env_words);
    }
    Ok(words)
}
