//! Copies skills from the libraries into the project.

use std::path::{Path, PathBuf};

use anyhow::{Result, bail, ensure};
use itertools::Itertools;
use serde::Serialize;
use shared::{Places, Problem};

use super::transaction::Transaction;
use super::{
    InstallState, ManifestEntry, Project, library_guard, local_edits::force_warning, origin, pi_visibility,
    version_history,
};
use crate::index::{LibrarySkill, SkillIndex, Variant};
use crate::skill::{self, FILE_NAME, folder_name};
use crate::{Hub, usage};

#[derive(Debug, Serialize)]
pub struct Pulled {
    pub skills: Vec<PulledSkill>,
    /// Advice, if Pi will not load these skills until the project is trusted.
    pub trust: Option<&'static str>,
}

#[derive(Debug, Serialize)]
pub struct PulledSkill {
    pub name: String,
    /// `installed`, `updated`, `unchanged`, or `replaced` if it took the place of another skill of its name.
    pub status: &'static str,
    /// The installed `SKILL.md`.
    pub path: PathBuf,
    /// Whether the copy was changed from the library's so that Pi can load it.
    pub repaired: bool,
}

impl Hub<'_> {
    /// Installs all of `names` or none. The user's edits and folders are replaced only with `force`.
    pub fn pull(&self, names: &[String], force: bool) -> Result<Pulled> {
        let project = Project::open(self)?;
        let skills = self.with_index(|index| {
            let mut chosen: Vec<LibrarySkill> = Vec::new();
            for name in names {
                let (skill, ids) = self.choose(index, Some(&project), name)?;
                if ids.len() > 1 {
                    let (count, taken, others) = (ids.len(), &ids[0], ids[1..].iter().take(5).join(", "));
                    self.observer.warn(&format!(
                        "{count} different skills have this name; taking {taken}. Others: {others}"
                    ));
                }
                chosen.push(skill);
            }
            let mut change = Transaction::begin(self, index)?;
            let mut pulled: Vec<PulledSkill> = Vec::new();
            for skill in chosen.iter().unique_by(|skill| skill.path()) {
                let planned = plan_pull(&mut change, skill, force)?;
                if pulled.iter().any(|other| other.path == planned.path) {
                    let message = format!("two of these skills belong in {}", planned.path.display());
                    bail!(Problem::new("conflict", message).hint("choose one of them"));
                }
                pulled.push(planned);
            }
            change.commit()?;
            Ok(pulled)
        })?;
        usage::record_pull(self, skills.iter().map(|skill| skill.name.clone()).collect());
        Ok(Pulled { skills, trust: pi_visibility::advice(self, &project.dir) })
    }

    /// The skill that `wanted` names. Among several of that name, the installed one wins. If none is installed,
    /// this gives the first, and the ids of all of them.
    pub(crate) fn choose<'c>(
        &self,
        index: &'c SkillIndex,
        project: Option<&Project>,
        wanted: &str,
    ) -> Result<(LibrarySkill<'c>, Vec<String>)> {
        let found = index.resolve(wanted, self)?;
        let entry = project.and_then(|project| project.manifest.find(&found[0].first().record.name));
        let upstream = entry.map(|entry| entry.upstream(self, index)).transpose()?.flatten();
        Ok(match upstream.filter(|skill| found.iter().any(|variant| variant.copy(skill).is_some())) {
            Some(installed) => (installed, Vec::new()),
            None => (found[0].first().clone(), found.iter().map(Variant::id).collect()),
        })
    }
}

