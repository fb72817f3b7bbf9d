//! Joins the two sides of a manifest that git left with conflict marks.

use std::collections::BTreeSet;
use std::path::Path;
use std::time::Duration;

use anyhow::{Result, bail};
use shared::{Problem, text};

use super::stage::Stage;
use super::{ManifestEntry, SkillManifest};
use crate::Hub;
use crate::agents::SkillFolder;
use crate::skill::bundle;

pub(super) fn has_marks(text: &str) -> bool {
    text.lines().any(|line| line.starts_with("<<<<<<<"))
}

/// Our side, the common ancestor if git wrote one, and their side.
fn sides(text: &str) -> (String, Option<String>, String) {
    let (mut sides, mut within, mut has_base): ([String; 3], _, _) = (Default::default(), None, false);
    for line in text.split_inclusive('\n') {
        match line.get(..7) {
            Some("<<<<<<<") => within = Some(0),
            Some("|||||||") => (within, has_base) = (Some(1), true),
            Some("=======") => within = Some(2),
            Some(">>>>>>>") => within = None,
            _ => sides[within.map_or(0..=2, |side| side..=side)].iter_mut().for_each(|side| *side += line),
        }
    }
    let [ours, base, theirs] = sides;
    (ours, has_base.then_some(base), theirs)
}

/// The manifest with the skills of both sides of `text`, the content of the file `path`.
pub fn resolved(text: &str, path: &Path) -> Result<SkillManifest> {
    let (ours, base, theirs) = sides(text);
    let (mut ours, theirs) = (SkillManifest::parse(&ours, path)?, SkillManifest::parse(&theirs, path)?);
    let base = base.and_then(|base| SkillManifest::parse(&base, path).ok());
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
        let was = base.as_ref().and_then(|base| entry(base, name));
        let kept = match (entry(&ours, name), entry(&theirs, name)) {
            (changed, same) | (same, changed) if same == was => changed,
            (Some(mut one), Some(other)) if one.hash == other.hash && one.folder() == other.folder() => {
                one.agents.extend(
                    other.agents.into_iter().filter(|agent| !one.agents.contains(agent)).collect::<Vec<_>>(),
                );
                Some(one)
            }
            (Some(_), Some(_)) => bail!(unclear("is pinned to another version on each branch")),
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
    let path = folder.dir.join(super::manifest::FILE_NAME);
    let conflicted = || anyhow::Ok(SkillManifest::text(&path)?.filter(|text| has_marks(text)));
    if conflicted()?.is_none() {
        return Ok(());
    }
    let stage = Stage::lock(hub, folder, Duration::from_mins(2))?;
    stage.clean_up()?;
    if let Some(text) = conflicted()? {
        stage.swap(&resolved(&text, &path)?.to_bytes()?)?;
        hub.observer
            .info(&format!("Joined both branches' skills in {}; `git add` it.", hub.places.show(&path)));
    }
    stage.clean_up()
}
