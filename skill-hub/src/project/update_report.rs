//! What `update` did, and what `outdated` says that it would do.

use serde::Serialize;
use shared::{Problem, text};

use crate::inspection::{Notice, render_notices};

const NOTICES_SHOWN: usize = 20;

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
    /// The files that the library has changed since the pin.
    pub changed: Vec<String>,
    /// The notices that the new version has and the installed one lacks.
    pub notices: Vec<Notice>,
    /// The pinned revision, and the library's.
    pub revision: Option<String>,
    pub latest: Option<String>,
    /// Whether its source no longer has it.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub gone: bool,
    pub error: Option<Problem>,
    /// The edits that `pull --force` would discard, if the outcome's message suggests it.
    #[serde(skip)]
    pub(super) loss: Option<String>,
}

impl UpdateOutcome {
    pub(super) fn is_success(self) -> bool {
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

    /// The report of `outdated`.
    pub fn render_planned(&self) -> String {
        let line = |skill: &UpdatedSkill| {
            let short =
                |revision: &Option<String>| revision.as_deref().map(|it| text::head(it, 12).to_owned());
            let step = short(&skill.revision).zip(short(&skill.latest)).filter(|(old, new)| old != new);
            let step = step.map(|(old, new)| format!(" {old} -> {new}")).unwrap_or_default();
            let merged =
                if skill.status == UpdateOutcome::Merged { ", which merges with your edits" } else { "" };
            let changed = if skill.changed.is_empty() {
                "its files differ from the pin".into()
            } else {
                format!("changes in {}", skill.changed.join(", "))
            };
            let what =
                skill.why_kept().unwrap_or_else(|| format!("{}{merged}", text::one_line(&changed, 300)));
            format!("{}{step}: {what}{}\n", skill.name, skill.new_notices())
        };
        let out: String = self.skills.iter().map(line).collect();
        match self.skills.iter().any(|skill| skill.status.is_success()) {
            true => out + "`skill-hub diff` shows the changes, and `skill-hub update` takes them.",
            false if out.is_empty() => "Nothing is outdated.".into(),
            false => out,
        }
    }
}

impl UpdatedSkill {
    fn new_notices(&self) -> String {
        let notices = render_notices(&self.notices, NOTICES_SHOWN);
        if notices.is_empty() { notices } else { format!("\n  New in this version:\n{}", notices.trim_end()) }
    }

    fn render(&self) -> String {
        let (name, files) = (&self.name, self.conflicts.join(", "));
        let line = match (self.why_kept(), self.status) {
            (Some(why), _) => return format!("kept {name} as it is: {why}"),
            (None, UpdateOutcome::Unchanged) => format!("unchanged {name}"),
            (None, UpdateOutcome::Updated) => format!("updated {name}"),
            (None, _) if files.is_empty() => format!("updated {name}, keeping your edits"),
            (None, _) => format!("updated {name}, keeping your version of {files}"),
        };
        line + &self.new_notices()
    }

    /// Why the skill cannot be updated, and what to do about it.
    fn why_kept(&self) -> Option<String> {
        let files = self.conflicts.join(", ");
        let why = match self.status {
            UpdateOutcome::Unchanged | UpdateOutcome::Updated | UpdateOutcome::Merged => return None,
            UpdateOutcome::NoUpstream if self.gone => {
                return Some("it is gone upstream; your copy stays until you `skill-hub remove` it".into());
            }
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
                 approve that source with --yes or add it with `skill-hub library add`, or search for the skill and pull it with --force",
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
        Some(why + &loss)
    }
}