fn plan_pull(change: &mut Transaction, skill: &LibrarySkill, force: bool) -> Result<PulledSkill> {
    let (hub, index, project) = (change.hub, change.index, &change.project);
    library_guard::remember_source(hub, skill);
    let (name, folder) = (&skill.record.name, folder_name(&skill.record.name, "skill"));
    let with_folder = || project.manifest.skills.iter().filter(|old| project.skill_dir(old).is_some());
    let old = with_folder().find(|old| old.name.to_lowercase() == name.to_lowercase());
    let old = old.or_else(|| with_folder().find(|old| old.folder() == folder));
    let dir = project.dir.join(old.map_or(&*folder, ManifestEntry::folder));
    let path = skill::file_in(&dir).unwrap_or_else(|| dir.join(FILE_NAME));
    let untouched = PulledSkill { name: name.clone(), status: "unchanged", path, repaired: false };
    // The library keeps this skill in the install folder itself. It gets no manifest entry, which would mark
    // the original as a copy that may be deleted.
    if library_guard::is_folder_of(&dir, skill) {
        return Ok(untouched);
    }
    let (files, repaired) = origin::prepare(hub, skill)?;
    let entry = ManifestEntry::pin(hub, skill, &files, old);
    let unpinned = ManifestEntry { name: folder, ..ManifestEntry::default() };
    let (state, local) = project.inspect_for(old.unwrap_or(&unpinned), &entry.files);
    let has_same_files = local.hashes() == entry.files;
    let other = match old {
        // An entry without a hash can be compared only by its files.
        Some(old) if old.hash.is_none() && has_same_files => None,
        Some(old) if old.hash != entry.hash && !old.came_from(hub, index, skill)? => Some(old),
        _ => None,
    };
    if !force {
        let loss = old.and_then(|old| force_warning(old, state, &local));
        let loss = loss.map(|loss| format!("; {loss}")).unwrap_or_default();
        let with_loss = |problem: Problem| Problem { hint: problem.hint.map(|hint| hint + &loss), ..problem };
        if let Some(other) = other {
            let (installed, theirs) = (&other.name, other.shown_origin(hub, index)?);
            let ours = hub.places.show(Path::new(&origin::location(hub, skill)));
            let message =
                format!("{installed} is installed from {theirs}, and {name} from {ours} is another skill");
            let hint =
                "a project has one skill of a name: keep it, or replace it with `skill-hub pull --force`";
            bail!(with_loss(Problem::new("conflict", message).hint(hint)));
        }
        // A downgrade is refused. Models pull installed skills just to read them, and that must not undo a
        // teammate's update.
        if old.is_some_and(|old| version_history::may_be_downgrade(hub, skill, old, &entry)) {
            let message = format!("your library's {name} may be older than the pinned one, or another skill");
            let hint =
                "`skill-hub install` brings the pinned version, and `skill-hub pull --force` the library's";
            let problem = with_loss(Problem::new("conflict", message).hint(hint));
            ensure!(untouched.path.exists(), problem);
            hub.observer.warn(&problem.with_hint());
            return Ok(untouched);
        }
        origin::refuse_lfs_pointers(name, &files, old).map_err(with_loss)?;
    }
    version_history::record(hub, skill, &entry, old.filter(|_| other.is_none()));
    let status = match state {
        _ if other.is_some() => "replaced",
        InstallState::Missing => "installed",
        _ if has_same_files && !local.lacks_modes_of(&files) => "unchanged",
        _ => "updated",
    };
    if status == "unchanged" && old.is_none() && change.owner(entry.folder(), &local, force)?.is_some() {
        return Ok(untouched);
    }
    if status != "unchanged" && state != InstallState::Missing && !force {
        // The errors below suggest --force, so first refuse what --force cannot do either.
        change.refuse_library_folder(entry.folder(), &local, old.is_none() || state.may_be_edited())?;
        let old = old.ok_or_else(|| {
            let message = format!("{} holds a skill that was not pulled under this name", dir.display());
            Problem::new("conflict", message)
                .hint("rename that folder to keep it, or replace it with `skill-hub pull --force`")
        })?;
        project.refuse_if_edited(old, state, &local, "pull")?;
    }
    if status != "unchanged" {
        change.write(entry.folder(), &local, &files, force)?;
    }
    change.record(entry, &files);
    Ok(PulledSkill { name: name.clone(), status, path: dir.join(FILE_NAME), repaired })
}

impl Pulled {
    pub fn render(&self, places: &Places) -> String {
        let line = |PulledSkill { name, status, path, repaired }: &PulledSkill| {
            let repaired = if *repaired { " (repaired so that Pi loads it)" } else { "" };
            format!("{status} {name} in {}{repaired}", places.show(path.parent().unwrap_or(path)))
        };
        self.skills.iter().map(line).chain(self.trust.map(Into::into)).map(|line| line + "\n").collect()
    }
}
