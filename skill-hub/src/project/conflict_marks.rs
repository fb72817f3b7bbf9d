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

/// The manifest `path` as both branches had it, which git knows until the conflict is marked as resolved.
fn common_ancestor(path: &Path) -> Option<SkillManifest> {
    let bytes = git::read_only(path.parent()?, &["cat-file", "blob", &format!(":1:./{FILE_NAME}")]).ok()?;
    SkillManifest::parse(&files::decode(&bytes), path).ok()
}

/// The manifest with the changes of both sides of `text`, the content of the file `path`. Without their `base`,
/// a skill that only one side has is kept.
pub fn resolved(text: &str, base: Option<&SkillManifest>, path: &Path) -> Result<SkillManifest> {
    let [ours, theirs] = sides(text);
    let (mut ours, theirs) = (SkillManifest::parse(&ours, path)?, SkillManifest::parse(&theirs, path)?);
    let entry =
        |side: &SkillManifest, name: &str| side.skills.iter().find(|entry| entry.name == name).cloned();
    let names: BTreeSet<&String> =
        ours.skills.iter().chain(&theirs.skills).map(|entry| &entry.name).collect();
    let mut skills: Vec<ManifestEntry> = Vec::new();
    for name in names {
        let unclear = |why: &str| {
            let message = format!("{}: {} {why}", path.display(), text::one_line(name, 100));
            Problem::new("manifest", message)
                .hint("keep the entry that you want, and delete the other; then run this again")
        };
        let was = base.and_then(|base| entry(base, name));
        let kept = match (entry(&ours, name), entry(&theirs, name)) {
            (changed, same) | (same, changed) if same == was => changed,
            (Some(mut one), Some(other)) if one.hash == other.hash && one.folder() == other.folder() => {
                one.agents.extend(
                    other.agents.into_iter().filter(|agent| !one.agents.contains(agent)).collect::<Vec<_>>(),
                );
                Some(one)
            }
            (Some(_), Some(_)) => bail!(unclear("is pinned to another version on each branch")),
            _ if was.is_some() => bail!(unclear("was changed on one branch and removed on the other")),
            (one, other) => one.or(other),
        };
        // Git merges by lines, so it can give one entry the files of another.
        if kept
            .as_ref()
            .is_some_and(|it| it.hash.as_ref().is_some_and(|hash| *hash != bundle::folder_hash(&it.files)))
        {
            bail!(unclear("has lines of both branches"));
        }
        skills.extend(kept);
    }
    ours.skills = skills;
    ours.imported.extend(theirs.imported);
    Ok(ours)
}

/// Replaces the manifest in `folder` with what [`resolved`] makes of it, if it has conflict marks.
pub(super) fn resolve(hub: &Hub, folder: &SkillFolder) -> Result<()> {
    let path = folder.dir.join(FILE_NAME);
    let conflicted = || anyhow::Ok(SkillManifest::text(&path)?.filter(|text| has_marks(text)));
    if conflicted()?.is_none() {
        return Ok(());
    }
    let stage = Stage::lock(hub, folder, Duration::from_mins(2))?;
    stage.clean_up()?;
    if let Some(text) = conflicted()? {
        let base = common_ancestor(&path);
        let joined = resolved(&text, base.as_ref(), &path)?;
        stage.swap(&joined.to_bytes()?)?;
        let names = text::one_line(&joined.skills.iter().map(|entry| &entry.name).join(", "), 1000);
        let caution = if base.is_some() {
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
