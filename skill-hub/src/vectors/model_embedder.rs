//! Skills' vectors from the installed model. More than a few are made in the background.

use std::ffi::OsStr;

use anyhow::{Context, Result};
use embeddings::{Model, ModelStatus, Pace, Vector, VectorCache, VectorFile};
use itertools::Itertools;
use shared::text;

use super::{Embedder, MissingSkill, summary};
use crate::Hub;
use crate::index::SkillIndex;
use crate::search::in_english;
use crate::settings::FoldersOrigin;

pub struct ModelEmbedder<'a> {
    pub hub: &'a Hub<'a>,
    pub model: Model,
}

impl Hub<'_> {
    fn vector_cache(&self) -> VectorCache {
        VectorCache::new(self.places, "skill-hub")
    }

    fn uses_installed_model(&self) -> bool {
        self.settings.embeddings.is_none() && Model::is_installed(self.places)
    }

    /// Starts a process that runs [`Self::embed_in_background`], if the installed model is in use.
    pub fn start_embedding(&self) -> Result<()> {
        let named =
            self.settings.folders.iter().filter(|_| self.settings.folders_origin == FoldersOrigin::Flag);
        let libraries = named.flat_map(|folder| [OsStr::new("--library"), folder.as_os_str()]);
        let arguments = [OsStr::new("embed")].into_iter().chain(libraries);
        if self.uses_installed_model() {
            self.vector_cache().start_job(self.places, |command| command.args(arguments))
        } else {
            Ok(())
        }
    }

    /// Makes the missing vectors at low priority. It never calls an endpoint, which may cost money.
    pub fn embed_in_background(&self) -> Result<()> {
        let job = || self.with_index(|index| super::complete(self, index, Pace::Background));
        if self.uses_installed_model() { self.vector_cache().run_job(Pace::Background, job) } else { Ok(()) }
    }

    /// Makes the missing vectors, however long that takes.
    pub(crate) fn embed_now(&self, index: &SkillIndex) -> Result<()> {
        if let Some(problem) =
            self.uses_installed_model().then(|| ModelStatus::check(self.places).problem).flatten()
        {
            return Err(problem.into());
        }
        let job = || super::complete(self, index, Pace::Reindex);
        if self.uses_installed_model() { self.vector_cache().run_job(Pace::Reindex, job) } else { job() }
    }
}

impl ModelEmbedder<'_> {
    /// The English model is given Chinese in the glossary's English.
    fn readable(&self, text: &str) -> String {
        let text = text::head(text, 2000);
        if self.model.is_multilingual() { text.into() } else { in_english(text) }
    }
}

impl Embedder for ModelEmbedder<'_> {
    fn query(&mut self, text: Option<&str>) -> Result<Option<Vector>> {
        let text = text.map(|text| self.readable(text)).filter(|text| self.model.can_read(text));
        Ok(text.map(|text| self.model.embed(&text)).transpose()?)
    }

    fn file(&self) -> VectorFile {
        self.hub.vector_cache().file(&self.model, "skills")
    }

    fn leaves_to_background(&self, missing: usize) -> Result<bool> {
        if missing <= Model::MADE_BY_SEARCH {
            return Ok(false);
        }
        if !self.hub.vector_cache().is_busy().context("vectors cannot be stored")? {
            // The job could tell nobody that a part of the model is damaged.
            self.model.verified_name()?;
            self.hub.start_embedding()?;
        }
        let skills = text::count(missing, "skill");
        self.hub
            .observer
            .info(&format!("Searched by keywords alone, while the model reads {skills} in the background."));
        Ok(true)
    }

    fn skills(&mut self, index: &SkillIndex, skills: &[MissingSkill], pace: Pace) -> Result<Vec<Vector>> {
        let batch = skills.iter().take(Model::batch_size(pace));
        let texts: Vec<_> =
            batch.map(|it| index.read(it.1).map(|it| self.readable(&summary(&it)))).try_collect()?;
        self.model.embed_all(&texts, pace)
    }

    fn cosine_offset(&self) -> Option<f32> {
        Some(self.model.cosine_offset())
    }
}
