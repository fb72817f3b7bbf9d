//! Reads `.skill-hub.json`, which pins the source and the content of each pulled skill.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::Result;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use shared::{Problem, files};

use super::conflict_marks;
use crate::skill::bundle::Hashes;

pub const FILE_NAME: &str = ".skill-hub.json";
const VERSION: u32 = 1;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct SkillManifest {
    version: u32,
    pub skills: Vec<ManifestEntry>,
    /// The skills that were taken over from the lock of `skills`, each with its hash there at the time.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub imported: BTreeMap<String, String>,
    #[serde(flatten)]
    other: Map<String, Value>,
}

/// One pulled skill. pi-skill-hub wrote only the first three fields, with a folder's path as `source`.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ManifestEntry {
    pub name: String,
    #[serde(default)]
    pub source: String,
    #[serde(default)]
    pub pulled_at: String,
    /// The skill's name in its source, if it was installed under another.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub source_name: Option<String>,
    /// The agents that it was installed for, if any were named.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub agents: Vec<String>,
    /// The skill's folder inside its source.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub path: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub revision: Option<String>,
    /// The branch, tag or range that the revision was taken from.
    #[serde(rename = "ref", skip_serializing_if = "Option::is_none")]
    pub reference: Option<String>,
    /// Tells the skill apart from others of the same name.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub id: Option<String>,
    /// The folder that it is installed in, if that differs from its name.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub dir: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub hash: Option<String>,
    #[serde(default, skip_serializing_if = "Hashes::is_empty")]
    pub files: Hashes,
    #[serde(flatten)]
    pub other: Map<String, Value>,
}

impl ManifestEntry {
    pub fn folder(&self) -> &str {
        self.dir.as_deref().unwrap_or(&self.name)
    }

    /// The name by which its library knows it.
    pub fn library_name(&self) -> &str {
        self.source_name.as_deref().unwrap_or(&self.name)
    }
}

impl Default for SkillManifest {
    fn default() -> Self {
        Self { version: VERSION, skills: Vec::new(), imported: BTreeMap::new(), other: Map::new() }
    }
}

impl SkillManifest {
    /// The manifest in `dir`. A missing one is empty; a damaged one is an error, so that it is never overwritten.
    pub fn read(dir: &Path) -> Result<Self> {
        let path = dir.join(FILE_NAME);
        let Some(text) = Self::text(&path)? else {
            return Ok(Self::default());
        };
        if conflict_marks::has_marks(&text) {
            let problem = Problem::new("manifest", format!("{} has a merge conflict", path.display()));
            return Err(problem.hint("`skill-hub install` joins the skills of both branches").into());
        }
        Self::parse(&text, &path)
    }

    pub(super) fn text(path: &Path) -> Result<Option<String>> {
        files::read_text(path, 64 << 20)
    }

    pub(super) fn parse(text: &str, path: &Path) -> Result<Self> {
        let mut manifest: Self = serde_json::from_str(text).map_err(|error| {
            let hint = "correct it or restore it from git; or delete it and pull the skills again, which keeps their folders";
            Problem::new("manifest", format!("{} is damaged: {error}", path.display())).hint(hint)
        })?;
        if manifest.version != VERSION {
            let (path, version) = (path.display(), manifest.version);
            let message = format!("{path} has format version {version}, and this release reads {VERSION}");
            return Err(Problem::new("manifest", message).hint("update skill-hub").into());
        }
        // Git keeps both entries when two branches have pulled the same skill.
        let mut seen = foldhash::HashSet::default();
        manifest
            .skills
            .retain(|entry| seen.insert((entry.name.clone(), entry.dir.clone(), entry.hash.clone())));
        Ok(manifest)
    }

    pub fn to_bytes(&self) -> Result<Vec<u8>> {
        Ok((serde_json::to_string_pretty(self)? + "\n").into_bytes())
    }

    /// Finds an entry by its name, in any letter case and with or without `@id`, or by its folder.
    pub fn find(&self, name: &str) -> Option<&ManifestEntry> {
        let loosely = |name: &str| {
            let lower = name.to_lowercase();
            self.skills.iter().find(|entry| entry.name.to_lowercase() == lower || entry.folder() == name)
        };
        let exact = self.skills.iter().find(|entry| entry.name == name);
        exact.or_else(|| loosely(name)).or_else(|| loosely(name.rsplit_once('@')?.0))
    }

    /// Adds an entry, replacing any with its name or folder. Sorting by name keeps git merges simple.
    pub fn put(&mut self, entry: ManifestEntry) {
        self.skills.retain(|old| old.name != entry.name && old.folder() != entry.folder());
        let at = self.skills.iter().position(|old| old.name > entry.name).unwrap_or(self.skills.len());
        self.skills.insert(at, entry);
    }
}
