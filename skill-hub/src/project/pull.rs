//! Copies skills from the libraries into the agents' folders.

use anyhow::{Result, bail, ensure};
use itertools::Itertools;
use shared::{Problem, links, text};

use super::approval::Approval;
use super::pull_plan::{Prepared, plan_pull};
use super::pull_report::{Pulled, PulledSkill};
use super::transaction::Transaction;
use super::{Installations, ManifestEntry, library_guard, origin, pi_visibility};
use crate::agents::{self, SkillFolder};
use crate::index::{LibrarySkill, SkillIndex, Variant};
use crate::library::Library;
use crate::skill::folder_name;
use crate::{Hub, usage};

#[derive(Clone, Copy, Default)]
pub struct PullOptions<'a> {
    /// The user's edits and folders are replaced.
    pub force: bool,
    /// The library's version is taken even if it may be older than the pin.
    pub allow_older: bool,
    /// The name to install the one skill under.
    pub rename: Option<&'a str>,
    /// `None` if the user's own command is their yes.
    pub approval: Option<Approval<'a>>,
}

/// A skill to install, and the name that it gets.
pub(crate) struct Chosen<'a> {
    pub skill: LibrarySkill<'a>,
    pub name: String,
}

impl Hub<'_> {
    /// Installs all of `names` or none.
    pub fn pull(&self, names: &[String], options: PullOptions) -> Result<Pulled> {
        let installations = Installations::open_or_warn(self, Some(self.scope));
        let work = |index: &SkillIndex| {
            let choose = |name: &String| {
                let (chosen, ids) = self.choose(index, &installations, name)?;
                if ids.len() > 1 {
                    let (count, taken, others) = (ids.len(), &ids[0], ids[1..].iter().take(5).join(", "));
                    self.observer.warn(&format!(
                        "{count} different skills have this name; taking {taken}. Others: {others}"
                    ));
                }
                anyhow::Ok(chosen)
            };
            self.pull_chosen(index, &installations, names.iter().map(choose).try_collect()?, options)
        };
        let libraries = self.libraries_with(&installations, names)?;
        self.with_index_for(&libraries, (!options.force).then_some(names), work)
    }

    /// The libraries in use, and the sources of those of `names` that are installed.
    pub(crate) fn libraries_with(
        &self,
        installations: &Installations,
        names: &[String],
    ) -> Result<Vec<Library>> {
        let entries = names.iter().filter_map(|name| Some(installations.find(name)?.1.clone())).collect_vec();
        let libraries = if entries.is_empty() { Vec::new() } else { self.libraries_for(&entries)? };
        if libraries.is_empty() { self.libraries() } else { Ok(libraries) }
    }

    /// The skill that `wanted` names. Among several of that name, the installed one wins. If none is installed,
    /// this gives the first, and the ids of all of them.
    pub(crate) fn choose<'c>(
        &self,
        index: &'c SkillIndex,
        installations: &Installations,
        wanted: &str,
    ) -> Result<(Chosen<'c>, Vec<String>)> {
        let upstream = |entry: &ManifestEntry| entry.upstream(self, index);
        if let Some((_, entry)) = installations
            .find(wanted)
            .filter(|(_, entry)| entry.source_name.is_some() && !wanted.contains('@'))
            && let Some(skill) = upstream(entry)?
        {
            return Ok((Chosen { skill, name: entry.name.clone() }, Vec::new()));
        }
        let found = index.resolve(wanted, self)?;
        let installed = installations
            .find(&found[0].first().record.name)
            .map(|(_, entry)| upstream(entry))
            .transpose()?
            .flatten();
        let (skill, ids) =
            match installed.filter(|skill| found.iter().any(|variant| variant.copy(skill).is_some())) {
                Some(installed) => (installed, Vec::new()),
                None => (found[0].first().clone(), found.iter().map(Variant::id).collect()),
            };
        Ok((Chosen { name: skill.record.name.clone(), skill }, ids))
    }

    /// Installs all of `chosen` or none, once the user has approved of those that need it. Only if some are
    /// pinned in other folders already can a kill come between one folder's change and the next.
    pub(crate) fn pull_chosen(
        &self,
        index: &SkillIndex,
        installations: &Installations,
        mut chosen: Vec<Chosen>,
        options: PullOptions,
    ) -> Result<Pulled> {
        chosen = chosen.into_iter().unique_by(|it| (it.skill.path(), it.name.clone())).collect();
        if let Some(name) = options.rename {
            let [only] = &mut chosen[..] else {
                bail!(Problem::new("usage", "--as names one skill").hint("choose one skill"))
            };
            let valid = folder_name(&name.replace('_', "-"), "my-skill");
            let bad_name =
                Problem::new("usage", format!("\"{}\" is no name for a skill", text::one_line(name, 100)));
            ensure!(
                valid == name && name.len() <= 64,
                bad_name
                    .hint(format!("use up to 64 lower-case letters, digits and hyphens, such as {valid}"))
            );
            only.name = valid;
        }
        let destination = self.destination()?;
        let prepared: Vec<Prepared> =
            chosen.into_iter().map(|it| self.prepare(it, installations, &destination)).try_collect()?;
        // The question comes before any folder is locked or made, since the answer can take minutes and may be no.
        let flagged = prepared.iter().filter_map(|it| it.flagged(self, installations)).collect_vec();
        if let Some(approval) = options.approval.filter(|_| !flagged.is_empty()) {
            let hint =
                "`skill-hub show NAME` prints a skill of your libraries, and with --from SOURCE any other";
            ensure!(approval(&flagged)?, Problem::new("consent", "nothing was installed").hint(hint));
        }
        let folders = prepared.iter().map(|it| it.folder.clone()).collect_vec();
        let (mut changes, mut skills) =
            (Transaction::begin_each(self, index, &folders)?, Vec::<PulledSkill>::new());
        let mut taken = foldhash::HashSet::default();
        for (prepared, folder) in prepared.into_iter().zip(&folders) {
            let planned = plan_pull(Transaction::of(&mut changes, folder), prepared, options)?;
            if !taken.insert(planned.path.clone()) {
                let message = format!("two of these skills belong in {}", planned.path.display());
                bail!(Problem::new("conflict", message).hint("choose one of them"));
            }
            skills.push(planned);
        }
        changes.into_iter().try_for_each(Transaction::commit)?;
        self.compare_with_installed(&mut skills);
        usage::record_pull(self, skills.iter().map(|skill| skill.name.clone()).collect());
        let is_for_pi = self.agents.is_empty() || self.agents.contains(&agents::PI);
        let trust = folders
            .iter()
            .dedup()
            .filter(|_| is_for_pi)
            .find_map(|folder| pi_visibility::advice(self, &folder.dir));
        Ok(Pulled { skills, trust })
    }

    /// Reads the files of `chosen`, and settles where its copy is. That is `destination`, unless the skill is in
    /// another agent's folder already and a link can stand in for it.
    fn prepare<'c>(
        &self,
        chosen: Chosen<'c>,
        installations: &Installations,
        destination: &SkillFolder,
    ) -> Result<Prepared<'c>> {
        let Chosen { skill, name } = chosen;
        let owner = destination.owner(self).filter(|_| self.agents.is_empty());
        let holds_original = |folder: &SkillFolder| {
            library_guard::is_folder_of(&folder.dir.join(folder_name(&name, "skill")), &skill)
        };
        let with_original =
            || installations.0.iter().find(|it| !self.agents.is_empty() && holds_original(&it.folder));
        let existing = installations.find(&name).map(|(pinned, _)| pinned).or_else(with_original);
        let folder = existing
            .filter(|_| !self.agents.is_empty() || owner.is_some())
            .map_or(destination, |it| &it.folder)
            .clone();
        let implied = owner.filter(|agent| folder != *destination && !folder.is_read_by(agent, self));
        let source_name = Some(skill.record.name.clone()).filter(|own| *own != name);
        let naming = ManifestEntry { name: name.clone(), source_name, ..ManifestEntry::default() };
        let (files, repaired) = if holds_original(&folder) {
            Default::default()
        } else {
            origin::prepare(self, &skill, &naming)?
        };
        let agents = self.agents.iter().copied().chain(implied).collect();
        Ok(Prepared { inspection: skill.inspect(&files), skill, naming, folder, agents, files, repaired })
    }

    /// Warns of each other skill that has the name of a new one, and drops the siblings that are installed.
    fn compare_with_installed(&self, pulled: &mut [PulledSkill]) {
        let found = self.found_skills().into_iter().into_group_map_by(|skill| skill.name.to_lowercase());
        let named = |name: &str| found.get(&name.to_lowercase()).into_iter().flatten();
        for skill in pulled {
            let dir = skill.path.parent().unwrap_or(&skill.path);
            let real_dir = links::real(dir);
            let others = named(&skill.name).filter(|other| other.real_dir != real_dir);
            for other in others.unique_by(|other| &other.real_dir).filter(|_| skill.status != "unchanged") {
                let (ours, theirs) = (self.places.show(dir), self.places.show(&other.dir));
                self.observer.warn(&format!(
                    "you already have {} in {theirs}; for an agent that also reads {ours}, one shadows the other. `skill-hub shelve` or --as avoids that",
                    skill.name
                ));
            }
            let is_beside = |name: &str| named(name).any(|other| other.dir.parent() == dir.parent());
            skill.inspection.forget_siblings(|sibling| is_beside(&sibling.name));
        }
    }
}
