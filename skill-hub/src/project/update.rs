//! Updates installed skills from their sources, and never loses an edit.

use anyhow::Result;
use shared::Problem;

use super::file_changes::Rewrite;
use super::local_edits::{changed_paths, force_warning};
use super::merge::{self, MergeBase};
use super::pinned_sources::{Consent, Refetch};
use super::transaction::Transaction;
use super::update_report::{UpdateOutcome, Updated, UpdatedSkill};
use super::{
    InstallState, Installation, Installations, ManifestEntry, is_fatal, library_guard, origin,
    version_history,
};
use crate::Hub;
use crate::index::{LibrarySkill, SkillIndex};
use crate::skill::WHOLE_FOLDER;
use crate::skill::bundle::Bundle;

#[derive(Debug, Clone, Copy, Default)]
pub struct UpdateOptions {
    /// A file in conflict stays as it is here, and the rest of its skill is updated.
    pub keep_mine: bool,
    /// The library's version is taken even if it may be older than the pin.
    pub allow_older: bool,
    /// The sources are read as they were last fetched.
    pub offline: bool,
}

/// What updating one skill comes to.
struct Plan<'a> {
    report: UpdatedSkill,
    /// Its library's skill and the pin for it, unless that may be older or is incomplete.
    seen: Option<(LibrarySkill<'a>, ManifestEntry)>,
    /// The library's files, if the new pin is to be recorded.
    upstream: Option<Bundle>,
    /// The installed files, and those that replace them.
    rewrite: Option<(Bundle, Bundle)>,
}

impl Hub<'_> {
    /// Updates the named skills, or all.
    pub fn update(&self, names: &[String], options: UpdateOptions, consent: Consent) -> Result<Updated> {
        self.each_pinned(
            names,
            (!options.offline).then_some(Refetch::Approved),
            consent,
            |installation, index| {
                let mut change = Transaction::begin(self, index, &installation.folder)?;
                let mut skills = Vec::new();
                for entry in change.installation.select(self, names) {
                    let planned = Plan::new(self, index, &change.installation, &entry, options);
                    skills.push(settle(&entry, planned.and_then(|plan| plan.stage(&mut change, &entry)))?);
                }
                change.commit().map(|()| skills)
            },
        )
    }

    /// Fetches the libraries too, and gives the skills that [`Self::update`] would then change or could not update.
    pub fn outdated(&self, names: &[String], options: UpdateOptions, consent: Consent) -> Result<Updated> {
        let mut planned = self.each_pinned(
            names,
            (!options.offline).then_some(Refetch::All),
            consent,
            |installation, index| {
                let plan =
                    |entry| Plan::new(self, index, installation, entry, options).map(|plan| plan.report);
                installation.select(self, names).iter().map(|entry| settle(entry, plan(entry))).collect()
            },
        )?;
        planned.skills.retain(|skill| skill.status != UpdateOutcome::Unchanged);
        Ok(planned)
    }

    /// Fetches the sources of the skills that `names` mean, and runs `work` on each folder that has any of them.
    fn each_pinned(
        &self,
        names: &[String],
        refetch: Option<Refetch>,
        consent: Consent,
        work: impl Fn(&Installation, &SkillIndex) -> Result<Vec<UpdatedSkill>>,
    ) -> Result<Updated> {
        let installations = Installations::open(self, self.scope)?;
        let selected = installations.select(self, names)?;
        installations.warn_of_unpinned(self);
        let entries: Vec<_> = selected.iter().flat_map(|(_, entries)| entries.clone()).collect();
        let mut failures = std::collections::HashMap::new();
        if let Some(which) = refetch {
            self.approve_sources(&entries, consent)?;
            failures = self.fetch_sources(&entries, which)?;
        }
        let (libraries, mut skills) = (self.libraries_for(&entries)?, Vec::new());
        for (installation, _) in selected {
            skills.extend(self.with_index_of(&libraries, |index| work(installation, index))?);
        }
        // An old snapshot can still bring an update, but cannot show that there is none.
        for skill in &mut skills {
            match failures.get(&skill.name) {
                Some(problem) if matches!(skill.status, UpdateOutcome::Updated | UpdateOutcome::Merged) => {
                    self.observer
                        .warn(&format!("{} is as it was last fetched: {}", skill.name, problem.message));
                }
                Some(problem) => {
                    (skill.status, skill.gone, skill.error) =
                        (UpdateOutcome::Failed, false, Some(problem.clone()));
                }
                None => {}
            }
        }
        Ok(Updated { skills })
    }
}

/// Turns an error that concerns `entry` alone into its outcome.
fn settle(entry: &ManifestEntry, result: Result<UpdatedSkill>) -> Result<UpdatedSkill> {
    match result {
        Err(error) if !is_fatal(&error) => Ok(UpdatedSkill {
            error: Some(Problem::describe(&error)),
            ..report(entry, UpdateOutcome::Failed)
        }),
        result => result,
    }
}

