//! Writes a review as workflow commands, which GitHub Actions shows as annotations on a pull request.

use super::finding::{Finding, Severity};
use super::report::ReviewReport;

/// `text` as it can be printed in a workflow's log, where `##[` anywhere in a line begins a command.
pub fn inert(text: &str) -> String {
    text.replace("##[", "## [")
}

fn data(text: &str) -> String {
    inert(text).replace('%', "%25").replace('\r', "%0D").replace('\n', "%0A")
}

fn property(text: &str) -> String {
    data(text).replace(':', "%3A").replace(',', "%2C")
}

/// The level of an annotation or a SARIF result. The two formats differ only in their word for the `lowest`.
pub(super) fn level(finding: &Finding, lowest: &'static str) -> &'static str {
    match finding.severity {
        _ if finding.outvoted => lowest,
        Severity::Critical | Severity::High => "error",
        Severity::Medium => "warning",
        Severity::Low => lowest,
    }
}

/// The headline comes first, since GitHub shows only ten annotations of each level.
pub fn annotations(review: &ReviewReport, explanation: &str) -> String {
    let headline = data(&format!("{explanation} {}", review.headline()));
    let is_complete = review.covers_all_source();
    let headline_level = if !review.passes() {
        "error"
    } else if is_complete {
        "notice"
    } else {
        "warning"
    };
    let mut lines = vec![format!("::{headline_level} title=pi-brainstorm review::{headline}")];
    for finding in &review.findings {
        let (file, title) =
            (property(&finding.file), property(&format!("{} ({})", finding.title, finding.grade())));
        let (level, message) = (level(finding, "notice"), data(&finding.details().join("\n")));
        lines.push(format!("::{level} file={file},line={},title={title}::{message}", finding.line));
    }
    let misplaced = review.misplaced.iter().map(|finding| data(&finding.describe_misplaced()));
    lines.extend(misplaced.map(|message| format!("::warning title=Finding without a place::{message}")));
    for skipped in &review.skipped {
        let level = if skipped.is_source { "warning" } else { "notice" };
        lines.push(format!(
            "::{level} file={},title=Not reviewed::{}",
            property(&skipped.file),
            data(&skipped.reason)
        ));
    }
    lines.join("\n")
}
