//! Optional search by meaning: how alike each skill is to a query, by an embedding model.

mod endpoint;
mod vector_cache;

use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use foldhash::{HashMap, HashMapExt, HashSet};
use itertools::Itertools;
use serde::Serialize;
use shared::provider_error::ErrorCause::{Busy, RateLimit, TooLong};
use shared::{Problem, text};
use xxhash_rust::xxh3::xxh3_64;

use self::endpoint::{EmbeddingEndpoint, EmbeddingFailure};
use self::vector_cache::{Vector, VectorFile};
use crate::Hub;
use crate::index::{SkillIndex, SkillRecord};
use crate::settings::EmbeddingSettings;

/// Several providers take no more texts in one request. For one that takes fewer, the batch is halved.
const LARGEST_BATCH: usize = 32;
const TEXT_LIMIT: usize = 1500;
/// A text that every working endpoint takes.
const NEUTRAL: &str = "skill";
const BATCH_DEADLINE: Duration = Duration::from_mins(2);
const BUSY_RETRIES: u32 = 5;
/// Most limits are counted by the minute, so the pauses before the last retry add up to more than a minute.
const RATE_LIMIT_RETRIES: u32 = 8;
/// An endpoint that asks for a longer wait is left for a later `reindex`.
const LONGEST_PAUSE: Duration = Duration::from_mins(5);
/// How long a search goes on embedding new skills, if its caller cannot wait for all of them.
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

pub fn coverage(hub: &Hub, index: &SkillIndex) -> Option<Coverage> {
    let settings = hub.settings.embeddings.as_ref()?;
    let mut missing: HashSet<u64> = index.search.docs().map(|doc| index.fingerprint(doc)).collect();
    let needed = missing.len();
    if let Some(file) = VectorFile::newest(&dir(hub, settings)) {
        file.scan(|fingerprint, _| _ = missing.remove(&fingerprint));
    }
    let (model, cached) = (settings.model.clone(), needed - missing.len());
    Some(Coverage { model, url: shown_url(settings), cached, needed })
}

/// Embeds every skill that has no vector, however long that takes.
pub fn complete(hub: &Hub, index: &SkillIndex) -> Result<()> {
    let Some(settings) = &hub.settings.embeddings else { return Ok(()) };
    EmbeddingJob::new(hub, settings, None)?.run(index, NEUTRAL, None).map(drop)
}

/// The cosine between `query` and each live document, by document number. Skills without a vector
/// are embedded first: all of them if the caller is `patient`, or else as many as [`SEARCH_BUDGET`] allows.
pub fn similarities(
    hub: &Hub,
    settings: &EmbeddingSettings,
    index: &SkillIndex,
    query: &str,
    patient: bool,
) -> Result<Vec<f32>> {
    let stop_at = (!patient).then(|| Instant::now() + SEARCH_BUDGET);
    EmbeddingJob::new(hub, settings, stop_at)?.run(index, query, Some(settings.timeout))
}

fn backoff(attempt: u32) -> Duration {
    Duration::from_millis(500 << attempt).min(Duration::from_mins(1))
}

struct EmbeddingJob<'a> {
    hub: &'a Hub<'a>,
    settings: &'a EmbeddingSettings,
    endpoint: EmbeddingEndpoint<'a>,
    /// When to stop embedding skills, if the caller cannot wait for all of them.
    stop_at: Option<Instant>,
    batch_size: usize,
}

impl<'a> EmbeddingJob<'a> {
    fn new(hub: &'a Hub, settings: &'a EmbeddingSettings, stop_at: Option<Instant>) -> Result<Self> {
        let endpoint = EmbeddingEndpoint::new(settings, hub.places)?;
        Ok(Self { hub, settings, endpoint, stop_at, batch_size: LARGEST_BATCH })
    }