fn report(entry: &ManifestEntry, status: UpdateOutcome) -> UpdatedSkill {
    let (conflicts, changed, notices, latest, gone, error, loss) = Default::default();
    let (name, revision) = (entry.name.clone(), entry.revision.clone());
    UpdatedSkill { name, status, conflicts, changed, notices, revision, latest, gone, error, loss }
}

impl<'a> Plan<'a> {
    fn new(
        hub: &Hub,
        index: &'a SkillIndex,
        installation: &Installation,
        entry: &ManifestEntry,
        options: UpdateOptions,
    ) -> Result<Self> {
        let mut plan = Self {
            report: report(entry, UpdateOutcome::NoUpstream),
            seen: None,
            upstream: None,
            rewrite: None,
        };
        match entry.upstream(hub, index)? {
            Some(skill) => {
                plan.report.status = plan.compare(hub, index, installation, entry, skill, options)?;
            }
            None => plan.report.gone = entry.is_gone(hub, index)?,
        }
        if !plan.report.status.is_success() && plan.report.status != UpdateOutcome::LibraryBehind {
            let incoming = plan.report.conflicts.iter().map(|path| (path.clone(), String::new())).collect();
            let (state, local) = installation.inspect_for(entry, &incoming);
            plan.report.loss = force_warning(entry, state, &local);
        }
        Ok(plan)
    }

    /// Fills in the plan from the installed files of `entry` and its library's `skill`, and gives the outcome.
    fn compare(
        &mut self,
        hub: &Hub,
        index: &SkillIndex,
        installation: &Installation,
        entry: &ManifestEntry,
        skill: LibrarySkill<'a>,
        options: UpdateOptions,
    ) -> Result<UpdateOutcome> {
        let (upstream, _) = origin::prepare(hub, &skill, entry)?;
        let next = ManifestEntry::pin(hub, &skill, &upstream, Some(entry));
        let dir = installation.folder.dir.join(entry.folder());
        self.report.latest.clone_from(&next.revision);
        if library_guard::is_folder_of(&dir, &skill) {
            (self.seen, self.upstream) = (Some((skill, next)), Some(upstream));
            return Ok(UpdateOutcome::Unchanged);
        }
        let (state, local) = installation.inspect_for(entry, &next.files);
        if !options.allow_older && version_history::may_be_downgrade(hub, &skill, entry, &next) {
            return Ok(UpdateOutcome::LibraryBehind);
        }
        self.report.conflicts =
            origin::lfs_pointers(&upstream, Some(entry)).into_iter().map(Into::into).collect();
        if !self.report.conflicts.is_empty() {
            return Ok(UpdateOutcome::Incomplete);
        }
        self.seen = Some((skill.clone(), next.clone()));
        let entry = &installation.base_version(hub, entry, state);
        if next.hash == entry.hash
            && matches!(state, InstallState::Clean | InstallState::Edited)
            && !local.lacks_modes_of(&upstream)
        {
            return Ok(UpdateOutcome::Unchanged);
        }
        if next.hash != entry.hash {
            let before = if entry.hash.is_some() { entry.files.clone() } else { local.hashes() };
            self.report.changed = changed_paths(&before, &next.files).into_iter().map(Into::into).collect();
            self.report.notices = skill.inspect(&upstream).new_since(&skill.inspect(&local));
        }
        let (mut files, mut conflicts) = if state.may_be_edited() {
            merge::merge(&MergeBase::new(hub, index, entry), &local, &upstream)
        } else {
            (upstream.clone(), Vec::new())
        };
        let is_unread = local.unread.iter().any(|path| path == WHOLE_FOLDER);
        if is_unread {
            conflicts = vec![format!("{} (not a folder that can be read)", entry.folder())];
        } else {
            for path in Rewrite::new(&dir, &local, &files).blocked() {
                files.files.remove(&path);
                conflicts.push(path);
            }
        }
        self.report.conflicts = conflicts;
        if is_unread || !(self.report.conflicts.is_empty() || options.keep_mine) {
            return Ok(if state == InstallState::Unverified {
                UpdateOutcome::Unverified
            } else {
                UpdateOutcome::Conflict
            });
        }
        let hashes = files.hashes();
        let is_same = hashes == local.hashes() && !local.lacks_modes_of(&files);
        (self.upstream, self.rewrite) = (Some(upstream), (!is_same).then_some((local, files)));
        Ok(match hashes == next.files {
            true if is_same => UpdateOutcome::Unchanged,
            true => UpdateOutcome::Updated,
            false => UpdateOutcome::Merged,
        })
    }

    fn stage(self, change: &mut Transaction, entry: &ManifestEntry) -> Result<UpdatedSkill> {
        let Some((skill, next)) = self.seen else { return Ok(self.report) };
        version_history::record(change.hub, &skill, &next, Some(entry));
        library_guard::remember_source(change.hub, &skill);
        if let Some((local, files)) = &self.rewrite {
            change.write(entry.folder(), local, files, false)?;
        }
        if let Some(upstream) = &self.upstream {
            change.record(next, upstream);
        }
        Ok(self.report)
    }
}
