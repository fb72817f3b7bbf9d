//! Optional search by meaning: how alike each skill is to a query, by an embedding model.

mod endpoint;
mod vector_cache;

use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::Result;
use foldhash::HashMap;
use serde::Serialize;
use shared::{Problem, text};
use xxhash_rust::xxh3::xxh3_64;

use self::endpoint::{EmbeddingEndpoint, EmbeddingFailure};
use self::vector_cache::{Vector, VectorFile};
use crate::Hub;
use crate::index::{SkillCatalog, SkillRecord};
use crate::settings::EmbeddingSettings;

/// Several providers take no more texts in one request. One that takes fewer gets halves.
const BATCH: usize = 32;
const TEXT_LIMIT: usize = 1500;
/// A text that every working endpoint takes.
const NEUTRAL: &str = "skill";
const BATCH_DEADLINE: Duration = Duration::from_mins(2);
const BUSY_RETRIES: u32 = 5;
/// Their pauses add up to more than a minute even without the last, since most limits are by the minute.
const RATE_LIMIT_RETRIES: u32 = 8;
/// An endpoint that asks for a longer wait is left for a later `reindex`.
const LONGEST_PAUSE: Duration = Duration::from_mins(5);
/// How long a search that nobody watches goes on embedding new skills.
const SEARCH_BUDGET: Duration = Duration::from_secs(15);

#[derive(Debug, Serialize)]
pub struct Coverage {
    pub model: String,
    pub url: String,
    pub cached: usize,
    pub needed: usize,
}

/// The endpoint's address without anything that could be a secret.
fn shown_url(settings: &EmbeddingSettings) -> String {
    settings.url.origin().ascii_serialization() + settings.url.path()
}

fn dir(hub: &Hub, settings: &EmbeddingSettings) -> PathBuf {
    let id = xxh3_64(format!("{} {}", shown_url(settings), settings.model).as_bytes());
    hub.cache_dir().join("vectors").join(format!("{id:016x}"))
}

/// One document for each fingerprint.
fn distinct(catalog: &SkillCatalog) -> HashMap<u64, u32> {
    catalog.index.docs().map(|doc| (catalog.fingerprint(doc), doc)).collect()
}

pub fn coverage(hub: &Hub, catalog: &SkillCatalog) -> Option<Coverage> {
    let settings = hub.settings.embeddings.as_ref()?;
    let mut missing = distinct(catalog);
    let needed = missing.len();
    if let Some(file) = VectorFile::newest(&dir(hub, settings)) {
        file.scan(|fingerprint, _| _ = missing.remove(&fingerprint));
    }
    Some(Coverage {
        model: settings.model.clone(),
        url: shown_url(settings),
        cached: needed - missing.len(),
        needed,
    })
}

/// Embeds every skill that has no vector, however long that takes.
pub fn complete(hub: &Hub, catalog: &SkillCatalog) -> Result<()> {
    let Some(settings) = &hub.settings.embeddings else { return Ok(()) };
    EmbeddingJob::new(hub, settings, None)?.similarities(catalog, NEUTRAL, (BATCH_DEADLINE, true)).map(drop)
}

/// The cosine between `query` and each live document, by document number. Skills without a vector
/// are embedded first: to the end if the caller is `patient`, else for a short while.
pub fn similarities(
    hub: &Hub,
    settings: &EmbeddingSettings,
    catalog: &SkillCatalog,
    query: &str,
    patient: bool,
) -> Result<Vec<f32>> {
    EmbeddingJob::new(hub, settings, (!patient).then(|| Instant::now() + SEARCH_BUDGET))?.similarities(
        catalog,
        query,
        (settings.timeout, false),
    )
}

/// How long one request may take, and whether it is tried again.
type RequestPolicy = (Duration, bool);

fn backoff(attempt: u32) -> Duration {
    Duration::from_millis(500 << attempt).min(Duration::from_mins(1))
}

struct EmbeddingJob<'a> {
    hub: &'a Hub<'a>,
    settings: &'a EmbeddingSettings,
    endpoint: EmbeddingEndpoint<'a>,
    until: Option<Instant>,
    batch: usize,
}

impl<'a> EmbeddingJob<'a> {
    fn new(hub: &'a Hub, settings: &'a EmbeddingSettings, until: Option<Instant>) -> Result<Self> {
        Ok(Self {
            hub,
            settings,
            endpoint: EmbeddingEndpoint::new(settings, hub.places)?,
            until,
            batch: BATCH,
        })
    }

