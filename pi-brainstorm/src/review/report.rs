//! A review's result: its findings, what went unreviewed, and whether the gate passes.

use std::cmp::Reverse;
use std::fmt::Write;

use itertools::Itertools;
use serde::Serialize;
use shared::text::count;

use super::SkippedFile;
use super::finding::{self, Finding, RaisedFinding, Severity};
use crate::meeting::journal::TurnRole;
use crate::meeting::state::MeetingState;
use crate::meeting::status::MeetingStatus;

#[derive(Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ReviewReport {
    /// The gravest first, and those that were outvoted last.
    pub findings: Vec<Finding>,
    /// Findings whose place code could not confirm.
    pub misplaced: Vec<RaisedFinding>,
    pub unreviewed: Vec<String>,
    /// The reason for each of those.
    pub skipped: Vec<SkippedFile>,
    /// `None` without `--fail-on`.
    pub gate: Option<Gate>,
    /// Whether `resume` would ask a seat again.
    #[serde(skip)]
    pub has_unreadable: bool,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Gate {
    pub fail_on: Severity,
    pub passed: bool,
    /// Why it failed.
    pub reasons: Vec<String>,
}

impl ReviewReport {
    /// `None` for a meeting that is no review.
    pub(crate) fn new(state: &MeetingState, status: MeetingStatus) -> Option<Self> {
        let review = state.setup.review.as_ref()?;
        let (mut findings, mut misplaced, mut skipped) = (Vec::new(), Vec::new(), review.skipped.clone());
        let (mut faults, furthest_step) = (Vec::new(), state.furthest_step());
        for (files, step) in review.parts.iter().zip(1..) {
            findings
                .extend(finding::merged(state, step).iter().map(|group| Finding::new(state, step, group)));
            let raised = finding::latest(state, TurnRole::Seat, step)
                .flat_map(|(_, turn)| turn.findings.iter().flatten());
            misplaced.extend(raised.filter(|finding| finding.misplaced.is_some()).cloned());
            let unreadable = finding::unreadable(state, step).map(|seat| state.seat_name(Some(seat)));
            faults.extend(unreadable.map(|name| format!("a reply of {name} could not be read")));
            let reason = match state.answers(step).count() {
                _ if step > furthest_step => "the review ended before it".into(),
                read if read < state.quorum => {
                    format!("{} read it, and the quorum is {}", count(read, "seat"), state.quorum)
                }
                _ => continue,
            };
            skipped.extend(files.iter().map(|file| SkippedFile {
                file: file.clone(),
                reason: reason.clone(),
                is_source: true,
            }));
        }
        let has_unreadable = !faults.is_empty();
        if status != MeetingStatus::Concluded && state.reviews_in(state.step) {
            faults.push("the review is not finished".into());
        }
        findings.sort_by_key(|finding| (finding.outvoted, Reverse(finding.severity)));
        Some(Self { has_unreadable, ..Self::with_gate(findings, misplaced, skipped, review.fail_on, faults) })
    }

    /// The result of a change in which there is nothing for a seat to read.
    pub fn unread(skipped: Vec<SkippedFile>, fail_on: Option<Severity>) -> Self {
        Self::with_gate(Vec::new(), Vec::new(), skipped, fail_on, Vec::new())
    }

    fn with_gate(
        findings: Vec<Finding>,
        misplaced: Vec<RaisedFinding>,
        skipped: Vec<SkippedFile>,
        fail_on: Option<Severity>,
        faults: Vec<String>,
    ) -> Self {
        let skipped = skipped.into_iter().unique_by(|skipped| skipped.file.clone()).collect_vec();
        let gate = fail_on.map(|fail_on| {
            let grave =
                findings.iter().filter(|finding| !finding.outvoted && finding.severity >= fail_on).count();
            let unread = skipped.iter().filter(|skipped| skipped.is_source).count();
            // Nobody has checked a misplaced finding, and it may be a real fault with a slip in its path.
            let unplaced = misplaced.iter().filter(|finding| finding.severity >= fail_on).count();
            let reasons = [
                (unplaced > 0)
                    .then(|| format!("the place of {} could not be found", count(unplaced, "grave finding"))),
                (grave > 0)
                    .then(|| format!("{} of {} severity or above", count(grave, "finding"), fail_on.word())),
                (unread > 0).then(|| format!("{} went unreviewed", count(unread, "source file"))),
            ];
            let reasons = reasons.into_iter().flatten().chain(faults).unique().collect_vec();
            Gate { fail_on, passed: reasons.is_empty(), reasons }
        });
        Self {
            findings,
            misplaced,
            unreviewed: skipped.iter().map(|skipped| skipped.file.clone()).collect(),
            skipped,
            gate,
            has_unreadable: false,
        }
    }

