//! Copies skills from the libraries into the agents' folders.

use std::path::Path;

use anyhow::{Result, bail, ensure};
use itertools::Itertools;
use shared::tool_table::Question;
use shared::{Problem, links, text};

use super::local_edits::force_warning;
use super::pull_report::{self, Pulled, PulledSkill};
use super::transaction::Transaction;
use super::{
    InstallState, Installations, ManifestEntry, agent_links, library_guard, origin, pi_visibility,
    version_history,
};
use crate::agents::{self, Agent, SkillFolder};
use crate::index::{LibrarySkill, SkillIndex, Variant};
use crate::inspection::Inspection;
use crate::library::Library;
use crate::skill::{self, FILE_NAME, folder_name};
use crate::{Hub, usage};

/// Gets the user's answer to a question about skills that run or hide something.
pub type Approval<'a> = &'a dyn Fn(&Question) -> Result<bool>;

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
        let installations = Installations::open(self, self.scope)?;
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
            self.pull_chosen(index, names.iter().map(choose).try_collect()?, options)
        };
        let libraries = self.libraries_with(&installations, names)?;
        // Under --force the user's files are at stake, so every library is checked for links to them.
        if options.force {
            self.with_index_of(&libraries, work)
        } else {
            self.with_index_for(&libraries, names, work)
        }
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

    /// Installs all of `chosen` or none, once the user has approved of those that need it.
    pub(crate) fn pull_chosen(
        &self,
        index: &SkillIndex,
        mut chosen: Vec<Chosen>,
        options: PullOptions,
    ) -> Result<Pulled> {
        chosen = chosen.into_iter().unique_by(|it| (it.skill.path(), it.name.clone())).collect();
        if let Some(name) = options.rename {
            let [only] = &mut chosen[..] else {
                bail!(Problem::new("usage", "--as names one skill").hint("choose one skill"))
            };
            let hint = format!(
                "use lower-case letters, digits and hyphens, such as {}",
                folder_name(name, "my-skill")
            );
            let bad_name =
                Problem::new("usage", format!("\"{}\" is no name for a skill", text::one_line(name, 100)));
            ensure!(folder_name(name, "") == name && (1..=64).contains(&name.len()), bad_name.hint(hint));
            only.name = name.into();
        }
        let mut approved = None;
        let (changes, mut skills) = loop {
            let (changes, skills) = self.plan_pulls(index, &chosen, options)?;
            let question =
                pull_report::question(&skills).filter(|question| Some(&question.token) != approved.as_ref());
            let Some((question, approval)) = question.zip(options.approval) else { break (changes, skills) };
            // The answer can take minutes, so the folders are unlocked first. The plan is then made again.
            drop(changes);
            ensure!(
                approval(&question)?,
                Problem::new("consent", "nothing was installed").hint("`skill-hub show NAME` prints a skill")
            );
            approved = Some(question.token);
        };
        let trust =
            changes.iter().find_map(|change| pi_visibility::advice(self, &change.installation.folder.dir));
        changes.into_iter().try_for_each(Transaction::commit)?;
        self.compare_with_installed(&mut skills);
        usage::record_pull(self, skills.iter().map(|skill| skill.name.clone()).collect());
        Ok(Pulled {
            skills,
            trust: trust.filter(|_| self.agents.is_empty() || self.agents.contains(&agents::PI)),
        })
    }

    fn plan_pulls<'t>(
        &'t self,
        index: &'t SkillIndex,
        chosen: &[Chosen],
        options: PullOptions,
    ) -> Result<(Vec<Transaction<'t>>, Vec<PulledSkill>)> {
        let (installations, destination) = (Installations::open(self, self.scope)?, self.destination()?);
        // A skill that is pinned in another folder keeps its one copy there, if a link can stand in for it.
        let owner = destination.owner(self).filter(|_| self.agents.is_empty());
        let may_link = !self.agents.is_empty() || owner.is_some();
        let folder_for = |it: &Chosen| {
            installations
                .find(&it.name)
                .filter(|_| may_link)
                .map_or(&destination, |(pinned, _)| &pinned.folder)
                .clone()
        };
        let folders: Vec<SkillFolder> = chosen.iter().map(folder_for).collect();
        let (mut changes, mut pulled) =
            (Transaction::begin_each(self, index, &folders)?, Vec::<PulledSkill>::new());
        for (chosen, folder) in chosen.iter().zip(&folders) {
            let change = changes
                .iter_mut()
                .find(|change| change.installation.folder == *folder)
                .expect("one for each folder");
            let implied = owner.filter(|agent| *folder != destination && !folder.is_read_by(agent, self));
            let planned = plan_pull(
                change,
                chosen,
                &self.agents.iter().copied().chain(implied).collect_vec(),
                options,
            )?;
            if pulled.iter().any(|other| other.path == planned.path) {
                let message = format!("two of these skills belong in {}", planned.path.display());
                bail!(Problem::new("conflict", message).hint("choose one of them"));
            }
            pulled.push(planned);
        }
        Ok((changes, pulled))
    }

    /// Warns of each other skill that has the name of a new one, and drops the siblings that are installed.
    fn compare_with_installed(&self, pulled: &mut [PulledSkill]) {
        let found = self.found_skills();
        for skill in pulled {
            let dir = skill.path.parent().unwrap_or(&skill.path);
            let real_dir = links::real(dir);
            let others = found.iter().filter(|other| {
                other.name.to_lowercase() == skill.name.to_lowercase() && other.real_dir != real_dir
            });
            for other in others.unique_by(|other| &other.real_dir).filter(|_| skill.status != "unchanged") {
                let (ours, theirs) = (self.places.show(dir), self.places.show(&other.dir));
                self.observer.warn(&format!(
                    "you already have {} in {theirs}; for an agent that also reads {ours}, one shadows the other. `skill-hub shelve` or --as avoids that",
                    skill.name
                ));
            }
            let is_beside = |name: &str| {
                found.iter().any(|other| other.name == name && other.dir.parent() == dir.parent())
            };
            skill.inspection.forget_siblings(|sibling| is_beside(&sibling.name));
        }
    }
}

