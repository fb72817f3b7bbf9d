//! The `check` command: skills that Pi would drop, that break the specification, whose names clash, or whose
//! descriptions are too weak to be found.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow, bail, ensure};
use itertools::Itertools;
use rayon::prelude::*;
use serde::Serialize;
use shared::search::analysis;
use shared::{Places, Problem, text};

use crate::Hub;
use crate::index::skill_files;
use crate::inspection::Inspection;
use crate::library::Library;
use crate::skill::{self, Skill};

/// A description needs this many different words beyond the skill's name and mere padding.
const ENOUGH_WORDS: usize = 3;
const PADDING: &str = "skill use used helper help tool thing stuff various general useful todo tbd description agent task work misc";

#[derive(Debug, Serialize)]
pub struct CheckReport {
    pub files: usize,
    pub findings: Vec<SkillFinding>,
    /// Each usable skill. Its notices are facts and not faults, so they do not fail the check.
    pub skills: Vec<InspectedSkill>,
}

#[derive(Debug, Serialize)]
pub struct InspectedSkill {
    pub name: String,
    pub path: PathBuf,
    #[serde(flatten)]
    pub inspection: Inspection,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum FindingKind {
    /// Neither we nor Pi can use it.
    Unusable,
    /// Pi drops it as it is. A pull repairs the copy.
    DroppedByPi,
    /// It breaks the Agent Skills specification, which other agents may enforce.
    Invalid,
    NameClash,
    WeakDescription,
}

#[derive(Debug, Serialize)]
pub struct SkillFinding {
    pub kind: FindingKind,
    pub path: PathBuf,
    pub message: String,
}

impl Hub<'_> {
    /// Checks the library in `dir`, or those in use.
    pub fn check(&self, dir: Option<&Path>) -> Result<CheckReport> {
        let libraries = match dir.map(|dir| self.places.resolve_typed(dir)) {
            Some(dir) if dir.is_dir() => vec![Library::folder(dir)],
            Some(dir) => {
                let message = format!("{} is not a folder", dir.display());
                bail!(Problem::new("noLibrary", message).hint("give the folder that holds the skills"));
            }
            None => self.libraries()?,
        };
        let in_library =
            |library| skill_files(library, self.observer).into_iter().map(move |path| (path, library));
        let paths = libraries.iter().flat_map(in_library).collect_vec();
        let check = |(path, library): &(PathBuf, &Library)| {
            let mut findings = Vec::new();
            let mut find = |kind, message| findings.push(SkillFinding { kind, path: path.clone(), message });
            let checked = check_skill(path, &libraries, &mut find);
            let usable = checked.inspect_err(|error| find(FindingKind::Unusable, format!("{error:#}"))).ok();
            let inspected = usable.as_ref().and_then(|(name, _)| {
                Some(InspectedSkill {
                    name: name.clone(),
                    path: path.clone(),
                    inspection: Inspection::read(path, library)?,
                })
            });
            (findings, usable, inspected)
        };
        let (mut findings, mut skills) = (Vec::new(), Vec::new());
        let mut names: BTreeMap<String, BTreeMap<u64, &PathBuf>> = BTreeMap::new();
        let checked: Vec<_> = paths.par_iter().map(check).collect();
        for ((found, usable, inspected), (path, _)) in checked.into_iter().zip(&paths) {
            findings.extend(found);
            skills.extend(inspected);
            if let Some((name, fingerprint)) = usable {
                names.entry(name.to_lowercase()).or_default().entry(fingerprint).or_insert(path);
            }
        }
        for (name, variants) in names.iter().filter(|(_, variants)| variants.len() > 1) {
            let message = format!("one of {} different skills named \"{name}\"", variants.len());
            findings.extend(variants.values().map(|&path| SkillFinding {
                kind: FindingKind::NameClash,
                path: path.clone(),
                message: message.clone(),
            }));
        }
        findings.sort_by_key(|finding| finding.kind);
        Ok(CheckReport { files: paths.len(), findings, skills })
    }
}

/// Reports the faults of one skill file, and gives its name and its fingerprint. An error means that
/// it is unusable.
fn check_skill(
    path: &Path,
    libraries: &[Library],
    mut find: impl FnMut(FindingKind, String),
) -> Result<(String, u64)> {
    let bytes = skill::read(path)?;
    ensure!(str::from_utf8(&bytes).is_ok() || skill::is_utf16(&bytes), "the file is not UTF-8; convert it");
    let text = skill::text(&bytes);
    let skill = Skill::parse(&text, path).map_err(|why| anyhow!(why))?;
    let misnamed = (!path.ends_with(skill::FILE_NAME)).then_some("the file is not named exactly SKILL.md");
    let not_utf8 = skill::is_utf16(&bytes).then_some("the file is not UTF-8");
    let hidden = skill::hiding_rules(path).next().map(|_| "an ignore file beside it hides it");
    if let Some(why) = misnamed.or(not_utf8).or(hidden).or_else(|| skill::pi_would_drop(&text)) {
        find(FindingKind::DroppedByPi, why.into());
    }
    // We chose the name of a snapshot's root folder, so it need not match the skill's name.
    let is_snapshot_root =
        |dir| libraries.iter().any(|it| it.is_snapshot() && it.root == dir && it.source_root() == dir);
    let folder = path.parent().filter(|&dir| !is_snapshot_root(dir)).and_then(Path::file_name);
    for why in skill::violations(&text, folder.and_then(|name| name.to_str())) {
        find(FindingKind::Invalid, why);
    }
    if is_weak(&skill) {
        find(FindingKind::WeakDescription, format!("\"{}\"", text::one_line(&skill.description, 80)));
    }
    Ok((skill.name, skill.fingerprint))
}

fn is_weak(skill: &Skill) -> bool {
    let padding = analysis::terms(&format!("{} {PADDING}", skill.name));
    let words = analysis::terms(&skill.description);
    words.iter().filter(|word| !padding.contains(word)).unique().count() < ENOUGH_WORDS
}

impl CheckReport {
    pub fn render(&self, places: &Places) -> String {
        let mut out = String::new();
        for InspectedSkill { path, inspection, .. } in &self.skills {
            if inspection.license.is_some() || !inspection.needs.is_empty() || !inspection.notices.is_empty()
            {
                let _ = writeln!(out, "{}\n{}", places.show(path), inspection.render(usize::MAX));
            }
        }
        for group in self.findings.chunk_by(|a, b| a.kind == b.kind) {
            let title = match group[0].kind {
                FindingKind::Unusable => {
                    "Unusable, by Pi and by skill-hub; start the file with `---`, `name:`, `description:`, `---`"
                }
                FindingKind::DroppedByPi => {
                    "Pi would drop these as they are, though a pull repairs its copy; quote values that hold `: `"
                }
                FindingKind::Invalid => "Against the Agent Skills specification, which some agents enforce",
                FindingKind::NameClash => "Names that clash; a project can have only one skill of a name",
                FindingKind::WeakDescription => {
                    "Descriptions too weak to be found; say what the skill does and when to use it"
                }
            };
            let _ = writeln!(out, "{title} ({}):", group.len());
            for SkillFinding { path, message, .. } in group {
                let _ = writeln!(out, "  {}: {}", places.show(path), text::one_line(message, 300));
            }
            out.push('\n');
        }
        let findings = text::count(self.findings.len(), "finding");
        format!("{out}Checked {}: {findings}.", text::count(self.files, "file"))
    }
}
