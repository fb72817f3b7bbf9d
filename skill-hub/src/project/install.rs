//! Installs the exact skills that the manifests pin, as is needed after a clone.

use anyhow::Result;
use itertools::Itertools;
use serde::Serialize;
use shared::Problem;

use super::pin_resolver::PinResolver;
use super::pinned_sources::Consent;
use super::transaction::Transaction;
use super::{
    InstallState, Installation, Installations, ManifestEntry, conflict_marks, is_fatal, pi_visibility,
};
use crate::{Hub, agents};

#[derive(Debug, Serialize)]
pub struct InstallReport {
    pub skills: Vec<RestoredSkill>,
    pub trust: Option<&'static str>,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct RestoredSkill {
    pub name: String,
    /// `installed`, `unchanged`, `linked`, `removed`, `pinned` for one that `skills` had installed, or `edited`
    /// for one that was left as it is.
    pub status: &'static str,
    /// Whether its source no longer has the content that the lock of `skills` records.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub differs_from_lock: bool,
}

#[derive(Debug, Clone, Copy)]
pub struct InstallOptions {
    /// Edited skills are replaced too.
    pub force: bool,
    /// Every source is approved, also one that need not be fetched now.
    pub yes: bool,
}

/// What has become of each skill so far.
#[derive(Default)]
pub(super) struct InstallOutcome {
    skills: Vec<RestoredSkill>,
    pub failures: Vec<anyhow::Error>,
}

impl InstallOutcome {
    pub fn extend(&mut self, other: Self) {
        self.skills.extend(other.skills);
        self.failures.extend(other.failures);
    }

    /// Adds one skill's result, unless it is an error that ends the whole command.
    pub fn add(&mut self, result: Result<RestoredSkill>) -> Result<()> {
        match result {
            Ok(skill) => self.skills.push(skill),
            Err(error) if is_fatal(&error) => return Err(error),
            Err(error) => self.failures.push(error),
        }
        Ok(())
    }
}

impl Hub<'_> {
    /// Installs every missing or outdated skill, with links for its agents and for those in effect. If a skill
    /// cannot be installed, the others still are, and then the error is returned.
    pub fn install(&self, options: InstallOptions, consent: Consent) -> Result<InstallReport> {
        let consent = |source: &str| Ok(options.yes || consent(source)?);
        self.skill_folders(self.scope)
            .iter()
            .try_for_each(|folder| conflict_marks::resolve(self, folder, options.force))?;
        let (InstallOutcome { mut skills, mut failures }, mut trust) = (self.import_locked(&consent)?, None);
        let imported: Vec<String> = skills.iter().map(|skill| skill.name.clone()).collect();
        for installation in Installations::open(self, self.scope)?.0 {
            if !installation.manifest.skills.is_empty() || !installation.dropped().is_empty() {
                let restored = self.restore(&installation, options, &consent)?;
                let is_news =
                    |skill: &RestoredSkill| !imported.contains(&skill.name) || skill.status == "installed";
                for skill in restored.skills.into_iter().filter(is_news) {
                    skills.retain(|earlier| earlier.name != skill.name || !imported.contains(&skill.name));
                    skills.push(skill);
                }
                failures.extend(restored.failures);
                trust = trust.or_else(|| pi_visibility::advice(self, &installation.folder.dir));
            }
        }
        self.mention_unserved_agents(&imported);
        let Some(last) = failures.pop() else { return Ok(InstallReport { skills, trust }) };
        for failure in &failures {
            self.observer.warn(&Problem::describe(failure).with_hint());
        }
        for RestoredSkill { name, status, .. } in skills.iter().filter(|skill| skill.status != "unchanged") {
            self.observer.info(&format!("{status} {name}"));
        }
        Err(last)
    }

    /// Tells of the user's agents that see none of the `imported` skills. The lock of `skills` names no agents.
    fn mention_unserved_agents(&self, imported: &[String]) {
        if imported.is_empty() || !self.agents.is_empty() {
            return;
        }
        let (found, flag) = (self.found_skills(), self.scope.flag());
        let folders = found
            .iter()
            .filter(|skill| imported.contains(&skill.name))
            .map(|skill| &skill.folder)
            .dedup()
            .collect_vec();
        for agent in agents::installed(self.places) {
            if !folders.iter().any(|folder| folder.is_read_by(agent, self)) {
                self.observer.info(&format!(
                    "{0} does not see these skills; `skill-hub install --agent {0}{flag}` links them.",
                    agent.name
                ));
            }
        }
    }

    fn restore(
        &self,
        installation: &Installation,
        options: InstallOptions,
        consent: Consent,
    ) -> Result<InstallOutcome> {
        let entries = &installation.manifest.skills;
        self.with_index_of(&self.libraries_for(entries)?, |index| {
            let mut pins = PinResolver::new(self, index, consent);
            // Ask and fetch before locking the folder, since both can take minutes.
            for entry in
                entries.iter().filter(|entry| needs_install(installation.inspect(entry).0, options.force))
            {
                pins.prefetch(entry);
            }
            if let Err(error) =
                self.approve_sources(entries, &|source| Ok(options.yes || pins.has_fetched(source)))
            {
                self.observer.warn(&format!("you will be asked about these sources again: {error:#}"));
            }
            let (mut change, mut outcome) =
                (Transaction::begin(self, index, &installation.folder)?, InstallOutcome::default());
            let (entries, dropped) =
                (change.installation.manifest.skills.clone(), change.installation.dropped());
            for entry in entries.iter().chain(&dropped) {
                let status = if dropped.contains(entry) {
                    let (_, local) = change.installation.inspect(entry);
                    change.delete(entry.folder(), &local, false).map(|()| "removed")
                } else {
                    plan_restore(&mut change, &mut pins, entry, options.force)
                };
                outcome.add(status.map(|status| RestoredSkill {
                    name: entry.name.clone(),
                    status,
                    differs_from_lock: false,
                }))?;
            }
            change.commit().map(|()| outcome)
        })
    }
}

fn needs_install(state: InstallState, force: bool) -> bool {
    state != InstallState::Clean && (force || !state.may_be_edited())
}

fn plan_restore(
    change: &mut Transaction,
    pins: &mut PinResolver,
    entry: &ManifestEntry,
    force: bool,
) -> Result<&'static str> {
    let (state, local) = change.installation.inspect(entry);
    let is_anothers = change.is_from_skills(entry, &local) && !change.installation.was_imported(entry);
    let status = if state == InstallState::Clean {
        change.record(entry.clone(), &local);
        "unchanged"
    } else if needs_install(state, force && !is_anothers) {
        let (pinned, files) = pins.files(entry)?;
        change.write(entry.folder(), &local, &files, state.may_be_edited())?;
        change.record(pinned, &files);
        "installed"
    } else {
        "edited"
    };
    let hub = change.hub;
    Ok(if change.link(entry, &hub.agents)? > 0 && status == "unchanged" { "linked" } else { status })
}

impl InstallReport {
    pub fn is_complete(&self) -> bool {
        self.skills.iter().all(|skill| skill.status != "edited")
    }

    pub fn render(&self) -> String {
        if self.skills.is_empty() {
            return "This project pins no skills. `skill-hub pull NAME` adds one.".into();
        }
        let line = |RestoredSkill { name, status, .. }: &RestoredSkill| match *status {
            "edited" => format!(
                "kept {name}, which is not as pinned; `skill-hub diff` shows how, `update` merges, and --force replaces it\n"
            ),
            status => format!("{status} {name}\n"),
        };
        self.skills.iter().map(line).collect::<String>() + self.trust.unwrap_or_default()
    }
}