    fn similarities(
        &mut self,
        catalog: &SkillCatalog,
        query: &str,
        patience: RequestPolicy,
    ) -> Result<Vec<f32>> {
        let query = self.request(&[text::head(query, TEXT_LIMIT)], None, patience)?.remove(0);
        let file = VectorFile::new(&dir(self.hub, self.settings), query.dimensions());
        let mut cosines =
            HashMap::with_capacity_and_hasher(catalog.index.count(), foldhash::fast::RandomState::default());
        file.scan(|fingerprint, vector| _ = cosines.insert(fingerprint, query.cosine(vector)));

        let mut missing: Vec<(u64, u32)> = catalog
            .index
            .docs()
            .map(|doc| (catalog.fingerprint(doc), doc))
            .filter(|(fingerprint, _)| !cosines.contains_key(fingerprint))
            .collect();
        missing.sort_unstable();
        missing.dedup_by_key(|(fingerprint, _)| *fingerprint);
        let mut done = 0;
        while done < missing.len() {
            self.hub.observer.progress("Embedding", done as u64, missing.len() as u64);
            if self.until.is_some_and(|until| Instant::now() > until) {
                let problem = Problem::new(
                    "embeddings",
                    format!("{} still to embed", text::count(missing.len() - done, "skill")),
                );
                return Err(problem.hint("`skill-hub reindex` finishes that, or later searches will").into());
            }
            let batch = &missing[done..missing.len().min(done + self.batch)];
            let texts =
                batch.iter().map(|&(_, doc)| Ok(text_of(&catalog.read(doc)?))).collect::<Result<Vec<_>>>()?;
            let patience = if self.until.is_some() {
                (self.settings.timeout * 2, false)
            } else {
                (BATCH_DEADLINE, true)
            };
            let vectors =
                self.request(&texts.iter().map(String::as_str).collect::<Vec<_>>(), Some(NEUTRAL), patience)?;
            if vectors.iter().any(|vector| vector.dimensions() != query.dimensions()) {
                return Err(self
                    .endpoint
                    .problem(EmbeddingFailure::Other("its vectors differ in length".into()))
                    .into());
            }
            let vectors: Vec<(u64, Vector)> =
                batch.iter().map(|(fingerprint, _)| *fingerprint).zip(vectors).collect();
            cosines.extend(
                vectors.iter().map(|(fingerprint, vector)| (*fingerprint, query.cosine(&vector.stored()))),
            );
            // Without a cache the answer is the same.
            let _ = file.append(&vectors);
            done += vectors.len();
        }
        if done > 0 {
            self.hub.observer.progress("Embedding", done as u64, done as u64);
        }
        Ok(catalog
            .index
            .rows()
            .iter()
            .map(|row| cosines.get(&row.key).copied().unwrap_or_default())
            .collect())
    }

    /// Vectors for the first of `texts`, at least one: an endpoint's limits are learnt from its refusals.
    /// A text that is refused for what it says is replaced by `stand_in`, or it would hold up all others for ever.
    fn request(
        &mut self,
        texts: &[&str],
        mut stand_in: Option<&'static str>,
        (deadline, retries): RequestPolicy,
    ) -> Result<Vec<Vector>, Problem> {
        let (mut texts, mut attempt) = (texts.to_vec(), 0);
        let mut was_one_text = false;
        loop {
            match self.endpoint.embed(&texts, deadline) {
                Ok(vectors) => {
                    // A refusal over one text says nothing about how many the endpoint takes.
                    self.batch = if was_one_text { BATCH } else { self.batch };
                    return Ok(vectors.iter().map(|vector| Vector::new(vector)).collect());
                }
                Err(EmbeddingFailure::Refused(_)) if texts.len() > 1 => {
                    texts.truncate(texts.len() / 2);
                    self.batch = texts.len();
                }
                Err(EmbeddingFailure::Refused(_)) if texts[0].len() > 200 => {
                    texts[0] = text::head(texts[0], texts[0].chars().count() / 2);
                    was_one_text = true;
                }
                Err(EmbeddingFailure::Refused(_)) if stand_in.is_some() => {
                    texts = Vec::from_iter(stand_in.take());
                    was_one_text = true;
                }
                Err(
                    EmbeddingFailure::Busy(why, Some(wait)) | EmbeddingFailure::RateLimited(why, Some(wait)),
                ) if wait > LONGEST_PAUSE => {
                    let why = format!("{why}; it asks for a wait of {} s", wait.as_secs());
                    return Err(self.endpoint.problem(EmbeddingFailure::Other(why)));
                }
                Err(EmbeddingFailure::Busy(_, wait)) if retries && attempt < BUSY_RETRIES => {
                    std::thread::sleep(wait.unwrap_or(backoff(attempt)));
                    attempt += 1;
                }
                Err(EmbeddingFailure::RateLimited(_, wait)) if retries && attempt < RATE_LIMIT_RETRIES => {
                    // A short wait that is asked for again and again must not use up the retries.
                    let pause = backoff(attempt).max(wait.unwrap_or_default());
                    if pause >= Duration::from_secs(5) {
                        self.hub
                            .observer
                            .note(&format!("Waiting {} s for the endpoint's rate limit", pause.as_secs()));
                    }
                    std::thread::sleep(pause);
                    attempt += 1;
                    // A batch that a whole minute did not let through may exceed the minute's allowance.
                    if attempt == RATE_LIMIT_RETRIES {
                        texts.truncate(texts.len().div_ceil(4));
                        self.batch = texts.len();
                    }
                }
                Err(failure) => return Err(self.endpoint.problem(failure)),
            }
        }
    }
}

fn text_of(record: &SkillRecord) -> String {
    let text = format!(
        "{}: {} {}",
        record.name.replace(['-', '_'], " "),
        record.description,
        record.keywords.join(", ")
    );
    text::head(text.trim_end(), TEXT_LIMIT).into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_per_minute_limit_has_ended_before_the_last_retry() {
        let waited: Duration = (0..RATE_LIMIT_RETRIES - 1).map(backoff).sum();
        assert!(waited > Duration::from_mins(1), "{waited:?}");
    }
}
