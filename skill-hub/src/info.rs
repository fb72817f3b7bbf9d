//! What a pull would bring: a skill's description, files and scripts.

use std::fmt::Write;
use std::path::{Path, PathBuf};

use anyhow::Result;
use indicatif::BinaryBytes;
use serde::Serialize;
use shared::{Places, text};

use crate::project::{Project, origin};
use crate::skill::bundle::BundleFile;
use crate::{Hub, index};

const SCRIPT_ENDINGS: [&str; 16] = [
    "sh", "bash", "zsh", "fish", "py", "js", "mjs", "cjs", "ts", "rb", "pl", "php", "ps1", "bat", "cmd",
    "exe",
];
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

fn is_script(path: &str, file: &BundleFile) -> bool {
    let ending = Path::new(path).extension().unwrap_or_default();
    let is_prose = ending.eq_ignore_ascii_case("md");
    (file.is_executable() && !is_prose)
        || file.bytes.starts_with(b"#!")
        || SCRIPT_ENDINGS.iter().any(|known| ending.eq_ignore_ascii_case(known))
}

impl Hub<'_> {
    pub fn info(&self, name: &str) -> Result<SkillInfo> {
        let project = Project::open_or_warn(self);
        self.with_catalog(|catalog| {
            let (skill, _) = self.choose(catalog, project.as_ref(), name)?;
            let bundle = origin::read(self, &skill.path(), &skill.library.root, skill.ignores(self))?;
            let namesakes = index::Variant::among(catalog.named(&skill.record.name)?).into_iter();
            let (own, others): (Vec<_>, Vec<_>) =
                namesakes.partition(|variant| variant.copy(&skill).is_some());
            let variants = others
                .iter()
                .map(|other| VariantInfo { id: other.id(), path: other.first().path() })
                .collect();
            let files: Vec<FileInfo> = bundle
                .files
                .iter()
                .map(|(path, file)| FileInfo { path: path.clone(), size: file.bytes.len() as u64 })
                .collect();
            Ok(SkillInfo {
                path: skill.path(),
                library: skill.library.label(self.places),
                installed: project
                    .as_ref()
                    .map_or(Ok(false), |project| project.has(self, catalog, &own[0]))?,
                size: files.iter().map(|file| file.size).sum(),
                scripts: bundle
                    .files
                    .iter()
                    .filter(|(path, file)| is_script(path, file))
                    .map(|(path, _)| path.clone())
                    .collect(),
                variants,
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
        let mut out = format!(
            "{}{installed}\n{}\n\n",
            text::one_line(&self.name, 100),
            text::one_line(&self.description, 2000)
        );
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
