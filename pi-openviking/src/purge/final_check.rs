//! The check after a purge, which says where the session or the text is still found.

use std::path::{Path, PathBuf};

use anyhow::Result;
use itertools::Itertools;
use serde::Serialize;
use walkdir::WalkDir;

use super::{Purge, PurgePlan, SessionToPurge, TextMatcher};
use crate::config::Env;
use crate::history;
use crate::session::{Agent, others};

/// The folders of our home that hold programs, not data.
const PROGRAMS: [&str; 4] = ["bin", "cache", "python", "venv"];

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct PurgeOutcome {
    /// Nothing of the purged data is left on the server or in the index.
    pub verified: bool,
    /// Session ids and URIs of which the server still has something, or may have.
    pub remaining: Vec<String>,
    /// The agents' files that still hold the session or the text.
    pub pi_files: Vec<PathBuf>,
    /// Files of a managed server that hold the text and that no route serves, such as logs and backups.
    pub other_files: Vec<PathBuf>,
}

pub(super) fn run(purge: &Purge, plan: &PurgePlan, remaining: Vec<String>) -> Result<PurgeOutcome> {
    let indexed = history::session_ids(purge.env);
    let is_indexed = plan.sessions.iter().any(|session| indexed.contains(&session.session_id));
    let (mut pi_files, mut other_files) = (Vec::new(), Vec::new());
    for file in plan.sessions.iter().flat_map(|session| &session.files) {
        if purge.text().map_or(Ok(true), |text| text.is_in_session(file))? {
            pi_files.push(file.clone());
        }
    }
    let copies = plan.sessions.iter().flat_map(|session| other_copies(purge.env, session)).unique();
    pi_files
        .extend(copies.filter(|file| purge.text().is_none_or(|text| text.is_in_file(file).unwrap_or(false))));
    if let Some(text) = purge.text() {
        pi_files.extend(outputs_holding(purge.env, text));
        other_files = files_holding(&purge.env.home.dir, text);
    }
    Ok(PurgeOutcome { verified: remaining.is_empty() && !is_indexed, remaining, pi_files, other_files })
}

/// Where another agent keeps more of a session: its subagents' logs, long outputs, and lists of prompts.
fn other_copies(env: &Env, session: &SessionToPurge) -> Vec<PathBuf> {
    let Some(log) = session.files.first().filter(|_| session.agent != Agent::Pi) else { return Vec::new() };
    let is_list = |file: &PathBuf| {
        let name = file.file_name().unwrap_or_default().to_string_lossy();
        ["history.jsonl", "logs.json", ".sqlite", ".sqlite-wal"].iter().any(|end| name.ends_with(end))
    };
    let home = if session.agent == Agent::GeminiCli {
        log.ancestors().nth(2).map(Into::into)
    } else {
        Some(session.agent.home(&env.places))
    };
    let id = TextMatcher::new(&session.session_id).ok();
    let names_it = |file: &PathBuf| id.as_ref().is_some_and(|id| id.is_in_file(file).unwrap_or(false));
    let lists = home
        .into_iter()
        .flat_map(|home| home.read_dir())
        .flatten()
        .flatten()
        .map(|it| it.path())
        .filter(is_list)
        .filter(names_it);
    // A resumed document of Gemini CLI stays beside its journal.
    let document = Some(log.with_extension("json")).filter(|it| it != log && it.is_file());
    others::side_files(log, &session.session_id).chain(document).chain(lists).collect()
}

pub(super) fn files_holding(home: &Path, text: &TextMatcher) -> Vec<PathBuf> {
    let is_program = |name: &std::ffi::OsStr| PROGRAMS.iter().any(|program| name == *program);
    let walk =
        WalkDir::new(home).into_iter().filter_entry(|it| it.depth() > 3 || !is_program(it.file_name()));
    let files = walk.flatten().filter(|entry| entry.file_type().is_file()).map(walkdir::DirEntry::into_path);
    files.filter(|file| text.is_in_file(file).unwrap_or(false)).collect()
}

/// Pi saves a long output of a command in the folder for temporary files.
fn outputs_holding(env: &Env, text: &TextMatcher) -> Vec<PathBuf> {
    let folder = ["TMPDIR", "TMP", "TEMP"].iter().find_map(|name| env.places.var(name)).unwrap_or("/tmp");
    let is_output = |entry: &std::fs::DirEntry| {
        ["pi-bash-", "pi-output-"].iter().any(|start| entry.file_name().to_string_lossy().starts_with(start))
            && entry.file_type().is_ok_and(|kind| kind.is_file())
    };
    let outputs = Path::new(folder).read_dir().into_iter().flatten().flatten().filter(is_output);
    outputs.map(|entry| entry.path()).filter(|file| text.is_in_file(file).unwrap_or(false)).collect()
}
