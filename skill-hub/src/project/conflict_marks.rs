//! Joins the two sides of a manifest that git left with conflict marks.

use std::collections::BTreeSet;
use std::path::Path;
use std::time::Duration;

use anyhow::{Result, bail};
use itertools::Itertools;
use shared::{Problem, files, git, text};

use super::manifest::FILE_NAME;
use super::stage::Stage;
use super::{ManifestEntry, SkillManifest};
use crate::Hub;
use crate::agents::SkillFolder;
use crate::skill::bundle;

pub(super) fn has_marks(text: &str) -> bool {
    text.lines().any(|line| line.starts_with("<<<<<<<"))
}

/// Our side and their side of `text`.
fn sides(text: &str) -> [String; 2] {
    let (mut sides, mut within): ([String; 2], _) = (Default::default(), 0..2);
    for line in text.split_inclusive('\n') {
        match line.get(..7) {
            Some("<<<<<<<") => within = 0..1,
            Some("|||||||") => within = 0..0,
            Some("=======") => within = 1..2,
            Some(">>>>>>>") => within = 0..2,
            _ => sides[within.clone()].iter_mut().for_each(|side| *side += line),
        }
    }
    sides
}

/// The manifest of each branch.
pub struct Branches {
    ours: SkillManifest,
    theirs: SkillManifest,
    /// Their common ancestor. Without it, a skill that only one has is kept.
    base: Option<SkillManifest>,
}

impl Branches {
    /// As git has them until the conflict is marked as resolved. The marked file is less exact, since git has
    /// merged its other lines without regard to where an entry ends.
    fn from_git(path: &Path) -> Option<Self> {
        let stage = |number: u8| {
            let bytes =
                git::read_only(path.parent()?, &["cat-file", "blob", &format!(":{number}:./{FILE_NAME}")])
                    .ok()?;
            SkillManifest::parse(&files::decode(&bytes), path).ok()
        };
        Some(Self { ours: stage(2)?, theirs: stage(3)?, base: Some(stage(1).unwrap_or_default()) })
    }

    /// From `text`, the content of the file `path`.
    pub fn from_marks(text: &str, path: &Path) -> Result<Self> {
        let [ours, theirs] = sides(text);
        Ok(Self {
            ours: SkillManifest::parse(&ours, path)?,
            theirs: SkillManifest::parse(&theirs, path)?,
            base: None,
        })
    }
}

/// The manifest `path` with the changes of both `branches`. If both changed one skill, `force` takes the later pin.
pub fn joined(branches: Branches, force: bool, path: &Path) -> Result<SkillManifest> {
    let Branches { mut ours, theirs, base } = branches;
    let entry =
        |side: &SkillManifest, name: &str| side.skills.iter().find(|entry| entry.name == name).cloned();
    let names: BTreeSet<&String> =
        ours.skills.iter().chain(&theirs.skills).map(|entry| &entry.name).collect();
    let mut skills: Vec<ManifestEntry> = Vec::new();
    for name in names {
        let unclear = |why: &str| {
            let message = format!("{}: {} {why}", path.display(), text::one_line(name, 100));
            Problem::new("manifest", message)
                .hint("`skill-hub install --force` takes the later pin, and replaces every edited skill; or resolve it yourself")
        };
        let was = base.as_ref().and_then(|base| entry(base, name));
        let kept = match (entry(&ours, name), entry(&theirs, name)) {
            (changed, same) | (same, changed) if same == was => changed,
            (Some(mut one), Some(other)) if one.hash == other.hash && one.folder() == other.folder() => {
                one.agents.extend(
                    other.agents.into_iter().filter(|agent| !one.agents.contains(agent)).collect::<Vec<_>>(),
                );
                Some(one)
            }
            (Some(one), Some(other)) if force => {
                Some(if one.pulled_at < other.pulled_at { other } else { one })
            }
            (Some(_), Some(_)) => bail!(unclear("is pinned to another version on each branch")),
            _ if was.is_some() && !force => {
                bail!(unclear("was changed on one branch and removed on the other"))
            }
            (one, other) => one.or(other),
        };
        // Git merges by lines, so it can give one entry the files of another.
        if kept
            .as_ref()
            .is_some_and(|it| it.hash.as_ref().is_some_and(|hash| *hash != bundle::folder_hash(&it.files)))
        {
            let message =
                format!("{}: {} has lines of both branches", path.display(), text::one_line(name, 100));
            bail!(Problem::new("manifest", message).hint("merge again, and run this before `git add`"));
        }
        skills.extend(kept);
    }
    ours.skills = skills;
    ours.imported.extend(theirs.imported);
    Ok(ours)
}

/// Replaces the manifest in `folder` with what [`joined`] makes of it, if it has conflict marks.
pub(super) fn resolve(hub: &Hub, folder: &SkillFolder, force: bool) -> Result<()> {
    let path = folder.dir.join(FILE_NAME);
    let conflicted = || anyhow::Ok(SkillManifest::text(&path)?.filter(|text| has_marks(text)));
    if conflicted()?.is_none() {
        return Ok(());
    }
    let stage = Stage::lock(hub, folder, Duration::from_mins(2))?;
    stage.clean_up()?;
    if let Some(text) = conflicted()? {
        let branches = Branches::from_git(&path).map_or_else(|| Branches::from_marks(&text, &path), Ok)?;
        let has_base = branches.base.is_some();
        let joined = joined(branches, force, &path)?;
        stage.swap(&joined.to_bytes()?)?;
        let names = text::one_line(&joined.skills.iter().map(|entry| &entry.name).join(", "), 1000);
        let caution = if has_base {
            ""
        } else {
            " Git has no common ancestor, so a skill that one branch removed is back."
        };
        hub.observer.info(&format!(
            "Joined both branches in {}, which now has: {names}.{caution}",
            hub.places.show(&path)
        ));
    }
    stage.clean_up()
}