/// Plans to install `chosen` in the folder of `change`, with links for `agents`.
fn plan_pull(
    change: &mut Transaction,
    chosen: &Chosen,
    agents: &[&'static Agent],
    options: PullOptions,
) -> Result<PulledSkill> {
    let (hub, index, installation, force) = (change.hub, change.index, &change.installation, options.force);
    let (Chosen { skill, name }, folder) = (chosen, folder_name(&chosen.name, "skill"));
    library_guard::remember_source(hub, skill);
    let with_folder =
        || installation.manifest.skills.iter().filter(|old| installation.skill_dir(old).is_some());
    let old = with_folder().find(|old| old.name.to_lowercase() == name.to_lowercase());
    let old = old.or_else(|| with_folder().find(|old| old.folder() == folder)).cloned();
    let (old, unpinned) = (old.as_ref(), ManifestEntry { name: folder, ..ManifestEntry::default() });
    let mut like = ManifestEntry {
        dir: Some(old.unwrap_or(&unpinned).folder().into()).filter(|dir| dir != name),
        name: name.clone(),
        source_name: Some(skill.record.name.clone()).filter(|own| own != name),
        ..old.cloned().unwrap_or_default()
    };
    if !agents.is_empty() {
        let earlier = old.map(|old| installation.agents_of(hub, old)).unwrap_or_default();
        like.agents = agent_links::recorded(&[&earlier, agents].concat(), &like.agents);
    }
    let dir = installation.folder.dir.join(like.folder());
    let untouched = PulledSkill {
        name: name.clone(),
        status: "unchanged",
        path: skill::file_in(&dir).unwrap_or_else(|| dir.join(FILE_NAME)),
        links: installation.links_for(hub, like.folder(), &like.known_agents())?,
        repaired: false,
        inspection: Inspection::default(),
        hash: String::new(),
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
    let (files, repaired) = origin::prepare(hub, skill, Some(&like))?;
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
    let (hash, inspection) = (entry.hash.clone().unwrap_or_default(), skill.inspect(&files));
    change.record(entry, &files);
    Ok(PulledSkill { status, path: dir.join(FILE_NAME), repaired, inspection, hash, ..untouched })
}
