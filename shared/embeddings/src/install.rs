//! Installing, checking and removing the one model that both tools use.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use serde::Serialize;
use sha2::{Digest, Sha256};
use shared::files::{self, WriteMode};
use shared::http::Url;
use shared::lock::Lock;
use shared::{Observer, Places, Problem};

use crate::catalog::{ENGLISH, HubFile, HubModel, MODELS, PUBLISHER};
use crate::download::download;
use crate::model::{self, Model};
use crate::vector_cache;

pub enum ModelSource<'a> {
    Hub(&'a Url),
    /// A folder with the files as the hub has them.
    Folder(&'a Path),
}

#[derive(Debug, Default, Serialize)]
pub struct ModelStatus {
    /// `None` if there is no model, or it is damaged.
    pub name: Option<&'static str>,
    pub path: PathBuf,
    pub problem: Option<Problem>,
}

impl ModelStatus {
    /// Reads the whole model, since a search notices only the damage in what it reads.
    pub fn check(places: &Places) -> Self {
        let checked =
            Model::installed(places).and_then(|model| model.map(|it| it.verified_name()).transpose());
        Self { name: checked.clone().ok().flatten(), path: model::path(places), problem: checked.err() }
    }

    /// What search by meaning does now, in words that follow "Search by meaning: ".
    pub fn render(&self, tool: &str) -> String {
        match (self.name, &self.problem) {
            (Some(name), _) => name.into(),
            (None, Some(problem)) => format!("off, since {}", problem.with_hint()),
            (None, None) => format!("off; `{tool} model install` turns it on"),
        }
    }
}

/// The model whose files are in `folder`, going by the size of its weights.
pub fn model_in(folder: &Path) -> Result<&'static HubModel> {
    let weights = folder.join(ENGLISH.weights.name);
    let size = fs_err::metadata(&weights)?.len();
    let [first, second] =
        MODELS.map(|model| format!("{PUBLISHER}/{} ({} bytes)", model.name, model.weights.size));
    let problem = Problem::new(
        "checksum",
        format!("{} has {size} bytes, so it is cut short or of another model", weights.display()),
    );
    let found = MODELS.into_iter().find(|model| model.weights.size == size);
    Ok(found.ok_or(problem.hint(format!("it must be that of {first} or {second}")))?)
}

/// Replaces the installed model in one step, so that a failure leaves the earlier one.
pub fn install(
    places: &Places,
    model: &HubModel,
    source: &ModelSource,
    observer: &dyn Observer,
) -> Result<()> {
    let path = model::path(places);
    // The lock is taken first, so that a folder that cannot be written costs no download.
    let busy = Problem::new("busy", "another `model install` is running").hint("let it finish");
    let _lock = Lock::try_acquire(&path.with_file_name("lock"))?.ok_or(busy)?;
    let read = |file: &HubFile| {
        let bytes = match source {
            ModelSource::Hub(hub) => download(hub, model, file, observer)?,
            ModelSource::Folder(dir) => {
                files::read_limited(fs_err::File::open(dir.join(file.name))?, file.size, file.name)?
            }
        };
        let problem = Problem::new(
            "checksum",
            format!("{} is not the one of {}: its checksum differs", file.name, model.name),
        );
        let hint = format!("nothing was changed; the file must be that of revision {}", model.revision);
        ensure!(hex::encode(Sha256::digest(&bytes)) == file.sha256, problem.hint(hint));
        Ok(bytes)
    };
    let converted = model::convert(model.name, &read(&model.tokenizer)?, &read(&model.weights)?)?;
    remove_files(&path, |name| name.starts_with(".tmp"))?;
    let replaces_another =
        Model::installed(places).ok().flatten().is_some_and(|old| old.name() != model.name);
    files::write_atomic(&path, &converted, WriteMode::Durable)?;
    if replaces_another { files::remove(&vector_cache::root(places)) } else { Ok(()) }
}

/// Deletes the model and its vectors. Returns whether there was a model.
pub fn remove(places: &Places) -> Result<bool> {
    let path = model::path(places);
    let was_installed = path.exists();
    remove_files(&path, |name| name.starts_with(".tmp") || path.ends_with(name))?;
    files::remove(&vector_cache::root(places)).map(|()| was_installed)
}

/// Deletes files beside the model's, such as what a killed install has left.
fn remove_files(path: &Path, is_wanted: impl Fn(&str) -> bool) -> Result<()> {
    let all = path.parent().into_iter().flat_map(Path::read_dir).flatten().flatten();
    all.filter(|file| file.file_name().to_str().is_some_and(&is_wanted))
        .try_for_each(|file| files::remove(&file.path()))
}
