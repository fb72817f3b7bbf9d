//! Decides what pulling one skill does to the folder that it goes to, and refuses what would lose something.

use std::path::Path;

use anyhow::{Result, bail, ensure};
use shared::Problem;

use super::approval::FlaggedSkill;
use super::local_edits::force_warning;
use super::pull::PullOptions;
use super::pull_report::PulledSkill;
use super::transaction::Transaction;
use super::{
    InstallState, Installations, ManifestEntry, agent_links, library_guard, origin, version_history,
};
use crate::Hub;
use crate::agents::{Agent, SkillFolder};
use crate::index::LibrarySkill;
use crate::inspection::Inspection;
use crate::skill::bundle::{self, Bundle};
use crate::skill::{self, FILE_NAME, folder_name};

/// A skill that has been read and looked into, so that the files which the user approves are those installed.
pub struct Prepared<'a> {
    pub skill: LibrarySkill<'a>,
    /// An entry with just the name that it gets, and its own if that is another.
    pub naming: ManifestEntry,
    pub folder: SkillFolder,
    pub agents: Vec<&'static Agent>,
    /// Empty if the library keeps the skill in `folder` itself.
    pub files: Bundle,
    pub repaired: bool,
    pub inspection: Inspection,
}

impl Prepared<'_> {
    /// What to ask the user about, unless the skill needs no approval or each of its agents has these very files.
    pub fn flagged(&self, hub: &Hub, installations: &Installations) -> Option<FlaggedSkill> {
        let hash = self.inspection.needs_approval().then(|| bundle::folder_hash(&self.files.hashes()))?;
        let is_there = installations.find(&self.naming.name).is_some_and(|(installation, entry)| {
            installation.folder == self.folder
                && entry.hash.as_ref() == Some(&hash)
                && installation.inspect(entry).0 == InstallState::Clean
                && !installation.lacks_links(hub, entry, &self.agents)
        });
        (!is_there).then(|| FlaggedSkill {
            name: self.naming.name.clone(),
            inspection: self.inspection.clone(),
            hash,
        })
    }
}

pub fn plan_pull(change: &mut Transaction, prepared: Prepared, options: PullOptions) -> Result<PulledSkill> {
    let (hub, index, installation, force) = (change.hub, change.index, &change.installation, options.force);
    let Prepared { skill, naming, agents, files, repaired, inspection, .. } = prepared;
    let (skill, name) = (&skill, &naming.name);
    library_guard::remember_source(hub, skill);
    let with_folder =
        || installation.manifest.skills.iter().filter(|old| installation.skill_dir(old).is_some());
    let old = with_folder().find(|old| old.name.to_lowercase() == name.to_lowercase());
    let old = old.or_else(|| with_folder().find(|old| old.folder() == folder_name(name, "skill"))).cloned();
    let (old, unpinned) =
        (old.as_ref(), ManifestEntry { name: folder_name(name, "skill"), ..ManifestEntry::default() });
    let mut like = ManifestEntry {
        dir: Some(old.unwrap_or(&unpinned).folder().into()).filter(|dir| dir != name),
        name: name.clone(),
        source_name: naming.source_name.clone(),
        ..old.cloned().unwrap_or_default()
    };
    if !agents.is_empty() {
        let earlier = old.map(|old| installation.agents_of(hub, old)).unwrap_or_default();
        like.agents = agent_links::recorded(&[earlier, agents].concat(), &like.agents);
    }
    let dir = installation.folder.dir.join(like.folder());
    let untouched = PulledSkill {
        name: name.clone(),
        status: "unchanged",
        path: skill::file_in(&dir).unwrap_or_else(|| dir.join(FILE_NAME)),
        links: installation.links_for(hub, like.folder(), &like.known_agents())?,
        repaired: false,
        inspection,
    };
    // The skill's files stay as they are, and only the agents are added.
    let link_only = |change: &mut Transaction, pinned: Option<&ManifestEntry>, untouched: PulledSkill| {
        if let Some(pinned) = pinned {
            change.set_entry(ManifestEntry { agents: like.agents.clone(), ..pinned.clone() });
        }
        Ok(PulledSkill {
            status: if change.link(&like, &[])? > 0 { "linked" } else { "unchanged" },
            ..untouched
        })
    };
    // The library keeps this skill in the install folder itself. It gets no manifest entry, which would mark
    // the original as a copy that may be deleted.
    if library_guard::is_folder_of(&dir, skill) {
        return link_only(change, None, untouched);
    }
    let entry = ManifestEntry::pin(hub, skill, &files, Some(&like));
    let (state, local) = installation.inspect_for(old.unwrap_or(&unpinned), &entry.files);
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
            let hint = "a project has one skill of a name: keep it, replace it with `skill-hub pull --force`, or keep both with --as NAME";
            bail!(with_loss(Problem::new("conflict", message).hint(hint)));
        }
        // A downgrade is refused. Models pull installed skills just to read them, and that must not undo a
        // teammate's update.
        if !options.allow_older
            && old.is_some_and(|old| version_history::may_be_downgrade(hub, skill, old, &entry))
        {
            let message = format!("your library's {name} may be older than the pinned one, or another skill");
            let hint =
                "`skill-hub install` brings the pinned version, and `skill-hub pull --force` the library's";
            let problem = with_loss(Problem::new("conflict", message).hint(hint));
            ensure!(untouched.path.exists(), problem);
            hub.observer.warn(&problem.with_hint());
            return link_only(change, old, untouched);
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
        return link_only(change, None, untouched);
    }
    if status != "unchanged" && state != InstallState::Missing && !force {
        // The errors below suggest --force, so first refuse what --force cannot do either.
        change.refuse_library_folder(entry.folder(), &local, old.is_none() || state.may_be_edited())?;
        let old = old.ok_or_else(|| {
            let message = format!("{} holds a skill that was not pulled under this name", dir.display());
            Problem::new("conflict", message)
                .hint("`skill-hub shelve` moves it aside, --as NAME keeps both, and `skill-hub pull --force` replaces it")
        })?;
        installation.refuse_if_edited(old, state, &local, "pull")?;
    }
    if status != "unchanged" {
        change.write(entry.folder(), &local, &files, force)?;
    }
    let status = if change.link(&entry, &[])? > 0 && status == "unchanged" { "linked" } else { status };
    change.record(entry, &files);
    Ok(PulledSkill { status, path: dir.join(FILE_NAME), repaired, ..untouched })
}
