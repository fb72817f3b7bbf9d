//! What a pull would bring: a skill's description, files and notices, and its text.

use std::fmt::Write;
use std::path::PathBuf;

use anyhow::Result;
use indicatif::BinaryBytes;
use serde::Serialize;
use shared::{Places, Problem, text};

use crate::Hub;
use crate::index::{LibrarySkill, SkillIndex, Variant};
use crate::inspection::{Inspection, render_notices, revealed};
use crate::library::Library;
use crate::project::{Installations, origin};
use crate::skill::{self, bundle::Bundle};

const FILES_SHOWN: usize = 30;
const NOTICES_SHOWN: usize = 50;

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
    #[serde(flatten)]
    pub inspection: Inspection,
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

/// One file of a skill, as `show` prints it.
#[derive(Debug, Serialize)]
pub struct SkillText {
    pub name: String,
    pub path: PathBuf,
    /// With its invisible characters made visible.
    pub text: String,
}

impl SkillText {
    pub(crate) fn of(skill: &LibrarySkill, bundle: &Bundle, file: &str) -> Result<Self> {
        let file = file.trim_start_matches("./");
        let any_case = || bundle.files.iter().find(|(path, _)| path.eq_ignore_ascii_case(file));
        let (path, content) = bundle.files.get_key_value(file).or_else(any_case).ok_or_else(|| {
            Problem::new("usage", format!("{} has no file {file}", skill.record.name))
                .hint("`skill-hub info` lists its files")
        })?;
        let (name, path) = (skill.record.name.clone(), skill.library.root.join(skill.folder()).join(path));
        Ok(Self { name, path, text: revealed(&skill::text(&content.bytes)) })
    }
}

impl Hub<'_> {
    /// Runs `work` on the skill that `name` means, with its files. If no library has it, an agent's folder may.
    fn with_skill<T>(
        &self,
        name: &str,
        installations: &Installations,
        work: impl Fn(&SkillIndex, LibrarySkill, Bundle) -> Result<T>,
    ) -> Result<T> {
        let run = |libraries: &[Library], name: &str| {
            self.with_index_for(libraries, Some(&[name.into()]), |index| {
                let skill = self.choose(index, installations, name)?.0.skill;
                let files = origin::read(self, &skill.path(), &skill.library.root, skill.ignores(self))?;
                work(index, skill, files)
            })
        };
        self.libraries_with(installations, &[name.into()])
            .and_then(|libraries| run(&libraries, name))
            .or_else(|error| {
                let is_unknown = matches!(Problem::describe(&error).kind, "unknownSkill" | "noLibrary");
                let found = is_unknown
                    .then(|| self.found_skills().into_iter().find(|skill| skill.is_named(name)))
                    .flatten();
                found.map_or(Err(error), |skill| run(&[Library::unsearched(skill.dir)], &skill.name))
            })
    }

    pub fn show(&self, name: &str, file: &str) -> Result<SkillText> {
        self.with_skill(name, &Installations::open_or_warn(self, None), |_, skill, bundle| {
            SkillText::of(&skill, &bundle, file)
        })
    }

    pub fn info(&self, name: &str) -> Result<SkillInfo> {
        let installations = Installations::open_or_warn(self, None);
        self.with_skill(name, &installations, |index, skill, bundle| {
            let inspection = skill.inspect(&bundle);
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
                installed: installations.has(self, index, &own[0])?,
                inspection,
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
        row("licence", self.inspection.license.as_deref().unwrap_or("none stated"));
        for need in &self.inspection.needs {
            row("needs", need);
        }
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
        let notices = render_notices(&self.inspection.notices, NOTICES_SHOWN);
        if notices.is_empty() { out } else { format!("{out}\nNotices:\n{notices}") }
    }
}
