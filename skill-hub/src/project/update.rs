//! Updates installed skills from their libraries, and never loses an edit.

use anyhow::Result;
use serde::Serialize;
use shared::Problem;

use super::file_changes::Rewrite;
use super::merge::{self, MergeBase};
use super::transaction::Transaction;
use super::{
    InstallState, ManifestEntry, Project, is_fatal, library_guard, local_edits::force_warning, origin,
    version_history,
};
use crate::Hub;
use crate::skill::WHOLE_FOLDER;

#[derive(Debug, Serialize)]
pub struct Updated {
    pub skills: Vec<UpdatedSkill>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum UpdateOutcome {
    Unchanged,
    Updated,
    /// Updated, with the local edits kept.
    Merged,
    /// Both sides changed the same lines, so the skill was left as it was.
    Conflict,
    /// It differs from its library, and without a hash nothing tells which side changed.
    Unverified,
    /// The library's version may be older than the pinned one.
    LibraryBehind,
    /// Its library has only Git LFS pointers for some files.
    Incomplete,
    /// No library has it any more.
    NoUpstream,
    /// Left as it was, because of an error that concerns it alone.
    Failed,
}

#[derive(Debug, Serialize)]
pub struct UpdatedSkill {
    pub name: String,
    pub status: UpdateOutcome,
    /// Files that both sides changed in the same place, or that are only Git LFS pointers.
    pub conflicts: Vec<String>,
    pub error: Option<Problem>,
    /// The edits that `pull --force` would discard, if the outcome's message suggests it.
    #[serde(skip)]
    loss: Option<String>,
}

#[derive(Debug, Clone, Copy)]
pub struct UpdateOptions {
    /// A file in conflict stays as it is here, and the rest of its skill is updated.
    pub keep_mine: bool,
    /// The library's version is taken even if it may be older than the pin.
    pub allow_older: bool,
}

impl Hub<'_> {
    /// Updates the named skills, or all.
    pub fn update(&self, names: &[String], options: UpdateOptions) -> Result<Updated> {
        let project = Project::open(self)?;
        if project.entries(names)?.is_empty() {
            return Ok(Updated { skills: Vec::new() });
        }
        project.with_sources(self, |index| {
            let mut change = Transaction::begin(self, index)?;
            let mut skills = Vec::new();
            for entry in change.project.entries(names)? {
                let planned = plan_update(&mut change, &entry, options);
                let ((status, conflicts), error) = match planned {
                    Ok(planned) => (planned, None),
                    Err(error) if is_fatal(&error) => return Err(error),
                    Err(error) => ((UpdateOutcome::Failed, Vec::new()), Some(Problem::describe(&error))),
                };
                let hints_at_force =
                    !status.is_success() && error.is_none() && status != UpdateOutcome::LibraryBehind;
                let incoming = conflicts.iter().map(|path| (path.clone(), String::new())).collect();
                let installed = hints_at_force.then(|| change.project.inspect_for(&entry, &incoming));
                let loss = installed.and_then(|(state, local)| force_warning(&entry, state, &local));
                skills.push(UpdatedSkill { name: entry.name, status, conflicts, error, loss });
            }
            change.commit()?;
            Ok(Updated { skills })
        })
    }
}

/// An outcome, and the files for [`UpdatedSkill::conflicts`].
type Planned = (UpdateOutcome, Vec<String>);

