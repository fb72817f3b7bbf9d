//! Libraries as the commands show them.

use std::fmt::Write;
use std::path::PathBuf;

use anyhow::Result;
use serde::Serialize;
use shared::{Problem, text};

use crate::library::libraries_file::{AddedLibrary, load};
use crate::library::{Library, suggestions};
use crate::{Hub, index};

/// One library as the `library` commands show it.
#[derive(Debug, Serialize)]
pub struct LibraryRow {
    /// `None` for a folder from the settings.
    pub name: Option<String>,
    pub source: String,
    #[serde(rename = "ref")]
    pub reference: Option<String>,
    pub revision: Option<String>,
    pub path: PathBuf,
    /// `None` if its folder is missing.
    pub skills: Option<usize>,
    /// False for a source that is kept only to update the skills pinned from it.
    pub searched: bool,
    /// What the command did: `added`, `replaced`, `updated`, `unchanged`, `removed` or `failed`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub outcome: Option<&'static str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<Problem>,
}

#[derive(Debug, Serialize)]
pub struct Libraries {
    pub libraries: Vec<LibraryRow>,
}

impl LibraryRow {
    fn new(hub: &Hub, library: &Library, added: Option<&AddedLibrary>, skills: Option<usize>) -> Self {
        let subfolder = library.pin.as_ref().map_or("", |pin| &pin.subfolder);
        Self {
            name: added.map(|added| added.name.clone()),
            source: library.label(hub.places) + if subfolder.is_empty() { "" } else { " /" } + subfolder,
            reference: added.and_then(|added| added.request.reference.clone()),
            revision: added.and_then(|added| added.revision.clone()),
            path: library.root.clone(),
            skills,
            searched: library.searched,
            outcome: None,
            error: None,
        }
    }

    pub(super) fn of(hub: &Hub, added: &AddedLibrary, skills: Option<usize>, outcome: &'static str) -> Self {
        Self { outcome: Some(outcome), ..Self::new(hub, &added.library(hub), Some(added), skills) }
    }
}

impl Libraries {
    pub fn render(&self) -> String {
        let mut out = String::new();
        for row in &self.libraries {
            let name = row.name.as_deref().unwrap_or("(settings)");
            let revision = row.revision.as_deref().map(|revision| text::head(revision, 12));
            let pin = [row.reference.as_deref(), revision].into_iter().flatten();
            let pin: String = pin.flat_map(|part| [" ", part]).collect();
            let skills = match (row.skills, row.outcome) {
                (_, None) if !row.searched => "  for updates only".into(),
                (Some(count), _) => format!("  {}", text::count(count, "skill")),
                (None, None) => "  missing".into(),
                (None, Some("removed")) if row.revision.is_none() && row.path.is_dir() => {
                    "  its files stay".into()
                }
                (None, Some(_)) => String::new(),
            };
            let outcome = row.outcome.map(|outcome| format!("{outcome} ")).unwrap_or_default();
            let _ = writeln!(out, "{outcome}{name}  {}{pin}{skills}", row.source);
            if let Some(Problem { message, hint, .. }) = &row.error {
                let hint = hint.as_deref().unwrap_or("try again");
                let _ = writeln!(out, "  {message}\n  The old copy stays in use. To update it, {hint}.");
            }
        }
        if out.is_empty() {
            format!("No libraries. Add one with `skill-hub library add SOURCE`.\n{}", suggestions())
        } else {
            out
        }
    }
}

/// The libraries of `index` with their counts, those that are missing, and the sources that are kept for updates.
pub(crate) fn rows(hub: &Hub, index: &index::SkillIndex) -> Result<Libraries> {
    let (added, counts) = (load(hub)?, index.counts());
    let row = |library: &Library| {
        let at = index.libraries.iter().position(|present| present.root == library.root);
        let added = added.iter().find(|added| added.searched && added.library(hub).root == library.root);
        LibraryRow::new(hub, library, added, at.map(|at| counts[at]))
    };
    let approved = added
        .iter()
        .filter(|it| !it.searched)
        .map(|it| LibraryRow::new(hub, &it.library(hub), Some(it), None));
    Ok(Libraries { libraries: hub.wanted_libraries()?.iter().map(row).chain(approved).collect() })
}
