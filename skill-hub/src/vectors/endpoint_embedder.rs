//! Skills' vectors from the user's endpoint, in batches that it accepts and at a pace that it allows.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use embeddings::{Pace, Vector, VectorFile};
use itertools::Itertools;
use shared::provider_error::ErrorCause::{Busy, RateLimit, TooLong};
use shared::{Problem, text};
use xxhash_rust::xxh3::xxh3_64;

use super::endpoint::{EmbeddingEndpoint, EmbeddingFailure, shown_url};
use super::{Embedder, MissingSkill, summary};
use crate::Hub;
use crate::index::SkillIndex;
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

fn dir(hub: &Hub, settings: &EmbeddingSettings) -> PathBuf {
    let id = xxh3_64(format!("{} {}", shown_url(settings), settings.model).as_bytes());
    hub.cache_dir().join("vectors").join(format!("{id:016x}"))
}

/// A model that changes its dimensions gets another file.
fn file(hub: &Hub, settings: &EmbeddingSettings, dimensions: usize) -> VectorFile {
    VectorFile::new(dir(hub, settings).join(dimensions.to_string()), dimensions, 0)
}

/// The file that was written last, for a caller that has no vector to tell the dimensions by.
pub fn newest_file(hub: &Hub, settings: &EmbeddingSettings) -> Option<VectorFile> {
    let files = dir(hub, settings).read_dir().ok()?.flatten().filter_map(|file| {
        Some((file.metadata().ok()?.modified().ok()?, file.file_name().to_str()?.parse().ok()?))
    });
    files.max().map(|(_, dimensions)| file(hub, settings, dimensions))
}

fn backoff(attempt: u32) -> Duration {
    Duration::from_millis(500 << attempt).min(Duration::from_mins(1))
}

pub struct EndpointEmbedder<'a> {
    hub: &'a Hub<'a>,
    settings: &'a EmbeddingSettings,
    endpoint: EmbeddingEndpoint<'a>,
    /// When to stop embedding skills, if the caller cannot wait for all of them.
    stop_at: Option<Instant>,
    batch_size: usize,
    /// Those of the query's vector.
    dimensions: usize,
}

impl Embedder for EndpointEmbedder<'_> {
    fn query(&mut self, text: Option<&str>) -> Result<Option<Vector>> {
        let timeout = text.map(|_| self.settings.timeout);
        let vector =
            self.request(vec![text::head(text.unwrap_or(NEUTRAL), TEXT_LIMIT)], None, timeout)?.remove(0);
        self.dimensions = vector.dimensions();
        Ok(Some(vector))
    }

    fn file(&self) -> VectorFile {
        file(self.hub, self.settings, self.dimensions)
    }

    fn leaves_to_background(&self, _missing: usize) -> Result<bool> {
        Ok(false)
    }

    fn skills(&mut self, index: &SkillIndex, skills: &[MissingSkill], _pace: Pace) -> Result<Vec<Vector>> {
        if self.stop_at.is_some_and(|stop_at| Instant::now() > stop_at) {
            let problem =
                Problem::new("embeddings", format!("{} still to embed", text::count(skills.len(), "skill")));
            return Err(problem.hint("`skill-hub reindex` finishes that, or later searches will").into());
        }
        let batch = skills.iter().take(self.batch_size);
        let texts: Vec<String> =
            batch.map(|&(_, doc)| index.read(doc).map(|it| summary(&it))).try_collect()?;
        let texts = texts.iter().map(|text| text::head(text, TEXT_LIMIT)).collect();
        let vectors = self.request(texts, Some(NEUTRAL), self.stop_at.map(|_| self.settings.timeout * 2))?;
        let is_uniform = vectors.iter().all(|vector| vector.dimensions() == self.dimensions);
        ensure!(is_uniform, self.endpoint.problem("its vectors differ in length"));
        Ok(vectors)
    }

    fn cosine_offset(&self) -> Option<f32> {
        None
    }
}

impl<'a> EndpointEmbedder<'a> {
    /// Unless the caller is `patient`, skills are embedded for [`SEARCH_BUDGET`] at most.
    pub fn new(hub: &'a Hub, settings: &'a EmbeddingSettings, patient: bool) -> Result<Self> {
        let (endpoint, stop_at) = (
            EmbeddingEndpoint::new(settings, hub.places)?,
            (!patient).then(|| Instant::now() + SEARCH_BUDGET),
        );
        Ok(Self { hub, settings, endpoint, stop_at, batch_size: LARGEST_BATCH, dimensions: 0 })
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_per_minute_limit_has_ended_before_the_last_retry() {
        let waited: Duration = (0..RATE_LIMIT_RETRIES - 1).map(backoff).sum();
        assert!(waited > Duration::from_mins(1), "{waited:?}");
    }
}
