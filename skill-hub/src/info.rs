//! What a pull would bring: a skill's description, files and scripts.

use std::fmt::Write;
use std::path::PathBuf;

use anyhow::Result;
use indicatif::BinaryBytes;
use serde::Serialize;
use shared::{Places, text};

use crate::Hub;
use crate::index::Variant;
use crate::project::{Project, origin};

const FILES_SHOWN: usize = 30;

#[derive(Debug, Serialize)]
pub struct SkillInfo {
    pub name: String,
    pub description: String,
    pub keywords: Vec<String>,
    /// The library's skill file.
    pub path: PathBuf,
    pub library: String,
    pub installed: bool,
    pub size: u64,
    pub files: Vec<FileInfo>,
    /// The files that are programs.
    pub scripts: Vec<String>,
    /// Different skills of the same name.
    pub variants: Vec<VariantInfo>,
}

#[derive(Debug, Serialize)]
pub struct FileInfo {
    pub path: String,
    pub size: u64,
}

#[derive(Debug, Serialize)]
pub struct VariantInfo {
    pub id: String,
    pub path: PathBuf,
}

impl Hub<'_> {
    pub fn info(&self, name: &str) -> Result<SkillInfo> {
        let project = Project::open_or_warn(self);
        self.with_index(|index| {
            let (skill, _) = self.choose(index, project.as_ref(), name)?;
            let bundle = origin::read(self, &skill.path(), &skill.library.root, skill.ignores(self))?;
            let namesakes = Variant::among(index.named(&skill.record.name)?).into_iter();
            let (own, others): (Vec<_>, Vec<_>) = namesakes.partition(|it| it.copy(&skill).is_some());
            let describe = |other: &Variant| VariantInfo { id: other.id(), path: other.first().path() };
            let (mut files, mut scripts) = (Vec::new(), Vec::new());
            for (path, file) in bundle.files {
                scripts.extend(file.is_script(&path).then(|| path.clone()));
                files.push(FileInfo { path, size: file.bytes.len() as u64 });
            }
            Ok(SkillInfo {
                path: skill.path(),
                library: skill.library.label(self.places),
                installed: project.as_ref().map_or(Ok(false), |it| it.has(self, index, &own[0]))?,
                size: files.iter().map(|file| file.size).sum(),
                scripts,
                variants: others.iter().map(describe).collect(),
                files,
                name: skill.record.name.clone(),
                description: skill.record.description.clone(),
                keywords: skill.record.keywords.clone(),
            })
        })
    }
}

impl SkillInfo {
    pub fn render(&self, places: &Places) -> String {
        let installed = if self.installed { " [installed]" } else { "" };
        let (name, description) = (text::one_line(&self.name, 100), text::one_line(&self.description, 2000));
        let mut out = format!("{name}{installed}\n{description}\n\n");
        let mut row =
            |label: &str, value: &str| _ = writeln!(out, "{label:9} {}", text::one_line(value, 1000));
        if !self.keywords.is_empty() {
            row("keywords", &self.keywords.join(", "));
        }
        row("library", &self.library);
        row("path", &places.show(&self.path));
        row("scripts", &if self.scripts.is_empty() { "none".into() } else { self.scripts.join(", ") });
        row("files", &format!("{}, {}", self.files.len(), BinaryBytes(self.size)));
        for file in self.files.iter().take(FILES_SHOWN) {
            row("", &format!("{} ({})", file.path, BinaryBytes(file.size)));
        }
        if self.files.len() > FILES_SHOWN {
            row("", &format!("and {} more", self.files.len() - FILES_SHOWN));
        }
        for (at, VariantInfo { id, path }) in self.variants.iter().take(FILES_SHOWN).enumerate() {
            row(if at == 0 { "same name" } else { "" }, &format!("{id} {}", places.show(path)));
        }
        out
    }
}
