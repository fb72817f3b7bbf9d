//! The vectors of what the user and the assistant said in past sessions, and which passages are near a query.
//!
//! Each session has a file of them. Tool calls, their output and thinking are found by keywords alone.

use std::collections::HashMap;
use std::path::Path;
use std::sync::atomic::Ordering;

use anyhow::Result;
use embeddings::{Model, Pace, Vector, VectorFile};
use itertools::Itertools;
use shared::Observer;
use shared::search::{Damaged, SegmentId};
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use super::catalog::IndexedFile;
use super::hit_reader::{env_words, read_passage};
use super::index::{self, HistoryIndex, IndexingBudget, OpenedIndex};
use super::scope::SearchScope;
use super::segment_writer::PassageFlags;
use crate::config::Env;
use crate::meaning::{self, Meaning};

const PREFIX: &str = "session-";
/// At most this many passages count as near, and none whose cosine is below the next constant.
const NEAREST: usize = 100;
const LEAST_COSINE: f32 = 0.3;

/// For some files, the positions of their near passages, and how far each is above the least that counts.
pub type NearPassages = HashMap<usize, Vec<(usize, f32)>>;

struct SpokenPassage {
    /// Its place among all the passages of its file.
    position: usize,
    doc: (SegmentId, u32),
}

fn file_name(session: &Path) -> String {
    format!("{PREFIX}{:016x}", xxh3_64(session.as_os_str().as_encoded_bytes()))
}

/// The key of an empty vector that says that a session had all of its vectors when this much of it was indexed.
fn complete_key(file: &IndexedFile) -> u64 {
    xxh3_64_with_seed(
        &file.stamp.modified.to_le_bytes(),
        file.chunks.iter().map(|chunk| chunk.bytes.end - chunk.bytes.start).sum(),
    )
}

/// The prompts and replies of a file. A key hashes the entry's text and time, and the passage's number in it.
fn spoken_passages(index: &HistoryIndex, file: usize) -> Result<Vec<(u64, SpokenPassage)>, Damaged> {
    let (mut spoken, mut position) = (Vec::new(), 0);
    for chunk in &index.files[file].chunks {
        let (segment, docs) =
            (&index.segments[&chunk.segment], chunk.docs.start as usize..chunk.docs.end as usize);
        let (rows, flags) = (segment.read_rows(docs.clone())?, segment.doc_values::<PassageFlags>(docs)?);
        let mut number = 0;
        for (at, doc) in chunk.docs.clone().enumerate() {
            number = if at > 0 && rows[at - 1].key == rows[at].key { number + 1 } else { 0 };
            if flags[at].kind().is_conversation() {
                let key = xxh3_64_with_seed(&rows[at].key.to_le_bytes(), number);
                spoken.push((key, SpokenPassage { position: position + at, doc: (chunk.segment, doc) }));
            }
        }
        position += chunk.docs.len();
    }
    Ok(spoken)
}

/// The passages nearest to `meaning` among those that have vectors. The others get theirs in the background.
pub fn near_passages(
    index: &HistoryIndex,
    meaning: &Meaning,
    scope: SearchScope,
) -> Result<NearPassages, Damaged> {
    let (cache, mut near, mut complete) = (meaning::cache(&meaning.env.places), Vec::new(), 0);
    for (number, file) in index.files.iter().enumerate() {
        let (complete_key, mut is_complete) = (complete_key(file), false);
        cache.file(&meaning.model, &file_name(&file.path)).scan(|key, vector| {
            is_complete |= key == complete_key;
            near.extend(Some((number, key, meaning.cosine(vector))).filter(|it| it.2 > LEAST_COSINE));
        });
        complete += usize::from(is_complete);
    }
    if complete < index.files.len() {
        meaning.is_partial.store(true, Ordering::Relaxed);
        meaning::start_embedding(meaning.env, scope);
    }
    let near = near.into_iter().k_largest_by(NEAREST, |a, b| a.2.total_cmp(&b.2)).collect_vec();
    let least = near.get(NEAREST - 1).map_or(LEAST_COSINE, |last| last.2);
    let by_file = near.into_iter().map(|(file, key, cosine)| (file, (key, cosine - least))).into_group_map();
    let place = |(file, margins): (usize, Vec<(u64, f32)>)| {
        let margins: HashMap<u64, f32> = margins.into_iter().collect();
        let spoken = spoken_passages(index, file)?.into_iter();
        Ok((
            file,
            spoken.filter_map(|(key, passage)| Some((passage.position, *margins.get(&key)?))).collect(),
        ))
    };
    by_file.into_iter().map(place).collect()
}

/// Makes the missing vectors, of the newest sessions first, and returns how many sessions have all of theirs.
pub fn embed_missing(
    opening @ (env, scope, _): (&Env, SearchScope, IndexingBudget),
    model: &Model,
    pace: Pace,
    observer: &dyn Observer,
) -> Result<usize> {
    let cache = meaning::cache(&env.places);
    cache.remove_others(PREFIX, index::searchable_files(env, scope).iter().map(|path| file_name(path)));
    let embed_all = |index: &HistoryIndex| {
        let total = index.files.len();
        for (done, file) in (1..).zip((0..total).rev()) {
            embed_file(index, file, &cache.file(model, &file_name(&index.files[file].path)), model, pace)?;
            observer.progress("Embedding sessions", done, total as u64);
        }
        anyhow::Ok(total)
    };
    // Only a damaged index is a reason to open it again, and any other error is passed on.
    OpenedIndex::default().with(opening, observer, |index| match embed_all(index) {
        Err(error) if error.is::<Damaged>() => Err(Damaged),
        result => Ok(result),
    })?
}

fn embed_file(
    index: &HistoryIndex,
    file: usize,
    vectors: &VectorFile,
    model: &Model,
    pace: Pace,
) -> Result<()> {
    let (complete_key, mut missing) = (complete_key(&index.files[file]), spoken_passages(index, file)?);
    let wanted: foldhash::HashSet<u64> = missing.iter().map(|it| it.0).chain([complete_key]).collect();
    let mut stored = vectors.retain(pace, |key| wanted.contains(&key))?;
    missing.retain(|it| stored.insert(it.0));
    if !missing.is_empty() {
        // A vector tells much of its text, so it is made of the text as a hit would show it.
        let env_words = env_words(index, file)?;
        let text = |(_, passage): &(u64, SpokenPassage)| {
            read_passage(index, file, passage.doc)
                .map(|it| env_words.mask_part(&it.searchable.text, it.passage.bytes))
        };
        let embed = |left: &[_]| {
            model.embed_all(
                &left.iter().take(Model::batch_size(pace)).map(text).collect::<Result<Vec<_>, _>>()?,
                pace,
            )
        };
        vectors.fill(&missing, pace, embed, |_, _| {})?;
    }
    if stored.contains(&complete_key) {
        Ok(())
    } else {
        vectors.append(&[(complete_key, Vector::new(&[0.0; Model::DIMENSIONS]))], pace)
    }
}