    pub fn covers_all_source(&self) -> bool {
        self.skipped.iter().all(|skipped| !skipped.is_source)
    }

    pub fn passes(&self) -> bool {
        self.gate.as_ref().is_none_or(|gate| gate.passed)
    }

    /// The count of findings, and the gate's decision.
    pub fn headline(&self) -> String {
        let grades = self
            .findings
            .iter()
            .map(|finding| if finding.outvoted { "outvoted" } else { finding.severity.word() });
        let grades = grades.dedup_with_count().map(|(n, grade)| format!("{n} {grade}")).join(", ");
        let found = if grades.is_empty() {
            "No findings.".into()
        } else {
            format!("{}: {grades}.", count(self.findings.len(), "finding"))
        };
        let unread = if self.skipped.is_empty() {
            String::new()
        } else {
            format!(" Not reviewed: {}.", count(self.skipped.len(), "file"))
        };
        let gate = match &self.gate {
            None => String::new(),
            Some(gate) if gate.passed => format!(" The gate passes at {}.", gate.fail_on.word()),
            Some(gate) => format!(" The gate fails: {}.", gate.reasons.join("; ")),
        };
        let unplaced = if self.misplaced.is_empty() {
            String::new()
        } else {
            format!(" Without a place: {}.", count(self.misplaced.len(), "finding"))
        };
        found + &unplaced + &unread + &gate
    }

    /// The headline, and one line for each finding.
    pub fn brief(&self) -> String {
        let lines = self.findings.iter().map(|finding| {
            format!("\n- **{}** `{}:{}` {}", finding.grade(), finding.file, finding.line, finding.title)
        });
        format!("{}\n{}", self.headline(), lines.format(""))
    }

    pub fn markdown(&self) -> String {
        let mut out = self.headline() + "\n";
        for (finding, n) in self.findings.iter().zip(1..) {
            let _ = write!(
                out,
                "\n## {n}. {}\n\n**{}** at `{}:{}`\n\n",
                finding.title,
                finding.grade(),
                finding.file,
                finding.line
            );
            out.extend(finding.details().iter().map(|line| format!("- {line}\n")));
        }
        out + &self.left_out()
    }

    /// The misplaced findings and the unreviewed files, as Markdown.
    pub fn left_out(&self) -> String {
        let mut out = String::new();
        if !self.misplaced.is_empty() {
            out += "\n## Findings without a place\n\n";
            out.extend(self.misplaced.iter().map(|finding| format!("- {}\n", finding.describe_misplaced())));
        }
        if !self.skipped.is_empty() {
            out += "\n## Not reviewed\n\n";
            out.extend(
                self.skipped.iter().map(|SkippedFile { file, reason, .. }| format!("- `{file}`: {reason}\n")),
            );
        }
        out
    }

    /// The findings, numbered as the user saw them, for seats that must not learn each other's names.
    pub(super) fn without_names(&self) -> String {
        let item = |(finding, n): (&Finding, usize)| {
            let objections =
                finding.disputed_by.iter().map(|objection| format!("\n   Objection: {}", objection.reason));
            format!(
                "\n{n}. [{}] {}:{}: {}\n   {}{}",
                finding.grade(),
                finding.file,
                finding.line,
                finding.title,
                finding.scenario,
                objections.format("")
            )
        };
        format!(
            "{}{}",
            count(self.findings.len(), "finding"),
            self.findings.iter().zip(1..).map(item).format("")
        )
    }
}