fn plan_update(change: &mut Transaction, entry: &ManifestEntry, options: UpdateOptions) -> Result<Planned> {
    let (hub, index) = (change.hub, change.index);
    let Some(skill) = entry.upstream(hub, index)? else {
        return Ok((UpdateOutcome::NoUpstream, Vec::new()));
    };
    let (upstream, _) = origin::prepare(hub, &skill)?;
    let next = ManifestEntry::pin(hub, &skill, &upstream, Some(entry));
    let dir = change.project.dir.join(entry.folder());
    if library_guard::is_folder_of(&dir, &skill) {
        change.record(next, &upstream);
        return Ok((UpdateOutcome::Unchanged, Vec::new()));
    }
    let (state, local) = change.project.inspect_for(entry, &next.files);
    if !options.allow_older && version_history::may_be_downgrade(hub, &skill, entry, &next) {
        return Ok((UpdateOutcome::LibraryBehind, Vec::new()));
    }
    let pointers = origin::lfs_pointers(&upstream, Some(entry));
    if !pointers.is_empty() {
        return Ok((UpdateOutcome::Incomplete, pointers.into_iter().map(Into::into).collect()));
    }
    version_history::record(hub, &skill, &next, Some(entry));
    library_guard::remember_source(hub, &skill);
    if next.hash == entry.hash
        && matches!(state, InstallState::Clean | InstallState::Edited)
        && !local.lacks_modes_of(&upstream)
    {
        return Ok((UpdateOutcome::Unchanged, Vec::new()));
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
    if is_unread || !(conflicts.is_empty() || options.keep_mine) {
        let has_hash = state != InstallState::Unverified;
        return Ok((if has_hash { UpdateOutcome::Conflict } else { UpdateOutcome::Unverified }, conflicts));
    }
    let hashes = files.hashes();
    let is_same = hashes == local.hashes() && !local.lacks_modes_of(&files);
    if !is_same {
        change.write(entry.folder(), &local, &files, false)?;
    }
    let outcome = match hashes == next.files {
        true if is_same => UpdateOutcome::Unchanged,
        true => UpdateOutcome::Updated,
        false => UpdateOutcome::Merged,
    };
    change.record(next, &upstream);
    Ok((outcome, conflicts))
}

impl UpdateOutcome {
    fn is_success(self) -> bool {
        matches!(self, Self::Unchanged | Self::Updated | Self::Merged)
    }
}

impl Updated {
    pub fn is_complete(&self) -> bool {
        self.skills.iter().all(|skill| skill.status.is_success())
    }

    pub fn render(&self) -> String {
        let out: String = self.skills.iter().map(|skill| skill.render() + "\n").collect();
        if out.is_empty() { "No skills are installed in this project.".into() } else { out }
    }
}

impl UpdatedSkill {
    fn render(&self) -> String {
        let (name, files) = (&self.name, self.conflicts.join(", "));
        let why = match self.status {
            UpdateOutcome::Unchanged => return format!("unchanged {name}"),
            UpdateOutcome::Updated => return format!("updated {name}"),
            UpdateOutcome::Merged if files.is_empty() => {
                return format!("updated {name}, keeping your edits");
            }
            UpdateOutcome::Merged => return format!("updated {name}, keeping your version of {files}"),
            UpdateOutcome::Failed => self.error.as_ref().map(Problem::with_hint).unwrap_or_default(),
            UpdateOutcome::Conflict => format!(
                "your edits conflict with the library's in {files}\n  \
                 `skill-hub diff` shows both; `update --keep-mine` keeps your side of those files, `pull --force` the library's"
            ),
            UpdateOutcome::Incomplete => format!(
                "the library has only Git LFS pointers for {files}\n  \
                 clone it with Git LFS, add that folder in its place, and run `skill-hub pull --force`"
            ),
            UpdateOutcome::NoUpstream => String::from(
                "none of your libraries has it where `skill-hub list` says it came from; \
                 add that source with `skill-hub library add`, or search for the skill and pull it with --force",
            ),
            UpdateOutcome::LibraryBehind => String::from(
                "your library may be older than its pin, or another of the same name\n  \
                 run `skill-hub library update`, or refresh the folder; if `skill-hub diff` shows a newer version of this skill, `update --allow-older` takes it",
            ),
            UpdateOutcome::Unverified => format!(
                "it differs from the library in {files}, and nothing records which side changed\n  \
                 `skill-hub diff` shows how; `pull --force` takes the library's, and `update --keep-mine` keeps yours"
            ),
        };
        let loss = self.loss.as_ref().map(|loss| format!("\n  {loss}")).unwrap_or_default();
        format!("kept {name} as it is: {why}{loss}")
    }
}
