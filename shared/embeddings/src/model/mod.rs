//! The installed model, which turns texts into vectors.
//!
//! A search is a new process, so nothing is loaded ahead: a batch of texts reads the vectors of its own tokens, and
//! then one layer at a time. Every block is checked as it is read, so a damaged file never gives a wrong vector.

mod convert;
mod layer;
mod tokenizer;

use std::path::PathBuf;

use foldhash::HashMap;
use itertools::Itertools;
use shared::search::Damaged;
use shared::search::checksummed_file::ChecksummedFile;
use shared::{Places, Problem};

pub(crate) use self::convert::convert;
use self::layer::{Kernels, Layer, NORM_FLOATS, WIDTH};
use self::tokenizer::Tokenizer;
use crate::catalog::{HubModel, MODELS};
use crate::{Pace, Vector};

/// The version of the model file, which `docs/formats/model.md` describes.
const FORMAT: u64 = 1;
/// The model reads this many tokens of a text, about 90 words.
const MAX_TOKENS: usize = 128;

// The sections of the file.
const NAME: usize = 0;
const VOCABULARY: usize = 1;
const WORDS: usize = 2;
const POSITIONS: usize = 3;
const LAYER_FLOATS: usize = 4;
const LAYER_WEIGHTS: usize = 5;

/// A token's row of [`WORDS`] is a scale, and a byte for each dimension.
const WORD_BYTES: usize = size_of::<f32>() + WIDTH;

/// A thread embeds this many texts at a time. Reading the layers then takes under a tenth of its time.
const BATCH: usize = 32;
const MAX_THREADS: usize = 8;

pub struct Model {
    about: &'static HubModel,
    file: ChecksummedFile,
    tokenizer: Tokenizer,
}

pub(crate) fn path(places: &Places) -> PathBuf {
    places.agent_dir.join("embedding-model").join("model.bin")
}

/// The error is not [`Damaged`], which would have the caller build its index again.
fn damaged(_: Damaged) -> Problem {
    Problem::new("modelDamaged", "the embedding model is damaged or unreadable")
        .hint("`skill-hub model install` or `pi-openviking model install` replaces it")
}

impl Model {
    pub const DIMENSIONS: usize = WIDTH;
    /// A search makes up to this many missing vectors itself, so that what was just added is found by meaning.
    pub const MADE_BY_SEARCH: usize = 16;

    pub fn is_installed(places: &Places) -> bool {
        path(places).exists()
    }

    /// The model that the user has installed, if any.
    pub fn installed(places: &Places) -> Result<Option<Self>, Problem> {
        let open = || {
            let file = ChecksummedFile::open(&path(places), FORMAT)?;
            let name: Vec<u8> = file.all(NAME)?;
            let about = MODELS.into_iter().find(|model| model.name.as_bytes() == name).ok_or(Damaged)?;
            Ok(Self { about, tokenizer: Tokenizer::new(file.all(VOCABULARY)?)?, file })
        };
        Self::is_installed(places).then(open).transpose().map_err(damaged)
    }

