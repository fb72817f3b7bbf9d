//! Writes a review as SARIF 2.1.0, with every field that GitHub's code scanning requires.

use clap::ValueEnum;
use itertools::Itertools;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Value, json};

use super::finding::{Finding, Severity};
use super::github::level;
use super::report::ReviewReport;

const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'/').remove(b'.').remove(b'-').remove(b'_').remove(b'~');

fn artifact(file: &str) -> Value {
    json!({ "uri": utf8_percent_encode(file, ESCAPED).to_string() })
}

/// In a message's text, brackets make a link and braces a placeholder.
fn message(text: &str) -> Value {
    json!({ "text": text.replace('[', "\\[").replace(']', "\\]").replace('{', "{{").replace('}', "}}") })
}

fn rule(severity: Severity) -> Value {
    let text =
        json!({ "text": format!("A fault of {} severity, found by a panel of models", severity.word()) });
    let help = json!({ "text": "Follow the scenario through the code. A model wrote it, and may be wrong." });
    json!({ "id": severity.word(), "shortDescription": text, "fullDescription": text, "help": help })
}

fn result(finding: &Finding) -> Value {
    let region = json!({ "startLine": finding.line, "endLine": finding.line });
    json!({
        "ruleId": finding.severity.word(),
        "level": level(finding, "note"),
        "message": message(&format!("{} ({})\n{}", finding.title, finding.grade(), finding.details().join("\n"))),
        "locations": [{ "physicalLocation": { "artifactLocation": artifact(&finding.file), "region": region } }],
        "properties": { "foundBy": finding.found_by, "confirmedBy": finding.confirmed_by, "outvoted": finding.outvoted },
    })
}

pub fn document(review: &ReviewReport, explanation: &str) -> Value {
    let skipped = review.skipped.iter().map(|skipped| {
        json!({
            "level": if skipped.is_source { "warning" } else { "note" },
            "message": message(&format!("Not reviewed: {}", skipped.reason)),
            "locations": [{ "physicalLocation": { "artifactLocation": artifact(&skipped.file) } }],
        })
    });
    let verdict =
        json!({ "level": "note", "message": message(&format!("{explanation} {}", review.headline())) });
    let misplaced = review
        .misplaced
        .iter()
        .map(|finding| json!({ "level": "warning", "message": message(&finding.describe_misplaced()) }));
    let invocation = json!({
        "executionSuccessful": review.covers_all_source(),
        "toolExecutionNotifications": std::iter::once(verdict).chain(misplaced).chain(skipped).collect_vec(),
    });
    let rules = Severity::value_variants().iter().copied().map(rule).collect_vec();
    json!({
        "$schema": "https://json.schemastore.org/sarif-2.1.0.json",
        "version": "2.1.0",
        "runs": [{
            "tool": { "driver": { "name": "pi-brainstorm", "version": env!("CARGO_PKG_VERSION"), "rules": rules } },
            "invocations": [invocation],
            "results": review.findings.iter().map(result).collect_vec(),
        }],
    })
}
