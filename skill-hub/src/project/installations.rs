//! Finds pinned skills in every folder that has a manifest, and the project that a subfolder belongs to.

use anyhow::Result;
use itertools::Itertools;
use shared::observer::Silent;
use shared::{Places, Problem, git, text};

use super::skills_lock::SkillsLock;
use super::{Installation, ManifestEntry, manifest, skills_lock};
use crate::agents::found::FoundSkill;
use crate::agents::{self, Scope};
use crate::index::{SkillIndex, Variant};
use crate::{Hub, Target};

/// Several skill folders, each with its manifest.
pub struct Installations(pub Vec<Installation>);

impl Installations {
    pub fn open(hub: &Hub, scope: Scope) -> Result<Self> {
        if scope == Scope::Project {
            hub.install_dir()?;
        }
        Ok(Self(hub.skill_folders(scope).iter().map(|folder| Installation::open(hub, folder)).try_collect()?))
    }

    /// Those of `scope` or of both scopes, for commands that can do without a damaged one.
    pub(crate) fn open_or_warn(hub: &Hub, scope: Option<Scope>) -> Self {
        let warn = |error: &anyhow::Error| hub.observer.warn(&Problem::describe(error).with_hint());
        let _ = hub.install_dir().map_err(anyhow::Error::from).inspect_err(warn);
        let folders = scope.map_or_else(|| hub.all_skill_folders(), |scope| hub.skill_folders(scope));
        Self(
            folders
                .iter()
                .filter_map(|folder| Installation::open(hub, folder).inspect_err(warn).ok())
                .collect(),
        )
    }

    pub fn count(&self) -> usize {
        self.0.iter().map(|it| it.manifest.skills.len()).sum()
    }

    /// The first entry that `name` means.
    pub(crate) fn find(&self, name: &str) -> Option<(&Installation, &ManifestEntry)> {
        self.0.iter().find_map(|it| Some((it, it.manifest.find(name)?)))
    }

    /// Whether any of `names` is pinned, or with no names, any skill.
    fn pins_any(&self, hub: &Hub, names: &[String]) -> bool {
        let has_any = || self.count() > 0 || skills_lock::path(hub.places, Scope::Project).exists();
        names.iter().any(|name| self.find(name).is_some()) || (names.is_empty() && has_any())
    }

    /// Whether `variant` is installed, rather than a different skill of the same name.
    pub(crate) fn has(&self, hub: &Hub, index: &SkillIndex, variant: &Variant) -> Result<bool> {
        self.0.iter().map(|it| it.has(hub, index, variant)).process_results(|mut each| each.any(|has| has))
    }

    /// The entries that `names` mean, or all if there are none, as far as they serve the agents in effect.
    pub(super) fn select(
        &self,
        hub: &Hub,
        names: &[String],
    ) -> Result<Vec<(&Installation, Vec<ManifestEntry>)>, Problem> {
        let selected = self
            .0
            .iter()
            .map(|it| (it, it.select(hub, names)))
            .filter(|(_, entries)| !entries.is_empty())
            .collect_vec();
        let is_found = |name: &&String| {
            selected
                .iter()
                .any(|(it, entries)| it.manifest.find(name).is_some_and(|entry| entries.contains(entry)))
        };
        names.iter().find(|name| !is_found(name)).map_or(Ok(selected), |name| Err(self.not_pinned(hub, name)))
    }

    pub(super) fn not_pinned(&self, hub: &Hub, name: &str) -> Problem {
        let pinned = self.0.iter().flat_map(|it| &it.manifest.skills);
        let near = text::nearest(name, pinned.map(|entry| entry.name.as_str()), 3);
        let (place, other, flag) = match hub.scope {
            Scope::Project => {
                ("in this project", Scope::User, "it is installed for all of your projects; add --global")
            }
            Scope::User => ("globally", Scope::Project, "it is installed in this project; add --project"),
        };
        let is_seen = |found: &FoundSkill| hub.agents.iter().any(|agent| found.folder.is_read_by(agent, hub));
        let namesakes = hub.found_skills().into_iter().filter(|found| found.is_named(name)).collect_vec();
        let hint = if self.find(name).is_some() && !namesakes.iter().any(is_seen) {
            "it is installed for other agents, which `skill-hub list` shows".into()
        } else if self.find(name).is_none()
            && SkillsLock::read(hub.places, hub.scope).is_ok_and(|lock| lock.skills.contains_key(name))
        {
            format!("it is in the lock of `skills`; `skill-hub install{}` takes that over", hub.scope.flag())
        } else if Self::open(hub, other).is_ok_and(|other| other.find(name).is_some()) {
            flag.into()
        } else if let Some(found) = namesakes.iter().find_or_first(|found| is_seen(found)) {
            let dir = hub.places.show(&found.dir);
            format!(
                "{dir} was not pulled by skill-hub; `skill-hub shelve` takes it out of the agents' sight and keeps it"
            )
        } else if near.is_empty() {
            "`skill-hub list` shows what is installed".into()
        } else {
            format!("did you mean {}?", near.join(", "))
        };
        let agents = agents::for_names(&hub.agents);
        Problem::new(
            "unknownSkill",
            format!("\"{}\" is not pinned {place}{agents}", text::one_line(name, 100)),
        )
        .hint(hint)
    }
}

impl Hub<'_> {
    /// Acts on the installed skills `names`, or on all. For a user who installs globally by default, those are
    /// the global ones unless the project has them.
    pub fn for_installed(self, target: &Target, names: &[String]) -> Self {
        let is_in_project =
            || Installations::open(&self, Scope::Project).map_or(true, |it| it.pins_any(&self, names));
        let default =
            || self.settings.default_target.scope.filter(|scope| *scope == Scope::User && !is_in_project());
        let scope = target.scope.or_else(default);
        self.for_target(&Target { scope, agents: target.agents.clone() })
    }
}

/// `places`, with the nearest folder that has a manifest, a lock of `skills` or settings of ours as its project.
/// The search ends with the repository, and short of the home folder and of folders that all users share.
pub fn find_project(places: &Places) -> Places {
    let is_project = |places: &Places| {
        let has_manifest = |hub: Hub| {
            hub.skill_folders(Scope::Project)
                .iter()
                .any(|folder| folder.dir.join(manifest::FILE_NAME).exists())
        };
        places.project.join(".pi/skill-hub.json").exists()
            || skills_lock::path(places, Scope::Project).exists()
            || Hub::open(places, &[], &Silent).is_ok_and(has_manifest)
    };
    let within_repository = places.start.ancestors().take_while_inclusive(|dir| !dir.join(".git").exists());
    let is_own = |dir: &&std::path::Path| {
        !git::holds_home(dir, &places.home) && !crate::skill::bundle::mode::is_shared(dir)
    };
    let candidates = within_repository.take_while(is_own).map(|dir| places.in_project(dir)).collect_vec();
    // With nothing above the starting folder, there is no need to look into it.
    candidates.iter().find(|it| candidates.len() == 1 || is_project(it)).unwrap_or(places).clone()
}
