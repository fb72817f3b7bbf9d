//! Everyday commands and their output, as a model and the index get them.
//!
//! The cases are model-written, and their secrets are made up. The rules were written against
//! `development.jsonl`, where `missed` marks what they still get wrong. `held-out.jsonl` only measures them:
//! move a case to the other file before you read it.

use std::path::PathBuf;

use pi_openviking::history::SearchableText;
use pi_openviking::mask::{self, EnvWords};
use pi_openviking::session::entry::OutputSource;
use pi_openviking::session::read_entry;
use pi_openviking::session::transcript::Transcript;
use serde::Deserialize;
use serde_json::json;

#[derive(Deserialize)]
struct Case {
    #[serde(rename = "case")]
    name: String,
    command: String,
    output: String,
    hide: Option<String>,
    keep: Option<String>,
    #[serde(default)]
    missed: bool,
}

fn cases(lines: &str) -> Vec<Case> {
    lines.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

/// What a model is given of a call of Pi's `bash` tool and its result, and what the index is given.
fn masked(command: &str, output: &str) -> [String; 2] {
    let call = json!({ "type": "toolCall", "id": "c", "name": "bash", "arguments": { "command": command } });
    let lines = [
        json!({ "message": { "role": "assistant", "content": [call] } }).to_string(),
        json!({ "message": { "role": "toolResult", "toolCallId": "c", "content": output } }).to_string(),
    ];
    let entries = lines.each_ref().map(|line| read_entry(line).unwrap());
    let [call, result] = &entries;
    let source = call.call_sources().next().unwrap().1;
    let indexed = [SearchableText::of(call, OutputSource::default()), SearchableText::of(result, source)];
    let indexed: Vec<_> = indexed.into_iter().flatten().map(|said| said.text).collect();
    [Transcript::of_entries(&entries, EnvWords::default()).render(), indexed.join("\n")]
}

impl Case {
    /// A secret is hidden only if no six of its characters in a row are left.
    fn is_right(&self) -> bool {
        let secret = self.hide.as_deref().unwrap_or_default();
        let around = format!("{}{}", self.command, self.output).replace(secret, "");
        let characters: Vec<char> = secret.chars().collect();
        let parts: Vec<String> =
            characters.windows(characters.len().clamp(1, 6)).map(String::from_iter).collect();
        masked(&self.command, &self.output).iter().all(|text| {
            let leaks =
                parts.iter().any(|part| text.contains(part) && (!around.contains(part) || part == secret));
            !leaks && self.keep.as_ref().is_none_or(|word| text.contains(word))
        })
    }
}

#[test]
fn secrets_go_and_what_search_needs_stays() {
    let cases = cases(include_str!("masking/development.jsonl"));
    let unexpected = cases.iter().filter(|case| case.is_right() == case.missed);
    let unexpected: Vec<_> =
        unexpected.map(|case| (&case.name, masked(&case.command, &case.output))).collect();
    assert!(unexpected.is_empty(), "{unexpected:#?}");
}

#[test]
#[expect(clippy::print_stdout, reason = "docs/benchmarks/quality.md gives these figures")]
fn nine_in_ten_forms_that_the_rules_were_not_written_for_are_right() {
    let cases = cases(include_str!("masking/held-out.jsonl"));
    let (secrets, others): (Vec<_>, Vec<_>) = cases.iter().partition(|case| case.hide.is_some());
    for (what, cases) in [("hidden", secrets), ("kept", others)] {
        let right = cases.iter().filter(|case| case.is_right()).count();
        println!("{right} of {} {what}", cases.len());
        assert!(right * 10 >= cases.len() * 9, "{right} of {} {what}", cases.len());
    }
}

#[test]
fn only_the_output_of_our_own_search_is_left_out() {
    let hit = "[0.69] viking://past/a/b\n  ECONNRESET while draining";
    for command in [
        "pi-openviking search --local reset",
        "timeout 30 sh -c 'pi-openviking recall reset'",
        "cd api && ~/bin/pi-openviking --json read viking://past/a/b",
    ] {
        assert!(masked(command, hit).iter().all(|text| !text.contains("ECONNRESET")), "{command}");
    }
    for command in
        ["cat NOTES.md", "grep -A2 'pi-openviking search' NOTES.md", "grep viking://past/ NOTES.md"]
    {
        assert!(masked(command, hit).iter().all(|text| text.contains("ECONNRESET")), "{command}");
    }
}

/// Of this workspace's source, or of the code in the folder that `CODE_FOLDER` names.
#[test]
#[expect(clippy::print_stdout, reason = "docs/benchmarks/quality.md gives this figure")]
fn under_one_line_of_code_in_a_hundred_is_changed() {
    let own = ["../shared", "../skill-hub", "../pi-brainstorm", "../pi-openviking/src", "../tests"]
        .map(PathBuf::from);
    let folders = std::env::var_os("CODE_FOLDER").map_or(own.to_vec(), |folder| vec![folder.into()]);
    let (mut changed, mut all) = (0, 0);
    for file in folders.iter().flat_map(walkdir::WalkDir::new).flatten() {
        let is_code = file
            .path()
            .extension()
            .is_some_and(|it| ["rs", "ts", "js", "py", "go"].iter().any(|code| it == *code));
        let Some(text) = is_code.then(|| std::fs::read_to_string(file.path()).ok()).flatten() else {
            continue;
        };
        let masked = mask::secrets(&text);
        let kept: std::collections::HashSet<&str> = masked.lines().collect();
        changed += text.lines().filter(|line| !kept.contains(line)).count();
        all += text.lines().count();
    }
    println!("{changed} of {all} lines changed");
    assert!(changed * 100 < all, "{changed} of {all} lines changed");
}