    fn run(&mut self, index: &SkillIndex, query: &str, timeout: Option<Duration>) -> Result<Vec<f32>> {
        let query = self.request(vec![text::head(query, TEXT_LIMIT)], None, timeout)?.remove(0);
        let file = VectorFile::new(&dir(self.hub, self.settings), query.dimensions());
        let mut cosines = HashMap::with_capacity(index.search.count());
        file.scan(|fingerprint, vector| _ = cosines.insert(fingerprint, query.cosine(vector)));

        let skills = index.search.docs().map(|doc| (index.fingerprint(doc), doc));
        let missing = skills.filter(|(fingerprint, _)| !cosines.contains_key(fingerprint));
        let missing = missing.sorted_unstable().dedup_by(|a, b| a.0 == b.0).collect_vec();
        let mut done = 0;
        while done < missing.len() {
            self.hub.observer.progress("Embedding", done as u64, missing.len() as u64);
            if self.stop_at.is_some_and(|stop_at| Instant::now() > stop_at) {
                let left = text::count(missing.len() - done, "skill");
                let problem = Problem::new("embeddings", format!("{left} still to embed"));
                return Err(problem.hint("`skill-hub reindex` finishes that, or later searches will").into());
            }
            let batch = &missing[done..missing.len().min(done + self.batch_size)];
            let texts: Vec<String> =
                batch.iter().map(|&(_, doc)| index.read(doc).map(text_of)).try_collect()?;
            let timeout = self.stop_at.map(|_| self.settings.timeout * 2);
            let vectors = self.request(texts.iter().map(String::as_str).collect(), Some(NEUTRAL), timeout)?;
            let is_uniform = vectors.iter().all(|vector| vector.dimensions() == query.dimensions());
            ensure!(is_uniform, self.endpoint.problem("its vectors differ in length"));
            let vectors: Vec<_> = batch.iter().map(|(fingerprint, _)| *fingerprint).zip(vectors).collect();
            cosines.extend(vectors.iter().map(|(fingerprint, vector)| (*fingerprint, query.cosine(vector))));
            // A cache that cannot be written does not change the answer, so the error is ignored.
            let _ = file.append(&vectors);
            done += vectors.len();
        }
        if done > 0 {
            self.hub.observer.progress("Embedding", done as u64, done as u64);
        }
        let rows = index.search.rows().iter();
        Ok(rows.map(|row| cosines.get(&row.key).copied().unwrap_or_default()).collect())
    }

    /// Vectors for one or more of the first `texts`. A refused batch is halved, to find the endpoint's limit.
    /// A text that is refused for its content is replaced by `substitute`, or it would block all later ones.
    /// A `timeout` means that a search is waiting, so a busy endpoint is not retried.
    fn request(
        &mut self,
        mut texts: Vec<&str>,
        mut substitute: Option<&'static str>,
        timeout: Option<Duration>,
    ) -> Result<Vec<Vector>, Problem> {
        let (mut attempt, mut was_one_text) = (0, false);
        loop {
            let result = self.endpoint.embed(&texts, timeout.unwrap_or(BATCH_DEADLINE));
            let EmbeddingFailure { why, cause, wait } = match result {
                Ok(vectors) => {
                    // If the refusal was about one text's content, the batch size was not at fault, so it is
                    // restored.
                    self.batch_size = if was_one_text { LARGEST_BATCH } else { self.batch_size };
                    return Ok(vectors);
                }
                Err(failure) => failure,
            };
            match (cause, wait) {
                (TooLong, _) if texts.len() > 1 => {
                    texts.truncate(texts.len() / 2);
                    self.batch_size = texts.len();
                }
                (TooLong, _) if texts[0].len() > 200 => {
                    texts[0] = text::head(texts[0], texts[0].chars().count() / 2);
                    was_one_text = true;
                }
                (TooLong, _) if substitute.is_some() => {
                    texts = Vec::from_iter(substitute.take());
                    was_one_text = true;
                }
                (Busy | RateLimit, Some(wait)) if wait > LONGEST_PAUSE => {
                    let why = format!("{why}; it asks for a wait of {} s", wait.as_secs());
                    return Err(self.endpoint.problem(&why));
                }
                (Busy, _) if timeout.is_none() && attempt < BUSY_RETRIES => {
                    std::thread::sleep(wait.unwrap_or(backoff(attempt)));
                    attempt += 1;
                }
                (RateLimit, _) if timeout.is_none() && attempt < RATE_LIMIT_RETRIES => {
                    // The pause is never shorter than our own backoff, or an endpoint that keeps asking for
                    // short waits would use up the retries.
                    let pause = backoff(attempt).max(wait.unwrap_or_default());
                    if pause >= Duration::from_secs(5) {
                        let message = format!("Waiting {} s for the endpoint's rate limit", pause.as_secs());
                        self.hub.observer.info(&message);
                    }
                    std::thread::sleep(pause);
                    attempt += 1;
                    // The last retry sends a smaller batch, since this one alone may exceed the limit for a
                    // minute.
                    if attempt == RATE_LIMIT_RETRIES {
                        texts.truncate(texts.len().div_ceil(4));
                        self.batch_size = texts.len();
                    }
                }
                _ => return Err(self.endpoint.problem(&why)),
            }
        }
    }
}

fn text_of(SkillRecord { name, description, keywords, .. }: SkillRecord) -> String {
    let text = format!("{}: {description} {}", name.replace(['-', '_'], " "), keywords.join(", "));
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
