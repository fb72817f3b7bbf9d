//! Reads and writes `libraries.json`, the list of the libraries that the user added, and of the sources that they approved.

use std::path::PathBuf;

use anyhow::Result;
use serde::{Deserialize, Serialize};
use shared::Problem;
use shared::files::{self, WriteMode};

use super::{FetchRequest, Library, LibrarySource, Pin};
use crate::Hub;

const VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
struct LibrariesFile {
    version: u32,
    libraries: Vec<AddedLibrary>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct AddedLibrary {
    pub name: String,
    #[serde(flatten)]
    pub request: FetchRequest,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub revision: Option<String>,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub fetched_at: String,
    /// The snapshot's folder. Each fetch gets a new one, so that an old snapshot's index is never reused.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub snapshot: Option<String>,
    /// False for a source that the user approved with `add`, `install` or `update`, which search leaves out.
    #[serde(default = "yes", skip_serializing_if = "Clone::clone")]
    pub searched: bool,
}

fn yes() -> bool {
    true
}

impl AddedLibrary {
    /// A library that is not fetched yet, under its usual name.
    pub fn unsearched(request: FetchRequest) -> Self {
        let name = match &request.source {
            source @ (LibrarySource::Git(_) | LibrarySource::Download(_))
                if source.repository().is_none() =>
            {
                source.long_name()
            }
            source => source.short_name(),
        };
        Self { name, request, revision: None, fetched_at: String::new(), snapshot: None, searched: false }
    }

    pub fn can_be_fetched(&self) -> bool {
        match &self.request.source {
            LibrarySource::Folder(_) => false,
            // A downloaded file is often deleted once its skill has been added.
            LibrarySource::File(path) | LibrarySource::Tarball(path) => self.searched || path.exists(),
            _ => true,
        }
    }

    pub fn library(&self, hub: &Hub) -> Library {
        let FetchRequest { source, reference, subfolder } = self.request.clone();
        if let LibrarySource::Folder(path) = source {
            return Library { searched: self.searched, ..Library::folder(path) };
        }
        let root = snapshots(hub).join(self.snapshot.as_deref().unwrap_or("missing")).join(&subfolder);
        let (revision, fetched_at) = (self.revision.clone().unwrap_or_default(), self.fetched_at.clone());
        let pin = Some(Pin { source, reference, revision, fetched_at, subfolder });
        Library { root: root.components().collect(), pin, searched: self.searched }
    }
}

fn file(hub: &Hub) -> PathBuf {
    hub.data_dir().join("libraries.json")
}

pub fn snapshots(hub: &Hub) -> PathBuf {
    hub.data_dir().join("libraries")
}

pub fn load(hub: &Hub) -> Result<Vec<AddedLibrary>> {
    let path = file(hub);
    let Some(text) = files::read_text(&path, 16 << 20)? else { return Ok(Vec::new()) };
    let why = match serde_json::from_str(&text) {
        Ok(LibrariesFile { version: VERSION, libraries }) => return Ok(libraries),
        Ok(_) => "it is from a later release".into(),
        Err(error) => error.to_string(),
    };
    let problem = Problem::new("config", format!("cannot read {}: {why}", path.display()));
    Err(problem.hint("correct the file, or delete it and add the libraries again").into())
}

pub fn save(hub: &Hub, libraries: &[AddedLibrary]) -> Result<()> {
    let stored = LibrariesFile { version: VERSION, libraries: libraries.into() };
    // A git URL may hold a token.
    files::write_through_link(&file(hub), &serde_json::to_vec_pretty(&stored)?, WriteMode::Secret)
}
