//! Reads the lock file of the `skills` installer. We never write it.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::Result;
use icu_collator::options::CollatorOptions;
use icu_collator::{Collator, CollatorPreferences};
use itertools::Itertools;
use serde::Deserialize;
use sha2::{Digest, Sha256};
use shared::{Places, Problem, files};
use walkdir::WalkDir;

use crate::agents::Scope;
use crate::library::{Address, FetchRequest, LibrarySource};
use crate::skill::bundle::relative;

#[derive(Debug, Default, Deserialize)]
pub struct SkillsLock {
    pub skills: BTreeMap<String, LockedSkill>,
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct LockedSkill {
    pub source: String,
    source_type: String,
    source_url: Option<String>,
    source_base_url: Option<String>,
    #[serde(rename = "ref")]
    reference: Option<String>,
    /// The path of its `SKILL.md` in the source.
    pub skill_path: Option<String>,
    /// A project's lock has this.
    computed_hash: Option<String>,
    /// The user's lock has this: either the same kind of hash, or git's id of the folder.
    skill_folder_hash: Option<String>,
}

pub fn path(places: &Places, scope: Scope) -> PathBuf {
    match (scope, places.var("XDG_STATE_HOME")) {
        (Scope::Project, _) => places.project.join("skills-lock.json"),
        (Scope::User, Some(state)) => Path::new(state).join("skills").join(".skill-lock.json"),
        (Scope::User, None) => places.home.join(".agents").join(".skill-lock.json"),
    }
}

/// The folder in which `skills` installs the skill `name`.
pub fn folder_of(name: &str) -> String {
    let is_kept = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || "._".contains(c);
    let joined = name.to_lowercase().split(|c| !is_kept(c)).filter(|word| !word.is_empty()).join("-");
    Some(joined.trim_matches(['.', '-']))
        .filter(|folder| !folder.is_empty())
        .unwrap_or("unnamed-skill")
        .into()
}

impl SkillsLock {
    /// The lock of `scope`. A missing or blank one is empty.
    pub fn read(places: &Places, scope: Scope) -> Result<Self> {
        let path = path(places, scope);
        let Some(text) = files::read_text(&path, 16 << 20)?.filter(|text| !text.trim().is_empty()) else {
            return Ok(Self::default());
        };
        Ok(serde_json::from_str(&text).map_err(|error| {
            let hint = if super::conflict_marks::has_marks(&text) {
                "resolve the merge conflict in it"
            } else {
                "correct it or restore it from git"
            };
            Problem::new("manifest", format!("{} is damaged: {error}", path.display())).hint(hint)
        })?)
    }

    /// The skill that `skills` keeps in a folder of this name.
    pub fn in_folder(&self, folder: &str) -> Option<(&String, &LockedSkill)> {
        self.skills.iter().find(|(name, _)| folder_of(name) == folder)
    }
}

impl LockedSkill {
    /// What changes whenever `skills` installs other content.
    pub fn version(&self) -> String {
        self.computed_hash.clone().or(self.skill_folder_hash.clone()).unwrap_or_default()
    }

    /// Its hash, if that is of the kind that `computed_hash` gives.
    pub fn content_hash(&self) -> Option<&str> {
        self.computed_hash.as_deref().or(self.skill_folder_hash.as_deref().filter(|hash| hash.len() == 64))
    }

    /// Whether `files` have its content hash.
    pub fn has_hash_of(&self, files: &BTreeMap<String, PathBuf>) -> bool {
        self.content_hash().is_some_and(|hash| computed_hash(files).as_deref() == Some(hash))
    }

    pub fn address(&self, places: &Places) -> Result<Address, Problem> {
        let url = self.source_base_url.as_ref().or(self.source_url.as_ref());
        let folder = |path: PathBuf| Some(LibrarySource::Folder(places.resolve(path)));
        let source = match (self.source_type.as_str(), url) {
            ("local", _) => folder(self.source.replace('\\', "/").into()),
            ("node_modules", _) => folder(Path::new("node_modules").join(&self.source)),
            ("well-known", Some(url)) => LibrarySource::from_public(&format!("download:{url}")),
            ("well-known", None) => LibrarySource::from_public(&format!("download:https://{}", self.source)),
            ("github", None) if !self.source.contains(':') => {
                Address::parse(&format!("github:{}", self.source), places)
                    .ok()
                    .map(|address| address.request.source)
            }
            (_, url) => match url.unwrap_or(&self.source) {
                url if url.starts_with("file://") => Some(LibrarySource::Git(url.clone())),
                url => LibrarySource::from_public(url),
            },
        };
        let source = source.ok_or_else(|| {
            let message = format!(
                "its source, of the type \"{}\", cannot be fetched",
                shared::text::one_line(&self.source_type, 40)
            );
            Problem::new("unavailable", message).hint("add the skill by its address with `skill-hub add`")
        })?;
        let reference = self.reference.clone().filter(|_| matches!(source, LibrarySource::Git(_)));
        Ok(Address::of(FetchRequest { source, reference, subfolder: String::new() }))
    }
}

/// Whether `skills` hashes the file at `path` in a source, and does not install it.
pub fn is_left_out(path: &str) -> bool {
    path.rsplit('/').next() == Some("metadata.json")
}

/// The files below `dir` that `skills` hashes, by their paths from it.
pub fn hashed_files(dir: &Path) -> BTreeMap<String, PathBuf> {
    let is_skipped = |entry: &walkdir::DirEntry| {
        entry.file_type().is_dir() && [".git", "node_modules"].iter().any(|name| entry.file_name() == *name)
    };
    let entries =
        WalkDir::new(dir).min_depth(1).into_iter().filter_entry(|entry| !is_skipped(entry)).flatten();
    entries
        .filter(|entry| entry.file_type().is_file())
        .map(|entry| (relative(dir, entry.path()), entry.into_path()))
        .collect()
}

/// The `computedHash` of `files`: each path and then its bytes, in the order of JavaScript's `localeCompare`.
fn computed_hash(files: &BTreeMap<String, PathBuf>) -> Option<String> {
    let collator = Collator::try_new(CollatorPreferences::default(), CollatorOptions::default()).ok()?;
    let mut sum = Sha256::new();
    for (path, file) in files.iter().sorted_by(|a, b| collator.compare(a.0, b.0)) {
        sum.update(path);
        sum.update(files::read_limited(std::fs::File::open(file).ok()?, 256 << 20, path).ok()?);
    }
    Some(hex::encode(sum.finalize()))
}
