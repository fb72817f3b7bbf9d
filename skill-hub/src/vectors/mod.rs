//! How alike each skill is to a query in meaning, by the user's endpoint or else by the installed model.

mod endpoint;
mod endpoint_embedder;
mod model_embedder;

use anyhow::Result;
use embeddings::{Model, Pace, Vector, VectorFile};
use foldhash::{HashMap, HashMapExt, HashSet};
use itertools::Itertools;
use serde::Serialize;

use self::endpoint_embedder::EndpointEmbedder;
use self::model_embedder::ModelEmbedder;
use crate::Hub;
use crate::index::{SkillIndex, SkillRecord};

/// A skill that has no vector: its fingerprint, and one of its documents.
type MissingSkill = (u64, u32);

trait Embedder {
    /// The vector of a search's text, or `None` if it cannot be read. Call it first, without a text if need be.
    fn query(&mut self, text: Option<&str>) -> Result<Option<Vector>>;

    fn file(&self) -> VectorFile;

    /// Whether a search leaves this many missing vectors to a background process, which is then running.
    fn leaves_to_background(&self, missing: usize) -> Result<bool>;

    /// The vectors of one or more of the first `skills`.
    fn skills(&mut self, index: &SkillIndex, skills: &[MissingSkill], pace: Pace) -> Result<Vec<Vector>>;

    /// As [`Model::cosine_offset`]. An endpoint's model has a range of cosines that we do not know.
    fn cosine_offset(&self) -> Option<f32>;
}

fn embedder<'a>(hub: &'a Hub, patient: bool) -> Result<Option<Box<dyn Embedder + 'a>>> {
    Ok(match &hub.settings.embeddings {
        Some(settings) => Some(Box::new(EndpointEmbedder::new(hub, settings, patient)?)),
        None => Model::installed(hub.places)?.map(|model| Box::new(ModelEmbedder { hub, model }) as _),
    })
}

pub struct Similarities {
    /// The cosine between the query and each document, by its number.
    pub cosines: Vec<f32>,
    /// Whether they are on the default model's scale, so that a low one means that a skill is unrelated.
    pub is_calibrated: bool,
}

/// `None` if keywords have to answer alone. A `patient` caller waits for an endpoint to embed every skill.
pub fn similarities(
    hub: &Hub,
    index: &SkillIndex,
    query: &str,
    patient: bool,
) -> Result<Option<Similarities>> {
    let Some(mut embedder) = embedder(hub, patient)? else { return Ok(None) };
    let Some(query) = embedder.query(Some(query))? else { return Ok(None) };
    let mut cosines = HashMap::with_capacity(index.search.count());
    embedder.file().scan(|fingerprint, vector| _ = cosines.insert(fingerprint, query.cosine(vector)));
    let missing = missing(index, |fingerprint| cosines.contains_key(&fingerprint));
    if embedder.leaves_to_background(missing.len())? {
        return Ok(None);
    }
    let add = |fingerprint, vector: &Vector| _ = cosines.insert(fingerprint, query.cosine(vector));
    fill(hub, index, &mut *embedder, &missing, Pace::Search, add)?;
    let offset = embedder.cosine_offset();
    let cosine = |key| cosines.get(key).map_or(0.0, |cosine| cosine - offset.unwrap_or(0.0));
    let cosines = index.search.rows().iter().map(|row| cosine(&row.key)).collect();
    Ok(Some(Similarities { cosines, is_calibrated: offset.is_some() }))
}

/// Embeds every skill that has no vector, however long that takes.
fn complete(hub: &Hub, index: &SkillIndex, pace: Pace) -> Result<()> {
    let Some(mut embedder) = embedder(hub, true)? else { return Ok(()) };
    embedder.query(None)?;
    let stored = keys(Some(embedder.file()));
    let missing = missing(index, |fingerprint| stored.contains(&fingerprint));
    fill(hub, index, &mut *embedder, &missing, pace, |_, _| {})
}

fn keys(file: Option<VectorFile>) -> HashSet<u64> {
    let mut keys = HashSet::default();
    if let Some(file) = file {
        file.scan(|fingerprint, _| _ = keys.insert(fingerprint));
    }
    keys
}

fn missing(index: &SkillIndex, has_vector: impl Fn(u64) -> bool) -> Vec<MissingSkill> {
    let skills = index.search.docs().map(|doc| (index.fingerprint(doc), doc));
    skills.filter(|skill| !has_vector(skill.0)).unique_by(|skill| skill.0).collect()
}

fn fill(
    hub: &Hub,
    index: &SkillIndex,
    embedder: &mut dyn Embedder,
    missing: &[MissingSkill],
    pace: Pace,
    each: impl FnMut(u64, &Vector),
) -> Result<()> {
    if missing.is_empty() {
        return Ok(());
    }
    let report =
        |left: usize| hub.observer.progress("Embedding", (missing.len() - left) as u64, missing.len() as u64);
    let file = embedder.file();
    let embed = |left: &[MissingSkill]| {
        report(left.len());
        embedder.skills(index, left, pace)
    };
    file.fill(missing, pace, embed, each)?;
    report(0);
    Ok(())
}

/// What a skill says of itself.
fn summary(SkillRecord { name, description, keywords, .. }: &SkillRecord) -> String {
    format!("{}: {description} {}", name.replace(['-', '_'], " "), keywords.join(", ")).trim_end().into()
}

#[derive(Debug, Serialize)]
pub struct Coverage {
    pub model: String,
    /// The endpoint's address, or `None` for the installed model.
    pub url: Option<String>,
    pub cached: usize,
    pub needed: usize,
}

/// How many skills have their vectors, if there is a model to make them.
pub fn coverage(hub: &Hub, index: &SkillIndex) -> Option<Coverage> {
    let (model, url, file) = if let Some(settings) = &hub.settings.embeddings {
        let file = endpoint_embedder::newest_file(hub, settings);
        (settings.model.clone(), Some(endpoint::shown_url(settings)), file)
    } else {
        let embedder = ModelEmbedder { hub, model: Model::installed(hub.places).ok()?? };
        (embedder.model.name().into(), None, Some(embedder.file()))
    };
    let (stored, needed) = (keys(file), missing(index, |_| false).len());
    Some(Coverage { model, url, cached: needed - missing(index, |key| stored.contains(&key)).len(), needed })
}