    pub fn name(&self) -> &'static str {
        self.about.name
    }

    /// The name, once every block of the file has been checked.
    pub fn verified_name(&self) -> Result<&'static str, Problem> {
        self.file.verify().map(|()| self.name()).map_err(damaged)
    }

    /// Differs between models whose vectors cannot be compared.
    pub(crate) fn id(&self) -> u64 {
        xxhash_rust::xxh3::xxh3_64_with_seed(self.about.revision.as_bytes(), FORMAT)
    }

    pub fn is_multilingual(&self) -> bool {
        self.about.is_multilingual
    }

    /// Whether `text` has letters, mostly of a script that the model knows. The vector of any other text is noise.
    pub fn can_read(&self, text: &str) -> bool {
        let letters = shared::text::head(text, 1000).chars().filter(|c| c.is_alphabetic());
        // Going by bytes, a Chinese character counts as three Latin letters.
        let (latin, other) = letters.fold((0, 0), |(latin, other), c| {
            if c < '\u{250}' || self.is_multilingual() {
                (latin + 1, other)
            } else {
                (latin, other + c.len_utf8())
            }
        });
        latin > 2 * other
    }

    /// What to subtract from a cosine to get the default model's, for which the thresholds of both tools were chosen.
    pub fn cosine_offset(&self) -> f32 {
        self.about.cosine_offset
    }

    pub fn embed(&self, text: &str) -> Result<Vector, Problem> {
        Ok(self.embed_batch(&[text]).map_err(damaged)?.remove(0))
    }

    /// How many texts [`Self::embed_all`] should be given at a time.
    pub fn batch_size(pace: Pace) -> usize {
        BATCH * threads(pace)
    }

    /// A vector for each text, which does not depend on the other texts. One that it cannot read gets zeroes.
    pub fn embed_all(&self, texts: &[String], pace: Pace) -> anyhow::Result<Vec<Vector>> {
        let readable = texts.iter().filter(|text| self.can_read(text)).collect_vec();
        let shares = readable.chunks(readable.len().div_ceil(threads(pace)).max(1));
        let batches: Vec<_> = shared::threads::each(shares, |texts| self.embed_batch(texts))
            .into_iter()
            .try_collect()
            .map_err(damaged)?;
        let mut vectors = batches.into_iter().flatten();
        let vector = |text: &String| self.can_read(text).then(|| vectors.next()).flatten();
        Ok(texts
            .iter()
            .map(vector)
            .map(|vector| vector.unwrap_or_else(|| Vector::new(&[0.0; WIDTH])))
            .collect())
    }

    fn embed_batch(&self, texts: &[impl AsRef<str>]) -> Result<Vec<Vector>, Damaged> {
        let tokens = texts.iter().map(|text| self.tokenizer.tokens(text.as_ref(), MAX_TOKENS)).collect_vec();
        // The kernels spread over the current pool. A text is too small to gain by that, so they get one thread.
        let pool = rayon::ThreadPoolBuilder::new().num_threads(1).build().expect("a thread can be started");
        pool.install(|| {
            let (kernels, mut states) = (Kernels::default(), self.first_states(&tokens)?);
            let (mut weights, mut floats) = (vec![0; layer::WEIGHTS], vec![0.0; layer::FLOATS]);
            for at in 0..self.file.count::<f32>(LAYER_FLOATS) / layer::FLOATS {
                self.file.read_into(LAYER_WEIGHTS, at * layer::WEIGHTS, &mut weights)?;
                self.file.read_into(LAYER_FLOATS, at * layer::FLOATS, &mut floats)?;
                let layer = Layer::new(&kernels, &weights, &floats, tokens.len());
                for text in &mut states {
                    layer.apply(text);
                }
            }
            Ok(states.iter().map(|text| mean(text)).collect())
        })
    }

    /// For each text, the vectors of its tokens in their positions.
    fn first_states(&self, texts: &[Vec<u32>]) -> Result<Vec<Vec<f32>>, Damaged> {
        let longest = texts.iter().map(Vec::len).max().unwrap_or(0);
        let floats: Vec<f32> = self.file.read(POSITIONS, 0..NORM_FLOATS + longest * WIDTH)?;
        let (norm, positions) = floats.split_at(NORM_FLOATS);
        let read = |&id: &u32| {
            let start = id as usize * WORD_BYTES;
            self.file.read::<u8>(WORDS, start..start + WORD_BYTES).map(|row| (id, row))
        };
        let rows: HashMap<u32, Vec<u8>> = texts.iter().flatten().unique().map(read).try_collect()?;
        let word = |id: &u32| {
            let (scale, values) = rows[id].split_at(size_of::<f32>());
            let scale: f32 = bytemuck::pod_read_unaligned(scale);
            values.iter().map(move |value| f32::from(value.cast_signed()) * scale)
        };
        let states = |tokens: &Vec<u32>| {
            let mut states = tokens.iter().flat_map(word).collect_vec();
            layer::add_and_normalize(&mut states, positions, norm);
            states
        };
        Ok(texts.iter().map(states).collect())
    }
}

fn threads(pace: Pace) -> usize {
    if pace == Pace::Background {
        1
    } else {
        std::thread::available_parallelism().map_or(1, usize::from).min(MAX_THREADS)
    }
}

fn mean(states: &[f32]) -> Vector {
    let mut sum = [0.0; WIDTH];
    for token in states.chunks(WIDTH) {
        sum.iter_mut().zip(token).for_each(|(sum, value)| *sum += value);
    }
    Vector::new(&sum)
}
